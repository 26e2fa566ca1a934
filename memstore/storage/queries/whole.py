"""Whole tables, for copying a store and for checking it."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from memstore.storage.queries.base import Writes, fingerprint, marks
from memstore.storage.queries.records import RecordReads
from memstore.storage.rows import Row, readable_rows, with_checksums
from memstore.storage.tables import LOG_TABLES, Table, columns_by_table, sqlite_schema

# A copy has its own settings, and each back end has its own way to count positions.
_COPIED = [name for name in re.findall(r"^create table (\w+)", sqlite_schema(), re.MULTILINE) if name != "settings"]
_FILTERS = {"segments": "where retired is null", "counters": "where name <> 'position'"}


def _hash(row: Row) -> int:
    return int.from_bytes(fingerprint(repr(row)))


class WholeReads(RecordReads):
    def table_rows(self, name: str) -> Iterator[Row]:
        return self._stream(f"select {', '.join(columns_by_table()[name])} from {name} {_FILTERS.get(name, '')}")

    def table_hashes(self) -> dict[str, int]:
        """Sums of hashes, so that the order of the rows does not matter."""
        return {name: sum(map(_hash, self.table_rows(name))) for name in _COPIED}

    def highest_position(self) -> int:
        """The last position that a record has."""
        lasts = [*(f"select max(position) from {table.name}" for table in LOG_TABLES), "select max(last) from segments"]
        return max(self._value(query) or 0 for query in lasts)

    def damaged_rows(self, table: Table) -> Iterator[tuple[int, str | None]]:
        """The position and, if it is known, the session of each damaged hot row."""
        positions, sound = self.hot_positions(table), set()
        for row in readable_rows(self._transaction, table, positions):
            with suppress(ValueError, TypeError):
                if tuple(row) == with_checksums(table, row):
                    sound.add(row[0])
        owner = f"select name from sessions join {table.name} r on r.session = name where position = ?"
        return ((at, self._value(owner, at)) for at in positions if at not in sound)


class WholeWrites(WholeReads, Writes):
    def copy_from(self, source: WholeReads) -> None:
        """Replace all but the settings with another log's. Rows are copied, so nothing that was deleted comes along."""
        for name in _COPIED:
            self._run(f"delete from {name}")
            # The stream has no name, or a traceback would keep it open, and with it the source's snapshot.
            self._fill(name, source.table_rows(name))
        self._resume_after(source.last_position())

    def _fill(self, table_name: str, rows: Iterator[Row]) -> None:
        if first := next(rows, None):
            self._transaction.executemany(
                f"insert into {table_name} values {marks(first)}", itertools.chain([first], rows)
            )

    def _resume_after(self, position: int) -> None:
        self._run("insert into counters values ('position', ?)", position)
