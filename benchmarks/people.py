"""Whether a new chat knows what is true of a user after 200 chats. See people/README.md for the data."""

import argparse
import json
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path

from workload import Clock, print_table, scratch_store

TARGET = 0.95
HALVES = {"tune": "user-0[1-5].json", "heldout": "user-[01][06-9].json"}


def judge(path: Path, budget: int, compacts: bool, shows_misses: bool) -> Counter[str]:
    """A fact is there if the context has its words. An outdated one is alone if the current one is not there too."""
    history, clock, counts = json.loads(path.read_text(encoding="utf-8")), Clock(), Counter[str]()
    start = clock.now
    with scratch_store(clock) as store:
        for number, chat in enumerate(history["chats"]):
            clock.now = max(clock.now + timedelta(hours=1), start + timedelta(days=chat["day"]))
            messages = [{"role": role, "content": text} for role, text in chat["turns"]]
            store.session(f"chat-{number}", history["user"]).log_many(messages)
            if compacts and number % 10 == 0:
                store.compact()
        clock.now += timedelta(days=1)
        for number, check in enumerate(history["checks"]):
            session = store.session(f"check-{number}", history["user"])
            context = session.fit([{"role": "user", "content": check["message"]}], budget, recall="group")
            is_there = all(words in context.text for words in check["current"])
            is_alone = not is_there and any(words in context.text for words in check["outdated"])
            counts.update(checks=1, there=is_there, alone=is_alone, tokens=context.tokens)
            if shows_misses and not is_there:
                print(path.stem, check["kind"], "outdated alone" * is_alone, check["current"])
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES, action="append", help="both by default")
    parser.add_argument("--budget", type=int, default=8000)
    parser.add_argument("--no-compaction", action="store_true", help="so that the group has no tier")
    parser.add_argument("--missed", action="store_true")
    options, rows, is_met = parser.parse_args(), [], True
    for half in options.half or HALVES:
        paths = sorted(Path(__file__).with_name("people").glob(HALVES[half]))
        counts = sum(
            (judge(path, options.budget, not options.no_compaction, options.missed) for path in paths), Counter()
        )
        share, tokens = counts["there"] / counts["checks"], counts["tokens"] // counts["checks"]
        rows.append(
            [half, f"{counts['there']} of {counts['checks']}, {share:.1%}", str(counts["alone"]), f"{tokens:,}"]
        )
        is_met &= share >= TARGET and not counts["alone"]
    print_table(["Half", "Current facts there", "Outdated ones alone", "Mean tokens"], rows)
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
