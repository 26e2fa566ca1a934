"""The memory tools that the proxy offers and answers itself."""

import contextlib
import itertools
import json
import re
import threading
import time

import anthropic
import openai
import pytest

from memstore.model.identity import digest_of
from memstore.proxy.keeper import Keeper
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import rows, texts, tokens_in
from tests.proxy.test_failures import unreadable
from tests.support.hosted import error
from tests.support.traces import files_holding_now

BUDGET = 5000
VALUE = "heron4471"
SHELL = ("shell", {"command": "ls"})


@pytest.fixture
def proxy(start):
    return start(budget=BUDGET)


def calling(agent, *tools, saying=None):
    """A reply that calls each of some (name, arguments)."""
    api = agent.api
    if isinstance(agent, Chat):
        functions = [{"name": name, "arguments": json.dumps(given)} for name, given in tools]
        calls = [{"id": api.new_id("call"), "type": "function", "function": one} for one in functions]
        return {"role": "assistant", "content": saying, "tool_calls": calls}
    thought, *calls = api.thought_and_calls(len(tools))
    field, written = ("input", dict) if isinstance(agent, Messages) else ("arguments", json.dumps)
    calls = [call | {"name": name, field: written(given)} for call, (name, given) in zip(calls, tools, strict=True)]
    return [thought, *(agent.text(saying) if saying else ()), *calls]


def ours_in(request):
    return [name for name in ("memory_search", "memory_read") if f'"{name}"' in json.dumps(request.body.get("tools"))]


def folded(agent, store):
    """Work until the context has lost a value and has just folded. Returns the call that reads the value."""
    agent.api.script.append(agent.call())
    agent.say("Find the rounding fault.")
    agent.history.append(agent.result(f"{'ledger row checked ' * 60}{VALUE} {'export batch loaded ' * 60}"))
    agent.ask()
    agent.work("Go on.", 22)
    folds = rows(store, "select count(*) from folds")
    while rows(store, "select count(*) from folds") == folds:
        agent.work("And on.", 1)
    assert VALUE not in agent.upstream.requests[-1].text
    return "memory_read", {"ref": rows(store, "select ref from events where text like ?", f"%{VALUE}%")[0][0]}


def assert_each_extends_the_last(kind, requests):
    for before, after in itertools.pairwise(requests):
        old, new = ([*map(digest_of, request.body[kind.FIELD])] for request in (before, after))
        assert new[: len(old)] == old and before.body["tools"] == after.body["tools"] and VALUE in after.text


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("session", ["work", None])
def test_the_model_fetches_a_value_and_the_client_sees_one_reply(proxy, upstream, store, kind, session, stream):
    agent = kind(proxy, session, stream=stream)
    read, before = folded(agent, store), len(agent.history)
    agent.api.script += [calling(agent, read, saying="Let me look. "), agent.text("It is a heron.")]
    agent.say("Which bird was it?")
    agent.say("Thanks.")

    seen = json.dumps(agent.history[before:])
    assert "Let me look. " in seen and "It is a heron." in seen and "memory_" not in seen and VALUE not in seen
    assert_each_extends_the_last(kind, upstream.requests[-3:])
    assert upstream.refusals == proxy.warnings == [] and len(store.sessions()) == 1
    assert all(tokens_in(request.body) <= BUDGET for request in upstream.requests)
    assert rows(store, "select count(*) from model_calls") == [(len(upstream.requests),)]
    assert rows(store, "select count(*) from events where retracted or text like '%It is a heron.%'") == [(1,)]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("session", ["work", None])
