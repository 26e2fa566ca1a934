"""The digest itself, and how digests merge."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from memstore.model.refs import EventRange
from memstore.reading.digest.work import Command, FileUse
from memstore.reading.ledger import Deed, fewer_deeds
from memstore.reading.passages import USER, Passage
from memstore.reading.ranker.rules import RULE
from memstore.reading.ranker.selection import Selection, without_repeats
from memstore.reading.ranker.standing import Standing
from memstore.reading.requests import Progress, Turn, answered_by, fewer_turns, followed_by, progress_of
from memstore.reading.todos import Todos
from memstore.reading.words import rough_tokens

T = TypeVar("T")

# The tokens of passages that each tier keeps. Each keeps the best of the tier below.
PASSAGE_TOKENS = {"chunk": 2400, "hourly": 5000, "daily": 7000, "session": 9000}
_ENTRIES = 2000
_DEEDS, _RULES, _FILES, _FAILURES, _COMMANDS = 600, 100, 200, 40, 60


@dataclass
class Digest:
    events: int = 0
    tokens: int = 0
    number: int = 0  # of the last event
    instructions: dict[str, int] = field(default_factory=dict)  # the position of the latest one of each kind
    left_out: list[EventRange] = field(default_factory=list)  # what was retracted when it was made
    last_user: int = 0
    turns: list[Turn] = field(default_factory=list)
    deeds: list[Deed] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)
    closing: list[Passage] = field(default_factory=list)  # the agent's last words, which the next digest may answer
    todos: Todos = field(default_factory=Todos)
    places: dict[str, tuple[int, str]] = field(default_factory=dict)  # the folder and the branch, with a position
    files: dict[str, FileUse] = field(default_factory=dict)
    commands: dict[str, Command] = field(default_factory=dict)
    is_outdated: bool = False  # some of it was stored in an earlier layout, so its events must be read again

    @property
    def progress(self) -> Progress:
        return progress_of(self.turns)

    @property
    def task(self) -> int:
        """The position of the current request, or 0."""
        return task.asked.position if (task := self.progress.task) else 0

    @property
    def rules(self) -> list[Passage]:
        return [passage for passage in self.pool() if passage.rule >= RULE]

    def said_upto(self, position: int) -> Digest:
        """Without what the user said after a position."""
        turns = [turn for turn in self.turns if turn.position <= position]
        return replace(self, turns=turns, passages=[one for one in self.passages if one.position <= position])

    def absorb(self, other: Digest) -> None:
        """Add a stretch that follows this one."""
        self.passages += self._answering(other.passages[:1]) + other.passages[1:]
        self.closing = other.closing
        self.events += other.events
        self.tokens += other.tokens
        self.number = max(self.number, other.number)
        self.left_out = self.left_out + other.left_out
        merge(self.instructions, other.instructions, max)
        self.last_user = max(self.last_user, other.last_user)
        self.is_outdated |= other.is_outdated
        self.turns = followed_by(self.turns, other.turns)
        self.deeds += other.deeds
        self.todos = self.todos.then(other.todos)
        merge(self.places, other.places, max)
        merge(self.files, other.files, FileUse.plus)
        merge(self.commands, other.commands, Command.plus)

    def grow(self, other: Digest) -> None:
        """The same, within a bounded size."""
        self.absorb(other)
        if len(self.passages) + len(self.commands) + len(self.turns) > _ENTRIES:
            self.trim("session")

    def _answering(self, opening: list[Passage]) -> list[Passage]:
        return [
            one._replace(lead=one.lead or answered_by(one.text, self.closing))
            if one.speaker == USER and one.number == self.number + 1
            else one
            for one in opening
        ]

    def pool(self) -> list[Passage]:
        return without_repeats(self.passages)

    def standing(self, pool: list[Passage], is_brief: bool = False) -> Standing:
        return Standing(pool, self.number, self.turns, self.deeds, is_brief)

    def best(self, tokens: int) -> list[Passage]:
        """The best passages in about that many tokens, the best first."""
        return self._best(self.pool(), tokens)

    def _best(self, pool: list[Passage], tokens: int) -> list[Passage]:
        selection = Selection(pool, self.standing(pool))
        selection.take(tokens)
        return selection.chosen

    def trim(self, tier: str) -> None:
        """Drop what matters least, so that a digest's size does not grow with what it covers."""
        pool = self.passages = self.pool()
        if sum(rough_tokens(passage.text) for passage in pool) > PASSAGE_TOKENS[tier]:
            rules = sorted((one for one in pool if one.rule >= RULE), key=lambda rule: rule.rule)[-_RULES:]
            opening = [one for one in pool[:1] if one.speaker == USER]  # it may answer the digest before this one
            kept = {one.key: one for one in (*self._best(pool, PASSAGE_TOKENS[tier]), *rules, *opening)}
            self.passages = [kept[key] for key in sorted(kept)]
        self.turns, self.deeds = fewer_turns(self.turns), fewer_deeds(self.deeds, _DEEDS)
        self.files = _best(self.files, _FILES, lambda use: use.number + 1000 * (use.changes > 0))
        failed = {key: command for key, command in self.commands.items() if command.failed_at}
        # A later pass must outlast the trim to meet its failure, so commands go after other calls.
        self.commands = (
            _best(self.commands, _COMMANDS, lambda one: one.position)
            | _best(
                self.commands,
                _COMMANDS,
                lambda one: (one.kind == "test", one.kind == "run", one.times > 1, one.position),
            )
            | _best(failed, _FAILURES, lambda one: one.failed_at)
        )


def joined(digests: Iterable[Digest]) -> Digest:
    """A new digest with all that these hold."""
    total = Digest()
    for digest in digests:
        total.absorb(digest)
    return total


def merged(digests: Iterable[Digest], tier: str) -> Digest:
    """A new digest with as much of these as a tier keeps."""
    total = Digest()
    for digest in digests:
        total.grow(digest)
    total.trim(tier)
    return total


def merge(into: dict[str, T], other: dict[str, T], combine: Callable[[T, T], T]) -> None:
    shared = {key: combine(into[key], other[key]) for key in into.keys() & other.keys()}
    into.update(other)
    into.update(shared)


def _best(items: dict[str, T], most: int, worth: Callable[[T], Any]) -> dict[str, T]:
    if len(items) <= most:
        return items
    return dict(sorted(items.items(), key=lambda item: worth(item[1]), reverse=True)[:most])
