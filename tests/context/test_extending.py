"""Between folds a context extends the last one. It must equal what a new process makes from nothing."""

import random
from dataclasses import replace

import pytest

from memstore.context import assemble, recent
from memstore.context.request import ContextRequest
from memstore.model.refs import EventRange
from memstore.recording.retractions import append_change
from tests.support.messages import assistant, calls, result, user, work
from tests.support.promises import FORMATS, checked_context


def odd_message(pick, n):
    """Ids are few, so that results come late, early, twice or never, and calls reuse them."""
    id, item = f"c{pick.randrange(6)}" if pick.random() < 0.4 else f"c{n // 2}", f"fc_{pick.randrange(30)}"
    call = {"id": id, "type": "function", "function": {"name": "run", "arguments": f'{{"n": {n}}}'}}
    calls = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "run", "input": {"n": n}}]},
        {"type": "function_call", "id": item, "call_id": id, "name": "run", "arguments": "{}"},
    ]
    results = [
        {"role": "tool", "tool_call_id": id, "content": f"out {n} " * pick.choice([1, 1, 200])},
        user([{"type": "tool_result", "tool_use_id": id, "content": f"out {n}"}, {"type": "text", "text": "More."}]),
        {"type": "function_call_output", "call_id": id, "output": f"out {n}"},
    ]
    others = [
        user(f"Ask {n}."),
        assistant(f"Say {n}."),
        {"role": "system", "content": f"Rule {n}."},
        {"type": "reasoning", "id": f"rs_{n}", "summary": []},
        assistant([{"type": "server_tool_use", "id": f"s{n // 8}", "name": "web_search", "input": {}}]),
        assistant([{"type": "web_search_tool_result", "tool_use_id": f"s{n // 8}", "content": []}]),
    ]
    return pick.choice(others if pick.random() < 0.35 else results if n % 2 else calls)


def edit(session, ref, message):
    """As `fit` does it."""
    recorder, position = session._recorder, int(ref[1:])
    stand_in = int(session.log(message)[1:])
    with recorder.write(session._target) as (writer, _):
        append_change(recorder, writer, session.name, EventRange(position, position), "retraction", stand_in=stand_in)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_an_extended_context_equals_one_made_from_nothing(session, format, seed):
    pick, refs = random.Random(seed), []
    for n in range(70):
        refs.append(session.log(odd_message(pick, n)))
        if n % 23 == 22:
            session.retract(refs.pop(pick.randrange(-5, 0)))
        if n % 29 == 28:
            edit(session, refs.pop(pick.randrange(-5, 0)), user(f"Edited {n}."))
        if pick.random() < 0.8:
            context = session.context(2500, format=format)
            assert context == session.context(2500, format=format, as_of=context.position)


def test_a_step_is_grouped_a_few_times_however_long_the_context_grows(session, monkeypatch):
    grouped, group_calls = [], recent.group_calls
    monkeypatch.setattr(recent, "group_calls", lambda events: grouped.extend(events) or group_calls(events))
    for n in range(50):
        session.log_many(work(1, n))
        assert session.context(100_000).receipt.fold is None
    assert 100 <= len(grouped) <= 200


def test_a_caller_that_changes_its_context_or_its_tools_changes_no_later_one(session):
    session.log_many([{"role": "system", "content": [{"type": "text", "text": "Be brief."}]}, user("Go."), *work(2)])
    tools = [{"name": "run"}]
    first = session.context(2000, tools=tools)
    expected = repr(first)
    first.messages[0]["content"][0]["text"] = first.messages[2]["tool_calls"][0]["id"] = "changed"
    assert repr(session.context(2000, tools=tools)) == expected
    tools[0]["description"] = "word " * 100
    assert session.context(2000, tools=tools).tokens > first.tokens + 100


def test_an_edit_is_sent_in_the_place_of_the_old_text(session):
    refs = session.log_many([user("Ship to Oslo."), assistant("Noted."), user("And the date?")])
    session.context(2000)
    edit(session, refs[0], user("Ship to Bergen."))
    assert session.context(2000).messages == [user("Ship to Bergen."), assistant("Noted."), user("And the date?")]


