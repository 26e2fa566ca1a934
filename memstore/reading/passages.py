"""A passage, which is one whole thought or one piece of a result, and how passages stand as lines of text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

USER, PLAN, PARENT = "user", "approved plan", "parent agent"
AGENT, CALL = "agent", "call"
OUTPUT, FAILED, SEEN, HOST = "output", "failed", "seen", "host"
PRINTED = frozenset({OUTPUT, FAILED, SEEN, HOST})
Key = tuple[int, int]

# The forms of a result's pieces.
WHOLE = "whole"  # all of a short result, or all of its short fields
LINE = "line"  # one line of a short result
IDS = "ids"  # its fields that are hashes or times
ODD = "odd"  # the lines or rows that are unlike their many neighbours
DOCUMENT = "document"  # prose, such as a policy or a message
ENTRY = "entry"  # prose in one record of a list
ERROR = "error"
EDGE = "edge"  # some of an output in which no two lines are alike
BULK = "bulk"  # lines or rows that are all alike
RUNNING = "running"  # the host's word that a process goes on, with its id
# The form of the passage that best says how a reply came out.
CONCLUSION = "conclusion"


class Extent(Struct, frozen=True, gc=False, array_like=True):
    """How much of its result a piece holds, in lines, fields or rows."""

    own: int
    total: int
    bulk: int  # of the total
    bulk_name: str


class Passage(Struct, frozen=True, gc=False, order=True):
    position: int  # of its event
    place: int  # in its event. Passages in places that follow each other have nothing between them.
    number: int  # its event's, in the session
    micros: int
    speaker: str
    text: str  # on one line
    score: float  # the log-odds that whoever takes over needs it, by what it says and where it stands
    name: str = ""  # the speaker's, a call's tool, or which call an output answers if that is elsewhere
    lead: Passage | None = None  # what it cannot be read without: a lead-in, a command, a question
    times: int = 1  # how often the same was said
    rule: float = 0  # the chance that the user, or a project's guide, states a standing rule in it
    form: str = ""  # one of those above; or the template of a user's message; or the kind of a call's action
    extent: Extent | None = None

    @property
    def key(self) -> Key:
        return self.position, self.place

    def with_leads(self) -> Iterator[Passage]:
        passage: Passage | None = self
        while passage:
            yield passage
            passage = passage.lead


class Line(NamedTuple):
    position: int
    micros: int
    text: str
    is_cut: bool = False  # so that its event's passages may still add to it


def times(count: int) -> str:
    return f" ×{count}" if count > 1 else ""


def lines_of(passages: Iterable[Passage], polls: Mapping[Key, str] | None = None) -> list[Line]:
    """In log order. Every line starts with a ref and a speaker, so no quoted text can pose as another line."""
    lines = []
    for parts in parts_of_lines(passages):
        first, repeats = parts[0][0], times(min(passage.times for passage in parts[-1]))
        repeats = polls.get(first.key, repeats) if polls and first.speaker == CALL else repeats
        lines.append(Line(first.position, first.micros, " → ".join(map(_labelled, parts)) + repeats))
    return lines


def parts_of_lines(passages: Iterable[Passage]) -> Iterator[list[list[Passage]]]:
    """The passages of each line, with their leads, in parts that have one event and one speaker."""
    chosen = list(passages)
    shown = {part.key: part for passage in chosen for part in passage.with_leads()}
    shown |= {passage.key: passage for passage in chosen}
    by_line: dict[tuple[Key, str], list[Passage]] = {}
    starts: dict[tuple[int, str], Key] = {}
    for key, passage in sorted(shown.items()):
        call = call_of(passage)
        start = call.key if call else starts.setdefault((passage.position, passage.speaker), key)
        by_line.setdefault((start, CALL if call else passage.speaker), []).append(passage)
    for _, line in sorted(by_line.items()):
        line.sort(key=lambda one: one.speaker != CALL)
        yield [list(part) for _, part in itertools.groupby(line, lambda one: (one.position, one.speaker))]


def call_of(passage: Passage) -> Passage | None:
    """The call on whose line a passage stands."""
    if passage.speaker not in (CALL, OUTPUT, FAILED):
        return None
    while passage.lead:
        passage = passage.lead
    return passage if passage.speaker == CALL else None


def _labelled(parts: list[Passage]) -> str:
    first = parts[0]
    return f"e{first.position} {first.speaker}{f' {first.name}' if first.name else ''}: {quote(parts)}".rstrip()


def quote(parts: list[Passage]) -> str:
    """Passages of one event and speaker as one text, which marks what is left out."""
    if len(parts) > 1 and _is_cut_start(parts[0], parts[1]):
        parts = parts[1:]
    words = [parts[0].text]
    for before, passage in itertools.pairwise(parts):
        is_next = passage.place == before.place + 1
        is_new_line = passage.speaker in PRINTED and before.text and not before.form == passage.form == DOCUMENT
        words += ["…" if not is_next else "|" if is_new_line else "", _after(before, passage)]
    return " ".join(filter(None, [*words, _left_out(parts)]))


def _is_cut_start(call: Passage, written: Passage) -> bool:
    """Whether all that a call's arguments show is the start of what was written through it."""
    start = call.text.partition("=")[2].removesuffix("…")
    return call.speaker == CALL and call.text.endswith("…") and bool(start) and written.text.startswith(start)


def _after(before: Passage, passage: Passage) -> str:
    """Its text, without the names of a table's columns if the rows before it have them."""
    heading, mark, rows = passage.text.partition("): ")
    return rows if rows and passage.form in (BULK, ODD) and before.text.startswith(heading + mark) else passage.text


def _left_out(pieces: list[Passage]) -> str:
    """How much of a result the pieces lack. Saying so lets the reader trust the rest."""
    extent = pieces[0].extent
    if extent is None:
        return ""
    held = [(piece.extent.own, piece.form == BULK) for piece in pieces if piece.extent]
    missing = extent.total - sum(count for count, _ in held)
    bulk_missing = extent.bulk - sum(count for count, is_bulk in held if is_bulk)
    return f"[+{missing} {extent.bulk_name if missing <= bulk_missing else 'more'}]" if missing > 0 else ""
