"""Deleting the segment files that the log can do without. The caller holds the lease.

A file that the manifest does not name is most often left by a crash. But the manifest itself may be damaged, or older
than the files, so such a file goes only if the log is shown to hold its records. If not, it is set aside for `repair`.
"""

import hashlib
from contextlib import suppress
from typing import Any, NamedTuple

from memstore.errors import Corrupt
from memstore.model.times import HOUR
from memstore.storage import disk
from memstore.storage.log import UPKEEP, Log
from memstore.storage.reader import END, Reader
from memstore.storage.segments import ASIDE, Segment
from memstore.storage.tables import FOLDS, SEALED_TABLES, SUMMARIES, Table

GRACE = HOUR  # how long a replaced segment stays for its readers


class Stock(NamedTuple):
    """The files, against the manifest."""

    missing: list[str]
    retired: dict[str, int]  # and when each was replaced
    unnamed: list[str]
    aside: list[str]

    @property
    def spare(self) -> list[str]:
        return [*self.retired, *self.unnamed, *self.aside]


def take_stock(log: Log) -> Stock:
    with log.read() as reader:
        named = reader.segment_names()
    present = {name for name in log.segments.files.names() if table_of(name)}
    others = sorted(present - named.keys())
    return Stock(
        [name for name, retired in named.items() if retired is None and name not in present],
        {name: retired for name, retired in named.items() if retired is not None},
        [name for name in others if not name.startswith(ASIDE)],
        [name for name in others if name.startswith(ASIDE)],
    )


def sweep(log: Log, erasing: bool = False) -> None:
    """With `erasing`, the caller has made sure that no spare file is needed, and none waits for its readers."""
    stock = take_stock(log)
    if stock.missing and not erasing:
        return  # any of the others may be that file, or the source of it
    expired = [name for name, since in stock.retired.items() if since <= (END if erasing else log.now() - GRACE)]
    if expired and not erasing and is_a_replacement_damaged(log):
        expired = []
    if expired or stock.unnamed:
        log.database.flush()  # or a power loss could bring back a manifest that names them
    for name in stock.unnamed:
        if not erasing and not _is_redundant(log, name):
            log.segments.files.put(ASIDE + name.replace("/", "-"), content_of(log, name))
        log.segments.files.delete(name)
    for name in expired:
        log.segments.files.delete(name)
    if expired:
        with log.write(UPKEEP) as writer:
            writer.drop_segments(expired)


def is_a_replacement_damaged(log: Log) -> bool:
    """If so, the files that it replaced may be the only sound copy."""
    with log.read() as reader:
        segments = [segment for table in SEALED_TABLES for segment in reader.replacements(table)]
    try:
        for segment in segments:
            log.segments.open(segment, recheck=True)
    except Corrupt:
        return True
    return False


def table_of(name: str) -> Table | None:
    return next((t for t in SEALED_TABLES if name.startswith((f"{t.name}/", f"{ASIDE}{t.name}-"))), None)


def content_of(log: Log, name: str) -> bytes:
    with disk.disk_errors():
        return log.segments.files.path(name).read_bytes()


def records_in(log: Log, name: str) -> list[Any] | None:
    """Those of a file with no entry in the manifest. None if it cannot be read as a segment."""
    from memstore.storage.parquet import SegmentFile

    path, table = log.segments.files.path(name), table_of(name)
    if table and path.exists():
        entry = Segment(name, table.name, 0, 0, 0, 0, 0, hashlib.sha256(content_of(log, name)).hexdigest(), None)
        with suppress(Corrupt, LookupError, TypeError, ValueError):  # another program's Parquet has other columns
            file = SegmentFile(entry, path)
            return file.records(range(len(file.positions)))
    return None


def lacking(reader: Reader, table: Table, records: list[Any]) -> list[Any]:
    """The records that the log does not hold, or cannot read."""
    held = []
    for session in {record.session for record in records}:
        with suppress(Corrupt):
            held += reader.records(table, [one.position for one in records if one.session == session], session)
    known = set(held)
    return [record for record in records if record not in known]


def _is_redundant(log: Log, name: str) -> bool:
    table = table_of(name)
    if table is None or table in (SUMMARIES, FOLDS) or name.endswith(".tmp"):
        return True
    if (records := records_in(log, name)) is None:
        return False
    with log.read() as reader:
        return not lacking(reader, table, records)
