"""Time search in a large store, against a scan of the same events in SQL. The target is a median of 20 ms."""

import itertools
import random
import re
import sys
from datetime import timedelta
from statistics import median, quantiles

from workload import Clock, Message, folder_bytes, load_messages, parser, print_table, scratch_store, seconds, text_of

TARGET_MS = 20
QUERIES = 100


def make_queries(messages: list[Message]) -> dict[str, list[str]]:
    """Runs of words and whole lines, taken from the messages."""
    pick = random.Random(0)
    lines = [line.strip() for message in messages for line in text_of(message).splitlines() if len(line.split()) > 4]
    words = [re.findall(r"[^\W_]+", line) for line in pick.sample(lines, 3 * QUERIES)]
    return {
        "words": [" ".join(found[: pick.randint(1, 6)]) for found in words if found][:QUERIES],
        "pasted lines": [line[:120] for line in pick.sample(lines, QUERIES)],
    }


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--events", type=int, default=200_000)
    arguments.add_argument("--sessions", type=int, default=1)
    options = arguments.parse_args()
    messages, clock = load_messages(options.runs), Clock()
    queries, stream = make_queries(messages), itertools.cycle(messages)
    with scratch_store(clock) as store:
        for batch in range(options.events // 100):
            clock.now += timedelta(minutes=10)
            store.session(f"run-{batch % options.sessions}").log_many(itertools.islice(stream, 100))
        store.compact(force=True)
        session = store.session("run-0")
        scan = "select count(*) from events where contains(lower(text), lower(?))"
        floor = median(seconds(lambda q=query: store.sql(scan, [q], timeout=600)) for query in queries["words"][:3])

        def after_logging(query: str) -> float:
            session.log(next(stream))
            return seconds(store.search, query)

        cases = {
            "words": [seconds(store.search, query) for query in queries["words"]],
            "pasted lines": [seconds(store.search, query) for query in queries["pasted lines"]],
            "words, in one session": [seconds(store.search, query, "run-0") for query in queries["words"]],
            "words, just after a log": [after_logging(query) for query in queries["words"]],
        }
        share = folder_bytes(store.path / "search") / folder_bytes(store.path)
    rows = [
        [name, f"{median(times) * 1e3:.1f}", f"{quantiles(times, n=20)[-1] * 1e3:.1f}", f"{median(times) / floor:.3f}"]
        for name, times in cases.items()
    ]
    print_table(["Query", "Median ms", "p95 ms", "Median / SQL scan"], rows)
    overall = median(itertools.chain(*cases.values())) * 1e3
    print(f"{options.events:,} events in {options.sessions:,} sessions: the index is {share:.0%} of the store")
    print(f"search median {overall:.1f} ms (target: at most {TARGET_MS})")
    return int(overall > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
