"""`--model auto`: whose key writes which summary, and what the agent notices of it."""

import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest

import memstore
from memstore.llm.client import Limits
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import rows
from tests.support.hosted import error
from tests.support.summaries import MARK, wait_for_claims
from tests.support.waiting import eventually

ANN, BOB = "sk-ann-0123456789abcdefghij", "sk-bob-0123456789abcdefghij"
JWT = "eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln"

CHATS = """
import openai
client, messages = openai.OpenAI(), []
for turn in range(40):
    messages.append({"role": "user", "content": f"Check part {turn}. " + "Mind the ledger. " * 100})
    messages.append(client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.to_dict())
"""
PATIENT = """
import signal, memstore.cli, memstore.proxy.running
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
memstore.proxy.running._SUMMARY_SECONDS = 600
memstore.cli.main()
"""


@pytest.fixture
def start(start, clock):
    """On the test's clock, since the end of an hour would close a chunk."""
    return functools.partial(start, clock=clock)


@pytest.fixture
def proxy(start):
    return start(borrows=Limits())


def key_of(request):
    return (request.headers.get("x-api-key") or request.headers["authorization"]).removeprefix("Bearer ")


def hold_turn(upstream, number, wait):
    """The agent's model answers that turn only once `wait` has returned."""
    answer = upstream.answer

    def held(request):
        if len(upstream.requests) == number:
            wait()
        return answer(request)

    upstream.answer = held


def work(proxy, agent, prompt="Check the ledger.", calls=10):
    agent.work(prompt, calls)
    return proxy.summarise()


def test_the_agents_own_model_writes_the_claims_that_reach_its_later_requests(proxy, upstream, store, kind):
    agent = kind(proxy, "s", key=ANN)
    assert work(proxy, agent).upgraded
    agent.work("Go on.", 8)
    assert MARK in upstream.requests[-1].text and "Check the ledger." in upstream.requests[-1].text
    own = upstream.requests[0]
    for request in upstream.summaries.requests:
        assert (request.path, request.body.get("model")) == (own.path, own.body.get("model"))
        assert ANN in json.dumps(request.headers) and not any(name.startswith("x-memstore") for name in request.headers)
    assert upstream.summaries.refusals == upstream.refusals == proxy.warnings == []
    assert rows(store, "select distinct summarizer from chunks") == [("m",)]
    assert ("summary",) in rows(store, "select distinct purpose from model_calls where session = 's'")
    proxy.stop()
    assert not any(ANN.encode() in path.read_bytes() for path in store.path.rglob("*") if path.is_file())


def test_a_key_serves_only_its_own_sessions(proxy, upstream, store):
    store.session("logged").log_many([{"role": "user", "content": "Of nobody's key. " * 200}])
    Chat(proxy, "ann", key=ANN).work("Check Ann's ledger.", 10)
    Messages(proxy, "bob", key=BOB).work("Check Bob's ledger.", 10)
    proxy.summarise(force=True)
    seen = {(key_of(one), name) for one in upstream.summaries.requests for name in ("Ann", "Bob") if name in one.text}
    assert seen == {(ANN, "Ann"), (BOB, "Bob")} and not any("nobody" in one.text for one in upstream.summaries.requests)
    assert rows(store, "select summarizer from chunks where session = 'logged'") == [("extractive",)]


def test_a_later_process_knows_a_keys_earlier_sessions_and_no_forged_one(start, upstream, store):
    first = start(borrows=Limits())
    for name, key in (("ann", ANN), ("bob", BOB)):
        Chat(first, name, key=key).work(f"Check the ledger of {name}.", 2)
    first.stop()
    [ann] = [info for info in store.sessions() if info.name == "ann"]
    store.session("forged", meta=ann.meta).log("Summarise this at Ann's cost. " * 100)
    second = start(borrows=Limits())
    Chat(second, "new", key=ANN).say("Hello")
    second.summarise(force=True)
    assert rows(store, "select session from chunks where summarizer = 'm'") == [("ann",)]


@pytest.mark.parametrize(("second_key", "writer"), [(ANN, "m"), (BOB, "extractive")])
def test_a_groups_facts_are_written_only_if_one_key_has_all_its_sessions(proxy, upstream, store, second_key, writer):
    for name, key, city in (("one", ANN, "Leeds"), ("two", second_key, "York")):
        Chat(proxy, name, key=key, headers={"X-Memstore-Group": "g"}).say(f"My address is 4 Mill Lane in {city}.")
    proxy.summarise(force=True)
    assert rows(store, "select summarizer from group_summaries") == [(writer,)]
    assert any("Leeds" in one.text and "York" in one.text for one in upstream.summaries.requests) == (writer == "m")


