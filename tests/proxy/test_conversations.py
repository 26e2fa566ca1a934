"""Agents that use the real SDKs, through the proxy, against the strict stand-ins."""

import json
import re

import pytest

from tests.proxy.agents import INSTRUCTIONS, Chat, Messages, Responses
from tests.proxy.checks import PIN, assert_logged_once, last_position, rows, texts, tokens_in
from tests.support.traces import files_holding_now

KEY = "sk-proj-Zq81LmT4vXw92KdPa7Yc03RbNe56HsJu"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_long_run_stays_within_budget_and_is_logged_once(proxy, upstream, store, kind, stream):
    store.pin(PIN)
    agent = kind(proxy, stream=stream)
    agent.work("Find the rounding fault.", 14)
    agent.work("Now mend it.", 14)

    assert upstream.refusals == proxy.warnings == []
    for request in upstream.requests:
        assert tokens_in(request.body) <= 3000
        assert PIN in request.text and INSTRUCTIONS in request.text
        assert request.body["tools"][:1] == agent.request()["tools"]
    assert tokens_in(agent.request()) > 7000
    assert len(store.sessions()) == 1
    assert_logged_once(store, agent.history)
    assert rows(store, "select count(*), min(output_tokens) > 1 from model_calls") == [(30, True)]


def test_a_request_that_needs_no_change_goes_byte_for_byte_with_the_callers_headers(proxy, upstream):
    content = b'{ "messages": [{"role": "user", "content": "Gr\\u00f6\xc3\x9fe?"}], "model": "m", "seed": 1.0}'
    headers = {"authorization": "Bearer k", "x-trace": "7", "x-memstore-session": "Größe".encode()}
    answer = proxy.http.post(f"{proxy.urls['openai']}/chat/completions?v=1", content=content, headers=headers)
    (request,) = upstream.requests
    assert (upstream.contents, request.path) == ([content], "/v1/chat/completions?v=1")
    assert (request.headers["authorization"], request.headers["x-trace"]) == ("Bearer k", "7")
    assert "x-memstore-session" not in request.headers and proxy.proxy.secret not in str(request)
    assert answer.headers["x-memstore-session"] == "Gr%C3%B6%C3%9Fe"


@pytest.mark.parametrize("session", ["work", None])
def test_a_restart_loses_nothing_and_keeps_the_cache(start, upstream, store, kind, session):
    first = start()
    agent = kind(first, session)
    agent.work("Find the rounding fault.", 14)
    agent.say("Thanks.")
    first.stop()
    second = start()
    agent.connect(second)
    agent.say("Go on.")

    before, after = (request.body[kind.FIELD] for request in upstream.requests[-2:])
    assert after[: len(before)] == before and len(before) < len(agent.history) - 5
    assert second.proxy.secret == first.proxy.secret
    assert_logged_once(store, agent.history)


@pytest.mark.parametrize("kind", [Responses, Messages])
@pytest.mark.parametrize("session", ["work", None])
def test_a_count_is_of_the_fitted_request_and_changes_nothing(proxy, upstream, store, kind, session):
    store.pin(PIN)
    agent = kind(proxy, session)
    agent.history.append({"role": "user", "content": "Hello"})
    assert agent.count() and store.sessions() == []
    agent.ask()
    agent.work("Find the rounding fault.", 14)
    agent.api.script.append(agent.call())
    agent.ask()
    agent.history.append(agent.result("the newest output"))
    before = last_position(store)
    agent.count()
    assert last_position(store) == before
    counted = upstream.requests[-1]
    assert tokens_in(counted.body) <= 3000 and upstream.refusals == []
    assert all(text in counted.text for text in (PIN, "rounding fault", "the newest output"))
    assert "no result recorded" not in counted.text


@pytest.mark.parametrize("how", ["previous_response_id", "conversation", "item_reference"])
def test_a_request_that_leans_on_the_server_is_logged_and_pinned_but_not_cut(proxy, upstream, store, how):
    store.pin(PIN)
    client, said, last = Responses(proxy).client, [], None
    items = [{"type": "item_reference", "id": upstream.store(upstream.openai.message("From elsewhere."))}]
    for text in ("yes", "yes", "word " * 5000):
        items.append({"role": "user", "content": text})
        state = {
            "previous_response_id": {"input": text, **({"previous_response_id": last.id} if last else {})},
            "conversation": {"input": text, "conversation": "conv_1"},
            "item_reference": {"input": items},
        }[how]
        last = client.responses.create(model="m", **state)
        items.append({"type": "item_reference", "id": last.output[0].id})
        said += [text, "Done."]
        assert text in upstream.requests[-1].text and PIN in upstream.requests[-1].text
    assert texts(store) == said and len(store.sessions()) == 1
    assert ["over the budget of 3,000" in warning for warning in proxy.warnings] == [True]


