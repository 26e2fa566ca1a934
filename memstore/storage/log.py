"""The log that every other part reads and writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from memstore.errors import InvalidInput, NotFound
from memstore.model.windows import Clock, to_micros
from memstore.storage.database import Database
from memstore.storage.disk import disk_errors
from memstore.storage.files import LocalFiles, SegmentFiles
from memstore.storage.layout import Layout
from memstore.storage.reader import Reader
from memstore.storage.segments import Segments
from memstore.storage.sqlite import SqliteDatabase
from memstore.storage.writer import Writer


class Log:
    def __init__(self, database: Database, files: SegmentFiles, clock: Clock, read_only: bool) -> None:
        self.database, self.segments, self.read_only = database, Segments(files), read_only
        self._clock = clock
        with self.read() as reader:
            self.zone = ZoneInfo(reader.settings()["timezone"])

    def now(self) -> int:
        moment = self._clock()
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise InvalidInput(f"the clock must return a datetime with a time zone, not {moment!r:.60}")
        return to_micros(moment)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self.database.read() as transaction:
            yield Reader(transaction, self.segments)

    @contextmanager
    def write(self, session: str | None = None) -> Iterator[Writer]:
        with self.database.write(session) as transaction:
            yield Writer(transaction, self.segments)


def open_log(layout: Layout, timezone: str | None, sync: bool, read_only: bool, clock: Clock) -> Log:
    """Open the store in a folder. Unless `read_only`, create it if the folder is missing or empty."""
    if timezone is not None:
        _check_zone(timezone)
    with disk_errors():
        is_new = _is_new(layout)
    if is_new:
        if read_only:
            raise NotFound(f"there is no store at {layout.root}")
        settings = {"timezone": timezone or _machine_zone(), "id": os.urandom(16).hex()}
        SqliteDatabase.create(
            layout, lambda new: new.executemany("insert into settings values (?, ?)", settings.items())
        )
    log = Log(SqliteDatabase(layout, sync, read_only), LocalFiles(layout.segments), clock, read_only)
    if timezone not in (None, log.zone.key):
        log.database.close()
        raise InvalidInput(f"the store's time zone is fixed as {log.zone.key}, so it cannot be opened as {timezone}")
    return log


def _is_new(layout: Layout) -> bool:
    root: Path = layout.root
    if not root.exists():
        return True
    if not root.is_dir():
        raise InvalidInput(f"{root} is not a store: it is a file, and a store is a folder")
    # Listed first, since another process may be creating the store right now.
    has_files = any(not entry.name.startswith(".") for entry in root.iterdir())
    if layout.database.exists():
        return False
    if has_files:
        raise InvalidInput(f"{root} is not a store: it holds other files and no {layout.database.name}")
    return True


def _check_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInput(f"{name!r:.60} is not a time zone: use a name such as UTC or Europe/Berlin") from None


def _machine_zone() -> str:
    import tzlocal

    try:
        name = tzlocal.get_localzone_name() or "UTC"
        ZoneInfo(name)
    except (KeyError, ValueError) as error:
        raise InvalidInput(f"cannot name this machine's time zone, so pass one: {error}") from None
    return name
