"""Ranking the turns that may answer a question."""

from dataclasses import dataclass

from memstore.search.documents import Kind
from memstore.search.engine import Search
from memstore.search.lookup import Lookup, Scores, Term
from memstore.search.periods import Period
from memstore.search.ranking import fuse, scaled, weigh
from memstore.search.scope import Scope
from memstore.search.terms import Query

KINDS = (Kind.USER, Kind.ASSISTANT, Kind.OUTPUT, Kind.NOTE)


@dataclass(frozen=True)
class Ranking:
    lookup: Lookup
    query: Query
    weights: dict[Term, float]
    scores: Scores  # best first


def rank(search: Search, text: str, scope: Scope, period: Period | None) -> Ranking:
    lookup, query = search.lookup(scope, KINDS), Query.parse(text)
    weights = weigh(lookup, query)
    scores = fuse(lookup.best(weights, 300), search.nearest(text, lookup, 300))
    return Ranking(lookup, query, weights, dict(sorted(scaled(scores).items(), key=lambda item: -item[1])))
