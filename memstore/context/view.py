"""What a process holds of each live session, in one cache that is bounded in bytes.

All of it can be read again from the log, so anything may be evicted between two uses.
"""

import bisect
import heapq
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from operator import attrgetter, itemgetter
from typing import Any, Protocol, Self, TypeVar

from cachetools import LRUCache

from memstore.background import on_fork
from memstore.context.active_notes import ActiveNotes
from memstore.context.past import PastReader
from memstore.errors import BudgetTooSmall, InvalidInput, MemstoreError
from memstore.model.records import Event
from memstore.model.retractions import Change
from memstore.model.scopes import scopes_of
from memstore.storage.log import Log
from memstore.storage.reader import END, Reader, SessionRow
from memstore.visibility import group_of

MOST_BYTES = 512 * 2**20
_LATEST_KEPT = 16  # events, so that the parts read and parse each new one once between them
_PAGE = 64

position_of = attrgetter("position")


class Part(Protocol):
    """Something that a feature has worked out from a session, and keeps up to date by itself."""

    def estimate_bytes(self) -> int:
        """Within a factor of about two. It is asked after every use, so it must be quick."""


P = TypeVar("P", bound=Part)


class SessionMoved(MemstoreError):
    """The session has an event or a retraction after the position that a context was asked for."""


class View:
    """One session as of the last `refresh`, with the parts that features keep of it. Get one from `Views.hold`.

    A view that is made directly is its maker's alone, and keeps its parts for as long as it lives.
    """

    def __init__(self, session: str, group: str | None, zone: tzinfo, cache: "Views | None" = None) -> None:
        self.session, self._zone, self._cache = session, zone, cache
        self.group = self.named_group = group  # the caller's word for it holds until the session exists
        self.row: SessionRow | None = None
        self.is_named = True  # else it may hold several people's conversations, and gets nothing of its own but events
        self.position = 0  # all that the session's contexts draw on has committed up to here
        self._end, self._last_note = END, END
        self.generation = -1
        self.lock = threading.RLock()
        self.is_held = False
        self._basis: object = None  # what all that is held takes for granted
        self._parts: dict[Hashable, Any] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._epoch = object()  # in the key of each cached part, so that a new one disowns them all
        self._parts.clear()
        self._latest: list[Event] = []  # every event after `_latest_after`, up to `_latest_upto`
        self._latest_after = self._latest_upto = 0

    @contextmanager
    def read(self, log: Log) -> Iterator[Reader]:
        """A new snapshot, with the view brought up to date."""
        with log.read() as reader:
            yield self.refresh(reader)

    @contextmanager
    def stopped_at(self, position: int) -> Iterator[Self]:
        """Show the session as it was then. No part may have read further."""
        before, self.position, self._end = self._end, position, position
        try:
            yield self
        finally:
            self._end = before

    def refresh(self, reader: Reader) -> Reader:
        """Move on to a snapshot, and return its reader with what the session inherits. A forget drops every part.

        Raises `InvalidInput` if the caller named a wrong group. The reader may be a writer that has not written yet.
        """
        self.row, generation, watermark, self._last_note = reader.reach(self.session, self.named_group)
        self.group = self.row.group_name if self.row else self.named_group
        if self.named_group not in (None, self.group):
            group_of(reader, self.session, self.named_group)  # raises
        forked_at = self.row.forked_at if self.row else None
        self.is_named = not (self.row and self.row.is_unnamed)
        if self._basis != (basis := (generation, self.group, forked_at)):
            self._basis, self.generation = basis, generation
            self._start_afresh()
            if self._cache:
                self._cache.note_generation(generation)
        self.position = min(self._end, watermark)
        return reader if forked_at is None else reader.inheriting(self.session)

    def is_void(self, reader: Reader) -> bool:
        """Whether anything has been forgotten since the last `refresh`, so that nothing made from it may be stored."""
        return reader.generation() != self.generation

    def part(self, key: Hashable, make: Callable[[], P]) -> P:
        """The part that is kept under a key, or a new one. Ask again after each `refresh`."""
        if key not in self._parts:
            kept = self._cache.take((self._epoch, key)) if self._cache else None
            self._parts[key] = make() if kept is None else kept
        found: P = self._parts[key]
        return found

    def drop(self, key: Hashable) -> None:
        """Discard a part that is in use."""
        self._parts.pop(key, None)

    def notes(self, reader: Reader, confined: bool = False) -> ActiveNotes:
        """The pins, notes and retractions that stand."""
        scopes = scopes_of(self.session, self.group)
        active = self.part((ActiveNotes, confined, self.is_named), lambda: ActiveNotes(scopes, confined, self.is_named))
        if active.upto >= self._last_note:
            active.upto = self.position
        return active if active.upto == self.position else active.advance(reader, self.position)

    @property
    def past(self) -> PastReader:
        """What has been read of the session's summaries."""
        return self.part(PastReader, lambda: PastReader(self.session, self._zone))

    @property
    def last_event(self) -> int:
        """No event of the session, its own or inherited, lies after this position."""
        return min(self.position, max(self.row.last_event, self.row.forked_at or 0)) if self.row else 0

    def events(self, reader: Reader, after: int, limit: int) -> list[Event]:
        """The first `limit` events after a position, retracted ones too."""
        if after >= self.last_event:
            return []
        if not self._latest_after <= after <= self._latest_upto:
            self._latest, self._latest_after, self._latest_upto = [], after, after
        found = self._latest[bisect.bisect_right(self._latest, after, key=position_of) :]
        if (wanted := limit - len(found)) > 0 and self._latest_upto < self.last_event:
            if self._latest:
                new = reader.events_following(self._latest[-1], self.session, self.position, wanted)
            else:
                new = reader.events(self.session, self._latest_upto, self.position, wanted)
            found += new
            self._latest += new
            self._latest_upto = new[-1].position if len(new) == wanted else self.position
        if len(self._latest) > _LATEST_KEPT:
            self._latest_after = self._latest[-_LATEST_KEPT - 1].position
            del self._latest[:-_LATEST_KEPT]
        return found[:limit]

    def scan(self, reader: Reader, after: int) -> Iterator[Event]:
        """Every event after a position, read a page at a time."""
        while page := self.events(reader, after, _PAGE):
            yield from page
            after = page[-1].position

    def records(self, reader: Reader, after: int) -> Iterator[Event | Change]:
        """The events, retractions and restorations after a position, in log order."""
        changes = self.notes(reader).retracted.changes
        new = changes[bisect.bisect_right(changes, after, key=position_of) :]
        return heapq.merge(self.scan(reader, after), new, key=position_of) if new else self.scan(reader, after)

    def release(self, keeps_parts: bool) -> list[tuple[Hashable, Part]]:
        """Give up the parts in use, each under its key in the cache."""
        parts: list[tuple[Hashable, Part]] = [((self._epoch, key), part) for key, part in self._parts.items()]
        self._parts.clear()
        if not keeps_parts:
            self._latest, self._latest_after, self._latest_upto = [], 0, 0
        return parts if keeps_parts else []

    def estimate_bytes(self) -> int:
        return 2000 + sum(map(event_bytes, self._latest))


