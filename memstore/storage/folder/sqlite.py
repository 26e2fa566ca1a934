"""The hot log in one SQLite file, shared by threads and processes."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TypeVar, cast

from memstore.errors import Corrupt, Incompatible, InvalidInput, Unavailable
from memstore.storage import disk
from memstore.storage.database import Transaction
from memstore.storage.disk import file_lock
from memstore.storage.folder.connection import APPLICATION_ID
from memstore.storage.folder.pool import Pool, explain
from memstore.storage.folder.restoring import publish_copy
from memstore.storage.folder.stamp import random_stamp
from memstore.storage.layout import Layout
from memstore.storage.old_formats import upgrade_sqlite
from memstore.storage.tables import FORMAT_VERSION, sqlite_schema

T = TypeVar("T")

BUSY_SECONDS = 60.0
_CHECKPOINT_MS = 250
_VACUUM_PAGES = 500  # in one transaction, so that appends get their turn


class SqliteDatabase:
    def __init__(self, layout: Layout, sync: bool, read_only: bool) -> None:
        self._layout, self._sync, self._read_only = layout, sync, read_only
        self._pool = Pool(layout, sync, read_only, BUSY_SECONDS)
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(layout: Layout, fill: Callable[[sqlite3.Connection], object], is_backup: bool = False) -> None:
        """Make a store, unless another process has just done so. It appears with what `fill` wrote, or not at all."""
        with disk.disk_errors():
            disk.make_folder(layout.root)
            with file_lock(layout.lease, wait=True):
                if layout.database.exists():
                    return
                for leftover in layout.root.glob(f"{layout.new_database.name}*"):
                    leftover.unlink()
                layout.new_database.touch(disk.OWNER_ONLY_FILE)
                try:
                    with closing(sqlite3.connect(layout.new_database, isolation_level=None)) as connection:
                        connection.executescript(
                            f"pragma fullfsync = on; pragma auto_vacuum = incremental; begin;"
                            f" pragma application_id = {APPLICATION_ID};"
                            f"pragma user_version = {FORMAT_VERSION}; {sqlite_schema()}"
                            f"pragma schema_version = {random_stamp()};"
                        )
                        fill(connection)
                        connection.commit()
                        connection.execute("pragma journal_mode = wal").fetchall()  # it fails only at its last step
                except sqlite3.Error as error:
                    raise explain(error, layout) from error
                if is_backup:
                    publish_copy(layout.new_database, layout.restored)
                layout.new_database.replace(layout.database)
                disk.sync_folder(layout.root)

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._pool.lend()

    def write(self, session: str | None, is_durable: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        self._check_writable()
        return self._pool.lend(to_write=True, sync=self._sync and is_durable)

    def transact(self, session: str, work: Callable[[Transaction], T]) -> T:
        self._check_writable()
        return self._pool.transact(work)

    def abandon(self) -> None:
        self._pool.abandon()

    def check_in_place(self) -> None:
        self._pool.check_in_place()

    def format_version(self, snapshot: Transaction) -> int:
        return _pragma(snapshot, "user_version")

    def upgrade(self) -> None:
        with self.write(None) as connection:
            if self.format_version(connection) < FORMAT_VERSION:
                upgrade_sqlite(connection)
                connection.execute(f"pragma user_version = {FORMAT_VERSION}")
        self._checkpoint()  # until then the file has the stamp of every old backup

    def copy_to(self, snapshot: Transaction, copy: sqlite3.Connection) -> None:
        cast(sqlite3.Connection, snapshot).backup(copy)

    @contextmanager
    def lease(self, wait: bool) -> Iterator[bool]:
        self._check_writable()
        self.check_in_place()
        with file_lock(self._layout.lease, wait) as held:
            yield held

    def flush(self) -> None:
        # One synced commit syncs the whole write-ahead log.
        with self._pool.lend(to_write=True, atomic=False, sync=True) as connection:
            connection.execute(f"pragma user_version = {FORMAT_VERSION}")

    def check(self) -> list[str]:
        try:
            with self.read() as connection:
                return [fault for (fault,) in connection.execute("pragma integrity_check(10)") if fault != "ok"]
        except Corrupt as error:
            return [str(error)]

    def hot_bytes(self) -> int:
        with self.read() as connection:
            pages, free, size = (_pragma(connection, name) for name in ("page_count", "freelist_count", "page_size"))
        return (pages - free) * size

    def reclaim(self, thorough: bool = False) -> None:
        if thorough:
            return self._scrub()
        with self.read() as connection:
            free = _pragma(connection, "freelist_count")
        for _ in range(0, free, _VACUUM_PAGES):
            with self._pool.lend(to_write=True, atomic=False) as connection:
                connection.executescript(f"pragma incremental_vacuum({_VACUUM_PAGES})")
        self._checkpoint()

    def _checkpoint(self) -> None:
        with self._pool.lend(to_write=True, atomic=False) as connection:
            _pragma(connection, "wal_checkpoint(passive)")

    def _scrub(self) -> None:
        with self._pool.lend(to_write=True, atomic=False) as connection:
            connection.execute("vacuum")
        deadline = time.monotonic() + BUSY_SECONDS
        while not self._empty_wal():
            if time.monotonic() > deadline:
                raise Unavailable(
                    "the records are forgotten, but a long read keeps their bytes on disk until the next compaction"
                )
            time.sleep(0.02)

    def _empty_wal(self) -> bool:
        """A checkpoint keeps writers out while it waits for readers, so each try is short."""
        with self._pool.lend(to_write=True, atomic=False) as connection:
            connection.execute(f"pragma busy_timeout = {_CHECKPOINT_MS}")
            try:
                return not _pragma(connection, "wal_checkpoint(truncate)")
            finally:
                connection.execute(f"pragma busy_timeout = {BUSY_SECONDS * 1000:.0f}")

    def close(self) -> None:
        self._pool.close()

    def _check_writable(self) -> None:
        if self._read_only:
            raise InvalidInput("the store was opened read-only")

    def _check_format(self) -> None:
        with self.read() as connection:
            application, version = _pragma(connection, "application_id"), _pragma(connection, "user_version")
        if application != APPLICATION_ID:
            raise InvalidInput(f"{self._layout.root} is not a store: {self._layout.database.name} is not memstore's")
        if version > FORMAT_VERSION:
            raise Incompatible(
                f"{self._layout.root} has format version {version}, which is newer than this memstore's "
                f"{FORMAT_VERSION}; upgrade memstore"
            )


def _pragma(connection: Transaction, name: str) -> int:
    return int(connection.execute(f"pragma {name}").fetchall()[0][0])
