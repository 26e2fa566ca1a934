"""Reading a search's candidates from the log, as few as it can: each may cost a whole row group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memstore.model.records import Event, Record, Summary
from memstore.search.documents import Card
from memstore.search.lookup import Lookup
from memstore.search.scope import Unseen
from memstore.search.snippets import exact_pattern
from memstore.search.terms import Query, searchable
from memstore.storage.reader import Reader


class Matches:
    """Drops the candidates that are gone or unwanted. Of `records`, use only the ref, session, time and `active`."""

    def __init__(self, lookup: Lookup, reader: Reader, query: Query, for_agent: bool) -> None:
        self._lookup, self._reader = lookup, reader
        self._unseen = Unseen(reader, lookup.scope.upto) if for_agent else ()
        self._pattern = exact_pattern(query.text)
        self._seen: set[Card] = set()
        self._texts: dict[int, tuple[str, bool]] = {}  # by checksum, each with whether it holds the query
        self._events: dict[tuple[int, int], Event] = {}  # one for each kind and checksum
        self._summaries: set[int] = set()
        self.records: dict[Card, Record] = {}

    def text(self, card: Card) -> str:
        return self._texts[card.checksum][0]

    def is_exact(self, card: Card) -> bool:
        return self._texts[card.checksum][1]

    def exact(self, lots: Iterator[list[Card]], limit: int) -> list[Card]:
        found: list[Card] = []
        for cards in lots:
            for start in range(0, len(cards), limit):
                found += filter(self.is_exact, self._wanted(cards[start : start + limit]))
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
        found = self._read(list({(card.kind, card.checksum): card for card in new}.values()))
        found |= self._read([card for card in new if card not in found])
        for card in filter(found.__contains__, new):
            if found[card] in self._unseen:
                continue
            if isinstance(found[card], Summary):
                if card.checksum in self._summaries:
                    continue
                self._summaries.add(card.checksum)
            self.records[card] = found[card]
        return [card for card in cards if card in self.records]

    def _read(self, cards: list[Card]) -> dict[Card, Record]:
        """Agents read the same file and get the same output again and again, so one event stands in for its copies."""
        copies: dict[Card, Record] = {
            card: replace(first, position=card.position, session=session, micros=card.micros)
            for card in cards
            if (first := self._events.get((card.kind, card.checksum))) and (session := self._lookup.session_of(card))
        }
        found = self._lookup.fetch(self._reader, [card for card in cards if card not in copies])
        for card, record in found.items():
            if card.checksum not in self._texts:
                text = searchable(record)
                self._texts[card.checksum] = text, bool(self._pattern.search(text.lower()))
            if isinstance(record, Event):
                self._events[card.kind, card.checksum] = record
        return found | copies
