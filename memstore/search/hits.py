"""Searching: exact matches first, then by words and meaning."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from memstore.errors import InvalidInput
from memstore.model.checks import check_count
from memstore.model.records import Note, Record, Summary
from memstore.search.documents import Card, Kind
from memstore.search.engine import Search
from memstore.search.lookup import Lookup, Scores, Term
from memstore.search.matches import Matches
from memstore.search.ranking import best_first, fuse, weigh
from memstore.search.scope import Scope
from memstore.search.snippets import snippet
from memstore.search.terms import Query, check_query
from memstore.storage.reader import END, Reader

MAX_HITS = 1000

_SUMMARY_WEIGHT = 0.5  # the record that a summary quotes comes before it
_EXACT = 1.0  # no other match scores more than this
_MOST_COMPARED = 200  # records that hold every word, read in search of the exact text
_MOST_SCANNED = 20_000  # records read for a query with no letter or digit
_CODE = re.compile(r"\w[^\w\s'’]+\w|_|[=(){}\[\]<>]|\w: ")


@dataclass(frozen=True)
class Hit:
    """A record that matches. A score above 1 means that it holds the query's exact text."""

    ref: str
    session: str | None
    ts: datetime
    snippet: str
    score: float


def search(
    engine: Search, query: str, session: str | None, group: str | None, since: object, until: object, limit: int
) -> list[Hit]:
    with engine.log.read() as reader:
        scope = Scope.of(reader, session, group).between(since, until, engine.log.zone)
    return find(engine, query, replace(scope, is_own=True), limit)


def find(engine: Search, text: str, scope: Scope, limit: int, for_agent: bool = False) -> list[Hit]:
    """An agent is not shown retracted events, nor its own searches."""
    query = Query.parse(check_query(text))
    if check_count(limit, "the limit") > MAX_HITS:
        raise InvalidInput(f"the limit is at most {MAX_HITS:,}")
    lookup = engine.lookup(scope)
    weights, depth = weigh(lookup, query), _depth(limit)
    by_words = lookup.best(weights, depth)
    ranked = _summaries_lowered(fuse(by_words, engine.nearest(query.text, lookup, depth)))
    with engine.log.read() as reader:
        matches = Matches(lookup, reader, query, for_agent, by_meaning=ranked.keys() - by_words.keys())
        exact = matches.exact(_may_be_exact(lookup, query, weights, limit), limit)
        rest = matches.first([card for card in ranked if card not in exact], limit - len(exact))
    scores = {card: max(ranked.get(card, 0), 0.001) + _EXACT * matches.found[card].is_exact for card in (*exact, *rest)}
    best = sorted(scores, key=lambda card: (-scores[card], -card.position))
    snippets = {text: snippet(text, query, weights) for text in {matches.found[card].text for card in best}}
    return [_hit(matches.found[card].record, snippets[matches.found[card].text], scores[card]) for card in best]


def exact_matches(lookup: Lookup, reader: Reader, query: Query, weights: dict[Term, float], limit: int) -> list[Card]:
    return Matches(lookup, reader, query, for_agent=True).exact(_may_be_exact(lookup, query, weights, limit), limit)


def _depth(limit: int) -> int:
    return 4 * limit + 100


def _summaries_lowered(scores: Scores) -> Scores:
    return best_first(
        {card: score * (_SUMMARY_WEIGHT if card.kind == Kind.SUMMARY else 1) for card, score in scores.items()}
    )


def _may_be_exact(lookup: Lookup, query: Query, weights: dict[Term, float], limit: int) -> Iterator[list[Card]]:
    """Lots of candidates for an exact match, the likeliest first."""
    if not query.words:
        before = END
        for _ in range(_MOST_SCANNED // _MOST_COMPARED):
            if not (cards := lookup.newest(_MOST_COMPARED, before)):
                return
            before = cards[-1].position
            yield [card for card in cards if card.kind != Kind.SUMMARY]
    elif len(query.words) > 1 or _CODE.search(query.text):
        most = max(limit, _MOST_COMPARED) if _CODE.search(query.text) else limit
        words = [term for term in weights if term[0] == "words"]
        if len(words) == len(query.words) or len(query.words) > len(weights) > 8:
            # As deep as the ranking goes, so that both break ties alike and the same records are read.
            yield list(_summaries_lowered(lookup.best(weights, max(most, _depth(limit)), required=words)))[:most]


def _hit(record: Record, shown: str, score: float) -> Hit:
    if isinstance(record, Note) and not record.active:
        shown = f"(no longer in force) {shown}"
    ts = record.start_ts if isinstance(record, Summary) else record.ts
    return Hit(record.ref, record.session, ts, shown, round(score, 4))
