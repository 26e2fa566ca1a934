"""The sealed side of the log: manifest entries, and checked access to their files."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from memstore.model.refs import range_ref
from memstore.storage.files import SegmentFiles
from memstore.storage.tables import EVENTS, SEALED_TABLES, Table

if TYPE_CHECKING:
    from memstore.storage.parquet import SegmentFile

_OPEN_BYTES = 8 * 2**30  # of records; only their files' footers and positions are in memory


class Segment(NamedTuple):
    name: str
    table_name: str
    rank: int  # of two segments, the one with the lower rank holds a session's earlier events
    first: int
    last: int
    row_count: int
    raw_bytes: int
    sha256: str

    @property
    def table(self) -> Table:
        return next(table for table in SEALED_TABLES if table.name == self.table_name)

    @property
    def contents(self) -> str:
        if self.table is EVENTS:
            return f"events within {range_ref(self.first, self.last)}"
        return f"{self.table_name} within the positions {self.first} to {self.last}"


class Span(NamedTuple):
    session: str
    first: int
    last: int
    row_start: int
    row_count: int


class Segments:
    """Opens each segment once, so that its checksum and index are read once."""

    # The first read of a file costs its whole size, and a first context opens up to about six.
    full_bytes = 4 * 2**20

    def __init__(self, files: SegmentFiles) -> None:
        self.files = files
        self._opened: OrderedDict[str, SegmentFile] = OrderedDict()

    def open(self, segment: Segment, recheck: bool = False) -> SegmentFile:
        file = self._opened.pop(segment.name, None)
        if file is None or recheck or not file.is_unchanged():
            file = self._checked(segment, recheck)
        self._opened[segment.name] = file
        if len(self._opened) > _OPEN_BYTES // self.full_bytes:
            self._opened.popitem(last=False)
        return file

    def _checked(self, segment: Segment, recheck: bool) -> SegmentFile:
        from memstore.storage.parquet import SegmentFile

        return SegmentFile(segment, self.files.path(segment.name))

    def remote(self, segments: Sequence[Segment]) -> Any:
        """An Arrow dataset of a table's segments, if they are too many to have as local files at once."""
        return None
