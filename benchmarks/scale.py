"""A store of a million events beside one of ten thousand, in one session and in sessions of a hundred events.

Each step runs in a new process, so that its memory is its own and its caches are cold.
"""

import itertools
import json
import multiprocessing
import os
import random
import re
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

from workload import START, Message, load_messages, numbered, parser, print_table, seconds, text_of

import memstore
from memstore.compactors.cores import MOST_HELPERS

_SMALL = 10_000
_SESSION_EVENTS = 100


def write_files(folder: Path, messages: list[Message], events: int, per_session: int, distinct: bool) -> list[Path]:
    """Every session ends on the same messages, so that its context has the same work to do at any size."""
    paths = []
    for first in range(0, events, per_session):
        paths.append(folder / f"s{(events - first) // per_session - 1}.jsonl")
        with paths[-1].open("w", encoding="utf-8") as file:
            for n in range(first - events, first - events + per_session):
                message = numbered(messages[n % len(messages)], -n) if distinct else messages[n % len(messages)]
                row = {"ts": (START + timedelta(seconds=6 * n)).isoformat(), "message": message}
                file.write(json.dumps(row) + "\n")
    return paths


def build(path: Path, files: list[Path]) -> float:
    """Import and compact. Return the most memory used, in MB, as if every helper had its peak at once."""
    with memstore.open(path, "UTC", schedule=False, sync=False) as store:
        for file in files:
            store.import_file(file)
            file.unlink()
        store.compact(force=True)
    own, helper = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return (own + helper * min(os.cpu_count() or 1, MOST_HELPERS)) / (2**20 if sys.platform == "darwin" else 2**10)


def first_context(path: Path, budget: int) -> float:
    with tempfile.TemporaryDirectory() as folder, memstore.open(folder, schedule=False) as other:
        other.session("s").log_many(["loads the libraries"] * 200)
        other.compact(force=True)
        other.session("s").context(300)
    with memstore.open(path, read_only=True) as store:  # so that every call has to make its own fold
        return seconds(store.session("s0").context, budget)


def search_and_tick(path: Path, queries: list[str]) -> tuple[float, float]:
    with memstore.open(path, schedule=False) as store:
        tick = store._services.upkeep.compact
        searches = [seconds(store.search, query) for query in queries]
        return median(searches), median(seconds(tick, False, False) for _ in range(101))


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def built(folder: Path, messages: list[Message], events: int, per_session: int, distinct: bool) -> Path:
    path = folder / f"{events}-by-{per_session}{'-distinct' * distinct}"
    if not (memory := path.with_suffix(".memory")).exists():
        with tempfile.TemporaryDirectory() as files:
            written = write_files(Path(files), messages, events, per_session, distinct)
            memory.write_text(str(alone(build, path, written)))
    return path


def compare(small: Path, large: Path, messages: list[Message]) -> list[str]:
    pick = random.Random(0)
    texts = (re.findall(r"\w{3,30}", text_of(message)[:2000]) for message in pick.choices(messages, k=1000))
    queries = [" ".join(pick.sample(words, 6)) for words in itertools.islice((w for w in texts if len(w) > 6), 101)]
    # In turns, so that a slow spell of the machine falls on both.
    pairs = [[alone(first_context, path, budget) for path in (small, large)] for budget in range(7500, 8600, 100)]
    before, context = map(median, zip(*pairs, strict=True))
    (_, small_tick), (search, tick) = (alone(search_and_tick, path, queries) for path in (small, large))
    return [
        f"{context / before:.2f}x ({context * 1000:.0f} ms)",
        f"{search * 1000:.1f} ms",
        f"{tick / small_tick:.2f}x ({tick * 1000:.2f} ms)",
        f"{float(large.with_suffix('.memory').read_text()):,.0f} MB",
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=1_000_000)
    arguments.add_argument("--shape", choices=("one", "many"), help="one session, or many; both by default")
    arguments.add_argument("--keep", type=Path, help="keep the stores in this folder, and reuse those that it has")
    arguments.add_argument("--distinct", action="store_true", help="number the messages, so that no text repeats")
    options = arguments.parse_args()
    messages, rows = load_messages(options.runs), []
    scratch = tempfile.TemporaryDirectory()
    folder = options.keep or Path(scratch.name)
    for shape in [options.shape] if options.shape else ["one", "many"]:
        small, large = (
            built(folder, messages, size, size if shape == "one" else _SESSION_EVENTS, options.distinct)
            for size in (_SMALL, options.events)
        )
        sessions = "1" if shape == "one" else f"{options.events // _SESSION_EVENTS:,}"
        rows.append([sessions, *compare(small, large, messages)])
    header = [
        f"Sessions in {options.events:,} events",
        "First context / at 10,000",
        "Search median",
        "Idle tick / at 10,000",
        "Peak memory",
    ]
    scratch.cleanup()
    print_table(header, [*rows, ["Target", "1.5x", "20 ms", "no work for each session", "1,000 MB"]])


if __name__ == "__main__":
    main()
