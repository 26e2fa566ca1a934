"""Records of any table by position. Callers never learn whether one is hot or sealed."""

import bisect
import functools
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from memstore.errors import Corrupt, NotFound
from memstore.model.records import Fold, Measure, Note, Record, Summary
from memstore.model.refs import GROUP_TIER, parse_ref
from memstore.model.scopes import Scope
from memstore.storage.queries.base import END, PAGE, Writes, marks
from memstore.storage.queries.manifest import ManifestReads
from memstore.storage.queries.sessions import SessionReads
from memstore.storage.rows import Row, from_hot_row, to_hot_row, with_checksums
from memstore.storage.segments import Segment, Span
from memstore.storage.tables import EVENTS, FOLDS, LOG_TABLES, MEASURES, NOTES, SUMMARIES, Table

R = TypeVar("R", Note, Fold, Measure)

_INSERTS = {t.name: f"insert into {t.name} values {marks(t.hot_columns)}" for t in LOG_TABLES}

# Each query gives the position and size of the rows that can be sealed, given the start of today.
_SEALABLE = {
    EVENTS.name: """
        select e.position, length(message) + coalesce(length(meta), 0)
        from (select session, max(position) as upto from counts where ts < ? group by session) done
        join events e on e.session = done.session and e.position <= done.upto order by e.session, e.position""",
    SUMMARIES.name: """
        select position, length(text) + length(digest) from summaries where end_ts < ? order by session, position""",
    FOLDS.name: """
        select position, length(body) from folds f where ts < ? and position <
        (select max(position) from fold_index i where i.session = f.session and i.settings = f.settings)
        order by session, position""",
    MEASURES.name: "select position, length(data) from measures where ts < ? order by session, position",
}


@functools.cache
def select_from(table: Table) -> str:
    """The start of a query for a table's hot records, which it calls `r`, each with its checksum."""
    columns = ", ".join(f"r.{column.name}" for column in table.columns)
    if table is EVENTS:
        columns += ", (select tokens from counts c where c.position = r.position)"
    if table is NOTES:
        columns += ", (select min(position) from notes c where c.closes = r.position and c.scope = r.scope)"
    return f"select {columns}, r.checksum from {table.name} r"


def _within(positions: list[int], span: Span) -> list[int]:
    return positions[bisect.bisect_left(positions, span.first) : bisect.bisect_right(positions, span.last)]


def _rows_at(positions: list[int], span: Span, wanted: list[int]) -> Iterator[int]:
    for position in wanted:
        row = bisect.bisect_left(positions, position, span.row_start, span.row_start + span.row_count)
        if positions[row] == position:
            yield row


