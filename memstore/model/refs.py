"""Refs: a letter for the kind of record, and its position in the log."""

import re

from memstore.errors import InvalidInput

TIER_LETTERS = {"chunk": "c", "hourly": "h", "daily": "d", "session": "s"}
TIERS = tuple(TIER_LETTERS)

_REF = re.compile(r"([echdspn])([1-9][0-9]{0,17})")


def parse_ref(ref: object) -> tuple[str, int]:
    match = _REF.fullmatch(ref) if isinstance(ref, str) else None
    if match is None:
        raise InvalidInput(
            f"{ref!r:.60} is not a ref: expected one of the letters e c h d s p n and a number, as in e42"
        )
    return match[1], int(match[2])


def parse_range(ref: object) -> tuple[int, int] | None:
    """The first and last position, if the ref is a range of events such as e12-e40."""
    if not (isinstance(ref, str) and (match := re.fullmatch(r"(e\d+)-(e\d+)", ref))):
        return None
    first, last = parse_ref(match[1])[1], parse_ref(match[2])[1]
    if first > last:
        raise InvalidInput(f"the range {ref} ends before it begins")
    return first, last


def range_ref(first: int, last: int) -> str:
    return f"e{first}" if first == last else f"e{first}-e{last}"
