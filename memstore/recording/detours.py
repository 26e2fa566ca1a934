"""Two lists for each session, of the calls of the memory tools that the proxy answered.

A **detour** is a turn's calls and results with the reply that followed them. The list of **results** has every round's,
also of a turn that never ended, since `forget` must find them all.
"""

import itertools
import re
from collections.abc import Collection, Iterator

from memstore.model.records import Event
from memstore.model.retractions import Retractions
from memstore.storage.reader import Reader
from memstore.storage.writer import Writer, fingerprint

DETOUR = "memstore_detour"  # in the meta of a detour's last event

_DETOURS, _RESULTS = "detour", "lookup results"
_REF = re.compile(r"\b([a-z])(\d{1,18})\b")
_PAGE = 16


def list_results(writer: Writer, session: str, end: int) -> None:
    _add(writer, session, _RESULTS, end)


def list_detour(writer: Writer, session: str, end: int) -> None:
    """Not if something else lies among its events, as when a repeated call was in the log already."""
    events = detour_at(writer.inheriting(session), session, end)
    is_apart = events and Retractions(writer.inheriting(session).retractions(session)).touch(events[0].position, end)
    if events and not is_apart and all(isinstance(event.message, dict) for event in events):
        _add(writer, session, _DETOURS, end)


def detour_ends(reader: Reader, session: str, skipped: int = 0) -> Iterator[int]:
    """The position of each one's last event."""
    return _listed(reader, session, _DETOURS, skipped)


def detour_at(reader: Reader, session: str, end: int) -> list[Event]:
    """Its events, of which some may have been forgotten."""
    last = reader.events(session, end - 1, end, 1)
    told = (last[0].meta or {}).get(DETOUR) if last else None
    events = reader.last_events(session, 0, end, told["events"]) if told else []
    # A forgotten one must not let an earlier event in.
    return [event for event in events if events[-1].number - event.number < told["events"]] if told else []


def results_ending_at(reader: Reader, session: str, end: int) -> list[Event]:
    """Those of one round, in order."""
    results: list[Event] = []
    while page := reader.last_events(session, 0, results[-1].position - 1 if results else end, _PAGE):
        results += (found := [*itertools.takewhile(lambda event: event.results, reversed(page))])
        if len(found) < len(page):
            break
    return results[::-1]


def results_quoting(reader: Reader, positions: set[int], sessions: Collection[str]) -> Iterator[Event]:
    """The sessions' results that show one of the records, a summary of one, or another such result."""
    ends = sorted((end, session) for session in sessions for end in _listed(reader, session, _RESULTS))
    quoted = set(positions)
    for end, session in ends:
        for event in results_ending_at(reader, session, end):
            if _shows(reader, event.parsed.text, quoted):
                quoted.add(event.position)
                yield event


def _shows(reader: Reader, text: str, positions: set[int]) -> bool:
    refs = [(letter, int(digits)) for letter, digits in _REF.findall(text)]
    if positions.intersection(position for _, position in refs):
        return True
    return any(
        event.position in positions
        for summary in reader.listings_at({position for letter, position in refs if letter in "chds"})
        if any(summary.first_event <= position <= summary.last_event for position in positions)
        for event in reader.scan(summary.session, summary.first_event - 1, summary.last_event)
    )


def _add(writer: Writer, session: str, kind: str, position: int) -> None:
    number = 0
    while writer.register_key(fingerprint(session, kind, number), position) not in (None, position):
        number += 1


def _listed(reader: Reader, session: str, kind: str, skipped: int = 0) -> Iterator[int]:
    positions = (reader.key_position(fingerprint(session, kind, number)) for number in itertools.count(skipped))
    return filter(None, itertools.takewhile(bool, positions))
