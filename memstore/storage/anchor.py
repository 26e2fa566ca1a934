"""Copies of SQLite's shared locks that a program cannot drop by accident.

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
from memstore.storage.stamp import Stamp

if sys.platform == "win32":
    _TRY = _WAIT = _SHARED = _FREE = 0
else:
    import fcntl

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


class ReadLock:
    """Held for every snapshot, which no checkpoint can then overwrite.

    A checkpoint that waits for readers keeps new ones out, or readers that overlap would hold it up for good.
    """

    def __init__(self, index: BinaryIO | None = None) -> None:
        self.index = index

    def take(self) -> bool:
        """False while a checkpoint runs."""
        return _lock(self.index, _TRY, _ENTER_SNAPSHOT) and _lock(self.index, _TRY, _LET_CHECKPOINTS_QUEUE)

    def release(self) -> None:
        _lock(self.index, _TRY, _LEAVE_SNAPSHOT)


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
        _lock(self._database, _WAIT, _request(_SHARED, *_DATABASE_IN_USE))

    def hold_index(self, index: Path) -> None:
        """After the first read, since the first process to come must find the index unused, and build it again."""
        with suppress(OSError):  # one that cannot write to the index has not built it
            self._index = self._index or index.open("r+b", buffering=0)
            _lock(self._index, _WAIT, _request(_SHARED, *_INDEX_IN_USE))
            if self._database and _TRY:
                self.stamp = self.stamp or Stamp(self._database.fileno(), self._index.fileno())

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
        _lock(self._database, _TRY, _request(_FREE, *_DATABASE_IN_USE))
        _lock(self._index, _TRY, _request(_FREE, *_INDEX_IN_USE))

    def close_files(self) -> None:
        files = [self._database, self._index, *self._spare_indexes]
        self.has_no_index, self.stamp = False, None
        self._database, self._index, self._spare_indexes = None, None, []
        for file in filter(None, files):
            file.close()


def _lock(file: BinaryIO | None, command: int, request: bytes) -> bool:
    """False if another holds those bytes. A system or a file system without such locks is left with SQLite's own."""
    if sys.platform != "win32" and file and command:
        try:
            fcntl.fcntl(file, command, request)
        except (BlockingIOError, PermissionError):
            return False
        except (OSError, ValueError):  # the latter if the garbage collector has closed the file first
            pass
    return True
