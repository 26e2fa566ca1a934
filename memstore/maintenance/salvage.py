"""Getting records back from damaged segments, and from files that the manifest has lost. The caller holds the lease."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

from memstore.errors import Corrupt, Unavailable
from memstore.model.records import Event
from memstore.storage.log import Log
from memstore.storage.segments import Segment, Span, spans_of
from memstore.storage.sweep import content_of, lacking, records_in, table_of, take_stock
from memstore.storage.tables import EVENTS, MEASURES, SEALED_TABLES, Table
from memstore.storage.writer import NewEvent, Writer, fingerprint


def salvage(log: Log, segment: Segment, spans: list[Span]) -> list[Any]:
    """The records of each sound row group, sorted by session and position.

    Parquet's checksums leave out the page headers and the footer. So a row group counts only if it matches its
    digest, or encoding its records again gives the very bytes that the file holds.
    """
    from memstore.storage.parquet import DamagedFile

    file, found, groups = DamagedFile(segment, log.segments.files.path(segment.name)), dict[tuple[str, int], Any](), 0
    with contextlib.suppress(Corrupt, ValueError):
        groups = file.group_count()
    bounds = {span.session: range(span.first, span.last + 1) for span in spans}
    for index in range(groups):
        try:
            records = file.group(index)
            is_sound = index in file.sound_groups or any(pages in file.content for pages in _pages(segment, records))
            if is_sound and all(r.position in bounds[r.session or ""] for r in records):
                found |= {(record.session or "", record.position): record for record in records}
        except (Unavailable, MemoryError):
            raise
        except Exception:  # a damaged footer can give columns of any name and type
            continue
    return [found[place] for place in sorted(found)]


def _pages(segment: Segment, records: list[Any]) -> Iterator[bytes]:
    """As each format would have written them."""
    from memstore.storage import parquet

    for level in parquet.ZSTD_LEVELS:
        content = bytes(parquet.encode(segment.table, [records], level))
        yield content[parquet.MAGIC : -len(parquet.footer_of(content))]


def mend_names(log: Log) -> None:
    """Point each entry whose file is missing at a stray file that has its checksum."""
    stock = take_stock(log)
    strays = [*stock.unnamed, *stock.aside] if stock.missing else []
    by_checksum = {hashlib.sha256(content_of(log, name)).hexdigest(): name for name in strays}
    with log.read() as reader:
        entries = [one for table in SEALED_TABLES for one in reader.segments(table) if one.name in stock.missing]
    for entry in entries:
        if (found := by_checksum.get(entry.sha256)) and (records := records_in(log, found)):
            name = f"{entry.table_name}/{entry.first:012}-{entry.sha256[:8]}.parquet"
            log.segments.files.put(name, content_of(log, found))
            spans = spans_of((record.session or "", record.position) for record in records)
            with log.write() as writer:
                writer.rename_segment(entry, name, spans)


def spare_records(log: Log, segment: Segment, spans: list[Span]) -> dict[int, Any]:
    """What other files hold within a segment's spans, such as those that it was merged from or into."""
    bounds = {span.session: range(span.first, span.last + 1) for span in spans}
    return {
        record.position: record
        for name in take_stock(log).spare
        if table_of(name) is segment.table
        for record in records_in(log, name) or ()
        if record.position in bounds.get(record.session or "", ())
    }


def adopt(log: Log, writer: Writer, names: list[str]) -> Iterator[tuple[str, int]]:
    """Append what only these files hold, under new refs. Yields each that is now spare, and how many records it gave.

    A record from before the last `forget` stays out, since it may be one that was forgotten.
    """
    forgotten = max((note.position for note in writer.note_outlines("forgetting")), default=0)
    for name in names:
        table = table_of(name)
        if table is EVENTS or table is MEASURES:
            if (records := records_in(log, name)) is not None:
                new = sorted(lacking(writer, table, records), key=lambda record: record.position)
                if all(record.position > forgotten for record in new):
                    yield name, sum(_append(log, writer, table, record) for record in new)
        else:
            yield name, 0


def _append(log: Log, writer: Writer, table: Table, record: Any) -> bool:
    key = fingerprint("adopted", table.name, record.position, record.session, record.micros)
    if writer.key_position(key):
        return False
    if isinstance(record, Event):
        event = NewEvent(None, record.micros, record.message_json, record.meta_json, record.error_flag, record.origin)
        (position,), _ = writer.append_to(record.session, None, None, [event], log.now())
    else:
        position = writer.append(MEASURES, record).position
    writer.register_key(key, position)
    return True
