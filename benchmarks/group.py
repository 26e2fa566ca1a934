"""Time a context with recall="group" in a group of 2,000 sessions, against a group of 20.

The target is 1.3x for a session's first context, and 2x for later ones.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from statistics import median

from workload import Clock, Message, load_messages, parser, print_table, scratch_store, seconds, text_of

TARGETS = {"first": 1.3, "after a reply": 2, "after a message from the user": 2}
SMALL, EVENTS, ROUNDS, BUDGET = 20, 20, 9, 8000


def measure(sessions: int, messages: list[Message], events: int) -> dict[str, float]:
    """The latest sessions are the same in a group of any size."""
    clock, times = Clock(), dict[str, list[float]]()
    prompts: Iterator[str] = itertools.cycle(text_of(one)[:300] for one in messages if one["role"] == "user")
    with scratch_store(clock) as store:
        for number in reversed(range(sessions)):
            clock.now += timedelta(hours=1)
            start = number * events % (len(messages) - events)
            store.session(f"run-{number}", "team").log_many(messages[start : start + events])
        store.compact(force=True)
        for number in range(ROUNDS):
            session = store.session(f"new-{number}", "team")
            turns = {"first": "user", "after a reply": "assistant", "after a message from the user": "user"}
            for name, role in turns.items():
                session.log({"role": role, "content": next(prompts) if role == "user" else "Done."})
                times.setdefault(name, []).append(seconds(lambda one=session: one.context(BUDGET, recall="group")))
    return {name: median(values) for name, values in times.items()}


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
    small, large = measure(SMALL, messages, events), measure(options.sessions, messages, events)
    rows = [
        [name, f"{small[name] * 1e3:.1f}", f"{at * 1e3:.1f}", f"{at / small[name]:.2f}x"] for name, at in large.items()
    ]
    print_table(["Context", f"{SMALL} sessions, ms", f"{options.sessions:,} sessions, ms", "Ratio"], rows)
    return any(large[name] > TARGETS[name] * small[name] for name in large)


if __name__ == "__main__":
    sys.exit(main())
