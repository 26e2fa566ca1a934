"""Finishing a restore, in which a backup's files were copied over a store's.

A process that had the store open may have checkpointed into `log.sqlite` while the copy wrote it, and two writers of
one file mix. So a backup has a second copy of its database, and the next to open the store takes that one.
"""

import struct
import time
from pathlib import Path

from memstore.errors import Unavailable
from memstore.storage import disk
from memstore.storage.folder.locks import WriteLock
from memstore.storage.layout import Layout

_PAGES = struct.Struct(">16xH10xI")  # their size and their number, in the database's header


def finish_restore(layout: Layout, busy_seconds: float) -> None:
    """Call it before a store is opened for writing, if it has a `restored` file. That is then gone."""
    lock, deadline = WriteLock(layout.write_lock), time.monotonic() + busy_seconds
    try:
        while not lock.take():
            if time.monotonic() > deadline:
                raise Unavailable(f"cannot use {layout.database}: database is locked")
            time.sleep(0.01)
        if layout.restored.exists():  # else another process was first
            _take_restored(layout)
    finally:
        lock.close()


def publish_copy(source: Path, target: Path) -> None:
    with source.open("rb") as file, disk.publishing(target) as copy:
        copy.writelines(iter(lambda: file.read(2**20), b""))


def _take_restored(layout: Layout) -> None:
    import shutil  # it would slow every hook

    with layout.restored.open("rb") as file:
        size, pages = _PAGES.unpack(file.read(_PAGES.size).ljust(_PAGES.size, b"\0"))
    if not pages or layout.restored.stat().st_size != size * pages:
        raise Unavailable(f"{layout.restored} is cut short; let the copy of the backup finish, or copy it again")
    shutil.rmtree(layout.search, ignore_errors=True)  # it indexes what was overwritten
    for path in (layout.wal, layout.wal_index):
        path.unlink(missing_ok=True)
    publish_copy(layout.restored, layout.database)
    layout.restored.unlink()
    disk.sync_folder(layout.root)
