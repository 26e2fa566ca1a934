"""The folder of derived files, and the lock that its writers share."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from memstore.storage import disk


@dataclass(frozen=True)
class SearchFolder:
    root: Path

    @property
    def words(self) -> Path:
        return self.root / "words"

    @property
    def vectors(self) -> Path:
        return self.root / "vectors"

    @contextmanager
    def lock(self, wait: bool, name: str = "write") -> Iterator[bool]:
        """Whether the lock is held. It is not the log's lease, since each machine has a folder of its own."""
        lock = filelock.FileLock(self.root / f".{name}.lock", mode=disk.OWNER_ONLY_FILE)
        try:
            with disk.disk_errors(), suppress(filelock.Timeout):
                disk.make_folder(self.root)
                lock.acquire(blocking=wait)
            yield lock.is_locked
        finally:
            lock.release()


def remove(folder: Path) -> None:
    if folder.exists():
        with disk.disk_errors():
            shutil.rmtree(folder)
            disk.sync_folder(folder.parent)
