"""Warm contexts when there are many live sessions, and when there are many pins.

sessions  the median context after a new step, taken in turn over --sessions sessions / over 10, and peak memory
fit       the same for agents that keep their own list, and call `fit` with it
pins      the same in one session with --pins pins / with a tenth of them

Each session has folded, and no two share a text. A context that makes a new fold is not warm, and is left out.
Exits 1 on a missed target.
"""

import itertools
import resource
import sys
import time
from collections.abc import Iterator
from statistics import median

from workload import Clock, Message, load_messages, numbered, parser, scratch_store

import memstore

MOST = {"sessions": 1.5, "fit": 1.5, "megabytes": 1000.0, "pins": 10.0}
ROUNDS = 5


def steps(messages: list[Message], session: int) -> Iterator[list[Message]]:
    """Each ends where the agent would ask for a context."""
    start, step = session * 97 % len(messages), list[Message]()
    for message in itertools.cycle(messages[start:] + messages[:start]):
        if message["role"] == "assistant" and step:
            yield step
            step = []
        step.append(numbered(message, session))


class Agent:
    def __init__(self, session: memstore.Session, work: Iterator[list[Message]], budget: int) -> None:
        self._session, self._work, self._budget = session, work, budget
        self._fold: int | None = None
        self.warm: list[float] = []  # seconds

    def _add(self, messages: list[Message]) -> None:
        self._session.log_many(messages)

    def _context(self) -> memstore.Context:
        return self._session.context(self._budget)

    def fill(self) -> "Agent":
        while self._fold is None:
            self._add([*itertools.chain.from_iterable(itertools.islice(self._work, 8))])
            self._fold = self._context().receipt.fold
        return self

    def step(self) -> None:
        self._add(next(self._work))
        start, fold = time.perf_counter(), self._context().receipt.fold
        if fold == self._fold:
            self.warm.append(time.perf_counter() - start)
        self._fold = fold


class FittingAgent(Agent):
    def __init__(self, session: memstore.Session, work: Iterator[list[Message]], budget: int) -> None:
        super().__init__(session, work, budget)
        self._history: list[Message] = []

    def _add(self, messages: list[Message]) -> None:
        self._history += messages

    def _context(self) -> memstore.Context:
        return self._session.fit(self._history, self._budget)


def median_of(*agents: Agent) -> float:
    return median(seconds for agent in agents for seconds in agent.warm)


def live_sessions(kind: type[Agent], messages: list[Message], count: int, budget: int) -> tuple[float, float]:
    with scratch_store(Clock()) as small, scratch_store(Clock()) as large:
        few, many = (
            [kind(store.session(f"agent-{n}"), steps(messages, n), budget).fill() for n in numbers]
            for store, numbers in ((small, range(count, count + 10)), (large, range(count)))
        )
        for _ in range(ROUNDS):  # in alternation, so that both meet the same spells of the machine
            for agent in [*many, *few * 2]:  # more turns would make the few lists longer
                agent.step()
    return median_of(*few), median_of(*many)


def many_pins(messages: list[Message], count: int) -> tuple[float, float]:
    with scratch_store(Clock()) as store:
        agents = []
        for pins in (count // 10, count):
            session = store.session(f"{pins} pins")
            for n in range(pins):
                session.pin(f"Never rename the column total_{n} in the table ledger_{n % 97}.")
            pinned = session.context(10**9).tokens
            agents.append(Agent(session, steps(messages, 0), (pinned + 8000) * 11 // 10).fill())
        for agent in agents * 30 * ROUNDS:
            agent.step()
    return median_of(agents[0]), median_of(agents[1])


def main() -> bool:
    arguments = parser(__doc__)
    arguments.add_argument("--sessions", type=int, default=1000)
    arguments.add_argument("--pins", type=int, default=5000)
    arguments.add_argument("--budget", type=int, default=8000, help="of each live session")
    options = arguments.parse_args()
    messages = load_messages(options.runs)
    found = {}
    for name, kind in (("sessions", Agent), ("fit", FittingAgent)):
        few, many = live_sessions(kind, messages, options.sessions, options.budget)
        found[name] = many / few
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        found.setdefault("megabytes", megabytes)  # the later figure includes the agents' own lists
        print(f"{name}: {many * 1e3:.2f} ms, {many / few:.2f}x that of 10 sessions, in {megabytes:.0f} MB")
    few, many = many_pins(messages, options.pins)
    found["pins"] = many / few
    print(f"{options.pins:,} pins: {many * 1e3:.2f} ms, {many / few:.2f}x that of {options.pins // 10:,}")
    return any(found[name] > most for name, most in MOST.items())


if __name__ == "__main__":
    sys.exit(main())
