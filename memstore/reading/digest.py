"""A digest: what a stretch of events holds, in a size that does not grow with the stretch."""

from __future__ import annotations

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from memstore.model.calls import Pair
from memstore.model.outcomes import failure_line, still_running
from memstore.model.records import Event
from memstore.model.refs import EventRange
from memstore.model.retractions import Retractions
from memstore.model.text import one_line, readable, well_formed
from memstore.reading.actions import Action
from memstore.reading.authors import reply_in
from memstore.reading.claims import Claimed, fewer_claims
from memstore.reading.habits import Usual
from memstore.reading.ledger import Deed, fewer_deeds
from memstore.reading.passages import AGENT, USER, Passage
from memstore.reading.prose import rough_tokens
from memstore.reading.ranker import RULE
from memstore.reading.requests import Progress, Todos, Turn, answered_by, fewer_turns, followed_by, progress_of
from memstore.reading.selection import Selection, without_repeats
from memstore.reading.standing import Standing
from memstore.reading.steps import Step

T = TypeVar("T")

# The tokens of passages that each tier keeps. Each keeps the best of the tier below.
PASSAGE_TOKENS = {"chunk": 2400, "hourly": 5000, "daily": 7000, "session": 9000}
_CLAIM_TOKENS = 12_000
_ENTRIES = 2000
_DEEDS, _RULES, _FILES, _FAILURES, _COMMANDS = 600, 100, 200, 40, 60

_COULD_NOT_LOOK = re.compile(r"(?i)no such|denied|not permitted|command not found|timed out|(?:invalid|unknown) option")
# How git reports the branch: in a status, after a switch, and after a commit.
_BRANCH = re.compile(
    r"^(?:On branch (\S+)|Switched to (?:a new )?branch '(\S+)'|\[(\S+) [0-9a-f]{7,12}\] )", re.MULTILINE
)
_SWITCH = re.compile(r"\bgit (?:switch|checkout(?! (?:\S+ )?--? )|branch -[mM]|clone)")


class FileUse(Struct, frozen=True, gc=False, array_like=True):
    reads: int
    changes: int
    position: int  # of the last change, else of the last read
    number: int  # of the last use

    def plus(self, other: FileUse) -> FileUse:
        last = max(self, other, key=lambda use: (use.changes > 0, use.position))
        number = max(self.number, other.number)
        return FileUse(self.reads + other.reads, self.changes + other.changes, last.position, number)


class Command(Struct, frozen=True, gc=False, array_like=True):
    """A call or observation, with all its repeats."""

    kind: str  # test, run, change, look, call or seen
    label: str
    times: int
    position: int
    failed_at: int = 0
    error: str = ""
    passed_at: int = 0

    def plus(self, other: Command) -> Command:
        failure = max(self, other, key=lambda command: command.failed_at)
        position, passed_at = max(self.position, other.position), max(self.passed_at, other.passed_at)
        times = self.times + other.times
        return Command(self.kind, self.label, times, position, failure.failed_at, failure.error, passed_at)

    @property
    def start(self) -> str:
        """The tool, or a command's first two words."""
        return " ".join(self.label.split(maxsplit=2)[: 1 if self.kind == "call" else 2])

    @property
    def is_failing(self) -> bool:
        return self.failed_at > self.passed_at


