"""A process's pool of connections to PostgreSQL, and what its errors mean."""

import os
import select
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from memstore.errors import Corrupt, InvalidInput, MemstoreError, Unavailable
from memstore.model.text import one_line
from memstore.storage.cluster.address import DatabaseAddress
from memstore.storage.cluster.dialect import ADAPTERS, Connection

APPLICATION = "memstore"
BUSY_SECONDS = 60
WAIT_SECONDS = 10.0  # for a connection, which is enough to ride out a restart

_MOST_CONNECTIONS = 16
# A server's stricter setting, such as waiting for replicas to apply each commit, stands.
_SYNCED = "select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'"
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
