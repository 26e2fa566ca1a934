"""A store that fails, an upstream that refuses, and connections that break."""

import http.client
import json
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager

import httpx2
import pytest

from memstore.model.identity import digest_of
from memstore.proxy import keeper, transcribing
from memstore.storage.folder import sqlite
from tests.proxy.agents import INSTRUCTIONS, Chat, Messages, Responses
from tests.proxy.checks import PIN, assert_logged_once, rows, texts, tokens_in
from tests.support.messages import user
from tests.support.waiting import eventually

PATHS = {"openai": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)


@contextmanager
def locked(store, proxy):
    with closing(sqlite3.connect(store.path / "log.sqlite", isolation_level=None)) as connection:
        connection.execute("begin immediate")
        yield "locked"


@contextmanager
def unreadable(store, proxy):
    with closing(sqlite3.connect(store.path / "log.sqlite", isolation_level=None)) as connection:
        connection.execute("alter table sessions rename to gone")
        try:
            yield "no such table"
        finally:
            connection.execute("alter table gone rename to sessions")


@pytest.mark.parametrize(("session", "failing"), [("work", locked), (None, unreadable)])
def test_a_failing_store_leaves_requests_valid_pinned_and_within_budget(proxy, upstream, store, kind, session, failing):
    agent = kind(proxy, session)
    agent.say("Hello")
    (store.session(session) if session else store).pin(PIN)
    agent.work("Find the rounding fault.", 14)
    agent.say("Thanks.")
    with failing(store, proxy) as cause:
        agent.say("Go on.")
        before, after = (request.body[kind.FIELD] for request in upstream.requests[-2:])
        assert [*map(digest_of, after[: len(before)])] == [*map(digest_of, before)]
        agent.work("Now mend it.", 14)
        assert "Now mend it." in upstream.requests[-1].text and "output 28:" in upstream.requests[-1].text
    agent.work("And test it.", 2)

    assert upstream.refusals == [] and len(proxy.warnings) == 1 and cause in proxy.warnings[0]
    for request in upstream.requests[1:]:
        assert tokens_in(request.body) <= 3000 and PIN in request.text and request.text.count(INSTRUCTIONS) == 1
    assert_logged_once(store, agent.history)
    assert rows(store, "select count(*) from model_calls") == [(len(upstream.requests),)]


@pytest.mark.parametrize("session", ["work", None])
@pytest.mark.parametrize("failing", [locked, unreadable])
def test_a_last_turn_is_logged_once_the_store_works_again(proxy, store, session, failing, monkeypatch):
    monkeypatch.setattr(transcribing, "_RETRY_SECONDS", 0.05)
    agent = Responses(proxy, session)
    agent.say("Hello")
    last = agent.client.responses.create(**agent.request() | {"input": [*agent.history, user("And?")]})
    with failing(store, proxy):
        agent.client.responses.create(model="m", input="Goodbye.", previous_response_id=last.id)
    eventually(lambda: rows(store, "select count(*) from model_calls") == [(3,)])
    assert texts(store) == ["Hello", "Done.", "And?", "Done.", "Goodbye.", "Done."] and len(store.sessions()) == 1


@pytest.mark.parametrize("session", ["work", None])
@pytest.mark.parametrize("how", ["forget", "retract"])
def test_what_the_operator_took_out_stays_out_while_the_store_is_locked(proxy, upstream, store, session, how):
    agent = Chat(proxy, session)
    for text in ("Hello", "I am tangerine.", "Go on."):
        agent.say(text)
    ((name, ref),) = rows(store, "select session, ref from events where text like '%tangerine%'")
    store.forget([ref]) if how == "forget" else store.session(name).retract(ref)
    with locked(store, proxy):
        for _ in range(2):
            agent.say("And on.")
            assert "tangerine" not in upstream.requests[-1].text and "Hello" in upstream.requests[-1].text


def test_what_could_never_be_logged_is_named_at_exit(proxy, store):
    with locked(store, proxy):
        Chat(proxy, "work").say("Hello")
        proxy.stop()
    assert proxy.warnings[-1].startswith("1 relayed turn could not be logged, in work") and store.sessions() == []


def test_a_store_that_fails_from_the_first_request_still_gives_the_pins(start, upstream, store):
    store.pin(PIN)
    proxy = start()
    with unreadable(store, proxy):
        answer = proxy.chat("Hello", "word " * 9000, "More " * 9000)
    assert "no such table" in answer.headers["x-memstore-warning"]
    assert PIN in upstream.requests[0].text and tokens_in(upstream.requests[0].body) <= 3000


def test_a_reply_is_relayed_though_it_cannot_be_logged(proxy, upstream, store):
    with closing(sqlite3.connect(store.path / "log.sqlite", isolation_level=None, check_same_thread=False)) as other:
        upstream.openai.script.append(
            lambda _: other.execute("begin immediate") and {"role": "assistant", "content": "Hi"}
        )
        answer = proxy.chat("Hello")
    assert answer.json()["choices"][0]["message"]["content"] == "Hi" and "could not be logged" in proxy.warnings[0]
    proxy.chat("Hello", "Hi", "More")
    assert texts(store) == ["Hello", "Hi", "More", "Done."]


def test_a_context_that_is_too_long_is_fitted_smaller_and_stays_so(start, upstream, store, kind):
    proxy = start(budget=50_000)
    agent = kind(proxy)
    agent.api.window = 3500
    agent.work("Find the rounding fault.", 30)
    assert len(upstream.refusals) == 1 and "too long" in proxy.warnings[0]
    assert_logged_once(store, agent.history)


