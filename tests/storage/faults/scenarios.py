"""What a process does when the fault strikes, and what the store must hold after each action."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import memstore
from tests.storage.sample import SAMPLES
from tests.support.clock import Clock
from tests.support.messages import user

MARKER = "zqxjmarkerkv"
ZONE = "Europe/Berlin"  # that of the samples


class World:
    """A store in a folder, and the clock."""

    def __init__(self, root, sync=True):
        self.root, self.sync, self.clock, self.store = root, sync, Clock(), None
        self.clock.advance(days=30)

    def open(self, name="store"):
        self.store = memstore.open(self.root / name, ZONE, schedule=False, sync=self.sync, clock=self.clock)
        return self.store


@dataclass(frozen=True)
class Action:
    do: Callable[[World], object]
    adds: tuple = ()  # (session, text) of each event or pin
    removes: Callable[[str, str], bool] = lambda session, text: False
    erases: bool = False  # once it returns, the marker is in no file
    creates: str | None = None  # once it returns, this folder is a store


@dataclass(frozen=True)
class Scenario:
    actions: list[Action]
    before: list[Action] = field(default_factory=list)
    sync: bool = True
    sample: Path | None = None  # the store that it starts from


def log(session, *texts):
    def do(world):
        handle = world.store.session(session)
        return handle.log(user(texts[0])) if len(texts) == 1 else handle.log_many(map(user, texts))

    return Action(do, tuple((session, text) for text in texts))


def pin(session, text):
    return Action(lambda world: world.store.session(session).pin(text), ((session, text),))


def tick(**duration):
    return Action(lambda world: world.clock.advance(**duration))


def forget_marked(world):
    with world.store._log.read() as reader:
        refs = [event.ref for event in reader.scan("a") if MARKER in event.text]
    # A repeat after a full disk may find the event gone, and only its bytes left.
    return world.store.forget(refs) if refs else world.store.compact()


def forget_session(world):
    return world.store.forget(session="b") if len(world.store.sessions()) == 2 else world.store.compact()


OPEN = Action(World.open, creates="store")
CLOSE = Action(lambda world: world.store.close())
COMPACT = Action(lambda world: world.store.compact(force=True))
FOLD = Action(lambda world: world.store.session("a").context(400))
NOTE = Action(lambda world: world.store.session("b").note("finding", MARKER))
BACKUP = Action(lambda world: world.store.backup(world.root / "backup"), creates="backup")

_WORK = [
    log("a", f"Always keep {MARKER} in mind", *(f"step {n} of the long report " + "word " * 40 for n in range(8))),
    pin("a", "Stay polite"),
    log("b", "another session", "and its answer"),
]
_DAYS = [action for day in range(7) for action in (log("ab"[day % 2], f"day {day}"), COMPACT, tick(minutes=1))]

SCENARIOS = {
    "create": Scenario([log("a", "first")]),
    "append": Scenario(
        [log("a", "one"), log("a", "two", "three", "four"), pin("b", "Be brief"), log("b", "long " * 4000)], _WORK
    ),
    "compact, seal and index": Scenario([COMPACT, log("a", "later")], _WORK),
    "fold": Scenario([FOLD], _WORK),
    # A process that does not sync its own writes must still not lose those of others.
    "merge": Scenario([COMPACT, tick(hours=2), COMPACT], [*_DAYS, log("a", "day 7")], sync=False),
    "forget": Scenario(
        [Action(forget_marked, removes=lambda session, text: MARKER in text, erases=True)],
        [*_WORK, FOLD, COMPACT, log("a", "hot")],
    ),
    "forget a hot session": Scenario(
        [NOTE, Action(forget_session, removes=lambda session, text: session == "b", erases=True)],
        [log("a", "kept"), log("b", f"hot {MARKER}"), pin("b", MARKER)],
        sync=False,
    ),
    "backup": Scenario([BACKUP], [*_WORK, COMPACT, log("a", "hot")]),
    "repair": Scenario([Action(lambda world: world.store.repair(everything=True))], [*_WORK, FOLD, COMPACT]),
    # Opening upgrades the tables, and compaction makes the old summaries again.
    "upgrade": Scenario([log("a", "in the new format"), COMPACT], sample=SAMPLES / "v1"),
    "upgrade from format 2": Scenario([log("a", "in the new format"), COMPACT], sample=SAMPLES / "v2"),
}


def actions_of(scenario):
    return [OPEN, *scenario.actions, CLOSE]


def expected(scenario, done):
    """What the store holds once the first `done` actions have returned."""
    held = _held_by(scenario.sample) if scenario.sample else []
    for action in [*scenario.before, *actions_of(scenario)[:done]]:
        held = [entry for entry in [*held, *action.adds] if not action.removes(*entry)]
    return sorted(held)


def _held_by(sample):
    views = json.loads((sample / "contents.json").read_text(encoding="utf-8"))["views"]
    return [(row["session"] or "", row["text"]) for row in [*views["events"], *views["pins"]]]


def contents(store):
    with store._log.read() as reader:
        events = [(row.name, event.text) for row in reader.sessions() for event in reader.scan(row.name)]
        return sorted(events + reader._rows("select coalesce(session, ''), text from notes where type = 'pin'"))
