"""Records as rows, and back."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from memstore.errors import Corrupt
from memstore.model.records import Event, Fold, Measure, Note, Summary, portable_json
from memstore.storage.database import Transaction
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, NOTES, SUMMARIES, Table

Row = Sequence[Any]

_READ_AT_ONCE = 64
_NOTE_TYPE, _NOTE_TEXT = (NOTES.names.split(", ").index(name) for name in ("type", "text"))

_CLASSES: dict[str, type[Any]] = {
    EVENTS.name: Event,
    SUMMARIES.name: Summary,
    NOTES.name: Note,
    FOLDS.name: Fold,
    MEASURES.name: Measure,
}
_LISTS = {
    table.name: [index for index, column in enumerate(table.columns) if column.kind in ("ints", "texts")]
    for table in (EVENTS, SUMMARIES, NOTES, FOLDS, MEASURES)
}


def to_record(table: Table, row: Row) -> Any:
    if lists := _LISTS[table.name]:
        row = list(row)
        for index in lists:
            row[index] = tuple(json.loads(row[index]) if isinstance(row[index], str) else row[index])
    return _CLASSES[table.name](*row)


def checksum(table: Table, row: Row) -> int:
    """The CRC-32 of a hot row's values as text, plus its position and an event's number.

    Those two stand apart so that PostgreSQL can add them when it has chosen them.
    """
    if table is EVENTS:
        return event_checksum(*row[:8])
    # Values are as the database gives them back: a flag as a number, and an enum of strings as its value.
    position, *values = row[: len(table.columns)]
    texts = [value if isinstance(value, str) else "" if value is None else str(int(value)) for value in values]
    return zlib.crc32("\0".join(texts).encode("utf-8", "surrogatepass")) + int(position)


def event_checksum(
    position: int,
    session: str,
    ts: int,
    number: int,
    message: str,
    meta: str | None,
    flag: int | None,
    origin: str | None,
) -> int:
    """`checksum`, spelled out, since every append and context pays for it."""
    texts = (session, str(ts), message, meta or "", "" if flag is None else str(int(flag)), origin or "")
    return zlib.crc32("\0".join(texts).encode("utf-8", "surrogatepass")) + position + number


def outline_checksum(note: Row) -> int | None:
    """A context lists an artifact's name without reading its content, so that has a checksum of its own."""
    if note[_NOTE_TYPE] != "artifact":
        return None
    return checksum(NOTES, (*note[:_NOTE_TEXT], "", *note[_NOTE_TEXT + 1 :]))


def with_checksums(table: Table, row: Row) -> Row:
    """A row of the table's `hot_columns`."""
    row = row[: len(table.columns)]
    return (*row, checksum(table, row), outline_checksum(row)) if table is NOTES else (*row, checksum(table, row))


def readable_rows(transaction: Transaction, table: Table, positions: Sequence[int]) -> Iterator[Row]:
    """The `hot_columns` at these positions, unchecked. A row whose text is not UTF-8 is left out."""
    names = ", ".join(column.name for column in table.hot_columns)
    for start in range(0, len(positions), _READ_AT_ONCE):
        page = positions[start : start + _READ_AT_ONCE]
        query = f"select {names} from {table.name} where position in ({', '.join('?' * len(page))})"
        try:
            yield from transaction.execute(query, page).fetchall()
        except sqlite3.OperationalError as error:
            if hasattr(error, "sqlite_errorcode"):  # Python's driver gives none for such text
                raise
            for position in page if len(page) > 1 else ():
                yield from readable_rows(transaction, table, [position])


def from_hot_row(table: Table, row: Row) -> Any:
    """The record in a row that ends with its checksum."""
    try:
        if row[-1] == checksum(table, row):
            return to_record(table, row[:-1])
    except (ValueError, TypeError):
        pass
    raise Corrupt(f"{name_of_row(table, row[0])} is damaged in the database; run `memstore verify`")


def name_of_row(table: Table, position: int) -> str:
    return f"the event e{position}" if table is EVENTS else f"the record at {position} in {table.name}"


def _values(table: Table, record: Any) -> list[Any]:
    return [getattr(record, field.name) for field in fields(record)[: len(table.columns)]]


def to_hot_row(table: Table, record: Any) -> Row:
    return [json.dumps(value) if isinstance(value, tuple) else value for value in _values(table, record)]


def to_sealed_row(table: Table, record: Any) -> Row:
    """The record's columns, then its derived ones."""
    if not isinstance(record, Event):
        return _values(table, record)
    message = portable_json(record.message_json)
    return (
        *(record.position, record.session, record.micros, record.number, message),
        record.meta_json,
        None if record.error_flag is None else bool(record.error_flag),
        record.origin,
        record.tokens,
        None if message == record.message_json else record.message_json,
        *(record.role, record.text, record.is_error),
        [(call.id, call.tool, call.arguments) for call in record.calls],
        [(call_id, result.is_error) for result in record.results for call_id in result.call_ids],
    )
