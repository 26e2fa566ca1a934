"""The proxy as a team's service: tokens, groups, settings and shutdown."""

import json
import signal
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import httpx2
import pytest

import memstore
from memstore.proxy.access import in_header
from memstore.proxy.running import Team
from memstore.recording import notes
from memstore.server import tokens
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import PIN, assert_logged_once, rows, texts
from tests.proxy.conftest import Running
from tests.proxy.test_commands import started
from tests.proxy.test_lookups import BUDGET, VALUE, calling, folded

TEAM = Team("127.0.0.1")
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
TOLD, ASKED = "My locker code is plover8812.", "What is my locker code?"


@pytest.fixture
def team(start):
    return start(team=TEAM, recall="group", budget=BUDGET)


def member(running, name, group=None, role="agent"):
    """The proxy, as the holder of a new token reaches it."""
    token = tokens.create(running.services.log, name, role, group)
    urls = {provider: url.replace("TOKEN", token) for provider, url in running.urls.items()}
    return SimpleNamespace(token=token, urls=urls, upstream=running.upstream)


def post(running, caller, **headers):
    return running.http.post(f"{caller.urls['openai']}/chat/completions", json=BODY, headers=headers)


def groups(store):
    return {info.name: info.group for info in store.sessions()}


@pytest.mark.parametrize("path", ["openai/chat/completions", "openai/models", "metrics", "other", ""])
def test_nothing_but_a_token_admits(team, upstream, store, path):
    origin, secret, token = team.proxy.origin, team.proxy.secret, member(team, "a").token
    for start, headers in [
        ("", {}),
        (f"/{secret}", {}),
        ("", {"x-memstore-secret": in_header(secret)}),
        ("/TOKEN", {}),
        (f"/{token[:-1]}", {}),
        ("", {"x-memstore-token": "mst_unknown"}),
    ]:
        assert team.http.post(f"{origin}{start}/{path}", json=BODY, headers=headers).status_code == 401
    assert upstream.requests == store.sessions() == []


def test_a_token_goes_in_the_url_or_a_header_and_no_further(team, upstream, store, kind):
    caller = member(team, "a")
    bare = SimpleNamespace(upstream=upstream, urls={name: url.replace("/TOKEN", "") for name, url in team.urls.items()})
    kind(caller, key="sk-own").say("Hello")
    kind(bare, key="sk-own", headers={"X-Memstore-Token": caller.token}).say("Hi")
    kind(caller, key=caller.token).say("It is my key too")
    assert ["sk-own" in str(request.headers) for request in upstream.requests] == [True, True, False]
    assert team.http.get(f"{caller.urls['openai']}/models?key={caller.token}").status_code == 400
    assert caller.token not in str([(one.path, one.headers, one.body) for one in upstream.requests])
    kind(caller).say(f"BASE_URL={caller.urls['openai']}")
    assert "BASE_URL=" in str(texts(store)) and caller.token not in str(texts(store)) and team.warnings == []


def test_a_reader_a_revoked_token_and_a_strange_host_are_refused(start, upstream):
    team = start(team=Team("127.0.0.1", ["memory.example"]))
    agent, reader = member(team, "a"), member(team, "r", role="reader")
    assert post(team, reader).status_code == post(team, agent, host="other.example").status_code == 403
    assert upstream.requests == [] and post(team, agent, host="memory.example").is_success
    tokens.revoke(team.services.log, "a")
    time.sleep(1)
    assert post(team, agent).status_code == 401


def test_without_the_store_no_token_is_taken_on_trust(team, upstream, store):
    caller = member(team, "a")
    with closing(sqlite3.connect(store.path / "log.sqlite", isolation_level=None)) as connection:
        connection.executescript("alter table tokens rename to t; alter table counters rename to c")
        assert post(team, caller).status_code == team.http.get(f"{team.proxy.origin}/healthz").status_code == 503
        connection.executescript("alter table t rename to tokens; alter table c rename to counters")
    assert upstream.requests == [] and caller.token not in str(team.warnings) and team.warnings


def test_health_needs_no_token_and_metrics_one_for_the_whole_store(team):
    origin, acme, watcher = team.proxy.origin, member(team, "a", "acme"), member(team, "w", role="reader")
    assert post(team, acme).is_success and team.http.get(f"{origin}/healthz").json() == {}
    assert team.http.get(f"{origin}/{acme.token}/metrics").status_code == 403
    text = team.http.get(f"{origin}/metrics", headers={"authorization": f"Bearer {watcher.token}"}).text
    assert 'memstore_requests_total{route="openai",status="200"} 1.0' in text and "memstore_events 2.0" in text
    assert "acme" not in text and "mst_" not in text


