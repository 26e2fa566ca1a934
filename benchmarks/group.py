"""The CPU time of a context with recall="group" in a group of 2,000 sessions, against smaller groups.

The target is 1.3x one of 20 for a session's first context, and 2x for later ones. Twenty short chats fill no budget, so
the group of 200 shows what the size of a group costs apart from the size of its context.
"""

import itertools
import json
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from statistics import median

from workload import Clock, Message, load_messages, parser, print_table, scratch_store, text_of

import memstore

TARGETS = {"first": 1.3, "after a reply": 2, "after a message from the user": 2}
SMALL, FULL, EVENTS, ROUNDS, BUDGET = 20, 200, 20, 15, 8000


def fill(store: memstore.Store, clock: Clock, sessions: int, messages: list[Message], events: int) -> None:
    """The latest sessions are the same in a group of any size."""
    for number in reversed(range(sessions)):
        clock.now += timedelta(hours=1)
        start = number * events % (len(messages) - events)
        store.session(f"run-{number}", "team").log_many(messages[start : start + events])
    store.compact(force=True)


def measure(sizes: list[int], messages: list[Message], events: int) -> dict[tuple[int, str], tuple[float, float]]:
    """The median seconds and tokens of each turn in each group. The groups take turns, so a busy machine slows all."""
    prompts = itertools.cycle(text_of(one)[:300] for one in messages if one["role"] == "user")
    samples, stores = defaultdict[tuple[int, str], list[tuple[float, int]]](list), dict[int, memstore.Store]()
    with ExitStack() as stack:
        for size in sizes:
            clock = Clock()
            stores[size] = stack.enter_context(scratch_store(clock))
            fill(stores[size], clock, size, messages, events)
        for number in range(ROUNDS):
            said = [("user", next(prompts)), ("assistant", "Done."), ("user", next(prompts))]
            # Whichever goes first fills the process's caches of counted and parsed text for the others.
            turn = number % len(sizes)
            for size in sizes[turn:] + sizes[:turn]:
                session = stores[size].session(f"new-{number}", "team")
                for name, (role, content) in zip(TARGETS, said, strict=True):
                    session.log({"role": role, "content": content})
                    start = time.process_time()
                    tokens = session.context(BUDGET, recall="group").tokens
                    samples[size, name].append((time.process_time() - start, tokens))
    return {key: (median(one[0] for one in all_), median(one[1] for one in all_)) for key, all_ in samples.items()}


def chat_messages() -> list[Message]:
    histories = sorted(Path(__file__).with_name("people").glob("*.json"))
    chats = (chat for path in histories for chat in json.loads(path.read_text(encoding="utf-8"))["chats"])
    return [{"role": role, "content": text} for chat in chats for role, text in chat["turns"]]


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--sessions", type=int, default=2000)
    arguments.add_argument("--chats", action="store_true", help="short chats from people/, of which 20 fill no budget")
    options = arguments.parse_args()
    messages, events = (chat_messages(), 4) if options.chats else (load_messages(options.runs), EVENTS)
    sizes, rows = sorted({SMALL, FULL, options.sessions}), []
    measured = measure(sizes, messages, events)
    for name, size in itertools.product(TARGETS, sizes):
        seconds, tokens = measured[size, name]
        ratio = measured[options.sessions, name][0] / seconds
        rows.append([name, f"{size:,}", f"{tokens:,.0f}", f"{seconds * 1e3:.1f}", f"{ratio:.2f}x"])
    print_table(["Context", "Sessions", "Tokens", "CPU, ms", f"{options.sessions:,} against this"], rows)
    return any(measured[options.sessions, name][0] > most * measured[SMALL, name][0] for name, most in TARGETS.items())


if __name__ == "__main__":
    sys.exit(main())
