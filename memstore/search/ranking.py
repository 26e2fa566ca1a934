"""Weighing a query's terms, and joining the rankings by words and by meaning."""

import re

from memstore.search.lookup import Lookup, Scores, Term
from memstore.search.terms import Query

_MEANING_WEIGHT = 0.8
_SHORT_HASH = re.compile(r"[0-9a-f]{6,20}")


def weigh(lookup: Lookup, query: Query) -> dict[Term, float]:
    hashes = [whole for word in query.words[:20] if _SHORT_HASH.fullmatch(word) for whole in lookup.completions(word)]
    hashes = [whole for whole in hashes if not whole.isdecimal()]  # a number is not the start of a larger one
    return lookup.rarity(
        [*(("words", word) for word in (*query.words, *hashes)), *(("names", name) for name in query.names)]
    )


def scaled(scores: Scores) -> Scores:
    """The scores as shares of the best."""
    best = max(scores.values(), default=0)
    return {card: score / best for card, score in scores.items() if score > 0}


def best_first(scores: Scores) -> Scores:
    """The scaled scores in order. Of equals, the newer comes first."""
    return dict(sorted(scaled(scores).items(), key=lambda item: (-item[1], -item[0].position)))


def fuse(by_words: Scores, cosines: Scores) -> Scores:
    """Cosines mean different things in different models, so only the lead over the far ones counts."""
    fused = scaled(by_words)
    far = sorted(cosines.values())[(len(cosines) - 1) // 3] if len(cosines) > 1 else 0
    for card, score in scaled({card: cosine - far for card, cosine in cosines.items()}).items():
        fused[card] = fused.get(card, 0) + _MEANING_WEIGHT * score
    return fused
