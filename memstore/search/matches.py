"""Reading a search's candidates from the log, as few as it can: each may cost a whole row group."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from memstore.model.records import Event, Record, Summary
from memstore.search.documents import Card
from memstore.search.lookup import Lookup
from memstore.search.scope import Unseen
from memstore.search.snippets import exact_pattern
from memstore.search.terms import Query, searchable
from memstore.storage.reader import Reader


class Match(NamedTuple):
    record: Record  # an event has its own ref, session and time, but may have the other fields of its twin
    text: str
    is_exact: bool


class Matches:
    """Drops the candidates that are gone or unwanted. Those found only `by_meaning` may be out of date."""

    def __init__(
        self, lookup: Lookup, reader: Reader, query: Query, for_agent: bool, by_meaning: Collection[Card] = ()
    ) -> None:
        self._lookup, self._reader, self._by_meaning = lookup, reader, by_meaning
        self._unseen = Unseen(reader, lookup.scope.upto) if for_agent else ()
        self._pattern = exact_pattern(query.text)
        self._is_index_current = reader.counter("forgets") == lookup.forgets
        self._seen: set[Card] = set()
        self._twins: dict[int, tuple[Event, str, bool]] = {}  # by checksum
        self._summaries: set[str] = set()
        self.found: dict[Card, Match] = {}

    def exact(self, lots: Iterator[list[Card]], limit: int) -> list[Card]:
        found: list[Card] = []
        for cards in lots:
            for start in range(0, len(cards), limit):
                found += [card for card in self._wanted(cards[start : start + limit]) if self.found[card].is_exact]
                if len(found) >= limit:
                    return found[:limit]
        return found

    def first(self, cards: Sequence[Card], limit: int) -> list[Card]:
        found: list[Card] = []
        while cards and (missing := limit - len(found)) > 0:
            found, cards = found + self._wanted(cards[:missing]), cards[missing:]
        return found

    def _wanted(self, cards: Sequence[Card]) -> list[Card]:
        new = [card for card in cards if card not in self._seen]
        self._seen.update(new)
        firsts = set({card.checksum: card for card in new}.values())
        read = self._read(list(firsts)) | self._read([card for card in new if card not in firsts])
        for card in filter(read.__contains__, new):
            record = read[card].record
            if record not in self._unseen and not (isinstance(record, Summary) and record.text in self._summaries):
                self.found[card] = read[card]
                self._summaries.add(record.text if isinstance(record, Summary) else "")
        return [card for card in cards if card in self.found]

    def _read(self, cards: list[Card]) -> dict[Card, Match]:
        """Agents read the same file and get the same output again and again, so one event stands in for its twins."""
        read = {card: self._as_twin(card) for card in cards if card.checksum in self._twins and self._is_trusted(card)}
        for card, record in self._lookup.fetch(self._reader, [card for card in cards if card not in read]).items():
            text = searchable(record)
            read[card] = Match(record, text, bool(self._pattern.search(text.lower())))
            if isinstance(record, Event) and self._is_trusted(card):
                self._twins[card.checksum] = record, text, read[card].is_exact
        return read

    def _is_trusted(self, card: Card) -> bool:
        return self._is_index_current and card not in self._by_meaning

    def _as_twin(self, card: Card) -> Match:
        twin, text, is_exact = self._twins[card.checksum]
        event = replace(twin, position=card.position, session=self._lookup.session_of(card), micros=card.micros)
        return Match(event, text, is_exact)
