"""File locks, which the system frees when their holder dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from memstore.background import on_fork
from memstore.errors import Unavailable
from memstore.storage import disk

if sys.platform == "win32":
    import msvcrt

    _TAKE, _RELEASE = msvcrt.LK_NBLCK, msvcrt.LK_UNLCK

    def _lock(file: BinaryIO, operation: int) -> None:
        msvcrt.locking(file.fileno(), operation, 1)
else:
    import fcntl

    _TAKE, _RELEASE, _lock = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN, fcntl.flock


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
            _lock(file, _TAKE)
        except (BlockingIOError, PermissionError):
            return False
        except (OSError, ValueError):
            pass  # the file system has no such locks, or a signal handler has closed the connection
        return True

    def release(self) -> None:
        try:
            if file := self._file:
                _lock(file, _RELEASE)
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


@contextmanager
def file_lock(path: Path, wait: bool) -> Iterator[bool]:
    """Whether the lock is held, which it always is with `wait`."""
    import portalocker

    with disk.disk_errors():
        path.touch(disk.OWNER_ONLY_FILE)
        file = path.open("ab", buffering=0)
    on_fork(file, in_child=lambda file: file.close())  # a child's copy would keep the lock after its holder's death
    held = False
    try:
        while not (held := _take(file, wait)) and wait:
            pass  # Windows gives up after ten seconds
        yield held
    finally:
        if held and not file.closed:
            portalocker.unlock(file)
        file.close()


def _take(file: BinaryIO, wait: bool) -> bool:
    import portalocker

    try:
        portalocker.lock(file, portalocker.LOCK_EX if wait else portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.LockException as error:
        # portalocker 2.7, which CrewAI pins, raises `AlreadyLocked` only on Windows.
        if isinstance(error, portalocker.AlreadyLocked) or isinstance(error.__context__, BlockingIOError):
            return False
        raise Unavailable(f"cannot lock {file.name}: {error}") from error
    return True
