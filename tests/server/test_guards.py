import asyncio
import json
import selectors
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from pydantic import ValidationError
from uvicorn.server import ServerState

from memstore.errors import Corrupt, Unavailable
from memstore.model.checks import MAX_BATCH
from memstore.recording import events
from memstore.server import bodies, threads
from memstore.server.bodies import QUICK_BYTES
from memstore.server.connections import REQUEST_SECONDS, TimedProtocol, config_for
from tests.support.waiting import eventually

SLOW = {"session": "slow", "budget": 1000}


def code(response):
    return response.json().get("error", {}).get("code")


def test_host_and_origin_are_checked(serve, store):
    server = serve(store, hosts=["Memory.Example"])
    client = server.client("reader")
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:8750", "[::1]", "memory.example:443"):
        assert code(client.get("/v1/token", headers={"Host": host})) is None
    for host in (
        "other.example",
        "localhost.other.example",
        "127.0.0.1.other.example:80",
        "other.example:localhost",
        "",
    ):
        assert {code(client.get(path, headers={"Host": host})) for path in ("/", "/healthz", "/v1/token")} == {
            "bad_host"
        }
    for origin in (server.url, "https://memory.example"):
        assert code(client.get("/v1/token", headers={"Origin": origin})) is None
    for origin in ("http://other.example", "null", "", "http://127.0.0.1:1", f"{server.url}.other.example"):
        response = client.get("/v1/token", headers={"Origin": origin})
        assert code(response) == "bad_origin" and "access-control-allow-origin" not in response.headers


def test_every_answer_has_the_policy_and_only_the_pages_files_are_served(server):
    client = server.client()
    for path, status in {"/": 200, "/static/main.js": 200, "/v1/status": 401, "/static/..%2Fapp.py": 404}.items():
        response = client.get(path)
        assert response.status_code == status and response.headers["x-content-type-options"] == "nosniff"
        assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


def test_a_large_body_is_refused_with_or_without_a_length(serve, store):
    agent = serve(store, body_mb=1).client("agent")
    parts = [b'{"session": "work", "message": "', b"x" * 2**20, b'"}']
    assert code(agent.post("/v1/events", content=b"".join(parts))) == "too_large"
    assert code(agent.post("/v1/events", content=iter(parts))) == "too_large"
    assert store.sessions() == []
    agent.send_json("events", session="work", message="x" * (2**20 - 100))


def test_bad_bodies_name_the_cause(store, agent):
    for body, cause in {
        b"": "body: Field required",
        b"{'session': 1}": "not JSON",
        b'{"session": "\xff"}': "cannot be read as JSON",
        b"[" * 100_000: "cannot be read as JSON",
        b'{"session": "a", "message": "x", "ts": ' + b"9" * 5000 + b"}": "cannot be read as JSON",
        b'{"session": "a"}': "message: Field required",
        b'{"session": "a", "message": "x", "kye": "1"}': "kye: Extra inputs",
        b'{"session": "a", "message": "x", "is_error": "no"}': "is_error: Input should be a valid boolean",
        b'{"session": "a", "message": "x", "ts": "noon"}': "is not a time",
        b'{"session": "a", "message": "x", "ts": NaN}': "is not a time",
        b'{"session": "a", "message": {"role": "user", "n": NaN}}': "not JSON data",
        b'{"session": "a\\n", "message": "x"}': "control characters",
        b'{"session": "\\ud800", "message": "x"}': "session",
        b'{"session": "a", "message": "x", "\\ud800": 1}': "",
    }.items():
        response = agent.post("/v1/events", content=body)
        assert code(response) == "invalid_input" and cause in response.json()["error"]["message"], response.text
    assert store.sessions() == []
    assert (code(agent.get("/v1/nothing")), code(agent.get("/v1/events"))) == ("not_found", "method_not_allowed")


def test_a_body_with_a_byte_order_mark_or_curls_default_type_is_read(agent):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = agent.post("/v1/events", content='{"session": "a", "message": "é"}'.encode("utf-8-sig"), headers=headers)
    assert agent.read(f"records/{response.json()['ref']}")["message"] == "é"


def test_sql_is_limited_in_rows_and_time(serve, store):
    reader = serve(store, sql_rows=3, sql_seconds=0.5).client("reader")
    for size, asked, expected in (
        (3, None, (3, False)),
        (4, None, (3, True)),
        (10**12, 99, (3, True)),
        (3, 2, (2, True)),
    ):
        found = reader.send_json("sql", query=f"from range({size})", max_rows=asked)
        assert (len(found["rows"]), found["truncated"]) == expected
    assert "0.5 seconds" in reader.send_json(
        "sql", fails="limit_exceeded", query=f"select sum(hash(range)) from range({10**13})"
    )