def test_it_tries_only_a_few_times(proxy, upstream):
    upstream.openai.window = 10
    answer = proxy.chat("word " * 2000)
    assert answer.json()["error"]["code"] == "context_length_exceeded" and 2 <= len(upstream.requests) <= 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [307, 400, 401, 429, 529])
def test_other_errors_are_relayed_as_they_are(proxy, upstream, store, status, stream):
    headers = {"retry-after": "7", "location": f"{upstream.url}/elsewhere"}
    upstream.openai.script.append(httpx2.Response(status, content=b"<h1>No</h1>", headers=headers))
    answer = proxy.chat("Hello", stream=stream)
    assert (answer.status_code, answer.content, answer.headers["retry-after"]) == (status, b"<h1>No</h1>", "7")
    assert len(upstream.requests) == 1 and texts(store) == ["Hello"]


def test_an_upstream_that_is_down_is_named(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        answer = start(url=f"http://{address}").chat("Hello")
    assert answer.status_code == 502 and address in answer.json()["error"]["message"]


def test_a_budget_that_the_instructions_fill_is_raised_with_a_warning(start, upstream, store):
    store.pin(PIN)
    proxy = start(budget=100)
    Chat(proxy).work("Find the rounding fault.", 25)
    assert "cannot hold" in proxy.warnings[0] and upstream.refusals == []
    assert all(PIN in request.text and tokens_in(request.body) < 5000 for request in upstream.requests)


def streamed(proxy, kind):
    body = kind(proxy).request() | {kind.FIELD: [{"role": "user", "content": "Hello"}], "stream": True}
    url = proxy.urls["anthropic" if kind is Messages else "openai"] + PATHS[kind.FORMAT]
    return proxy.http.stream("POST", url, json=body | ({"max_tokens": 9} if kind is Messages else {}))


@pytest.mark.parametrize("ending", ["reset", "clean", "error"])
def test_a_broken_stream_logs_no_reply(proxy, upstream, store, kind, ending):
    def deliver(events, connection):
        connection.write(b"".join(events[: -2 if kind is Chat else -1]))
        if ending == "reset":
            raise ConnectionError
        if ending == "error":
            connection.write(b'data: {"type": "error", "error": {"message": "Overloaded"}}\n\n' + b"".join(events[-2:]))

    upstream.deliver = deliver
    with streamed(proxy, kind) as answer:
        if ending == "reset":
            with pytest.raises(httpx2.RemoteProtocolError):
                answer.read()
        else:
            assert (b"Overloaded" in answer.read()) == (ending == "error")
    assert texts(store) == ["Hello"] and rows(store, "from model_calls") == []


def test_events_are_relayed_as_they_arrive_and_a_hang_up_reaches_the_upstream(proxy, upstream, store, kind):
    hung_up = threading.Event()

    def deliver(events, connection):
        connection.write(events[0])
        if connection.rfile.read(1) == b"":
            hung_up.set()

    upstream.deliver = deliver
    with streamed(proxy, kind) as answer:
        assert b"data: " in next(answer.iter_bytes())
    assert hung_up.wait(120) and texts(store) == ["Hello"]


def test_a_hang_up_before_the_answer_reaches_the_upstream(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = start(url=f"http://127.0.0.1:{silent.getsockname()[1]}")
        url, body = httpx2.URL(proxy.urls["openai"]), json.dumps({"model": "m", "messages": [user("Hello")]})
        client = http.client.HTTPConnection(url.host, url.port)
        client.request("POST", f"{url.path}/chat/completions", body, {"content-type": "application/json"})
        silent.settimeout(120)
        with silent.accept()[0] as connection:
            connection.settimeout(120)
            assert connection.recv(4) == b"POST"
            client.close()
            while connection.recv(999):
                pass


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stream_in_any_pieces_is_relayed_exactly(proxy, upstream, store, kind, newline):
    sent = []

    def deliver(events, connection):
        sent.append(b": hello\n\n".join(events).replace(b"\n", newline))
        for at in range(0, len(sent[0]), 7):
            connection.write(sent[0][at : at + 7])

    upstream.deliver = deliver
    with streamed(proxy, kind) as answer:
        assert answer.read() == sent[0]
    assert texts(store) == ["Hello", "Done."]


def test_only_a_host_is_told_of_a_full_window_and_the_log_keeps_the_truth(proxy, store, monkeypatch):
    monkeypatch.setattr(keeper, "COMPACT_AT_BYTES", 5000)
    for headers, is_told in (({"x-claude-code-session-id": "abc"}, True), ({}, False)):
        agent = Messages(proxy, headers=headers)
        agent.history = [{"role": "user", "content": "word " * 2000}]
        assert (agent.client.messages.create(**agent.request(), max_tokens=9).usage.input_tokens > 900_000) == is_told
    assert rows(store, "select max(input_tokens) < 3000 from model_calls") == [(True,)]


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_hosts_call_that_met_a_failing_store_is_logged_in_one_form(proxy, store, monkeypatch, comes_back):
    agent = Messages(proxy, headers={"x-claude-code-session-id": "abc"})
    agent.say("Hello")
    with monkeypatch.context() as patch:  # after the request was logged
        patch.setattr(transcribing.Transcriber, "_last_event", lambda *_: 1 / 0)
        agent.api.script.append(agent.call())
        agent.say("Go on.")
    if comes_back:
        agent.history[-1]["content"][-1]["input"]["tidied"] = True
        agent.history.append(agent.result("It ran."))
        agent.ask()
    proxy.stop()
    assert_logged_once(store, agent.history, "abc")
