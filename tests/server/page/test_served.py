"""The page against the contexts that an agent really received."""

import json

import anthropic
import openai
import pytest
from playwright.sync_api import expect

from tests.proxy.agents import AGENTS
from tests.proxy.conftest import start, upstream  # noqa: F401
from tests.support.messages import assistant, step, system, user, work
from tests.support.page import arrive, link, open_view, settled

pytestmark = pytest.mark.slow

BUDGET = 1550  # which is rounded down, but for a list that fits whole


def run_agent(session, way, format, **options):
    """Returns each context that it got."""
    history, received, tools = [user("Build every part.")], [], session.tools().definitions[:1]
    session.log_many([] if way == "fit" else history)
    for turn in range(14):
        if turn == 9:
            session.pin("Never skip a part.")
        if way == "fit":
            instructions = [] if format == "anthropic" else [system(f"It is day {turn // 6}.")]
            beside = {"system": "Be careful."} if format == "anthropic" else {}
            received.append(session.fit([*instructions, *history], BUDGET, format=format, tools=tools, **beside))
        else:
            received.append(session.context(BUDGET, format=format, **options))
        new = in_format(format, turn)
        history += new
        session.log_many([] if way == "fit" else new)
        if turn == 3 and way == "fit":
            history[3:] = in_format(format, 98)  # a rewind
    if way == "fit":
        session.log(history[-2])
    return received


def in_format(format, turn):
    call, result = work(1, turn)
    id, output = result["tool_call_id"], result["content"] + " done" * 130
    if format == "anthropic":
        use = {"type": "tool_use", "id": id, "name": "shell", "input": {"part": turn}}
        return [assistant([use]), user([{"type": "tool_result", "tool_use_id": id, "content": output}])]
    if format == "responses":
        use = {"type": "function_call", "call_id": id, "name": "shell", "arguments": json.dumps({"part": turn})}
        return [use, {"type": "function_call_output", "call_id": id, "output": output}]
    return [call, result | {"content": output}]


def chart_links(page, calls_only=False):
    walk = """chart => {
        const press = (key) => chart.dispatchEvent(new KeyboardEvent("keydown", { key }));
        const links = [], here = () => document.querySelector(".readout a").getAttribute("href");
        for (press("Home"); !links.includes(here()); press("ArrowRight")) links.push(here());
        return links;
    }"""
    return [one for one in page.get_by_role("slider").evaluate(walk) if "serving=" in one or not calls_only]


def shown(page):
    """What the inspector says was sent, its tokens, and whether it was served."""
    text, tokens = (
        page.locator(":not(.tools) > pre").first.text_content(),
        page.locator("h2").first.inner_text().split()[0],
    )
    sent = json.loads(text) if page.locator(".message").count() else text
    return sent, int(tokens.replace(",", "")), page.locator(".origin .badge").inner_text() == "Served"


def as_shown(context, format):
    both = {"system": context.system, "messages": context.messages}
    return context.text if format == "text" else both if context.system else context.messages, context.tokens, True


@pytest.mark.parametrize(
    ("way", "format", "options"),
    [
        ("context", "openai", {"max_message_tokens": 100}),
        ("context", "responses", {}),
        ("context", "anthropic", {}),
        ("context", "text", {}),
        ("fit", "openai", {}),
        ("fit", "responses", {}),
        ("fit", "anthropic", {}),
    ],
)
def test_the_charts_links_open_the_contexts_that_the_agent_received(
    visit, server, store, session, way, format, options
):
    received = run_agent(session, way, format, **options)
    assert len({context.receipt.fold for context in received}) > 1
    store.compact(force=True)
    page = open_view(visit(server, "reader"), "timeline?session=work")
    links = chart_links(page)
    calls = [shown(open_view(page, address[2:])) for address in links if "serving=" in address]
    *_, is_end_served = shown(open_view(page, links[-1][2:]))
    assert calls == [as_shown(context, format) for context in received] and not is_end_served

    open_view(page, "context?session=work")
    expect(page.get_by_label("Budget")).to_have_value(str(received[0].receipt.budget))
    expect(page.get_by_label("Format")).to_have_value(format)
    expect(page.get_by_label("Cap on a message")).to_have_value(str(options.get("max_message_tokens", "")))


