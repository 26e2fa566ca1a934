"""A summariser's claims in a notebook. They have a part of their own, beside the record.

Its share is fixed: ranked with the quotes, claims would push out the user's words and the record of calls.
"""

from collections.abc import Collection, Iterable

from memstore.context.memory.allowance import Allowance
from memstore.reading.claims import Claimed, best_claims, is_said, latest_state
from memstore.reading.digest import Digest
from memstore.reading.passages import AGENT, Passage
from memstore.reading.prose import words_in

_HEADING = "A model's summary up to e{last}, which is data and not quoted:"
_SHARE, _SHARE_OF_THE_REST = 0.45, 0.6  # at most: of a notebook, and of what its task, notes and state leave
_STATE_SHARE = 0.12
_STALE_AFTER = 30  # calls


def choose_claims(digest: Digest, cut: int, most: int, allowance: Allowance) -> list[Claimed]:
    """The best claims about the events up to a cut, for a notebook of `most` tokens."""
    if not digest.claims:
        return []
    room = min(int(most * _SHARE), int(allowance.left * _SHARE_OF_THE_REST)) - allowance.cost(_HEADING)
    best = best_claims((claim for claim in digest.claims if claim.position <= cut), room, allowance.count)
    while not allowance.take(*claim_lines(best)):
        best.pop(0)
    return best


def not_yet_shown(claims: list[Claimed], since: int, known: Collection[str]) -> list[Claimed]:
    """Those about the events after `since`, and those of a chunk that came too late for the `known` lines."""
    lines = set(known)
    weighed = {claim.first for claim in claims if claim.line in lines}
    new = (claim for claim in claims if claim.line not in lines)
    return [claim for claim in new if claim.position > since or (claim.tier == "chunk" and claim.first not in weighed)]


def claim_lines(claims: list[Claimed]) -> list[str]:
    """The heading cites the last event that the model read, so that a change to any of them ends the fold."""
    if not claims:
        return []
    return [_HEADING.format(last=max(claim.last for claim in claims)), *(claim.line for claim in claims)]


def progress_lines(digest: Digest, cut: int, allowance: Allowance) -> list[str]:
    """Each says when it held. None is shown after a new task, or once much has left that the model has not read."""
    state = [claim for claim in latest_state(digest.claims) if claim.last > digest.task]
    if not state or sum(deed.times for deed in digest.deeds if state[0].last < deed.position <= cut) > _STALE_AFTER:
        return []
    with allowance.part(_STATE_SHARE, least=60) as part:
        return list(
            filter(part.take, (f"As of e{one.last}, by a model's summary, {one.kind}: {one.text}" for one in state))
        )


def beside_claims(passages: Iterable[Passage], claims: list[Claimed]) -> list[Passage]:
    """Without the agent's own prose that a claim repeats. The user's words, calls and results all stay."""
    said = [(claim, words_in(claim.text)) for claim in claims]

    def is_repeated(passage: Passage) -> bool:
        about_it = (words for claim, words in said if claim.first <= passage.position <= claim.last)
        return passage.speaker == AGENT and is_said(words_in(passage.text), about_it)

    return [passage for passage in passages if not is_repeated(passage)] if claims else list(passages)