def test_a_call_beside_the_clients_own_outlasts_a_restart(proxy, start, upstream, store, kind, session, stream):
    agent = kind(proxy, session, stream=stream)
    agent.api.script.append(calling(agent, folded(agent, store), SHELL))
    agent.say("Which bird was it?")
    assert "memory_" not in json.dumps(agent.history) and "shell" in json.dumps(agent.history[-1])
    proxy.stop()
    agent.connect(start(budget=BUDGET))
    agent.history.append(agent.result("a.py"))
    agent.ask()
    assert_each_extends_the_last(kind, upstream.requests[-2:])
    assert "a.py" in upstream.requests[-1].text and upstream.refusals == []
    assert rows(store, "select count(*) from events where retracted") == [(0,)]


def test_the_client_is_told_the_last_rounds_input(proxy, upstream, store):
    agent = Messages(proxy)
    agent.api.script.append(calling(agent, folded(agent, store)))
    agent.history.append({"role": "user", "content": "Which bird was it?"})
    with agent.client.messages.stream(**agent.request(), max_tokens=9) as stream:
        told = stream.get_final_message().usage.input_tokens
    first, last = rows(store, "select input_tokens from model_calls order by position")[-2:]
    assert first < last == (told,)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("meanwhile", ["nothing", "a restart", "the store fails", "a retraction", "a forget"])
def test_a_client_can_go_on_by_the_id_of_a_reply_with_a_lookup(proxy, start, upstream, store, is_mixed, meanwhile):
    agent = Responses(proxy)
    agent.api.script.append(calling(agent, read := folded(agent, store), *[SHELL] * is_mixed))
    agent.history.append({"role": "user", "content": "Which bird was it?"})
    first = agent.client.responses.create(**agent.request())
    agent.history += [item.to_dict() for item in first.output]
    new = agent.result("a.py") if is_mixed else {"role": "user", "content": "Thanks."}
    if meanwhile == "a restart":
        agent.connect(start(budget=BUDGET))
    elif meanwhile == "a retraction":
        store.session(store.sessions()[0].name).retract(read[1]["ref"])
    elif meanwhile == "a forget":
        store.forget([read[1]["ref"]])
    with unreadable(store, proxy) if meanwhile == "the store fails" else contextlib.nullcontext():
        agent.client.responses.create(model="m", input=[new], previous_response_id=first.id)
    has_value = not is_mixed or meanwhile in ("nothing", "a restart")  # the provider holds what it was sent
    assert upstream.refusals == [] and (VALUE in json.dumps(agent.api.requests[-1]["input"])) == has_value


def test_a_stream_keeps_its_id_and_outlasts_a_rate_limit_in_its_second_round(proxy, upstream, store):
    agent = Responses(proxy)
    agent.api.script += [calling(agent, folded(agent, store)), error(429), agent.text("It is a heron.")]
    agent.history.append({"role": "user", "content": "Which bird was it?"})
    with agent.client.responses.stream(**agent.request()) as stream:
        assert stream.get_final_response().output_text == "It is a heron."


