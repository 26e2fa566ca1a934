"""Running the log's SQL on PostgreSQL, with the placeholders and the values that SQLite has."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.types.numeric import Int8BinaryDumper, Int8Dumper, IntLoader

Connection = psycopg.Connection[Any]

_STREAMED_ROWS = 200
_cursor_numbers = itertools.count()


class _TextDumper(Dumper):
    """PostgreSQL's text cannot hold NUL, so U+0001 escapes it. Names and JSON hold neither, and stay as they are."""

    def dump(self, text: str) -> bytes:
        return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text.replace("\1\1", "\0").replace("\1\2", "\1") if "\1" in text else text


class _FlagDumper(Int8Dumper):
    def dump(self, flag: Any) -> bytes:
        return b"1" if flag else b"0"


ADAPTERS = AdaptersMap(psycopg.adapters)
ADAPTERS.register_dumper(str, _TextDumper)
ADAPTERS.register_dumper(bool, _FlagDumper)
ADAPTERS.register_dumper(int, Int8Dumper)
ADAPTERS.register_dumper(int, Int8BinaryDumper)  # by default, the type would depend on the value
ADAPTERS.register_loader("text", _TextLoader)
ADAPTERS.register_loader("numeric", IntLoader)  # the sum of integers


@functools.lru_cache(1024)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", sql).encode()


class Statements:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> psycopg.RawCursor[Any]:
        return psycopg.RawCursor(self._connection).execute(_numbered(sql), parameters)

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> None:
        rows = list(parameters)
        if len(rows) == 1:
            self.execute(sql, rows[0])
        elif rows:
            psycopg.RawCursor(self._connection).executemany(_numbered(sql), rows)

    def stream(self, sql: str, parameters: Sequence[Any]) -> Iterator[Any]:
        """Rows a few at a time. The cursor ends with the transaction."""
        name = f"stream_{next(_cursor_numbers)}"
        declare = f"declare {name} no scroll cursor for ".encode() + _numbered(sql)
        psycopg.RawCursor(self._connection).execute(declare, parameters, prepare=False)
        while rows := self._connection.execute(f"fetch {_STREAMED_ROWS} from {name}", prepare=False).fetchall():
            yield from rows

    def copy(self, table_name: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._connection.cursor().copy(f"copy {table_name} from stdin") as copy:
            for row in rows:
                copy.write_row(row)