@pytest.mark.parametrize("session", ["work", None])
def test_going_on_from_an_earlier_response_is_a_branch(proxy, store, session):
    create = Responses(proxy, session).client.responses.create
    first = create(model="m", input="Plan it.")
    for text in ("Use Postgres.", "Use SQLite."):
        create(model="m", input=text, previous_response_id=first.id)
    contexts = sorted(
        re.findall(r"Plan|Postgres|SQLite", store.session(one.name).context(999).text) for one in store.sessions()
    )
    assert contexts == [["Plan", "Postgres"], ["Plan", "SQLite"]][bool(session) :]


def test_a_conversation_goes_on_after_the_providers_own_compaction(proxy, upstream, store):
    agent = Responses(proxy, "work")
    agent.work("Find the rounding fault.", 14)
    agent.say("And the tax?")
    events = len(texts(store))
    compacted = agent.client.responses.compact(model="m", input=agent.history)
    assert tokens_in(upstream.requests[-1].body) <= 3000 and len(texts(store)) == events
    agent.history = [item.to_dict(warnings=False) for item in compacted.output]
    agent.history[-1].pop("created_by")
    agent.say("Go on.")
    agent.say("And on.")
    assert len(store.sessions()) == 1 and upstream.refusals == []
    assert texts(store)[events:] == ["[provider compaction]", "Go on.", "Done.", "And on.", "Done."]


def tokens_compared(line):
    """With memory and with the whole history, for a model with no price."""
    return [int(one.replace(",", "")) for one in re.findall(r"([\d,]+) tokens \(", line)]


def test_shadow_changes_no_request_and_reports_what_it_would_save(start, upstream, store, kind):
    store.pin(PIN)
    proxy = start(is_shadow=True)
    agent = kind(proxy)
    agent.work("Find the rounding fault.", 20)
    proxy.stop()
    assert upstream.requests[-1].body[kind.FIELD] == agent.request()[kind.FIELD][:-1]
    assert not any(PIN in request.text for request in upstream.requests)
    assert_logged_once(store, agent.history)
    memory, whole = tokens_compared(line := proxy.proxy.report())
    assert line.startswith(f"sent {whole:,} tokens in 21 requests, unchanged.") and 0.3 < memory / whole < 0.8


def test_the_report_agrees_with_the_requests(proxy, upstream, store):
    agent, given = Chat(proxy), []
    upstream.openai.answer = lambda _: given.append(tokens_in(agent.request())) or agent.text("Done.")
    for number in range(20):
        agent.say(f"Step {number}: " + "check the ledger " * 100)
    proxy.stop()
    sent, whole = tokens_compared(proxy.proxy.report())
    assert sent == pytest.approx(rows(store, "select sum(input_tokens)::int from model_calls")[0][0], abs=20)
    counted = sum(tokens_in(request.body) for request in upstream.requests)
    assert whole / sent == pytest.approx(sum(given) / counted, rel=0.05)


def test_thinking_from_a_shadow_run_does_not_block_the_next_run(start, upstream):
    shadow = start(is_shadow=True)
    agent = Messages(shadow, "work")
    agent.work("Find the rounding fault.", 14)
    shadow.stop()
    agent.connect(start())
    agent.work("Now mend it.", 2)
    assert agent.history[-1]["content"][0]["text"] == "Done."


def test_with_redact_the_model_sees_a_secret_only_while_the_request_is_unchanged(start, upstream, store):
    secret = "AKIAIOSFODNN7QXAMPLE"
    agent = Chat(start(redact=True))
    agent.say(f"export AWS_ACCESS_KEY_ID={secret}")
    store.pin(PIN)
    agent.say("Go on.")
    assert [secret in request.text for request in upstream.requests] == [True, False]
    assert len(texts(store)) == 4 and files_holding_now(store, secret) == []


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_callers_key_reaches_the_model_but_never_the_store(proxy, upstream, store, kind, stream):
    store.pin(PIN)
    agent = kind(proxy, key=KEY, stream=stream)
    agent.say(f"My environment has KEY={KEY}", reply=f"I see {KEY} there.")
    agent.say("Go on.")
    assert upstream.requests[-1].text.count(KEY) == 2 and KEY in json.dumps(upstream.requests[-1].headers)
    assert len(store.sessions()) == 1 and len(texts(store)) == 4
    assert files_holding_now(store, KEY) == []


@pytest.mark.parametrize("recall", [None, "session", "group"])
def test_recall_brings_evidence_from_its_reach(start, upstream, store, recall):
    store.session("earlier", group="team").log({"role": "user", "content": "The heron vault opens with code 4471."})
    agent = Chat(start(recall=recall), "work", headers={"x-memstore-group": "team"})
    agent.work("Find the rounding fault.", 60)  # so many that the notebook no longer quotes the seventh
    agent.say("What opens the heron vault, and what did output 7 hold?")
    assert ("4471" in upstream.requests[-1].text) == (recall == "group")
    if recall != "group":
        assert ("output 7:" in upstream.requests[-1].body["messages"][-1]["content"]) == bool(recall)
    assert_logged_once(store, agent.history, "work")
