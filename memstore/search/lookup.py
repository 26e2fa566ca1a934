"""Asking the indexes, on disk and in memory, as if they were one."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tantivy import DocAddress, FieldType, Occur, Order, Query, Searcher

from memstore.model.records import Record
from memstore.search.documents import SCHEMA, IndexEntry, Kind, Tells, hashed, speaker_id
from memstore.storage.reader import END, Reader
from memstore.storage.tables import EVENTS, NOTES, SUMMARIES
from memstore.visibility import Visibility, streams_of

Term = tuple[str, str]  # a field and a value
Place = tuple[int, int]  # an event's stream and number
Scores = dict[IndexEntry, float]

_TELLING_LISTED, _MOST_TELLING = 1000, 40
_MOST_TERMS = 48
_FEW = 32  # values. A query for a set lists every match first, while one for each value can skip ahead.


class Lookup:
    """The visible records of the given kinds."""

    def __init__(
        self,
        searchers: list[Searcher],
        streams: Mapping[int, str],
        visible: Visibility,
        kinds: Collection[Kind],
        generation: int,
        filters: Sequence[Query] = (),
    ) -> None:
        self._searchers, self._streams, self.visible, self.kinds = searchers, streams, visible, kinds
        self.generation = generation  # the log's, when the indexes were read
        self._filters = filters or self._filters_for(visible, kinds)

    def _filters_for(self, visible: Visibility, kinds: Collection[Kind]) -> list[Query]:
        filters = []
        if visible.group is not None and visible.all_but is not None:
            filters.append(_in_group(visible.group, visible.all_but, visible))
        elif visible.streams is not None:
            # Each stream that is named costs time in every search.
            wanted = (one for one in visible.streams if one[0] != "s" or Kind.SUMMARY in kinds)
            indexed = frozenset(one for one in wanted if hashed(one) in self._streams)
            filters.append(_in_streams(indexed, visible.inherited_streams))
        if len(kinds) < len(Kind):
            filters.append(_any_of("kind", map(int, kinds)))
        if visible.is_timed:
            filters.append(_between("micros", visible.since, visible.until - 1))
        if visible.upto < END:
            filters.append(_between("position", 0, visible.upto))
        return filters

    def within(self, visible: Visibility, kinds: Collection[Kind] | None = None) -> "Lookup":
        return Lookup(self._searchers, self._streams, visible, kinds or self.kinds, self.generation)

    def telling(self, tells: Tells, since: int) -> "Lookup":
        """Those that do so, from a time on."""
        filters = [*self._filters, _any_of("tells", [int(tells)]), _between("micros", since, END)]
        return Lookup(self._searchers, self._streams, self.visible, self.kinds, self.generation, filters)

    def telling_passwords(self, reader: Reader) -> list[Record]:
        """Other sessions' events and notes that may tell a secret, which later ones repeat with no label."""
        if not self.visible.is_across:
            return []
        anytime = self.within(replace(self.visible, since=-END, until=END), tuple(Kind))
        telling = anytime.telling(Tells.PASSWORD, -END).newest(_TELLING_LISTED)
        different = [*{(entry.checksum, entry.stream): entry for entry in telling}.values()]
        outputs = [entry for entry in different if entry.kind == Kind.TOOL]  # which must not crowd out the rest
        said = [entry for entry in different if entry.kind != Kind.TOOL]
        records = anytime.fetch(reader, [*outputs[:_MOST_TELLING], *said[:_MOST_TELLING]]).values()
        return [*filter(self.visible.is_foreign, records)]

    def rarity(self, terms: Iterable[Term]) -> dict[Term, float]:
        """The inverse document frequency of the rarest of these terms that occur at all."""
        total = sum(searcher.num_docs for searcher in self._searchers)
        counts = {term: sum(searcher.doc_freq(*term) for searcher in self._searchers) for term in terms}
        rarest = sorted(filter(counts.__getitem__, counts), key=counts.__getitem__)[:_MOST_TERMS]
        return {term: _idf(counts[term], total) for term in rarest}

    def completions(self, start: str) -> list[str]:
        """A few words that begin with `start`."""
        return [word for one in self._searchers for word, _ in one.terms_with_prefix("words", start, limit=3)]

    def best(self, weights: Mapping[Term, float], limit: int, required: Collection[Term] = ()) -> Scores:
        """The best by BM25, with `weights` in place of each index's own idea of a term's rarity."""
        found: Scores = {}
        for searcher in self._searchers if weights else ():
            clauses = []
            for term, weight in weights.items():
                boost = weight / _idf(searcher.doc_freq(*term), searcher.num_docs)
                query = Query.boost_query(Query.term_query(SCHEMA, *term, index_option="freq"), boost)
                clauses.append((Occur.Must if term in required else Occur.Should, query))
            hits = searcher.search(self._filtered(Query.boolean_query(clauses)), limit, count=False).hits
            found |= zip(_entries(searcher, hits), (score for score, _ in hits), strict=True)
        return dict(sorted(found.items(), key=lambda item: (-item[1], -item[0].position))[:limit])

    def newest(self, limit: int, before: int = END) -> list[IndexEntry]:
        return sorted(self._all(_between("position", 0, before - 1), limit), reverse=True)[:limit]

    def last_with(self, term: Term, limit: int) -> list[IndexEntry]:
        return sorted(self._all(Query.term_query(SCHEMA, *term), limit), reverse=True)[:limit]

    def around(self, micros: int, limit: int) -> list[IndexEntry]:
        """The records that are nearest to a time, on each side of it."""
        earlier = self._all(_between("micros", -END, micros - 1), limit, "micros")
        return earlier + self._all(_between("micros", micros, END), limit, "micros", Order.Asc)

    def events(self, places: Iterable[Place]) -> dict[Place, IndexEntry]:
        numbers = defaultdict[int, set[int]](set)
        for stream, number in places:
            numbers[stream].add(number)
        clauses = [
            (Occur.Should, _any_of("stream", [stream]).and_must_match(_any_of("number", wanted)))
            for stream, wanted in numbers.items()
        ]
        found = self._all(Query.boolean_query(clauses), sum(map(len, numbers.values()))) if clauses else []
        return {(entry.stream, entry.number): entry for entry in found}

    def is_speaker(self, word: str) -> bool:
        speaker = speaker_id(word)
        is_known = any(searcher.doc_freq("speaker", speaker) for searcher in self._searchers)
        return is_known and bool(self._all(_any_of("speaker", [speaker]), 1))

    def session_of(self, event: IndexEntry) -> str:
        return self._streams[event.stream][1:]

    def fetch(self, reader: Reader, entries: Sequence[IndexEntry]) -> dict[IndexEntry, Record]:
        """The records that still exist, are visible, and are not summaries that have been replaced."""
        reader, found = reader.inheriting(self.visible.fork), dict[int, Record]()
        streams = {entry.position: self._streams[entry.stream] for entry in entries if entry.stream in self._streams}
        for letter, table in (("e", EVENTS), ("s", SUMMARIES), ("n", NOTES)):
            positions = [position for position, stream in streams.items() if stream[0] == letter]
            if table is SUMMARIES:
                positions = [*filter(reader.is_current, positions)]
            # Short sessions share row groups, so several are read at once.
            names = {streams[position][1:] for position in positions}
            records = reader.records(table, positions, owners=names)
            found |= {record.position: record for record in records if self.visible.holds(record)}
        return {entry: found[entry.position] for entry in entries if entry.position in found}

    def _all(self, query: Query, limit: int, field: str = "position", order: Order = Order.Desc) -> list[IndexEntry]:
        entries = []
        for searcher in self._searchers:
            hits = searcher.search(self._filtered(query), limit, count=False, order_by_field=field, order=order).hits
            entries += _entries(searcher, hits)
        return entries

    def _filtered(self, query: Query) -> Query:
        filters = [Query.const_score_query(one, 0) for one in self._filters]
        return Query.boolean_query([(Occur.Must, one) for one in (query, *filters)]) if filters else query