def event_bytes(event: Event) -> int:
    """Once it is parsed."""
    return 1500 + 2 * len(event.message_json)


class Views:
    """The cache. A view and each of its parts age separately, so a part that is seldom used goes first."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone, self._most_past_bytes = zone, 0
        self._reset()
        on_fork(self, in_child=Views._reset)  # another thread may have held any of the locks

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._kept = LRUCache[Hashable, tuple[Part, int]](MOST_BYTES, itemgetter(1))
        self._pasts = LRUCache[Hashable, tuple[Part, int]](self._most_past_bytes, itemgetter(1))
        self._views = weakref.WeakValueDictionary[str, View]()  # one that is evicted while held stays the only one
        self._generation = 0

    def keep_pasts_within(self, most_bytes: int) -> None:
        """Give what folds have read of the past, which is the largest part and the least used, a bound of its own."""
        with self._lock:
            self._most_past_bytes, self._pasts = most_bytes, LRUCache(most_bytes, itemgetter(1))

    @contextmanager
    def hold(self, session: str, group: str | None = None) -> Iterator[View]:
        """The session's view, for one thread at a time. Open snapshots inside it, with `View.read`.

        A failure drops the parts that were in use, since it may have left them half changed.
        """
        with self._lock:
            if (view := self._views.get(session)) is None:
                view = self._views[session] = View(session, group, self._zone, self)
        with view.lock:
            if view.is_held:  # by this very thread, which a signal handler or a tokenizer has interrupted
                yield View(session, group, self._zone)
                return
            is_sound = False
            try:
                view.is_held, view.named_group = True, group
                yield view
                is_sound = True
            except (BudgetTooSmall, InvalidInput, SessionMoved):
                is_sound = True
                raise
            finally:
                parts, view.is_held = view.release(is_sound), False
                self._keep([*parts, (session, view)])

    def take(self, key: Hashable) -> Part | None:
        with self._lock:
            return (self._pasts if key in self._pasts else self._kept).pop(key, (None, 0))[0]

    def note_generation(self, generation: int) -> None:
        """After a forget, nothing that is kept is of any use."""
        with self._lock:
            if generation > self._generation:
                self._generation = generation
                self.clear()

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._pasts.clear()

    def _keep(self, parts: list[tuple[Hashable, Part]]) -> None:
        sized = [(key, part, part.estimate_bytes()) for key, part in parts]
        with self._lock:
            for key, part, size in sized:
                cache = self._pasts if self._most_past_bytes and isinstance(part, PastReader) else self._kept
                cache[key] = part, min(size, int(cache.maxsize))
