"""Refs: a letter for the kind of record, and its position in the log."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from memstore.errors import InvalidInput

GROUP_TIER = "group"
TIER_LETTERS = {"chunk": "c", "hourly": "h", "daily": "d", "session": "s", GROUP_TIER: "g"}
TIERS = tuple(TIER_LETTERS)[:-1]  # a session's

_REF = re.compile(r"([echdsgpn])([1-9][0-9]{0,17})")


class Ref(NamedTuple):
    letter: str
    position: int

    @property
    def is_event(self) -> bool:
        return self.letter == "e"

    @property
    def is_summary(self) -> bool:
        return self.letter in TIER_LETTERS.values()


class EventRange(NamedTuple):
    """The positions of two events of one session, and all of its events between them."""

    first: int
    last: int


def tier_owner(group: str) -> str:
    """What a group's summary has in the place of a session's name. No session can have it."""
    return f"\ngroup:{group}"


def parse_ref(ref: object) -> Ref:
    match = _REF.fullmatch(ref) if isinstance(ref, str) else None
    if match is None:
        raise InvalidInput(
            f"{ref!r:.60} is not a ref: expected one of the letters e c h d s g p n and a number, as in e42"
        )
    return Ref(match[1], int(match[2]))


def parse_range(ref: object) -> EventRange | None:
    """The first and last position, if the ref is a range of events such as e12-e40."""
    if not (isinstance(ref, str) and (match := re.fullmatch(r"(e\d+)-(e\d+)", ref))):
        return None
    events = EventRange(parse_ref(match[1]).position, parse_ref(match[2]).position)
    if events.first > events.last:
        raise InvalidInput(f"the range {ref} ends before it begins")
    return events


def parse_events(ref: object) -> EventRange | None:
    """The same for one event's ref too. None for a ref of another kind."""
    if events := parse_range(ref):
        return events
    one = parse_ref(ref)
    return EventRange(one.position, one.position) if one.is_event else None


def event_positions(refs: Iterable[str]) -> list[int]:
    """Of those that are events' refs. Any other text is passed over."""
    return [int(match[2]) for match in map(_REF.fullmatch, refs) if match and match[1] == "e"]


def range_ref(first: int, last: int) -> str:
    return f"e{first}" if first == last else f"e{first}-e{last}"
