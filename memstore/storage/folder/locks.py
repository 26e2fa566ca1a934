"""Locks of our own beside SQLite's, which a program cannot drop by accident.

SQLite tells other processes with POSIX locks that it has a database open, and which snapshot it reads. A process loses
all of those when it closes any descriptor of the file, as a file search or a copy of the folder does. The others then
take themselves to be alone, and overwrite the snapshot or delete the write-ahead log. So the same bytes are also locked
through an open file description, which only its own closing ends. Windows has no such fault.
"""

import os
import struct
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, ClassVar

from memstore.background import on_fork
from memstore.storage import disk
from memstore.storage.folder.stamp import Stamp
from memstore.storage.layout import Layout

if sys.platform == "win32":
    import msvcrt

    _TAKE, _RELEASE = msvcrt.LK_NBLCK, msvcrt.LK_UNLCK
    _TRY = _WAIT = _SHARED = _FREE = 0

    def _lock_file(file: BinaryIO, operation: int) -> None:
        msvcrt.locking(file.fileno(), operation, 1)
else:
    import fcntl

    _TAKE, _RELEASE, _lock_file = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN, fcntl.flock
    _TRY, _WAIT = getattr(fcntl, "F_OFD_SETLK", 0), getattr(fcntl, "F_OFD_SETLKW", 0)
    _SHARED, _FREE = fcntl.F_RDLCK, fcntl.F_UNLCK


def _request(kind: int, start: int, length: int) -> bytes:
    if sys.platform == "darwin":
        return struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    return struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)


# The start and length of SQLite's locks: https://www.sqlite.org/walformat.html
_DATABASE_IN_USE = 0x40000002, 510
_INDEX_IN_USE = 128, 1
# A checkpoint holds byte 121 while it runs. It needs 123 to write to the database, and 124 to restart the log.
_ENTER_SNAPSHOT = _request(_SHARED, 121, 4)
_LET_CHECKPOINTS_QUEUE = _request(_FREE, 121, 2)
_LEAVE_SNAPSHOT = _request(_FREE, 121, 4)


class WriteLock:
    """Held for every commit and checkpoint. It is on the path of each append, which must not import portalocker.

    SQLite's own write lock goes when the program closes any descriptor of its file, and up to version 3.51.2 it lets a
    checkpoint race with a commit.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def take(self) -> bool:
        """False if another has it."""
        if (file := self._file) is None:
            file = self._file = open(self._path, "ab", 0, opener=_owner_only)  # noqa: SIM115
        try:
            _lock_file(file, _TAKE)
        except (BlockingIOError, PermissionError):
            return False
        except (OSError, ValueError):
            pass  # the file system has no such locks, or a signal handler has closed the connection
        return True

    def release(self) -> None:
        try:
            if file := self._file:
                _lock_file(file, _RELEASE)
        except (OSError, ValueError):
            pass

    def close(self) -> None:
        """It can be taken again."""
        self.release()
        file, self._file = self._file, None
        if file:
            file.close()


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, disk.OWNER_ONLY_FILE)


class ReadLock:
    """Held for every snapshot, which no checkpoint can then overwrite.

    A checkpoint that waits for readers keeps new ones out, or readers that overlap would hold it up for good.
    """

    def __init__(self, index: BinaryIO | None = None) -> None:
        self.index = index

    def take(self) -> bool:
        """False while a checkpoint runs."""
        return _lock_bytes(self.index, _TRY, _ENTER_SNAPSHOT) and _lock_bytes(self.index, _TRY, _LET_CHECKPOINTS_QUEUE)

    def release(self) -> None:
        _lock_bytes(self.index, _TRY, _LEAVE_SNAPSHOT)


class Anchor:
    """One for each database file in a process, since closing its files would drop the locks of every connection."""

    _all: ClassVar = weakref.WeakValueDictionary[object, "Anchor"]()

    def __init__(self, identity: tuple[int, int] | None) -> None:
        self.identity = identity
        self._reset()
        on_fork(self, in_child=Anchor._reset)

    def _reset(self) -> None:
        self.lock = threading.RLock()  # to join or leave
        self.users = weakref.WeakSet[object]()
        self.has_no_index = False  # SQLite shares that state among a process's connections
        self.stamp: Stamp | None = None
        self._database: BinaryIO | None = None
        self._index: BinaryIO | None = None
        self._spare_indexes: list[BinaryIO] = []

    @classmethod
    def of(cls, identity: tuple[int, int] | None) -> "Anchor":
        return cls._all.setdefault(identity, Anchor(identity))

    def join(self, user: object, database: Path) -> None:
        """Before the connection's first read."""
        if not self.users:
            self.close_files()
        self.users.add(user)
        self._database = self._database or database.open("rb", buffering=0)
        _lock_bytes(self._database, _WAIT, _request(_SHARED, *_DATABASE_IN_USE))

    def hold_index(self, layout: Layout) -> None:
        """After the first read, since the first process to come must find the index unused, and build it again."""
        with suppress(OSError):  # one that cannot write to the index has not built it
            self._index = self._index or layout.wal_index.open("r+b", buffering=0)
            _lock_bytes(self._index, _WAIT, _request(_SHARED, *_INDEX_IN_USE))
            if self._database and _TRY:
                self.stamp = self.stamp or Stamp(self._database.fileno(), self._index.fileno(), layout)

    def lend_read_lock(self, index: Path) -> ReadLock:
        """Each connection has its own. Give it back, since its file must stay open."""
        if self._spare_indexes:
            return ReadLock(self._spare_indexes.pop())
        try:
            return ReadLock(index.open("rb", buffering=0) if _TRY else None)
        except FileNotFoundError:  # so no process can checkpoint either
            return ReadLock()

    def give_back(self, lock: ReadLock) -> None:
        index, lock.index = lock.index, None
        if index:
            self._spare_indexes.append(index)

    def let_go(self) -> None:
        """So that the last connection of all can move the write-ahead log into the database as it closes."""
        _lock_bytes(self._database, _TRY, _request(_FREE, *_DATABASE_IN_USE))
        _lock_bytes(self._index, _TRY, _request(_FREE, *_INDEX_IN_USE))

    def close_files(self) -> None:
        files: list[BinaryIO | Stamp | None] = [self._database, self._index, self.stamp, *self._spare_indexes]
        self.has_no_index, self.stamp = False, None
        self._database, self._index, self._spare_indexes = None, None, []
        for file in filter(None, files):
            file.close()


def _lock_bytes(file: BinaryIO | None, command: int, request: bytes) -> bool:
    """False if another holds those bytes. A system or a file system without such locks is left with SQLite's own."""
    if sys.platform != "win32" and file and command:
        try:
            fcntl.fcntl(file, command, request)
        except (BlockingIOError, PermissionError):
            return False
        except (OSError, ValueError):  # the latter if the garbage collector has closed the file first
            pass
    return True
