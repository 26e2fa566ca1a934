"""Writing and reading segment files, and what is provably sound in a damaged one.

Import this module only when a segment is needed: pyarrow is slow to load.
"""

import bisect
import errno
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from memstore.errors import Corrupt, Unavailable
from memstore.storage import disk
from memstore.storage.rows import Row, to_record, to_sealed_row
from memstore.storage.segments import Segment, Span
from memstore.storage.tables import EVENTS, Table

# Reading one record decodes its whole row group.
ROW_GROUP_BYTES = 256 * 1024
_SPARSE = 8  # rows that are passed over for each that is read
_KEPT_GROUPS, _KEPT_BYTES = 16, 2 * ROW_GROUP_BYTES
ZSTD_LEVEL = 6
ZSTD_LEVELS = (ZSTD_LEVEL, 4, 3)  # with those of the formats 2 and 1

MAGIC = _LENGTH = 4  # bytes, at the ends of a Parquet file

_TYPES = {
    "int": pa.int64(),
    "time": pa.timestamp("us", "UTC"),
    "bool": pa.bool_(),
    "text": pa.string(),
    "json": pa.string(),
    "ints": pa.list_(pa.int64()),
    "texts": pa.list_(pa.string()),
    "calls": pa.list_(pa.struct([("id", pa.string()), ("tool", pa.string()), ("arguments", pa.string())])),
    "results": pa.list_(pa.struct([("id", pa.string()), ("is_error", pa.bool_())])),
}
_REPEATING = ["session", "role", "tier", "kind", "summarizer", "settings", "method"]
_FILTERED = ["position", "session", "ts", "tier", "kind"]


def arrow_schema(table: Table) -> Any:
    return pa.schema([pa.field(c.name, _TYPES[c.kind], c.nullable) for c in table.columns + table.derived])


def to_arrow(table: Table, records: Iterable[Any]) -> Any:
    return rows_to_arrow(table, (to_sealed_row(table, record) for record in records))


def rows_to_arrow(table: Table, rows: Iterable[Row]) -> Any:
    schema = arrow_schema(table)
    columns = list(zip(*rows, strict=True)) or [()] * len(schema)
    arrays = [pa.array(values, field.type) for values, field in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def encode(table: Table, row_groups: Iterable[Sequence[Any]], level: int = ZSTD_LEVEL) -> memoryview:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        arrow_schema(table),
        compression="zstd",
        compression_level=level,
        use_dictionary=_REPEATING,
        write_statistics=_FILTERED,
        write_page_checksum=True,
    ) as writer:
        for records in row_groups:
            writer.write_table(to_arrow(table, records))
    return memoryview(sink.getvalue())


def footer_of(content: bytes | memoryview) -> bytes | memoryview:
    end = -MAGIC - _LENGTH
    return content[end - int.from_bytes(content[end:-MAGIC], "little") :]


def digest(part: bytes | memoryview) -> str:
    return hashlib.sha256(part).hexdigest()[:16]


def digests_of(content: bytes | memoryview) -> str:
    """Those of the footer and of each row group."""
    footer, metadata = footer_of(content), pq.read_metadata(pa.BufferReader(pa.py_buffer(content)))
    # A row group begins with its positions, which have no dictionary page.
    starts = [metadata.row_group(index).column(0).data_page_offset for index in range(metadata.num_row_groups)]
    groups = (content[start:end] for start, end in itertools.pairwise([*starts, len(content) - len(footer)]))
    return " ".join(map(digest, (footer, *groups)))


@functools.lru_cache(_KEPT_GROUPS)
def _slot_of(file: "SegmentFile", group: int) -> list[Any]:
    return []


