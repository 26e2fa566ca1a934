"""Making files and their names durable, and locking them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from memstore.background import on_fork
from memstore.errors import Unavailable

OWNER_ONLY_FILE = 0o600
OWNER_ONLY_FOLDER = 0o700


def unavailable(error: OSError) -> Unavailable:
    return Unavailable(f"cannot use {error.filename or 'the disk'}: {error.strerror or error}")


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unavailable(error) from error


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where `fsync` stops at the drive's own cache
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    if os.name == "nt":
        return  # Windows cannot open a folder, and journals its names
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(OWNER_ONLY_FOLDER, exist_ok=True)
        sync_folder(folder.parent)


def publish(path: Path, content: bytes | memoryview) -> None:
    with publishing(path) as file:
        file.write(content)


@contextmanager
def publishing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that is whole or absent after a power loss."""
    make_folder(path.parent)
    temporary = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        temporary.touch(OWNER_ONLY_FILE)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            _sync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextmanager
def file_lock(path: Path, wait: bool) -> Iterator[bool]:
    """A lock that the system frees when its holder dies. Gives whether it is held, which it always is with `wait`."""
    import portalocker

    with disk_errors():
        path.touch(OWNER_ONLY_FILE)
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
