"""Ranking records for a search, and turns as evidence for a question."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from memstore.model.times import HOUR
from memstore.search.documents import IndexEntry, Kind, speaker_id
from memstore.search.engine import Search
from memstore.search.lookup import Lookup, Place, Scores, Term
from memstore.search.matches import Matches
from memstore.search.periods import Period
from memstore.search.terms import Query
from memstore.visibility import Visibility

_MEANING_WEIGHT = 0.8
_SUMMARY_WEIGHT = 0.5  # the record that a summary quotes comes before it
_PART_WEIGHT = 0.5  # a whole camelCase name comes before another with the same parts
_SHORT_HASH = re.compile(r"[0-9a-f]{6,20}")

_IDENTIFIER = re.compile(r"(?=(?:\D*\d){3})\w{5,}", re.ASCII)

_MENTIONS = 3  # of each identifier
_KINDS = (Kind.USER, Kind.ASSISTANT, Kind.TOOL, Kind.NOTE)
_DEPTH = 300  # matches that are ranked
_WITH_NEIGHBOURS = 100  # of those, the best that raise the turns around them
_COPIES = 2  # of one text among them: what stands around small talk is chance
_MOST_EXACT = _RAREST = 3
_SHARPNESS = 1.5  # so that many weak matches together do not outweigh a strong one
# The share of a match's score that goes to the turn this many places after it.
_NEIGHBOUR_SHARES = {1: 0.5, -1: 0.3, 2: 0.3, -2: 0.2, 3: 0.1, -3: 0.1, 4: 0.1, -4: 0.1}
_SAME_DAY = 0.3  # of the day's best score
_OPENING = 1.5  # the first exchange after a pause tends to bring the news
_OTHER_SPEAKER = 0.5
_PAUSE_SECONDS, _DAY_SECONDS = 3600, 86_400
_TOLD_WITHIN = 7 * 24 * HOUR  # what happened on a day is often told some days later
_SHORT, _LONG = 300, 4800  # characters; between them, a turn must be worth more the more room it takes
_LONG_OUTPUT = 1200  # a longer one is quoted only in part
_LEAST = 0.05  # of the best score
_LEAST_TOOL = 0.25  # calls and their output are full of chance matches


@dataclass(frozen=True)
class Ranking:
    lookup: Lookup
    query: Query
    weights: dict[Term, float]
    scores: Scores  # best first, from 1 down
    matches: Scores  # those that count for themselves, and not just for standing near one that does
    nearest: int | None = None  # if nothing was logged at the time that the query names, when the nearest turn was

    def left_alone(self, dropped: Collection[IndexEntry]) -> set[IndexEntry]:
        """The turns that stand near some of these matches and near no other, and so have no reason to be shown."""

        def near(entries: Iterable[IndexEntry]) -> set[Place]:
            return {(one.stream, one.number + step) for one in entries for step in _NEIGHBOUR_SHARES}

        places = near(self.matches.keys() & dropped) - near(self.matches.keys() - dropped)
        return {one for one in self.scores if (one.stream, one.number) in places and one not in self.matches}


def rank_records(by_words: Scores, cosines: Scores) -> Scores:
    fused = _fuse(by_words, cosines)
    return _best_first({one: fused[one] * (_SUMMARY_WEIGHT if one.kind == Kind.SUMMARY else 1) for one in fused})


def rank_turns(search: Search, text: str, visible: Visibility, period: Period | None) -> Ranking:
    """A turn is judged in its setting: an answer often shares no word with the question, but the turn before does."""
    lookup, query = search.lookup(visible, _KINDS), Query.parse(period.topic if period and period.topic else text)
    names = set(filter(lookup.is_speaker, query.words[:_DEPTH]))
    # People seldom say their own names, so a name counts for its speaker more than as a word.
    asked = {term: weight / (2 if term[1] in names else 1) for term, weight in weigh(lookup, query).items()}
    others = {("words", word): share for word, share in query.other_forms().items()}
    weights = {term: weight * others[term] for term, weight in lookup.rarity(others).items()} | asked
    matches = _best_first(_fuse(lookup.best(weights, _DEPTH), search.nearest(text, lookup, _DEPTH)))
    scores = _in_setting(lookup, {entry: score**_SHARPNESS for entry, score in matches.items()})
    if period:
        _favour_period(lookup, scores, period)
    speakers = {0, *map(speaker_id, names)}
    for entry in scores:
        scores[entry] *= _OTHER_SPEAKER if names and entry.speaker not in speakers else 1
        longest = _LONG_OUTPUT if entry.kind == Kind.TOOL else _LONG
        scores[entry] /= (min(max(entry.chars, _SHORT), longest) / _SHORT) ** 0.5

    with search.log.read() as reader:
        matching = Matches(lookup, reader, query, for_agent=True)
        exact = matching.exact(asked, _MOST_EXACT)
        nearest = _nearest_turn(lookup, matching, period) if period else None
    timely = [entry for entry in matches if period and period.since <= entry.micros < period.until]
    timely.sort(key=lambda entry: -scores.get(entry, 0))
    # A long output that has all of the rarest words can score below a short turn with one of them.
    rarest = sorted(asked, key=lambda term: -weights[term])[:_RAREST]
    complete = lookup.best(weights, 1, rarest) if len(rarest) > 1 else {}
    last_mentions = _last_mentions(lookup, weights)
    leaders = dict.fromkeys([*timely[:1], *exact, *list(matches)[:1], *complete, *last_mentions], 1.0)
    rest = {entry: score for entry, score in _best_first(scores).items() if score >= _LEAST and entry not in leaders}
    return Ranking(lookup, query, weights, leaders | rest, matches | leaders, nearest)


def _last_mentions(lookup: Lookup, weights: dict[Term, float]) -> list[IndexEntry]:
    """The last that was said of an order, a task or a commit is how it stands."""
    named = [term for term in weights if term[0] == "words" and _IDENTIFIER.fullmatch(term[1])]
    return [entry for term in named[:_RAREST] for entry in lookup.last_with(term, _MENTIONS)]


def _nearest_turn(lookup: Lookup, matching: Matches, period: Period) -> int | None:
    """None if the period has a turn of its own."""

    def distance(entry: IndexEntry) -> int:
        return max(period.since - entry.micros, entry.micros - period.until + 1, 0)

    for entry in matching.first(sorted(lookup.around(period.since, _DEPTH), key=distance), 1):
        return entry.micros if distance(entry) else None
    return None


def _in_setting(lookup: Lookup, matches: Scores) -> Scores:
    strong, copies = list[IndexEntry](), Counter[int]()
    for entry in list(matches)[:_WITH_NEIGHBOURS]:
        copies[entry.checksum] += 1
        is_strong = entry.kind != Kind.TOOL or matches[entry] >= _LEAST_TOOL
        strong += [entry] if entry.number and is_strong and copies[entry.checksum] <= _COPIES else []
    turns = lookup.events((one.stream, one.number + step) for one in strong for step in (0, *_NEIGHBOUR_SHARES))

    scores = defaultdict(float, matches)
    for entry in strong:
        for step, share in _NEIGHBOUR_SHARES.items():
            near = turns.get((entry.stream, entry.number + step))
            # An output belongs with its call and the reply to it, and not with the steps around them.
            is_related = near and (abs(step) == 1 or Kind.TOOL not in (entry.kind, near.kind))
            if near and is_related and abs(near.seconds - entry.seconds) < _PAUSE_SECONDS:
                scores[near] += share * matches[entry]
    kept = {entry: score for entry, score in scores.items() if entry.kind != Kind.TOOL or score >= _LEAST_TOOL}
    best_of_day = {(entry.stream, entry.seconds // _DAY_SECONDS): score for entry, score in reversed(matches.items())}
    for entry in kept:
        kept[entry] += _SAME_DAY * best_of_day.get((entry.stream, entry.seconds // _DAY_SECONDS), 0)
        before = filter(None, (turns.get((entry.stream, entry.number - step)) for step in (1, 2)))
        if 0 < entry.number <= 2 or any(entry.seconds - turn.seconds > _PAUSE_SECONDS for turn in before):
            kept[entry] *= _OPENING
    return kept


def _favour_period(lookup: Lookup, scores: Scores, period: Period) -> None:
    """Every turn of the time that the query names is a candidate, and a match in it counts double."""
    for entry in lookup.within(replace(lookup.visible, since=period.since, until=period.until)).newest(_DEPTH):
        scores.setdefault(entry, 0)
    for entry, score in scores.items():
        if period.since <= entry.micros < period.until + _TOLD_WITHIN:
            share = 1 if entry.micros < period.until else 0.5
            scores[entry] = score * (1 + share) + share / 2


def weigh(lookup: Lookup, query: Query) -> dict[Term, float]:
    hashes = [whole for word in query.words[:20] if _SHORT_HASH.fullmatch(word) for whole in lookup.completions(word)]
    hashes = [whole for whole in hashes if not whole.isdecimal()]  # a number is not the start of a larger one
    words = (*query.words, *hashes, *query.parts)
    weights = lookup.rarity([*(("words", word) for word in words), *(("names", name) for name in query.names)])
    return {term: weight * (_PART_WEIGHT if term[1] in query.parts else 1) for term, weight in weights.items()}


def _scaled(scores: Scores) -> Scores:
    """The scores as shares of the best."""
    best = max(scores.values(), default=0)
    return {entry: score / best for entry, score in scores.items() if score > 0}


def _best_first(scores: Scores) -> Scores:
    """The scaled scores in order. Of equals, the newer comes first."""
    return dict(sorted(_scaled(scores).items(), key=lambda item: (-item[1], -item[0].position)))


def _fuse(by_words: Scores, cosines: Scores) -> Scores:
    """Cosines mean different things in different models, so only the lead over the far ones counts."""
    fused = _scaled(by_words)
    far = sorted(cosines.values())[(len(cosines) - 1) // 3] if len(cosines) > 1 else 0
    for entry, score in _scaled({entry: cosine - far for entry, cosine in cosines.items()}).items():
        fused[entry] = fused.get(entry, 0) + _MEANING_WEIGHT * score
    return fused
