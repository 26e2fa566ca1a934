"""The page's main paths on other kinds of store. tests/cluster runs them on PostgreSQL."""

import pytest
from playwright.sync_api import expect

from memstore import OpenAISummarizer
from tests.search.test_meaning import Topics
from tests.support.hosted import OpenAIApi
from tests.support.messages import assistant, step, user, work
from tests.support.page import arrive, link, open_view

pytestmark = pytest.mark.slow


def walk_the_main_paths(visit, serve, store, clock):
    """Returns the page, at the hour that holds the first event."""
    session = store.session("work")
    session.log_many([user("we got a puppy"), *step("make", "Error: no rule. Exit code 2")])
    for turn in range(12):
        received = session.context(1000)
        session.log_many(work(2, 2 * turn))
        clock.advance(minutes=20)
    session.log(assistant("Done."))
    session.log_usage("m", {"input_tokens": 700})
    proposal = session.propose_pin("Walk the dog.")
    clock.advance(days=2)
    store.compact(force=True)

    page = open_view(visit(serve(store)), "timeline?session=work")
    expect(page.locator(".card", has_text="Bill")).to_contain_text("700")
    expect(link(page, "1 failure")).to_be_visible()
    page.get_by_text("Each fold, before and after").click()
    page.get_by_role("link", name="What left").last.click()
    arrive(page, "Fold")
    expect(page.locator(".origin .badge")).to_contain_text(["Served", "Served"])
    open_view(page, f"context?session=work&moment={received.position}")
    expect(page.locator("h2").first).to_have_text(f"{received.tokens:,} of 1,000 tokens")
    open_view(page, "pins").get_by_role("button", name=f"Accept {proposal}").click()
    expect(page.locator(".badge", has_text="accepted")).to_be_visible()
    expect(open_view(page, "sql?query=select+count(*)+from+events").locator("td")).to_have_text("52")
    open_view(page, "search?query=puppy").locator("a.row").first.click()
    arrive(page, "Event e1")
    page.locator(".crumbs a", has_text="Hour").click()
    arrive(page, "Hour")
    return page


def test_with_an_embedder(visit, serve, open_store, clock):
    page = walk_the_main_paths(visit, serve, open_store(embedder=Topics()), clock)
    expect(open_view(page, "search?query=dog").locator("a.row", has_text="we got a puppy")).to_be_visible()


def test_with_a_models_summaries(visit, serve, open_store, clock):
    store = open_store(summarizer=OpenAISummarizer("mock", OpenAIApi().client()))
    page = walk_the_main_paths(visit, serve, store, clock)
    expect(page.locator(".facts")).to_contain_text("mock")
    page.get_by_text("and their evidence").click()
    page.locator(".claims a.ref").first.click()
    arrive(page, "Event e1")
    expect(open_view(page, "timeline?session=work").locator("dt", has_text="Summaries and")).to_be_visible()
