"""The record of what a session was served: a serving for each change, and a small delivery for each context.

`log` cannot tell which context a reply was written under. It is taken to be the last one served in its format.

So a serving is written at once: Claude's thinking is valid only after that context, and the API refuses it anywhere
else. A delivery waits for the next write, so that it costs no commit.
"""

import bisect
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from memstore.context.head import Head
from memstore.context.prefix import digest, hashed
from memstore.context.receipt import Context, lacks_some
from memstore.context.recent import Block
from memstore.context.request import CallersParts, ContextRequest
from memstore.context.settings import Settings
from memstore.context.system import SystemPart
from memstore.model.cache_marks import without_marks
from memstore.model.messages import Json
from memstore.model.records import Event, Serving
from memstore.model.retractions import Retractions
from memstore.storage.queries.contexts import Delivery
from memstore.storage.reader import END, Reader
from memstore.storage.writer import Writer

Mark = tuple[int, str]  # a position, and how the context just after it differs from the events as they were logged

_CALLERS_OWN = ("instruction", "verbatim")

# The kinds of delivery.
SERVED = "served"  # returned to an agent, or sent by the proxy and answered
UNANSWERED = "unanswered"  # sent by the proxy, and refused or cut off
SHADOW = "shadow"  # made by a proxy that sent the client's own request instead
PRINTED = "printed"  # by `memstore context`

# Its flags. The first two describe the context, and the rest say how it differed from what the log can give again.
CUT = "cut"  # something of the history was left out
LISTED = "listed"  # the caller's own list held the whole session
MARKED = "marked"  # it had the caller's cache marks
UNMASKED = "unmasked"  # it had the caller's own text, whose secrets the log masks
REWORKED = "reworked"  # replies had the caller's reasoning or citations, and not the logged ones
RESPELLED = "respelled"  # the client's own request went, in another spelling than the log's
COMPACTED = "compacted"  # it opened with a provider's compaction

_EDITS = "edits"  # among a row's parts, the key of those that are stored as edits
_LEAST_EDITED = 400  # characters
_ROWS_SEARCHED = 8  # for a part to edit
_PHRASE = re.compile(r"(?s).{1,400}?(?:\\n|[.,;] |\\u3002|\Z)|.{400}")  # of JSON text

Edit = list[str | list[int]]  # new text, and the ranges of an older one that are kept


@dataclass(frozen=True)
class Prefix:
    """What thinking follows. Adding events does not change it, so it seldom needs a new row."""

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
    return hashed(json.dumps([parts, head.cut]), *head.memory)


def prefix_of(start_digest: str, start: SystemPart, head: Head, changes: Iterable[Mark], blocks: list[Block]) -> Prefix:
    marks = [(position, f"instruction {digest(item)}") for position, item in start.later if position > head.cut]
    for block in blocks:
        if block.late or block.is_unlinked:
            marks.append((block.position, f"late {block.late} {block.is_unlinked}"))
        if block.note:
            marks.append((block.position, f"n{block.note} {block.is_cut}"))
        if block.recalled:
            marks.append((block.position, f"evidence {hashed(block.text)}"))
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


@dataclass(frozen=True)
class Served:
    """What was served from the position `upto` on. Two are equal if the later one needs no row."""

    format: str
    budget: int  # rounded, as in a receipt
    max_message_tokens: int | None
    tokenizer: str
    confined: bool
    recall: str | None
    fold: int | None
    has_evidence: bool  # for a query, which is not recorded
    prefix: Prefix
    request: Json  # the caller's own parts, each as its digest
    upto: int = field(compare=False)
    tokens: int = field(compare=False)  # of the first context
    number: int = field(default=0, compare=False)
    is_whole: bool = False  # the caller's own list went back as it was

    @staticmethod
    def of(
        settings: Settings, digests: Json, prefix: Prefix, fold: int | None, context: Context, is_whole: bool
    ) -> "Served":
        chosen = settings.format, settings.budget, settings.max_message_tokens, settings.tokenizer, settings.confined
        made = context.position, context.tokens
        return Served(*chosen, settings.recall, fold, False, prefix, digests, *made, is_whole=is_whole)

    def with_evidence(self, tokens: int) -> "Served":
        """The next context will not have it, so no thinking that follows it can be sent again."""
        return replace(self, has_evidence=True, prefix=self.prefix.renamed("with evidence"), tokens=tokens)

    @property
    def digests(self) -> list[str | None]:
        return [self.request["tools"], self.request["system"], *(one for _, one in self.request["instructions"] or ())]

    def to_json(self) -> str:
        prefix = self.prefix
        stored = {
            "budget": self.budget,
            "max_message_tokens": self.max_message_tokens,
            "tokenizer": self.tokenizer,
            "confined": self.confined,
            "recall": self.recall,
            "fold": self.fold,
            "has_evidence": self.has_evidence,
            "is_whole": self.is_whole,
            "prefix": {"start": prefix.start, "is_plain": prefix.is_plain, "marks": prefix.marks},
            "request": self.request,
            "tokens": self.tokens,
        }
        return json.dumps(stored, separators=(",", ":"))

    @staticmethod
    def from_row(row: Serving) -> "Served":
        stored = json.loads(row.body_json)
        given = stored["prefix"]
        prefix = Prefix(given["start"], given["is_plain"], tuple(map(tuple, given["marks"])))
        keys = "budget", "max_message_tokens", "tokenizer", "confined", "recall", "fold", "has_evidence", "is_whole"
        fields = {key: stored[key] for key in (*keys, "request", "tokens")}
        return Served(format=row.format, prefix=prefix, upto=row.upto, number=row.number, **fields)


