"""Reading and checking the lines that `memstore export` wrote."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from memstore.errors import Incompatible, InvalidInput, MemstoreError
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
from memstore.model.scopes import STORE_SCOPE, Scope
from memstore.model.times import read_time
from memstore.recording.events import check_entry
from memstore.recording.notes import check_refs
from memstore.recording.recorder import Recorder, Target
from memstore.storage.reader import Stretch

_HEADER = "memstore_export"
_KINDS = {
    "pin": PIN_KINDS,
    "proposal": PIN_KINDS,
    "claim": PIN_KINDS,
    "note": NOTE_KINDS,
    "artifact": ("artifact",),
    "seam": ("seam", "fold"),
    "retraction": ("retraction", "restoration"),
    "closing": ("unpinned", "resolved", "refuted", "confirmed", "accepted", "rejected", "forgotten"),
}


class Forgotten(NamedTuple):
    """A record of which only its keys are left."""

    position: int


class Exported(NamedTuple):
    record: Event | Note | Measure | Forgotten  # with the positions of the store that it came from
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
            if fields[_HEADER] != 1:
                raise Incompatible(f"{self.source.path} was exported by a newer memstore; upgrade")
            self.digest_keys = _digest_keys(fields.get("digest_keys", []))
            return None
        kind = check_choice(
            fields.get("record"), "the record", ("session", "event", "note", "measure", "forgotten", "end")
        )
        self.is_whole = kind == "end"
        if kind == "session":
            self._add_session(fields)
        if kind in ("session", "end"):
            return None
        if kind == "forgotten":
            return Exported(Forgotten(fields.get("position", 0)), () if self._session else _keys(fields.get("keys")))
        position, ts = fields.get("position", 0), read_time(fields.get("ts"), self._recorder.log.zone)
        if kind == "note":
            return Exported(self._note(fields, position, ts))
        name, keys = self._target(fields.get("session")).name, () if self._session else _keys(fields.get("keys"))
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
            position, session, ts, scope, type, kind, text, author=check_name(fields.get("author"), "the author")
        )
        note = replace(
            note,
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
