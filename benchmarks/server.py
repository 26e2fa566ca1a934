"""Clients log and fetch contexts through `memstore serve`, beside a bare FastAPI route that inserts into SQLite.

Each client is an agent with a session of its own. In a step it logs a call, logs a result of about 1 KB and fetches
its context. The floor gets the same requests on the same uvicorn, and commits each with the same durability.
Exits 1 on an error, a lost event, or a ratio under --min-ratio.
"""

import argparse
import asyncio
import itertools
import json
import random
import re
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import memstore
from memstore.model.public_fields import rows_of
from memstore.server import tokens

Requests = Iterator[tuple[str, dict[str, Any]]]

WORDS = "row batch invoice total export index loaded checked skipped region cents table column worker queue".split()


def serve_floor(path: str) -> None:
    import uvicorn
    from fastapi import FastAPI

    app, lock = FastAPI(), threading.Lock()
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.executescript("pragma journal_mode = wal; pragma synchronous = full; create table events (body text)")

    @app.post("/v1/{route}")
    def insert(body: dict[str, Any]) -> Any:
        with lock:
            return {"ref": f"e{database.execute('insert into events values (?)', [json.dumps(body)]).lastrowid}"}

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@contextmanager
def running(*arguments: object) -> Iterator[int]:
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield int(re.findall(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[0])
        finally:
            process.terminate()


def requests_of(client: int, options: argparse.Namespace) -> Requests:
    session, chance = f"agent-{client}", random.Random(client)
    yield "events", {"session": session, "message": {"role": "user", "content": "Check every part of the report."}}
    for step in itertools.count():
        function = {"name": "shell", "arguments": json.dumps({"command": f"python check.py src/part_{step % 90}.py"})}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        output = "\n".join(f"{' '.join(chance.choices(WORDS, k=7))} {chance.randrange(10**4)}" for _ in range(20))
        for message in (
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": output},
        ):
            yield "events", {"session": session, "message": message, "key": f"{step}-{message['role']}"}
        if (step + 1) % options.context_every == 0:
            yield "context", {"session": session, "budget": options.budget}


class Load:
    """Speaks HTTP over plain streams, since a full client would take more of the machine than the servers do."""

    def __init__(self, port: int, token: str, options: argparse.Namespace) -> None:
        self.port, self.token, self.options = port, token, options
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.errors: list[bytes] = []
        self.logged: list[tuple[str, object]] = []  # each ref and its message

    async def run(self) -> Self:
        await self.client(iter([("context", {"session": "warm-up", "budget": 1000})]), float("inf"))
        self.seconds.clear()
        start = time.perf_counter()
        end = start + self.options.seconds
        await asyncio.gather(*(self.client(requests_of(n, self.options), end) for n in range(self.options.clients)))
        self.rate = sum(map(len, self.seconds.values())) / (time.perf_counter() - start)
        return self

    async def client(self, requests: Requests, end: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        for route, fields in requests:
            body, start = json.dumps(fields), time.perf_counter()
            if start > end:
                break
            headers = f"Host: localhost\r\nAuthorization: Bearer {self.token}\r\nContent-Type: application/json"
            writer.write(
                f"POST /v1/{route} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            self.seconds[route].append(time.perf_counter() - start)
            if not head.startswith(b"HTTP/1.1 200"):
                self.errors.append(answer[:300])
            elif route == "events":
                self.logged.append((json.loads(answer)["ref"], fields["message"]))
        writer.close()

    def report(self, name: str) -> None:
        print(f"{name}: {self.rate:,.0f} requests a second, {len(self.errors)} errors", *self.errors[:3])
        for route, seconds in self.seconds.items():
            cuts = statistics.quantiles(seconds, n=100)
            print(
                f"  {route}: {len(seconds):,} requests, median {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms"
            )


def count_lost(path: Path, logged: list[tuple[str, object]]) -> int:
    """Events that were acknowledged and are missing or changed, and events that nobody logged."""
    with memstore.open(path, read_only=True) as store:
        table = store.sql("select ref, message from events", timeout=600, memory_mb=4096)
        stored = {str(ref): str(message) for ref, message in rows_of(table)}
    return sum(json.loads(stored.pop(ref, "null")) != message for ref, message in logged) + len(stored)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60, help="for each server")
    parser.add_argument("--budget", type=int, default=8000)
    parser.add_argument("--context-every", type=int, default=1, help="steps between contexts")
    parser.add_argument("--min-ratio", type=float, default=0.4)
    parser.add_argument("--serve-floor", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve_floor:
        serve_floor(options.serve_floor)
        return False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store")
        with memstore.open(path, schedule=False) as store:
            token = tokens.create(store._log, "benchmark", tokens.AGENT)
        with running(__file__, "--serve-floor", Path(folder, "floor.sqlite")) as port:
            floor = asyncio.run(Load(port, token, options).run())
        with running("-m", "memstore", "serve", "--port", 0, "--store", path) as port:
            served = asyncio.run(Load(port, token, options).run())
        lost = count_lost(path, served.logged)
    floor.report("bare FastAPI")
    served.report("memstore")
    ratio = served.rate / floor.rate
    print(f"{lost} of {len(served.logged):,} events lost; request rate {ratio:.2f}x the floor")
    return bool(floor.errors or served.errors or lost or ratio < options.min_ratio)


if __name__ == "__main__":
    sys.exit(main())
