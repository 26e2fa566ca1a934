"""The time that `memstore proxy` adds to an answer's first byte, beside a bare relay and cliffcompaction.

Agents send growing histories, streamed, to an upstream on loopback that answers at once. Each request goes by every
route in turn. memstore's store syncs as it always does, so a step is on disk before its answer ends.
Then fifty agents hold a stream open at once. Exits 1 if memstore misses its share of the peer's time, or 400 MB.
"""

import asyncio
import http.client
import json
import random
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from workload import Message, load_messages, parser, print_table

import memstore

STEPS, WARMING = 12, 2  # of each agent
STREAMS, MOST_MB = 50, 400
MOST_OF_PEER = {100: 0.5, 1000: 0.25}  # by the history's length
PEER = "cliffcompaction"
OURS = ("memstore, named session", "memstore, no header")


def call(number: str) -> Message:
    function = {"name": "shell", "arguments": json.dumps({"command": f"make step-{number}"})}
    return {"role": "assistant", "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]}


async def serve_upstream(port: int) -> None:
    crowd = asyncio.Barrier(STREAMS)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while await reader.readline():
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")[:-2]
            headers = dict(line.split(": ", 1) for line in lines)
            await reader.readexactly(int(headers["content-length"]))
            first = {"choices": [{"index": 0, "delta": call(headers["x-step"])}]}
            usage = {"prompt_tokens": 1, "completion_tokens": 1}
            last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}], "usage": usage}
            start, end = f"data: {json.dumps(first)}\n\n", f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n"
            head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            writer.write(f"{head}{len(start):x}\r\n{start}\r\n".encode())
            await (crowd.wait() if "x-crowd" in headers else asyncio.sleep(0.01))
            writer.write(f"{len(end):x}\r\n{end}\r\n0\r\n\r\n".encode())

    await (await asyncio.start_server(answer, "127.0.0.1", port, limit=2**24)).serve_forever()


def serve_relay(port: int, upstream: str) -> None:
    """The same server and client as memstore's, and nothing else."""
    import httpx2
    import uvicorn

    client = httpx2.AsyncClient()

    async def relay(scope: Any, receive: Any, send: Any) -> None:
        messages = [await receive()]
        while messages[-1]["more_body"]:
            messages.append(await receive())
        content = b"".join(message["body"] for message in messages)
        async with client.stream("POST", upstream + scope["path"], headers=scope["headers"], content=content) as answer:
            await send({"type": "http.response.start", "status": answer.status_code})
            async for piece in answer.aiter_raw():
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    uvicorn.run(relay, port=port, lifespan="off", log_level="warning")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(*command: object) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """The last argument takes the port."""
    port = free_port()
    quiet: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command), str(port)], text=True, **quiet) as process:
        try:
            while process.poll() is None and not any(
                one.laddr.port == port for one in psutil.Process(process.pid).net_connections()
            ):
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()


