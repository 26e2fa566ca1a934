"""The names of the files in a store's folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "log.sqlite"

    @property
    def new_database(self) -> Path:
        return self.root / ".new.sqlite"

    @property
    def settings(self) -> Path:
        return self.root / "settings.toml"

    @property
    def lease(self) -> Path:
        return self.root / ".lease"

    @property
    def search(self) -> Path:
        return self.root / "search"

    @property
    def segments(self) -> Path:
        return self.root / "segments"