@dataclass
class Digest:
    events: int = 0
    counted: int = 0  # tokens, beside those of the `uncounted` events
    number: int = 0  # of the last event
    instructions: dict[str, int] = field(default_factory=dict)  # the position of the latest one of each kind
    left_out: list[EventRange] = field(default_factory=list)  # what was retracted when it was made
    last_user: int = 0
    spoken: int = 0  # roughly, the tokens of the agent's own words
    turns: list[Turn] = field(default_factory=list)
    deeds: list[Deed] = field(default_factory=list)
    usual: Usual = field(default_factory=Usual)
    passages: list[Passage] = field(default_factory=list)
    closing: list[Passage] = field(default_factory=list)  # the agent's last words, which the next digest may answer
    todos: Todos = field(default_factory=Todos)
    places: dict[str, tuple[int, str]] = field(default_factory=dict)  # the folder and the branch, with a position
    files: dict[str, FileUse] = field(default_factory=dict)
    commands: dict[str, Command] = field(default_factory=dict)
    claims: list[Claimed] = field(default_factory=list)
    briefed: set[int] = field(default_factory=set)  # the earlier requests that a summariser was shown, by position
    is_outdated: bool = False  # some of it was stored in an earlier layout, so its events must be read again
    uncounted: list[Event] = field(default_factory=list)  # not every reader needs the vocabulary, which loads slowly

    @property
    def tokens(self) -> int:
        return self.counted + sum(event.tokens for event in self.uncounted)

    def count(self) -> None:
        """Let go of its events."""
        self.counted, self.uncounted = self.tokens, []

    @property
    def progress(self) -> Progress:
        return progress_of(self.turns)

    @property
    def narration(self) -> float:
        """The tokens that the agent says for each call."""
        return self.spoken / (1 + sum(deed.times for deed in self.deeds))

    @property
    def task(self) -> int:
        """The position of the current request, or 0."""
        return task.asked.position if (task := self.progress.task) else 0

    @property
    def rules(self) -> list[Passage]:
        return _users_rules(self.pool())

    def stands(self, retracted: Retractions, first: int, last: int) -> bool:
        """Whether all that it was made from, for the events in a range, is still as it was."""
        is_briefing_sound = not any(retracted.touch(position, position) for position in self.briefed)
        return self.left_out == retracted.within(first, last) and is_briefing_sound

    def said_upto(self, position: int) -> Digest:
        """Without what the user said after a position."""
        turns = [turn for turn in self.turns if turn.position <= position]
        passages = [one for one in self.passages if one.position <= position]
        return dataclasses.replace(self, turns=turns, passages=passages)

    def absorb(self, other: Digest) -> None:
        """Add a stretch that follows this one."""
        self.passages += self._answering(other.passages[:1]) + other.passages[1:]
        self.closing = other.closing
        self.events += other.events
        self.spoken += other.spoken
        self.counted += other.counted
        self.uncounted = self.uncounted + other.uncounted
        self.number = max(self.number, other.number)
        self.left_out = self.left_out + other.left_out
        merge(self.instructions, other.instructions, max)
        self.last_user = max(self.last_user, other.last_user)
        self.is_outdated |= other.is_outdated
        self.turns = followed_by(self.turns, other.turns)
        self.deeds += other.deeds
        self.claims += other.claims
        self.briefed |= other.briefed
        merge(self.usual, other.usual, int.__add__)
        self.todos = self.todos.then(other.todos)
        merge(self.places, other.places, max)
        merge(self.files, other.files, FileUse.plus)
        merge(self.commands, other.commands, Command.plus)

    def grow(self, other: Digest) -> None:
        """The same, within a bounded size."""
        other.count()
        self.absorb(other)
        if len(self.passages) + len(self.commands) + len(self.turns) + len(self.claims) > _ENTRIES:
            self.trim("session")

    def _answering(self, opening: list[Passage]) -> list[Passage]:
        return [
            replace(one, lead=one.lead or answered_by(one.text, self.closing))
            if one.speaker == USER and one.number == self.number + 1
            else one
            for one in opening
        ]

    def pool(self) -> list[Passage]:
        return without_repeats(self.passages)

    def standing(self, pool: list[Passage], is_brief: bool = False) -> Standing:
        return Standing(pool, self.number, self.turns, self.deeds, self.usual, self.narration, is_brief)

    def best(self, tokens: int) -> list[Passage]:
        """The best passages in about that many tokens, the best first."""
        pool = self.pool()
        return _best_of(pool, self.standing(pool), tokens)

    def trim(self, tier: str) -> None:
        """Drop what matters least, so that a digest's size does not grow with what it covers."""
        standing = self.standing(pool := self.pool())
        pool = self.passages = [passage for passage in pool if not standing.is_routine(passage)]
        if sum(rough_tokens(passage.text) for passage in pool) > PASSAGE_TOKENS[tier]:
            rules = sorted(_users_rules(pool), key=lambda rule: rule.rule)[-_RULES:]
            opening = [one for one in pool[:1] if one.speaker == USER]  # it may answer the digest before this one
            kept = {one.key: one for one in (*_best_of(pool, standing, PASSAGE_TOKENS[tier]), *rules, *opening)}
            self.passages = [kept[key] for key in sorted(kept)]
        self.turns, self.deeds = fewer_turns(self.turns), fewer_deeds(self.deeds, _DEEDS)
        self.claims = fewer_claims(self.claims, _CLAIM_TOKENS)
        self.usual = self.usual.most_usual()
        self.files = _best(self.files, _FILES, lambda use: use.number + 1000 * (use.changes > 0))
        failed = {key: command for key, command in self.commands.items() if command.failed_at}
        failed = _best(failed, _FAILURES, lambda one: one.failed_at)
        # A later pass must outlast the trim to meet its failure: the latest like it, and commands before other calls.
        starts, passes = {one.start for one in failed.values()}, sorted(self.commands.items(), key=_passed_at)
        mending = {one.start: (key, one) for key, one in passes if one.passed_at and one.start in starts}
        self.commands = (
            _best(self.commands, _COMMANDS, lambda one: one.position)
            | _best(
                self.commands,
                _COMMANDS,
                lambda one: (one.kind == "test", one.kind == "run", one.times > 1, one.position),
            )
            | failed
            | dict(mending.values())
        )