@contextmanager
def our_proxy(upstream: str, budget: int) -> Iterator[tuple[str, psutil.Process, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--budget", budget, "--openai", f"{upstream}/v1", "--anthropic", upstream, "--gemini", upstream]
        options += ["--store", folder]
        with running(sys.executable, "-m", "memstore", "proxy", *options, "--port") as (_, process):
            assert process.stdout
            yield process.stdout.readline().strip().partition("=")[2], psutil.Process(process.pid), Path(folder)


class Agent:
    def __init__(self, name: str, messages: list[Message], size: int) -> None:
        """Its history has about `size` messages in the middle of its steps."""
        self._name, self._pick = name, random.Random(name)
        start = self._pick.randrange(len(messages))
        taken = [messages[at % len(messages)] for at in range(start, start + size - STEPS)]
        while taken[0]["role"] == "tool":
            taken.pop(0)
        while taken[-1]["role"] != "tool":
            taken.pop()
        self.history = [{"role": "user", "content": f"You are agent {name}."}, *taken]
        self._outputs = [message["content"] for message in messages if message["role"] == "tool"]

    @property
    def step(self) -> str:
        return f"{self._name}-{len(self.history)}"

    def body(self) -> bytes:
        return json.dumps({"model": "m", "stream": True, "messages": self.history}).encode()

    def go_on(self) -> None:
        output = f"{self.step}\n{self._pick.choice(self._outputs)}"
        self.history += [call(self.step), {"role": "tool", "tool_call_id": f"call_{self.step}", "content": output}]


class Route:
    def __init__(self, base_url: str) -> None:
        parts = urlsplit(base_url)
        self._connection = http.client.HTTPConnection(parts.netloc, timeout=600)
        self._path = f"{parts.path}/chat/completions"

    def first_byte(self, body: bytes, headers: dict[str, str]) -> float:
        """In milliseconds. The rest of the answer is read too."""
        if (used := self._connection.sock) and select.select([used], [], [], 0)[0]:  # closed, after 5 idle seconds
            self._connection.close()
            self._connection.connect()
        start = time.perf_counter()
        self._connection.request("POST", self._path, body, headers | {"content-type": "application/json"})
        answer = self._connection.getresponse()
        answer.read(1)
        taken = 1000 * (time.perf_counter() - start)
        rest, warning = answer.read(), answer.getheader("x-memstore-warning")
        assert b"[DONE]" in rest and not warning, warning or rest
        return taken

    def close(self) -> None:
        self._connection.close()


def times(urls: dict[str, str], agents: list[Agent]) -> dict[str, list[float]]:
    taken = defaultdict[str, list[float]](list)
    for number, agent in enumerate(agents):
        routes = {name: Route(url) for name, url in urls.items()}
        named = {"x-memstore-session": agent.step}
        for step in range(STEPS):
            body = agent.body()
            for name in random.Random(number * STEPS + step).sample(sorted(routes), len(routes)):
                first = routes[name].first_byte(body, {"x-step": agent.step} | (named if name == OURS[0] else {}))
                taken[name] += [first] if step >= WARMING else []
                time.sleep(0.02)  # a tool runs
            agent.go_on()
        for route in routes.values():
            route.close()
    return taken


def peak_megabytes(upstream: str, budget: int, agents: list[Agent]) -> float:
    def work(agent: Agent) -> None:
        route = Route(url)
        for _ in range(3):
            route.first_byte(agent.body(), {"x-step": agent.step, "x-crowd": "1"})
            agent.go_on()
            route.close()

    with our_proxy(upstream, budget) as (url, process, folder), ThreadPoolExecutor(STREAMS) as pool:
        jobs, peak = [pool.submit(work, agent) for agent in agents], 0
        while not all(job.done() for job in jobs):
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        for job in jobs:
            job.result()
        with memstore.open(folder, read_only=True) as store:
            assert sorted(info.events for info in store.sessions()) == sorted(len(one.history) - 1 for one in agents)
    return peak / 1e6


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peer", type=Path, required=True, help="cliffcompaction's `cliff` command")
    arguments.add_argument("--budget", type=int, default=32_000)
    arguments.add_argument("--agents", type=int, default=10)
    arguments.add_argument("--crowds", type=int, nargs="*", default=[100, 1000], help="the streams' messages")
    options = arguments.parse_args()
    messages, budget, is_met = load_messages(options.runs), options.budget, True
    with ExitStack() as stack:
        upstream = stack.enter_context(running(sys.executable, __file__, "upstream"))[0]
        peer = ["--threshold", budget, "--openai-upstream", upstream, "--anthropic-upstream", upstream]
        urls = {
            "direct": f"{upstream}/v1",
            "bare relay": stack.enter_context(running(sys.executable, __file__, "relay", upstream))[0] + "/v1",
            PEER: stack.enter_context(running(options.peer, "serve", *peer, "--port"))[0] + "/v1",
        } | {name: stack.enter_context(our_proxy(upstream, budget))[0] for name in OURS}
        rows = []
        for size, most in MOST_OF_PEER.items():
            taken = times(urls, [Agent(f"{size}-{number}", messages, size) for number in range(options.agents)])
            direct = statistics.median(taken.pop("direct"))
            added = {name: statistics.median(taken[name]) - direct for name in urls if name in taken}
            for name, median in added.items():
                slow = statistics.quantiles(taken[name], n=20)[-1] - direct
                rows.append([f"{size:,}", name, f"{median:.1f}", f"{slow:.1f}", f"{median / added[PEER]:.2f}"])
            is_met &= all(added[name] <= most * added[PEER] for name in OURS)
        print_table(["Messages", "Route", "Added, median ms", "95th percentile", "Against the peer"], rows)
        for size in options.crowds:
            peak = peak_megabytes(upstream, budget, [Agent(f"crowd-{n}", messages, size) for n in range(STREAMS)])
            print(f"{STREAMS} streams at once, of {size:,} messages each: {peak:.0f} MB")
            is_met &= peak < MOST_MB
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    if sys.argv[1:2] == ["upstream"]:
        asyncio.run(serve_upstream(int(sys.argv[2])))
    elif sys.argv[1:2] == ["relay"]:
        serve_relay(int(sys.argv[3]), sys.argv[2])
    else:
        main()
