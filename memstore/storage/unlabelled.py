"""Secrets whose label was forgotten, while other records still repeat them.

`forget` leaves a note of the type "mask" for each, which cites one repeat and has only the secret's place in it. So the
secret is kept nowhere but in its repeats, and goes with the last of them.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from memstore.errors import Corrupt, NotFound
from memstore.model.records import Event, Note
from memstore.model.scopes import STORE_SCOPE, Scope
from memstore.model.secrets import labelled, secrets_in
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS, NOTES
from memstore.storage.writer import Writer

_MASK = "mask"
_PAGE = 256  # events


def unlabelled(reader: Reader, group: str | None, is_whole_store: bool = False) -> list[Event | Note]:
    """A repeat of each that a group has, or the sessions with none. Its text is only the secret, marked as one."""
    return [
        replace(repeat, message_json=json.dumps(labelled(secret)))
        if isinstance(repeat, Event)
        else replace(repeat, text=labelled(secret), reason=None)
        for _, repeat, secret in _masks(reader, None if is_whole_store else _scope_of(group))
    ]


class Orphans:
    """Finds the repeats of the secrets that a forget takes. Most is read before it takes the store's lock."""

    def __init__(self) -> None:
        self._read: set[int] = set()
        self._wanted = defaultdict[str | None, set[str]](set)  # by group
        self._found: dict[tuple[str | None, str], Event | Note] = {}
        self._scanned: dict[str, int] = {}  # each session's last event, for the secrets that are wanted now

    def read(self, reader: Reader, events: Mapping[str, set[int]], notes: Collection[int]) -> None:
        """`events` and `notes` are the positions of all that goes, so far."""
        groups, leaving = {row.name: row.group_name for row in reader.sessions()}, set(notes).union(*events.values())
        before = sum(map(len, self._wanted.values()))
        for record in self._unread(reader, events, notes):
            told = secrets_in(_text_of(record))
            for group in [groups.get(record.session)] if record.session else {*groups.values()}:
                self._wanted[group] |= told
        for mask, repeat, secret in _masks(reader, None):
            if repeat.position in leaving:
                self._wanted[None if mask.scope == STORE_SCOPE else Scope(mask.scope).name].add(secret)
        kept = {key: repeat for key, repeat in self._found.items() if repeat.position not in leaving}
        if kept != self._found or before != sum(map(len, self._wanted.values())):
            self._found, self._scanned = kept, {}
        for session, group in groups.items():
            if wanted := {secret for secret in self._wanted.get(group, ()) if (group, secret) not in self._found}:
                for record in (one for one in self._records(reader, session, group) if one.position not in leaving):
                    for secret in filter(_text_of(record).__contains__, wanted):
                        self._found.setdefault((group, secret), record)

    def leave(self, writer: Writer, now: int, leaving: Collection[int]) -> None:
        """Call it while the records that are `leaving` can still be read."""
        masks = [*_masks(writer, None)]
        writer.drop_notes({mask.position: mask for mask, repeat, _ in masks if repeat.position in leaving})
        known = {(mask.scope, secret) for mask, repeat, secret in masks if repeat.position not in leaving}
        for (group, secret), repeat in self._found.items():
            scope, start = _scope_of(group), _text_of(repeat).index(secret)
            if (scope, secret) not in known:
                place, key = f"{start}-{start + len(secret)}", os.urandom(8).hex()  # so that it replaces no other
                writer.append_note(Note(0, None, now, scope, _MASK, _MASK, place, key=key, refs=(repeat.ref,)))

    def _unread(self, reader: Reader, events: Mapping[str, set[int]], notes: Collection[int]) -> Iterator[Event | Note]:
        for table, session, positions in [(NOTES, None, notes), *((EVENTS, *one) for one in events.items())]:
            unread = sorted(set(positions) - self._read)
            self._read.update(unread)
            for start in range(0, len(unread), _PAGE):
                with suppress(Corrupt):  # a damaged record can be forgotten too
                    yield from reader.records(table, unread[start : start + _PAGE], session)

    def _records(self, reader: Reader, session: str, group: str | None) -> Iterator[Event | Note]:
        if session not in self._scanned:
            notes = reader.notes([Scope.session(session), _scope_of(group)])
            yield from (note for note in notes if note.session == session)
        with suppress(Corrupt):
            for event in reader.scan(session, self._scanned.setdefault(session, 0)):
                self._scanned[session] = event.position
                yield event


def _scope_of(group: str | None) -> str:
    return STORE_SCOPE if group is None else Scope.group(group)


def _masks(reader: Reader, scope: str | None) -> Iterator[tuple[Note, Event | Note, str]]:
    for mask in reader.masks(scope):
        with suppress(NotFound, Corrupt, ValueError, IndexError):  # as after a repair, or an import without the repeat
            start, end = map(int, mask.text.split("-"))
            if isinstance(repeat := reader.inheriting(None).get(mask.refs[0]), Event | Note):
                yield mask, repeat, _text_of(repeat)[start:end]


def _text_of(record: Event | Note) -> str:
    with suppress(ValueError):  # it is damaged
        return record.text if isinstance(record, Event) else f"{record.text}\n{record.reason or ''}"
    return ""
