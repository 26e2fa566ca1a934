"""Each feature through each way in, on a small and a large input.

The store has one session of --events events, or of 200. A caller's list, and a host's transcript, has --messages
messages, or 20. Each way has a store of its own, and a new step is added before each call.
A time is the median of --rounds calls. Its unit is the time to tokenise 8,000 tokens, and "Floor" is what the way
costs with nothing to do: a bare Python, a health check, a ping, or the upstream alone.
The worst rows are those that cost most beyond their floor, and those that grow most.
"""

import http.client
import itertools
import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from proxy import our_proxy
from server import running
from workload import START, Clock, Message, load_messages, parser, print_table, seconds, text_of, tokenise

import memstore
from memstore.integrations.hooks.options import ENTRY
from memstore.server import tokens

Features = dict[str, Callable[[], object]]

BUDGET, SESSION, FLOOR = 8000, "run", "floor"
QUESTION = "Which tests failed, and with what error?"
SQL = "select tool, count(*) from tool_calls group by 1"
SAID = {"role": "user", "content": "Go on."}
REPLY = {"role": "assistant", "content": "Done."}
MEMSTORE = [sys.executable, "-m", "memstore"]


@dataclass
class Input:
    folder: Path
    store: memstore.Store
    ref: str  # of an event that is sealed
    history: list[Message]
    steps: Iterator[Message]

    def go_on(self) -> None:
        step = [next(self.steps)]
        while step[-1]["role"] == "assistant":
            step.append(next(self.steps))
        self.store.session(SESSION).log_many(step)
        self.history += step