class Direct:
    """In a proxy's place, for an agent that asks memstore itself."""

    def __init__(self, api):
        self.upstream, self.urls = api, {"openai": f"{api.url}/v1", "anthropic": api.url}


def with_library(kind, api, session, way, omit):
    class Agent(kind):
        logged = 0

        def request(self):
            asked = super().request()
            given = {"format": kind.FORMAT, "tools": asked["tools"]}
            if way == "fit":
                context = self.session.fit(asked[kind.FIELD], 3000, system=system_of(asked), **given)
            else:
                self.session.log_many(self.history[self.logged :])
                context, self.logged = self.session.context(3000, **given), len(self.history)
            beside = {key: context.system or omit for key in ("system", "instructions") if key in asked}
            return asked | {kind.FIELD: context.messages} | beside

    agent = Agent(Direct(api))
    agent.session = session
    return agent


def system_of(body):
    return body.get("system") or body.get("instructions")


def as_received(request, kind):
    messages, system = request.body[kind.FIELD], system_of(request.body)
    return {"system": system, "messages": messages} if system else messages, request.body["tools"]


def in_card(page, title):
    card = page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))
    return tuple(json.loads(card.locator(f".{part} pre").text_content()) for part in ("exact", "tools"))


@pytest.mark.parametrize("kind", AGENTS, ids=lambda kind: kind.FORMAT)
@pytest.mark.parametrize("way", ["context", "fit", "proxy", "fork", "shadow"])
def test_the_pages_contexts_are_what_the_upstream_got(visit, server, store, session, start, upstream, kind, way):  # noqa: F811
    omit = anthropic.omit if kind.FORMAT == "anthropic" else openai.omit
    proxy = start(is_shadow=way == "shadow")
    agent = kind(proxy, "work") if way in ("proxy", "shadow") else with_library(kind, upstream, session, way, omit)
    agent.work("Look around.", 9)
    session.pin("Never skip a part.")
    agent.work("Go on.", 1)
    if way == "fork":
        agent.session = session.fork("retry")
        session.log(user("The parent goes its own way."))
        session.context(3000)
    agent.work("Finish.", 2)
    proxy.stop()
    store.compact(force=True)
    received = [as_received(request, kind) for request in upstream.requests]
    assert len(received) == 15 and not upstream.refusals

    page = open_view(visit(server, "reader"), f"timeline?session={'retry' if way == 'fork' else 'work'}")
    expect(page.locator("circle.fold").first).to_be_visible()
    found, held_back = [], []
    for address in chart_links(page, calls_only=True):
        said = open_view(page, address[2:]).locator(".origin").inner_text()
        held_back.append(said.startswith("Not sent") and "shadow mode" in said)
        assert held_back[-1] or said.startswith("Served")
        found.append(in_card(page, "What was sent instead" if held_back[-1] else "What was sent"))
        assert not held_back[-1] or in_card(page, "The context") != found[-1]
    assert found == received and any(held_back) == (way == "shadow")


def test_each_fold_has_the_served_contexts_on_both_sides_and_says_what_left(visit, demo):
    page = open_view(visit(demo), "timeline?session=invoices")
    page.get_by_text("Each fold, before and after").click()
    folds = [
        [one.get_attribute("href") for one in row.get_by_role("link").all()] for row in page.locator(".fold-row").all()
    ]
    made = demo.store.sql("from folds order by position").to_pylist()
    assert len(folds) == len(made) > 2
    for (before, after, _), fold in zip(folds, made, strict=True):
        (_, full, was_served), (_, small, is_served) = (shown(open_view(page, one[2:])) for one in (before, after))
        # The result that causes a fold may stay whole, so the context after it need not be the smaller.
        assert max(full, small) < fold["tokens_before"] and small == fold["tokens_after"] and was_served and is_served
    open_view(page, folds[-1][2][2:])
    expect(page.locator(".columns h2")).to_contain_text([f"Before: {full:,} tokens", f"After: {small:,} tokens"])
    page.get_by_text("Events that are no longer messages").click()
    ref = page.locator("a.row .ref").nth(1).inner_text()
    before, after = (side.locator("pre").first.text_content() for side in page.locator(".columns .card").all())
    call = demo.store.get(ref).message
    id = json.dumps(call.get("tool_call_id") or call["tool_calls"][0]["id"])
    assert id in before and id not in after
    page.locator("a.row").nth(1).click()
    arrive(page, f"Event {ref}")
    page.go_back()
    expect(page.locator("a.row").nth(1)).to_be_visible()


