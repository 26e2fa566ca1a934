"""Passages as lines of text: one line for an event, or for a call with its output."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from memstore.reading.passages import BULK, CALL, FAILED, OUTPUT, PRINTED, Key, Passage


class Line(NamedTuple):
    position: int
    micros: int
    text: str
    is_cut: bool = False  # so that its event's passages may still add to it


def times(count: int) -> str:
    return f" ×{count}" if count > 1 else ""


def lines_of(passages: Iterable[Passage]) -> list[Line]:
    """In log order. Every line starts with a ref and a speaker, so no quoted text can pose as another line."""
    chosen = list(passages)
    shown = {part.key: part for passage in chosen for part in passage.with_leads()}
    shown |= {passage.key: passage for passage in chosen}
    by_line: dict[tuple[Key, str], list[Passage]] = {}
    starts: dict[tuple[int, str], Key] = {}
    for key, passage in sorted(shown.items()):
        call = call_of(passage)
        start = call.key if call else starts.setdefault((passage.position, passage.speaker), key)
        by_line.setdefault((start, CALL if call else passage.speaker), []).append(passage)
    lines = []
    for _, line in sorted(by_line.items()):
        line.sort(key=lambda one: one.speaker != CALL)
        parts = [list(part) for _, part in itertools.groupby(line, lambda one: (one.position, one.speaker))]
        repeats = times(min(passage.times for passage in parts[-1]))
        lines.append(Line(line[0].position, line[0].micros, " → ".join(map(_quote, parts)) + repeats))
    return lines


def call_of(passage: Passage) -> Passage | None:
    """The call on whose line a passage stands."""
    if passage.speaker not in (CALL, OUTPUT, FAILED):
        return None
    while passage.lead:
        passage = passage.lead
    return passage if passage.speaker == CALL else None


def _quote(parts: list[Passage]) -> str:
    first = parts[0]
    words = [f"e{first.position} {first.speaker}{f' {first.name}' if first.name else ''}:", first.text]
    for before, passage in itertools.pairwise(parts):
        is_next = passage.place == before.place + 1
        words += ["…" if not is_next else "|" if passage.speaker in PRINTED else "", passage.text]
    return " ".join(filter(None, [*words, _left_out(parts)]))


def _left_out(pieces: list[Passage]) -> str:
    """How much of a result the pieces lack. Saying so lets the reader trust the rest."""
    extent = pieces[0].extent
    if extent is None:
        return ""
    held = [(piece.extent.own, piece.form == BULK) for piece in pieces if piece.extent]
    missing = extent.total - sum(count for count, _ in held)
    bulk_missing = extent.bulk - sum(count for count, is_bulk in held if is_bulk)
    return f"[+{missing} {extent.bulk_name if missing <= bulk_missing else 'more'}]" if missing > 0 else ""