def digests_of(request: CallersParts) -> Json:
    given, mark = request.instructions, request.newest_mark
    return {
        "tools": digest({"tools": [*map(digest, request.tools)]}) if request.tools else None,
        "system": None if request.system is None else digest({"content": request.system}),
        "instructions": None if given is None else [[position, digest(item)] for position, item in given],
        "adds_logged": request.adds_logged,
        "cache_mark": mark and dict(mark),
        **({"for_an_hour": True} if request.asks_for_an_hour else {}),
    }


class ServedSince:
    """The rows of one format that matter to the events after a position, read as they are added."""

    def __init__(self, session: str, format: str, since: int) -> None:
        self._session, self._format, self._since = session, format, since
        self._rows: list[Served] = []
        self._positions: list[int] = []
        self.last: Served | None = None

    def advance(self, reader: Reader, upto: int) -> None:
        after = self.last.number if self.last else 0
        if not self._rows:
            for parent, last in reader.stretches(self._session, 0, upto)[:-1]:
                inherited = reader.servings(parent, self._format, 0, self._since, last)
                self._rows += sorted(map(Served.from_row, inherited), key=lambda served: served.upto)
                # The parent may yet add a row at the position where they parted, and that must not move a note.
                self._positions += sorted(row.upto for row in inherited if row.upto < last)
        for row in reader.servings(self._session, self._format, after, self._since, upto):
            self.last = Served.from_row(row)
            bisect.insort(self._rows, self.last, key=lambda served: served.upto)
            bisect.insort(self._positions, row.upto)

    @property
    def was_cached_for_an_hour(self) -> bool:
        return any("for_an_hour" in served.request for served in self._rows)

    def first_shown(self, position: int, now: int) -> int:
        """The position at which a note was first served. It stays there, so that nothing that was sent changes."""
        index = bisect.bisect_left(self._positions, position)
        return self._positions[index] if index < len(self._positions) else now

    def with_valid_thinking(self, blocks: Sequence[Block], now: Prefix, instructed: int) -> list[Block]:
        """The blocks, less the thinking that is not valid. `instructed` is the newest logged instruction's position."""
        kept = []
        for block in blocks:
            at = block.position
            if block.unsigned is not None and not now.matches(self._written_under(at, now, instructed), at):
                block = block._replace(messages=block.unsigned, unsigned=None, thinking_tokens=0)
            kept.append(block)
        return kept

    def _written_under(self, position: int, now: Prefix, instructed: int) -> Prefix | None:
        if index := bisect.bisect_left(self._rows, position, key=lambda served: served.upto):
            return self._rows[index - 1].prefix
        # Before the first row, the caller sent the history itself.
        first = self._rows[0].prefix if self._rows else now
        return first.as_the_caller_had_it() if position > instructed else None


def record(
    writer: Writer, session: str, served: Served, seen: int, request: CallersParts, now: int, mask: Callable[[str], str]
) -> int | None:
    """Add a row, with those of the caller's parts that the one before it does not name. Return its number, or 0.

    Return None instead if there is a row after the number `seen`, since a replay would place notes by that one.
    """
    last = next(map(Served.from_row, writer.servings(session, served.format, since_upto=END)), None)
    if last and last.number > seen:
        return None
    if last == served or not writer.session(session):
        return last.number if last else 0
    values = [request.tools, request.system, *(item for _, item in request.instructions or ())]
    known = {None, *(last.digests if last else ())}
    new = {key: value for key, value in zip(served.digests, values, strict=True) if key not in known}
    parts = _Parts(writer, session).shortened(json.loads(mask(json.dumps(new))), last.number if last else 0)
    row = Serving(session, 0, served.upto, now, served.format, served.to_json(), json.dumps(parts))
    return writer.append_serving(row).number


