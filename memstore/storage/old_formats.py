"""The one migration, from any older format to the current one. Nothing else knows of old formats.

To extend the format, edit the schema in `tables.py`: whatever tables, indexes and nullable columns a store lacks are
added. Only a change to the rows needs a step in `convert_rows`.
"""

import json
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from memstore.storage.database import Transaction
from memstore.storage.rows import checksum, outline_checksum, readable_rows
from memstore.storage.tables import LOG_TABLES, NOTES, Table, columns_by_table, schema_statements


def schema_changes(columns: Mapping[str, Collection[str]]) -> Iterator[str]:
    """The statements, in SQLite's words, that complete a store whose tables have these columns."""
    for table, present in columns.items():
        for name, type in columns_by_table().get(table, {}).items():
            if name not in present:
                yield f"alter table {table} add column {name} {type};"
    for statement in schema_statements():
        yield re.sub(r"^create (table|index)", r"\g<0> if not exists", statement)
    yield "drop index if exists sessions_to_chunk;"


def convert_rows(transaction: Transaction) -> None:
    """Each step can be repeated, and does nothing for a format that does not need it."""
    for table in LOG_TABLES:
        _add_checksums(transaction, table)
    _add_outline_checksums(transaction)
    # Each format so far has changed what a chunk holds, so compaction makes them all again.
    transaction.execute(
        """insert into outdated select position, session from catalog where tier = 'chunk' and until is null
        on conflict do nothing"""
    )


def _add_checksums(transaction: Transaction, table: Table) -> None:
    """Format 1 had none. A row that is plainly damaged gets none now, so it is never served."""
    as_json = [index for index, column in enumerate(table.columns) if column.kind in ("json", "ints", "texts")]
    checksums = []
    for row in readable_rows(transaction, table, _positions(transaction, table, "checksum is null")):
        with suppress(ValueError, TypeError):
            for index in as_json:
                json.loads(row[index] or "null")
            checksums.append((checksum(table, row), row[0]))
    transaction.executemany(f"update {table.name} set checksum = ? where position = ?", checksums)


def _add_outline_checksums(transaction: Transaction) -> None:
    for position in _positions(transaction, NOTES, "type = 'artifact' and outline_checksum is null"):
        for row in readable_rows(transaction, NOTES, [position]):
            with suppress(ValueError, TypeError):
                if row[len(NOTES.columns)] == checksum(NOTES, row):
                    query = "update notes set outline_checksum = ? where position = ?"
                    transaction.execute(query, (outline_checksum(row), position))


def _positions(transaction: Transaction, table: Table, where: str) -> list[int]:
    return [at for (at,) in transaction.execute(f"select position from {table.name} where {where}").fetchall()]


def upgrade_sqlite(connection: sqlite3.Connection) -> None:
    """Within the caller's transaction."""
    query = "select t.name, c.name from sqlite_schema t, pragma_table_info(t.name) c where t.type = 'table'"
    for statement in schema_changes(columns_in(connection, query)):
        connection.execute(statement)
    convert_rows(connection)


def columns_in(transaction: Transaction, query: str) -> dict[str, list[str]]:
    """Given a query for the table and the name of each column."""
    columns: dict[str, list[str]] = {}
    for table, name in transaction.execute(query).fetchall():
        columns.setdefault(table, []).append(name)
    return columns


class TemporaryCopy(sqlite3.Connection):
    """What a read-only handle migrates in place of the store. Its file has no name, so nothing can be left behind."""

    def __init__(self) -> None:
        # Threads share it, which the driver's cache of statements does not allow.
        super().__init__("", isolation_level=None, check_same_thread=False, cached_statements=0)
        self.executescript("pragma journal_mode = off; pragma synchronous = off")

    def __del__(self) -> None:
        self.close()
