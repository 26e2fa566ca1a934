"""Noticing that another database was copied over `log.sqlite`, as when a backup is restored over an open store.

SQLite applies a write-ahead log to whatever file has the database's name, which destroys a file that it was not written
for. So whoever begins a write-ahead log gives the database a random schema cookie, its stamp, which no copy has yet.
The log's index lists the stamps that the file may have: the old and the new one, and only the new once that is on disk.

The list is in eight bytes that SQLite locks and never reads or writes: https://www.sqlite.org/walformat.html

A checkpoint that is under way writes our stamp over the copy's, in a file that then has pages of both. So the write
lock's file, which a copy of the folder replaces too, holds a random token for as long as the write-ahead log lives.
"""

import os
import sqlite3
import struct
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from memstore.storage import disk
from memstore.storage.layout import Layout

_COOKIE_AT, _WAL_SALT_AT, _STAMPS_AT = 40, 16, 120
_INDEX_HEADER = struct.Struct("=16xI12x8s56xI20xII")
_TOKEN_BYTES = 8
_DRIFT = 4096  # a vacuum, or a change of the schema, adds one to the cookie


class _Index(NamedTuple):
    frames: int
    salt: bytes  # that of the write-ahead log which it describes
    checkpointed: int  # frames
    old: int
    new: int  # 0 until the first write

    def allows(self, cookie: int) -> bool:
        return not self.new or self.old <= cookie < self.old + _DRIFT or self.is_new(cookie)

    def is_new(self, cookie: int) -> bool:
        return self.new <= cookie < self.new + _DRIFT


def random_stamp() -> int:
    return _DRIFT + int.from_bytes(os.urandom(4)) % (2**31 - 3 * _DRIFT)


class Stamp:
    """Looks at the descriptors of a database and of its index, which must stay open for as long as it is used."""

    def __init__(self, database: int, index: int, layout: Layout) -> None:
        self._database, self._index, self._layout = database, index, layout
        self._token: tuple[BinaryIO, bytes] | None = None  # from this process's first write on
        self._first_seen = _read_cookie(database)
        self._settled: bytes | None = None  # the cookie, once the index allows no other
        self._is_broken = self._is_marked = False
        self.is_applied = False

    def is_intact(self) -> bool:
        """Whether the file is still the one that the write-ahead log belongs to. Once false, it stays false."""
        if (stored := os.pread(self._database, 4, _COOKIE_AT)) != self._settled:
            cookie, index = int.from_bytes(stored), _read_index(self._index)
            if not index.new:
                self._is_broken |= cookie != self._first_seen
            elif not index.allows(cookie):  # a checkpoint may have come between the two reads
                self._is_broken |= not index.allows(_read_cookie(self._database))
            self._settled = stored if index.old == index.new == cookie else None
        if token := self._token:
            self._is_broken |= os.pread(token[0].fileno(), _TOKEN_BYTES, 0) != token[1]
        if self._is_broken and not self._is_marked:
            self._is_marked = True
            mark_overwritten(self._layout)
        return not self._is_broken

    def close(self) -> None:
        token, self._token = self._token, None
        if token:
            token[0].close()

    @property
    def is_unlisted(self) -> bool:
        """Whether a crash left the write-ahead log, and SQLite has since made a new index for it."""
        index = _read_index(self._index)
        return bool(index.frames and not index.new)

    def list_stamps(self, sql: sqlite3.Connection) -> _Index:
        """A log that has begun keeps the stamp that it has. Call it with the write lock held."""
        if (index := _read_index(self._index)).new:
            return index
        with suppress(OSError), self._layout.write_lock.open("r+b", buffering=0) as file:  # a full disk has no room
            file.write(os.urandom(_TOKEN_BYTES))
        return self._list(_read_cookie(self._database), _committed_cookie(sql) if index.frames else random_stamp())

    def apply(self, sql: sqlite3.Connection) -> None:
        """Call it before each write until `is_applied`, with the write lock held."""
        with disk.disk_errors():
            index = self.list_stamps(sql)
            if not self._token:
                file = self._layout.write_lock.open("rb", buffering=0)
                self._token = file, file.read(_TOKEN_BYTES)
        if index.is_new(_committed_cookie(sql)):
            self.is_applied = True
        else:
            sql.execute(f"pragma schema_version = {index.new}")
            if not index.is_new(kept := _committed_cookie(sql)):  # in its defensive mode, SQLite ignores that
                with disk.disk_errors():
                    self._list(index.old, kept)

    def settle(self) -> None:
        """Stop allowing the old stamp if a checkpoint has synced the new one. Call it with the write lock held."""
        if self._settled is None and (index := _read_index(self._index)).checkpointed == index.frames:
            cookie = _read_cookie(self._database)
            if index.new and index.is_new(cookie):
                with suppress(OSError):  # the caller's write has committed, and the next tries again
                    self._list(cookie, cookie)

    def _list(self, old: int, new: int) -> _Index:
        os.pwrite(self._index, struct.pack("=II", old, new), _STAMPS_AT)
        return _read_index(self._index)


def mark_overwritten(layout: Layout) -> None:
    with suppress(OSError):
        layout.overwritten.touch(disk.OWNER_ONLY_FILE)


def is_wal_orphaned(layout: Layout) -> bool:
    """Whether the folder's write-ahead log was written for another file. This drops the process's locks on both."""
    if os.name == "nt":
        return False
    with suppress(FileNotFoundError), layout.wal_index.open("rb") as file, layout.database.open("rb") as database:
        index = _read_index(file.fileno())
        if not index.allows(_read_cookie(database.fileno())):
            with layout.wal.open("rb") as wal:
                # After a power loss, the index may be left from an earlier log.
                return os.pread(wal.fileno(), len(index.salt), _WAL_SALT_AT) in (index.salt, b"")
    return False


def _committed_cookie(sql: sqlite3.Connection) -> int:
    return int(sql.execute("pragma schema_version").fetchall()[0][0])


def _read_cookie(database: int) -> int:
    return int.from_bytes(os.pread(database, 4, _COOKIE_AT))


def _read_index(index: int) -> _Index:
    header = os.pread(index, _INDEX_HEADER.size, 0)
    return _Index(*_INDEX_HEADER.unpack(header.ljust(_INDEX_HEADER.size, b"\0")))
