"""What each operation costs, as a ratio to a floor that is measured in the same run."""

import compileall
import itertools
import json
import multiprocessing
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from statistics import mean, median

import duckdb
from workload import Clock, Message, folder_bytes, load_messages, parser, print_table, seconds, text_of, tokenise

import memstore

TARGETS = {
    "append": ("synced append / a bare synced SQLite insert", 1.7),
    "batch": ("batches of 100 / the same", 1.6),
    "context": ("mean context, folds included / tokenising its text once", 1.6),
    "growth": ("that ratio / the same at a tenth of the events", 1.5),
    "compact": ("compaction, sealing and indexing / tokenising the events once", 6),
    "disk": ("bytes on disk / the messages as JSON", 0.55),
    "sql": ("an aggregate in `store.sql` / warm DuckDB on the same Parquet files", 1.5),
    "start": ("`import memstore` and open / `import sqlite3, json`, as processes", 4),
}
AGGREGATE = "select role, ts::date as day, count(*), sum(tokens), max(tokens) from events group by all"


def measure(runs: Path | None, events: int) -> dict[str, float]:
    messages, clock = load_messages(runs), Clock()
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, "floor.sqlite"))) as floor:
        floor.executescript("pragma journal_mode = wal; pragma synchronous = full; create table events (body text)")

        def insert(batch: list[Message]) -> None:
            floor.executemany("insert into events values (?)", ([json.dumps(message)] for message in batch))
            floor.commit()

        path = Path(folder, "store")
        with memstore.open(path, "UTC", schedule=False, clock=clock) as store:
            ratios, size = fill(store, clock, messages, events, insert)
        ratios["disk"] = folder_bytes(path) / size
        with memstore.open(path, schedule=False, clock=clock) as store:
            ratios |= {"sql": query(store)} | converse(store.session("run"), messages[:1500], insert)
        return ratios | {"start": start_up(path)}


def fill(
    store: memstore.Store, clock: Clock, messages: list[Message], events: int, insert: Callable[[list[Message]], None]
) -> tuple[dict[str, float], int]:
    stream, rounds = itertools.cycle(messages), []
    tokenise("so that loading the vocabulary is in neither time")
    for _ in range(events // 100):
        clock.now += timedelta(minutes=10)
        batch = list(itertools.islice(stream, 100))
        counting = sum(seconds(tokenise, text_of(message)) for message in batch)
        size = len(json.dumps(batch, ensure_ascii=False).encode())
        rounds.append((seconds(store.session("run").log_many, batch), seconds(insert, batch), counting, size))
    ours, bare, counting, size = map(sum, zip(*rounds, strict=True))
    return {"batch": ours / bare, "compact": seconds(store.compact, True) / counting}, size


def converse(
    session: memstore.Session, messages: list[Message], insert: Callable[[list[Message]], None]
) -> dict[str, float]:
    contexts, countings, appends, inserts = [], [], [], []
    session.context(8000)
    for message in messages:
        if message["role"] == "assistant":
            contexts.append(seconds(session.context, 8000))
            countings.append(seconds(tokenise, "\n".join(map(text_of, session.context(8000).messages))))
        appends.append(seconds(session.log, message))
        inserts.append(seconds(insert, [message]))
    return {"append": median(appends) / median(inserts), "context": mean(contexts) / mean(countings)}


def query(store: memstore.Store) -> float:
    plain = duckdb.connect()
    plain.execute("set TimeZone = 'UTC'")
    plain.read_parquet([str(path) for path in store.path.glob("segments/events/*.parquet")]).create_view("events")
    pairs = [(seconds(store.sql, AGGREGATE), seconds(lambda: plain.sql(AGGREGATE).to_arrow_table())) for _ in range(21)]
    return median(ours for ours, _ in pairs) / median(bare for _, bare in pairs)


def start_up(path: Path) -> float:
    def process(code: str) -> float:
        return seconds(subprocess.check_call, [sys.executable, "-c", code, path])

    compileall.compile_dir(Path(memstore.__file__).parent, quiet=1)  # as an install does
    pairs = [
        (process("import sys, memstore; memstore.open(sys.argv[1])"), process("import sqlite3, json"))
        for _ in range(21)
    ]
    return median(ours for ours, _ in pairs) / median(bare for _, bare in pairs)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=20_000)
    options = arguments.parse_args()
    # A new process for each size, so that neither warms the other's caches.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, ratios = pool.map(measure, [options.runs] * 2, [options.events // 10, options.events])
    ratios["growth"] = ratios["context"] / small["context"]
    rows = [[label, f"{ratios[name]:.2f}x", f"{most}x"] for name, (label, most) in TARGETS.items()]
    print_table([f"At {options.events:,} events", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