@contextmanager
def made(messages: list[Message], events: int, length: int) -> Iterator[Input]:
    steps, clock = itertools.cycle(messages), Clock()
    with tempfile.TemporaryDirectory() as folder:
        with memstore.open(Path(folder, "store"), "UTC", schedule=False, sync=False, clock=clock) as store:
            for _ in range(events // 100):
                clock.now += timedelta(minutes=10)
                ref = store.session(SESSION).log_many(itertools.islice(steps, 100))[0]
            store.compact(force=True)
        listed = itertools.cycle(messages)
        history = list(itertools.islice(listed, length))
        with memstore.open(Path(folder, "store"), schedule=False) as store:
            yield Input(Path(folder), store, ref, history, listed)


@contextmanager
def library(given: Input) -> Iterator[Features]:
    store, session, numbers = given.store, given.store.session(SESSION), itertools.count()
    yield {
        FLOOR: lambda: None,
        "log": lambda: session.log(SAID),
        "context": lambda: session.context(BUDGET),
        "fit": lambda: store.session("fitted").fit(given.history, BUDGET),
        "recall": lambda: session.context(BUDGET, QUESTION),
        "search": lambda: store.search(QUESTION),
        "read": lambda: store.read(given.ref),
        "state": session.state,
        "sql": lambda: store.sql(SQL),
        "note": lambda: session.note("finding", f"Shard {next(numbers)} is slow."),
    }


def run(*command: object, stdin: str = "") -> None:
    subprocess.run([*map(str, command)], input=stdin, text=True, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def command_line(given: Input) -> Iterator[Features]:
    def command(*arguments: object) -> Callable[[], None]:
        return lambda: run(*MEMSTORE, *arguments, "--store", given.store.path)

    yield {
        FLOOR: lambda: run(sys.executable, "-c", "pass"),
        "log": command("log", SESSION, "Go on.", "--role", "user"),
        "context": command("context", SESSION, "--budget", BUDGET),
        "recall": command("context", SESSION, "--budget", BUDGET, "--query", QUESTION),
        "search": command("search", QUESTION),
        "read": command("show", given.ref),
        "state": command("state", SESSION),
        "sql": command("sql", SQL),
        "note": command("note", SESSION, "finding", "The shard is slow."),
    }


def ask(connection: http.client.HTTPConnection, path: str, body: object = None, **headers: str) -> None:
    content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection.request("POST" if content else "GET", path, content, {"Content-Type": "application/json", **headers})
    answer = connection.getresponse()
    if (text := answer.read()) and answer.status >= 300:
        raise SystemExit(f"{path} answered {answer.status}: {text[:200]!r}")


@contextmanager
def over_http(given: Input) -> Iterator[Features]:
    token = tokens.create(given.store._log, "benchmark", tokens.OPERATOR)
    with (
        running(*MEMSTORE[1:], "serve", "--port", 0, "--no-compact", "--store", given.store.path) as port,
        closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
    ):

        def route(path: str, **body: object) -> Callable[[], None]:
            return lambda: ask(connection, path, body or None, Authorization=f"Bearer {token}")

        yield {
            FLOOR: route("/healthz"),
            "log": route("/v1/events", session=SESSION, message=SAID),
            "context": route("/v1/context", session=SESSION, budget=BUDGET),
            "recall": route("/v1/context", session=SESSION, budget=BUDGET, query=QUESTION),
            "search": route("/v1/search", query=QUESTION),
            "read": route(f"/v1/records/{given.ref}/text"),
            "state": route(f"/v1/state?session={SESSION}"),
            "sql": route("/v1/sql", query=SQL),
            "note": route("/v1/notes", session=SESSION, kind="finding", text="The shard is slow."),
        }


class Upstream(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"choices": [{"index": 0, "message": REPLY, "finish_reason": "stop"}]})
        head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write((head + body).encode())


@contextmanager
def through_the_proxy(given: Input) -> Iterator[Features]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        direct = f"http://127.0.0.1:{upstream.server_port}"

        def turn(url: str, **headers: str) -> Callable[[], None]:
            connection, path = http.client.HTTPConnection(urlsplit(url).netloc), urlsplit(url).path

            def send() -> None:
                ask(connection, f"{path}/chat/completions", {"model": "m", "messages": given.history}, **headers)
                given.history.append(REPLY)

            return send

        with our_proxy(direct, BUDGET) as (url, *_):
            yield {FLOOR: turn(direct), "fit": turn(url, **{"X-Memstore-Session": "named"}), "fit, unnamed": turn(url)}
        upstream.shutdown()


@contextmanager
def over_mcp(given: Input) -> Iterator[Features]:
    command = [*MEMSTORE, "mcp", "--session", SESSION, "--scope", "store", "--store", str(given.store.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        numbers = itertools.count(1)

        def send(method: str, **parameters: object) -> None:
            assert process.stdin and process.stdout
            number = {} if method.startswith("notifications/") else {"id": next(numbers)}
            message = {"jsonrpc": "2.0", "method": method, "params": parameters, **number}
            print(json.dumps(message), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline()) if number else {"result": {}}
            if "result" not in answer or answer["result"].get("isError"):
                raise SystemExit(f"{method} answered {answer}")

        def tool(name: str, **arguments: object) -> Callable[[], None]:
            return lambda: send("tools/call", name=f"memory_{name}", arguments=arguments)

        client = {"name": "benchmark", "version": "1"}
        send("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send("notifications/initialized")
        yield {
            FLOOR: lambda: send("ping"),
            "context": tool("context", budget=BUDGET),
            "recall": tool("context", budget=BUDGET, query=QUESTION),
            "search": tool("search", query=QUESTION),
            "read": tool("read", ref=given.ref),
            "sql": tool("sql", query=SQL),
            "note": tool("note", kind="finding", text="The shard is slow."),
        }


def transcript_line(number: int, message: Message) -> str:
    """As Claude Code writes it."""
    blocks: list[Message] = [{"type": "text", "text": text_of(message | {"tool_calls": []}) or "Next."}]
    for call in message.get("tool_calls") or ():
        arguments = {"command": call["function"]["arguments"]}
        blocks.append({"type": "tool_use", "id": call["id"], "name": "Bash", "input": arguments})
    if message["role"] == "tool":
        blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    role = "assistant" if message["role"] == "assistant" else "user"
    chain = {"uuid": f"u{number}", "parentUuid": f"u{number - 1}" if number else None, "sessionId": "host"}
    record = {"type": role, "timestamp": START.isoformat(), "message": {"role": role, "content": blocks}}
    return json.dumps(chain | record) + "\n"


@contextmanager
def by_hook(given: Input) -> Iterator[Features]:
    transcript, written = given.folder / "host.jsonl", 0

    def hook(event: str, **fields: str) -> Callable[[], None]:
        payload = {"hook_event_name": event, "session_id": "host", "transcript_path": str(transcript), **fields}

        def call() -> None:
            nonlocal written
            with transcript.open("a") as file:
                file.writelines(itertools.starmap(transcript_line, enumerate(given.history[written:], written)))
            written = len(given.history)
            run(sys.executable, *ENTRY, "hook", "--carry", "--store", given.store.path, stdin=json.dumps(payload))

        return call

    yield {
        FLOOR: lambda: run(sys.executable, "-c", "pass"),
        "log": hook("PostToolUse"),
        "context": hook("SessionStart", source="compact"),
        "recall": hook("UserPromptSubmit", prompt=QUESTION),
    }
    if not any(one.name != SESSION and one.events >= written for one in given.store.sessions()):
        raise SystemExit("the hooks did not log their transcript")


WAYS = {
    "library": library,
    "command line": command_line,
    "HTTP": over_http,
    "proxy": through_the_proxy,
    "MCP": over_mcp,
    "hook": by_hook,
}


def measure(way: str, given: Input, rounds: int) -> dict[str, float]:
    found = {}
    with WAYS[way](given) as features:
        for name, call in features.items():
            times = []
            for _ in range(rounds + 1):  # the first loads what the feature needs
                given.go_on()
                times.append(seconds(call))
            found[name] = median(times[1:])
    return found


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=50_000)
    arguments.add_argument("--messages", type=int, default=2000)
    arguments.add_argument("--rounds", type=int, default=9)
    arguments.add_argument("--way", action="append", choices=WAYS, help="all of them by default")
    options = arguments.parse_args()
    messages = load_messages(options.runs)
    text = "\n".join(map(text_of, messages[:200]))
    unit = median(seconds(tokenise, text) for _ in range(21)) * BUDGET / tokenise(text)
    rows = []
    for way in options.way or WAYS:
        sizes = []
        for events, length in ((200, 20), (options.events, options.messages)):
            with made(messages, events, length) as given:
                sizes.append(measure(way, given, options.rounds))
        small, large = sizes
        floor = large.pop(FLOOR)
        rows += [(name, way, floor / unit, small[name] / unit, large[name] / unit) for name in large]
    cells = [[name, way, *(f"{one:,.2f}x" for one in (*times, times[2] / times[1]))] for name, way, *times in rows]
    print_table(
        ["Feature", "Way in", "Floor", "Small", "Large", "Large / small"], sorted(cells, key=lambda row: row[0])
    )
    print(f"The unit is {unit * 1e3:.2f} ms.")
    by_cost, by_growth = sorted(rows, key=lambda row: row[2] - row[4]), sorted(rows, key=lambda row: row[3] / row[4])
    for title, worst in (("Most beyond the floor", by_cost), ("Most growth", by_growth)):
        print(f"{title}: {'; '.join(f'{name} by {way}' for name, way, *_ in worst[:3])}")


if __name__ == "__main__":
    main()
