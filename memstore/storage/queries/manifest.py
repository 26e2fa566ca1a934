"""The manifest: which segments count, and where each session's rows are in them."""

from collections.abc import Iterable, Sequence
from typing import Any

from memstore.errors import Corrupt
from memstore.storage.queries.base import Reads, Writes, marks
from memstore.storage.segments import Segment, Span
from memstore.storage.tables import SEALED_TABLES, Table

_SEGMENT = ", ".join(f"g.{name}" for name in Segment._fields)
_SPAN = ", ".join(f"s.{name}" for name in Span._fields)
_SPANS = f"""select {_SPAN}, {_SEGMENT} from spans s left join segments g on g.name = s.segment
    where s.table_name = ? and s.last > ? and s.first <= ?"""
_FEW = 128  # positions, each of which can have a condition of its own


def _placed(row: Sequence[Any]) -> tuple[Segment, Span]:
    segment, span = Segment(*row[len(Span._fields) :]), Span(*row[: len(Span._fields)])
    if not segment.name:
        raise Corrupt(f"the manifest has lost a segment of the session {span.session!r}; run `memstore repair`")
    return segment, span


class ManifestReads(Reads):
    def manifest_version(self) -> int:
        """A number that changes whenever rows move or go."""
        return self._counter("manifest")

    def segments(self, table: Table) -> list[Segment]:
        query = f"select {_SEGMENT} from segments g where table_name = ? and retired is null order by rank"
        return [Segment(*row) for row in self._rows(query, table.name)]

    def all_segments(self) -> list[Segment]:
        return [segment for table in SEALED_TABLES for segment in self.segments(table)]

    def segment_names(self) -> dict[str, int | None]:
        """Each file that the manifest names, with the time at which it was replaced."""
        in_use = "exists (select 1 from spans where segment = name)"  # so that one flipped bit cannot retire a file
        return dict(self._rows(f"select name, case when not {in_use} then retired end from segments"))

    def replacements(self, table: Table) -> list[Segment]:
        """The segments that may hold the rows of one that was replaced."""
        old = "select 1 from segments r where r.table_name = g.table_name and r.retired is not null"
        query = f"select {_SEGMENT} from segments g where table_name = ? and retired is null"
        query += f" and exists ({old} and r.first between g.first and g.last)"
        return [Segment(*row) for row in self._rows(query, table.name)]

    def spans(self, segment: Segment) -> list[Span]:
        query = f"select {_SPAN} from spans s where segment = ? order by row_start"
        return [Span(*row) for row in self._rows(query, segment.name)]

    def _spans(self, table: Table, owners: list[str], positions: list[int]) -> dict[Segment, list[Span]]:
        """Those that may hold some of these positions, which are in order."""
        bounds = positions[0] - 1, positions[-1]
        query, parameters = _SPANS, [table.name, *bounds]
        if owners:
            query, parameters = f"{query} and s.session in {marks(owners)}", [*parameters, *owners]
        else:  # so that a large store's spans can be found through the few segments in range
            query, parameters = f"{query} and g.last > ? and g.first <= ?", [*parameters, *bounds]
        if len(positions) <= _FEW:  # a search's hits lie far apart, with most of the session between them
            query += f" and ({' or '.join(['? between s.first and s.last'] * len(positions))})"
            parameters += positions
        found: dict[Segment, list[Span]] = {}
        for segment, span in map(_placed, self._rows(f"{query} order by g.rank, s.row_start", *parameters)):
            found.setdefault(segment, []).append(span)
        return found

    def _check_placed(self, table: Table, first: int, last: int) -> None:
        """Before records are taken not to exist, since a search through the segments passes over a damaged entry."""
        for row in self._rows(f"{_SPANS} and g.name is null limit 1", table.name, first - 1, last):
            _placed(row)

    def _outer_span(self, table: Table, session: str, after: int, upto: int, last: bool) -> tuple[Segment, Span] | None:
        """The session's first or last span that reaches into a range of positions."""
        query = f"{_SPANS} and s.session = ? order by s.first {'desc' if last else 'asc'} limit 1"
        rows = self._rows(query, table.name, after, upto, session)
        return _placed(rows[0]) if rows else None


class ManifestWrites(ManifestReads, Writes):
    def add_segment(self, segment: Segment, spans: Sequence[Span]) -> None:
        self._run(f"insert into segments ({', '.join(Segment._fields)}) values {marks(segment)}", *segment)
        self._run_each(
            f"insert into spans (table_name, segment, {', '.join(Span._fields)}) values (?, ?, ?, ?, ?, ?, ?)",
            [(segment.table_name, segment.name, *span) for span in spans],
        )
        self._bump("manifest")

    def retire_segment(self, segment: Segment, now: int) -> None:
        self._run("update segments set retired = ? where name = ?", now, segment.name)
        self._run("delete from spans where segment = ?", segment.name)
        self._bump("manifest")

    def rename_segment(self, segment: Segment, name: str, spans: Sequence[Span]) -> None:
        """The whole table is written again, since a damaged name may be out of order, where no search finds it."""
        rows = self._rows(f"select {_SEGMENT}, retired from segments g")
        self._run("delete from segments")
        for row in rows:
            if row[0] != segment.name:
                self._run(f"insert into segments ({', '.join(Segment._fields)}, retired) values {marks(row)}", *row)
        query = "delete from spans where table_name = ? and session = ? and first = ?"
        self._run_each(query, [(segment.table_name, span.session, span.first) for span in spans])
        self.add_segment(segment._replace(name=name), spans)

    def drop_segments(self, names: Iterable[str]) -> None:
        self._run_each("delete from segments where name = ?", [(name,) for name in names])
