"""The sealed side of the log: the manifest's entries, where their files live, and checked access to them.

Names are relative, as in events/000000000001-1a2b3c4d.parquet.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from memstore.errors import Corrupt
from memstore.model.refs import range_ref
from memstore.storage import disk
from memstore.storage.tables import EVENTS, SEALED_TABLES, Table

if TYPE_CHECKING:
    from memstore.storage.parquet import SegmentFile

ASIDE = "aside/"  # for files that the manifest does not name, and that may be the only copy of a record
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
    digests: str | None  # of its footer and row groups; None if it was written in format 1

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


def spans_of(rows: Iterable[tuple[str, int]]) -> list[Span]:
    """Given the session and position in each row of a segment."""
    spans, start = [], 0
    for session, own in itertools.groupby(rows, lambda row: row[0]):
        positions = [position for _, position in own]
        spans.append(Span(session, positions[0], positions[-1], start, len(positions)))
        start += len(positions)
    return spans


class SegmentFiles(Protocol):
    root: Path

    def put(self, name: str, content: bytes | memoryview) -> None:
        """Store a new file. Once this returns, the file survives power loss."""

    def path(self, name: str) -> Path:
        """A path under `root` from which the file can be read."""

    def names(self) -> list[str]: ...

    def delete(self, name: str) -> None: ...


class LocalFiles:
    def __init__(self, root: Path, check_in_place: Callable[[], None] = lambda: None) -> None:
        self.root, self._check_in_place = root, check_in_place

    def put(self, name: str, content: bytes | memoryview) -> None:
        with disk.disk_errors():
            disk.publish(self.path(name), content)

    def path(self, name: str) -> Path:
        self._check_in_place()
        return self.root / name

    def names(self) -> list[str]:
        self._check_in_place()
        return [path.relative_to(self.root).as_posix() for path in self.root.glob("*/*.parquet*")]

    def delete(self, name: str) -> None:
        with disk.disk_errors():
            self.path(name).unlink(missing_ok=True)
            disk.sync_folder(self.path(name).parent)


class _Slot:
    file: SegmentFile | None = None


class Segments:
    """Opens each segment once, so that its checksum and index are read once."""

    # The first read of a file costs its whole size, and a first context opens up to about six.
    full_bytes = 4 * 2**20

    def __init__(self, files: SegmentFiles) -> None:
        self.files = files
        # Threads, forks and signal handlers share this cache, which needs no lock.
        self._slot_of = functools.lru_cache(_OPEN_BYTES // self.full_bytes)(lambda name: _Slot())

    def open(self, segment: Segment, recheck: bool = False) -> SegmentFile:
        slot = self._slot_of(segment.name)
        file, slot.file = slot.file, None  # so that one which turns out to be damaged is not kept
        if file is None or recheck or not file.is_unchanged():
            file = self._checked(segment, recheck)
        slot.file = file
        return file

    def open_partly(self, segment: Segment) -> SegmentFile:
        """Also a damaged one, if it has digests. Ask for the `damage_to` a span before reading its rows."""
        try:
            return self.open(segment)
        except Corrupt as damage:
            if segment.digests is None:
                raise
            from memstore.storage.parquet import DamagedFile

            return DamagedFile(segment, self.files.path(segment.name), damage)

    def open_span(self, segment: Segment, span: Span) -> SegmentFile:
        """A file from which at least this span can be read."""
        file = self.open_partly(segment)
        if damage := file.damage_to(span):
            raise damage
        return file

    def _checked(self, segment: Segment, recheck: bool) -> SegmentFile:
        from memstore.storage.parquet import SegmentFile

        return SegmentFile(segment, self.files.path(segment.name))

    def remote(self, segments: Sequence[Segment]) -> Any:
        """An Arrow dataset of a table's segments, if they are too many to have as local files at once."""
        return None
