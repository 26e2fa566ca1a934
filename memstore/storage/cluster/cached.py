"""Checked access to segments whose local files are only copies, which may be evicted or spoiled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow.dataset

from memstore.errors import Corrupt, Unavailable
from memstore.storage.cluster.bucket import BucketFiles
from memstore.storage.parquet import SegmentFile, arrow_schema
from memstore.storage.segments import Segment


class CachedFile(SegmentFile):
    def __init__(self, segment: Segment, files: BucketFiles) -> None:
        self._files = files
        super().__init__(segment, files.root / segment.name)

    @staticmethod
    def checked(segment: Segment, files: BucketFiles, recheck: bool) -> "CachedFile":
        """Only a copy that has just come from S3 can show that the segment is damaged."""
        if not recheck:
            try:
                return CachedFile(segment, files)
            except Corrupt:
                pass
        files.evict(segment.name)
        return CachedFile(segment, files)

    def _stat(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino  # each use changes ctime

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        where, held = f"s3://{self._files.key(self._segment.name)}", f"it held {self._segment.contents}"
        if not self._files.path(self._segment.name).exists() and not self._files.holds(self._segment.name):
            raise Corrupt(f"the segment {where} is missing; {held}")
        try:
            with super()._damage_named():
                yield
        except Corrupt as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise Unavailable(f"{where} left the cache while it was being read; raise MEMSTORE_CACHE_MB") from None
            raise Corrupt(f"the segment {where} is damaged ({error.__cause__}); {held}") from error


def remote_dataset(files: BucketFiles, segments: Sequence[Segment]) -> Any:
    """Segments that are scanned straight from S3. Each page is checked as it is read."""
    scanning = pyarrow.dataset.ParquetFragmentScanOptions(page_checksum_verification=True)
    return pyarrow.dataset.FileSystemDataset.from_paths(
        [files.key(segment.name) for segment in segments],
        arrow_schema(segments[0].table),
        pyarrow.dataset.ParquetFileFormat(default_fragment_scan_options=scanning),
        files.system,
    )
