"""Importing a file or a folder: check all of a file, then append it in batches."""

import itertools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from memstore.errors import InvalidInput, MemstoreError, NotFound
from memstore.importers.appending import (
    BATCH_BYTES,
    ROW_BYTES,
    Afterword,
    CheckedEvent,
    append_afterwords,
    append_events,
)
from memstore.importers.items import ImportReport, Progress, Reverted, Run, Skipped
from memstore.importers.keys import host_target, position_of
from memstore.importers.restore import check_export, is_export, restore
from memstore.importers.source import COMPRESSED
from memstore.importers.transcript import Transcript
from memstore.model.text import well_formed
from memstore.recording.recorder import Recorder, Target
from memstore.storage.log import Log
from memstore.storage.seal import batches

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


def import_file(
    recorder: Recorder, path: Path, session: str | None, group: str | None, progress: Progress | None
) -> ImportReport:
    if path.is_dir() and session is not None:
        raise InvalidInput(f"{path} is a folder, which holds many sessions; give them a group instead of one name")
    Target.checked("any" if session is None else session, group)
    if is_export(path):
        return restore(recorder, path, session, group, progress)
    loader = _Loader(recorder, session, group)
    if not path.is_dir():
        loader.load(_Survey(recorder, path, guess=True), progress)
        return loader.report()
    files = _files(path)
    for done, file in enumerate(files, 1):
        try:
            survey = _Survey(recorder, file, guess=False)
        except MemstoreError as error:
            loader.reasons.append(str(error))
        else:
            try:
                loader.load(survey, None)
            except InvalidInput as error:  # anything else is the store's trouble, and no other file would fare better
                loader.reasons.append(f"{file}: {error}")
        if progress:
            progress(done, len(files))
    if not loader.sessions:
        raise _nothing_in(path, loader.reasons)
    return loader.report()


def check(recorder: Recorder, path: Path) -> None:
    """Raise what an import would, if it would find nothing to import. Nothing is written."""
    if is_export(path):
        check_export(recorder, path)
        return
    if not path.is_dir():
        _Survey(recorder, path, guess=True)
        return
    reasons = []
    for file in _files(path):
        try:
            if _Survey(recorder, file, guess=False).runs:
                return
        except MemstoreError as error:
            reasons.append(str(error))
    raise _nothing_in(path, reasons)


def _files(folder: Path) -> list[Path]:
    """In order of name, which puts a Codex session before its sub-agents, and with each level before the next."""
    named = (path for path in folder.rglob("*") if path.name.lower().removesuffix(COMPRESSED).endswith(_SUFFIXES))
    found = (path for path in named if not path.is_dir())
    return sorted(found, key=lambda path: (len(path.parts), path))


def _nothing_in(folder: Path, reasons: list[str]) -> MemstoreError:
    cause = reasons[0] if reasons else f"no file ends in {', '.join(_SUFFIXES)}"
    return (InvalidInput if reasons else NotFound)(f"{folder} holds no transcripts: {cause}")


class _Survey:
    """A file that has been read through and found sound."""

    def __init__(self, recorder: Recorder, path: Path, guess: bool) -> None:
        if is_export(path):
            raise InvalidInput(f"{path} is an export, which can carry pins; to import it, name it by itself")
        self.now = recorder.log.now()
        self.transcript = Transcript(recorder, path, self.now, guess)
        self.runs: Counter[Run] = Counter()
        self.skipped: Counter[str] = Counter()
        self.afterwords: list[Afterword] = []
        for item in self.transcript.read():
            if isinstance(item, Skipped):
                self.skipped[item.what] += 1
            elif isinstance(item, CheckedEvent):
                self.runs[item.run] += 1
            else:
                self.afterwords.append(item)
        self.reasons = [f"{path}: {reason}" for reason in self.transcript.source.left_out]
        if not self.runs:
            if not (self.transcript.may_be_empty or self.transcript.is_from_host):
                raise InvalidInput(f"{path} holds no messages")
            self.skipped["files with no messages"] += 1


class _Loader:
    def __init__(self, recorder: Recorder, session: str | None, group: str | None) -> None:
        self._recorder, self._session, self._group = recorder, session, group
        self.sessions: dict[str, None] = {}
        self.reasons: list[str] = []
        self._skipped: Counter[str] = Counter()
        self._read = self._added = 0

    def report(self) -> ImportReport:
        counted = (f"{what}: {count:,}" for what, count in self._skipped.most_common())
        return ImportReport(tuple(self.sessions), self._added, self._read - self._added, (*self.reasons, *counted))

    def load(self, survey: _Survey, progress: Progress | None) -> None:
        self.reasons += survey.reasons
        self._skipped += survey.skipped
        # A file that follows a rewind may have no event yet.
        runs = [*survey.runs] or [item.run for item in survey.afterwords if isinstance(item, Reverted)]
        if not runs:
            return
        targets = _targets(self._recorder.log, survey.transcript, runs, self._session, self._group)
        done, total = 0, survey.runs.total()
        # The file may have grown since it was checked.
        events = itertools.islice((item for item in survey.transcript.read() if isinstance(item, CheckedEvent)), total)
        for batch in batches(events, lambda item: len(item.event.message) + ROW_BYTES, BATCH_BYTES):
            for run, items in itertools.groupby(batch, lambda item: item.run):
                self._append(targets[run], list(items), survey.now)
            done += len(batch)
            if progress:
                progress(done, total)
        append_afterwords(self._recorder, targets, survey.afterwords)

    def _append(self, target: Target, items: Sequence[CheckedEvent], now: int) -> None:
        if self._session is not None:  # the caller asks for this session, whatever others hold
            items = [item._replace(shared_id=None) for item in items]
        self._added += append_events(self._recorder, target, items, now)
        self._read += len(items)
        self.sessions[target.name] = None


def _targets(
    log: Log, transcript: Transcript, runs: list[Run], session: str | None, group: str | None
) -> dict[Run, Target]:
    """The session and group that each run of a transcript goes into."""
    if not transcript.is_from_host:
        source = well_formed(str(transcript.source.path))
        name = _name_after_file(log, transcript, source) if session is None else session
        with log.read() as reader:
            meta = None if session is not None or reader.session(name) else {"source": source}
        return {run: Target.checked(name + run.suffix, group, None if run.suffix else meta) for run in runs}
    targets = {}
    with log.read() as reader:
        for run in runs:
            main = str(run.name) if session is None else session
            targets[run] = host_target(reader, main + run.suffix, run.root or main, group)
    return targets


def _name_after_file(log: Log, transcript: Transcript, source: str) -> str:
    """The file's name, with as many of its folders as set it apart from other files that were imported."""
    path = Path(source.removesuffix(COMPRESSED))
    name = path.stem.removesuffix(".traj")
    for folder in path.parents:
        with log.read() as reader:
            row = reader.session(name)
        if row is None or json.loads(row.meta or "{}").get("source", source) == source:
            break
        if _is_copy(log, transcript, name, row.events):
            break
        name = f"{folder.name}/{name}"
    return name


def _is_copy(log: Log, transcript: Transcript, session: str, events: int) -> bool:
    """Whether a file and a session agree until one of them ends."""
    own = (item.event.key for item in transcript.read() if isinstance(item, CheckedEvent) and not item.run.suffix)
    with log.read() as reader:
        return all(position_of(reader, session, key) for key in itertools.islice(own, events))
