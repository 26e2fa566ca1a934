"""Telling what a user wrote from the envelope that a program puts around each of their messages."""

import re
from collections import Counter
from collections.abc import Iterable

_TOKEN = re.compile(r"\w+|[^\w\s]")
# Ids and times differ from one envelope to the next.
_VARYING = re.compile(r"(?i)\D*\d.*|[ap]m|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?")
_RUN = 4  # tokens in a row
_LEAST_MESSAGES, _SHARE = 2, 0.7
_FIELD = 3  # tokens in a quoted value that differs, such as a sender's name


def without_envelope(text: str, earlier: Iterable[str]) -> str:
    """The text without the stretches that most of the `earlier` messages have too."""
    tokens = list(_TOKEN.finditer(text))
    shape = _shape(text)
    others = {*map(_shape, earlier)} - {shape}  # a message that is sent again is not its own envelope
    counts = Counter(run for other in others for run in {*_runs(other)})
    least = max(_LEAST_MESSAGES, _SHARE * len(others))
    common = {at + n for at, run in enumerate(_runs(shape)) if counts[run] >= least for n in range(_RUN)}
    own = [at for at in range(len(tokens)) if at not in common]
    if not common:
        return text
    own = [at for at in own if not _is_field(shape, common, at)] or own
    pieces, last = [], -2
    for at in own:
        pieces.append(text[tokens[last].end() : tokens[at].end()] if at == last + 1 else f" {tokens[at][0]}")
        last = at
    return "".join(pieces).strip()


def _shape(text: str) -> tuple[str, ...]:
    return tuple("0" if _VARYING.fullmatch(token) else token for token in _TOKEN.findall(text))


def _runs(shape: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [shape[at : at + _RUN] for at in range(len(shape) - _RUN + 1)]


def _is_field(shape: tuple[str, ...], common: set[int], at: int) -> bool:
    before = next((n for n in range(at - 1, at - 1 - _FIELD, -1) if n in common), None)
    after = next((n for n in range(at + 1, at + 1 + _FIELD) if n in common), None)
    return before is not None and after is not None and shape[before] == shape[after] == '"'