def test_a_large_sql_answer_is_cut_to_the_body_limit(serve, store):
    reader = serve(store, body_mb=1).client("reader")
    found = reader.send_json("sql", query="select repeat('x', 300_000) from range(6)")
    assert (len(found["rows"]), found["truncated"]) == (3, True)
    assert "first row is over 1 MB" in reader.send_json("sql", fails="limit_exceeded", query="select range(200_000)")


def test_checking_a_batch_stops_at_its_first_fault(agent):
    message = agent.send_json("events/batch", fails="invalid_input", session="work", events=["x"] * 9)
    assert "events.0" in message and "events.1" not in message
    batch = [{"message": "x"}] * (MAX_BATCH + 1)
    assert "events: List should have at most" in agent.send_json(
        "events/batch", fails="invalid_input", session="work", events=batch
    )


@pytest.mark.parametrize(
    ("role", "path", "fields", "service", "method", "share"),
    [
        ("reader", "sql", {"query": "select 1"}, "sql", "query", threads.query),
        ("reader", "context", SLOW, "assembler", "serve", threads.long_read),
        ("agent", "context", SLOW | {"as_of": 0}, "assembler", "serve", threads.long_read),
        ("agent", "context", SLOW, "assembler", "serve", threads.live_context),
    ],
)
def test_waiting_reads_do_not_hold_up_logging(server, agent, monkeypatch, role, path, fields, service, method, share):
    """More reads than FastAPI has threads are held open while events are logged."""
    owner, running, release = getattr(server.store._services, service), [], threading.Event()
    client, real = server.client(role), getattr(owner, method)

    def held(*arguments):
        if getattr(arguments[0], "session", None) != "work":
            running.append(arguments)
            release.wait(120)
        return real(*arguments)

    monkeypatch.setattr(owner, method, held)
    with ThreadPoolExecutor(50) as pool:
        reads = [pool.submit(client.send_json, path, **fields) for _ in range(50)]
        try:
            eventually(lambda: len(running) >= share.threads and all(one.running() for one in reads))
            for _ in range(20):
                agent.send_json("events", session="work", message="x")
            if share is not threads.live_context:
                assert agent.send_json("context", session="work", budget=1000)["tokens"]
            assert len(running) == share.threads
        finally:
            release.set()
        assert all(one.result() for one in reads)


def test_waiting_writes_do_not_hold_up_reading(store, session, agent):
    ref = session.log("x")
    with ThreadPoolExecutor(50) as pool:
        with store._log.write():
            writes = [pool.submit(agent.send_json, "events", session="work", message="x") for _ in range(50)]
            eventually(lambda: all(one.running() for one in writes))
            for _ in range(20):
                assert agent.get("/healthz").is_success and agent.read(f"records/{ref}")
        assert len({one.result()["ref"] for one in writes}) == 50


@pytest.mark.parametrize(
    ("error", "expected"), [(Corrupt("zebra is damaged"), "corrupt"), (KeyError("zebra"), "internal")]
)
def test_a_failure_is_json_and_tells_a_confined_token_nothing(server, store, monkeypatch, caplog, error, expected):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(type(store), "search", fail)
    assert "zebra" not in server.client("reader", "team").send_json("search", fails=expected, query="x")
    assert "zebra" in server.client("reader").send_json("search", fails=expected, query="x") + caplog.text


def test_health_answers_head_as_it_does_get(server):
    client = server.client()
    head, get = client.head("/healthz"), client.get("/healthz")
    assert (head.status_code, head.content) == (200, b"")
    assert head.headers["content-length"] == get.headers["content-length"]


def test_health_fails_while_the_log_cannot_be_read(server, store, monkeypatch):
    def fail():
        raise Unavailable(f"cannot use {store.path}")

    monkeypatch.setattr(store._log, "read", fail)
    response = server.client().get("/healthz")
    assert (response.status_code, code(response)) == (503, "unavailable") and str(store.path) not in response.text
    assert server.client().head("/healthz").status_code == 503


def test_checking_a_large_event_holds_up_no_other(server, agent, monkeypatch):
    entered, release, check = threading.Event(), threading.Event(), events.check_entry

    def held(recorder, entry, *arguments):
        if len(entry.message) > 10:
            entered.set()
            assert release.wait(60)
        return check(recorder, entry, *arguments)

    monkeypatch.setattr(events, "check_entry", held)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(server.client("agent").send_json, "events", session="s", message="x " * 200_000)
        assert entered.wait(60)
        small = agent.send_json("events", session="s", message="small")
        release.set()
        assert [small, large.result()] == [{"ref": "e1"}, {"ref": "e2"}]


