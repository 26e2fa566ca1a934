"""The names of the files in a store's folder."""

from pathlib import Path
from typing import NamedTuple


class Layout(NamedTuple):
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "log.sqlite"

    @property
    def wal(self) -> Path:
        return self.root / "log.sqlite-wal"

    @property
    def wal_index(self) -> Path:
        return self.root / "log.sqlite-shm"

    @property
    def write_lock(self) -> Path:
        return self.root / ".writing"

    @property
    def new_database(self) -> Path:
        return self.root / ".new.sqlite"

    @property
    def restored(self) -> Path:
        """A second copy of a backup's database, which no process writes to while it is copied over a store."""
        return self.root / "restored.sqlite"

    @property
    def overwritten(self) -> Path:
        """Left when a database was copied over an open one, until the result has been found sound."""
        return self.root / ".overwritten"

    @property
    def settings(self) -> Path:
        return self.root / "settings.toml"

    @property
    def proxy_secret(self) -> Path:
        return self.root / "proxy.secret"

    @property
    def own_files(self) -> tuple[Path, ...]:
        """Those outside the log that a copy of the store needs."""
        return self.settings, self.proxy_secret

    @property
    def lease(self) -> Path:
        return self.root / ".lease"

    @property
    def forgets_seen(self) -> Path:
        """In a machine's folder for a shared store: how many forgets its copies have caught up with."""
        return self.root / "forgets"

    @property
    def search(self) -> Path:
        return self.root / "search"

    @property
    def segments(self) -> Path:
        return self.root / "segments"
