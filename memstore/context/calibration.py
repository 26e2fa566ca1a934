"""How many tokens a provider bills for each one that memstore counts, so that a budget is the provider's."""

import re
from typing import NamedTuple

# Against o200k_base. The first match counts, and the bills then correct it.
_BY_NAME = (
    (re.compile(r"claude-(?:3|instant|\w+-4(?:[-.][0-6](?!\d)|-\d{8}|$))"), 1.1),
    (re.compile(r"claude"), 1.55),
    (re.compile(r"gemini"), 1.2),
    (re.compile(r"gpt-[5-9]|qwen"), 1.1),
)
_LEAST, _MOST = 1.0, 2.0  # a bill outside these says more of the server than of its tokenizer
_LEAST_SPAN = 1000  # tokens between two bills, before their difference means anything
_RISE, _FALL = 1.02, 0.97  # a new scale costs a fold, so a small error stays
_NEARLY_FULL = 0.9


class Scale(NamedTuple):
    """As it is stored with a session."""

    ratio: float
    model: str

    def __str__(self) -> str:
        return f"{self.ratio} {self.model}"


def scale_of(stored: str | None, model: str | None) -> Scale:
    """The session's own, unless the next request is for another model."""
    ratio, _, known = (stored or "").partition(" ")
    if stored and model in (None, known):
        return Scale(float(ratio), known)
    return Scale(next((ratio for name, ratio in _BY_NAME if name.search((model or "").lower())), 1.0), model or "")


class Meter:
    """Sets each bill beside the count of the context that it is for."""

    def __init__(self) -> None:
        self.counted = self.budget = 0  # of the last context. The budget is the caller's.
        self.is_folded = False
        self.ratio: float | None = None
        self._model, self._first = "", (0, 0)  # the least count that the model has billed, and that bill

    def estimate_bytes(self) -> int:
        return 300

    def add(self, model: str, billed: int, is_all_counted: bool) -> None:
        """Unless `is_all_counted`, each bill may include tools that memstore never saw, so only its growth tells."""
        if model != self._model:
            self._model, self._first, self.ratio = model, (0, 0) if is_all_counted else (self.counted, billed), None
        span = self.counted - self._first[0]
        if span >= _LEAST_SPAN:
            self.ratio = min(_MOST, max(_LEAST, (billed - self._first[1]) / span))
        elif span < 0:
            self._first = self.counted, billed

    def next_scale(self, old: Scale) -> Scale:
        """After a fold, it changes only when the next one is due anyway."""
        if self.ratio is None or _FALL * old.ratio <= self.ratio <= _RISE * old.ratio:
            return old
        is_due = self.counted * max(self.ratio, old.ratio) > _NEARLY_FULL * self.budget
        return Scale(round(self.ratio, 2), old.model) if is_due or not self.is_folded else old