def test_a_cache_mark_on_a_reply_with_a_lookup_stays(proxy, upstream, store):
    agent = Messages(proxy)
    agent.api.script += [calling(agent, folded(agent, store)), agent.text("It is a heron.")]
    agent.say("Which bird was it?")
    agent.history[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    agent.say("Thanks.")
    assert upstream.requests[-1].body["messages"][-2]["content"][-1] == agent.history[-3]["content"][-1]


def test_the_tools_come_with_the_first_fold_and_then_stay(proxy, upstream, store):
    agent = Chat(proxy)
    folded(agent, store)
    had = [bool(ours_in(request)) for request in upstream.requests]
    assert had == ["[memstore" in request.text for request in upstream.requests] == sorted(had) and not had[0]
    agent.history.append({"role": "user", "content": "List them."})
    agent.client.chat.completions.create(**agent.request(), tool_choice="required")
    assert upstream.requests[-1].body["tools"] == upstream.requests[-2].body["tools"]


@pytest.mark.parametrize(
    ("options", "fields", "added"),
    [
        ({"offers_tools": False}, {}, []),
        ({}, {"tools": []}, []),
        ({}, {"tool_choice": "required"}, []),
        ({}, {"response_format": {"type": "json_object"}}, []),
        ({}, {"tools": ["mcp__memstore__memory_read", "mcp__memstore__memory_search"]}, []),
        ({}, {"tools": ["memory_search"]}, ["memory_read"]),
    ],
)
def test_they_are_added_only_where_they_are_wanted(start, upstream, options, fields, added):
    tools = [{"type": "function", "function": {"name": name}} for name in fields.get("tools", ["shell"])]
    history = [text for number in range(20) for text in (f"Step {number}: " + "check the ledger " * 99, "Done.")]
    start(**options).chat(*history, "Go on.", **fields | {"tools": tools})
    sent = upstream.requests[-1].body
    assert len(sent["messages"]) < 40 and [tool["function"]["name"] for tool in sent["tools"][len(tools) :]] == added


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_model_that_calls_them_without_end_is_stopped(proxy, upstream, store, kind, stream):
    agent = kind(proxy, stream=stream)
    folded(agent, store)
    before, agent.client = len(upstream.requests), agent.client.with_options(max_retries=2)
    agent.api.script += [calling(agent, ("memory_search", {"query": f"zebra{n}"})) for n in range(20)]
    with pytest.raises((openai.APIError, anthropic.APIError), match="gave no answer"):
        agent.say("Which bird was it?")
    last = upstream.requests[-1]
    assert (
        len(upstream.requests) - before == 7
        and "enough lookups" in last.text
        and "none" in str(last.body["tool_choice"])
    )
    assert rows(store, "select count(*) from model_calls") == [(len(upstream.requests),)]


def test_a_forced_choice_stays_forced_after_too_many_rounds(proxy, upstream, store):
    agent = Chat(proxy)
    folded(agent, store)
    agent.api.script += [*(calling(agent, ("memory_search", {"query": f"zebra{n}"})) for n in range(6)), agent.call()]
    agent.history.append({"role": "user", "content": "Which bird was it?"})
    reply = agent.client.chat.completions.create(**agent.request(), tool_choice="required").choices[0].message
    assert [call.function.name for call in reply.tool_calls] == ["shell"] and ours_in(upstream.requests[-2])
    assert upstream.requests[-1].body["tool_choice"] == "required" and not ours_in(upstream.requests[-1])


@pytest.mark.parametrize("shown", ["in a turn that broke off", "through a summary"])
def test_forgetting_takes_every_lookup_that_showed_an_event(proxy, store, shown):
    agent = Chat(proxy, "work")
    read = folded(agent, store)
    agent.say("Always call the release plover8812.")
    store.compact(force=True)
    ((told,),) = rows(store, "select ref from events where text like '%plover8812%'")
    if shown == "through a summary":
        ((summary,),) = rows(store, "select ref from hourly where text like '%plover8812%'")
        offset = store.get(summary).text.index("plover8812")
        agent.api.script.append(calling(agent, ("memory_read", {"ref": summary, "offset": offset})))
        agent.say("Which name was it?")
    else:
        agent.api.script += [calling(agent, (read[0], {"ref": told})), error(500)]
        with pytest.raises(openai.InternalServerError):
            agent.say("Which name was it?")
    assert sum("plover8812" in text for text in texts(store)) == 2
    store.forget([told])
    assert files_holding_now(store, "plover8812") == []


def test_a_lookups_result_is_not_found_again_though_a_call_beside_it_failed(proxy, store):
    agent = Messages(proxy, "work")
    agent.api.script.append(calling(agent, read := folded(agent, store), ("memory_read", {"ref": "e99999"})))
    agent.say("Which bird was it?")
    found = store.session("work").tools().call("memory_search", {"query": VALUE})
    assert re.findall(r"^e\d+", found, re.MULTILINE) == [read[1]["ref"]]


def test_a_repeated_call_brings_back_nothing_that_was_taken_back(proxy, upstream, store):
    """Some models number their calls, or give them no id."""
    agent = Chat(proxy, "work")
    folded(agent, store)
    search, asked = calling(agent, ("memory_search", {"query": "tangerine"})), len(agent.history) + 1
    agent.api.script.append(search)
    agent.say("Which fruit was it?")
    agent.say("Never mind.", reply="Your code is plover8812.")
    del agent.history[asked:]
    store.session("work").note("finding", "It was a tangerine.")  # so that the result differs
    agent.api.script.append(search)
    agent.ask()
    agent.say("Go on.")
    assert "plover8812" not in upstream.requests[-1].text and upstream.refusals == []


@pytest.mark.parametrize("session", ["work", None])
def test_they_reach_only_the_requests_own_conversation(proxy, upstream, store, session):
    other = store.session("other").log({"role": "user", "content": "The vault code is tangerine."})
    agent = Chat(proxy, session)
    folded(agent, store)
    agent.say("The safe's code is tangerine.")
    store.compact(force=True)
    del agent.history[-2:]
    ((edited,),) = rows(store, "select ref from events where text like 'The safe%'")
    summaries = [ref for (ref,) in rows(store, "select ref from hourly union select ref from chunks")]
    refs = [other, edited, f"e1-{edited}", *summaries[-3:]]
    calls = [
        ("memory_search", {"query": "code"}),
        ("memory_read", {"ref": 7}),
        *(("memory_read", {"ref": ref}) for ref in refs),
    ]
    agent.api.script.append(calling(agent, *calls))
    agent.say("What is the code?")
    assert "tangerine" not in upstream.requests[-1].text and f"there is no record {other}" in upstream.requests[-1].text


def test_an_edit_before_a_lookup_takes_its_result_away(proxy, upstream, store):
    agent = Chat(proxy)
    agent.api.script.append(calling(agent, folded(agent, store)))
    agent.say("Which bird was it?")
    agent.history[2]["content"] = "[removed]"
    agent.say("Go on.")
    assert VALUE not in upstream.requests[-1].text + str(texts(store))


def test_if_the_store_fails_the_tool_says_so_and_the_turn_goes_on(proxy, upstream, store, kind):
    agent = kind(proxy)
    agent.api.script += [calling(agent, folded(agent, store)), agent.text("I cannot look.")]
    with unreadable(store, proxy):
        agent.say("Which bird was it?")
    assert "not available now" in upstream.requests[-1].text and "I cannot look." in str(agent.history[-1])
    agent.say("Go on.")
    assert upstream.refusals == [] and texts(store)[-3:] == ["I cannot look.", "Go on.", "Done."]


def test_our_call_stays_hidden_in_an_answer_that_comes_while_its_request_is_logged(proxy, store, monkeypatch):
    agent, is_logging, fit = Chat(proxy, stream=True), threading.Event(), Keeper._within_budget
    reply = calling(agent, folded(agent, store), SHELL)

    def slowly(*arguments):
        is_logging.set()
        time.sleep(0.3)
        return fit(*arguments)

    monkeypatch.setattr(Keeper, "_within_budget", slowly)
    agent.api.script.append(lambda _: is_logging.wait(120) and reply)
    agent.say("Which bird was it?")
    assert [call["function"]["name"] for call in agent.history[-1]["tool_calls"]] == ["shell"]


def test_a_lookup_never_reaches_a_stranger_with_the_same_messages(proxy, upstream, kind):
    def customer(told):
        agent = kind(proxy)
        plain = agent.request
        field = {Messages: "system", Responses: "instructions"}.get(kind)
        own = {"role": "system", "content": told}
        agent.request = lambda: plain() | ({field: told} if field else {"messages": [own, *agent.history]})
        agent.history = [{"role": "user", "content": "word " * 8000}, {"role": "assistant", "content": "Read."}]
        return agent

    first, second = customer("The account is wren1100."), customer(f"The account is {VALUE}.")
    reply = first.text("How can I help?")
    first.api.script += [reply, calling(second, ("memory_search", {"query": VALUE})), reply]
    first.say("Hi")
    second.say("Hi")
    assert VALUE in upstream.requests[-1].text and len(upstream.requests) == 3
    first.say("What do I owe?")
    assert VALUE not in upstream.requests[-1].text and upstream.refusals == []


@pytest.mark.parametrize("fields", [{"response_format": {"type": "json_object"}}, {"n": 2}])
def test_a_request_that_cannot_take_them_goes_without_after_a_fold_too(proxy, upstream, store, fields):
    agent = Chat(proxy, "work")
    folded(agent, store)
    agent.history.append({"role": "user", "content": "Answer in JSON."})
    agent.client.chat.completions.create(**agent.request(), **fields)
    assert ours_in(upstream.requests[-2]) and not ours_in(upstream.requests[-1])


@pytest.mark.parametrize(("name", "is_ours"), [("gpu_memory_read", False), ("mcp__memstore__memory_read", True)])
def test_only_the_same_tool_takes_the_place_of_ours(proxy, upstream, store, name, is_ours):
    agent = Chat(proxy, "work")
    folded(agent, store)
    agent.history.append({"role": "user", "content": "Go on."})
    agent.client.chat.completions.create(
        **agent.request() | {"tools": [{"type": "function", "function": {"name": name}}]}
    )
    assert ("memory_read" in ours_in(upstream.requests[-1])) != is_ours


def test_a_client_can_go_on_by_id_after_more_lookups_than_are_answered(proxy, upstream, store):
    agent = Responses(proxy, "work")
    agent.api.script.append(calling(agent, *[folded(agent, store)] * 9, SHELL))
    agent.history.append({"role": "user", "content": "Which bird was it?"})
    answer = agent.client.responses.create(**agent.request())
    result = {"type": "function_call_output", "call_id": answer.output[-1].call_id, "output": "a.py"}
    agent.client.responses.create(**agent.request() | {"input": [result], "previous_response_id": answer.id})
    assert upstream.refusals == []


def looked_up(agent, upstream, store):
    """Have the model read a folded event, and return its ref."""
    read = folded(agent, store)
    agent.api.script.append(calling(agent, read))
    agent.say("Which bird was it?")
    assert VALUE in upstream.requests[-1].text
    return read[1]["ref"]


def test_forgetting_an_event_takes_the_lookup_that_showed_it(proxy, upstream, store, kind):
    agent = kind(proxy, "work")
    store.forget([looked_up(agent, upstream, store)])
    agent.say("Go on.")
    assert VALUE not in upstream.requests[-1].text and upstream.refusals == []
    assert rows(store, "select count(*) from events where text like ?", f"%{VALUE}%") == [(0,)]


def test_forgetting_a_session_takes_what_another_looked_up_in_it(start, upstream, store):
    store.session("old", group="team").log({"role": "user", "content": "The locker code is plover8812."})
    agent = Chat(start(budget=BUDGET, recall="group"), "work", headers={"x-memstore-group": "team"})
    folded(agent, store)
    agent.api.script.append(calling(agent, ("memory_search", {"query": "locker code"})))
    agent.say("Which was it?")
    before = texts(store, "work")
    assert "plover8812" in before[-2]
    store.forget(session="old")
    agent.say("Go on.")
    assert "plover8812" not in upstream.requests[-1].text and "Which was it?" in upstream.requests[-1].text
    assert rows(store, "select count(*) from events where text like '%plover8812%'") == [(0,)]
    assert rows(store, "select count(*) from events where text = 'Find the rounding fault.' and not retracted") == [
        (1,)
    ]


def test_retracting_an_event_takes_the_lookup_that_showed_it(proxy, upstream, store, kind):
    agent = kind(proxy, "work")
    store.session("work").retract(looked_up(agent, upstream, store))
    agent.say("Go on.")
    assert VALUE not in upstream.requests[-1].text and upstream.refusals == []
