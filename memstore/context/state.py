"""A session's working state, as data."""

from collections import deque
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from memstore.context.active_notes import ActiveNotes
from memstore.context.view import View, event_bytes
from memstore.model.calls import group_calls
from memstore.model.records import Event, Note
from memstore.model.text import one_line
from memstore.model.times import from_micros
from memstore.reading.digest import Digest
from memstore.reading.requests import ASKS
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS

_TITLE = 80  # characters
_CALLS_WITHIN = 500  # events; a call that is older will never be answered


@dataclass(frozen=True)
class Said:
    ref: str
    ts: datetime
    text: str


@dataclass(frozen=True)
class FileState:
    ref: str  # the last change, else the last read
    path: str
    reads: int
    changes: int


@dataclass(frozen=True)
class Failure:
    ref: str
    command: str
    error: str
    passed_ref: str | None  # set if it passed later


@dataclass(frozen=True)
class OpenCall:
    ref: str
    id: str
    tool: str
    arguments: str


@dataclass(frozen=True)
class State:
    """Where the work stands. In a long session, the oldest rules, files and failures drop out."""

    phase: str | None  # the label of the last seam
    first_task: Said | None
    task: Said | None
    pins: tuple[Note, ...]
    proposals: tuple[Note, ...]
    notes: tuple[Note, ...]
    artifacts: tuple[Note, ...]  # without their content
    rules: tuple[Said, ...]
    files: tuple[FileState, ...]
    failures: tuple[Failure, ...]
    unanswered: tuple[OpenCall, ...]
    title: str = ""  # what the first request is about, in a line
    answer: Said | None = None  # the reply to `task`; None while that is open
    amendments: tuple[Said, ...] = ()  # what else the user said while it was open


class _LatestEvents(deque[Event]):
    """A part of the view, in which calls are looked for that have no result."""

    def advance(self, reader: Reader, view: View) -> Self:
        new = view.events(reader, self[-1].position, _CALLS_WITHIN) if self else None
        if new is None or len(new) == _CALLS_WITHIN:
            self.clear()
            new = reader.last_events(view.session, 0, view.position, _CALLS_WITHIN)
        self.extend(new)
        return self

    def estimate_bytes(self) -> int:
        return sum(map(event_bytes, self))


def read_state(reader: Reader, view: View, confined: bool) -> State:
    active = view.notes(reader, confined)
    return _state(reader, view, active, view.past.read(reader, active).digest)


def whole_state(log: Log, session: str, group: str | None, upto: int, confined: bool = False) -> State:
    """Read from every chunk, so that nothing is trimmed away."""
    with View(session, group, log.zone).stopped_at(upto) as view, view.read(log) as reader:
        active = view.notes(reader, confined)
        return _state(reader, view, active, view.past.untrimmed(reader, active))


def _state(reader: Reader, view: View, active: ActiveNotes, digest: Digest) -> State:
    progress = digest.progress
    first, task = next(iter(progress.requests), None), progress.task
    added = [turn for turn in progress.since if turn.kind == ASKS]
    turns = [*(request.asked for request in (first, task) if request), task.reply if task else None, *added]
    events = active.keep(reader.records(EVENTS, sorted({turn.position for turn in turns if turn}), view.session))
    said = {event.position: Said(event.ref, event.ts, event.parsed.content) for event in events}
    latest = view.part(_LatestEvents, lambda: _LatestEvents(maxlen=_CALLS_WITHIN)).advance(reader, view)
    groups = group_calls(active.keep(latest))
    waiting = (pair for group in groups for pair in group.pairs if pair.answer is None)
    return State(
        phase=active.seam.text if active.seam else None,
        first_task=said.get(first.asked.position) if first else None,
        task=said.get(task.asked.position) if task else None,
        pins=tuple(active.pins.values()),
        proposals=tuple(active.proposals.values()),
        notes=tuple(note for note in active.notes.values() if note.type == "note"),
        artifacts=tuple(note for note in active.notes.values() if note.type == "artifact"),
        rules=tuple(Said(f"e{rule.position}", from_micros(rule.micros), rule.text) for rule in digest.rules),
        files=tuple(
            FileState(f"e{use.position}", path, use.reads, use.changes) for path, use in sorted(digest.files.items())
        ),
        failures=_failures(digest),
        unanswered=tuple(
            OpenCall(pair.caller.ref, pair.call.id, pair.call.tool, pair.call.arguments) for pair in waiting
        ),
        title=one_line(first.asked.text.lstrip("# "), _TITLE) if first else "",
        answer=said.get(task.reply.position) if task and task.reply else None,
        amendments=tuple(said[turn.position] for turn in added if turn.position in said),
    )


def _failures(digest: Digest) -> tuple[Failure, ...]:
    failed = sorted((run for run in digest.commands.values() if run.failed_at), key=lambda run: run.failed_at)
    return tuple(
        Failure(f"e{run.failed_at}", run.label, run.error, None if run.is_failing else f"e{run.passed_at}")
        for run in failed
    )
