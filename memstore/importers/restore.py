"""Importing an export: each record in its order, with its refs turned into those of this store."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from memstore.errors import InvalidInput
from memstore.importers.exported import Exported, ExportFile, Forgotten
from memstore.model.records import Event, Measure, Note
from memstore.model.refs import parse_ref
from memstore.model.retractions import retracted_by
from memstore.recording.recorder import Recorder
from memstore.storage.seal import batches
from memstore.storage.tables import EVENTS, MEASURES, NOTES
from memstore.storage.writer import NewEvent, Writer, fingerprint

_BATCH_BYTES = 2**21
_TABLES = {Event: EVENTS, Note: NOTES, Measure: MEASURES}


@dataclass
class Restored:
    sessions: tuple[str, ...] = ()
    added: int = 0
    known: int = 0
    skipped: list[str] = field(default_factory=list)


def check_export(recorder: Recorder, path: Path) -> None:
    for _ in ExportFile(recorder, path).read():
        pass


def restore(
    recorder: Recorder, path: Path, session: str | None, group: str | None, progress: Callable[[int, int], None] | None
) -> Restored:
    """Check the whole file, then append what the store does not have. The counts are of events."""
    file = ExportFile(recorder, path, session, group)
    total, done = sum(1 for _ in file.read()), 0
    report = Restored(tuple(target.name for target in file.targets.values()))
    if not file.is_whole:
        report.skipped.append(f"{path} is cut short; import again once it is whole")
    with recorder.log.read() as reader:
        for target in file.targets.values():
            row = reader.session(target.name)
            if row and target.group not in (None, row.group_name):
                raise InvalidInput(f"the store has a session {target.name!r} that is not in the group {target.group!r}")
    restorer = _Restorer(file, report, recorder.log.now())
    for batch in batches(itertools.islice(file.read(), total), _size, _BATCH_BYTES):
        with recorder.log.write() as writer:
            restorer.append(writer, batch)
        done += len(batch)
        if progress:
            progress(done, total)
    if file.parents:
        with recorder.log.write() as writer:
            for name in file.parents:  # also those with no record of their own
                restorer.open(writer, name)
    return report


def _content(record: Event | Note | Measure) -> tuple[object, ...]:
    text = (
        record.message_json if isinstance(record, Event) else record.text if isinstance(record, Note) else record.kind
    )
    return record.position, record.session, record.micros, text


def _size(item: Exported) -> int:
    return 500 if isinstance(item.record, Forgotten) else len(str(_content(item.record)[-1])) + 500


class _Restorer:
    def __init__(self, file: ExportFile, report: Restored, now: int) -> None:
        self._file, self._report, self._now = file, report, now
        self._moved: dict[int, int] = {}  # from a position in the file to one in the store
        self._placed = defaultdict[str | None, list[int]](list)  # each session's positions in the file
        self._gaps: list[int] = []  # those of what was forgotten

    def open(self, writer: Writer, name: str) -> None:
        """Create the session that has this name in the file, after any that it inherits from."""
        line = [name]
        while line[-1] in self._file.parents:
            line.append(self._file.parents[line[-1]].session)
        for at, one in reversed(list(enumerate(line))):
            target = self._file.targets[one]
            is_new = writer.session(target.name) is None
            writer.open_session(target.name, target.group, target.meta)
            if is_new and (parent := self._file.parents.get(one)):
                inherited = itertools.chain(self._gaps, *(self._placed[owner] for owner in line[at + 1 :]))
                placed = (old for old in inherited if old <= parent.upto)
                writer.start_fork(one, parent.session, max(map(self._moved.__getitem__, placed), default=0), self._now)

    def append(self, writer: Writer, batch: list[Exported]) -> None:
        unopened = {target.name: name for name, target in self._file.targets.items()}
        # The store that was exported, or a backup of it, holds the records at their own positions.
        originals = {
            _content(record)
            for kind, table in _TABLES.items()
            for record in writer.records(table, [i.record.position for i in batch if isinstance(i.record, kind)])
        }
        for salt in self._file.digest_keys:
            writer.add_digest_key(salt)
        for record, keys in batch:
            if isinstance(record, Forgotten):
                if len(writer.key_positions(keys)) < len(keys):
                    self._moved[record.position] = writer.leave_keys(keys)
                    self._gaps.append(record.position)
                continue
            content = _content(record)
            keys = (fingerprint("export", *content), *keys)
            known = (
                record.position if content in originals else next(filter(None, map(writer.key_position, keys)), None)
            )
            position = known
            if known is None:
                if name := unopened.pop(record.session or "", None):
                    self.open(writer, name)
                position = self._append(writer, record)
            if position:
                self._moved[record.position] = position
                self._placed[record.session].append(record.position)
                for key in keys if known is None else ():
                    writer.register_key(key, position)
            if isinstance(record, Event):
                self._report.added += known is None
                self._report.known += known is not None

    def _append(self, writer: Writer, record: Event | Note | Measure) -> int | None:
        if isinstance(record, Event):
            event = NewEvent(
                None, record.micros, record.message_json, record.meta_json, record.error_flag, record.origin
            )
            return writer.append_events(record.session, [event], self._now)[0][0]
        if isinstance(record, Measure):
            return writer.append(MEASURES, record).position
        writer = writer.inheriting(record.session)
        cited = [(letter, self._moved.get(position)) for letter, position in map(parse_ref, record.refs)]
        note = replace(record, refs=tuple(f"{letter}{at}" for letter, at in cited if at), closes=None)
        if note.type == "retraction":
            if len(cited) < 2 or not all(at for _, at in cited[:2]):  # its range; a third ref is a stand-in
                return None
            writer.mark_outdated(str(note.session), *retracted_by(note))
            return writer.append_closing(note).position
        if note.type != "closing":
            return writer.append_note(note).position
        closed = writer.records(NOTES, [self._moved.get(record.closes or 0, 0)])
        if closed and closed[0].active and closed[0].scope in dict(writer.scope_stretches(note.scope)):
            return writer.append_closing(replace(note, closes=closed[0].position)).position
        return None
