"""The hot log in PostgreSQL, shared by machines."""

import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import psycopg

from memstore.errors import Incompatible, InvalidInput, Unavailable
from memstore.storage.cluster.address import DatabaseAddress
from memstore.storage.cluster.connections import (
    APPLICATION,
    BUSY_SECONDS,
    Connection,
    Connections,
    Statements,
    roll_back,
)
from memstore.storage.cluster.schema import postgres_schema, postgres_upgrade
from memstore.storage.database import Transaction
from memstore.storage.old_formats import columns_in, convert_rows
from memstore.storage.queries.base import marks
from memstore.storage.tables import FORMAT_VERSION, columns_by_table, sqlite_schema

T = TypeVar("T")

SILENCE_SECONDS = 30.0  # after this long, the server takes a paused process's lease and locks from it

_LEASE, _CREATING = 1, 2  # advisory locks; the store's own is 0
_POLL_SECONDS = 0.05
_TABLES = "select format('%I', tablename) from pg_tables where schemaname = 'memstore'"
_COLUMNS = "select table_name::text, column_name::text from information_schema.columns where table_schema = 'memstore'"


class PostgresDatabase:
    def __init__(self, address: DatabaseAddress, sync: bool, read_only: bool) -> None:
        self.address, self._read_only = address, read_only
        self._connections = Connections(address, sync)
        self._leased = threading.local()
        self._in_write: dict[int, Connection] = {}  # by thread

    def exists(self) -> bool:
        with self._connections.alone() as connection:
            return self._holds_store(connection)

    def create(self, settings: Callable[[], dict[str, str]]) -> None:
        """Make a store, unless another process has just done so. It appears with its settings, or not at all."""
        with self._connections.alone() as connection:
            connection.execute(f"select pg_advisory_lock({_CREATING})")
            if self._holds_store(connection):
                return
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise InvalidInput(f"{self.address.shown} has the encoding {encoding}, and a store needs UTF8")
            with connection.transaction():
                connection.execute(postgres_schema())
                Statements(connection).executemany("insert into settings values (?, ?)", settings().items())

    def _holds_store(self, connection: Connection) -> bool:
        tables = {name for (name,) in connection.execute(_TABLES)}
        if tables and "format" not in tables:
            raise InvalidInput(f"{self.address.shown} is not a store: its schema memstore holds other tables")
        if tables and (version := _value(connection, "select version from memstore.format")) > FORMAT_VERSION:
            raise Incompatible(
                f"{self.address.shown} has format version {version}, which is newer than this memstore's "
                f"{FORMAT_VERSION}; upgrade memstore"
            )
        return bool(tables)

    @contextmanager
    def read(self) -> Iterator[Statements]:
        with self._connections.pooled() as connection:
            connection.execute("begin isolation level repeatable read, read only")
            yield Statements(connection)
            connection.commit()  # a rollback would make psycopg drop its prepared statements

    @contextmanager
    def write(self, session: str | None, is_durable: bool = True, shared: bool = False) -> Iterator[Statements]:
        with self._writing() as connection:
            connection.execute(f"begin; set local idle_in_transaction_session_timeout = {_silence_ms()}")
            if not is_durable:
                connection.execute("set local synchronous_commit = off")
            statements = Statements(connection)
            if session is None:
                statements.execute("select lock_whole_store()")
            else:
                statements.execute("select lock_one_session(?, ? = 1)", (session, shared))
            yield statements
            connection.commit()

    def transact(self, session: str, work: Callable[[Transaction], T]) -> T:
        with self.write(session) as statements:
            return work(statements)

    def abandon(self) -> None:
        if connection := self._in_write.pop(threading.get_ident(), None):
            # The interrupted code may be inside libpq's calls, so only the socket ends here.
            with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(connection.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)

    def check_in_place(self) -> None:
        pass  # the folder holds only copies

    def format_version(self, snapshot: Transaction) -> int:
        return int(snapshot.execute("select version from format").fetchall()[0][0])

    def upgrade(self) -> None:
        with self._writing() as connection, connection.transaction():
            connection.execute("select pg_advisory_xact_lock(0)")
            # Every read of an old format begins here, so none holds one table while it waits for another.
            connection.execute("lock table format")
            if self.format_version(statements := Statements(connection)) < FORMAT_VERSION:
                connection.execute(postgres_upgrade(columns_in(statements, _COLUMNS)))
                convert_rows(statements)

    def copy_to(self, snapshot: Transaction, copy: sqlite3.Connection) -> None:
        """The copy also gets what `UnorderedReader` needs of PostgreSQL."""
        copy.create_function("greatest", -1, lambda *values: max(value or 0 for value in values))
        copy.executescript(f"begin; {sqlite_schema()} delete from counters")
        copy.execute("create table positions (last_value, is_called)")
        present = columns_in(snapshot, _COLUMNS) | {"positions": ["last_value", "is_called"]}
        for table in present.keys() & {*columns_by_table(), "positions"}:
            names = ", ".join(present[table])
            rows = cast(Statements, snapshot).stream(f"select {names} from {table}", ())
            copy.executemany(f"insert into {table} ({names}) values {marks(present[table])}", rows)
        copy.commit()

    def call(self, sql: str, *parameters: object) -> Any:
        """The value of one statement that is its own transaction."""
        with self._writing() as connection:
            return Statements(connection).execute(sql, parameters).fetchall()[0][0]

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        """The holder of the lease writes through the connection that holds it, so it cannot commit once it is lost."""
        self._check_writable()
        if (leased := getattr(self._leased, "connection", None)) is None:
            self.abandon()  # or a signal handler would wait for the locks of the write that it interrupted
            with self._connections.pooled() as connection:
                try:
                    self._in_write[threading.get_ident()] = connection
                    yield connection
                finally:
                    if self._in_write.get(threading.get_ident()) is connection:
                        del self._in_write[threading.get_ident()]
            return
        try:
            yield leased
        except psycopg.Error as error:
            if leased.closed:
                raise Unavailable(f"the lease on {self.address.shown} was lost to a pause or an outage") from error
            raise self._connections.explain(error) from error
        finally:
            roll_back(leased)

    @contextmanager
    def lease(self, wait: bool) -> Iterator[bool]:
        self._check_writable()
        with self._connections.alone() as connection:
            connection.execute(f"set idle_session_timeout = {_silence_ms()}")
            # Waiting in the server would hold a snapshot, which `reclaim` in the holder waits for.
            while not (held := _value(connection, f"select pg_try_advisory_lock({_LEASE})")) and wait:
                time.sleep(_POLL_SECONDS)
            if not held:
                yield False
                return
            self._leased.connection = connection
            try:
                with _kept_alive(connection):
                    yield True
            finally:
                self._leased.connection = None
                with suppress(psycopg.Error):  # closing frees it too, but not at once
                    connection.execute("select pg_advisory_unlock_all()")

    def flush(self) -> None:
        """It also proves that the caller still has the lease, before any file is deleted."""
        with self._writing() as connection:
            connection.execute("update format set version = version")

    def check(self) -> list[str]:
        return []  # PostgreSQL's pages are checked by its own tools

    def hot_bytes(self) -> int:
        """Live rows are measured, since a table's file does not shrink when they are sealed."""
        parts = {"events": "message", "summaries": "digest", "folds": "body", "measures": "data"}
        sums = (f"(select coalesce(sum(octet_length({column})), 0) from {table})" for table, column in parts.items())
        with self._connections.pooled() as connection:
            return int(_value(connection, f"select {' + '.join(sums)}"))

    def size(self) -> int:
        with self._connections.pooled() as connection:
            return int(_value(connection, f"select sum(pg_total_relation_size(name)) from ({_TABLES}) tables (name)"))

    def reclaim(self, thorough: bool = False) -> None:
        """Autovacuum does the everyday work. What PostgreSQL keeps in its own files is beyond a client's reach."""
        if not thorough:
            return
        with self._writing() as connection:
            now, deadline = _value(connection, "select pg_current_xact_id()::xid"), time.monotonic() + BUSY_SECONDS
            earlier = (
                "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
                f" and application_name = '{APPLICATION}'"
                f" and age(backend_xmin) >= age('{now}'::xid)"
            )
            while _value(connection, earlier):
                if time.monotonic() > deadline:
                    raise Unavailable(
                        "the records are forgotten, but a long read keeps their bytes until the next compaction"
                    )
                time.sleep(_POLL_SECONDS)
            connection.execute(f"vacuum (analyze) {', '.join(name for (name,) in connection.execute(_TABLES))}")

    def close(self) -> None:
        self._connections.close()

    def _check_writable(self) -> None:
        if self._read_only:
            raise InvalidInput("the store was opened read-only")


def _silence_ms() -> int:
    return round(SILENCE_SECONDS * 1000)


def _value(connection: Connection, sql: str) -> Any:
    return connection.execute(sql).fetchall()[0][0]


@contextmanager
def _kept_alive(connection: Connection) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(SILENCE_SECONDS / 6):
            with suppress(psycopg.Error):  # the holder finds out when it next writes
                connection.execute("select", prepare=False)

    thread = threading.Thread(target=beat, name="memstore-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
