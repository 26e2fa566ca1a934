"""A model's summaries, and the daily cap, on PostgreSQL and S3."""

# ruff: noqa: F401
import pytest

from tests.llm.conftest import api, with_model
from tests.llm.test_claims import (
    test_a_fold_takes_no_claim_that_was_written_with_a_last_prompt_which_is_then_rewritten,
    test_a_later_fact_of_a_group_replaces_an_earlier_one_and_goes_with_its_message,
    test_claims_that_were_written_with_a_request_in_view_go_when_it_does,
    test_late_claims_wait_for_a_fold_and_leave_the_earlier_entries_as_they_are,
    test_the_model_writes_a_title_and_a_days_report,
)

pytestmark = pytest.mark.slow
