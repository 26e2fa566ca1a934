"""Keeping a session's secrets out of what other sessions are shown of it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from memstore.model.records import Event, Record, Summary
from memstore.model.retractions import Retractions
from memstore.model.secrets import Secrets, may_be_part_of_secret, secrets_in
from memstore.storage.reader import Reader

Stretch = tuple[str, int, int]  # a session, and the positions of a first and a last event

_CITATION = re.compile(r"\be([1-9]\d{0,17})(?:-e([1-9]\d{0,17}))?\b")
_UNCITED = 50  # events: a summary of so few may list them without refs


def secrets_of(reader: Reader, records: Iterable[Record]) -> Secrets:
    """Those in the records, and in the events that summaries among them quote."""
    from memstore.search.terms import searchable  # it needs the search library

    secrets = Secrets()
    for record in sorted(records, key=lambda record: record.position):
        if isinstance(record, Summary):
            whole = f"e{record.first_event}-e{record.last_event}\n" if record.events <= _UNCITED else ""
            stretch = record.session, record.first_event, record.last_event
            for event in Cited(reader, [stretch]).events(whole + record.text):
                secrets.add(secrets_in(event.text), event.ref)
        secrets.add(secrets_in(searchable(record)), record.ref)
    return secrets


def masked(record: Record, text: str, secrets: Secrets) -> str:
    """A text of the record's without the secrets. A summary's is made of quotes, which may hold parts of them."""
    return secrets.hide_in_quotes(text) if isinstance(record, Summary) else secrets.hide(text)


class Cited:
    """Reads the events behind quotes. A quote may have cut a secret in half, or parted it from its label."""

    def __init__(self, reader: Reader, stretches: Sequence[Stretch]) -> None:
        self._reader, self._stretches = reader.inheriting(None), stretches
        self._read: set[tuple[int, int]] = set()
        self._retracted: dict[str, Retractions] = {}

    def events(self, text: str) -> Iterator[Event]:
        """Those cited on or above a line that may hold part of a secret, each range only once."""
        cited: list[tuple[int, int]] = []
        for line in text.splitlines():
            cited = [(int(first), int(last or first)) for first, last in _CITATION.findall(line)] or cited
            if may_be_part_of_secret(line) and (unread := set(cited) - self._read):
                self._read |= unread
                for first, last in sorted(unread):
                    yield from self._between(first, last)

    def _between(self, first: int, last: int) -> Iterator[Event]:
        # Quoted text may name any ref. Reading another group's event would tell whether it holds a guessed word.
        for session, start, end in self._stretches:
            if first <= end and start <= last:
                if session not in self._retracted:  # an edit's text is cited by the ref of what it replaced
                    self._retracted[session] = Retractions.read(self._reader, session)
                events = self._reader.scan(session, max(first, start) - 1, min(last, end))
                yield from self._retracted[session].keep(events)
