"""The fitted part of the ranking: two logistic regressions, whose weights benchmarks/fit_ranker.py writes.

One scores a passage by its form, place and words, with weights for each kind of speaker. The other says whether a
sentence of the user's states a standing rule.
"""

import functools
import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from memstore.reading.passages import (
    AGENT,
    CALL,
    DOCUMENT,
    EDGE,
    ENTRY,
    ERROR,
    FAILED,
    HOST,
    IDS,
    LINE,
    ODD,
    OUTPUT,
    PARENT,
    PLAN,
    SEEN,
    USER,
    WHOLE,
    Passage,
)
from memstore.reading.prose import CODE, HEADING, ITEM, ROW, is_negated, sentences_in, words_in, words_of

WEIGHTS = Path(__file__).with_name("weights.json")
# Speakers who share one set of weights.
VOICES = {USER: USER, PLAN: USER, PARENT: USER, AGENT: AGENT, CALL: CALL}
VOICES |= dict.fromkeys((OUTPUT, FAILED, SEEN, HOST), OUTPUT)

COMMENT = "comment"  # a form, beside those of prose and results
TEXT_FEATURES = "length announces asks negated bold quotes_code decimals digits letters".split()
PLACE_FEATURES = "first second last from_start from_end alone".split()
SETTING_FEATURES = """
    constant item row code heading error comment whole odd document
    ends_turn follows_user failed commits acts output_size test run look change
    """.split()
FEATURES = [*TEXT_FEATURES, *PLACE_FEATURES, *SETTING_FEATURES]
# These change as the work goes on, so `standing` gives their values.
AGE_FEATURES = ["age", "requests_since", "in_last_request", "in_first_request"]
POOL_FEATURES = ["rare_words", "users_words", "repeats"]
_DECIMAL = re.compile(r"\.(?<=\d\.)\d")

RULE = 0.5  # from this chance up, it does
_LEAST = 0.02  # any sentence may, in words that the examples lack
_RULES_IN_A_MESSAGE = 6
_START = 12  # words


class Voice:
    """The weights for one kind of speaker. Places and settings recur, so what each adds is worked out once."""

    def __init__(self, named: Mapping[str, float]) -> None:
        parts = TEXT_FEATURES, PLACE_FEATURES, SETTING_FEATURES, AGE_FEATURES, POOL_FEATURES
        self.text, place, setting, self.age, self.pool = ([named[name] for name in part] for part in parts)
        self.for_place = functools.lru_cache(1024)(lambda *where: weighed(place, _place_features(*where)))
        self.for_setting = functools.lru_cache(256)(lambda *how: weighed(setting, _setting_features(*how)))


class Weights(NamedTuple):
    voices: dict[str, Voice]  # by speaker
    words: dict[str, float]  # for the words that most runs use
    rule_words: dict[str, float]


@functools.cache
def weights() -> Weights:
    stored = json.loads(WEIGHTS.read_text(encoding="utf-8"))
    voices = {voice: Voice(named) for voice, named in stored["voices"].items()}
    return Weights({speaker: voices[voice] for speaker, voice in VOICES.items()}, stored["words"], stored["rule_words"])


def weighed(weights: Iterable[float], values: Iterable[float]) -> float:
    total: float = sum(map(operator.mul, weights, values))
    return total


def chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(min(50, -log_odds)))


class Setting(Struct, frozen=True, gc=False):
    """What is known of a passage's whole message, call or output."""

    ends_turn: bool = False
    follows_user: bool = False
    kind: str = ""  # of action
    failed: bool = False
    commits: bool = False
    acts: bool = False
    items: int = 0  # lines, fields or rows


Scorer = Callable[[str, str, str, int, int, Setting], float]


def features_of(text: str, form: str, from_start: int, from_end: int, setting: Setting) -> tuple[float, ...]:
    """In the order of `FEATURES`."""
    return *_text_features(text), *_place_features(from_start, from_end), *_setting_features(form, setting)


def _text_features(text: str) -> tuple[float, ...]:
    size, encoded, last = len(text) + 1, text.encode(errors="replace"), text[-1:]
    return (
        math.log(size / 80),
        last in (":", "："),
        last in ("?", "？"),
        is_negated(text),
        "**" in text,
        "`" in text,
        _DECIMAL.search(text) is not None,
        4 * (1 + len(encoded) - len(encoded.translate(None, b"0123456789"))) / size,
        5 * text.count(" ") / size,
    )


def _place_features(from_start: int, from_end: int) -> tuple[float, ...]:
    is_alone = from_start == from_end == 0
    return from_start == 0, from_start == 1, from_end == 0, math.log1p(from_start), math.log1p(from_end), is_alone


def _setting_features(form: str, setting: Setting) -> tuple[float, ...]:
    return (
        *(1, form == ITEM, form == ROW, form in (CODE, EDGE, WHOLE, ODD, IDS, LINE), form == HEADING),
        *(form == ERROR, form == COMMENT, form == WHOLE, form == ODD, form in (DOCUMENT, ENTRY)),
        *(setting.ends_turn, setting.follows_user, setting.failed, setting.commits, setting.acts),
        math.log1p(setting.items / 5),
        *(setting.kind == kind for kind in ("test", "run", "look", "change")),
    )


def score(speaker: str, text: str, form: str, from_start: int, from_end: int, setting: Setting) -> float:
    voices, words, _ = weights()
    voice = voices[speaker]
    total = voice.for_place(from_start, from_end) + voice.for_setting(form, setting)
    total += weighed(voice.text, _text_features(text)) + sum(filter(None, map(words.get, words_in(text))))
    return math.floor(total * 100 + 0.5) / 100


def cues_in(sentence: str) -> set[str]:
    words = words_of(sentence)
    cues = {"<any>", *words, *map(" ".join, itertools.pairwise(["<start>", *words]))}
    cues.update(f"-{word[-2:]}" for word in words if word.endswith(("ed", "ly")))
    cues.add(f"<{min(len(words) // 4, 8) * 4} words>")
    if sentence.endswith(("?", "？")):
        cues.add("<asks>")
    if sum(map(sentence.count, "{}()=<>|;")) * 15 > len(sentence):
        cues.add("<code>")
    return cues


def rule_chance(text: str) -> float:
    return chance(max(map(_odds, sentences_in(text)), default=-50))


def _odds(sentence: str) -> float:
    """People leave out full stops, so the start of a long sentence is also judged alone."""
    known, words = weights().rule_words, sentence.split()
    whole = sum(known.get(cue, 0) for cue in sorted(cues_in(sentence)))
    return max(whole, _odds(" ".join(words[:_START])) - 1) if len(words) > _START + 4 else whole


def mark_rules(message: list[Passage]) -> list[Passage]:
    """A pasted document is full of "must" and "should", so a message's lesser rules count for less."""
    chances = [rule_chance(passage.text) for passage in message]
    marked = list(message)
    for order, index in enumerate(sorted(range(len(message)), key=lambda index: -chances[index])):
        share = min(1, _RULES_IN_A_MESSAGE / (order + 1))
        marked[index] = replace(message[index], rule=round(max(chances[index], _LEAST) * share, 3))
    return marked
