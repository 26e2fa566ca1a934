"""Appending records in one transaction, and keeping the working set in step with them."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from memstore.errors import InvalidInput
from memstore.model.records import EXTRACTIVE, Event, Fold, Measure, Note, Summary
from memstore.storage.reader import Listing, Reader, marks
from memstore.storage.rows import Row, to_hot_row
from memstore.storage.segments import Segment, Span
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, NOTES, SUMMARIES, Table

R = TypeVar("R", Note, Fold, Measure)


class NewEvent(NamedTuple):
    """An event that has passed the checks. All but `key` are columns."""

    key: str | None
    ts: int
    message: str
    meta: str | None = None
    error_flag: bool | None = None
    origin: str | None = None


def fingerprint(*parts: object) -> bytes:
    import hashlib  # it loads OpenSSL, which would slow every start

    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).digest()


def identity_of(note: Note) -> bytes:
    return fingerprint(note.scope, note.type, (note.kind, note.text, note.reason) if note.key is None else note.key)


class Writer(Reader):
    """Also reads, and sees its own writes."""

    def run(self, sql: str, *parameters: object) -> None:
        self._transaction.execute(sql, parameters)

    def run_each(self, sql: str, rows: Sequence[Row]) -> None:
        self._transaction.executemany(sql, rows)

    def bump(self, counter: str, by: int = 1) -> int:
        self.run("update counters set value = value + ? where name = ?", by, counter)
        return self.counter(counter)

    def take_positions(self, count: int) -> Sequence[int]:
        """New positions, in ascending order. In a shared store they need not be consecutive."""
        last = self.bump("position", count)
        return range(last - count + 1, last + 1)

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        self.run_each(f"insert into {table.name} values {marks(table.columns)}", rows)

    def append(self, table: Table, record: R) -> R:
        record = replace(record, position=self.take_positions(1)[0])
        self.insert(table, [to_hot_row(table, record)])
        return record

    def open_session(self, name: str, group: str | None, meta: str | None) -> str | None:
        """Create the session if it is new, and return its group. A session joins at most one group."""
        found = self.rows("select group_name, meta from sessions where name = ?", name)
        if not found:
            self.run("insert into sessions (name, group_name, meta) values (?, ?, ?)", name, group, meta)
            return group
        joined: str | None = found[0][0]
        if group is not None and joined != group:
            where = "has no group" if joined is None else f"is in the group {joined!r}"
            raise InvalidInput(f"the session {name!r} {where}; a group is fixed at the session's first write")
        if meta is not None and meta != found[0][1]:
            self.run("update sessions set meta = ? where name = ?", meta, name)
        return joined

    def append_to(
        self, session: str, group: str | None, meta: str | None, events: Sequence[NewEvent], now: int
    ) -> tuple[list[int], int]:
        """`open_session` and `append_events`, except that a late retry does not bring back a forgotten name."""
        keys = (event.key is not None and self.key_position(fingerprint(session, event.key)) for event in events)
        if not all(keys) or self.session(session):
            self.open_session(session, group, meta)
        return self.append_events(session, events, now)

    def append_events(self, session: str, events: Sequence[NewEvent], now: int) -> tuple[list[int], int]:
        """Return each event's position, and how many were new. A key seen before gives its first position."""
        # An event with no key goes by its index, so it repeats no other.
        names = [index if event.key is None else fingerprint(session, event.key) for index, event in enumerate(events)]
        placed: dict[Any, int] = self.key_positions([name for name in names if isinstance(name, bytes)])
        new: dict[int | bytes, NewEvent] = {}
        for name, event in zip(names, events, strict=True):
            if name not in placed:
                new.setdefault(name, event)
        if new:
            positions = self.take_positions(len(new))
            placed.update(zip(new, positions, strict=True))
            if keys := [(name, placed[name]) for name in new if isinstance(name, bytes)]:
                self.run_each("insert into keys values (?, ?)", keys)
            self._insert_events(session, positions, new.values(), now)
        return [placed[name] for name in names], len(new)

    def _insert_events(self, session: str, positions: Sequence[int], events: Iterable[NewEvent], now: int) -> None:
        ((logged, start, end),) = self.rows("select logged, start_ts, end_ts from sessions where name = ?", session)
        rows = [
            (position, session, event.ts, number, *event[2:])
            for number, (position, event) in enumerate(zip(positions, events, strict=True), logged + 1)
        ]
        self.insert(EVENTS, rows)
        times = [row[2] for row in rows] + ([] if start is None else [start, end])
        self.run(
            "update sessions set events = events + ?1, logged = logged + ?1, last_event = ?2, written = ?3,"
            " start_ts = ?4, end_ts = ?5 where name = ?6",
            *(len(rows), positions[-1], now, min(times), max(times), session),
        )

    def claim_key(self, hashed: bytes, position: int) -> int | None:
        """Give the key to `position`, or return the position that already has it."""
        known = self.key_position(hashed)
        if known is None:
            self.run("insert into keys values (?, ?)", hashed, position)
        return known

    def append_note(self, note: Note) -> Note:
        """Append a note that supersedes the one with its key. If the same content stands, return that instead."""
        content, identity = (note.kind, note.text, note.reason), identity_of(note)
        for old in self.hot(NOTES, "where position = (select position from standing where identity = ?)", identity):
            if (old.kind, old.text, old.reason) == content and note.type != "seam":
                if note.type == "pin" and note.session != old.session:
                    # So that the pin outlasts a forget of the session that happened to share it first.
                    self.append_note(replace(note, type="claim", key=fingerprint(note.session, note.text).hex()))
                return old  # type: ignore[no-any-return]
            note = replace(note, closes=old.position)
        note = self.append_closing(note)
        self.run("insert into standing values (?, ?)", identity, note.position)
        return note

    def append_closing(self, note: Note) -> Note:
        self.run("delete from standing where position = ?", note.closes)
        return self.append(NOTES, note)

    def append_measure(
        self, session: str | None, now: int, kind: str, data: dict[str, Any], key: bytes | None = None
    ) -> None:
        """Append a measure, unless a record has its key."""
        if key is None or self.key_position(key) is None:
            measure = self.append(MEASURES, Measure(0, session, now, kind, json.dumps(data)))
            if key is not None:
                self.claim_key(key, measure.position)

    def append_fold(self, fold: Fold) -> Fold:
        fold = self.append(FOLDS, fold)
        self.run("insert into fold_index values (?, ?, ?)", fold.session, fold.settings, fold.position)
        return fold

    def append_summaries(self, drafts: Sequence[Summary]) -> list[Summary]:
        """Append summaries that all become current at once.

        A draft has a negative position, by which later drafts name it as a source.
        """
        positions = self.take_positions(len(drafts))
        placed, last = dict(zip((draft.position for draft in drafts), positions, strict=True)), positions[-1]
        self.run("update sessions set tiers = ? where name = ?", last, drafts[0].session)
        summaries = []
        for draft in drafts:
            summary = replace(
                draft, position=placed[draft.position], sources=tuple(placed.get(s, s) for s in draft.sources)
            )
            summaries.append(summary)
            self.insert(SUMMARIES, [to_hot_row(SUMMARIES, summary)])
            covered = self.value("select covered from catalog where position = ?", summary.replaces)
            self.run("update catalog set until = ?, tries = null where position = ?", last, summary.replaces)
            row = (*listing_of(summary), last, None, covered, 0 if summary.summarizer == EXTRACTIVE else None)
            self.run(f"insert into catalog values {marks(row)}", *row)
            if summary.tier != "chunk":
                query = "update catalog set covered = ? where position = ? and covered is null"
                self.run_each(query, [(last, source) for source in summary.sources])
        return summaries

    def mark_chunked(self, session: str, events: Sequence[Event]) -> None:
        self.run("update sessions set chunked = ? where name = ?", events[-1].position, session)
        # After a repair, events that are already sealed are chunked again.
        query = "insert into counts select position, session, ts, ? from events where position = ?"
        self.run_each(query, [(event.tokens, event.position) for event in events])

    def mark_stale(self, session: str, tier: str, period: int, due: int) -> None:
        query = """insert into stale values (?, ?, ?, ?)
            on conflict (session, tier, period) do update set due = excluded.due where excluded.due < stale.due"""
        self.run(query, session, tier, period, due)

    def mark_built(self, summary: Summary) -> None:
        query = "delete from stale where session = ? and tier = ? and period = ?"
        self.run(query, summary.session, summary.tier, summary.period)

    def add_segment(self, segment: Segment, spans: Sequence[Span]) -> None:
        self.run(f"insert into segments ({', '.join(Segment._fields)}) values {marks(segment)}", *segment)
        self.run_each(
            f"insert into spans (table_name, segment, {', '.join(Span._fields)}) values (?, ?, ?, ?, ?, ?, ?)",
            [(segment.table_name, segment.name, *span) for span in spans],
        )
        self.bump("manifest")

    def retire_segment(self, segment: Segment, now: int) -> None:
        self.run("update segments set retired = ? where name = ?", now, segment.name)
        self.run("delete from spans where segment = ?", segment.name)
        self.bump("manifest")

    def drop_hot(self, table: Table, positions: Collection[int]) -> None:
        for name in (table.name, "counts") if table is EVENTS else (table.name,):
            self.delete_at(name, positions)

    def delete_at(self, table_name: str, positions: Collection[int]) -> None:
        self.run_each(f"delete from {table_name} where position = ?", [(position,) for position in positions])

    def replace_rows(self, table_name: str, rows: Iterable[Row]) -> None:
        self.run(f"delete from {table_name}")
        for row in rows:
            self.run(f"insert into {table_name} values {marks(row)}", *row)

    def resume_after(self, position: int) -> None:
        """Carry on from the end of a log whose rows were copied here."""
        self.run("delete from counters where name = 'position'")
        self.run("insert into counters values ('position', ?)", position)


def listing_of(summary: Summary) -> Listing:
    return Listing(
        *(summary.position, summary.session, summary.tier, summary.period, summary.start_micros, summary.end_micros),
        *(summary.first_event, summary.last_event, summary.events),
    )
