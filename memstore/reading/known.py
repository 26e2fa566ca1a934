"""What the reader has already: text that a selection need not repeat, and may have to correct."""

import functools
import itertools
import re
from collections import Counter
from functools import cached_property

from memstore.reading.prose import is_negated, phrases_in, sentences_in, without_times, words_in

_AGENTS_LINE = re.compile(r"e[\de-]+ (?:agent|calls?|failed calls)\b")


class Known:
    """Of one text. Each reading of it is made when first asked for."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self._frequent: dict[int, frozenset[str]] = {}

    @cached_property
    def uses(self) -> Counter[str]:
        """The lines that have each word."""
        return Counter(itertools.chain.from_iterable(map(words_in, self.lines)))

    def in_more_lines_than(self, most: int) -> frozenset[str]:
        if most not in self._frequent:
            self._frequent[most] = frozenset(word for word, count in self.uses.items() if count > most)
        return self._frequent[most]

    @cached_property
    def phrases(self) -> frozenset[int]:
        return frozenset().union(*map(phrases_in, self.lines))

    @cached_property
    def asked_phrases(self) -> frozenset[int]:
        """The agent's repeating the user's phrases does not stand for the user's words."""
        return frozenset().union(*(phrases_in(line) for line in self.lines if not _AGENTS_LINE.match(line)))

    @cached_property
    def claims(self) -> dict[str, frozenset[str]]:
        """The sentences that a later one could deny, with their words."""
        return {one: words_in(one) for line in self.lines for one in _sentences_in(line) if not is_negated(one)}

    @cached_property
    def answers(self) -> dict[str, str]:
        """What each call returned."""
        calls = (line.partition(" call ")[2].partition(" → ") for line in self.lines)
        return {call: without_times(answer) for call, _, answer in calls if answer}


# Fold after fold asks about the same settled notebook, and about nearly the same lines that were added to it.
known_in = functools.lru_cache(maxsize=16)(Known)
_sentences_in = functools.lru_cache(maxsize=1024)(sentences_in)