@pytest.mark.parametrize("header", [None, "x-memstore-session", "x-claude-code-session-id"])
def test_groups_with_one_key_and_one_name_share_nothing(team, upstream, store, header):
    acme, globex = member(team, "a", "acme"), member(team, "g", "globex")
    store.pin(PIN)
    store.session("acme/old", "acme").pin("Sign as Acme.", shared=True)

    def agent(caller, name):
        return Messages(caller, headers={header: name} if header else {})

    agent(acme, "one").say(TOLD)
    store.compact()
    for name in ("one", "acme/one"):
        agent(globex, name).say(ASKED)
        assert PIN in (sent := upstream.requests[-1].text) and "plover" not in sent and "Acme" not in sent
    agent(acme, "two").say(ASKED)
    assert "plover8812" in upstream.requests[-1].text and "Sign as Acme." in upstream.requests[-1].text
    assert {*groups(store).values()} == {"acme", "globex"} and team.warnings == []
    assert not header or all(name.startswith(f"{group}/") for name, group in groups(store).items())


def test_a_confined_token_cannot_name_another_group_or_a_session_of_one(team, upstream, store):
    acme = member(team, "a", "acme")
    store.session("acme/taken", "globex").pin("Globex only.")
    assert post(team, acme, **{"x-memstore-group": "globex"}).status_code == 403
    assert post(team, acme, **{"x-memstore-session": "taken"}).status_code == 400
    assert upstream.requests == []
    assert post(team, acme, **{"x-memstore-session": "acme/own"}).headers["x-memstore-session"] == "acme/own"


def test_a_token_learns_nothing_of_the_names_of_a_group_under_its_own(team):
    acme, europe = member(team, "a", "acme"), member(team, "e", "acme/eu")
    names = [post(team, europe, **{"x-memstore-session": "plan"}).headers["x-memstore-session"]]
    for name in ("eu/plan", "acme/eu/plan", names[0]):
        assert (answer := post(team, acme, **{"x-memstore-session": name})).status_code == 200
        assert answer.headers["x-memstore-session"].startswith("acme/")
    assert post(team, europe, **{"x-memstore-session": "acme/eu/plan"}).status_code == 200


def test_a_providers_id_and_a_parent_thread_lead_to_no_other_group(team, upstream, store):
    acme, globex = Responses(member(team, "a", "acme")), Responses(member(team, "g", "globex"))
    first = acme.client.responses.create(model="m", input=TOLD)
    globex.client.responses.create(model="m", input=ASKED, previous_response_id=first.id)
    acme = Responses(member(team, "a2", "acme"), headers={"thread-id": "parent"})
    acme.say("Start.")
    child = Responses(member(team, "g2", "globex"), headers={"thread-id": "t", "x-codex-parent-thread-id": "parent"})
    child.history = [*acme.history]
    child.say("Go on.")
    assert rows(store, "select count(*) from sessions where parent is not null") == [(0,)]
    theirs = [text for name, group in groups(store).items() if group == "globex" for text in texts(store, name)]
    assert ASKED in theirs and "Go on." in theirs and TOLD not in theirs


@pytest.mark.parametrize("group", [None, "acme"])
def test_the_tools_of_a_confined_token_reach_no_store_wide_note_and_no_other_group(team, upstream, store, group):
    note = notes.record(
        team.services.recorder, None, "note", "finding", "The vault word is egret2290.", None, None, (), True
    )
    other = store.session("globex/x", "globex").log({"role": "user", "content": TOLD})
    agent = Chat(member(team, "a", group), "work")
    asks = [folded(agent, store), ("memory_read", {"ref": note}), ("memory_read", {"ref": other})]
    assert ("egret2290" in upstream.requests[-1].text) == (group is None)
    agent.api.script.append(calling(agent, *asks, ("memory_search", {"query": "vault word locker code"})))
    agent.say("Look.")
    results = json.dumps(upstream.requests[-1].body["messages"][-4:])
    assert VALUE in results and "plover" not in results and ("egret2290" in results) == (group is None)


def test_a_field_names_the_group_only_if_asked_and_within_the_key(start, upstream, store):
    def recalls(running, key="one", **fields):
        assert running.chat(ASKED, headers={"authorization": key}, **fields).is_success
        return "plover8812" in upstream.requests[-1].text

    plain, knowing = start(recall="group"), start(recall="group", group_from="user")
    plain.chat(TOLD, user="u1")
    assert not recalls(plain, user="u1") and {*groups(store).values()} == {None}
    knowing.chat(TOLD, headers={"authorization": "one"}, user="u1")
    store.compact()
    assert recalls(knowing, user="u1")
    assert not any([recalls(knowing, user="u2"), recalls(knowing, "two", user="u1"), recalls(knowing)])
    assert not any(recalls(knowing, user=odd) for odd in ("", "u1\n", "u1/..", "x" * 5000, 7))
    assert knowing.chat(ASKED, user={"id": 1}).status_code == 400