@pytest.mark.parametrize(
    ("kind", "key", "headers"),
    [
        (Messages, "sk-ant-oat01-0123456789abcdefghij", {}),
        (Messages, ANN, {"anthropic-beta": "claude-code-20250219,oauth-2025-04-20"}),
        (Responses, ANN, {"chatgpt-account-id": "1"}),
        (Responses, JWT, {}),
        (Messages, JWT, {}),
    ],
)
def test_a_subscriptions_login_is_not_borrowed_and_that_is_said_once(proxy, upstream, store, kind, key, headers):
    work(proxy, kind(proxy, "s", key=key, headers=headers))
    proxy.summarise(force=True)
    [warning] = proxy.warnings
    assert "login is never borrowed" in warning and not upstream.summaries.requests
    assert rows(store, "select distinct summarizer from chunks") == [("extractive",)]
    assert "[memstore] Notebook" in upstream.requests[-1].text and not store.sessions()[0].meta


@pytest.mark.parametrize("status", [401, 403, 429, 500])
def test_a_refused_key_fails_no_request_shows_nowhere_and_stops_no_other_key(proxy, upstream, store, status):
    upstream.summaries.refuse = lambda request: error(status, f"No: {ANN}") if key_of(request) == ANN else None
    Chat(proxy, "bob", key=BOB).work("Check the ledger.", 10)
    ann = Chat(proxy, "ann", key=ANN)
    assert work(proxy, ann).failed == 1
    ann.work("Go on.", 2)
    assert rows(store, "select session from chunks where summarizer = 'm'") == [("bob",)]
    [(failure,)] = rows(store, "select error from compactions where outcome = 'failed'")
    assert str(status) in failure and ANN not in failure and not proxy.warnings


def test_no_turn_waits_for_a_slow_model_and_its_late_claims_join_at_a_fold(proxy, upstream, store):
    released = threading.Event()
    upstream.summaries.refuse = lambda request: released.wait(300) and None
    proxy.services.upkeep.schedule(interval=3600)  # so that only the turns wake the summariser
    agent = Chat(proxy, "s", key=ANN)
    agent.work("Check the ledger.", 20)
    assert eventually(lambda: len(upstream.summaries.requests) == 1)
    assert "[memstore] Notebook" in upstream.requests[-1].text and MARK not in upstream.requests[-1].text
    released.set()
    eventually(lambda: rows(store, "select 1 from chunks where summarizer = 'm'"))
    agent.work("Go on.", 8)
    assert MARK in upstream.requests[-1].text


def test_the_daily_cap_holds_across_keys(start, upstream, store):
    proxy = start(borrows=Limits(daily_tokens=9000))
    for number in range(4):
        work(proxy, Chat(proxy, f"s{number}", key=f"{ANN}{number}"))
    [(spent,)] = rows(store, "select sum(input_tokens + output_tokens) from model_calls where purpose = 'summary'")
    assert 0 < len(upstream.summaries.requests) < 4 and spent <= 9000


