"""What the ranker sees of a passage, and its score: a logistic regression, with weights for each kind of speaker."""

import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from memstore.reading.passages import DOCUMENT, EDGE, ENTRY, ERROR, ODD, WHOLE
from memstore.reading.prose import CODE, HEADING, ITEM, ROW
from memstore.reading.ranker.weights import VOICES, weights
from memstore.reading.words import is_negated, words_in

COMMENT = "comment"  # a form, beside those of prose and results
FEATURES = """
    constant length first second last from_start from_end alone item row code heading error comment announces asks
    negated bold quotes_code decimals digits letters ends_turn follows_user failed commits output_size test run look
    change whole odd document acts
    """.split()
_DECIMAL = re.compile(r"\d\.\d")


class Setting(NamedTuple):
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
    size, kind, encoded = len(text) + 1, setting.kind, text.encode(errors="replace")
    return (
        1,
        math.log(size / 80),
        *(from_start == 0, from_start == 1, from_end == 0),
        *(math.log1p(from_start), math.log1p(from_end), from_start == from_end == 0),
        *(form == ITEM, form == ROW, form in (CODE, EDGE, WHOLE, ODD), form == HEADING, form == ERROR, form == COMMENT),
        *(text.endswith((":", "：")), text.endswith(("?", "？")), is_negated(text), "**" in text, "`" in text),
        _DECIMAL.search(text) is not None,
        4 * (1 + len(encoded) - len(encoded.translate(None, b"0123456789"))) / size,
        5 * text.count(" ") / size,
        *(setting.ends_turn, setting.follows_user, setting.failed, setting.commits),
        math.log1p(setting.items / 5),
        *(kind == "test", kind == "run", kind == "look", kind == "change"),
        *(form == WHOLE, form == ODD, form in (DOCUMENT, ENTRY), setting.acts),
    )


def score(speaker: str, text: str, form: str, from_start: int, from_end: int, setting: Setting) -> float:
    fitted = weights()
    values = features_of(text, form, from_start, from_end, setting)
    total: float = sum(map(operator.mul, fitted.features[VOICES[speaker]], values))
    return round(total + sum(filter(None, map(fitted.words.get, words_in(text)))), 2)