def test_thinking_that_followed_an_edited_message_is_not_sent(session):
    ref = session.log(user("Ship to Oslo."))
    session.context(2000, format="anthropic")
    thought = {"type": "thinking", "thinking": "North.", "signature": "s" * 20}
    session.log_many([assistant([thought, {"type": "text", "text": "Noted."}]), user("And the date?")])
    assert "North." in str(session.context(2000, format="anthropic").messages)
    edit(session, ref, user("Ship to Bergen."))
    assert "North." not in str(session.context(2000, format="anthropic").messages)


def test_a_retraction_forces_a_fold_only_if_the_fold_has_read_its_events(session):
    refs = session.log_many([user("Fix the SECRET parser."), *work(40)])
    fold = checked_context(session, 2000).receipt.fold
    session.retract(session.log(user("A slip.")))
    context = checked_context(session, 2000)
    assert context.receipt.fold == fold and "A slip." not in context.text and "SECRET" in context.text
    session.retract(refs[0])
    context = checked_context(session, 2000)
    assert context.receipt.fold > fold and "SECRET" not in context.text


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic"])
def test_what_is_foreseen_is_what_is_then_served(store, session, format):
    services, pick, foreseen = store._services, random.Random(1), 0
    request = ContextRequest(session=session.name, budget=3000, format=format)
    for n in range(80):
        pending = [odd_message(pick, n)] if n % 3 == 0 else [assistant(f"Did {n}. " * 20), user(f"Do {n}.")]
        with services.views.hold(session.name) as view:
            context = services.assembler.foresee(request, pending, view)
        session.log_many(pending)
        served = services.assembler.serve(request)
        if context:
            foreseen += 1
            assert replace(context, position=served.position) == served
    assert served.receipt.fold and foreseen >= 30


def test_what_would_do_more_than_add_to_the_last_context_is_not_foreseen(store, session):
    request = ContextRequest(session=session.name, budget=3000)

    def foresee(*pending, **changes):
        with store._services.views.hold(session.name) as view:
            return store._services.assembler.foresee(replace(request, **changes), pending, view)

    session.log_many([user("Go."), *work(80)])
    assert session.context(3000).receipt.fold and foresee(assistant("Not this."))
    assert not foresee(calls("a"), result("a", "word " * 5000))  # its extract would cite a ref
    assert not foresee(result("unasked", "ok"))  # and so would its label
    assert not foresee(assistant("Done."), tools=[{"name": "new"}])
    assert not foresee({"role": "system", "content": "New rules."})
    session.log(assistant("But this."))
    assert session.context(3000).messages[-1] == assistant("But this.")


def test_an_item_that_repeats_the_id_of_a_settled_one_goes_without_it(session):
    reply = {"type": "message", "role": "assistant", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi."}]}
    for message in (reply, user("Again."), reply):
        session.log(message)
        messages = session.context(2000, format="responses").messages
    assert [message.get("id") for message in messages] == ["msg_1", None, None]


def test_a_fold_compacts_only_a_long_backlog(store, session, monkeypatch):
    monkeypatch.setattr(assemble, "MOST_BACKLOG", 500)
    for steps, has_summaries in ((200, False), (100, True)):
        session.log_many(work(steps, steps))
        covered = checked_context(session, 2000).receipt.covered
        assert any(cover.ref[0] != "e" for cover in covered) == has_summaries


def test_a_caller_that_rewrites_its_last_prompt_on_every_turn_does_not_fold_on_every_turn(session):
    folds = set()
    for n in range(60):
        ref = session.log(user(f"Passages: RETRIEVED{n}. {'filler ' * 40}\nWhat is part {n} for?"))
        context = checked_context(session, 2500)
        assert context.text.count("RETRIEVED") == 1
        folds.add(context.receipt.fold)
        session.log(assistant(f"Part {n} holds the lid. {'It is made of steel. ' * 12}"))
        edit(session, ref, user(f"What is part {n} for?"))
    assert 2 <= len(folds) <= 15
