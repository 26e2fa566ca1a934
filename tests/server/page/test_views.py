from datetime import timedelta

import pytest
from playwright.sync_api import expect

from memstore import Entry
from tests.support.messages import step, user
from tests.support.page import agree, arrive, link, settled

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>bold</b>'


def tab_to(page, selector):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    raise AssertionError(f"the keyboard never reaches {selector}")


def test_the_keyboard_leads_from_a_day_down_to_a_raw_event_with_its_own_url(visit, demo):
    page = visit(demo)
    assert "token" not in page.url
    for heading in ("invoices", "Day d", "Hour h", "Chunk c", "Event e1"):
        tab_to(page, "a.row")
        page.keyboard.press("Enter")
        arrive(page, heading)
        if heading == "Day d":
            day = demo.store.get(page.url.rpartition("/")[2])
            expect(page.locator(".stats dd")).to_contain_text([f"{day.source_tokens:,}", f"{day.tokens:,}"])
    page.reload()
    expect(page.locator("pre").first).to_have_text(demo.store.get("e1").text)
    link(page, f"Day {day.ref}").click()
    arrive(page, f"Day {day.ref}")
    page.locator(".prose a.ref").first.click()
    arrive(page, "Event e2")


def test_the_chart_marks_each_fold_and_opens_the_inspector_there(visit, demo):
    page, folds = visit(demo), demo.store.sql("select position, tokens_after from folds order by position").to_pylist()
    page.locator("a.row").click()
    expect(page.locator("circle.fold")).to_have_count(len(folds))
    page.get_by_role("slider").press("Home")
    for _ in range(100):
        if "folded to" in page.locator(".readout").inner_text():
            break
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Moment", exact=True)).to_have_value(str(folds[0]["position"]))
    expect(page.locator("h2").first).to_have_text(f"{folds[0]['tokens_after']:,} of 4,000 tokens")


def test_the_inspector_shows_exactly_what_the_model_gets(visit, demo):
    page, session = visit(demo, "reader"), demo.store.session("invoices")
    link(page, "Context").click()
    arrive(page, "Choose a session")
    page.locator("a.row").click()
    expect(page.locator(".message").first).to_contain_text("Store money as integer cents.")
    expect(page.get_by_role("row", name="dead end 1 0 0")).to_be_visible()
    page.get_by_label("Budget").fill("2000")
    page.get_by_label("Moment").fill("2026-03-03 12:00")
    page.get_by_label("Format").select_option("text")
    page.get_by_label("Query").fill("refunds_step_7")
    page.keyboard.press("Enter")
    context = session.context(2000, "refunds_step_7", "text", "2026-03-03 12:00")
    expect(page.locator("h2").first).to_have_text(f"{context.tokens:,} of 2,000 tokens")
    assert page.locator("pre").text_content() == context.text and context.receipt.recalled
    expect(page.locator(".legend .recalled")).to_have_text(f"Recalled {context.receipt.recalled_tokens:,}")
    expect(page.get_by_label("Query")).to_be_focused()
    page.get_by_label("Budget").fill("10")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("use at least")


def test_search_and_every_example_query_work(visit, demo):
    page = visit(demo)
    link(page, "Search").click()
    arrive(page, "Search")
    page.keyboard.type("too many clients\n")
    page.locator("a.row", has=page.locator("mark"), has_text="OperationalError").first.click()
    expect(page.locator("main")).to_contain_text("too many clients already")
    link(page, "SQL").click()
    arrive(page, "SQL")
    for example in page.locator(".chips a").all():
        with page.expect_response("**/v1/sql") as answered:
            example.click()
        assert answered.value.ok, answered.value.text()
        settled(page)
    page.get_by_role("textbox").fill("select refs[1], 9007199254740993 from decisions")
    page.keyboard.press("Control+Enter")
    expect(page.locator("td").last).to_have_text("9007199254740993")
    page.locator("td a.ref").click()
    expect(page.locator("pre").first).to_contain_text("1050412.0999999")
    page.go_back()
    page.get_by_role("textbox").fill("drop view events")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("read-only")


def test_an_operator_answers_proposals_and_a_reader_only_sees_them(visit, server, store):
    session = store.session("team/work", "team")
    good, bad = session.propose_pin("Good.", key="tone"), session.propose_pin("Bad.")
    page = visit(server, "reader", "team")
    link(page, "Pins and notes").click()
    expect(page.locator("article")).to_have_count(2)
    assert page.locator("main button:visible").count() == link(page, "SQL").count() == 0
    page = visit(server)
    link(page, "Pins and notes").click()
    for button, outcome in ((f"Accept {good}", "accepted"), (f"Reject {bad}", "rejected")):
        page.get_by_role("button", name=button).click()
        expect(page.locator(".badge", has_text=outcome)).to_be_visible()
    (pin,) = session.state().pins
    page.mouse.move(0, 0)  # the lists hold still under the pointer
    page.get_by_role("button", name=f"Unpin {pin.ref}").click()
    agree(page, "Unpin")
    expect(page.locator(".badge", has_text="unpinned")).to_be_visible()
    page.get_by_label("Scope").select_option(f"session:{session.name}")
    page.get_by_label("New pin").fill("Typed.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("article", has_text="Typed.")).to_be_visible()
    assert pin.text == "Good." and [one.text for one in session.state().pins] == ["Typed."]


def test_logged_markup_and_odd_names_stay_text(visit, server, store):
    name = f"../{MARKUP}?a=b&c#d%2F +"
    session = store.session(name, group=MARKUP)
    session.log_many([user(MARKUP), *step(MARKUP, f"Error: {MARKUP}\0\ud800" + " padding" * 99), {"role": MARKUP}])
    session.decide(MARKUP, MARKUP, key=MARKUP)
    store.compact(force=True)
    page = visit(server)

    def check(heading):
        arrive(page, heading)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main :is(img, script, b)").count() == 0 and page.evaluate("window.ran") is None

    for heading in ("What the agents did", name, "Day", "Hour", "Chunk"):
        check(heading)
        page.locator("a.row").first.click()
    check("Event")
    for tab in ("Context", "Pins and notes"):
        link(page, tab).click()
        check(tab)
    for tab, typed, key in (
        ("Search", MARKUP, "Enter"),
        ("SQL", f"select text as '{MARKUP}' from events", "Control+Enter"),
    ):
        link(page, tab).click()
        arrive(page, tab)
        page.locator("[name=query]").fill(typed)
        page.keyboard.press(key)
        expect(page.locator("a.row, td").first).to_be_visible()
        check(tab)


def test_signing_in_and_out_in_light_and_dark(visit, server):
    page = visit(server, role=None)
    page.get_by_label("Token").fill("wrong é 记")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown or has been revoked")
    page.get_by_label("Token").fill(f" {server.token('reader')} ")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("no sessions yet")
    for scheme, color in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(18, 21, 27)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", color)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()


def test_100_000_events_and_a_huge_one_are_shown_a_page_at_a_time(visit, server, session, clock):
    session.log_many(Entry(f"beat {n}", clock.now - timedelta(seconds=100_000 - n)) for n in range(99_999))
    huge = session.log("a line of a long log\n" * 100_000)
    page = visit(server)
    page.locator("a.row").click()
    expect(page.locator(".readout")).to_contain_text("after 100,000 events")
    expect(page.locator("a.row")).to_have_count(100)
    page.get_by_role("button", name="Show more (99,900 left)").click()
    expect(page.locator("a.row:focus")).to_contain_text("beat 100")
    page.goto(f"{server.url}/#/ref/{huge}")
    expect(page.get_by_role("button", name="Show more (2,060,000 characters left)")).to_be_visible()
