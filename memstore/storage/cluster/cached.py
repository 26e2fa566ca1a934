"""Checked access to segments whose local files are only copies, which may be evicted or spoiled.

It is apart from `bucket`, so that a process that only logs never imports pyarrow.
"""

import hashlib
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
        """Only what has just come from S3 can show damage. A sound copy is kept, since it may be the last one."""
        if (files.root / segment.name).exists():
            try:
                file = CachedFile(segment, files)
            except Corrupt:
                files.evict(segment.name)
            else:
                if recheck:
                    file._check_object()
                return file
        return CachedFile(segment, files)

    def _check_object(self) -> None:
        if (content := self._files.fetch(self._segment.name)) is None:
            raise self._damage("is missing")
        if hashlib.sha256(content).hexdigest() != self._segment.sha256:
            raise self._damage("is damaged (it does not match its checksum)")

    @property
    def _url(self) -> str:
        return f"s3://{self._files.key(self._segment.name)}"

    def _damage(self, fault: str) -> Corrupt:
        return Corrupt(f"the segment {self._url} {fault}; it held {self._segment.contents}")

    def _stat(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino  # each use changes ctime

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        if not self._files.path(self._segment.name).exists() and not self._files.holds(self._segment.name):
            raise self._damage("is missing")
        try:
            with super()._damage_named():
                yield
        except Corrupt as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise Unavailable(f"{self._url} left the cache while it was read; raise MEMSTORE_CACHE_MB") from None
            raise self._damage(f"is damaged ({error.__cause__})") from error


def remote_dataset(files: BucketFiles, segments: Sequence[Segment]) -> Any:
    """Segments that are scanned straight from S3. Each page is checked as it is read."""
    scanning = pyarrow.dataset.ParquetFragmentScanOptions(page_checksum_verification=True)
    return pyarrow.dataset.FileSystemDataset.from_paths(
        [files.key(segment.name) for segment in segments],
        arrow_schema(segments[0].table),
        pyarrow.dataset.ParquetFileFormat(default_fragment_scan_options=scanning),
        files.system,
    )
