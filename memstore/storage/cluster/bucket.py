"""Segment files in S3, read through a bounded cache on this machine."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput, Unavailable
from memstore.model.text import one_line
from memstore.storage import disk
from memstore.storage.cluster.address import BucketAddress
from memstore.storage.segments import ASIDE
from memstore.storage.tables import SEALED_TABLES

_MARKER = "memstore-id"  # an object that says whose prefix this is
_ABANDONED_SECONDS = 3600  # for a download whose process died


class BucketFiles:
    def __init__(self, address: BucketAddress, store_id: str, root: Path, cache_bytes: int) -> None:
        self.address, self.root, self.cache_bytes, self._store_id = address, root, cache_bytes, store_id

    @cached_property
    def system(self) -> Any:
        """Made when first needed, so that logging neither loads pyarrow nor depends on S3."""
        from pyarrow.fs import S3FileSystem

        with self._errors():
            return S3FileSystem(**self.address.options, connect_timeout=5, request_timeout=30, allow_delayed_open=True)

    def key(self, name: str) -> str:
        return f"{self.address.path}/{name}"

    def reserve(self) -> None:
        """Take an empty prefix. Two stores must never share one, since each removes the files that it does not know."""
        from pyarrow.fs import FileSelector, FileType

        with self._errors():
            if self.system.get_file_info(self.address.path.partition("/")[0]).type == FileType.NotFound:
                raise InvalidInput(f"the bucket of {self.address.shown} does not exist")
            found = self.system.get_file_info(FileSelector(self.address.path, allow_not_found=True, recursive=True))
        if any(info.is_file for info in found):
            raise InvalidInput(f"{self.address.shown} already holds files; a new store needs an empty prefix")
        self.put(_MARKER, self._store_id.encode())

    def put(self, name: str, content: bytes | memoryview) -> None:
        with self._errors(), self.system.open_output_stream(self.key(name), compression=None) as file:
            file.write(content)

    def path(self, name: str) -> Path:
        """The cached copy, fetched if need be. As in a folder, there is no file there if the segment is lost."""
        path = self.root / name
        with disk.disk_errors():
            try:
                os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
            except FileNotFoundError:
                if (content := self.fetch(name)) is not None:
                    self._make_room(len(content))
                    disk.publish(path, content)
        return path

    def fetch(self, name: str) -> bytes | None:
        """The object itself, whatever the cache holds. None if it is lost."""
        if (content := self._get(name)) is None:
            self._check_marker()
        return content

    def holds(self, name: str) -> bool:
        with self._errors():
            return bool(self.system.get_file_info(self.key(name)).is_file)

    def names(self) -> list[str]:
        from pyarrow.fs import FileSelector

        self._check_marker()
        with self._errors():
            return [
                f"{folder}/{info.base_name}"
                for folder in (*(table.name for table in SEALED_TABLES), ASIDE.rstrip("/"))
                for info in self.system.get_file_info(FileSelector(self.key(folder), allow_not_found=True))
                if info.extension == "parquet"
            ]

    def delete(self, name: str) -> None:
        self.evict(name)
        with self._errors(), suppress(FileNotFoundError):
            self.system.delete_file(self.key(name))

    def evict(self, name: str) -> None:
        with disk.disk_errors():
            (self.root / name).unlink(missing_ok=True)

    def evict_all_but(self, names: Collection[str]) -> None:
        for path in self.root.glob("*/*.parquet"):
            if (name := path.relative_to(self.root).as_posix()) not in names:
                self.evict(name)

    def _get(self, name: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError), self.system.open_input_file(self.key(name)) as file:
            return bytes(file.read())
        return None

    def _check_marker(self) -> None:
        """With a wrong endpoint every segment seems lost, and another store's all seem unwanted."""
        if self._get(_MARKER) != self._store_id.encode():
            raise Unavailable(f"{self.address.shown} is not this store's: its {_MARKER} is missing or differs")

    def _make_room(self, size: int) -> None:
        """Delete the copies that were used longest ago. Processes share the cache, so the folder is its only record."""
        copies = []
        for path in self.root.glob("*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.suffix == ".parquet" or status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    copies.append((status.st_atime_ns, status.st_size, path))
        for _, more, path in sorted(copies, reverse=True):
            if (size := size + more) > self.cache_bytes:
                path.unlink(missing_ok=True)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput:
            raise
        except (OSError, ValueError) as error:
            raise Unavailable(f"cannot use {self.address.shown}: {one_line(str(error), 300)}") from error
