"""The sealed side of the log: checked access to the files that the manifest names."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memstore.errors import Corrupt
from memstore.storage.entries import Segment, Span
from memstore.storage.files import SegmentFiles

if TYPE_CHECKING:
    from memstore.storage.parquet import SegmentFile

_OPEN_BYTES = 8 * 2**30  # of records; only their files' footers and positions are in memory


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
            from memstore.storage.damaged import DamagedFile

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
