"""Keeping a session's secrets out of what other sessions are shown of it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from memstore.model.records import Event, Note, Record, Summary
from memstore.model.retractions import Retractions
from memstore.model.scopes import Scope
from memstore.model.secrets import Secrets, may_be_part_of_secret, secrets_in
from memstore.storage.reader import Reader
from memstore.storage.unlabelled import unlabelled
from memstore.visibility import Visibility

SessionRange = tuple[str, int, int]  # a session, and the positions of a first and a last event

_CITATION = re.compile(r"\be([1-9]\d{0,17})(?:-e([1-9]\d{0,17}))?\b")
_REF = re.compile(r"\b[enp]\d+\b")
_LOGIN = re.compile(r"(?i)\b(?:log|sign)\w{0,4}[ -]?(?:in|on)|credential|passw|authenticat|unlock| -p")
_BEFORE_NOTE = 200  # events
_UNCITED = 50  # events: a summary of so few may list them without refs


def secrets_of(reader: Reader, records: Iterable[Record], visible: Visibility) -> Secrets:
    """Those in the records, in the events that summaries among them quote, and whose label was forgotten."""
    from memstore.search.terms import searchable  # it needs the search library

    secrets = Secrets()
    for record in sorted([*records, *unlabelled_for(reader, visible)], key=lambda record: record.position):
        if isinstance(record, Summary):
            whole = f"e{record.first_event}-e{record.last_event}\n" if record.events <= _UNCITED else ""
            cover = record.session, record.first_event, record.last_event
            QuoteMasker(reader, [cover], secrets).learn_cited(whole + record.text)
        secrets.add(secrets_in(searchable(record)), record.ref)
    return secrets


def unlabelled_for(reader: Reader, visible: Visibility) -> list[Event | Note]:
    return unlabelled(reader, visible.group, visible.sessions is None) if visible.is_across else []


def masked(record: Record, text: str, secrets: Secrets) -> str:
    """A text of the record's without the secrets. A summary's is made of quotes, which may hold parts of them."""
    return secrets.hide_in_quotes(text) if isinstance(record, Summary) else secrets.hide(text)


def as_shared(reader: Reader, note: Note, scopes: Sequence[str]) -> Note:
    """A note or a pin as the session with these scopes is shown it: if another shared it, without its secrets."""
    is_own = note.session is not None and Scope.session(reader.heir(note.session, note.position)) in scopes
    is_of_a_session = note.type == "note" or (note.type == "pin" and note.session is not None)
    if not is_of_a_session or is_own or Scope(note.scope).kind == "session":
        return note
    secrets, text = Secrets(), f"{note.text}\n{note.reason or ''}"
    if note.session and (may_be_part_of_secret(text) or _LOGIN.search(text)):  # it may repeat one with no label
        for event in reader.inheriting(note.session).last_events(note.session, 0, note.position, _BEFORE_NOTE):
            secrets.add(secrets_in(event.text), event.ref)
        for repeat in unlabelled(reader, row.group_name if (row := reader.session(note.session)) else None):
            secrets.add(secrets_in(repeat.text), repeat.ref)
    secrets.add(secrets_in(text), note.ref)
    alike = reader.notes_saying(note.scope, note.text) if secrets and note.type == "pin" else []
    if any(Scope.session(one.session or "") in scopes for one in alike):  # this session has shared the same pin
        return note
    return replace(note, text=secrets.hide(note.text), reason=note.reason and secrets.hide(note.reason))


class QuoteMasker:
    """Masks the secrets in text that quotes the events under some covers, however it is laid out.

    A quote may have cut a secret in half or parted it from its label, so the events that it cites are read.
    """

    def __init__(self, reader: Reader, covers: Sequence[SessionRange], secrets: Secrets | None = None) -> None:
        self._reader, self._covers = reader.inheriting(None), covers
        self._secrets = Secrets() if secrets is None else secrets
        self._read: set[tuple[int, int]] = set()
        self._retracted: dict[str, Retractions] = {}

    def masked(self, text: str) -> str:
        self.learn_cited(text)
        for secret in sorted(secrets_in(text)):
            cited = _REF.findall(text, 0, text.index(secret))
            self._secrets.add({secret}, cited[-1] if cited else None)
        return self._secrets.hide_in_quotes(text)

    def learn(self, texts: Sequence[tuple[str, str]]) -> None:
        """From texts that each follow their ref. One scan of them all is faster, and nearly always finds nothing."""
        for secret in sorted(secrets_in("\n".join(text for _, text in texts))):
            self._secrets.add({secret}, next((ref for ref, text in texts if secret in text), None))

    def learn_cited(self, text: str) -> None:
        """From the events that are cited on or above a line that may hold part of a secret."""
        cited: set[tuple[int, int]] = set()
        for line in text.splitlines():
            cited = {(int(first), int(last or first)) for first, last in _CITATION.findall(line)} or cited
            if (unread := cited - self._read) and may_be_part_of_secret(line):
                self._read |= unread
                for event in (event for first, last in sorted(unread) for event in self._between(first, last)):
                    self._secrets.add(secrets_in(event.text), event.ref)

    def _between(self, first: int, last: int) -> Iterator[Event]:
        # Quoted text may name any ref. Reading another group's event would tell whether it holds a guessed word.
        for session, start, end in self._covers:
            if first <= end and start <= last:
                if session not in self._retracted:  # an edit's text is cited by the ref of what it replaced
                    self._retracted[session] = Retractions.read(self._reader, session)
                events = self._reader.scan(session, max(first, start) - 1, min(last, end))
                yield from self._retracted[session].keep(events)
