"""Choosing the turns that a ranking calls for, as many as fit."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeGuard

from memstore.context.formats.joining import MessageList
from memstore.context.recall.excerpts import LARGEST, best_lines, lines_in
from memstore.context.recall.quotes import FOR_QUERY, Quote, QuoteLayout
from memstore.context.receipt import Context
from memstore.model.messages import MESSAGE_FRAMING
from memstore.model.records import Event, Note, Record
from memstore.model.text import fits
from memstore.model.tokens import Tokenizer
from memstore.search.documents import IndexEntry, Kind
from memstore.search.matches import best_span
from memstore.search.ranking import Ranking
from memstore.search.terms import searchable
from memstore.search.updates import find_updates
from memstore.storage.log import Log
from memstore.visibility import HiddenRecords, outdated_notes

_LOT = 32
_MISSES = 12  # turns in a row that do not fit, after which the room counts as full
_LEAST_EXTRACT, _MOST_EXTRACT = 60, 400
_LEAST_EXCERPT, _MOST_EXCERPT = 60, 260  # tokens of a call or an output, from the worst match to the best


class Item(NamedTuple):
    quote: Quote
    score: float
    is_update: bool = False  # it is there because it may overturn another
    is_later: bool = False  # or because the user stated it since, with no sign of a change

    @property
    def ref(self) -> str:
        return self.quote.record.ref


@dataclass
class Evidence:
    """Renders each candidate once, however often the room is shared out again."""

    ranking: Ranking
    log: Log
    count: Tokenizer
    most: int  # the most room that it can get
    with_sessions: bool
    heading: str = FOR_QUERY
    account: str = ""  # from the tiers. It comes first.

    def __post_init__(self) -> None:
        self._items: dict[IndexEntry, Item | None] = {}
        self._excerpts: dict[int, tuple[int, ...]] = {}  # by checksum, so that a repeated output reads the same
        self._excerpted = set[str]()  # their lines
        lookup = self.ranking.lookup
        with self.log.read() as reader:
            telling = [Quote(one) for one in lookup.telling_passwords(reader) if isinstance(one, Event | Note)]
            updates = find_updates(reader, self.ranking)
        self._updates, self._scores = {*updates.likely}, updates.among(self.ranking.scores, self.most)
        self._later = {*updates.possible}
        telling = [quote for quote in telling if quote.secrets]
        is_foreign = lookup.visible.is_foreign
        self.layout = QuoteLayout(
            self.heading, self.log.zone, self.with_sessions, is_foreign, telling, self.ranking.nearest
        )

    def choose(
        self, room: int, present: Collection[str], least: float = 0, skip: Callable[[Item], bool] = lambda _: False
    ) -> list[Item]:
        """The best items that fit in `room` with their headings, best first. `present` holds refs to pass over."""
        chosen, sections, texts, misses = list[Item](), set[object](), set[str](), 0
        left = room - self.count(self.text([])) - MESSAGE_FRAMING - 1
        for item in self.candidates(least):
            record, body = item.quote.record, item.quote.line.partition(":")[2]
            # A repeated output or call adds nothing. What a person says twice, they said on two occasions.
            if item.ref in present or (body in texts and is_step(record)) or skip(item):
                continue
            cost = self.count(f"{item.quote.line}\n")
            cost += 0 if self.layout.section_of(record) in sections else self.count(f"{self.layout.title_of(record)}\n")
            if cost <= left:
                chosen.append(item)
                sections.add(self.layout.section_of(record))
                texts.add(body)
                left, misses = left - cost, 0
            elif (misses := misses + 1) > _MISSES or left < 12:
                break
        while chosen and self.tokens(chosen) > room:
            chosen.pop()
        return chosen

    def text(self, items: Sequence[Item]) -> str:
        quotes = self.layout.text(item.quote for item in items) if items or not self.account else ""
        return "\n".join(filter(None, [self.account, quotes]))

    def tokens(self, items: Sequence[Item]) -> int:
        has_text = items or self.account or self.ranking.nearest is not None
        return self.count(self.text(items)) + MESSAGE_FRAMING if has_text else 0

    def append_to(self, context: Context, items: Sequence[Item], format: str) -> Context:
        text, tokens, receipt = self.text(items), self.tokens(items), context.receipt
        if not 0 < tokens <= receipt.budget - context.tokens:
            return context
        listed = MessageList(format, context.messages)
        listed.add_data(text)
        refs = (*receipt.recalled, *(item.ref for item in items))
        return replace(
            context,
            messages=[] if format == "text" else listed.messages,
            text="\n\n".join(filter(None, [context.text, text])),
            tokens=context.tokens + tokens,
            receipt=replace(receipt, recalled=refs, recalled_tokens=receipt.recalled_tokens + tokens),
        )

    def candidates(self, least: float = 0) -> Iterator[Item]:
        entries = [entry for entry, score in self._scores.items() if score >= least]
        for start in range(0, len(entries), _LOT):
            lot = entries[start : start + _LOT]
            if unread := [entry for entry in lot if entry not in self._items]:
                self._items |= dict.fromkeys(unread) | self._read(unread)
            yield from filter(None, map(self._items.get, lot))

    def _read(self, entries: list[IndexEntry]) -> dict[IndexEntry, Item | None]:
        visible = self.ranking.lookup.visible
        with self.log.read() as reader:
            hidden, records = HiddenRecords(reader, visible), self.ranking.lookup.fetch(reader, entries)
            outdated = outdated_notes(reader, records.values(), visible)
            return {
                entry: self._item(entry, record)
                for entry, record in records.items()
                if record not in hidden and record.position not in outdated
            }

    def _item(self, entry: IndexEntry, record: Record) -> Item | None:
        assert isinstance(record, Event | Note)
        if isinstance(record, Event) and not entry.chars:
            return None
        # One long turn must not crowd out all the rest.
        quote, most = Quote(record), max(_LEAST_EXTRACT, self.most // (4 if entry.kind == Kind.TOOL else 2))
        if is_step(record) and entry.chars <= LARGEST:
            tokens = min(most, int(_LEAST_EXCERPT + (_MOST_EXCERPT - _LEAST_EXCERPT) * self._scores[entry] ** 2))
            quote = (
                quote
                if fits(quote.line, min(most, tokens * 3 // 2), self.count)
                else self._excerpt(entry, record, tokens)
            )
        if not fits(quote.line, most, self.count):
            quote = self._extract(record, min(_MOST_EXTRACT, most))
        return Item(quote, self._scores[entry], entry in self._updates, entry in self._later)

    def _excerpt(self, entry: IndexEntry, step: Event, tokens: int) -> Quote:
        if entry.checksum not in self._excerpts:
            lines = lines_in(step)
            self._excerpts[entry.checksum] = best_lines(step, lines, self.ranking.weights, tokens, self._excerpted)
            self._excerpted.update(lines[at] for at in self._excerpts[entry.checksum])
        return Quote(step, lines=self._excerpts[entry.checksum])

    def _extract(self, record: Event | Note, tokens: int) -> Quote:
        text, chars = searchable(record), tokens * 3
        while True:
            quote = Quote(record, best_span(text, self.ranking.query, self.ranking.weights, chars))
            if (used := self.count(quote.line)) <= tokens or chars < 20:
                return quote
            chars = min(chars - 10, chars * tokens // used)


def is_step(record: Record) -> TypeGuard[Event]:
    """Whether it is a call or an output, and no turn of the conversation."""
    return isinstance(record, Event) and (record.role in ("tool", "observation") or bool(record.calls))
