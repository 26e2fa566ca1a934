"""A summariser's claims as a digest keeps them, and which of them are worth their room."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from memstore.model.refs import TIERS
from memstore.reading.prose import rough_tokens, words_in

ASKED, PROGRESS, NEXT, TITLE = "asked", "progress", "next", "title"
TOOL_OUTPUT = "tool_output"  # a request that came through a tool, word for word
OF_THE_MOMENT = (PROGRESS, NEXT)  # only the latest summary's are true
FORMER_KINDS = {"open": NEXT}  # in summaries that format 2 wrote

# Of each kind: its worth when new, and the number of later summaries that halves it.
_WORTH = {
    ASKED: (1.0, 200),
    TOOL_OUTPUT: (1.0, 30),
    "finding": (1.0, 30),
    "decision": (1.0, 40),
    "dead_end": (1.0, 40),
    "done": (1.0, 20),
    "failed": (1.0, 4),
    "learned": (0.8, 3),
}
_OTHER_KINDS = 0.8, 20
_HALVED_AT_RANK = 8
_CONDENSED, _SUPERSEDED = 1.5, 0.35  # a claim of a higher tier, and one that such a claim stands for
_SAME_WORDS = 0.7
_LEAST_NEWS = 0.5  # of a superseded claim's words
_LABEL = 8  # tokens


class Claimed(NamedTuple):
    position: int  # of the last event that it cites
    kind: str
    text: str
    rank: int  # among its summary's claims, which come the most important first
    tier: str
    first: int  # its summary's first and last event
    last: int

    @property
    def line(self) -> str:
        kind = f" ({self.kind.replace('_', ' ')})" if self.kind else ""
        return f"e{self.position} summary{kind}: {self.text}"


def latest_state(claims: Sequence[Claimed]) -> list[Claimed]:
    """How far the work had got and what was next, by the summary that reaches furthest."""
    newest = max(map(_reach, claims), default=None)
    return [one for kind in OF_THE_MOMENT for one in claims if one.kind == kind and _reach(one) == newest]


def title_in(claims: Iterable[Claimed]) -> Claimed | None:
    """Of the summaries that begin with the session, that of the one which reaches furthest."""
    titles = (one for one in claims if one.kind == TITLE)
    return max(titles, key=lambda one: (-one.first, _reach(one)), default=None)


def best_claims(claims: Iterable[Claimed], tokens: int, count: Callable[[str], int] = rough_tokens) -> list[Claimed]:
    """Those that last and fit in `tokens`, in log order. A claim is worth less the more of it another has said."""
    chosen, said = list[Claimed](), list[frozenset[str]]()
    queue = [(-worth, False, claim, is_superseded) for worth, claim, is_superseded in _weighed(claims)]
    heapq.heapify(queue)
    while queue and tokens >= 2 * _LABEL:
        value, is_discounted, claim, is_superseded = heapq.heappop(queue)
        words = words_in(claim.text)
        news = 1 - max((len(words & other) for other in said), default=0) / max(1, len(words))
        if is_said(words, said) or (is_superseded and news < _LEAST_NEWS):
            continue
        if news < 1 - _SAME_WORDS / 2 and not is_discounted:
            heapq.heappush(queue, (value * news, True, claim, is_superseded))
        elif (cost := count(claim.text) + _LABEL) <= tokens:
            tokens -= cost
            chosen.append(claim)
            said.append(words)
    return sorted(chosen)


def fewer_claims(claims: list[Claimed], tokens: int) -> list[Claimed]:
    """The best in about `tokens`, with the latest state and the title."""
    return [*filter(None, [title_in(claims)]), *best_claims(claims, tokens), *latest_state(claims)]


def is_said(words: frozenset[str], said: Iterable[frozenset[str]]) -> bool:
    """Whether one text has most of these words, and each of the numbers and names with digits among them."""
    exact = {word for word in words if not word.isalpha()}
    return bool(words) and any(len(words & other) >= _SAME_WORDS * len(words) and exact <= other for other in said)


def _reach(claim: Claimed) -> tuple[int, int]:
    return claim.last, TIERS.index(claim.tier)


def _weighed(claims: Iterable[Claimed]) -> Iterator[tuple[float, Claimed, bool]]:
    """Each claim that lasts, after its worth and before whether a higher tier stands for it."""
    lasting = [one for one in claims if one.kind not in (*OF_THE_MOMENT, TITLE)]
    later = {last: count for count, last in enumerate(sorted({one.last for one in lasting}, reverse=True))}
    spans = {(one.first, one.last, TIERS.index(one.tier)) for one in lasting if one.tier != "chunk"}
    for claim in lasting:
        (new, halved_after), level = _WORTH.get(claim.kind, _OTHER_KINDS), TIERS.index(claim.tier)
        is_superseded = any(first <= claim.position <= last and above > level for first, last, above in spans)
        weight = _SUPERSEDED if is_superseded else _CONDENSED if level else 1
        age, rank = later[claim.last] / halved_after, claim.rank / _HALVED_AT_RANK / (1 + level)
        yield new * weight / (1 + age) / (1 + rank), claim, is_superseded
