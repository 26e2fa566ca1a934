"""The embedded store's own tests, run here on PostgreSQL and S3."""

# ruff: noqa: F401
import itertools

import pytest
from hypothesis import given, settings
from hypothesis.stateful import run_state_machine_as_test

from memstore.storage import seal
from tests.compactors.test_group_tier import (
    test_a_context_is_right_while_the_tier_lags,
    test_a_retraction_reaches_the_summary,
    test_each_group_has_one_summary_that_leads_down_to_its_events,
    test_forgetting_reaches_every_version,
    told,
)
from tests.context.test_folds import (
    test_close_budgets_share_a_fold_and_reading_the_past_records_none,
    test_retracted_events_leave_contexts_and_stay_in_the_log,
)
from tests.context.test_promises import cases, check_promises
from tests.maintenance.test_forget import (
    test_a_session_or_group_goes_with_its_name,
    test_later_provider_compactions_go_too,
    test_retention_keeps_pins_decisions_and_what_is_later,
    test_the_past_has_no_hole_and_no_trace,
    test_what_is_written_during_a_forget_goes_too,
)
from tests.recording.test_events import (
    test_a_key_is_stored_once_in_a_session_and_equal_text_twice,
    test_a_message_comes_back_as_given_before_and_after_sealing,
    test_a_sessions_group_is_fixed_by_its_first_write,
    test_odd_text_is_logged_compacted_rendered_and_queried,
    test_positions_are_not_reused_after_sealing,
)
from tests.recording.test_measures import test_scores
from tests.recording.test_notes import (
    test_a_keyed_decision_supersedes_and_history_keeps_both,
    test_a_proposal_is_no_pin_until_accepted_and_each_change_has_an_author,
    test_an_unpinned_text_leaves_the_context_and_can_be_pinned_again,
    test_resolving,
    test_scopes,
)
from tests.reports.test_replay import test_a_fork_replays_its_own_calls_with_what_it_inherits
from tests.reports.test_report import (
    test_a_period_has_only_its_own_requests_costs_and_open_work,
    test_titles_are_in_sql_and_the_list_at_once_and_follow_the_log,
)
from tests.sql.test_views import (
    test_a_query_sees_what_another_handle_has_just_written,
    test_every_view_gives_the_same_rows_hot_and_sealed,
    test_the_printed_views_work_in_plain_duckdb,
)
from tests.storage.test_machine import Machine
from tests.storage.test_open import (
    test_read_only_and_closed_stores_refuse_writes,
    test_the_zone_is_fixed,
    test_threads_share_a_store,
)
from tests.storage.test_servings import (
    test_a_context_is_recorded_with_the_next_write_and_goes_with_its_session,
    test_servings_are_found_by_number_format_and_position_and_go_with_their_session,
)
from tests.support.clock import Clock

pytestmark = pytest.mark.slow


def test_the_store_agrees_with_a_plain_list(open_store, clock, monkeypatch):
    monkeypatch.setattr(seal, "MERGE_AT", 3)
    names, start = itertools.count(), clock.now

    def machine():
        name, clock.now = f"store{next(names)}", start
        return Machine(lambda: open_store(name), clock)

    run_state_machine_as_test(machine, settings=settings(max_examples=8, stateful_step_count=40))


def test_promises(open_store):
    names = itertools.count()

    @settings(max_examples=20)
    @given(cases)
    def check(case):
        clock = Clock()
        with open_store(f"store{next(names)}", clock=clock) as store:
            check_promises(store, clock, *case)

    check()