def _idf(count: int, total: int) -> float:
    return math.log(1 + (max(0, total - count) + 0.5) / (count + 0.5))


def _any_of(field: str, values: Iterable[int]) -> Query:
    terms = list(values)
    if len(terms) > _FEW:
        return Query.term_set_query(SCHEMA, field, terms)
    return Query.boolean_query([(Occur.Should, Query.term_query(SCHEMA, field, term)) for term in terms])


def _in_streams(streams: frozenset[str], ends: Mapping[str, int]) -> Query:
    whole = _any_of("stream", map(hashed, streams.difference(ends)))
    parts = [_any_of("stream", [hashed(one)]).and_must_match(_between("position", 0, ends[one])) for one in ends]
    return Query.boolean_query([(Occur.Should, query) for query in (whole, *parts)]) if parts else whole


def _in_group(group: str, all_but: frozenset[str], visible: Visibility) -> Query:
    unseen = [one for one in streams_of([*all_but, *filter(None, [visible.unnamed])]) if not visible.has_stream(one)]
    members = [(Occur.Must, _any_of("group", [hashed(group)])), (Occur.MustNot, _any_of("stream", map(hashed, unseen)))]
    shared = _in_streams(frozenset(visible.shared_streams), visible.inherited_streams)
    return Query.boolean_query([(Occur.Should, Query.boolean_query(members)), (Occur.Should, shared)])


def _between(field: str, first: int, last: int) -> Query:
    return Query.range_query(SCHEMA, field, FieldType.Integer, first, last)


def _entries(searcher: Searcher, hits: list[tuple[Any, DocAddress]]) -> list[IndexEntry]:
    addresses = [address for _, address in hits]
    columns = [searcher.fast_field_values(name, addresses) for name in IndexEntry._fields] if addresses else []
    return list(map(IndexEntry._make, zip(*columns, strict=True)))
