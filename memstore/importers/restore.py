"""Importing an export: each record is checked, and appended in order with its refs turned into those of this store."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memstore.errors import Incompatible, InvalidInput, MemstoreError
from memstore.importers.appending import BATCH_BYTES, ROW_BYTES
from memstore.importers.items import ImportReport, Progress
from memstore.importers.source import Source
from memstore.model.checks import (
    MAX_KEY,
    MAX_MESSAGE_BYTES,
    MAX_NOTE,
    MAX_REFS,
    check_choice,
    check_count,
    check_name,
    check_text,
    to_json,
)
from memstore.model.records import NOTE_KINDS, PIN_KINDS, Entry, Event, Measure, Note
from memstore.model.refs import parse_ref
from memstore.model.retractions import retracted_by
from memstore.model.scopes import STORE_SCOPE, Scope
from memstore.model.times import read_time
from memstore.recording.events import check_entry
from memstore.recording.notes import check_refs
from memstore.recording.recorder import Recorder, Target
from memstore.storage.reader import Stretch
from memstore.storage.seal import batches
from memstore.storage.tables import EVENTS, MEASURES, NOTES
from memstore.storage.writer import NewEvent, Writer, fingerprint

_HEADER = "memstore_export"
_RECORDS = ("session", "event", "note", "measure", "forgotten", "end")
_KINDS = {
    "pin": PIN_KINDS,
    "proposal": PIN_KINDS,
    "claim": PIN_KINDS,
    "note": NOTE_KINDS,
    "artifact": ("artifact",),
    "mask": ("mask",),
    "seam": ("seam", "fold"),
    "retraction": ("retraction", "restoration"),
    "closing": ("unpinned", "resolved", "refuted", "confirmed", "accepted", "rejected", "forgotten"),
}

_TABLES = {Event: EVENTS, Note: NOTES, Measure: MEASURES}


class Gap(NamedTuple):
    """A forgotten record, of which only the keys are left."""

    position: int


class Exported(NamedTuple):
    record: Event | Note | Measure | Gap  # with the positions of the store that it came from
    keys: tuple[bytes, ...] = ()


def is_export(path: Path) -> bool:
    try:
        with closing(Source(path).records()) as records:  # type: ignore[type-var]
            first = next(records, (0, None))[1]
    except MemstoreError:
        return False  # the reader of transcripts names the cause
    return isinstance(first, dict) and _HEADER in first


class ExportFile:
    """`session` renames the only session, and `group` takes in those that have none."""

    def __init__(self, recorder: Recorder, path: Path, session: str | None = None, group: str | None = None) -> None:
        self._recorder, self._session, self._group = recorder, session, group
        self.source = Source(path)
        self.targets: dict[str, Target] = {}  # by the name in the file
        self.parents: dict[str, Stretch] = {}  # of the forks
        self.digest_keys: list[int] = []
        self.is_whole = False

    def read(self) -> Iterator[Exported]:
        self.targets, last = {}, 0
        for line, fields in self.source.records():
            try:
                if found := self._read(fields):
                    last = check_count(found.record.position, "the position", least=last + 1)
                    yield found
            except InvalidInput as error:
                raise self.source.error(line, error) from None
        for name in self.parents:
            self._check_ancestors(name)

    def _check_ancestors(self, fork: str) -> None:
        line = [fork]
        while line[-1] in self.parents:
            parent = self.targets.get(self.parents[line[-1]].session)
            if parent is None or parent.name in line or parent.group != self.targets[fork].group:
                raise InvalidInput(f"{self.source.path}: the fork {line[-1]!r} has no parent in its group before it")
            line.append(parent.name)

    def _read(self, fields: Any) -> Exported | None:
        if not isinstance(fields, dict):
            raise InvalidInput(f"expected an object, not {fields!r:.40}")
        if _HEADER in fields:
            if check_count(fields[_HEADER], "the export's version") > 1:
                raise Incompatible(f"{self.source.path} was exported by a newer memstore; upgrade")
            self.digest_keys = _digest_keys(fields.get("digest_keys", []))
            return None
        kind = check_choice(fields.get("record"), "the record", _RECORDS)
        self.is_whole = kind == "end"
        if kind == "session":
            self._add_session(fields)
        if kind in ("session", "end"):
            return None
        position = fields.get("position", 0)
        keys = () if self._session else _keys(fields.get("keys"))  # each is a hash that takes in the session's name
        if kind == "forgotten":
            return Exported(Gap(position), keys)
        ts = read_time(fields.get("ts"), self._recorder.log.zone)
        if kind == "note":
            return Exported(self._note(fields, position, ts))
        name = self._target(fields.get("session")).name
        if kind == "measure":
            return Exported(Measure(position, name, ts, *_measure(fields.get("kind"), fields.get("data"))), keys)
        origin = None if fields.get("origin") is None else check_name(fields["origin"], "the origin")
        entry = Entry(fields.get("message"), None, None, fields.get("meta"), fields.get("is_error"))
        event = check_entry(self._recorder, entry, ts, origin)
        return Exported(Event(position, name, ts, 0, event.message, event.meta, event.error_flag, origin), keys)

    def _add_session(self, fields: dict[str, Any]) -> None:
        target = Target.checked(fields.get("name"), fields.get("group"), fields.get("meta"))
        if self._session is not None and self.targets:
            raise InvalidInput("the export holds several sessions, so they cannot take one name")
        if target.group and self._group not in (None, target.group):
            raise InvalidInput(f"the session {target.name!r} is in the group {target.group!r}")
        meta = self._recorder.masked(target.meta, is_json=True)
        self.targets[target.name] = Target(self._session or target.name, target.group or self._group, meta)
        if fields.get("parent") is not None:
            parent = check_name(fields["parent"], "the parent")
            self.parents[target.name] = Stretch(parent, check_count(fields.get("forked_at"), "forked_at", least=0))

    def _target(self, name: object) -> Target:
        if not isinstance(name, str) or name not in self.targets:
            raise InvalidInput(f"the session {name!r:.60} has no line of its own before this one")
        return self.targets[name]

    def _note(self, fields: dict[str, Any], position: int, ts: int) -> Note:
        type = check_choice(fields.get("type"), "the type", _KINDS)
        kind = check_choice(fields.get("kind"), f"the kind of a {type}", _KINDS[type])
        session = None if fields.get("session") is None else self._target(fields["session"]).name
        scope = Scope(check_name(fields.get("scope"), "the scope", MAX_KEY))
        if scope.kind == "session":
            scope = Scope.session(self._target(scope.name).name)
        elif scope != STORE_SCOPE and not (scope.kind == "group" and scope.name):
            raise InvalidInput(f"the scope must be store, group:NAME or session:NAME, not {scope!r:.40}")
        text = fields.get("text")
        if text != "" or type not in ("closing", "retraction"):
            text = check_text(text, "the text", MAX_MESSAGE_BYTES if type == "artifact" else MAX_NOTE)
        note = Note(
            position,
            session,
            ts,
            scope,
            type,
            kind,
            text,
            author=check_name(fields.get("author"), "the author"),
            reason=None if fields.get("reason") is None else check_text(fields["reason"], "the reason"),
            key=None if fields.get("key") is None else check_name(fields["key"], "the key", MAX_KEY),
            refs=check_refs(fields.get("refs", ()), 2 * MAX_REFS + 2),  # a summary's ref was exported as two
            closes=None if fields.get("closes") is None else check_count(fields["closes"], "closes"),
        )
        return self._recorder.masked_note(note)


def _digest_keys(listed: Any) -> list[int]:
    if not isinstance(listed, list) or not all(type(key) is int and 0 <= key < 2**63 for key in listed):
        raise InvalidInput(f"digest_keys must be a list of whole numbers, not {listed!r:.40}")
    return listed


def _keys(listed: Any) -> tuple[bytes, ...]:
    try:
        return tuple(bytes.fromhex(key) for key in listed or ())
    except (TypeError, ValueError):
        raise InvalidInput(f"keys must be a list of hashes in hex, not {listed!r:.40}") from None


def _measure(kind: object, data: object) -> tuple[str, str]:
    kind = check_choice(kind, "the kind of a measure", ("usage", "score", "side", "overflow"))
    if not isinstance(data, dict):
        raise InvalidInput(f"the data must be an object, not {data!r:.40}")
    for name, value in data.items():
        if (name == "value" or name.endswith("_tokens")) and not isinstance(value, int | float | None):
            raise InvalidInput(f"{name} must be a number, not {value!r:.40}")
    return kind, json.dumps(json.loads(to_json(data, "the data")))


def check_export(recorder: Recorder, path: Path) -> None:
    for _ in ExportFile(recorder, path).read():
        pass


def restore(
    recorder: Recorder, path: Path, session: str | None, group: str | None, progress: Progress | None
) -> ImportReport:
    """Check the whole file, then append what the store does not have."""
    file = ExportFile(recorder, path, session, group)
    total, done = sum(1 for _ in file.read()), 0
    sessions = tuple(target.name for target in file.targets.values())
    skipped = () if file.is_whole else (f"{path} is cut short; import again once it is whole",)
    with recorder.log.read() as reader:
        for target in file.targets.values():
            row = reader.session(target.name)
            if row and target.group not in (None, row.group_name):
                raise InvalidInput(f"the store has a session {target.name!r} that is not in the group {target.group!r}")
    restorer = _Restorer(file, recorder.log.now())
    for batch in batches(itertools.islice(file.read(), total), _size, BATCH_BYTES):
        with recorder.log.write() as writer:
            restorer.append(writer, batch)
        done += len(batch)
        if progress:
            progress(done, total)
    if file.parents:
        with recorder.log.write() as writer:
            for name in file.parents:  # also those with no record of their own
                restorer.open(writer, name)
    return ImportReport(sessions, restorer.added, restorer.known, skipped)


def _text_of(record: Event | Note | Measure) -> str:
    if isinstance(record, Event):
        return record.message_json
    return record.text if isinstance(record, Note) else record.kind


def _content(record: Event | Note | Measure) -> tuple[object, ...]:
    return record.position, record.session, record.micros, _text_of(record)


def _size(item: Exported) -> int:
    return ROW_BYTES if isinstance(item.record, Gap) else ROW_BYTES + len(_text_of(item.record))


class _Restorer:
    def __init__(self, file: ExportFile, now: int) -> None:
        self._file, self._now = file, now
        self.added = self.known = 0  # events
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
            if isinstance(record, Gap):
                if len(writer.key_positions(keys)) < len(keys):
                    self._moved[record.position] = writer.leave_keys(keys)
                    self._gaps.append(record.position)
                continue
            content = _content(record)
            keys = (fingerprint("export", *content), *keys)
            keyed = filter(None, map(writer.key_position, keys))
            position = record.position if content in originals else next(keyed, None)
            if is_new := position is None:
                if name := unopened.pop(record.session or "", None):
                    self.open(writer, name)
                if position := self._append(writer, record):
                    for key in keys:
                        writer.register_key(key, position)
            if position:
                self._moved[record.position] = position
                self._placed[record.session].append(record.position)
            if isinstance(record, Event):
                self.added += is_new
                self.known += not is_new

    def _append(self, writer: Writer, record: Event | Note | Measure) -> int | None:
        if isinstance(record, Event):
            return writer.append_events(record.session, [NewEvent.copy_of(record)], self._now)[0][0]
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
