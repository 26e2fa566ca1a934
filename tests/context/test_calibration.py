"""A budget is the provider's."""

import pytest

from tests.support.messages import user, work


def billed_run(session, weight, unseen=0, budget=6000):
    """The bill for each context, less the `unseen` tools that the caller adds."""
    session.log(user("Find the rounding fault."))
    bills = []
    for step in range(90):
        session.log_many(work(1, step))
        bills.append(int(weight * session.context(budget).tokens))
        session.log_usage("m", {"input_tokens": bills[-1] + unseen, "output_tokens": 9})
    return bills


@pytest.mark.parametrize("unseen", [0, 12_000])
@pytest.mark.parametrize("weight", [1, 1.5])
def test_contexts_follow_the_bills_whatever_else_the_caller_sends(session, open_store, weight, unseen):
    assert 5200 < max(billed_run(session, weight, unseen)) <= 6000
    assert open_store().session(session.name).context(6000, query="rounding fault").receipt.budget * weight <= 6000


def test_bills_that_do_not_follow_the_contexts_change_nothing(session):
    billed_run(session, 0, unseen=500)
    assert session.context(6000).receipt.budget == 6000


def test_a_new_scale_waits_for_a_fold_that_is_due_anyway(session):
    billed_run(session, 1)
    session.seam("next", fold=True)
    before = session.context(6000)
    session.log_usage("m", {"input_tokens": int(1.2 * before.tokens), "output_tokens": 9})
    assert before.tokens < 4400 and session.context(6000).messages == before.messages