class RecordReads(ManifestReads, SessionReads):
    def get(self, ref: str) -> Record:
        letter, position = parse_ref(ref)
        table = EVENTS if letter == "e" else NOTES if letter in "pn" else SUMMARIES
        found: list[Record] = self.records(table, [position])
        if not found or found[0].ref != ref:
            raise NotFound(f"there is no record {ref}")
        return found[0]

    def sources(self, summary: Summary) -> list[Any]:
        session = None if summary.tier == GROUP_TIER else summary.session
        return self.records(EVENTS if summary.tier == "chunk" else SUMMARIES, summary.sources, session)

    def records(
        self, table: Table, positions: Sequence[int], session: str | None = None, owners: Collection[str] = ()
    ) -> list[Any]:
        """The records that exist at these positions, in the order given.

        It is faster to name the `session` that has or inherits them, or else the `owners` that wrote them.
        """
        found: dict[int, Any] = {}
        for start in range(0, len(positions), PAGE):
            page = positions[start : start + PAGE]
            found |= {record.position: record for record in self._hot(table, f"where position in {marks(page)}", *page)}
        missing = sorted(set(positions) - found.keys())
        if missing and table is not NOTES:
            owners = owners if session is None or self._inherited(session) else [session]
            found |= self._sealed(table, missing, [*owners] if len(owners) <= PAGE else [])
        records = [found[position] for position in positions if position in found]
        return self._as_inherited(records) if table is NOTES else records

    def _as_inherited(self, notes: list[Note]) -> list[Note]:
        """A fork closes an inherited note for itself alone, and does not see what its parent closed later."""
        inherited = {Scope.session(name) for name, _ in self._inherited(self._followed)}
        if self._followed is None or not any(note.scope in inherited for note in notes):
            return notes
        query = "select closes, position from notes where scope = ? and position <= ? and closes is not null"
        stretches = self.scope_stretches(Scope.session(self._followed))
        closers = dict(row for stretch in stretches for row in self._rows(query, *stretch))
        return [replace(one, closed_by=closers.get(one.position)) if one.scope in inherited else one for one in notes]

    def _sealed(self, table: Table, positions: list[int], owners: list[str]) -> dict[int, Any]:
        found, damage = dict[int, Any](), None
        for segment, spans in self._spans(table, owners, positions).items():
            wanted = [(span, some) for span in spans if (some := _within(positions, span))]
            try:
                if wanted:
                    file = self._segments.open_partly(segment)
                    damage = next(filter(None, (file.damage_to(span) for span, _ in wanted)), damage)
                    wanted = [(span, some) for span, some in wanted if not file.damage_to(span)]
                    rows = [row for span, some in wanted for row in _rows_at(file.positions, span, some)]
                    found |= {record.position: record for record in file.records(rows)}
            except Corrupt as error:
                damage = error  # the ranges of segments overlap, so a sound one may hold the record
        if len(found) < len(positions):
            if damage:
                raise damage
            if not owners:
                self._check_placed(table, positions[0], positions[-1])
        return found

    def positions(self, table: Table, sessions: Container[str]) -> set[int]:
        """The position of each record of these sessions."""
        found = {at for at, session in self._rows(f"select position, session from {table.name}") if session in sessions}
        for segment in self.segments(table):
            for span in self.spans(segment):
                if span.session in sessions:
                    positions = self._segments.open_span(segment, span).positions
                    found.update(positions[span.row_start : span.row_start + span.row_count])
        return found

    def sealed(self, segment: Segment) -> list[Any]:
        return self._segments.open(segment).records(range(segment.row_count))

    def _hot(self, table: Table, clause: str, *parameters: object) -> list[Any]:
        return [from_hot_row(table, row) for row in self._rows(f"{select_from(table)} {clause}", *parameters)]

    def hot_records(self, table: Table, after: int = 0, limit: int = END) -> list[Any]:
        """The first of a table's records after a position that are not sealed."""
        return self._hot(table, "where position > ? order by position limit ?", after, limit)

    def hot_positions(self, table: Table, upto: int = END) -> list[int]:
        return self._column(f"select position from {table.name} where position <= ? order by position", upto)

    def hot_count(self, table: Table, upto: int) -> int:
        return int(self._value(f"select count(*) from {table.name} where position <= ?", upto))

    def hot_rows(self, table: Table) -> list[Row]:
        """The rows as they are stored, but with no fold's body, which is large."""
        columns = ("''" if column.name == "body" else column.name for column in table.columns)
        return self._rows(f"select {', '.join(columns)} from {table.name}")

    def sealable(self, table: Table, before: int) -> list[tuple[int, int]]:
        """The position and size of each hot row that is older than a time and is done with, by session."""
        return self._rows(_SEALABLE[table.name], before)


class RecordWrites(RecordReads, Writes):
    def _insert(self, table: Table, rows: Sequence[Row]) -> None:
        self._run_each(_INSERTS[table.name], [with_checksums(table, row) for row in rows])

    def _rewrite(self, table: Table, record: Any) -> None:
        self._delete_at(table.name, [record.position])
        self._insert(table, [to_hot_row(table, record)])

    def append(self, table: Table, record: R) -> R:
        record = replace(record, position=self._take_positions(1)[0])
        self._insert(table, [to_hot_row(table, record)])
        return record

    def drop_hot(self, table: Table, positions: Collection[int]) -> None:
        for name in (table.name, "counts") if table is EVENTS else (table.name,):
            self._delete_at(name, positions)