def delivery_of(request: ContextRequest, context: Context, serving: int, now: int, redacts: bool) -> Delivery:
    applies = {
        CUT: lacks_some(context.receipt),
        LISTED: request.whole is not None,
        MARKED: request.marked or request.cache_control,
        UNMASKED: redacts and request.instructions is not None,
    }
    flags = " ".join([*(flag for flag, does in applies.items() if does), *request.flags])
    checksum = checksum_of(context, context.messages is request.whole, flags)
    sizes = context.tokens, context.receipt.system_tokens, checksum
    return Delivery(request.session, context.position, serving, SERVED, now, *sizes, flags)


def has_own_spelling(is_whole: bool, flags: str) -> bool:
    """Whether a context may spell a message otherwise than the log: a cache mark turns a string into a block."""
    return is_whole or MARKED in flags


def checksum_of(context: Context, is_whole: bool, flags: str) -> int:
    """The text's length, which shows a loss, or a CRC where spelling matters too and no secret would go into it."""
    if not has_own_spelling(is_whole, flags) or UNMASKED in flags:
        return len(context.text)
    import msgspec.json

    messages = without_marks(context.messages) if MARKED in flags else context.messages
    try:
        return zlib.crc32(msgspec.json.encode(messages, order="sorted"))
    except UnicodeEncodeError:  # a lone surrogate
        return zlib.crc32(json.dumps(messages, sort_keys=True).encode())


def read_served(reader: Reader, session: str) -> list[Served]:
    return [*map(Served.from_row, reader.servings(session, since_upto=-1))]


def request_of(reader: Reader, session: str, served: Served) -> CallersParts | None:
    """The caller's own parts, or None if some were in a row that has been forgotten."""
    if (parts := _Parts(reader, session).find({*filter(None, served.digests)}, served.number)) is None:
        return None
    given, listed = served.request, served.request["instructions"]
    return CallersParts(
        tools=parts.get(given["tools"], ()),
        instructions=None if listed is None else [(position, parts[key]) for position, key in listed],
        system=parts.get(given["system"]),
        adds_logged=given["adds_logged"],
        cache_mark=given["cache_mark"],
    )


class _Parts:
    """The caller's parts in a session's rows, by their digests.

    A part that is much like a recent one, such as a prompt that holds the time, is stored as an edit of its JSON:
    the number of the row that has that one whole, its digest, and an `Edit`.
    """

    def __init__(self, reader: Reader, session: str) -> None:
        self._reader, self._session = reader, session

    def find(self, digests: set[str], number: int) -> Json | None:
        """From the rows up to a number. None if one of them has been forgotten."""
        found, rows = Json(), self._reader.serving_parts(self._session, number)
        while missing := digests - found.keys():
            if (text := next(rows, None)) is None:
                return None
            stored = json.loads(text)
            found |= {key: stored[key] for key in missing & stored.keys()}
            for key, (row, of, edit) in stored.get(_EDITS, {}).items():
                if key in missing and (old := self._whole(row, of)):
                    found[key] = json.loads("".join(one if isinstance(one, str) else old[slice(*one)] for one in edit))
        return found

    def shortened(self, parts: Json, number: int) -> Json:
        """The parts as a new row stores them, given the number of a recent row."""
        edits = {}
        for key, value in parts.items():
            text = json.dumps(value)
            for row, of, old in self._recent(number) if len(text) >= _LEAST_EDITED else ():
                if len(json.dumps(edit := _edit(old, text))) < len(text) // 4:
                    edits[key] = [row, of, edit]
                    break
        return {key: value for key, value in parts.items() if key not in edits} | ({_EDITS: edits} if edits else {})

    def _recent(self, number: int) -> Iterator[tuple[int, str, str]]:
        """The whole parts that the latest rows hold or edit, each as its row, its digest and its JSON."""
        seen = set()
        for row in range(number, max(0, number - _ROWS_SEARCHED), -1):
            stored = self._row(row)
            edited = [(other, of) for other, of, _ in stored.pop(_EDITS, {}).values()]
            for other, of in [*edited, *((row, key) for key in stored)]:
                if of not in seen and (text := self._whole(other, of)):
                    seen.add(of)
                    yield other, of, text

    def _whole(self, row: int, digest: str) -> str | None:
        stored = self._row(row)
        return json.dumps(stored[digest]) if digest in stored else None

    def _row(self, number: int) -> Json:
        stored: Json = json.loads(next(self._reader.serving_parts(self._session, number), "{}"))
        return stored


def _edit(old: str, new: str) -> Edit:
    starts = {phrase[0]: phrase.start() for phrase in reversed([*_PHRASE.finditer(old)])}
    edit: Edit = []
    for phrase in _PHRASE.findall(new):
        last = edit[-1] if edit else None
        if isinstance(last, list) and old.startswith(phrase, last[1]):
            last[1] += len(phrase)
        elif phrase in starts:
            edit.append([starts[phrase], starts[phrase] + len(phrase)])
        elif isinstance(last, str):
            edit[-1] = last + phrase
        else:
            edit.append(phrase)
    return edit
