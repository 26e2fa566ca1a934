"""The page's first view."""

import pytest
from playwright.sync_api import expect

from memstore.prices import dollars
from memstore.reports.report import build_report
from tests.proxy.conftest import start, upstream  # noqa: F401
from tests.support.messages import assistant, user
from tests.support.page import arrive, link, open_view

pytestmark = pytest.mark.slow

NAME = "proxy-20270102-102039-cfe94c0c"
USAGE = {"input_tokens": 9000, "output_tokens": 100}


def test_the_page_opens_on_the_report_with_titles_and_keeps_up(visit, server, store, clock):
    store.session("older").log_many([user("Count the <b>herons</b>."), assistant("There are nine.")])
    clock.advance(days=1)
    session = store.session(NAME)
    session.log_many([user("Move the invoices."), assistant("They are moved.")])
    session.note("question", "And the refunds?")
    session.score("reward", 0.5)
    page = visit(server, "reader")
    expect(page.locator("a.row strong")).to_have_text(["Move the invoices.", "Count the <b>herons</b>."])
    expect(page.locator(".reported").first.locator("dd")).to_contain_text(["Move the", "are moved", "the refunds?"])
    expect(page.locator(".stats dd")).to_have_text(["2", "0", "unknown"])
    session.log_usage("gpt-4o", USAGE)
    cost = dollars(build_report(store._services).cost)
    expect(page.locator(".figures").first).to_have_text(f"{cost} · reward 0.5")
    session.log_usage("no such model", USAGE)
    expect(page.locator(".stats dd")).to_have_text(["2", "2", f"{cost} or more"])
    link(page, "Yesterday").click()
    expect(page.locator("a.row strong")).to_have_text(["Count the <b>herons</b>."])
    page.go_back()
    page.locator("a.row", has_text="Move the").click()
    arrive(page, "Move the invoices.")
    label = "Move the invoices. (e94c0c)"
    expect(open_view(page, "search?query=invoices").locator(".hit .name").first).to_have_text(label)
    expect(page.locator("option", has_text=label)).to_have_count(1)
    expect(open_view(page, "timeline?containing=INVOICES").locator("a.row strong")).to_have_text("Move the invoices.")


def test_a_group_shows_its_summary_and_that_leads_to_its_sources(visit, server, store, clock):
    for name, group, text in (
        ("ann/1", "ann", "I am allergic to peanuts."),
        ("ann/2", "ann", "I live at 4 Mill Road."),
        ("bob/1", "bob", "I am allergic to eggs."),
    ):
        store.session(name, group).log_many([user(text), assistant("Noted.")])
        clock.advance(days=1)
    store.compact(force=True)
    page = visit(server, "reader", "ann")
    expect(page.locator(".prose")).to_contain_text("allergic to peanuts")
    expect(page.locator("main")).not_to_contain_text("eggs")
    link(page, "Its sources").click()
    arrive(page, "Group summary g")
    expect(page.locator(".source")).to_have_text(["ann/1", "ann/2"])
    page.locator("a.row").first.click()
    arrive(page, "Session summary s")
    expect(open_view(page, "report?group=bob").get_by_role("alert")).to_contain_text("confined")


def test_a_trial_shows_both_sides_and_a_control_session_has_no_budget(visit, server, store, start):  # noqa: F811
    for name, share in (("plain", 1), ("folded", 0)):
        proxy = start(control=share)
        proxy.chat("Go.", model="gpt-4o", headers={"X-Memstore-Session": name})
        proxy.stop()
        store.session(name).score("reward", share)
    page = visit(server, "reader")
    row = page.get_by_role("row", name="score: reward").get_by_role("cell")
    expect(row).to_have_text(["score: reward", "0, n=1", "1, n=1", "-1", "Too few to tell"])
    expect(open_view(page, "context?session=plain").locator("h2").first).to_contain_text("with no budget")
    expect(page.locator(".origin .badge")).to_have_text("Served")
