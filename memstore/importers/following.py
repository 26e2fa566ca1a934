"""Logging a host's transcript as it grows, exactly as an import of the whole would.

A bookmark says how far each file has been read. It only saves time: reading from the start again logs nothing twice.
"""

import hashlib
import itertools
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from memstore.errors import InvalidInput, Unavailable
from memstore.importers.appending import Checked, CheckedEvent, Checker, append_afterwords, append_events
from memstore.importers.formats.claude_code import ClaudeCodeReader
from memstore.importers.formats.codex import CodexReader
from memstore.importers.items import FileRecord, Skipped
from memstore.importers.keys import host_target, position_of
from memstore.importers.source import Source
from memstore.model.messages import Json
from memstore.recording.recorder import Recorder
from memstore.storage.disk import disk_errors, publish

_SUFFIX = ".bookmark"
_BATCH_BYTES = 2**21
_KEPT_SECONDS = 30 * 86_400


class Follower:
    def __init__(self, recorder: Recorder, bookmarks: Path, path: Path) -> None:
        self._recorder, self._path = recorder, path
        self._file = bookmarks / f"{_digest(str(path).encode(errors='replace'))}{_SUFFIX}"
        self._mark: Json = {}
        self._state: Json = {}
        self.problems: list[str] = []

    @property
    def last_text(self) -> str | None:
        """The hash of the newest event, if that is a prompt or a reply."""
        return self._mark.get("last_text")

    def catch_up(self) -> bool:
        """Log what the file has gained. False if it is not there, or is no transcript of a host."""
        if not self._path.is_file():
            return False
        source = Source(self._path)
        first = next((record for _, record in source.tail(0)), None)
        host = next((host for host in (ClaudeCodeReader, CodexReader) if host.recognises(first)), None)
        if host is None:
            return False
        self._load()
        reader = host(self._path, self._state)
        checker, items = Checker(self._recorder, self._recorder.log.now()), list[Checked]()
        done = self._ahead = self._mark["offset"]
        for done, record in reader.settle(self._lines(source), is_growing=True):
            try:
                items.extend(checker.check(reader.read(record)))
            except (InvalidInput, LookupError, TypeError, AttributeError) as error:
                self.problems.append(f"{self._path}: left out the record that ends at byte {done}: {error!r}")
            # A hook that runs out of time on a long file leaves less for the next.
            if done == self._ahead and done - self._mark["offset"] > _BATCH_BYTES:
                self._commit(items, done)
                items = []
        if done > self._mark["offset"] or items:
            self._commit([*items, *checker.check(reader.finish(is_growing=True))], done)
        return True

    def _lines(self, source: Source) -> Iterator[FileRecord]:
        for offset, record in source.tail(self._mark["offset"]):
            self._ahead = offset
            yield FileRecord(offset, record)

    def _load(self) -> None:
        """A bookmark is dropped if the host has rewritten the file, or the log has lost what it stands for."""
        self._mark, self._state = {"path": str(self._path), "offset": 0}, {}
        with suppress(FileNotFoundError, ValueError, KeyError):
            mark, state = map(json.loads, self._file.read_bytes().splitlines())
            with self._recorder.log.read() as reader:
                is_logged = "last_event" not in mark or position_of(reader, *mark["last_event"])
            if is_logged and mark["ending"] == self._ending(mark["offset"]):
                self._mark, self._state = mark, state

    def _commit(self, items: list[Checked], offset: int) -> None:
        recorder, targets = self._recorder, {}
        events = (item for item in items if isinstance(item, CheckedEvent))
        afterwords = [item for item in items if not isinstance(item, CheckedEvent | Skipped)]
        with recorder.log.read() as reader:
            for run in {item.run for item in items if not isinstance(item, Skipped)}:
                targets[run] = host_target(reader, f"{run.name}{run.suffix}", run.root or str(run.name))
        for run, group in itertools.groupby(events, lambda item: item.run):
            batch, session = list(group), targets[run].name
            append_events(recorder, targets[run], batch, recorder.log.now())
            self._mark["last_text"] = batch[-1].text_hash
            with recorder.log.read() as reader:
                if position_of(reader, session, batch[-1].event.key):
                    self._mark["last_event"] = [session, batch[-1].event.key]
        append_afterwords(recorder, targets, afterwords)
        self._mark |= {"offset": offset, "ending": self._ending(offset), "redact": recorder.redact}
        with disk_errors():
            publish(self._file, f"{json.dumps(self._mark)}\n{json.dumps(self._state)}".encode())

    def _ending(self, offset: int) -> str:
        with disk_errors(), self._path.open("rb") as file:
            file.seek(max(0, offset - 1024))
            return _digest(file.read(min(offset, 1024)))


def catch_up_all(recorder: Recorder, bookmarks: Path) -> None:
    """Finish the files that grew after their last hook, as when a host was killed."""
    for file in bookmarks.glob(f"*{_SUFFIX}"):
        with suppress(OSError, ValueError, KeyError, Unavailable):
            if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                file.unlink()
                continue
            with file.open("rb") as opened:
                mark = json.loads(opened.readline())
            if (path := Path(mark["path"])).stat().st_size > mark["offset"]:
                Follower(replace(recorder, redact=recorder.redact or mark["redact"]), bookmarks, path).catch_up()


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()
