"""Copying one snapshot of a live store into a folder that opens as a store."""

import hashlib
import shutil
from pathlib import Path

from memstore.errors import Corrupt, InvalidInput
from memstore.storage import disk
from memstore.storage.entries import Segment
from memstore.storage.files import LocalFiles
from memstore.storage.layout import Layout
from memstore.storage.log import Log
from memstore.storage.opening import create_folder
from memstore.storage.reader import Reader
from memstore.storage.tables import SEALED_TABLES


def backup(log: Log, source: Layout, path: Path) -> None:
    """The database is written last, so a copy that was interrupted never opens as a store."""
    target = Layout(path)
    with disk.disk_errors():
        if path.is_relative_to(source.root):
            raise InvalidInput(f"{path} is inside the store; back up to a folder outside it")
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InvalidInput(f"{path} already exists; back up to a new or empty folder")
        disk.make_folder(path)
    try:
        with log.read() as reader:
            _copy_segments(log, reader, LocalFiles(target.segments))
            with disk.disk_errors():
                if source.settings.exists():
                    disk.publish(target.settings, source.settings.read_bytes())
            # A shared store keeps its segments elsewhere.
            create_folder(
                target, {name: value for name, value in reader.settings().items() if name != "segments"}, reader
            )
    except BaseException:
        if not target.database.exists():  # leave the folder empty, for the next try
            shutil.rmtree(target.segments, ignore_errors=True)
            for leftover in [*path.glob(f"{target.new_database.name}*"), target.lease, target.settings]:
                leftover.unlink(missing_ok=True)
        raise


def _copy_segments(log: Log, reader: Reader, files: LocalFiles) -> None:
    for segment in (segment for table in SEALED_TABLES for segment in reader.segments(table)):
        files.put(segment.name, sound_content(log, segment))


def sound_content(log: Log, segment: Segment) -> bytes:
    log.segments.open(segment)  # names the damage, if there is any
    with disk.disk_errors():
        content = log.segments.files.path(segment.name).read_bytes()
    if hashlib.sha256(content).hexdigest() != segment.sha256:
        raise Corrupt(f"the segment {segment.name} is damaged; it held {segment.contents}")
    return content
