"""A model's summaries, borrowed keys and the daily cap, on PostgreSQL and S3."""

# ruff: noqa: F401
from contextlib import ExitStack

import pytest

from tests.llm.conftest import api, with_model
from tests.llm.test_claims import (
    test_a_fold_takes_no_claim_that_was_written_with_a_last_prompt_which_is_then_rewritten,
    test_a_later_fact_of_a_group_replaces_an_earlier_one_and_goes_with_its_message,
    test_a_password_that_only_a_pin_told_is_masked_where_the_agent_uses_it,
    test_claims_that_were_written_with_a_request_in_view_go_when_it_does,
    test_late_claims_wait_for_a_fold_and_leave_the_earlier_entries_as_they_are,
    test_the_model_writes_a_title_and_a_days_report,
)
from tests.llm.test_spend import (
    test_a_groups_facts_wait_for_the_next_day_when_the_cap_is_reached,
    test_a_reached_cap_uses_up_no_retry_and_the_work_goes_on_the_next_day,
)
from tests.proxy.conftest import Running, upstream
from tests.proxy.test_borrowing import (
    proxy,
    test_a_groups_facts_are_written_only_if_one_key_has_all_its_sessions,
    test_a_key_no_longer_serves_a_name_that_was_forgotten_or_has_gone_to_another_proxy,
    test_a_key_serves_only_its_own_sessions,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def start(store, place, upstream):  # noqa: F811
    with ExitStack() as stack:

        def start(**options):
            running = Running(place().url, upstream, **options)
            stack.callback(running.stop)
            return running

        yield start
