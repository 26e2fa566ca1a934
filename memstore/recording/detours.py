"""The list of a session's detours: the calls of the memory tools that the proxy answered, with their results."""

import itertools
import re
from collections.abc import Iterator

from memstore.model.records import Event
from memstore.storage.reader import Reader
from memstore.storage.writer import Writer, fingerprint

DETOUR = "memstore_detour"  # in the meta of a detour's last event

_REF = re.compile(r"\b[a-z](\d+)\b")


def list_detour(writer: Writer, session: str, position: int) -> None:
    number = 0
    while writer.register_key(_key(session, number), position) not in (None, position):
        number += 1


def detour_ends(reader: Reader, session: str, skipped: int = 0) -> Iterator[int]:
    """The position of each one's last event."""
    positions = (reader.key_position(_key(session, number)) for number in itertools.count(skipped))
    return filter(None, itertools.takewhile(bool, positions))


def detour_at(reader: Reader, session: str, end: int) -> list[Event]:
    """Its events, of which some may have been forgotten."""
    last = reader.events(session, end - 1, end, 1)
    told = (last[0].meta or {}).get(DETOUR) if last else None
    events = reader.last_events(session, 0, end, told["events"]) if told else []
    return [event for event in events if events[-1].number - event.number < told["events"]] if told else []


def results_quoting(reader: Reader, positions: set[int]) -> Iterator[Event]:
    """The results that show one of the records, or another such result."""
    ends = sorted((end, row.name) for row in reader.sessions() for end in detour_ends(reader, row.name))
    quoted = set(positions)
    for end, session in ends:
        for event in detour_at(reader, session, end):
            if event.results and quoted.intersection(map(int, _REF.findall(event.parsed.text))):
                quoted.add(event.position)
                yield event


def _key(session: str, number: int) -> bytes:
    return fingerprint(session, "detour", number)