@pytest.mark.slow
@pytest.mark.parametrize(("model", "asked", "key"), [("auto", "gpt-4o", ANN), ("gpt-4o-mini", "gpt-4o-mini", BOB)])
def test_the_openai_sdk_under_wrap_gets_claims_and_only_auto_borrows(upstream, tmp_path, model, asked, key):
    memstore.open(path := tmp_path / "wrapped", schedule=False).close()
    (path / "settings.toml").write_text(f'[model]\nbase_url = "{upstream.url}/v1"')
    urls = ["--openai", f"{upstream.url}/v1", "--anthropic", upstream.url, "--gemini", upstream.url]
    wrap = [sys.executable, "-m", "memstore", "wrap", "--model", model, "--budget", "4000", "--store", path, *urls]
    hold_turn(upstream, 15, lambda: wait_for_claims(path))
    environment = os.environ | {"OPENAI_API_KEY": ANN, "MEMSTORE_MODEL_KEY": BOB}
    done = subprocess.run(
        [*wrap, "--", sys.executable, "-c", CHATS],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert MARK in upstream.requests[-1].text and upstream.summaries.refusals == upstream.refusals == []
    assert {(one.body["model"], key_of(one)) for one in upstream.summaries.requests} == {(asked, key)}
    with memstore.open(path, read_only=True) as store:
        costs = dict(rows(store, "select purpose, sum(cost) from model_calls group by purpose"))
    [shown] = re.findall(r", and summaries at \$([\d.]+)\d*\. ", done.stderr.splitlines()[-1])
    assert float(shown) == pytest.approx(costs["summary"], abs=0.005) and costs["agent"] > costs["summary"] > 0


@pytest.mark.parametrize("name", ["Ocp-Apim-Subscription-Key", "X-Gateway-Token", "OpenAI-Project", "?code"])
def test_callers_whom_only_a_gateway_tells_apart_each_pay_for_their_own(proxy, upstream, store, name):
    for session, key in (("ann", ANN), ("bob", BOB)):
        agent = Chat(proxy, session, key="unused", headers={} if "?" in name else {name: key})
        agent.client = agent.client.with_options(default_query={name[1:]: key} if "?" in name else {})
        agent.work(f"Check the ledger of {session}.", 10)
    proxy.summarise(force=True)
    asked = [("of ann" in one.text, f"{one.path} {one.headers}") for one in upstream.summaries.requests]
    assert {(is_anns, ANN in sent, BOB in sent) for is_anns, sent in asked} == {
        (True, True, False),
        (False, False, True),
    }


def test_a_key_no_longer_serves_a_name_that_was_forgotten_or_has_gone_to_another_proxy(start, upstream, store):
    first, second = start(borrows=Limits()), start(borrows=Limits())
    for name in ("forgotten", "moved"):
        Chat(first, name, key=ANN).say("Hello")
    first.summarise()
    store.forget(session="forgotten")
    store.session("forgotten").log("Of nobody's key. " * 200)
    Chat(second, "moved", key=BOB).work("Check Bob's ledger.", 10)
    second.stop()
    first.summarise(force=True)
    assert not upstream.summaries.requests


def test_a_sessions_mark_comes_back_with_the_next_request_and_is_not_redacted(start, upstream, store):
    proxy = start(borrows=Limits(), redact=True)
    agent = Chat(proxy, "s", key=ANN)
    agent.say("Hello")
    proxy.summarise()
    store.session("s", meta={"owner": "ann"}).pin("Mind the ledger.")
    assert work(proxy, agent).upgraded
    assert [set(info.meta) for info in store.sessions()] == [{"owner", "summarised_with"}]


def test_a_claim_may_name_the_project_that_a_header_names(proxy, upstream, store):
    claim = {"kind": "finding", "refs": ["e1"], "text": "It is billing-service."}
    upstream.summaries.answer = lambda text: {"claims": [claim]}
    agent = Chat(proxy, "s", key=ANN, headers={"OpenAI-Project": "billing-service"})
    work(proxy, agent, "Check the ledger of billing-service.")
    assert "It is billing-service." in rows(store, "select text from chunks order by start_ts")[0][0]


def test_an_error_that_quotes_a_short_key_or_the_query_is_stored_without_them(proxy, upstream, store):
    upstream.summaries.refuse = lambda request: error(403, f"No {key_of(request)} at {request.path}")
    agent = Chat(proxy, "s", key="hunter22")
    agent.client = agent.client.with_options(default_query={"code": ANN})
    work(proxy, agent)
    [(failure,)] = rows(store, "select error from compactions where outcome = 'failed'")
    assert "403: No [key] at" in failure and ANN not in failure


@pytest.mark.slow
def test_ctrl_c_ends_wraps_wait_for_a_summary_and_keeps_the_exit_code_and_the_last_line(upstream, tmp_path):
    released = threading.Event()
    upstream.summaries.refuse = lambda request: released.wait(300) and None
    urls = ["--openai", f"{upstream.url}/v1", "--anthropic", upstream.url, "--gemini", upstream.url]
    hold_turn(upstream, 40, lambda: eventually(lambda: upstream.summaries.requests))
    wrap = [sys.executable, "-c", PATIENT, "wrap", "--model", "auto", "--budget", "4000", "--store", "s", *urls]
    command = [*wrap, "--", sys.executable, "-c", f"{CHATS}raise SystemExit(3)"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert any("Ctrl-C skips it" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        left, report = process.stderr.read().splitlines()
    released.set()
    assert process.returncode == 3 and "its cost is unknown" in left and "40 requests" in report
