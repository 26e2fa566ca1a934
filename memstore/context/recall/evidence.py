"""Choosing the turns that a ranking calls for, as many as fit."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
from memstore.search.masking import unlabelled_for
from memstore.search.matches import best_span
from memstore.search.ranking import Ranking
from memstore.search.terms import searchable
from memstore.search.updates import find_updates
from memstore.storage.log import Log
from memstore.visibility import HiddenRecords, outdated_notes

_LOT = 32
_MISSES = 12  # turns in a row that do not fit, after which the room counts as full
_LEAST_EXTRACT, _MOST_EXTRACT = 60, 400
_LEAST_EXCERPT, _MOST_EXCERPT = 100, 260  # tokens of a call or an output, from the worst match to the best
_PARTNER = 0.7  # the share of a match's score that sizes the excerpt of its call or result
_MOST_RESULTS = 3  # that a call brings
_POLLS = 3  # answers to one call that is made again and again, after which only later ones add anything


class Item(NamedTuple):
    entry: IndexEntry
    quote: Quote
    score: float
    is_update: bool = False  # it is there because it may overturn another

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
        self._items: dict[IndexEntry, Item] = {}
        self._records: dict[IndexEntry, Event | Note] = {}
        self._partners: dict[IndexEntry, list[IndexEntry]] = {}
        self._excerpts: dict[int, tuple[int, ...]] = {}  # by checksum, so that a repeated output reads the same
        self._sizes: dict[tuple[str, ...], int] = {}
        self._excerpted = set[str]()  # their lines
        lookup = self.ranking.lookup
        with self.log.read() as reader:
            telling = [Quote(one) for one in lookup.telling_passwords(reader) if isinstance(one, Event | Note)]
            telling += map(Quote, unlabelled_for(reader, lookup.visible))
            updates = find_updates(reader, self.ranking)
        self._updates, self._scores = {*updates.likely}, updates.among(self.ranking.scores, self.most)
        self.later = {*updates.possible}  # what else the user has stated since
        telling = [quote for quote in telling if quote.secrets]
        is_foreign = lookup.visible.is_foreign
        self.layout = QuoteLayout(
            self.heading, self.log.zone, self.with_sessions, is_foreign, telling, self.ranking.nearest
        )

    def choose(
        self, room: int, present: Collection[str], least: float = 0, skip: Callable[[Item], bool] = lambda _: False
    ) -> list[Item]:
        """The best items that fit in `room` with their headings, best first. `present` holds refs to pass over."""
        wanted = (item for item in self.candidates(least) if not (item.ref in present or skip(item)))
        return self.trim(room, self.fill(room, wanted))

    def fill(self, room: int, candidates: Iterable[Item]) -> list[Item]:
        """The first that fit in `room`, with each line counted by itself."""
        chosen, sections, texts, misses = list[Item](), set[object](), set[str](), 0
        left = room - self.count(self.text([])) - MESSAGE_FRAMING - 1
        for item in candidates:
            record, body = item.quote.record, item.quote.line.partition(":")[2]
            # A repeated output or call adds nothing. What a person says twice, they said on two occasions.
            if body in texts and is_step(record):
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
        return chosen

    def trim(self, room: int, items: list[Item]) -> list[Item]:
        """The first that fit in `room` as one text, with its secrets masked."""
        while items and self.tokens(items) > room:
            items = items[:-1]
        return items

    def text(self, items: Sequence[Item]) -> str:
        quotes = self.layout.text(item.quote for item in items) if items or not self.account else ""
        return "\n".join(filter(None, [self.account, quotes]))

    def tokens(self, items: Sequence[Item]) -> int:
        has_text = items or self.account or self.ranking.nearest is not None
        if (refs := tuple(item.ref for item in items)) not in self._sizes:
            self._sizes[refs] = self.count(self.text(items)) + MESSAGE_FRAMING if has_text else 0
        return self._sizes[refs]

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

    def candidates(self, least: float = 0, among: Collection[IndexEntry] | None = None) -> Iterator[Item]:
        """The best first. A call and its result come together, since neither says much alone."""
        strong = [one for one, score in self._scores.items() if score >= least and (among is None or one in among)]
        given, answers = set[IndexEntry](), defaultdict[int, list[int]](list)  # the latter by their call's checksum
        for entry, score in self._ranked(strong):
            partners = self._partners[entry]
            if partners and entry not in given:
                same = answers[min(entry, *partners).checksum]
                if len(same) >= _POLLS and entry.position < max(same):
                    continue
                same.append(entry.position)
            for part in (one for one in (entry, *partners) if one not in given):
                given.add(part)
                if part not in self._items:
                    quote = self._quote(part, max(score * _PARTNER, self._scores.get(part, 0)))
                    self._items[part] = Item(part, quote, score, part in self._updates)
                yield self._items[part]

    def _ranked(self, entries: list[IndexEntry]) -> Iterator[tuple[IndexEntry, float]]:
        for start in range(0, len(entries), _LOT):
            lot = entries[start : start + _LOT]
            if unread := [entry for entry in lot if entry not in self._partners]:
                self._read_with_partners(unread)
            yield from ((one, self._scores[one]) for one in lot if one in self._records)

    def _read_with_partners(self, entries: list[IndexEntry]) -> None:
        self._read(entries)
        places = {one: [(one.stream, at) for at in _numbers_beside(self._records.get(one))] for one in entries}
        beside = self.ranking.lookup.events(itertools.chain(*places.values()))
        self._read(beside.values())
        for entry in entries:
            near = [beside[place] for place in places[entry] if beside.get(place) in self._records]
            is_partner = _is_call if _is_result(self._records.get(entry)) else _is_result
            self._partners[entry] = [one for one in near if is_partner(self._records[one])]

    def _read(self, entries: Iterable[IndexEntry]) -> None:
        lookup = self.ranking.lookup
        with self.log.read() as reader:
            records = lookup.fetch(reader, [entry for entry in entries if entry.chars and entry not in self._records])
            hidden = HiddenRecords(reader, lookup.visible)
            outdated = outdated_notes(reader, records.values(), lookup.visible)
            for entry, record in records.items():
                if isinstance(record, Event | Note) and record not in hidden and record.position not in outdated:
                    self._records[entry] = record

    def _quote(self, entry: IndexEntry, score: float) -> Quote:
        record = self._records[entry]
        # One long turn must not crowd out all the rest.
        quote, most = Quote(record), max(_LEAST_EXTRACT, self.most // (4 if entry.kind == Kind.TOOL else 2))
        if is_step(record) and entry.chars <= LARGEST:
            tokens = int(_LEAST_EXCERPT + (_MOST_EXCERPT - _LEAST_EXCERPT) * score**2)
            if not fits(quote.line, min(most, tokens * 3 // 2), self.count):
                quote = self._excerpt(entry, record, min(tokens, most * 2 // 3))  # lines are only roughly counted
        return quote if fits(quote.line, most, self.count) else self._extract(record, min(_MOST_EXTRACT, most))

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


def in_view_of(context: Context | None) -> Callable[[Item], bool]:
    """A test of whether the context quotes an item's words, as its notebook may."""
    text = " ".join(context.text.split()) if context else ""
    return lambda item: " ".join(item.quote.words.split()) in text


def is_step(record: Record) -> TypeGuard[Event]:
    """Whether it is a call or an output, and no turn of the conversation."""
    return isinstance(record, Event) and (record.role in ("tool", "observation") or bool(record.calls))


def _is_call(record: Record | None) -> bool:
    return isinstance(record, Event) and bool(record.calls)


def _is_result(record: Record | None) -> bool:
    return isinstance(record, Event) and bool(record.results)


def _numbers_beside(record: Record | None) -> range:
    """Those of the events that would hold its results, or its call."""
    if not isinstance(record, Event):
        return range(0)
    if record.results:
        return range(record.number - 1, record.number)
    return range(record.number + 1, record.number + 1 + min(_MOST_RESULTS, len(record.calls)))
