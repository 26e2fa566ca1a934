"""memstore beside other memories, on the same events. Run it where benchmarks/peers.txt is installed.

The user states a rule in the first message, and nobody pins it. Then comes any --history, in untimed lots
of 1,000, after each of which memstore compacts and LangChain summarises.
The run's first half is logged in batches of 100. The second half is logged one message at a time, with a context
before each assistant turn. Times are ratios to memstore's. A peer that needs a model gets a local stand-in.

With --patience, a peer takes only as much history as it can load in that time, and as many steps.
"""

import functools
import gc
import itertools
import json
import logging
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import mean, median
from typing import TypeVar

import peer_adapters as adapters
from workload import Message, folder_bytes, load_runs, parser, print_table, seconds, tokenise

T = TypeVar("T")

_LOT = 1000
RULE = "Never change the files under vendor/."
PEERS: dict[str, Callable[[Path, int], adapters.Peer]] = {
    "memstore": adapters.Memstore,
    "Agents SDK `SQLiteSession`": adapters.AgentsSession,
    "LangChain `SummarizationMiddleware`, stand-in model": adapters.Summarization,
    "the same, with `SqliteSaver`": adapters.Checkpointed,
    "the same, in memory and untrimmed": functools.partial(adapters.Summarization, trim_tokens_to_summarize=None),
    "LlamaIndex `Memory`": adapters.LlamaIndex,
    "mem0, stand-in embedder": adapters.Mem0,
}


def within(items: Iterable[T], most_seconds: float) -> Iterator[T]:
    end = time.monotonic() + most_seconds
    return itertools.takewhile(lambda _: time.monotonic() < end, items)


def measure(
    make: Callable[[Path, int], adapters.Peer],
    run: list[Message],
    past: Iterator[Message],
    budget: int,
    patience: float,
) -> tuple[int, list[float], list[str]]:
    half, count = len(run) // 2, functools.cache(tokenise)
    appends, contexts, sizes, texts, logged = [], [], [], list[str](), list[Message]()
    with tempfile.TemporaryDirectory() as folder:
        memory = make(Path(folder), budget)
        memory.add([{"role": "user", "content": RULE}])
        for lot in within(iter(lambda: list(itertools.islice(past, _LOT)), []), patience):
            memory.add_history(lot)
            logged += lot
        memory.context()  # loads what it needs
        gc.collect()  # or the collection that those imports bring on lands in the batches
        batches = sum(seconds(memory.add, run[start : min(half, start + 100)]) for start in range(0, half, 100))
        for message in within(run[half:], patience):
            if message["role"] == "assistant":
                texts.clear()
                contexts.append(seconds(lambda: texts.extend(memory.context())))
                sizes.append(sum(count(text) + 4 for text in texts))
            appends.append(seconds(memory.add, [message]))
        memory.close()
        logged += run[: half + len(appends)]
        disk = folder_bytes(Path(folder)) / sum(len(json.dumps(one, ensure_ascii=False).encode()) for one in logged)
    overshoot = f"{max(sizes) / budget - 1:+,.0%}" if max(sizes) > budget else "none"
    kept = any(RULE in text for text in texts)
    return (
        len(logged),
        [median(appends), batches, mean(contexts)],
        [
            f"{disk:.2f}x" if disk else "in memory",
            overshoot,
            "kept" if kept else "lost",
        ],
    )


def stay_offline(event: str, arguments: tuple[object, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("a peer tried to use the network")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=1500)
    arguments.add_argument("--history", type=int, default=0, help="events in the session before those")
    arguments.add_argument("--patience", type=float, default=math.inf, help="seconds; memstore is never cut short")
    arguments.add_argument("--budget", type=int, default=8000)
    options = arguments.parse_args()
    # The runs in which a person speaks most come first.
    runs = sorted(load_runs(options.runs), key=lambda run: -sum(message["role"] == "user" for _, message in run))
    messages = [message for run in runs for _, message in run if message["role"] != "system"]
    sys.addaudithook(stay_offline)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(
            MEM0_DIR=home, MEM0_TELEMETRY="False", OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false"
        )
        results = {
            name: measure(
                make,
                messages[: options.events],
                itertools.islice(itertools.cycle(messages), options.history),
                options.budget,
                math.inf if name == "memstore" else options.patience,
            )
            for name, make in PEERS.items()
        }
    ours = results["memstore"][1]
    rows = [
        [name, f"{events:,}", *(f"{a / b:,.2f}x" for a, b in zip(times, ours, strict=True)), *rest]
        for name, (events, times, rest) in results.items()
    ]
    print_table(["", "Events", "Append", "Batch", "Context", "Disk / JSON", "Worst overshoot", "Early rule"], rows)


if __name__ == "__main__":
    main()
