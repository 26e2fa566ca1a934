"""Writing what was recorded as JSON Lines, in log order. `importers/restore.py` reads it back."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from memstore.errors import Corrupt, InvalidInput, NotFound
from memstore.model.records import Event, Measure, Note
from memstore.model.refs import parse_ref
from memstore.model.retractions import retracted_by
from memstore.model.scopes import Scope
from memstore.model.times import from_micros
from memstore.recording.forgotten import Gaps
from memstore.storage import disk
from memstore.storage.log import Log
from memstore.storage.reader import END, Reader, SessionRow
from memstore.storage.tables import EVENTS, MEASURES, NOTES, Table

_FORGOTTEN = b'{"record": "forgotten"'
_WINDOW = 2048  # positions read at a time


def export(log: Log, path: Path, session: str | None = None, group: str | None = None) -> int:
    """Write one snapshot of the store, a group or a session to a new file. Return the number of records."""
    if session is not None and group is not None:
        raise InvalidInput("give a session or a group, not both")
    with disk.disk_errors():
        if path.exists():
            raise InvalidInput(f"{path} already exists; export to a new file")
    with _damage_named(), log.read() as reader:
        rows = reader.sessions(group) if session is None else list(filter(None, [reader.session(session)]))
        if not rows and (session is not None or group is not None):
            raise NotFound(f"there is no {'group' if session is None else 'session'} {session or group!r}")
        reach = {row.name: END for row in rows} | dict(reader.ancestors(session) if session else ())
        rows = rows if session is None else list(filter(None, map(reader.session, reach)))
        count = 0
        with disk.disk_errors(), disk.publishing(path) as file, closing(_Keys(reader)) as keys:
            file.write(_line({"memstore_export": 1, "timezone": log.zone.key, "digest_keys": reader.digest_keys()}))
            for row in rows:
                file.write(_session(row))
            for line in _records(reader, keys, reach, session, group):
                file.write(line)
                count += not line.startswith(_FORGOTTEN)
            file.write(_line({"record": "end"}))
    return count


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError:
        raise Corrupt("a record in the database is damaged; `memstore verify` names it") from None


def _records(
    reader: Reader, keys: "_Keys", reach: dict[str, int], session: str | None, group: str | None
) -> Iterator[bytes]:
    """`reach` has the last position to write of each session. A fork needs what it inherits."""
    names = set(reach)
    scopes = {*map(Scope.session, names), *([Scope.group(group)] if group else [])}
    is_all = session is None and group is None
    gaps = {at for name, upto in reach.items() for at in Gaps(reader, name).positions() if at <= upto}
    for start in range(1, reader.last_position() + 1, _WINDOW):
        window = range(start, start + _WINDOW)
        events = _of_sessions(reader, EVENTS, window, names)
        measures = _of_sessions(reader, MEASURES, window, names)
        notes = [note for note in reader.records(NOTES, window) if is_all or note.scope in scopes]
        records = {record.position: record for record in [*events, *measures, *notes]}
        for position in window:
            if (record := records.get(position)) is None:
                if (is_all or position in gaps) and (left := keys.of(position)):
                    yield _line({"record": "forgotten", "position": position, "keys": left})
            elif position > reach.get(record.session, END):
                continue
            elif isinstance(record, Event):
                yield _event(record, keys.of(position))
            elif isinstance(record, Measure) and record.kind != "compaction":
                fields = {"kind": record.kind, "keys": keys.of(record.position)}
                yield _line(_start("measure", record) | fields, data=record.data_json)
            elif isinstance(record, Note) and (note := _portable(reader, record)):
                yield _note(note)


def _of_sessions(reader: Reader, table: Table, window: range, names: set[str]) -> list[Any]:
    if len(names) > 1:
        with suppress(Corrupt):  # the damaged file may hold none of these sessions
            return [record for record in reader.records(table, window) if record.session in names]
    return [record for name in names for record in reader.records(table, window, name) if record.session == name]


class _Keys:
    """The hashes of the keys of each record, read in log order."""

    def __init__(self, reader: Reader) -> None:
        self._rows = reader.keys_in_order()
        self._next = next(self._rows, None)

    def of(self, position: int) -> list[str]:
        found = []
        while self._next and self._next[0] <= position:
            if self._next[0] == position:
                found.append(bytes(self._next[1]).hex())
            self._next = next(self._rows, None)
        return found

    def close(self) -> None:
        """A traceback can keep this alive, and an unfinished query would then block every vacuum."""
        self._rows = iter(())


def _portable(reader: Reader, note: Note) -> Note | None:
    """The note with refs that an import can follow: summaries are built again, so their refs would not last."""
    if note.type == "forgetting":
        return None
    if note.type == "retraction":
        events = retracted_by(note)
        bounds = str(note.session), events.first - 1, events.last
        reader = reader.inheriting(note.session)
        ends = [*reader.events(*bounds, 1), *reader.last_events(*bounds, 1)]
        return replace(note, refs=(*(event.ref for event in ends), *note.refs[2:])) if ends else None
    refs = []
    for ref in note.refs:
        if (cited := parse_ref(ref)).is_summary:
            refs += [
                f"e{at}" for old in reader.listings_at([cited.position]) for at in (old.first_event, old.last_event)
            ]
        else:
            refs.append(ref)
    return replace(note, refs=tuple(dict.fromkeys(refs)))


def _start(kind: str, record: Event | Note | Measure) -> dict[str, Any]:
    ts = from_micros(record.micros).isoformat()
    return {"record": kind, "position": record.position, "session": record.session, "ts": ts}


def _session(row: SessionRow) -> bytes:
    fields: dict[str, Any] = {"record": "session", "name": row.name, "group": row.group_name}
    return _line(fields | ({"parent": row.parent, "forked_at": row.forked_at} if row.parent else {}), meta=row.meta)


def _event(event: Event, keys: list[str]) -> bytes:
    is_error = None if event.error_flag is None else bool(event.error_flag)
    fields = _start("event", event) | {"is_error": is_error, "origin": event.origin, "keys": keys}
    return _line(fields, meta=event.meta_json, message=event.message_json)


def _note(note: Note) -> bytes:
    names = ("scope", "type", "kind", "text", "reason", "key", "author", "refs", "closes")
    return _line(_start("note", note) | {name: getattr(note, name) for name in names})


def _line(fields: dict[str, Any], **as_json: str | None) -> bytes:
    """Stored JSON is copied as it is, which keeps its lone surrogates escaped."""
    for text in filter(None, as_json.values()):
        json.loads(text)  # one damaged line would make the whole file fail to import
    stored = "".join(f', "{name}": {text or "null"}' for name, text in as_json.items())
    return f"{json.dumps(fields, ensure_ascii=False)[:-1]}{stored}}}\n".encode()
