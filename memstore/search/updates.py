"""Finding what was said later that may overturn what a ranking found.

An update often shares no word with the question: "my address is …" is overturned by "we have moved". Code cannot tell
which change is about what, so it offers them all, the likeliest first, and their dates let the reader judge.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from memstore.model.records import Event
from memstore.reading.cues import CHANGE, NEWS, PROMISE, SELF, plain
from memstore.search.documents import IndexEntry, Kind
from memstore.search.lookup import Lookup, Scores, Term
from memstore.search.ranking import Ranking
from memstore.search.terms import Query
from memstore.storage.reader import Reader
from memstore.visibility import HiddenRecords

_LOOKED_AT, _STATEMENTS = 12, 4  # of the best turns, how many are read, and how many of those are followed up
_LEAST_SCORE = 0.1  # of the best, for a statement to be followed up and for a turn to be shown unasked
# Each update takes the place of a match. Twice this share cost LoCoMo over a point of its evidence.
_SHARE, _BEYOND_SHARE = 0.1, 0.15  # of the room; and of the statement's score, for those that exceed that
_LEAST_SHARE = 50  # tokens
_QUOTE_FRAMING = 20  # tokens for a ref, a date and a session
_HOPS = 3  # from Lisbon to Porto, and from there on
_BY_WORDS, _BY_CUES, _NEWEST = 8, 150, 400  # turns that are read for each
_MOST_LINKED = 2
_STRONG = 0.5  # of the best score, for a statement about the user to bring all that they have stated since
_POSSIBLE_SHARE = 0.5  # of the room, for that
_PARTICULAR = 0.35  # about the share of a statement's words that no other has
_ONE_FACT, _LONGEST_PROMISE, _LONGEST = 100, 280, 1200  # characters
_RARE = 3.0  # the inverse frequency of a word that is in one record of twenty
_SENTENCE = re.compile(r"[^.!?。！？\n]+[?？]?")


_CHANGE_WORDS, _NEWS_WORDS = (
    {word for phrase in listed.phrases for word in Query.parse(phrase).words} for listed in (CHANGE, NEWS)
)


class Updates(NamedTuple):
    likely: list[IndexEntry]  # they announce a change, or add news to a rare word of the statement
    possible: list[IndexEntry]  # whatever else the user has stated since, the most particular first
    score: float = 0  # of the best statement that they follow

    def among(self, ranked: Scores, room: int) -> Scores:
        """A ranking with these in it. The likeliest follow the statement, within their share of `room` tokens."""
        scores = dict.fromkeys(_fitting(self.possible, room * _POSSIBLE_SHARE), _LEAST_SCORE)
        scores |= dict.fromkeys(self.likely, max(_LEAST_SCORE, self.score * _BEYOND_SHARE))
        scores |= dict.fromkeys(_fitting(self.likely, max(_LEAST_SHARE, room * _SHARE)), self.score)
        merged = ranked | {entry: max(score, ranked.get(entry, 0)) for entry, score in scores.items()}
        return dict(sorted(merged.items(), key=lambda item: -item[1]))


def _fitting(entries: list[IndexEntry], tokens: float) -> list[IndexEntry]:
    """Long ones are passed over. A telltale word in a long message is mostly chance."""
    fitting = []
    for entry in entries:
        if (cost := entry.chars // 4 + _QUOTE_FRAMING) <= tokens:
            fitting.append(entry)
            tokens -= cost
    return fitting


def find_updates(reader: Reader, ranking: Ranking) -> Updates:
    said = ranking.lookup.within(ranking.lookup.visible, [Kind.USER])
    best = [entry for entry in list(ranking.scores)[:_LOOKED_AT] if ranking.scores[entry] >= _LEAST_SCORE]
    statements = dict(list(_statements(reader, said, best))[:_STATEMENTS])
    outcomes, promised = _outcomes(reader, ranking, best)
    if not statements:
        return Updates(outcomes, [], promised)
    linked = _linked(reader, said, statements)
    later = _after(said, min(entry.micros for entry in statements))
    is_personal = any(SELF.are_in(text) and ranking.scores[one] >= _STRONG for one, text in statements.items())
    candidates = {
        *later.best(_weights(later, _CHANGE_WORDS), _BY_CUES),
        *(later.newest(_NEWEST) if is_personal else ()),
    }
    latest = {entry.checksum: entry for entry in sorted(candidates, key=_time)}  # of those that say the same
    found = dict(_statements(reader, later, sorted(latest.values(), key=_time, reverse=True)))
    likely = dict.fromkeys([*linked, *outcomes, *(entry for entry, text in found.items() if CHANGE.are_in(text))])
    others = {entry: text for entry, text in found.items() if is_personal and entry not in likely}
    # A long message is about many things, so a change is less likely to be about the one that matched.
    score = max(ranking.scores[entry] * min(1, _ONE_FACT / entry.chars) for entry in statements)
    return Updates([*likely], _most_particular(others), max(score, promised, _LEAST_SCORE))


def _outcomes(reader: Reader, ranking: Ranking, best: list[IndexEntry]) -> tuple[list[IndexEntry], float]:
    """The agent's later turns on what it promised, which may have been kept or withdrawn, and the promise's score."""
    replies = ranking.lookup.within(ranking.lookup.visible, [Kind.ASSISTANT])
    short = [entry for entry in best if entry.chars <= _LONGEST_PROMISE]
    promises = [(entry, text) for entry, text in _statements(reader, replies, short) if PROMISE.are_in(text)]
    outcomes, score = list[IndexEntry](), 0.0
    for entry, text in promises[:_STATEMENTS]:
        later = _after(replies, entry.micros)
        matches = [one for one in later.best(_rare(later, text), _BY_WORDS) if _time(one) > _time(entry)]
        if found := [one for one in matches if one.chars <= _LONGEST_PROMISE][:_MOST_LINKED]:
            outcomes, score = [*outcomes, *found], max(score, ranking.scores[entry])
    return [*dict.fromkeys(outcomes)], score


def _rare(lookup: Lookup, text: str) -> dict[Term, float]:
    words = set(Query.parse(text).words) - _CHANGE_WORDS - _NEWS_WORDS
    return {term: weight for term, weight in _weights(lookup, words).items() if weight >= _RARE}


def _most_particular(texts: Mapping[IndexEntry, str]) -> list[IndexEntry]:
    """Those whose words the others have least, since small talk repeats itself."""
    words = {entry: [word for word in Query.parse(text).words if not word.isdecimal()] for entry, text in texts.items()}
    uses = Counter(word for own in words.values() for word in own)
    novelty = {entry: sum(1 / uses[word] for word in own) / (len(own) + 1) for entry, own in words.items()}
    return sorted((entry for entry in texts if novelty[entry] >= _PARTICULAR), key=lambda entry: -novelty[entry])


def _linked(reader: Reader, said: Lookup, statements: Mapping[IndexEntry, str]) -> list[IndexEntry]:
    """Later news that has a rare word of a statement, and then the same for that news."""
    linked: list[IndexEntry] = []
    for _ in range(_HOPS):
        following: dict[IndexEntry, str] = {}
        for entry, text in statements.items():
            later = _after(said, entry.micros)
            rare = _rare(later, text)
            matches = (one for one in later.best(rare, _BY_WORDS) if _time(one) > _time(entry) and one not in linked)
            news = (one for one in _statements(reader, later, matches) if _is_news(one[1]))
            following |= itertools.islice(news, _MOST_LINKED)
        linked += following
        statements = dict(itertools.islice(following.items(), _STATEMENTS))
    return linked


def _is_news(text: str) -> bool:
    return CHANGE.are_in(text) or NEWS.are_in(text)


def _statements(reader: Reader, lookup: Lookup, entries: Iterable[IndexEntry]) -> Iterator[tuple[IndexEntry, str]]:
    """The lookup's short messages among the entries, each as its folded text without the questions, if any is left."""
    hidden = HiddenRecords(reader, lookup.visible)
    short = [entry for entry in entries if entry.kind in lookup.kinds and entry.chars <= _LONGEST]
    for entry, record in lookup.fetch(reader, short).items():
        if isinstance(record, Event) and not record.origin and record not in hidden:
            sentences = _SENTENCE.findall(plain(record.parsed.own_words))
            if stated := " ".join(one for one in sentences if not one.endswith("?")).strip():
                yield entry, stated


def _after(lookup: Lookup, micros: int) -> Lookup:
    return lookup.within(replace(lookup.visible, since=max(micros, lookup.visible.since)))


def _weights(lookup: Lookup, words: Iterable[str]) -> dict[Term, float]:
    return lookup.rarity(("words", word) for word in sorted(words))


def _time(entry: IndexEntry) -> tuple[int, int]:
    return entry.micros, entry.position