def _users_rules(pool: list[Passage]) -> list[Passage]:
    return [passage for passage in pool if passage.speaker == USER and passage.rule >= RULE]


def _passed_at(item: tuple[str, Command]) -> int:
    return item[1].passed_at


def _best_of(pool: list[Passage], standing: Standing, tokens: int) -> list[Passage]:
    selection = Selection(pool, standing)
    selection.take(tokens)
    return selection.chosen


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


def digest_of(events: Sequence[Event], steps: Iterable[Step]) -> Digest:
    """All that the events hold. `steps` are those events, read."""
    digest = Digest(len(events), number=events[-1].number if events else 0, uncounted=list(events))
    for step in steps:
        digest.passages += step.passages
        digest.deeds += step.deeds
        digest.spoken += sum(rough_tokens(one.text) for one in step.passages if one.speaker == AGENT)
        digest.usual.learn(step.passages)
        digest.turns = followed_by(digest.turns, step.turns)
        digest.closing = step.closing
        for todos in step.todos:
            digest.todos = digest.todos.then(todos)
        for event in step.group.events:
            _add_event(digest, event)
        for result in step.group.orphans:
            _add_seen(digest, step.group.events[0], result.text, bool(result.is_error), f"result of call {result.id}: ")
        for pair, action, deed in zip(step.group.pairs, step.actions, step.deeds, strict=True):
            _add_call(digest, pair, action, deed)
    return digest


def _add_event(digest: Digest, event: Event) -> None:
    meta = event.meta or {}
    for place in ("folder", "branch"):
        if isinstance(meta.get(place), str):
            _set_place(digest, place, event, well_formed(meta[place]))
    if event.role == "system":
        digest.instructions[event.parsed.instructs] = event.position
    elif event.role == "observation":
        _add_seen(digest, event, event.text, event.is_error)
    elif event.role == "user":
        digest.last_user = event.position


def _set_place(digest: Digest, place: str, event: Event, name: str) -> None:
    merge(digest.places, {place: (event.position, one_line(name, 200))}, max)


def _set_branch(digest: Digest, caller: Event, action: Action, output: str) -> None:
    """The branch that git last reported. After a switch that it did not report, the branch is unknown."""
    if reported := _BRANCH.findall(output[:4000]):
        _set_place(digest, "branch", caller, "".join(reported[-1]))
    elif _SWITCH.search(action.identity):
        _set_place(digest, "branch", caller, "")


def _add_command(digest: Digest, identity: str, command: Command) -> None:
    merge(digest.commands, {f"{zlib.crc32(identity.encode(errors='replace')):x}": command}, Command.plus)


def _add_seen(digest: Digest, event: Event, text: str, failed: bool, prefix: str = "") -> None:
    label = one_line(prefix + readable(text[:4000]), 120)
    failure = (event.position, failure_line(text)) if failed else (0, "")
    _add_command(digest, label, Command("seen", label, 1, event.position, *failure))


def _add_call(digest: Digest, pair: Pair, action: Action, deed: Deed) -> None:
    failed, error = deed.failed, deed.outcome if deed.fields else ""
    caller, output = pair.caller, pair.result.text if pair.result else ""
    if failed and (reply := reply_in(pair)) and reply.is_refusal:
        return
    command = Command("test" if action.is_test else action.kind, action.label, 1, caller.position)
    if pair.answer and failed and not _found_nothing(action, output):
        command = replace(command, failed_at=pair.answer.position, error=error or failure_line(output))
    elif pair.answer and not failed and not still_running(output):
        command = replace(command, passed_at=pair.answer.position)
    _add_command(digest, action.identity, command)
    if action.folder and not failed:
        _set_place(digest, "folder", caller, action.folder)
    if action.kind == "run" and "git " in action.identity:
        _set_branch(digest, caller, action, output)
    # A command that fails may have written its files first; an edit that fails has not.
    changed = action.changed if action.kind == "run" or not failed else ()
    for paths, reads, changes in ((() if failed else action.read, 1, 0), (changed, 0, 1)):
        merge(digest.files, dict.fromkeys(paths, FileUse(reads, changes, caller.position, caller.number)), FileUse.plus)


def _found_nothing(action: Action, output: str) -> bool:
    """grep and its like exit with 1 when nothing matches."""
    return action.kind == "look" and not action.read and not _COULD_NOT_LOOK.search(output[:2000])
