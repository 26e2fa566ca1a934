"""Opening a store by its folder or its URL, and creating it if it is new."""

import os
from collections.abc import Callable
from zoneinfo import ZoneInfo

from memstore.errors import InvalidInput, NotFound, missing_extra
from memstore.model.checks import check_path, is_url
from memstore.model.times import Clock
from memstore.storage.database import Transaction
from memstore.storage.disk import disk_errors
from memstore.storage.folder import sqlite
from memstore.storage.folder.restoring import finish_restore
from memstore.storage.folder.sqlite import SqliteDatabase
from memstore.storage.layout import Layout
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.segments import LocalFiles, Segments
from memstore.storage.writer import Writer

MIGRATING = "migrating"  # a row of `settings` that names the source, for as long as the copy is not whole
PROXY_KEY = "proxy_key"  # another, without which the proxy would not know the conversations that it has filed


def open_log(
    location: str | os.PathLike[str],
    segments: str | None,
    timezone: str | None,
    sync: bool,
    read_only: bool,
    clock: Clock,
    allow_migrating: bool = False,
) -> tuple[Layout, Log]:
    """The store's folder on this machine, and its log. Unless `read_only`, a store that is missing is created."""
    if timezone is not None:
        _check_zone(timezone)

    def new_settings() -> dict[str, str]:
        return {"timezone": timezone or _machine_zone(), "id": new_id()}

    log: Log
    if isinstance(location, str) and is_url(location):
        try:
            from memstore.storage.cluster.log import open_cluster
        except ImportError as error:
            raise missing_extra("cluster", error) from None
        layout, log = open_cluster(location, segments, new_settings, sync, read_only, clock)
    else:
        layout = Layout(check_path(location, "the store's path"))
        if segments is not None:
            raise InvalidInput("a store in a folder keeps its segments there; segments goes with a postgresql:// URL")
        log = _open_folder(layout, new_settings, sync, read_only, clock)
    try:
        if timezone not in (None, log.zone.key):
            raise InvalidInput(
                f"the store's time zone is fixed as {log.zone.key}, so it cannot be opened as {timezone}"
            )
        if MIGRATING in log.settings_when_opened and not allow_migrating:
            raise InvalidInput(f"the migration to {log.url or layout.root} is not finished; run it again")
        if not read_only:
            log.upgrade()
    except BaseException:
        log.database.close()
        raise
    return layout, log


def new_id() -> str:
    return os.urandom(16).hex()


def _open_folder(
    layout: Layout, new_settings: Callable[[], dict[str, str]], sync: bool, read_only: bool, clock: Clock
) -> Log:
    with disk_errors():
        is_new = _is_new(layout)
    if is_new:
        if read_only:
            raise NotFound(f"there is no store at {layout.root}")
        create_folder(layout, new_settings())
    if not read_only and layout.restored.exists():
        with disk_errors():
            finish_restore(layout, sqlite.BUSY_SECONDS)
    database = SqliteDatabase(layout, sync, read_only)
    return Log(database, Segments(LocalFiles(layout.segments, database.check_in_place)), clock, read_only)


def create_folder(
    layout: Layout, settings: dict[str, str], source: Reader | None = None, is_backup: bool = False
) -> None:
    """Make a store, empty or with the rows of another."""

    def fill(transaction: Transaction) -> None:
        writer = Writer(transaction, Segments(LocalFiles(layout.segments)))
        for name, value in settings.items():
            writer.add_setting(name, value)
        if source:
            writer.copy_from(source)

    SqliteDatabase.create(layout, fill, is_backup)


def _is_new(layout: Layout) -> bool:
    root = layout.root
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
