"""Retractions: notes that take a range of a session's events out of all that is derived, or bring it back.

The log keeps the events. Of the notes whose range holds an event, the latest decides.

An edit in the middle of a history is logged last, like any event. The retraction of the old text then cites it as a
third ref, which makes it a **stand-in**: contexts and summaries read it at the old text's position, its **slot**.
A message that must move behind an inserted one becomes the stand-in of a short event that is logged for the purpose.
"""

import bisect
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol, Self

from memstore.model.records import Event, Note, Summary
from memstore.model.refs import EventRange, parse_ref

# The kinds of a note whose type is "retraction".
RETRACTION, RESTORATION = "retraction", "restoration"


# The key of one that `retract` made. No caller's list brings its events back.
BY_OPERATOR = "operator"

_END = 2**62


class Change(NamedTuple):
    position: int
    events: EventRange
    is_out: bool
    is_operators: bool = False
    stand_in: int | None = None


class Records(Protocol):
    """The part of a reader of the log that is needed here."""

    def inheriting(self, session: str | None) -> Self: ...
    def retractions(self, session: str, after: int, upto: int) -> list[Note]: ...
    def events(self, session: str, after: int, upto: int, limit: int) -> list[Event]: ...


def retracted_by(note: Note) -> EventRange:
    """The range that the note takes out, or brings back."""
    return EventRange(*(parse_ref(ref).position for ref in note.refs[:2]))


def change_of(note: Note) -> Change:
    stand_in = parse_ref(note.refs[2]).position if note.refs[2:] else None
    return Change(note.position, retracted_by(note), note.kind != RESTORATION, note.key == BY_OPERATOR, stand_in)


class Retractions(list[EventRange]):
    """The ranges of one session that are out now, apart and in order. `changes` is how that came about.

    Whoever wants to `keep` events uses `read`, or gives `add` a reader, so that the stand-ins are loaded.
    """

    def __init__(self, notes: Iterable[Note] = (), reader: Records | None = None) -> None:
        super().__init__()
        self.changes: list[Change] = []
        self.slots: dict[int, int] = {}  # of the stand-ins, by their own positions
        self._left: dict[int, int] = {}  # the slot that a stand-in was read in until a change, by that change
        self._cited: dict[int, list[int]] = {}  # all the stand-ins that each slot has had
        # The stand-ins as they read in their slots, by the event that is there, or else the next that is not forgotten.
        self._carried: dict[int, dict[int, Event]] = {}
        for note in notes:
            self.add(note, reader)

    @classmethod
    def read(cls, reader: Records, session: str, upto: int = _END) -> Self:
        return cls(reader.retractions(session, 0, upto), reader)

    def keep(self, events: Iterable[Event]) -> Iterator[Event]:
        """The events that stand, with each stand-in in its slot and under the slot's position."""
        for event in events:
            if event.position in self._carried:
                yield from self._standing_at(event.position).values()
            if event.position not in self.slots and not self.touch(event.position, event.position):
                yield event

    def in_slot(self, position: int) -> int:
        """The position of the event that a context cites as `position`: its stand-in's, if one stands."""
        standing = [at for at in self._cited.get(position, ()) if not self.touch(at, at)]
        present = [at for at in standing if self.slots[at] == position]
        return (present or standing)[-1] if standing and self.touch(position, position) else position

    def stand_ins_of(self, first: int, last: int) -> list[int]:
        """The stand-ins that contexts cite, or have cited, by a position in a range."""
        cited = (self.in_slot(slot) for slot in self._cited if first <= slot <= last)
        return sorted({at for at in cited if not first <= at <= last})

    def carriers(self, first: int, last: int) -> list[int]:
        """The positions at which summaries read the stand-ins that were logged in a range."""
        return [at for at, carried in self._carried.items() if any(first <= own <= last for own in carried)]

    def add(self, note: Note, reader: Records | None = None) -> None:
        self.changes.append(change := change_of(note))
        if change.stand_in:
            self._left[change.position] = self.slots.get(change.stand_in, change.stand_in)
            self.slots[change.stand_in] = change.events.first
            self._cited.setdefault(change.events.first, []).append(change.stand_in)
            if reader and note.session:
                self._load(reader.inheriting(note.session), note.session, change)
        first, last = change.events
        start, end = self._reaching(first - 1), bisect.bisect_right(self, last + 1, key=lambda out: out.first)
        low, high = (min(first, self[start].first), max(last, self[end - 1].last)) if start < end else (first, last)
        left = [(low, high)] if change.is_out else [(low, first - 1), (last + 1, high)]
        self[start:end] = [EventRange(*bounds) for bounds in left if bounds[0] <= bounds[1]]

    def first_changed(self, after: int) -> int:
        """The first position that reads differently for the changes after a position. Past the log's end if none."""
        first = _END
        for change in itertools.takewhile(lambda one: one.position > after, reversed(self.changes)):
            low, high = change.events
            first = min(first, low, self._left.get(change.position, low))
            if not change.stand_in:
                first = min([first, *(slot for stand_in, slot in self.slots.items() if low <= stand_in <= high)])
        return first

    def touch(self, first: int, last: int) -> bool:
        at = self._reaching(first)
        return at < len(self) and self[at].first <= last

    def cover(self, first: int, last: int) -> bool:
        """Whether `keep` gives nothing of a range."""
        at = self._reaching(first)
        is_out = at < len(self) and self[at].first <= first and last <= self[at].last
        return is_out and not self._stand_ins_within(first, last)

    def within(self, first: int, last: int) -> list[EventRange]:
        """How `keep` changes a range: the parts that are out, what has moved away, and the stand-ins that it gains."""
        reaching = itertools.takewhile(lambda out: out.first <= last, self[self._reaching(first) :])
        parts = [EventRange(max(first, out.first), min(last, out.last)) for out in reaching]
        moved = sorted(at for at, slot in self.slots.items() if first <= at <= last and at < slot)
        return parts + [EventRange(at, at) for at in (*moved, *self._stand_ins_within(first, last))]

    def _load(self, reader: Records, session: str, change: Change) -> None:
        position, slot = change.stand_in or 0, change.events.first
        for event in reader.events(session, position - 1, position, 1):
            for carrier in reader.events(session, slot - 1, change.position, 1):
                carried = self._carried.setdefault(carrier.position, {})
                carried[position] = replace(event, position=slot, micros=carrier.micros, number=carrier.number)

    def _standing_at(self, carrier: int) -> dict[int, Event]:
        carried = sorted(self._carried[carrier].items(), key=lambda item: item[1].position)
        return {at: event for at, event in carried if self.slots[at] == event.position and not self.touch(at, at)}

    def _stand_ins_within(self, first: int, last: int) -> list[int]:
        return sorted(at for carrier in self._carried if first <= carrier <= last for at in self._standing_at(carrier))

    def _reaching(self, position: int) -> int:
        """The index of the first range that ends at or after a position."""
        return bisect.bisect_left(self, position, key=lambda out: out.last)


def briefing_of(summary: Summary) -> list[int]:
    """The positions of the earlier requests that its summariser was shown. It may repeat any of them."""
    return json.loads(summary.digest_json).get("briefed", []) if '"briefed":' in summary.digest_json else []
