"""Choosing passages by their worth for each token, without near repeats and with their corrections."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from memstore.model.times import HOUR
from memstore.reading.known import Known
from memstore.reading.ledger import READS
from memstore.reading.passages import (
    AGENT,
    BULK,
    CALL,
    CONCLUSION,
    DOCUMENT,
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
from memstore.reading.prose import (
    denied_in,
    is_negated,
    kind_of,
    phrases_in,
    rough_tokens,
    without_times,
    words_in,
)
from memstore.reading.ranker import RULE
from memstore.reading.standing import Judge

_LABEL, _HEADING, _LEFT_OUT = 6, 12, 4  # tokens for a line's ref and speaker, an hour's date, and a count of the rest
_SMALLEST = 12  # tokens: a shorter passage is no better for being shorter
_SAID_AGAIN = 0.4
_SHORT_ANSWER = 80  # characters: a longer one that comes again is the same thing found again
_PIECES_OF_A_RETRY = 6
_RETRIES = 3  # a call that is made more often is a poll
_OWN_LINE = 0.004  # what a step's own line adds to its place among like steps: its order
_LEAST_VALUE = 1e-9
_OF_ONE_EVENT = 400  # tokens: with so many chosen, more of the same event is worth half
_NEEDED_WHOLE = 0.008  # unless it is worth this for each token, as instructions and a list of work are
_CLAIMANTS = frozenset({AGENT, USER})
_ALWAYS_NEWS = frozenset({WHOLE, LINE, IDS, ODD, RUNNING, BULK})  # the same words answer another call


def without_repeats(passages: Iterable[Passage]) -> list[Passage]:
    """Of passages that say the same, the latest, with their count. In log order."""
    latest: dict[object, Passage] = {}
    for passage in sorted(passages, key=_key):
        if earlier := latest.pop(same := saying(passage), None):
            times = passage.times + (earlier.times if earlier.key != passage.key else 0)
            passage = replace(passage, times=max(times, earlier.times), score=max(passage.score, earlier.score))
        latest[same] = passage
    return list(latest.values())


def union(pools: Iterable[list[Passage]]) -> list[Passage]:
    """The passages of pools that overlap, each once, in log order."""
    ordered = sorted((one for pool in pools for one in pool), key=lambda one: (one.times, one.lead is not None))
    by_key = {passage.key: passage for passage in ordered}
    return sorted({saying(one): one for one in sorted(by_key.values(), key=_by_times)}.values(), key=_key)


def _key(passage: Passage) -> Key:
    return passage.key


def _by_times(passage: Passage) -> tuple[int, int]:
    return passage.times, passage.position


def saying(passage: Passage) -> object:
    """Equal for passages that say the same."""
    text = without_times(passage.text) if passage.form in (WHOLE, IDS, LINE) else passage.text
    lead = passage.lead  # A piece with no text stands for a result that is not shown, and may be any.
    return passage.speaker, passage.name, text or passage.position, lead and (lead.name, lead.text)


class Selection:
    """What is `known` is not repeated, but may be corrected."""

    def __init__(
        self,
        pool: Collection[Passage],
        standing: Judge,
        known: Sequence[Known] = (),
        count: Callable[[str], int] = rough_tokens,
    ) -> None:
        self.chosen: list[Passage] = []
        self.tokens = 0  # roughly
        self.keys = set[Key]()  # of those chosen, and of their leads
        # What a call's place in a line of like steps costs and is worth. A line of its own replaces that.
        self.refunds, self.credits = Counter[Key](), defaultdict[Key, float](float)
        self._count, self._common = count, standing.common
        self._hours, self._events = set[int](), set[int]()
        self._kinds, self._texts = dict[bytes, int](), dict[str, int]()
        self._taken: dict[int, int] = {}  # the tokens chosen of each event
        self._denials: dict[str, list[Passage]] = {}  # by each of their rare words
        self._outcomes: dict[Key, tuple[float, Passage]] = {}  # the best piece of each call's result
        self._repeats: dict[tuple[str, str], list[Key]] = {}  # of each call
        self._pieces: dict[Key, list[Passage]] = {}  # of each call's result
        self._queue: list[tuple[float, Key, float, Passage]] = []
        self._replies: dict[int, tuple[float, Passage]] = {}  # the conclusion that follows each of the user's messages
        self._asked = 0
        for passage in pool:
            self._offer(passage, standing.worth(passage))
        heapq.heapify(self._queue)
        self._known, self._phrases, self._asked_phrases = known, set[int](), set[int]()
        denied = frozenset(self._denials)
        claims = (claim for text in known if denied for claim, words in text.claims.items() if len(words & denied) > 1)
        self._owed = [correction for claim in claims if (correction := self._correction(claim, 0))]

    def _offer(self, passage: Passage, worth: float) -> None:
        first_guess = worth / max(_SMALLEST, rough_tokens(passage.text) + 1)
        self._queue.append((-first_guess, passage.key, worth, passage))
        if passage.speaker == USER:
            self._asked = passage.position
        elif passage.form == CONCLUSION:
            self._replies.setdefault(self._asked, (worth, passage))
        if passage.speaker in _CLAIMANTS and is_negated(passage.text):
            for word in words_in(passage.text) - self._common:
                self._denials.setdefault(word, []).append(passage)
        elif passage.speaker in PRINTED and passage.lead and passage.form != BULK:
            best = self._outcomes.get(passage.lead.key)
            self._pieces.setdefault(passage.lead.key, []).append(passage)
            if best is None:
                self._repeats.setdefault((passage.lead.name, passage.lead.text), []).append(passage.lead.key)
            rank = first_guess + (passage.form == WHOLE)
            if best is None or best[0] < rank:
                self._outcomes[passage.lead.key] = rank, passage

    def offer_last(self, passages: Iterable[Passage]) -> None:
        """Offer more passages, to be taken only when nothing else is left."""
        for passage in passages:
            heapq.heappush(self._queue, (-_LEAST_VALUE, passage.key, _LEAST_VALUE * len(passage.text), passage))

    def take(self, tokens: int, bar: float = 0) -> float:
        """Choose until `tokens` are used or nothing reaches `bar`. Return the worth for a token that still got in."""
        for passage in self._owed:
            self.add([passage], tokens)
        self._owed, misses, queue = [], 0, self._queue
        while queue and -queue[0][0] > bar:
            _, key, worth, passage = heapq.heappop(queue)
            if key in self.keys:
                continue
            # A passage's value only falls as others are chosen, so one that still leads is the best.
            value, offer = self._value(passage, worth)
            if value <= bar or (queue and value < -queue[0][0] * 0.9):
                heapq.heappush(queue, (-value, key, worth, passage))
            elif not self.add(offer, tokens):
                misses += 1
                if misses > 8 or tokens - self.tokens < _SMALLEST:
                    return value
        return bar

    def _value(self, passage: Passage, worth: float) -> tuple[float, list[Passage]]:
        """For each token, and what is taken for it. A request that was answered comes with the answer."""
        offer, worth = [passage], worth * self._freshness(passage)
        if passage.speaker != USER and worth < _NEEDED_WHOLE * rough_tokens(passage.text):
            worth /= 1 + (self._taken.get(passage.position, 0) / _OF_ONE_EVENT) ** 2
        if passage.form == WHOLE and passage.lead:
            worth = max(min(worth, _OWN_LINE), worth - self.credits.get(passage.lead.key, 0))
        reply = self._replies.get(passage.position) if passage.speaker == USER and passage.rule < RULE / 2 else None
        if reply and reply[1].key not in self.keys and worth < 1:
            offer, worth = [passage, reply[1]], worth + reply[0]
        return worth / max(_SMALLEST, self.cost(offer)), offer

    def _freshness(self, passage: Passage) -> float:
        """From 1 down to 0, as the reader has more of its phrases, or more lines that differ only in numbers."""
        if passage.form in _ALWAYS_NEWS:
            return 1 / (1 + self._texts.get(passage.text, 0)) ** 2 if len(passage.text) > _SHORT_ANSWER else 1
        alike = 1 + self._kinds.get(kind_of(passage.text), 0)
        if (passage.speaker == CALL and not passage.lead) or not passage.text:
            return float(alike**-0.5)
        fresh = len(self._new_phrases(passage.text, passage.speaker == USER)) / len(phrases_in(passage.text))
        if passage.form == DOCUMENT:  # in another document, the same sentence may be another fact
            return max(fresh**2, _SAID_AGAIN)
        return fresh**2 / alike

    def _new_phrases(self, text: str, is_asked: bool = False) -> frozenset[int]:
        """If it `is_asked` by the user, it is new unless the user said it."""
        new = phrases_in(text) - (self._asked_phrases if is_asked else self._phrases)
        for known in self._known:
            new -= known.asked_phrases if is_asked else known.phrases
        return new

    def add(self, passages: Collection[Passage], tokens: int) -> bool:
        """Take all of them with what must go with them, if the selection then stays within `tokens`."""
        passages = [*(other for one in passages for other in self._companions(one)), *passages]  # a trim takes the last
        hours = {passage.micros // HOUR for passage in passages} - self._hours
        if self.tokens + (cost := self.cost(passages) + _HEADING * len(hours)) > tokens:
            return False
        self.tokens += cost
        self._hours |= hours
        for passage in passages:
            if passage.key not in self.keys:
                self.chosen.append(passage)
                self._taken[passage.position] = self._taken.get(passage.position, 0) + rough_tokens(passage.text)
                kind = kind_of(passage.text)
                self._kinds[kind] = self._kinds.get(kind, 0) + 1
                self._texts[passage.text] = self._texts.get(passage.text, 0) + 1
            for part in passage.with_leads():
                self.keys.add(part.key)
                self._events.add(part.position)
                if part.form != BULK:
                    self._phrases |= phrases_in(part.text)
                if part.speaker == USER:
                    self._asked_phrases |= phrases_in(part.text)
        return True

    def _companions(self, passage: Passage) -> Iterable[Passage]:
        """A claim comes with its correction, and a call with its outcome and with that of its last retry."""
        if (call := call_of(passage)) and call.key not in self.keys:
            _, own = self._outcomes.get(call.key, (0, None))
            repeats = self._repeats.get((call.name, call.text), [])
            is_retried = bool(call.text) and call.form != READS and 1 < len(repeats) <= _RETRIES
            is_retried = is_retried and repeats[-1] > call.key
            last = self._pieces[repeats[-1]][-_PIECES_OF_A_RETRY:] if is_retried else []
            return [own, *last] if own and (passage.speaker == CALL or own.form == WHOLE) else last
        claims = (one for one in passage.with_leads() if one.speaker in _CLAIMANTS and one.key not in self.keys)
        return filter(None, (self._correction(one.text, one.position) for one in claims))

    def has_news(self, passages: Iterable[Passage]) -> bool:
        return any(self._new_phrases(part.text) for one in passages for part in one.with_leads())

    def cost(self, passages: Iterable[Passage]) -> int:
        """Of them and their leads, but for those that are in already."""
        tokens, new, events = 0, set[Key](), set[int]()
        for passage in passages:
            part: Passage | None = passage
            while part:
                if (key := part.key) not in self.keys and key not in new:
                    new.add(key)
                    tokens += self._count(part.text) + 1 + len(part.name) // 4 - self.refunds.get(key, 0)
                    if part.position not in self._events:
                        events.add(part.position)
                        tokens += _LEFT_OUT * (part.extent is not None)
                part = part.lead
        return tokens + _LABEL * len(events)

    def _correction(self, claim: str, position: int) -> Passage | None:
        """The later passage that denies the claim's own words, or most of what it is about."""
        contested = self._denials.keys() & words_in(claim)
        if len(contested) < 2 or is_negated(claim):
            return None
        about = words_in(claim) - self._common
        shared: dict[Key, tuple[int, Passage]] = {}
        for denial in itertools.chain.from_iterable(self._denials[word] for word in contested):
            if denial.position > position:
                shared[denial.key] = shared.get(denial.key, (0, denial))[0] + 1, denial
        for count, denial in sorted(shared.values(), key=lambda found: (-found[0], -found[1].position, found[1].place)):
            if count < 2:
                break
            if count >= len(about) * 0.45 or any(self._is_about(words, about) for words in denied_in(denial.text)):
                return denial
        return None

    def _is_about(self, denied: Iterable[str], about: frozenset[str]) -> bool:
        telling = [word for word in denied if len(word) > 2 and word not in self._common]
        return len(telling) > 1 and about.issuperset(telling[:2])