@pytest.mark.parametrize("count", [3, 60, 100_000])
def test_unknown_fields_are_named_without_a_fault_for_each(agent, count):
    unknown = {f"k{number}": 0 for number in range(count)}
    batch = {"session": "s", "events": [unknown | {"message": "x"}]}
    assert agent.send_json("events/batch", fails="invalid_input", **batch).startswith("events.0.k0: Extra inputs")
    refusal = agent.send_json("search", fails="invalid_input", query="x", **unknown)
    assert refusal.startswith("k0: Extra inputs")
    with pytest.raises(ValidationError) as refusal:
        bodies.Search.model_validate(unknown | {"query": "x"})
    assert refusal.value.error_count() == min(count, 50)


def test_a_large_body_is_parsed_off_the_event_loop_and_means_the_same(server, store, agent, monkeypatch):
    parsed_in, loads = [], json.loads

    def watched(text, **options):
        if isinstance(text, bytes) and len(text) > QUICK_BYTES:
            parsed_in.append(threading.current_thread())
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", watched)
    message = {"role": "user", "content": "x " * QUICK_BYTES, "numbers": [1, 2.5, 10**30]}
    [ref] = agent.send_json("events/batch", session="s", events=[{"message": message}])["refs"]
    assert store.get(ref).message == message
    assert parsed_in and server._thread not in parsed_in
    cut = agent.post("/v1/events", content=json.dumps({"session": "s", "message": message})[:-1])
    assert "the body is not JSON" in cut.json()["error"]["message"]


class SkippingLoop(asyncio.SelectorEventLoop):
    """Its clock moves only while nothing is ready, and then straight to the next timer."""

    now = 0.0

    def __init__(self):
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                ready = super().select(None if timeout is None else 0)
                loop.now += 0 if ready else timeout or 0
                return ready

        super().__init__(Selector())

    def time(self):
        return self.now


class TestDeadline:
    HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    POST = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer TOKEN\r\nContent-Length: %d\r\n\r\n"

    @pytest.fixture
    def connection(self, server, monkeypatch):
        monkeypatch.setattr("memstore.server.connections.REQUEST_SECONDS", 0.3)
        self.token = server.token("agent").encode()
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30) as connection:
            yield connection

    @pytest.mark.parametrize(
        "sent",
        [b"", b"GET / HT", HEALTH + b"GET / HT", POST % 9 + b"{", POST.replace(b"TOKEN", b"wrong") % 9 + b"{"],
        ids=["nothing", "half a header", "half a second header", "half a body", "half a refused body"],
    )
    def test_a_request_that_never_arrives_is_dropped(self, connection, sent, caplog):
        with suppress(ConnectionError):  # on a busy machine it may be dropped before all of this is sent or read
            connection.sendall(sent.replace(b"TOKEN", self.token))
            while connection.recv(65536):
                pass
        assert not caplog.records

    @pytest.mark.parametrize(("start", "drip"), [(b"GET /", b"x"), (HEALTH, b"\r\n"), (POST % 9999, b" ")])
    def test_a_trickle_keeps_no_connection(self, connection, start, drip):
        with pytest.raises(ConnectionError):
            connection.sendall(start.replace(b"TOKEN", self.token))
            for _ in range(600):
                time.sleep(0.05)
                connection.sendall(drip)

    def test_a_long_upload_a_slow_answer_and_an_idle_client_are_spared(self):
        async def slow_app(scope, receive, send):
            while (await receive())["more_body"]:
                pass
            await asyncio.sleep(3 * REQUEST_SECONDS)
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})

        async def client():
            ours, theirs = socket.socketpair()
            config = config_for(slow_app, 1, log_config=None)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: TimedProtocol(config, ServerState(), {}), theirs)
            answers, requests = await asyncio.open_connection(sock=ours)
            with closing(requests):
                requests.write(self.POST % (20 * 50_000))
                for _ in range(20):
                    requests.write(b" " * 50_000)
                    await asyncio.sleep(1)
                assert b" 204 " in await answers.readuntil(b"\r\n\r\n")
                await asyncio.sleep(3 * REQUEST_SECONDS)
                requests.write(self.HEALTH)
                assert b" 204 " in await answers.readuntil(b"\r\n\r\n")

        with asyncio.Runner(loop_factory=SkippingLoop) as runner:
            runner.run(client())
