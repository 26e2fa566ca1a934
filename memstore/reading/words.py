"""The words of a text, for comparing passages in any script."""

import functools
import itertools
import re
import string

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\d+\.\d+|[^\W{_UNSPACED}]+(?:'[a-z]+)?")
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_NEGATIONS = frozenset(
    "no not never none nothing cannot without nicht kein keine pas não nunca non niet nie не нет değil không".split()
)
_NEGATING = re.compile("[不没沒않]|n’t|ない|ません|なかった|아니|ไม่")
_NOT_OF_KIND = (string.hexdigits + string.punctuation + " \t\r").encode()
_TIME = re.compile(r"\d(?:\d{3}-\d\d-\d\d[T ]\d[\d:.]+|\d?:\d\d:[\d.]+|(?<!\w1)(?<=1)\d{9}(?:\d{3}|\.\d+)?\b)")
_VALUE = re.compile(r"\w[\w.@-]+\w")


def words_of(text: str) -> list[str]:
    """Lower-case words and numbers. A script without spaces gives each pair of neighbouring characters."""
    lowered = text.lower()
    if lowered.isascii():
        return _WORD.findall(lowered)
    return _WORD.findall(lowered.replace("’", "'")) + _PAIR.findall(lowered)


@functools.lru_cache(maxsize=16_384)
def words_in(text: str) -> frozenset[str]:
    return frozenset(words_of(text))


@functools.lru_cache(maxsize=16_384)
def phrases_in(text: str) -> frozenset[object]:
    """Each pair of neighbouring words, or the only word."""
    words = words_of(text)
    return frozenset(itertools.pairwise(words) if len(words) > 1 else words or [text])


@functools.lru_cache(maxsize=4096)
def is_negated(text: str) -> bool:
    if "n't" in text or not _NEGATIONS.isdisjoint(words_in(text)):
        return True
    return not text.isascii() and _NEGATING.search(text) is not None


@functools.lru_cache(maxsize=4096)
def denied_in(text: str) -> tuple[tuple[str, ...], ...]:
    """The few words after each "not"."""
    words = words_of(text)
    return tuple(tuple(words[at + 1 : at + 5]) for at, word in enumerate(words) if word in _NEGATIONS or "n't" in word)


def rough_tokens(text: str) -> int:
    """Near enough to rank by, at a twentieth of the cost of counting. Ids and numbers take more than words do."""
    encoded = text.encode(errors="replace")
    return (len(encoded) * 3 - len(encoded.translate(None, b"0123456789")) * 2) // 4 + 1


def kinds_of(lines: str) -> list[bytes]:
    """The kind of each line: what is left of it without numbers, in decimal or hex, and without punctuation."""
    return lines.encode(errors="replace").translate(None, _NOT_OF_KIND).split(b"\n")


def kind_of(line: str) -> bytes:
    return line.encode(errors="replace").translate(None, _NOT_OF_KIND)


@functools.lru_cache(maxsize=4096)
def without_times(text: str) -> str:
    """Two answers to a poll are the same if they differ only in these."""
    return _TIME.sub("", text)


@functools.lru_cache(maxsize=16_384)
def values_in(text: str) -> frozenset[str]:
    """The words that could be typed as an argument, with ids, file names and addresses whole."""
    return frozenset(_VALUE.findall(text))
