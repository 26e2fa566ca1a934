"""What a passage or a step is worth now: the chance that whoever carries on needs it.

The fitted ranker judges what a passage says. It was fitted on agents that explain themselves, so the shape of the work
sets a floor under it: what was asked, what was changed, and what the agent's lookups returned.
"""

import bisect
import itertools
import math
import operator
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Protocol

from memstore.reading import ledger
from memstore.reading.layout import call_of
from memstore.reading.ledger import Deed
from memstore.reading.passages import (
    BULK,
    CALL,
    CONCLUSION,
    DOCUMENT,
    EDGE,
    ENTRY,
    ERROR,
    FAILED,
    MODEL,
    ODD,
    PRINTED,
    RUNNING,
    USER,
    WHOLE,
    Key,
    Passage,
)
from memstore.reading.ranker.weights import VOICES, chance, weights
from memstore.reading.requests import Turn, progress_of
from memstore.reading.words import kind_of, rough_tokens, values_in, words_in

STANDING = ("age", "requests_since", "in_last_request", "in_first_request", "rare_words", "users_words", "repeats")
_RULE_WORTH = 0.6  # of a sentence that is surely a rule, however old
_RULE_POWER = 0.4  # rules are phrased in many ways, so even a small chance counts
_BRIEF_POWER = 4.0
_OPEN_FOR = 8  # events
_LEAST_POOL = 200  # in fewer passages, every word would look common

# The floors, for the current task.
_ADDED, _ADDED_KEPT = 1.0, 8  # what the user has added to it lately, in short messages
_CONCLUSION = 0.05
_PIECE = {WHOLE: 0.03, ODD: 0.04, ERROR: 0.01, EDGE: 0.003, RUNNING: 0.5}
_BY_EFFECT = {ledger.ACTS: 2.0, ledger.LOOKS: 1.0, ledger.READS: 0.3, ledger.EDITS: 0.3}
_TARGET = {ledger.ACTS: 0.08, ledger.LOOKS: 0.015, ledger.READS: 0.003, ledger.EDITS: 0.002}
_OUTCOME = 0.6  # of a lookup's target
# These are for each token, so that a long text is worth no less than a short one.
_DOCUMENT, _WORKLIST, _LETTER, _UNUSED_BULK = 0.004, 0.015, 0.003, 0.00002
_OPENING, _OPENING_EVENTS = 4, 12  # what is read right after the request often says what is meant by it
_LATEST, _FAILURE = 4, 2  # the newest result of each kind of step, and a failure, against other results
_TOO_SOON, _MAY_BE_USED = 3, 0.02  # with so few steps after a list, its use cannot be told yet
_EARLIER_TASK = 0.2
_HALVED_AFTER = 400  # events
_STATUS_MESSAGE = 0.1  # of what the same words would be worth from a person


class Judge(Protocol):
    common: frozenset[str]  # the words that say nothing of what a passage is about

    def worth(self, passage: Passage) -> float: ...


