"""The 99th percentile of a synced append while a backlog is being compacted, over the same while idle.

Appends come two milliseconds apart, as from a busy agent. Each figure is the median of three runs.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median, quantiles

from workload import START, Message, load_messages, parser, print_table, seconds

import memstore

_PAUSE_SECONDS = 0.002


def appends(store: memstore.Store, messages: list[Message], most: int, until_sealed: bool = False) -> float:
    session, times = store.session("live"), []
    for index, message in enumerate(itertools.islice(itertools.cycle(messages), most)):
        times.append(seconds(session.log, message))
        time.sleep(_PAUSE_SECONDS)
        if until_sealed and index % 50 == 0 and any(store.path.glob("segments/measures/*.parquet")):
            break
    return quantiles(times, n=100)[-1]


def measure(messages: list[Message], backlog: int, in_process: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        with memstore.open(folder, "UTC", schedule=False, clock=lambda: START) as store:
            old = enumerate(itertools.islice(itertools.cycle(messages), backlog))
            store.session("old").log_many(
                memstore.Entry(message, START + timedelta(seconds=6 * n)) for n, message in old
            )
            store.session("old").score("so that there is a measure to seal, which is the last step", 0)
        with memstore.open(folder, schedule=False) as store:
            idle = appends(store, messages, 1500)
        with memstore.open(folder, schedule=in_process) as store:
            if in_process:
                return appends(store, messages, 10**6, until_sealed=True) / idle
            with subprocess.Popen(
                [sys.executable, "-m", "memstore", "compact", "--store", Path(folder)], stdout=subprocess.DEVNULL
            ):
                return appends(store, messages, 10**6, until_sealed=True) / idle


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--backlog", type=int, default=10_000, help="events waiting to be compacted")
    options = arguments.parse_args()
    messages, rows = load_messages(options.runs), []
    for label, in_process, most in (
        ("another process compacts", False, 3),
        ("this process's scheduler compacts", True, 10),
    ):
        ratio = median(measure(messages, options.backlog, in_process) for _ in range(3))
        rows.append([f"append p99 while {label} / while idle", f"{ratio:.2f}x", f"{most}x"])
    print_table(["", "Measured", "Target"], rows)


if __name__ == "__main__":
    main()
