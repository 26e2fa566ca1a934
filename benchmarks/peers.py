"""memstore beside other memories, on the same events. Run it where benchmarks/peers.txt is installed.

The user states a rule in the first message, and nobody pins it. The run's first half is logged in
batches of 100. The second half is logged one message at a time, with a context before each
assistant turn. Times are ratios to memstore's. A peer that needs a model gets a local stand-in.
"""

import functools
import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

import peer_adapters as adapters
from workload import Message, folder_bytes, load_runs, parser, print_table, seconds, tokenise

RULE = "Never change the files under vendor/."
PEERS: dict[str, Callable[[Path, int], adapters.Memory]] = {
    "memstore": adapters.Memstore,
    "Agents SDK `SQLiteSession`": adapters.AgentsSession,
    "LangChain `SummarizationMiddleware`": adapters.Summarization,
    "the same, untrimmed": functools.partial(adapters.Summarization, trim_tokens_to_summarize=None),
    "LlamaIndex `Memory`": adapters.LlamaIndex,
    "mem0": adapters.Mem0,
}


def measure(
    make: Callable[[Path, int], adapters.Memory], messages: list[Message], budget: int
) -> tuple[list[float], list[str]]:
    half, count = len(messages) // 2, functools.cache(tokenise)
    appends, contexts, sizes, texts = [], [], [], list[str]()
    with tempfile.TemporaryDirectory() as folder:
        memory = make(Path(folder), budget)
        memory.add([{"role": "user", "content": RULE}])
        memory.context()  # loads what it needs
        batches = sum(seconds(memory.add, messages[start : min(half, start + 100)]) for start in range(0, half, 100))
        for message in messages[half:]:
            if message["role"] == "assistant":
                texts.clear()
                contexts.append(seconds(lambda: texts.extend(memory.context())))
                sizes.append(sum(count(text) + 4 for text in texts))
            appends.append(seconds(memory.add, [message]))
        memory.close()
        disk = folder_bytes(Path(folder)) / len(json.dumps(messages, ensure_ascii=False).encode())
    overshoot = f"{max(sizes) / budget - 1:+,.0%}" if max(sizes) > budget else "none"
    kept = any(RULE in text for text in texts)
    return [median(appends), batches, mean(contexts)], [
        f"{disk:.2f}x" if disk else "in memory",
        overshoot,
        "kept" if kept else "lost",
    ]


def stay_offline(event: str, arguments: tuple[object, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("a peer tried to use the network")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=3000)
    arguments.add_argument("--budget", type=int, default=8000)
    options = arguments.parse_args()
    # The runs in which a person speaks most come first.
    runs = sorted(load_runs(options.runs), key=lambda run: -sum(message["role"] == "user" for _, message in run))
    messages = [message for run in runs for _, message in run if message["role"] != "system"][: options.events]
    sys.addaudithook(stay_offline)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(
            MEM0_DIR=home, MEM0_TELEMETRY="False", OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false"
        )
        results = {name: measure(make, messages, options.budget) for name, make in PEERS.items()}
    ours = results["memstore"][0]
    rows = [
        [name, *(f"{a / b:,.2f}x" for a, b in zip(times, ours, strict=True)), *rest]
        for name, (times, rest) in results.items()
    ]
    print_table(
        [f"{len(messages):,} events", "Append", "Batch", "Context", "Disk / JSON", "Worst overshoot", "Early rule"],
        rows,
    )


if __name__ == "__main__":
    main()
