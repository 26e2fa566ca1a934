"""Reading a search's candidates from the log, and finding the part of each that the query is about.

As few are read as can be, since each may cost a whole row group.
"""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memstore.model.records import Event, Record, Summary
from memstore.model.spelling import folded
from memstore.search.documents import IndexEntry, Kind
from memstore.search.lookup import Lookup, Term
from memstore.search.terms import Query, searchable
from memstore.storage.reader import END, Reader
from memstore.visibility import HiddenRecords

_MOST_COMPARED = 200  # records that hold every word, read in search of the exact text
_MOST_SCANNED = 20_000  # records read for a query with no letter or digit
_CODE = re.compile(r"\w[^\w\s'’]+\w|_|[=(){}\[\]<>]|\w: ")

SNIPPET_CHARS = 240
_PLACES_A_TERM = 20


def search_depth(limit: int) -> int:
    return 4 * limit + 100


class Match(NamedTuple):
    record: Record  # an event has its own ref, session and time, but may have the other fields of an earlier copy
    text: str
    is_exact: bool


class Matches:
    """Drops the candidates that are gone or unwanted. Those found only `by_meaning` may be out of date."""

    def __init__(
        self, lookup: Lookup, reader: Reader, query: Query, for_agent: bool, by_meaning: Collection[IndexEntry] = ()
    ) -> None:
        self._lookup, self._reader, self._by_meaning = lookup, reader, by_meaning
        self._hidden = HiddenRecords(reader, lookup.visible, for_agent)
        self._query, self._pattern = query, exact_pattern(query.text)
        self._is_index_current = reader.generation() == lookup.generation
        self._seen: set[IndexEntry] = set()
        self._originals: dict[int, tuple[Event, str, bool]] = {}  # by checksum
        self._summaries: set[str] = set()
        self.found: dict[IndexEntry, Match] = {}

    def exact(self, weights: Mapping[Term, float], limit: int) -> list[IndexEntry]:
        found: list[IndexEntry] = []
        for entries in self._may_be_exact(weights, limit):
            for start in range(0, len(entries), limit):
                found += [entry for entry in self._wanted(entries[start : start + limit]) if self.found[entry].is_exact]
                if len(found) >= limit:
                    return found[:limit]
        return found

    def first(self, entries: Sequence[IndexEntry], limit: int) -> list[IndexEntry]:
        found: list[IndexEntry] = []
        while entries and (missing := limit - len(found)) > 0:
            found, entries = found + self._wanted(entries[:missing]), entries[missing:]
        return found

    def _may_be_exact(self, weights: Mapping[Term, float], limit: int) -> Iterator[list[IndexEntry]]:
        """Lots of candidates for an exact match, the likeliest first."""
        query, before = self._query, END
        if not query.words:
            for _ in range(_MOST_SCANNED // _MOST_COMPARED):
                if not (entries := self._lookup.newest(_MOST_COMPARED, before)):
                    return
                before = entries[-1].position
                yield [entry for entry in entries if entry.kind != Kind.SUMMARY]
        elif len(query.words) > 1 or _CODE.search(query.text):
            most = max(limit, _MOST_COMPARED) if _CODE.search(query.text) else limit
            words = [term for term in weights if term[0] == "words" and term[1] not in query.parts]
            if len(words) == len(query.words) or len(query.words) > len(weights) > 8:
                # As deep as the ranking goes, so that both break ties alike and the same records are read.
                best = self._lookup.best(weights, max(most, search_depth(limit)), required=words)
                yield sorted(best, key=lambda entry: entry.kind == Kind.SUMMARY)[:most]

    def _wanted(self, entries: Sequence[IndexEntry]) -> list[IndexEntry]:
        new = [entry for entry in entries if entry not in self._seen]
        self._seen.update(new)
        firsts = set({entry.checksum: entry for entry in new}.values())
        read = self._read(list(firsts)) | self._read([entry for entry in new if entry not in firsts])
        for entry in filter(read.__contains__, new):
            record = read[entry].record
            if record not in self._hidden and not (isinstance(record, Summary) and record.text in self._summaries):
                self.found[entry] = read[entry]
                self._summaries.add(record.text if isinstance(record, Summary) else "")
        return [entry for entry in entries if entry in self.found]

    def _read(self, entries: list[IndexEntry]) -> dict[IndexEntry, Match]:
        """Agents read the same file and get the same output again and again, so one event stands in for its copies."""
        read = {one: self._as_copy(one) for one in entries if one.checksum in self._originals and self._is_trusted(one)}
        for entry, record in self._lookup.fetch(self._reader, [one for one in entries if one not in read]).items():
            text = searchable(record)
            read[entry] = Match(record, text, bool(self._pattern.search(folded(text))))
            if isinstance(record, Event) and self._is_trusted(entry):
                self._originals[entry.checksum] = record, text, read[entry].is_exact
        return read

    def _is_trusted(self, entry: IndexEntry) -> bool:
        return self._is_index_current and entry not in self._by_meaning

    def _as_copy(self, entry: IndexEntry) -> Match:
        original, text, is_exact = self._originals[entry.checksum]
        event = replace(original, position=entry.position, session=self._lookup.session_of(entry), micros=entry.micros)
        return Match(event, text, is_exact)


@functools.lru_cache(maxsize=16)
def exact_pattern(query: str) -> re.Pattern[str]:
    """Matches the query in folded text, with any white space, and not as a part of a longer word or number."""
    query = folded(query).strip() or query
    first, *rest = query.split()
    # The look behind follows the first piece, so that the search can skip ahead to it.
    start = re.escape(first) + (rf"(?<![a-z0-9].{{{len(first)}}})" if re.match("[a-z0-9]", first) else "")
    end = "(?![a-z0-9])" if re.match("[a-z0-9]", query[-1]) else ""
    return re.compile(r"\s+".join([start, *map(re.escape, rest)]) + end, re.DOTALL)


def best_span(text: str, query: Query, weights: Mapping[Term, float], chars: int) -> tuple[int, int]:
    """About `chars` characters around the exact text, or else around most of the rarest terms."""
    if len(text) <= chars:
        return 0, len(text)
    lowered = folded(text)
    if exact := exact_pattern(query.text).search(lowered):
        at, lead = exact.start(), max(0, min(chars // 4, (chars - len(exact[0])) // 2))
    else:
        at, last = _densest(text, lowered, weights, chars * 2 // 3)
        lead = (chars - (last - at)) // 4  # an answer tends to follow the words that match
    at = at if len(lowered) == len(text) else _place_in(text, at)
    start = max(0, min(at - lead, len(text) - chars))
    if start and (gap := re.search(r"\s", text[start : min(at, start + 30)])):
        start += gap.end()
    end = min(len(text), start + chars)
    space = text.rfind(" ", end - 20, end) if end < len(text) else -1
    return start, space if space > at else end


def _place_in(text: str, folded_at: int) -> int:
    """Where a place in the folded text lies in the text itself, whose length may differ."""
    at = 0
    for size in (4096, 64, 1):
        while at < len(text) and (step := len(folded(text[at : at + size]))) <= folded_at:
            at, folded_at = at + size, folded_at - step
    return min(at, len(text))


def places_of(text: str, lowered: str, terms: Iterable[Term], most: int = _PLACES_A_TERM) -> list[tuple[int, Term]]:
    """Where words of the folded text start with the terms, in order. Only the first `most` of each are tried."""
    places = []
    for term in terms:
        # A stem may end in a letter that the word lacks, as "studi" does.
        prefix, at = term[1][:-1] if len(term[1]) > 3 and term[1][-1] in "ie" else term[1], -1
        for _ in range(most):
            if (at := lowered.find(prefix, at + 1)) < 0:
                break
            is_inside = at and prefix.isascii() and lowered[at - 1].isascii() and lowered[at - 1].isalnum()
            if not is_inside or text[at : at + 1].isupper():  # a capital starts a part of a camelCase name
                places.append((at, term))
    return sorted(places)


def _densest(text: str, lowered: str, weights: Mapping[Term, float], chars: int) -> tuple[int, int]:
    """The places of the first and the last term in the stretch that has the most."""
    places = places_of(text, lowered, weights)
    near, first, worth, best = Counter[Term](), 0, 0.0, (0.0, 0, 0)
    for at, term in places:
        worth, near[term] = worth + weights[term] * (not near[term]), near[term] + 1
        while places[first][0] < at - chars:
            old, first = places[first][1], first + 1
            worth, near[old] = worth - weights[old] * (near[old] == 1), near[old] - 1
        best = max(best, (round(worth, 6), -places[first][0], -at))
    return -best[1], -best[2]


def snippet(text: str, query: Query, weights: Mapping[Term, float]) -> str:
    start, end = best_span(text, query, weights, SNIPPET_CHARS)
    return "…" * bool(start) + " ".join(text[start:end].split()) + "…" * (end < len(text))
