"""A fork on the page: what it inherited, and what it changed for itself."""

import pytest
from playwright.sync_api import expect

from tests.support.messages import assistant, user, work
from tests.support.page import agree, arrive, link, open_view

pytestmark = pytest.mark.slow


def test_a_fork_shows_the_history_and_the_folds_that_it_inherited_and_its_own_retractions(
    visit, server, store, session
):
    for step in range(20):
        session.log_many(work(1, step))
        session.context(1000)
    store.compact(force=True)
    wrong, right = session.log_many([user("The wrong turn."), user("The right turn.")])
    fork, folds = session.fork("retry"), store.sql("from folds").num_rows
    session.log_many([user("Only the parent's."), *work(20, 20)])
    session.context(1000)
    session.retract(right)
    fork.retract(wrong)
    fork.log(assistant("Only the fork's."))
    page = open_view(visit(server), "timeline?session=retry")
    expect(page.locator("a.row .badge")).to_have_text(
        ["daily", "inherited", "user", "retracted", "inherited", "user", "inherited", "assistant"]
    )
    expect(page.locator("circle.fold")).to_have_count(folds)
    expect(page.locator(".branches dd").last).to_have_text(wrong)
    page.get_by_text("Each fold, before and after").click()
    link(page, "What left").click()
    expect(page.locator(".origin")).to_contain_text(["Served", "Served"])
    expect(open_view(page, f"ref/{wrong}").locator(".notice")).to_have_text("Retracted in these forks: retry")
    expect(open_view(page, f"ref/{right}").locator(".notice").last).to_have_text("These forks still have it: retry")


def test_a_pin_that_still_binds_a_fork_is_not_shown_as_ended(visit, server, session):
    old, question = session.pin("Use tabs.", key="style"), session.note("question", "Which editor?")
    fork = session.fork("retry")
    session.pin("Use spaces.", key="style")
    page = open_view(visit(server), "pins")
    expect(page.locator("article.ended")).to_have_count(0)
    expect(page.locator("article", has_text="Use tabs.")).to_contain_text("is in force in: retry")
    open_view(page, f"ref/{old}")
    arrive(page, old)
    expect(page.locator("h1")).not_to_contain_text("ended")
    expect(open_view(page, "pins?session=work").locator("article.ended .text")).to_have_text("Use tabs.")

    open_view(page, "pins?session=retry")
    expect(page.locator("article:not(.ended):has([data-kind=inherited]) .text")).to_have_text(
        ["Use tabs.", "Which editor?"]
    )
    page.get_by_role("button", name=f"Close {question}").click()
    assert "for the fork retry alone" in agree(page, "Close")
    expect(page.get_by_role("button", name=f"Close {question}")).to_have_count(0)
    assert not fork.state().notes and session.state().notes
    proposal = fork.propose_pin("Use both.", key="style")
    page.mouse.move(0, 0)
    page.get_by_role("button", name=f"Accept {proposal}").click()
    assert f"It replaces the pin {old}" in agree(page, "Cancel")
    page.get_by_role("button", name=f"Unpin {old}").click()
    assert "also in: retry" in agree(page, "Unpin")
    expect(page.get_by_role("button", name=f"Unpin {old}")).to_have_count(0)
    assert not fork.state().pins


@pytest.mark.parametrize(("chosen", "left"), [("", []), ("retry", ["work"])])
def test_a_hit_is_retracted_in_the_branch_that_was_searched_or_else_in_all(visit, server, session, chosen, left):
    ref = session.log(user("The zebra is here."))
    branches = [session, session.fork("retry")]
    page = open_view(visit(server), f"search?query=zebra&session={chosen}")
    page.get_by_label(f"Choose {ref}", exact=True).check()
    page.get_by_role("button", name="Retract…").click()
    expect(page.get_by_role("dialog").locator(".branch")).to_have_text(["work", "retry"])
    agree(page, "Retract")
    expect(page.locator("main")).to_contain_text("Nothing matches.")
    assert [one.name for one in branches if "zebra" in one.context(1000).text] == left


def test_retracting_again_from_a_fork_does_not_reach_its_parent_unasked(visit, server, session):
    ref = session.log(user("The zebra is here."))
    session.fork("retry").retract(ref)
    page = open_view(visit(server), f"ref/{ref}?session=retry")
    page.get_by_role("button", name="Retract…").click()
    expect(page.get_by_role("dialog").get_by_label("work")).not_to_be_checked()
    agree(page, "Retract")
    expect(page.get_by_role("alert")).to_contain_text("nothing was retracted")
    assert "zebra" in session.context(1000).text
