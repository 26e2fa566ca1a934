"""Writing segments: from hot rows, from small segments, and without records that must go. The caller holds the lease.

A segment is published, then named in the manifest, and only then is anything deleted. A crash at any
point leaves at most a file that the manifest does not name, which `sweep.py` removes.
"""

import bisect
import hashlib
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, TypeVar

from memstore.background import give_way, paced
from memstore.errors import Corrupt, Unavailable
from memstore.model.times import day_start
from memstore.storage.log import UPKEEP, Log
from memstore.storage.reader import END, Reader
from memstore.storage.segments import Segment, Span, spans_of
from memstore.storage.tables import FOLDS, SEALED_TABLES, SUMMARIES, Table
from memstore.storage.writer import Writer

T = TypeVar("T")
Batch = list[tuple[int, int]]  # the position and size of each hot row
Published = tuple[Segment, list[Span]]
Encoded = tuple[Segment, list[Span], bytes]

HOT_BYTES = 64 * 2**20  # past this, sealing does not wait for the day to end
MERGE_AT = 8

_ROW_BYTES = 100
_PAGE_BYTES = 256 * 1024
Positions = Mapping[Table, Collection[int]]


def seal(log: Log, force: bool, publish: Callable[[Sequence[tuple[Table, Batch]]], Iterable[Published]]) -> int:
    """Seal the finished days, or all that can be sealed if `force`. Return the number of records moved.

    `publish` runs `publish_batch` on each batch, here or elsewhere, and gives the results in order.
    """
    before = END if force or log.database.hot_bytes() > HOT_BYTES else day_start(log.now(), log.zone)
    with log.read() as reader:
        due = [
            (table, batch)
            for table in SEALED_TABLES
            for batch in batches(reader.sealable(table, before), _size, log.segments.full_bytes)
        ]
    if due:
        log.database.flush()  # or a power loss could leave a file whose records the log never had
    for (table, batch), (segment, spans) in zip(due, publish(due), strict=True):
        if segment.row_count != len(batch):
            raise Unavailable(f"the {table.name} changed while they were sealed; compact again")
        with log.write(UPKEEP) as writer:
            writer.add_segment(segment._replace(rank=writer.manifest_version()), spans)
            writer.drop_hot(table, [position for position, _ in batch])
    if due:
        log.database.reclaim()
    return sum(len(batch) for _, batch in due)


def publish_batch(log: Log, table: Table, batch: Batch) -> Published:
    return write_segment(log, table, read_batch(log, table, batch))


def _size(row: tuple[int, int]) -> int:
    return row[1] + _ROW_BYTES


def read_batch(log: Log, table: Table, batch: Batch) -> list[Any]:
    records = []
    for page in paced(batches(batch, _size, _PAGE_BYTES)):
        with log.read() as reader:
            records += reader.records(table, [position for position, _ in page])
    return records


def merge(log: Log) -> int:
    """Merge each run of small neighbours into one segment. Return the number of segments replaced."""
    replaced, full = 0, log.segments.full_bytes
    for table in SEALED_TABLES:
        with log.read() as reader:
            segments = reader.segments(table)
        # Only neighbours merge, so that a session's events stay in order from one segment to the next.
        for is_small, neighbours in itertools.groupby(segments, lambda segment: segment.raw_bytes < full // 8):
            for run in batches(neighbours, lambda segment: segment.raw_bytes, full) if is_small else ():
                if len(run) >= MERGE_AT:
                    give_way()
                    replaced += _merge(log, table, run)
    return replaced


def _merge(log: Log, table: Table, run: list[Segment]) -> int:
    try:
        with log.read() as reader:
            records = [record for segment in run for record in reader.sealed(segment)]
    except Corrupt:
        return 0  # `verify` reports it, and the sound neighbours stay readable
    merged, spans = write_segment(
        log, table, sorted(records, key=lambda record: (record.session or "", record.position))
    )
    with log.write(UPKEEP) as writer:
        for segment in run:
            writer.retire_segment(segment, log.now())
        writer.add_segment(merged._replace(rank=run[0].rank), spans)
    return len(run)


def write_segment(log: Log, table: Table, records: Iterable[Any]) -> Published:
    """Publish records, sorted by session and position, as a file that the manifest does not name yet."""
    return put_segment(log, encode_segment(table.name, records))


def put_segment(log: Log, encoded: Encoded) -> Published:
    segment, spans, content = encoded
    log.segments.files.put(segment.name, memoryview(content))
    return segment, spans


def encode_segment(table_name: str, records: Iterable[Any]) -> Encoded:
    """It reads and writes nothing, so another process can do it."""
    from memstore.storage import parquet

    table = next(table for table in SEALED_TABLES if table.name == table_name)
    index: list[tuple[str, int, int]] = []

    def note_size(record: Any) -> int:
        give_way()
        getattr(record, "is_error", None)  # parses an event now, and not with its whole row group at once
        size = _ROW_BYTES + sum(len(value) for value in vars(record).values() if isinstance(value, str))
        index.append((record.session or "", record.position, size))
        return size

    # A summary repeats much of its neighbours, and is read with them.
    group_bytes = parquet.ROW_GROUP_BYTES * (2 if table is SUMMARIES else 1)
    # Each is parsed as a copy, so that only one row group is in memory in that form.
    content = parquet.encode(table, batches(map(copy, records), note_size, group_bytes))
    spans = spans_of((session, position) for session, position, _ in index)
    first, last = min(span.first for span in spans), max(span.last for span in spans)
    name = f"{table.name}/{first:012}-{os.urandom(4).hex()}.parquet"
    raw_bytes = sum(size for _, _, size in index)
    checksums = hashlib.sha256(content).hexdigest(), parquet.digests_of(content)
    return Segment(name, table.name, 0, first, last, len(index), raw_bytes, *checksums), spans, bytes(content)


def batches(items: Iterable[T], size_of: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Consecutive items, each list ending once its size reaches `most`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Removal:
    """`prepare` does the slow part with no lock held. `commit` repeats only what has changed since."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._rewritten: dict[tuple[Segment, frozenset[int]], tuple[Segment, list[Span]] | None] = {}

    def prepare(self, reader: Reader, positions: Positions) -> dict[Segment, tuple[Segment, list[Span]] | None]:
        """Publish a copy of each segment without these records. None stands for a copy with nothing in it."""
        copies = {}
        for table, unwanted in positions.items():
            ordered = sorted(unwanted)
            for segment in reader.segments(table):
                within = ordered[bisect.bisect_left(ordered, segment.first) : bisect.bisect(ordered, segment.last)]
                held = self._log.segments.open(segment).positions if within else []
                if going := frozenset(within).intersection(held):
                    if (segment, going) not in self._rewritten:
                        self._rewritten[segment, going] = self._copy(segment, held, going)
                    copies[segment] = self._rewritten[segment, going]
        return copies

    def commit(self, writer: Writer, positions: Positions) -> None:
        for old, new in self.prepare(writer, positions).items():
            writer.retire_segment(old, self._log.now())
            if new:
                writer.add_segment(new[0]._replace(rank=old.rank), new[1])
        for table, unwanted in positions.items():
            writer.drop_hot(table, unwanted)
        writer.unlist_summaries(positions.get(SUMMARIES, ()))
        writer.unlist_folds(positions.get(FOLDS, ()))
        writer.end_generation()

    def _copy(self, segment: Segment, held: list[int], going: frozenset[int]) -> tuple[Segment, list[Span]] | None:
        kept = [row for row, position in enumerate(held) if position not in going]
        return write_segment(self._log, segment.table, self._log.segments.open(segment).records(kept)) if kept else None
