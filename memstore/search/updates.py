"""Finding what was said later that may overturn what a ranking found.

An update often shares no word with the question: "my address is …" is overturned by "we have moved". Code cannot tell
which change is about what, so it offers them all, the likeliest first, and their dates let the reader judge.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from memstore.reading.cues import CHANGE, NEWS, PROMISE, SELF
from memstore.search.documents import IndexEntry, Kind, Tells, stated_in
from memstore.search.lookup import Lookup, Scores
from memstore.search.ranking import Ranking
from memstore.search.terms import Query, is_small_number
from memstore.storage.reader import END, Reader
from memstore.visibility import HiddenRecords

_LOOKED_AT, _STATEMENTS = 12, 4  # of the best turns, how many are read, and how many of those are followed up
_LEAST_SCORE = 0.1  # of the best, for a statement to be followed up and for a turn to be shown unasked
# Each update takes the place of a match. Twice this share cost LoCoMo over a point of its evidence.
_SHARE, _BEYOND_SHARE = 0.1, 0.15  # of the room; and of the statement's score, for those that exceed that
_LEAST_SHARE = 50  # tokens
_QUOTE_FRAMING = 20  # tokens for a ref, a date and a session
_HOPS = 3  # from Lisbon to Porto, and from there on
_BY_WORDS, _CHANGES, _NEWEST = 8, 150, 400  # turns that the index lists for each
_MOST_LINKED = 2
_STRONG = 0.5  # of the best score, for a statement about the user to bring all that they have stated since
_POSSIBLE_SHARE = 0.5  # of the room, for that
_PARTICULAR = 0.35  # about the share of a statement's words that no other has
_ONE_FACT, _LONGEST_PROMISE = 100, 280  # characters
_RARE = 3.0  # the inverse frequency of a word that is in one record of twenty
_CUE_WORDS = {word for phrase in (*CHANGE.phrases, *NEWS.phrases) for word in Query.parse(phrase).words}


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
    lookup = ranking.lookup
    best = [entry for entry in list(ranking.scores)[:_LOOKED_AT] if ranking.scores[entry] >= _LEAST_SCORE]
    turns = [entry for entry in best if entry.kind in (Kind.USER, Kind.ASSISTANT)]
    texts = _statements(reader, lookup, turns, ranking.query.words)
    statements = dict([(entry, text) for entry, text in texts.items() if entry.kind == Kind.USER][:_STATEMENTS])
    promises = [entry for entry, text in texts.items() if _is_short_reply(entry) and PROMISE.are_in(text)]
    outcomes = {entry: _outcomes(lookup, entry, texts[entry]) for entry in promises[:_STATEMENTS]}
    likely = dict.fromkeys(itertools.chain(_linked(reader, lookup, statements), *outcomes.values()))
    scores = [ranking.scores[entry] for entry in outcomes if outcomes[entry]]
    # A long message is about many things, so a change is less likely to be about the one that matched.
    scores += [ranking.scores[entry] * min(1, _ONE_FACT / entry.chars) for entry in statements]
    since, others = min((entry.micros for entry in statements), default=END), list[IndexEntry]()
    if statements:
        likely |= dict.fromkeys(_different(lookup.telling(Tells.CHANGE, since).newest(_CHANGES)))
    if any(SELF.are_in(text) and ranking.scores[one] >= _STRONG for one, text in statements.items()):
        others = [
            one for one in _different(lookup.telling(Tells.STATEMENT, since).newest(_NEWEST)) if one not in likely
        ]
    return Updates([*likely], _most_particular(_statements(reader, lookup, others)), max([*scores, _LEAST_SCORE]))


def _different(entries: list[IndexEntry]) -> list[IndexEntry]:
    """The latest first, without those that a later one repeats."""
    latest = {entry.checksum: entry for entry in sorted(entries, key=_time)}
    return sorted(latest.values(), key=_time, reverse=True)


def _is_short_reply(entry: IndexEntry) -> bool:
    return entry.kind == Kind.ASSISTANT and entry.chars <= _LONGEST_PROMISE


def _outcomes(lookup: Lookup, promise: IndexEntry, text: str) -> list[IndexEntry]:
    """The agent's later turns on what it promised, which may have been kept or withdrawn."""
    replies = lookup.within(replace(lookup.visible, since=max(promise.micros, lookup.visible.since)), [Kind.ASSISTANT])
    return [*filter(_is_short_reply, _sequels(replies, promise, text))][:_MOST_LINKED]


def _sequels(among: Lookup, entry: IndexEntry, text: str) -> list[IndexEntry]:
    """The later turns that best match its rare words."""
    words = {word for word in Query.parse(text).words if word not in _CUE_WORDS and not is_small_number(word)}
    weights = among.rarity(("words", word) for word in sorted(words))
    rare = {term: weight for term, weight in weights.items() if weight >= _RARE}
    return [one for one in among.best(rare, _BY_WORDS) if _time(one) > _time(entry)]


def _most_particular(texts: Mapping[IndexEntry, str]) -> list[IndexEntry]:
    """Those whose words the others have least, since small talk repeats itself."""
    words = {entry: [word for word in Query.parse(text).words if not word.isdecimal()] for entry, text in texts.items()}
    uses = Counter(word for own in words.values() for word in own)
    novelty = {entry: sum(1 / uses[word] for word in own) / (len(own) + 1) for entry, own in words.items()}
    return sorted((entry for entry in texts if novelty[entry] >= _PARTICULAR), key=lambda entry: -novelty[entry])


def _linked(reader: Reader, lookup: Lookup, statements: Mapping[IndexEntry, str]) -> list[IndexEntry]:
    """Later news that has a rare word of a statement, and then the same for that news."""
    linked: list[IndexEntry] = []
    for _ in range(_HOPS):
        found = dict[IndexEntry, None]()
        for entry, text in list(statements.items())[:_STATEMENTS]:
            news = _sequels(lookup.telling(Tells.NEWS, entry.micros), entry, text)
            found |= dict.fromkeys([one for one in news if one not in linked][:_MOST_LINKED])
        statements = _statements(reader, lookup, [*found])
        linked += statements
    return linked


def _statements(
    reader: Reader, lookup: Lookup, entries: list[IndexEntry], asked: Collection[str] = ()
) -> dict[IndexEntry, str]:
    """What each states, if it still stands. Not one that has most of its `asked` words in a question."""

    def matches(text: str) -> int:
        return len(set(asked).intersection(Query.parse(text).words)) if asked else 0

    hidden, records = HiddenRecords(reader, lookup.visible), lookup.fetch(reader, entries)
    stated = {entry: text for entry, record in records.items() if (text := stated_in(record)) and record not in hidden}
    return {entry: text for entry, text in stated.items() if 2 * matches(text) >= matches(records[entry].text)}


def _time(entry: IndexEntry) -> tuple[int, int]:
    return entry.micros, entry.position
