"""Whether Claude's thinking still follows what it was written after. The API refuses it anywhere else.

A prefix is described in a way that does not change as events are added, so it is recorded only when it changes.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from memstore.context.block import Block
from memstore.context.formats.joining import parts_of
from memstore.context.head import Head
from memstore.context.request import CallersParts
from memstore.context.system import SystemPart
from memstore.model.cache_marks import without_marks
from memstore.model.messages import ANTHROPIC, Json
from memstore.model.records import Event
from memstore.model.retractions import Retractions

Mark = tuple[int, str]  # a position, and how the context just after it differs from the events as they were logged

_CALLERS_OWN = ("instruction", "verbatim")


@dataclass(frozen=True)
class Prefix:
    start: str  # a digest of the tools, the system part and the memory
    is_plain: bool  # memstore added nothing to that start
    marks: tuple[Mark, ...]

    def as_the_caller_had_it(self) -> "Prefix | None":
        marks = tuple(mark for mark in self.marks if mark[1].startswith(_CALLERS_OWN))
        return Prefix(self.start, True, marks) if self.is_plain else None

    def with_callers_list(self, blocks: Iterable[Block], redacts: bool) -> "Prefix":
        """When the caller's own list is sent, it stands in for the blocks that memstore would have changed."""
        marks = [*self.marks, *((block.position, "verbatim") for block in blocks if block.is_changed)]
        start = f"{self.start} unmasked" if redacts else self.start
        return replace(self, start=start, marks=tuple(sorted(marks, key=lambda mark: mark[0])))

    def renamed(self, why: str) -> "Prefix":
        """One that shares no thinking with this."""
        return replace(self, start=f"{self.start} {why}", is_plain=False)

    def matches(self, then: "Prefix | None", position: int) -> bool:
        """Whether all before a position is as it was `then`."""
        if then is None or then.start != self.start:
            return False
        return [m for m in then.marks if m[0] < position] == [m for m in self.marks if m[0] < position]


def digest_of_start(request: CallersParts, start: SystemPart, head: Head) -> str:
    early = [*start.messages, *(item for position, item in start.later if position <= head.cut)]
    parts = [digest(item) for item in (*request.tools, {"content": start.system}, *early)]
    return _hashed(json.dumps([parts, head.cut]), *head.memory)


def prefix_of(start_digest: str, start: SystemPart, head: Head, changes: Iterable[Mark], blocks: list[Block]) -> Prefix:
    marks = [(position, f"instruction {digest(item)}") for position, item in start.later if position > head.cut]
    for block in blocks:
        if block.late or block.is_unlinked:
            marks.append((block.position, f"late {block.late} {block.is_unlinked}"))
        if block.note:
            marks.append((block.position, f"n{block.note} {block.is_cut}"))
        if block.recalled:
            marks.append((block.position, f"evidence {_hashed(block.text)}"))
    if first_cut := next((block for block in blocks if block.is_cut), None):
        marks.append((first_cut.position, f"cut to {head.caps.message} {head.caps.user} {head.caps.group}"))
    is_plain = not (start.has_pins or head.memory or head.cut or start.cut)
    marks = sorted([*marks, *changes], key=lambda mark: mark[0])
    return Prefix(start_digest, is_plain, tuple(marks))


def changes_in(head: Head, standing: Sequence[Event], last: int, retracted: Retractions) -> Iterator[Mark]:
    """Where events are edited, retracted or forgotten. `last` is the number of the newest that the log has."""
    for stand_in, slot in retracted.slots.items():
        if slot > head.cut and not retracted.touch(stand_in, stand_in):
            yield slot, f"edited by e{stand_in}"
    position, number = head.cut, head.folded
    if standing and standing[-1].number - number == len(standing):
        position, number = standing[-1].position, standing[-1].number
    else:
        for event in standing:
            if event.number != number + 1:
                yield from ((position, "gap"), (event.position, "after a gap"))
            position, number = event.position, event.number
    if last > number:
        yield position, "gap"


def digest(item: Json) -> str:
    """The same wherever cache marks stand, and for a string as for its one text block."""
    bare = without_marks(item)
    if "content" in bare:
        bare["content"] = parts_of(content, ANTHROPIC) if isinstance(content := bare["content"], str | list) else []
    return _hashed(json.dumps(bare, sort_keys=True))


def _hashed(*texts: str) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=8).hexdigest()
