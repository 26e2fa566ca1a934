"""Where segment files live. Names are relative, as in events/000000000001-1a2b3c4d.parquet."""

from pathlib import Path
from typing import Protocol

from memstore.storage import disk


class SegmentFiles(Protocol):
    root: Path

    def put(self, name: str, content: bytes | memoryview) -> None:
        """Store a new file. Once this returns, the file survives power loss."""

    def path(self, name: str) -> Path:
        """A path under `root` from which the file can be read."""

    def names(self) -> list[str]: ...

    def delete(self, name: str) -> None: ...


class LocalFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, name: str, content: bytes | memoryview) -> None:
        with disk.disk_errors():
            disk.publish(self.path(name), content)

    def path(self, name: str) -> Path:
        return self.root / name

    def names(self) -> list[str]:
        return [path.relative_to(self.root).as_posix() for path in self.root.glob("*/*.parquet*")]

    def delete(self, name: str) -> None:
        with disk.disk_errors():
            self.path(name).unlink(missing_ok=True)
            disk.sync_folder(self.path(name).parent)
