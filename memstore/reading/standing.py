"""What a passage or a step is worth now: the chance that whoever carries on needs it.

The fitted ranker judges what a passage says. Most agents that it was fitted on explain themselves, so the shape of the
work sets a floor under it: what was asked, what was changed, and what is new in each result.
"""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Protocol

from memstore.reading.habits import Habits, Usual, first_kind, may_list
from memstore.reading.known import known_in
from memstore.reading.ledger import ACTS, EDITS, LOOKS, READS, RUNS, Deed
from memstore.reading.passages import (
    BULK,
    CALL,
    CONCLUSION,
    DOCUMENT,
    EDGE,
    ENTRY,
    ERROR,
    FAILED,
    IDS,
    LINE,
    ODD,
    PRINTED,
    RUNNING,
    USER,
    WHOLE,
    Key,
    Passage,
    call_of,
)
from memstore.reading.prose import phrases_in, reads_as_prose, rough_tokens, words_in
from memstore.reading.ranker import chance, weighed, weights
from memstore.reading.requests import Turn, progress_of

_RULE_WORTH = 0.6  # of a sentence that is surely a rule, however old
_RULE_POWER = 0.4  # rules are phrased in many ways, so even a small chance counts
_BRIEF_POWER = 4.0
_COMMON_IN, _LEAST_POOL = 40, 200  # in fewer passages, every word would look common

# The floors, within the current task. They were set by reading contexts, and not fitted.
_ADDED, _ADDED_KEPT = 1.0, 8  # the task's answer, and what the user has added to it lately in short messages
_CONCLUSION = 0.05
_PIECE = {WHOLE: 0.03, LINE: 0.012, ODD: 0.08, IDS: 0.01, ERROR: 0.01, EDGE: 0.003, RUNNING: 0.5}
_NEWS, _LEAST_NEWS = 0.04, 0.1  # a part of a result, times its news
_TARGET = {ACTS: 0.08, LOOKS: 0.015, RUNS: 0.008, READS: 0.003, EDITS: 0.002}
_OUTCOME = 0.009
# These are for each token, so that a long text is worth no less than a short one.
_DOCUMENT, _WORKLIST, _ACTION, _LETTER, _UNUSED_BULK = 0.004, 0.015, 0.02, 0.007, 0.00002

# What the floors are multiplied by.
_BY_EFFECT = {ACTS: 2.0, LOOKS: 1.0, RUNS: 0.6, READS: 0.3, EDITS: 0.3}
_WORKED_THROUGH = 0.3  # the part of a list before the one that is in hand
_OPENING_DATA, _OPENING_ITEMS = 0.5, 40
_OPENING, _OPENING_EVENTS = 7, 12  # what is read right after the request often says what is meant by it
_LATEST, _STATUS_PIECES = 4, 4  # the newest result of each kind of lookup
_FAILED_ACTION = 2
_ASKED_FOR = 4  # a line with two of the user's words in a row, which does not age
_PASSED_OVER = 3  # a lookup that no action followed, where one mostly does
_IN_HAND, _IN_HAND_FOR = 3, 30  # the work of the last so many events
_EARLIER_TASK = 0.2
_HALVED_AFTER, _ACTIONS_HALVING = 400, 12  # events, and later actions
_TALKATIVE, _LEAST_SILENCE = 30, 0.15
_SINGLED, _FEW_PARTS = (WHOLE, ODD, IDS), 2  # many of these in one result do not stand out
_FILLER, _FILLER_WORDS, _RARE_SHARE = 0.03, 5, 0.15
_SENTENCE_WORDS = 40
_RARE_PARTS = 5  # a result with more is simply long
_BULK_AROUND_ODD = 40  # lines: among so many more, one more odd line stands out
_OUTDATED = 0.25  # what was read of a file that has been changed since
_ODD_IN_A_SLICE = 0.3  # a line that stands out in one part of a file may be common in the rest
_STATUS_MESSAGE = 0.1  # a program's, against the same words from a person
_STATUS_NEWS, _ORDER_REPEATS = 0.12, 3