class Standing:
    """Judges the passages of a pool at one moment, which is the number of the latest event."""

    def __init__(
        self,
        pool: Collection[Passage],
        now: int,
        turns: Sequence[Turn],
        deeds: Sequence[Deed] = (),
        is_brief: bool = False,
        known: Collection[str] = (),
    ) -> None:
        """If `is_brief`, there is room only for likely rules. `known` lines help to tell which words are common."""
        self._pool, self._now, self._deeds = pool, now, deeds
        self._is_brief, self._power = is_brief, _BRIEF_POWER if is_brief else _RULE_POWER
        self.progress = progress = progress_of(turns)
        self._requests = [request.asked.number for request in progress.requests]
        self._task = progress.task.asked.number if progress.task else 0
        self._added = {turn.position for turn in progress.since[-_ADDED_KEPT:]}
        self._answer = progress.task.reply.position if progress.task and progress.task.reply else 0
        texts = [*known, *(passage.text for passage in pool if passage.form != BULK)]
        uses = Counter(itertools.chain.from_iterable(map(words_in, texts)))
        most = max(len(texts), _LEAST_POOL) // 40
        self.common = frozenset(word for word, count in uses.items() if count > most)
        said = [*(one.text for one in pool if one.speaker == USER), *(one.asked.text for one in progress.requests)]
        self._users = frozenset().union(*map(words_in, said)) - self.common

    def features(self, passage: Passage) -> tuple[float, ...]:
        since = len(self._requests) - bisect.bisect_right(self._requests, passage.number)
        rare = words_in(passage.text) - self.common
        return (
            math.log1p(max(0, self._now - passage.number) / 20),
            math.log1p(since),
            passage.number >= self._task,
            passage.number <= 3,
            math.log1p(len(rare)),
            len(rare & self._users) / (len(rare) + 2),
            math.log(passage.times),
        )

    def worth(self, passage: Passage) -> float:
        if passage.form == BULK:
            return self._result_floor(passage)
        moved: float = sum(map(operator.mul, weights().standing[VOICES[passage.speaker]], self.features(passage)))
        if passage.speaker == MODEL:
            is_open = passage.text.startswith("(open)")  # it has most likely been done since
            return chance(passage.score + (moved - is_open * (self._now - passage.number) / _OPEN_FOR) / 2)
        fitted = chance(passage.score + moved)
        if passage.speaker in PRINTED:
            return max(fitted, self._result_floor(passage))
        if passage.form == CONCLUSION:
            return (
                _ADDED
                if passage.position == self._answer
                else max(fitted, _CONCLUSION * self._currency(passage.number))
            )
        if passage.speaker == CALL:
            return max(fitted, self._writing_floor(passage))
        fitted = max(fitted, _RULE_WORTH * passage.rule**self._power)
        if passage.form in self.progress.templates and passage.number != self._task:
            return fitted * _STATUS_MESSAGE
        return max(fitted, _ADDED * (passage.position in self._added and passage.place < _ADDED_KEPT))

    def target_worth(self, deed: Deed) -> float:
        """Of naming a step's target in a line of like steps."""
        return _TARGET[deed.effect] * self._currency(deed.number) * (_FAILURE if deed.failed else 1)

    def outcome_worth(self, deed: Deed) -> float:
        if deed.failed:
            return self.target_worth(deed)
        return min(_TARGET[deed.effect], _TARGET[ledger.LOOKS]) * _OUTCOME * self._currency(deed.number)

    def _currency(self, number: int, ages: bool = True) -> float:
        age = max(0, self._now - number) if ages or number < self._task else 0
        return (1 if number >= self._task else _EARLIER_TASK) / (1 + age / _HALVED_AFTER)

    def _writing_floor(self, passage: Passage) -> float:
        """A call with no result of its own, or the start of what the agent wrote through one."""
        call = call_of(passage) or passage
        floor = _PIECE[WHOLE] * _BY_EFFECT.get(call.form, 0)
        if call.form == ledger.ACTS:
            floor = max(floor, _LETTER * rough_tokens(passage.text))
        return floor * self._currency(passage.number) / (1 + max(0, passage.place - call.place - 2) / 3)

    def _result_floor(self, piece: Passage) -> float:
        call, tokens, form = piece.lead, rough_tokens(piece.text), piece.form
        if form in (DOCUMENT, ENTRY):
            novelty = self._novelty.get(_document_key(piece), 0)
            is_opening = novelty == 1 and 0 <= piece.number - self._task <= _OPENING_EVENTS
            floor = tokens * _DOCUMENT * novelty * (_OPENING if is_opening else 1)
            return floor * self._currency(piece.number, ages=not is_opening)
        if form == BULK:
            floor = tokens * _UNUSED_BULK
        elif form == RUNNING and self._has_ended(piece):
            floor = 0
        elif form == ODD:
            floor = _PIECE[ODD] * self._odd_weight(piece)
        else:
            floor = _PIECE.get(form, 0) * (_BY_EFFECT.get(call.form, 1) if call else 1)
        if call and piece.speaker == FAILED:  # a retry that worked takes its place
            floor *= 0 if self._passed.get(call.text, 0) > call.position else _FAILURE
        elif call and call.key in self._latest:
            floor *= _LATEST
        as_worklist = tokens * _WORKLIST * self._use.get(piece.position, 0) * self._currency(piece.number, ages=False)
        return max(floor * self._currency(piece.number), as_worklist)

    @cached_property
    def _latest(self) -> set[Key]:
        """The last step of each kind that the agent takes again and again."""
        lookups = [deed for deed in self._deeds if deed.effect == ledger.LOOKS]
        counts = Counter(deed.kind for deed in lookups)
        return set({deed.kind: deed.key for deed in lookups if counts[deed.kind] > 2}.values())

    @cached_property
    def _typed(self) -> dict[str, int]:
        """The position at which each value was last among a step's few arguments."""
        targets = ((values_in(deed.target), deed.position) for deed in self._deeds)
        return {value: position for values, position in targets if len(values) <= 4 for value in values}

    def _typed_from(self, piece: Passage) -> set[str]:
        """The values in a result that the agent went on to type."""
        typed, values = self._typed, values_in(piece.text)
        found = {value for value in values & typed.keys() if typed[value] > piece.position}
        return found - values_in(piece.lead.text) if found and piece.lead else found

    @cached_property
    def _use(self) -> dict[int, float]:
        """From 0 to 1: how far the steps after a result have been working through a list that it gave."""
        found: dict[int, set[str]] = {}
        for piece in self._pool:
            if piece.speaker in PRINTED and piece.form not in (DOCUMENT, ENTRY) and self._deeds:
                found.setdefault(piece.position, set()).update(self._typed_from(piece))
        positions, use = sorted(deed.position for deed in self._deeds), {}
        for position, values in found.items():
            later = len(positions) - bisect.bisect(positions, position)
            if len(values) > 2:
                use[position] = min(1, 4 * len(values) / (later + 8)) ** 2
            elif later < _TOO_SOON and not self._is_brief:
                use[position] = _MAY_BE_USED
        return use

    @cached_property
    def _novelty(self) -> dict[Key, float]:
        """Of a tool's documents, the latest count most, and the first, unless it is one of a list."""
        by_tool: dict[str, set[Key]] = {}
        for piece in self._pool:
            if piece.form in (DOCUMENT, ENTRY):
                by_tool.setdefault(piece.lead.name if piece.lead else "", set()).add(_document_key(piece))
        novelty = {}
        for keys in map(sorted, by_tool.values()):
            neighbours = Counter(position for position, _ in keys)
            for earlier, key in enumerate(keys):
                as_first = 1 / (1 + earlier**2) / neighbours[key[0]]
                novelty[key] = max(as_first, 1 / math.sqrt(len(keys) * (len(keys) - earlier) * neighbours[key[0]]))
        return novelty

    @cached_property
    def _odd_kinds(self) -> tuple[Counter[bytes], set[bytes]]:
        """How many results have each kind of odd line, and the kinds whose values the agent goes on to type."""
        odd = [piece for piece in self._pool if piece.form == ODD]
        return Counter(map(_first_kind, odd)), {_first_kind(piece) for piece in odd if self._typed_from(piece)}

    def _odd_weight(self, piece: Passage) -> float:
        """A line that is odd in many results is routine, unless it names something that is still to be visited."""
        (counts, followed), kind = self._odd_kinds, _first_kind(piece)
        if kind in followed and any(value not in self._typed for value in _ids_in(piece.text)):
            return 2
        return 2 / math.sqrt(max(1, counts[kind]))

    @cached_property
    def _passed(self) -> dict[str, int]:
        """Where each call last worked."""
        worked = (one.lead for one in self._pool if one.lead and one.speaker in PRINTED and one.speaker != FAILED)
        return {call.text: call.position for call in worked}

    def _has_ended(self, started: Passage) -> bool:
        """Whether the last word of a process is not this one."""
        return any(self._typed.get(value, 0) > started.position for value in _ids_in(started.text))


def _document_key(piece: Passage) -> Key:
    return piece.position, piece.place * (piece.form == ENTRY)


def _first_kind(piece: Passage) -> bytes:
    return kind_of(piece.text.partition(" | ")[0])


def _ids_in(text: str) -> list[str]:
    return [value for value in values_in(text) if not value.isalpha()]
