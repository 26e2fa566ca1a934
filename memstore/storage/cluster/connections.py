"""Connections to PostgreSQL, and running the log's SQL on them with the placeholders and values that SQLite has."""

import functools
import itertools
import os
import re
import select
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper, Int8Dumper, IntLoader
from psycopg_pool import ConnectionPool, PoolTimeout

from memstore.errors import Corrupt, InvalidInput, MemstoreError, Unavailable
from memstore.model.text import one_line
from memstore.storage.cluster.address import DatabaseAddress

Connection = psycopg.Connection[Any]

_STREAMED_ROWS = 200
_cursor_numbers = itertools.count()
APPLICATION = "memstore"
BUSY_SECONDS = 60
WAIT_SECONDS = 10.0  # for a connection, which is enough to ride out a restart
_MOST_CONNECTIONS = 16
# A server's stricter setting, such as waiting for replicas to apply each commit, stands.
_SYNCED = "select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'"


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


_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "context": ADAPTERS,
    "application_name": APPLICATION,
    "client_encoding": "utf8",
    "connect_timeout": 10,
    # So that a call to a machine that has vanished ends.
    "keepalives_idle": 30,
    "tcp_user_timeout": BUSY_SECONDS * 1000,
}


class Connections:
    def __init__(self, address: DatabaseAddress, sync: bool) -> None:
        self.address, self._sync = address, sync
        self._pools: dict[int, ConnectionPool[Connection]] = {}  # by process: a forked child must make its own
        # Also for a store that is never closed, since a pool cannot stop its threads once the interpreter is ending.
        self._closing = weakref.finalize(self, _close, self._pools)

    @contextmanager
    def alone(self) -> Iterator[Connection]:
        """A connection outside the pool. Unlike the pool, it fails at once and says why."""
        self._check_open()
        try:
            with psycopg.connect(self.address.url, **_OPTIONS) as connection:
                _configure(connection, sync=True)
                yield connection
        except psycopg.Error as error:
            raise self.explain(error) from error

    @contextmanager
    def pooled(self) -> Iterator[Connection]:
        pool = self._pool()
        connection = self._take(pool)
        try:
            yield connection
        except psycopg.Error as error:
            raise self.explain(error) from error
        finally:
            roll_back(connection)
            pool.putconn(connection)

    def explain(self, error: psycopg.Error) -> MemstoreError:
        cause = one_line(error.diag.message_primary or str(error).partition("\n")[0], 300)
        if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
            return Corrupt(f"{self.address.shown} is damaged: {cause}")
        return Unavailable(f"cannot use {self.address.shown}: {cause.removeprefix('connection failed: ')}")

    def close(self) -> None:
        self._closing()

    def _check_open(self) -> None:
        if not self._closing.alive:
            raise InvalidInput("the store is closed")

    def _pool(self) -> ConnectionPool[Connection]:
        self._check_open()
        if os.getpid() not in self._pools:
            sync = self._sync
            pool = ConnectionPool(
                self.address.url,
                kwargs=_OPTIONS,
                configure=lambda connection: _configure(connection, sync),
                min_size=1,
                max_size=_MOST_CONNECTIONS,
                max_idle=60,
                num_workers=1,
                reconnect_timeout=WAIT_SECONDS,  # or its pauses would grow to minutes in a long outage
                open=True,
            )
            if self._pools.setdefault(os.getpid(), pool) is not pool:
                pool.close()
        return self._pools[os.getpid()]

    def _take(self, pool: ConnectionPool[Connection]) -> Connection:
        try:
            while _was_dropped(connection := pool.getconn(WAIT_SECONDS)):
                connection.close()
                pool.putconn(connection)
        except PoolTimeout:
            with self.alone():  # raises, with the cause
                pass
            raise Unavailable(f"no connection to {self.address.shown} came free in {WAIT_SECONDS:g} seconds") from None
        except psycopg.Error as error:
            raise self.explain(error) from error
        return connection


def _close(pools: dict[int, ConnectionPool[Connection]]) -> None:
    if pool := pools.get(os.getpid()):
        pool.close()


def roll_back(connection: Connection) -> None:
    if connection.pgconn.transaction_status != TransactionStatus.IDLE:
        with suppress(psycopg.Error):  # if the connection is lost, so is its transaction
            connection.rollback()


def _configure(connection: Connection, sync: bool) -> None:
    # A writer must see what was committed while it waited for its lock.
    connection.execute(
        "set search_path = memstore; set default_transaction_isolation = 'read committed'; set jit = off;"
        f"set lock_timeout = '{BUSY_SECONDS}s'; {_SYNCED if sync else 'set synchronous_commit = off'}"
    )


def _was_dropped(connection: Connection) -> bool:
    """A server sends nothing to an idle connection but its goodbye, so this check needs no round trip."""
    if os.name == "nt":
        return bool(select.select([connection], [], [], 0)[0])
    poll = select.poll()  # `select` cannot take the descriptors of a busy server
    poll.register(connection.pgconn.socket, select.POLLIN)
    return bool(poll.poll(0))
