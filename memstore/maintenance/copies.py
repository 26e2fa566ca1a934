"""Copying a whole store: a backup to a folder, and a migration between a folder and PostgreSQL with S3.

Every record keeps its position, and so its ref. The source is only read.
"""

import hashlib
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from memstore.errors import Corrupt, InvalidInput, Unavailable
from memstore.maintenance.verify import verify
from memstore.model.times import system_clock
from memstore.storage import disk
from memstore.storage.layout import Layout
from memstore.storage.log import Log
from memstore.storage.opening import MIGRATING, PROXY_KEY, create_folder, new_id, open_log
from memstore.storage.reader import Reader
from memstore.storage.segments import LocalFiles, Segment
from memstore.storage.sweep import sweep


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
            for segment in reader.all_segments():
                LocalFiles(target.segments).put(segment.name, sound_content(log, segment))
            _copy_settings(source, target)
            settings = reader.settings() | {"id": new_id()}  # so that a restore does not adopt the store's search index
            settings.pop("segments", None)  # a shared store keeps its segments elsewhere
            create_folder(target, settings, reader, is_backup=True)
    except BaseException:
        if not target.database.exists():  # leave the folder empty, for the next try
            shutil.rmtree(target.segments, ignore_errors=True)
            databases = path.glob(f"{target.new_database.name}*")
            for leftover in [*databases, target.lease, target.restored, *target.own_files]:
                leftover.unlink(missing_ok=True)
        raise


def sound_content(log: Log, segment: Segment) -> bytes:
    log.segments.open(segment)  # names the damage, if there is any
    with disk.disk_errors():
        content = log.segments.files.path(segment.name).read_bytes()
    if hashlib.sha256(content).hexdigest() != segment.sha256:
        raise Corrupt(f"the segment {segment.name} is damaged; it held {segment.contents}")
    return content


@dataclass(frozen=True)
class Migration:
    sessions: int
    events: int
    segments: int
    segments_copied: int  # fewer, if an earlier try had copied some


def migrate(source: str, target: str, segments: str | None = None) -> Migration:
    """The target is marked first, and does not open as a store until it is whole and checked."""
    with ExitStack() as stack:
        old_layout, old = open_log(source, None, None, True, True, system_clock)
        stack.callback(old.database.close)
        new_layout, new = open_log(target, segments, old.zone.key, True, False, system_clock, allow_migrating=True)
        stack.callback(new.database.close)
        with new.database.lease(wait=True):
            _mark(old, new, new.url or str(new_layout.root))
            with old.read() as reader:
                done = _copy(old, reader, new)
            _copy_settings(old_layout, new_layout)
            sweep(new, erasing=True)  # what an earlier try copied, and the source has since replaced
            _check(old, new)
            with new.write() as writer:
                writer.drop_setting(MIGRATING)
    return done


def _mark(old: Log, new: Log, where: str) -> None:
    with old.read() as reader:
        source_id = reader.settings()["id"]
    with new.write() as writer:
        settings = writer.settings()
        if settings.get(MIGRATING) == source_id:
            return
        if MIGRATING in settings:
            raise InvalidInput(f"{where} holds an unfinished migration of another store")
        if settings["id"] == source_id or writer.last_position() or writer.tokens():
            raise InvalidInput(f"{where} already holds a store; migrate to a new folder or database")
        writer.add_setting(MIGRATING, source_id)


def _copy(old: Log, reader: Reader, new: Log) -> Migration:
    segments = reader.all_segments()
    present, copied = set(new.segments.files.names()), 0
    for segment in segments:
        try:
            if segment.name in present:
                new.segments.open(segment, recheck=True)
                continue
        except Corrupt:
            new.segments.files.delete(segment.name)
        new.segments.files.put(segment.name, sound_content(old, segment))
        copied += 1
    with new.write() as writer:
        writer.copy_from(reader)
        if key := reader.settings().get(PROXY_KEY):
            writer.drop_setting(PROXY_KEY)
            writer.add_setting(PROXY_KEY, key)
    sessions = reader.sessions()
    return Migration(len(sessions), sum(row.events for row in sessions), len(segments), copied)


def _copy_settings(old: Layout, new: Layout) -> None:
    with disk.disk_errors():
        for source, target in zip(old.own_files, new.own_files, strict=True):
            if source.exists():
                disk.publish(target, source.read_bytes())


def _check(old: Log, new: Log) -> None:
    """The source is read afresh and last, so that a write that the copy missed is noticed."""
    if problems := verify(new):
        raise Corrupt(f"the copy has a problem: {problems[0]}; run `memstore verify` on the source")
    if _checksums(new) != _checksums(old):
        raise Unavailable("the source changed while it was copied; stop its writers, and run the migration again")


def _checksums(log: Log) -> dict[str, int]:
    with log.read() as reader:
        return reader.table_hashes()
