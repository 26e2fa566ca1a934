"""One connection to a store's SQLite file, with the locks of our own that go with it."""

import os
import sqlite3
import time
from contextlib import suppress

from memstore.errors import Unavailable
from memstore.storage import disk
from memstore.storage.folder.locks import Anchor, ReadLock, WriteLock
from memstore.storage.folder.stamp import is_wal_orphaned, mark_overwritten
from memstore.storage.layout import Layout

APPLICATION_ID = 0x6D656D73  # "mems"
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
_TICK_NS = 50_000_000  # within this, two changes to a folder may get the same time


def identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """What tells a file from another that takes its name."""
    try:
        status = os.stat(path)  # noqa: PTH116 (faster, and on the path of every transaction)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


class Connection:
    def __init__(self, layout: Layout, anchor: Anchor, read_only: bool) -> None:
        self._layout, self._anchor, self._read_only = layout, anchor, read_only
        self.write_lock, self.read_lock = WriteLock(layout.write_lock), ReadLock()
        self.is_closed = False
        self.is_makeshift = False  # it can only read, and must not be kept
        self._files: dict[str, tuple[int, int] | None] = {}
        self._folder, self._sound_folder = bytes(layout.root), (0, 0, 0)

    def open(self, sync: bool, busy_seconds: float, to_write: bool) -> None:
        database, anchor = self._layout.database, self._anchor
        with anchor.lock, disk.disk_errors():
            if not anchor.users:
                self._drop_orphaned_wal(busy_seconds)
            anchor.join(self, database)
            self._connect_as_able(sync, busy_seconds, to_write)
            self.is_makeshift = anchor.has_no_index
            if not self.is_makeshift:
                anchor.hold_index(self._layout)
            if anchor.stamp and anchor.stamp.is_unlisted and self.write_lock.take():
                with suppress(OSError):  # a full disk must not stop reading
                    anchor.stamp.list_stamps(self.sql)  # a reader too, since it leaves the log behind
                self.write_lock.release()
            self.read_lock = anchor.lend_read_lock(self._layout.wal_index)
            self._files = {str(path): identity(path) for path in (self._layout.wal, self._layout.wal_index)}
            self._files[str(database)] = anchor.identity
            if not self._read_only:
                self._files[str(self._layout.restored)] = None  # a restore has begun if it appears

    def _drop_orphaned_wal(self, busy_seconds: float) -> None:
        """Delete a write-ahead log whose database was overwritten, before SQLite applies it to the new one."""
        deadline = time.monotonic() + busy_seconds
        while is_wal_orphaned(self._layout):
            if self.write_lock.take():
                if is_wal_orphaned(self._layout):  # without the lock, the files may be from different moments
                    import shutil  # it would slow every hook

                    mark_overwritten(self._layout)
                    shutil.rmtree(self._layout.search, ignore_errors=True)  # it indexes what was overwritten
                    self._layout.wal.unlink()
                    disk.sync_folder(self._layout.root)
                    self._layout.wal_index.unlink()
                self.write_lock.release()
            elif time.monotonic() > deadline:
                raise Unavailable(f"cannot use {self._layout.database}: database is locked")
            else:
                time.sleep(0.01)

    def _connect_as_able(self, sync: bool, busy_seconds: float, to_write: bool) -> None:
        mode = "ro" if self._read_only else "rw"
        if self._read_only and not os.access(self._layout.root, os.W_OK) and not self._layout.wal.exists():
            mode += "&immutable=1"  # a reader of a write-ahead log must otherwise create files beside it
        try:
            self._connect(mode, sync, busy_seconds)
        except sqlite3.OperationalError as error:
            if to_write or getattr(error, "sqlite_errorcode", 0) not in _NO_ROOM:
                raise
            self.sql.close()
            self._anchor.has_no_index = True
            self._connect("ro&readonly_shm=1", sync, busy_seconds)  # keeps the index in memory

    def _connect(self, mode: str, sync: bool, busy_seconds: float) -> None:
        uri = f"{self._layout.database.as_uri()}?mode={mode}"
        self.sql = sqlite3.connect(uri, timeout=busy_seconds, isolation_level=None, check_same_thread=False, uri=True)
        # macOS flushes the drive's own cache only with fullfsync.
        self.sql.executescript(
            "pragma fullfsync = on; pragma secure_delete = fast; pragma journal_size_limit = 8000000"
        )
        set_sync(self.sql, sync)
        self.syncs: bool | None = sync
        self.sql.execute("pragma user_version").fetchall()
        # A copy that SQLite's own tools made has a rollback journal, and the anchor would block each of its commits.
        if self.sql.execute("pragma journal_mode").fetchall() != [("wal",)]:
            self._anchor.let_go()
            if mode == "rw" and self.sql.execute("pragma application_id").fetchall() == [(APPLICATION_ID,)]:
                self.sql.execute("pragma journal_mode = wal").fetchall()
                self._anchor.join(self, self._layout.database)
                self.sql.execute("pragma user_version").fetchall()

    def set_syncs(self, each_commit: bool) -> None:
        self.syncs = None  # unknown, should an interrupt come here
        set_sync(self.sql, each_commit)
        self.syncs = each_commit

    def lost_file(self) -> str | None:
        """A path that no longer leads to the file that this connection uses.

        The files are looked at only when the folder has changed, since a look at one slows its next sync.
        """
        status = os.stat(self._folder)  # noqa: PTH116
        if (folder := (status.st_dev, status.st_ino, status.st_mtime_ns)) != self._sound_folder:
            # A file system that keeps coarse times cannot be trusted to show a change.
            is_settled = time.time_ns() - status.st_mtime_ns > _TICK_NS and status.st_mtime_ns % 10**7
            for path, known in self._files.items():
                if identity(path) != known:
                    return path
            if is_settled:
                self._sound_folder = folder
        return None

    def end_transaction(self, was_writing: bool) -> None:
        try:  # noqa: SIM105 (faster, and on the path of every transaction)
            self.sql.rollback()
        except (sqlite3.ProgrammingError, AttributeError):
            pass  # it is closed, or never opened
        (self.write_lock if was_writing else self.read_lock).release()

    def abandon(self) -> None:
        """Roll back, and fail every later statement. It is left for its user to close.

        A finalizer can run in the middle of a statement, and closing the connection there would crash the process.
        """
        self.is_closed = True
        with suppress(sqlite3.Error):
            self.sql.rollback()
            self.sql.set_authorizer(lambda *action: sqlite3.SQLITE_DENY)
        self.read_lock.release()
        self.write_lock.close()

    def close(self) -> None:
        self.is_closed = True
        with suppress(sqlite3.Error):
            self.end_transaction(was_writing=False)
        anchor = self._anchor
        with anchor.lock:
            is_last = set(anchor.users) == {self}
            is_overwritten = False
            with suppress(OSError):
                is_overwritten = bool(anchor.stamp and not anchor.stamp.is_intact())
                if is_last and not is_overwritten and self._may_checkpoint():
                    anchor.let_go()
            if hasattr(self, "sql"):
                self.sql.close()
            anchor.give_back(self.read_lock)
            anchor.users.discard(self)
            if is_last:
                anchor.close_files()
                if is_overwritten:
                    with suppress(OSError, Unavailable):  # else the next to open the store does it
                        self._drop_orphaned_wal(0)
            self.write_lock.close()

    def _may_checkpoint(self) -> bool:
        """If the write lock is taken, this is not the last connection of all anyway."""
        wal, index = (str(path) for path in (self._layout.wal, self._layout.wal_index))
        if self._read_only or self.is_makeshift or not self._files:
            return False
        # A write-ahead log that was deleted can still be saved, unless another process has begun a new one.
        is_ours = identity(wal) in (None, self._files[wal]) and identity(index) in (None, self._files[index])
        return is_ours and identity(self._layout.database) == self._anchor.identity and self.write_lock.take()


def set_sync(connection: sqlite3.Connection, each_commit: bool) -> None:
    connection.execute(f"pragma synchronous = {'full' if each_commit else 'normal'}")