@pytest.mark.parametrize("recall", ["session", "group"])
def test_recalled_evidence_is_shown_as_it_was_served_with_where_it_came_from(visit, server, store, recall):
    session = store.session("today", "ann")
    earlier = session if recall == "session" else store.session("yesterday", "ann")
    listing = "\n".join(f"The {name} code is {name}-17." for name in [*map(str, range(9)), "vault", *"abcdefghi"])
    ref = earlier.log_many([*work(30), *step("cat codes", listing), *work(60, 30)])[61]
    received = []
    for question in ("Go on.", "What is the vault code?", "Thanks."):
        session.log(user(question))
        received.append(session.context(2000, recall=recall))
        session.log(assistant("Done."))
    assert ref in received[-1].receipt.recalled
    page = open_view(visit(server, "reader"), "timeline?session=today")
    calls = chart_links(page, calls_only=True)
    assert [shown(open_view(page, one[2:])) for one in calls] == [as_shown(one, "openai") for one in received]
    expect(page.locator("[name=recall]")).to_have_value(recall)
    expect(page.locator(".evidence", has_text="vault-17").locator(".heading")).to_have_text(f"{ref}{earlier.name}")


def test_a_moment_is_a_periods_end_or_is_refused(visit, demo):
    store = demo.store
    other = store.session("other").log("x")
    page = open_view(visit(demo), "context?session=invoices")

    def inspect(moment):
        page.get_by_label("Moment").fill(moment)
        page.keyboard.press("Enter")
        page.wait_for_url(f"**moment={moment}**")
        page.evaluate("new Promise(requestAnimationFrame)")  # the address changes before the page hears of it
        return settled(page)

    for tier in ("daily", "hourly"):
        ref = store.sql(f"select ref from {tier} order by start_ts").column(0)[0].as_py()
        expect(inspect(ref).locator("dl.receipt a").last).to_be_visible()
        shown_events = page.locator("dt:text('Events shown') + dd a").all_inner_texts()
        assert max(int(one[1:]) for one in shown_events) == store.get(ref).last_event
    expect(inspect(other).get_by_role("alert")).to_contain_text("is not of the session")
    expect(inspect("d1").get_by_role("alert")).to_contain_text("d1")


def test_a_session_shows_its_bill_its_scores_its_forks_and_what_was_retracted(visit, server, store, session):
    served = 0
    for turn in range(3):
        session.log(user(f"Part {turn}." + " word" * 1000))
        served += session.context(8000).tokens
        last = session.log(assistant("Done."))
        session.log_usage("m", {"input_tokens": 500, "output_tokens": 7})
    session.score("reward", 0.5)
    session.fork("retry", at="e2")
    session.retract(last)
    page = open_view(visit(server), "timeline?session=work")
    billed = page.locator(".card", has_text="Bill").locator("dd")
    expect(billed).to_have_text(["unknown", "1,500", "0", "21"])
    shared = page.locator(".card", has_text="Tokens in the contexts").locator("dd")
    expect(shared).to_have_text([f"{served:,}", f"{served:,}", "100%"])
    expect(page.locator(".card", has_text="Scores").locator("dl")).to_have_text("reward0.5")
    expect(page.locator(".branches dd")).to_have_text(["retry at position 2", f" {last}"])
    link(page, "retry").click()
    arrive(page, "retry")
    expect(page.locator(".branches dd")).to_have_text("work at position 2")
    expect(page.locator(".readout")).to_contain_text("after 2 events")
    link(page, "Sessions").click()
    expect(page.locator("a.row", has_text="retry")).to_contain_text("fork of work")
