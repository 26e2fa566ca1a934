"""A session's events in order. Its sealed ones all come before its hot ones."""

import bisect
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from memstore.model.records import Event, Summary
from memstore.model.refs import parse_range
from memstore.storage.queries.base import END, PAGE, fingerprint
from memstore.storage.queries.records import RecordReads, RecordWrites
from memstore.storage.queries.sessions import SessionWrites
from memstore.storage.rows import Row, event_checksum
from memstore.storage.tables import EVENTS

if TYPE_CHECKING:
    from memstore.storage.parquet import SegmentFile

_TALLY = """select logged, start_ts, end_ts, group_name, meta, (select value from counters where name = 'position')
    from sessions where name = ?"""
_INSERT = "insert into events values (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_COUNT = """update sessions set events = events + ?1, logged = logged + ?1, last_event = ?2, written = ?3,
    start_ts = ?4, end_ts = ?5 where name = ?6"""
_key_of = operator.attrgetter("key")


class NewEvent(NamedTuple):
    """An event that has passed the checks. All but `key` are columns."""

    key: str | None
    ts: int
    message: str
    meta: str | None = None
    error_flag: bool | None = None
    origin: str | None = None

    @staticmethod
    def copy_of(event: Event) -> "NewEvent":
        return NewEvent(None, event.micros, event.message_json, event.meta_json, event.error_flag, event.origin)


class EventReads(RecordReads):
    def events(self, session: str, after: int = 0, upto: int = END, limit: int = PAGE) -> list[Event]:
        """The first `limit` events in a range of positions."""
        found: list[Event] = []
        for name, last in self.stretches(session, after, upto):
            for file, rows in self._sealed_events(name, after, last, reverse=False):
                found += file.records(rows[: limit - len(found)])
                if len(found) == limit:
                    return found
            found += self._hot_events(name, after, last, "asc", limit - len(found))
            if len(found) == limit:
                break
        return found

    def events_following(self, event: Event, session: str, upto: int, limit: int) -> list[Event]:
        """As `events`. Nothing older need be looked at if the session's next event by number is hot."""
        hot = self._hot_events(session, event.position, upto, "asc", limit)
        return hot if hot and hot[0].number == event.number + 1 else self.events(session, event.position, upto, limit)

    def last_events(self, session: str, after: int, upto: int, limit: int) -> list[Event]:
        """The last `limit` events in a range of positions, in log order."""
        found: list[Event] = []
        for name, last in reversed(self.stretches(session, after, upto)):
            found = self._hot_events(name, after, last, "desc", limit - len(found))[::-1] + found
            if len(found) == limit:
                break
            for file, rows in self._sealed_events(name, after, last, reverse=True):
                found = file.records(rows[len(found) - limit :]) + found
                if len(found) == limit:
                    return found
        return found

    def scan(self, session: str, after: int = 0, upto: int = END) -> Iterator[Event]:
        while page := self.events(session, after, upto, PAGE // 4):
            yield from page
            after = page[-1].position

    def under(self, ref: str) -> list[Any]:
        """A summary's sources, or the events in a range that belong to the session of its first, or to its fork."""
        if bounds := parse_range(ref):
            session = self.get(f"e{bounds.first}").session or ""
            for last in self.records(EVENTS, [bounds.last]) if self.forks_of(session) else ():
                if dict(self.ancestors(last.session)).get(session, 0) >= bounds.first:
                    session = last.session
            return list(self.inheriting(session).scan(session, bounds.first - 1, bounds.last))
        record = self.get(ref)
        return self.sources(record) if isinstance(record, Summary) else []

    def _hot_events(self, session: str, after: int, upto: int, order: str, limit: int) -> list[Event]:
        clause = f"where session = ? and position > ? and position <= ? order by position {order} limit ?"
        return self._hot(EVENTS, clause, session, after, upto, limit)

    def _sealed_events(
        self, session: str, after: int, upto: int, reverse: bool
    ) -> Iterator[tuple["SegmentFile", range]]:
        """One span at a time, since a long session has thousands and most readers stop at the first."""
        while after < upto and (placed := self._outer_span(EVENTS, session, after, upto, last=reverse)):
            segment, span = placed
            file = self._segments.open_span(segment, span)
            positions = file.positions
            bounds = span.row_start, span.row_start + span.row_count
            yield file, range(bisect.bisect(positions, after, *bounds), bisect.bisect(positions, upto, *bounds))
            after, upto = (after, span.first - 1) if reverse else (span.last, upto)

    def first_later_than(self, session: str, scopes: Sequence[str], micros: int) -> int | None:
        """The position of the session's first event, pin or note with a later time."""
        later = [self._first_event_later_than(*stretch, micros) for stretch in self.stretches(session)]
        query = "select min(position) from notes where scope = ? and position <= ? and ts > ? and type <> 'forgetting'"
        later += [self._value(query, *one, micros) for scope in scopes for one in self.scope_stretches(scope)]
        return min(filter(None, later), default=None)

    def _first_event_later_than(self, session: str, upto: int, micros: int) -> int | None:
        query = "select min(first_event) from catalog where session = ? and tier = 'chunk' and end_ts > ?"
        row = self.session(session)
        start = self._value(query, session, micros) or (row.chunked + 1 if row else 1)
        events = self.inheriting(None).scan(session, start - 1, upto)
        return next((event.position for event in events if event.micros > micros), None)


class EventWrites(EventReads, RecordWrites, SessionWrites):
    def append_to(
        self, session: str, group: str | None, meta: str | None, events: Sequence[NewEvent], now: int
    ) -> tuple[list[int], int]:
        """`open_session` and `append_events`, except that a late retry does not bring back a forgotten name."""
        tally = self._transaction.execute(_TALLY, (session,)).fetchone()
        if tally and group in (None, tally[3]) and meta in (None, tally[4]):
            return self._append(session, events, now, tally)
        keys = (event.key is not None and self.key_position(fingerprint(session, event.key)) for event in events)
        if tally or not all(keys):
            self.open_session(session, group, meta)
        return self.append_events(session, events, now)

    def append_events(self, session: str, events: Sequence[NewEvent], now: int) -> tuple[list[int], int]:
        """Return each event's position, and how many were new. A key seen before gives its first position."""
        return self._append(session, events, now, self._transaction.execute(_TALLY, (session,)).fetchone())

    def _append(self, session: str, events: Sequence[NewEvent], now: int, tally: Row) -> tuple[list[int], int]:
        if events and not any(map(_key_of, events)):
            return list(self._insert_events(session, events, now, tally)), len(events)
        # An event with no key goes by its index, so it repeats no other.
        names = [index if event.key is None else fingerprint(session, event.key) for index, event in enumerate(events)]
        placed: dict[Any, int] = self.key_positions([name for name in names if isinstance(name, bytes)])
        new: dict[int | bytes, NewEvent] = {}
        for name, event in zip(names, events, strict=True):
            if name not in placed:
                new.setdefault(name, event)
        if new:
            placed.update(zip(new, self._insert_events(session, new.values(), now, tally), strict=True))
            self._run_each("insert into keys values (?, ?)", [(n, placed[n]) for n in new if isinstance(n, bytes)])
        return [placed[name] for name in names], len(new)

    def _insert_events(self, session: str, events: Collection[NewEvent], now: int, tally: Row) -> Sequence[int]:
        number, start, end, _, _, last_position = tally
        positions, rows = self._take_positions(len(events), last_position), []
        for position, (_, ts, message, meta, error_flag, origin) in zip(positions, events, strict=True):
            number += 1
            row = position, session, ts, number, message, meta, error_flag, origin
            rows.append((*row, event_checksum(*row)))
            if start is None or ts < start:
                start = ts
            if end is None or ts > end:
                end = ts
        self._transaction.executemany(_INSERT, rows)
        self._transaction.execute(_COUNT, (len(rows), positions[-1], now, start, end, session))
        return positions

    def start_fork(self, session: str, parent: str, forked_at: int, now: int) -> None:
        """Its events are numbered on from the last that it inherits."""
        last = self.inheriting(parent).last_events(parent, 0, forked_at, 1)
        self.set_parent(session, parent, forked_at)
        query = "update sessions set logged = ?, written = ? where name = ?"
        self._run(query, last[0].number if last else 0, now, session)

    def mark_chunked(self, session: str, tokens: dict[int, int]) -> None:
        """`tokens` has those of each event, by its position."""
        self._run("update sessions set chunked = ? where name = ?", max(tokens), session)
        # After a repair, events that are already sealed are chunked again.
        query = "insert into counts select position, session, ts, ? from events where position = ?"
        self._run_each(query, [(count, position) for position, count in tokens.items()])