def test_a_users_group_is_within_the_tokens(start, store):
    team = start(team=TEAM, group_from="metadata.user_id")
    for group in ("acme", "globex"):
        client = Messages(member(team, group, group), "chat").client
        client.messages.create(**BODY, max_tokens=9, metadata={"user_id": "u1"})
    assert groups(store) == {"acme/chat": "acme/user=u1", "globex/chat": "globex/user=u1"}


def test_the_tools_find_nothing_of_a_stranger_whom_another_proxy_filed_in_the_session(start, upstream, store):
    agent, stranger = Chat(start(budget=BUDGET)), Chat(start(budget=BUDGET))
    folded(agent, store)
    stranger.history, answer = [*agent.history], upstream.answer

    def let_the_stranger_in(request):
        upstream.answer = answer
        stranger.say(TOLD)
        agent.api.script.append(calling(agent, ("memory_search", {"query": f"locker code {VALUE}"})))
        return answer(request)

    upstream.answer = let_the_stranger_in
    agent.say(ASKED)
    assert len(store.sessions()) == 1
    assert "plover" not in upstream.requests[-1].text and VALUE in upstream.requests[-1].body["messages"][-1]["content"]


def test_a_reply_that_another_proxy_saw_come_back_is_not_logged_again(start, store):
    first, second = start(), start()
    agent = Messages(first, headers={"x-claude-code-session-id": "abc"})
    agent.api.script.append(agent.call())
    agent.say("Find the fault.")
    agent.history.append(agent.result("Found."))
    agent.connect(second)
    agent.ask()
    first.stop()
    assert_logged_once(store, agent.history)


@pytest.mark.parametrize("is_impatient", [False, True])
def test_a_service_from_its_settings_drains_until_a_second_signal(store, upstream, cli, is_impatient):
    urls = f'openai = "{upstream.url}/v1"\nanthropic = "{upstream.url}"\ngemini = "{upstream.url}"'
    (store.path / "settings.toml").write_text(
        f'[proxy]\nhost = "127.0.0.1"\nport = 1\nallow_host = ["m.example"]\n{urls}'
    )
    token, answer = cli("token", "create", "a", "--role", "agent").strip(), upstream.answer
    arrived, may_answer = threading.Event(), threading.Event()
    upstream.answer = lambda request: arrived.set() or (may_answer.wait(600) and answer(request))
    with (
        started("proxy", "--store", store.path, "--port", 0, "--drain", 600, text=True) as process,
        ThreadPoolExecutor() as pool,
    ):
        url = httpx2.URL(process.stdout.readline().strip().partition("=")[2].replace("TOKEN", token))
        asked = pool.submit(
            httpx2.post, f"{url}/chat/completions", json=BODY, headers={"host": "m.example"}, timeout=600
        )
        assert arrived.wait(120) and url.port != 1
        process.send_signal(signal.SIGTERM)
        with suppress(ConnectionError):
            while True:
                socket.create_connection((url.host, url.port)).close()
                time.sleep(0.05)
        if is_impatient:
            process.send_signal(signal.SIGINT)
            process.wait(120)  # far less than the drain
        may_answer.set()
        said = "".join(process.communicate())
        assert is_impatient or asked.result().is_success
    assert process.returncode == 0 and token not in said and "Traceback" not in said
    assert texts(store) == (["Hello"] if is_impatient else ["Hello", "Done."])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("budgte = 5", "must be one of budget"),
        ("budget = true", "budget must be a whole number"),
        ("budget = 0", "--budget"),
        ('allow_host = "a"', "must be a list"),
        ('store = "other"', "must be one of"),
        ("[retention]\ndays = 0", "days must be from 1"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_the_file(store, cli, line, cause):
    (store.path / "settings.toml").write_text(f"[proxy]\n{line}")
    assert cause in (said := cli("proxy", fails=True)) and "settings.toml" in said


def test_a_store_that_was_only_found_does_not_choose_where_keys_go(open_store, cli, tmp_path, monkeypatch):
    (open_store(".memstore").path / "settings.toml").write_text('[proxy]\nopenai = "http://127.0.0.1:9/v1"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MEMSTORE_PATH")
    assert "name the store with --store" in cli("proxy", fails=True)


def test_a_backup_keeps_the_base_urls_and_the_conversations(start, store, upstream, tmp_path):
    agent = Chat(first := start())
    agent.say("Hello")
    store.backup(tmp_path / "copy")
    with ExitStack() as stack:
        stack.callback((restored := Running(tmp_path / "copy", upstream)).stop)
        agent.connect(restored)
        agent.say("Go on.")
    assert restored.proxy.secret == first.proxy.secret
    with memstore.open(tmp_path / "copy", read_only=True) as copy:
        assert_logged_once(copy, agent.history)