class Judge(Protocol):
    @property
    def common(self) -> frozenset[str]:
        """The words that say nothing of what a passage is about."""

    def worth(self, passage: Passage) -> float: ...


class Standing:
    """Judges the passages of a pool at one moment, which is the number of the latest event."""

    def __init__(
        self,
        pool: Collection[Passage],
        now: int,
        turns: Sequence[Turn],
        deeds: Sequence[Deed] = (),
        usual: Usual | None = None,
        narration: float = 0,
        is_brief: bool = False,
        known: str = "",
    ) -> None:
        """If `is_brief`, there is room only for likely rules. A `known` text helps to tell which words are common.

        `narration` is the tokens that the agent says for each call. The more it says, the less its results add.
        """
        self._silence = max(_LEAST_SILENCE, 1 / (1 + (narration / _TALKATIVE) ** 2))
        self._pool, self._now, self._known = pool, now, known
        self._habits, self._usual = Habits(deeds, pool, expects_more=not is_brief), usual or Usual()
        # A call that is made again and again, such as a wait, is one action.
        self._actions = sorted(
            {(deed.kind, deed.target): deed.number for deed in deeds if deed.effect == ACTS}.values()
        )
        self._power = _BRIEF_POWER if is_brief else _RULE_POWER
        self.progress = progress = progress_of(turns)
        self._requests = [request.asked.number for request in progress.requests]
        self._task = progress.task.asked.number if progress.task else 0
        self._is_later_task = self._task > min(self._requests, default=0)
        self._added = {turn.position for turn in progress.since[-_ADDED_KEPT:]}
        self._answer = progress.task.reply.position if progress.task and progress.task.reply else 0
        self._voices, self._aged, self._worths = weights().voices, dict[tuple[int, str], float](), dict[Key, float]()

    @cached_property
    def common(self) -> frozenset[str]:
        texts = [passage.text for passage in self._pool if passage.form != BULK]
        uses, known = Counter(itertools.chain.from_iterable(map(words_in, texts))), known_in(self._known)
        most = max(len(texts) + len(known.lines), _LEAST_POOL) // _COMMON_IN
        uses.update({word: known.uses[word] for word in uses.keys() & known.uses.keys()} if self._known else ())
        return known.in_more_lines_than(most).union([word for word, count in uses.items() if count > most])

    @cached_property
    def _said(self) -> list[str]:
        return [one.text for one in self._pool if one.speaker == USER and one.form not in self.progress.templates]

    @cached_property
    def _users(self) -> frozenset[str]:
        asked = self.progress.words
        return asked.union(*map(words_in, self._said)) if self._said else asked

    @cached_property
    def _asked_for(self) -> dict[int, set[int]]:
        """By result, the places of the lines that have two of the user's words in a row."""
        asked, places = self.progress.phrases, dict[int, set[int]]()
        phrases = asked.union(*map(phrases_in, self._said)) if self._said else asked
        for piece in self._pool:
            if piece.form in (LINE, ODD) and not phrases.isdisjoint(phrases_in(piece.text)):
                places.setdefault(piece.position, set()).add(piece.place)
        return places

    def features(self, passage: Passage) -> tuple[float, ...]:
        """The values of the ranker's `AGE_FEATURES` and `POOL_FEATURES`."""
        return *self._age_features(passage.number), *self._pool_features(passage)

    def _age_features(self, number: int) -> tuple[float, ...]:
        since = len(self._requests) - bisect.bisect_right(self._requests, number)
        return math.log1p(max(0, self._now - number) / 20), math.log1p(since), number >= self._task, number <= 3

    def _pool_features(self, passage: Passage) -> tuple[float, ...]:
        rare = words_in(passage.text) - self.common
        return math.log1p(len(rare)), len(rare & self._users) / (len(rare) + 2), math.log(passage.times)

    def worth(self, passage: Passage) -> float:
        if passage.speaker in PRINTED:
            if (worth := self._worths.get(key := passage.key)) is None:
                worth = self._worths[key] = self._result_worth(passage)
            return worth
        fitted = self._fitted(passage)
        if passage.form == CONCLUSION:
            floor = _ADDED if passage.position == self._answer else _CONCLUSION * self._currency(passage.number)
            return max(fitted, floor)
        if passage.speaker == CALL:
            return max(fitted, self._writing_floor(passage))
        fitted = max(fitted, _RULE_WORTH * passage.rule**self._power)
        if passage.form in self.progress.templates and passage.number != self._task:
            return self._status_worth(passage, fitted)
        is_added = passage.position in self._added and passage.place < _ADDED_KEPT
        return max(fitted, _ADDED) if is_added else fitted

    def target_worth(self, deed: Deed) -> float:
        """Of naming a step's target in a line of like steps."""
        weight = _FAILED_ACTION if deed.failed and deed.effect == ACTS else 1
        worth = _TARGET[deed.effect] * self._step_currency(deed.number, deed.effect)
        if deed.effect == ACTS:
            worth = max(worth, _ACTION * rough_tokens(deed.target) * self._action_currency(deed.number))
        return worth * weight * math.sqrt(self._silence)

    def outcome_worth(self, deed: Deed) -> float:
        if deed.failed:
            return self.target_worth(deed)
        weight = _PASSED_OVER if deed.key in self._habits.passed_over else 1
        return (
            min(_TARGET[deed.effect], _OUTCOME) * weight * self._step_currency(deed.number, deed.effect) * self._silence
        )

    def is_routine(self, passage: Passage) -> bool:
        """Whether it is bulk that the agent has made no use of."""
        return passage.form == BULK and self.worth(passage) <= 4 * _UNUSED_BULK * rough_tokens(passage.text)

    def _fitted(self, passage: Passage) -> float:
        """Its score as a chance, with what its age and its neighbours add."""
        voice, said = self._voices[passage.speaker], (passage.number, passage.speaker)
        if (aged := self._aged.get(said)) is None:
            aged = self._aged[said] = weighed(voice.age, self._age_features(passage.number))
        return chance(passage.score + aged + weighed(voice.pool, self._pool_features(passage)))

    def _currency(self, number: int, ages: bool = True) -> float:
        age = max(0, self._now - number)
        if number < self._task:
            return _EARLIER_TASK / (1 + age / _HALVED_AFTER)
        return (1 + (_IN_HAND - 1) / (1 + (age / _IN_HAND_FOR) ** 2)) / (1 + ages * age / _HALVED_AFTER)

    def _step_currency(self, number: int, effect: str) -> float:
        return max(self._currency(number), self._action_currency(number)) if effect == ACTS else self._currency(number)

    def _action_currency(self, number: int) -> float:
        """An action must not be done again however long the agent has read or waited, so only actions age it."""
        later = len(self._actions) - bisect.bisect(self._actions, number)
        return self._currency(number, ages=False) / (1 + (later / _ACTIONS_HALVING) ** 2)

    def _writing_floor(self, passage: Passage) -> float:
        """A call with no result of its own, or the start of what the agent wrote through one."""
        call = call_of(passage) or passage
        floor = _PIECE[WHOLE] * _BY_EFFECT.get(call.form, 0) * self._silence
        if call.form == ACTS:
            floor = max(floor, _LETTER * rough_tokens(passage.text))
        return floor * self._step_currency(passage.number, call.form) / (1 + max(0, passage.place - call.place - 2) / 3)

    def _status_worth(self, line: Passage, fitted: float) -> float:
        """Of a program's messages, only what it seldom says is news, and what it says again and again is an order."""
        news = self._usual.news(line) or 0
        is_order = line.times > _ORDER_REPEATS and reads_as_prose(line.text)
        floor = _STATUS_NEWS * news * self._currency(line.number) if news > 1 else 0
        return max(floor, fitted if is_order else fitted * _STATUS_MESSAGE)

    def _result_worth(self, piece: Passage) -> float:
        if piece.speaker == FAILED and piece.lead and self._habits.is_mended(piece.lead) and piece.lead.form != RUNS:
            return 0  # a retry that worked takes its place
        news, lasting = self._usual.news(piece), self._lasting_floor(piece)
        is_prose = piece.form in (DOCUMENT, ENTRY)
        floor = self._prose_floor(piece, news) if is_prose else self._data_floor(piece, news)
        if piece.form in _SINGLED:
            few = max(_FEW_PARTS, piece.extent.bulk / _BULK_AROUND_ODD if piece.extent and piece.form == ODD else 0)
            floor /= max(1, self._parts[piece.position, piece.form] / few)
        if news is not None and news > 1:
            floor /= max(1, self._rare_parts[piece.position] / _RARE_PARTS)
        floor *= 1 if piece.form == RUNNING else self._silence
        if piece.form in (LINE, ODD) and piece.place in (asked := self._asked_for.get(piece.position, ())):
            lasting = max(lasting, floor * _ASKED_FOR / max(1, len(asked) / _FEW_PARTS))
        is_from_file = piece.lead is not None and piece.lead.form in (READS, RUNS)
        lasting *= self._silence if is_from_file else 1
        floor = max(floor * self._currency(piece.number), lasting * self._currency(piece.number, ages=False))
        floor = max(floor, _RULE_WORTH * piece.rule**_BRIEF_POWER)  # a project's guide binds later requests too
        truth = _OUTDATED if is_from_file and piece.lead and piece.lead.key in self._habits.outdated else 1
        truth *= _ODD_IN_A_SLICE if piece.form == ODD and piece.lead and piece.lead.key in self._habits.slices else 1
        if piece.form in (BULK, RUNNING):
            return floor * truth
        # The ranker cannot see that it is one of many.
        share = news if news is not None else 2 * self._novelty.get(_document_key(piece), 1) if is_prose else 1
        return max(floor, self._fitted(piece) * min(1, share)) * self._substance(piece) * truth

    def _substance(self, piece: Passage) -> float:
        """From 1 down toward 0 for filler, whose words nearly all stand in many other passages."""
        words = words_in(piece.text)
        if piece.form in _SINGLED or len(words) < _FILLER_WORDS:
            return 1
        if self._instructs(piece) and _is_of_few(piece):  # the work makes the words of its own request common
            return 1
        return min(1, _FILLER + len(words - self.common) / len(words) / _RARE_SHARE)

    def _lasting_floor(self, piece: Passage) -> float:
        """Instructions, and the list that the agent works through, are needed until the task ends."""
        tokens, habits = rough_tokens(piece.text), self._habits
        listed = tokens * _WORKLIST * habits.lists.get(piece.position, 0) if may_list(piece) else 0
        if listed > tokens * _DOCUMENT / 10:  # and not merely a list that may yet be used
            listed *= 0 if habits.is_beside_a_list(piece) else _WORKED_THROUGH if habits.is_worked_through(piece) else 1
        if not self._follows_request(piece):
            return listed
        if self._instructs(piece):
            return tokens * _DOCUMENT * _OPENING
        is_reference = may_list(piece) and piece.lead is not None and piece.lead.key in habits.references
        return max(listed, tokens * _DOCUMENT * _OPENING_DATA * (is_reference and _is_of_few(piece)))

    def _follows_request(self, piece: Passage) -> bool:
        # After the first request, a file that is read at once is more often what is to be changed.
        is_subject = piece.lead is not None and piece.lead.form == READS and self._is_later_task
        return not is_subject and 0 <= piece.number - self._task <= _OPENING_EVENTS

    def _instructs(self, piece: Passage) -> bool:
        is_first = piece.form in (DOCUMENT, LINE) and self._novelty.get((piece.position, 0)) == 1
        return is_first and self._follows_request(piece)

    def _prose_floor(self, piece: Passage, news: float | None) -> float:
        tokens, weight = rough_tokens(piece.text), self._novelty.get(_document_key(piece), 0)
        if news is not None:
            is_one_of_many = news > 1 and self._rare_parts[piece.position] > _FEW_PARTS
            return tokens * _DOCUMENT * news / 2 * (min(1, self._salience(piece)) if is_one_of_many else 1)
        if weight == 1:
            return tokens * _DOCUMENT
        can_be_read_again = piece.lead is not None and piece.lead.form == READS
        return tokens * _DOCUMENT * min(_BY_EFFECT[READS] if can_be_read_again else 1, weight * self._salience(piece))

    def _salience(self, piece: Passage) -> float:
        """Among many documents, a sentence stands out by its rare words, its numbers and the user's words."""
        words = words_in(piece.text)
        rare = words - self.common
        share = 0.1 + len(rare) / (1 + len(words))
        if len(words) > _SENTENCE_WORDS:  # a paragraph nearly always has both
            return share
        return share * (1 if all(map(str.isalpha, words)) else 4) * (2 if rare & self._users else 1)

    def _data_floor(self, piece: Passage, news: float | None) -> float:
        call, habits = piece.lead, self._habits
        if piece.form == BULK:
            floor = rough_tokens(piece.text) * _UNUSED_BULK
        elif piece.form == RUNNING and habits.is_asked_after(piece):
            floor = 0
        elif piece.form in (ODD, IDS) and habits.leads_on(piece):
            floor = _PIECE[ODD]
        elif news is not None:
            floor = max(news, _LEAST_NEWS * (piece.form == WHOLE))
            floor *= _PIECE[piece.form] if piece.form in (ODD, IDS) else _NEWS
        elif piece.form in (ODD, IDS):
            floor = _PIECE[piece.form] / math.sqrt(habits.odd_kinds[first_kind(piece)] or 1)
        else:
            floor = _PIECE.get(piece.form, 0) * (_BY_EFFECT.get(call.form, 1) if call else 1)
        if call is None:
            return floor
        if piece.speaker == FAILED:
            return 0 if habits.is_mended(call) else floor * (_FAILED_ACTION if call.form == ACTS else 1)
        if call.key in habits.statuses and piece.place - call.place <= _STATUS_PIECES:
            return max(floor, _PIECE[WHOLE]) * _LATEST
        return floor * (_LATEST if call.key in habits.latest else _PASSED_OVER if call.key in habits.passed_over else 1)

    @cached_property
    def _parts(self) -> Counter[tuple[int, str]]:
        return Counter((piece.position, piece.form) for piece in self._pool)

    @cached_property
    def _rare_parts(self) -> Counter[int]:
        return Counter(piece.position for piece in self._pool if (self._usual.news(piece) or 0) > 1)

    @cached_property
    def _novelty(self) -> dict[Key, float]:
        """Of a tool's documents, the latest count most, and the first, unless it is one of a list."""
        by_tool: dict[str, set[Key]] = {}
        for piece in self._pool:
            if piece.form in (DOCUMENT, ENTRY):
                by_tool.setdefault(piece.lead.name if piece.lead else "", set()).add(_document_key(piece))
        novelty = {}
        for keys in map(sorted, by_tool.values()):
            entries = Counter(position for position, place in keys if place)
            for earlier, key in enumerate(keys):
                listed = entries[key[0]] if key[1] else 1
                as_first = 1 / (1 + earlier**2) / listed
                novelty[key] = max(as_first, 1 / math.sqrt(len(keys) * (len(keys) - earlier) * listed))
        return novelty


def _is_of_few(piece: Passage) -> bool:
    return piece.extent is None or piece.extent.total <= _OPENING_ITEMS


def _document_key(piece: Passage) -> Key:
    return piece.position, piece.place if piece.form == ENTRY else 0