class SegmentFile:
    """A segment that matched its checksum. It holds no file open, so the file can be deleted on any system."""

    def __init__(self, segment: Segment, path: Path) -> None:
        self._segment, self._table, self._path = segment, segment.table, path
        with self._damage_named():
            self._signature = self._stat()
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != segment.sha256:
                    raise OSError("it does not match its checksum")
        self._metadata: Any = None
        self._positions: list[int] = []
        self._starts: list[int] = []

    def is_unchanged(self) -> bool:
        with self._damage_named():
            return self._stat() == self._signature

    def damage_to(self, span: Span) -> Corrupt | None:
        return None

    @property
    def positions(self) -> list[int]:
        """The position in each row."""
        if not self._positions:
            with self._open() as file:
                self._metadata = metadata = file.metadata
                sizes = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
                self._starts = list(itertools.accumulate(sizes, initial=0))
                self._positions = file.read(["position"], use_threads=False).column(0).to_pylist()
        return self._positions

    def records(self, rows: Iterable[int]) -> list[Any]:
        """The records in these rows, which are in ascending order."""
        found = []
        if self.positions:
            with self._open() as file:
                for group, wanted in itertools.groupby(rows, lambda row: bisect.bisect(self._starts, row) - 1):
                    found += self._read(file, group, [row - self._starts[group] for row in wanted])
        return [to_record(self._table, row) for row in found]

    def _decoded(self, file: Any, group: int, rows: int) -> Any:
        """One context asks for a few rows of a group again and again, so the last few such groups are kept."""
        names = [column.name for column in self._table.columns]
        if self._table is EVENTS:
            names += ["tokens", "exact_message"]
        size = file.metadata.row_group(group)
        is_kept = rows * _SPARSE < size.num_rows and size.total_byte_size <= _KEPT_BYTES
        slot = _slot_of(self, group) if is_kept else []
        if not slot:
            slot.append(file.read_row_group(group, names, use_threads=False))
        return slot[0]

    def _read(self, file: Any, group: int, rows: list[int]) -> list[Row]:
        data = self._decoded(file, group, len(rows)).slice(rows[0], rows[-1] - rows[0] + 1)
        if len(rows) * _SPARSE < data.num_rows:  # as a search's hits are
            data = pa.concat_tables(data.slice(row - rows[0], 1) for row in rows)
            rows = list(range(len(rows)))
        columns = {
            name: (column.combine_chunks().view(pa.int64()) if column.type == _TYPES["time"] else column).to_pylist()
            for name, column in zip(data.column_names, data.columns, strict=True)
        }
        if self._table is EVENTS:
            exact = columns.pop("exact_message")
            columns["message"] = [first or second for first, second in zip(exact, columns["message"], strict=True)]
        every = list(zip(*columns.values(), strict=True))
        return [every[row - rows[0]] for row in rows]

    def _stat(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with (
            self._damage_named(),
            pa.OSFile(str(self._path)) as file,  # given a path, pyarrow would first look for a file system
        ):
            yield pq.ParquetFile(file, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True)

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            code = getattr(error, "errno", None)
            # A sound file that cannot be read just now must never be taken for a lost one.
            if code not in (None, errno.ENOENT, errno.EIO) or isinstance(error, MemoryError):
                raise Unavailable(f"cannot read {self._path}: {error}") from error
            fault = "is missing" if code == errno.ENOENT else f"is damaged ({error})"
            raise Corrupt(f"the segment {self._path} {fault}; it held {self._segment.contents}") from error


class DamagedFile(SegmentFile):
    """Read from memory, since any other process that finds a cached copy damaged deletes it."""

    def __init__(self, segment: Segment, path: Path, damage: Corrupt | None = None) -> None:
        self._segment, self._table, self._path, self._damage = segment, segment.table, path, damage
        with disk.disk_errors():
            self.content = path.read_bytes() if path.exists() else b""

    @cached_property
    def sound_groups(self) -> set[int]:
        """The row groups that match their digests. Only a sound footer can say where they are."""
        footer, *groups = (self._segment.digests or "none").split()
        if digest(footer_of(self.content)) != footer:
            return set()
        found = digests_of(self.content).split()[1:]
        return {index for index, digest in enumerate(groups) if found[index] == digest}

    def damage_to(self, span: Span) -> Corrupt | None:
        rows = self.positions[span.row_start : span.row_start + span.row_count]
        return None if rows and all(rows) else self._damage

    @cached_property
    def positions(self) -> list[int]:
        """With 0 for each row that is not sound."""
        if not self.sound_groups:
            return []
        with self._open() as file:
            sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
            self._starts = list(itertools.accumulate(sizes, initial=0))
            positions: list[int] = []
            for index, size in enumerate(sizes):
                is_sound = index in self.sound_groups
                positions += file.read_row_group(index, ["position"]).column(0).to_pylist() if is_sound else [0] * size
        return positions

    def group_count(self) -> int:
        with self._open() as file:
            return int(file.num_row_groups)

    def group(self, index: int) -> list[Any]:
        """Whatever the row group decodes to, sound or not."""
        with self._open() as file:
            count = min(file.metadata.row_group(index).num_rows, self._segment.row_count)
            return [to_record(self._table, row) for row in self._read(file, index, list(range(count)))]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self._damage_named():
            yield pq.ParquetFile(pa.BufferReader(self.content), page_checksum_verification=True)
