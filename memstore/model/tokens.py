"""Token counts with o200k_base, from the vocabulary shipped in the package.

The vocabulary is in the package, since tiktoken's own first use downloads with no timeout. Events are counted at
compaction, so that appends stay cheap.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from memstore.errors import Corrupt

if TYPE_CHECKING:
    import tiktoken

Tokenizer = Callable[[str], int]

VOCABULARY = Path(__file__).with_name("o200k_base.msgpack.gz")  # a list of the tokens, in the order of their ranks
VOCABULARY_SHA256 = "4e2af60edaed1f385450c8394e74b12d6a975695f509691d38c5aa4cd0557871"

# tiktoken exposes its pattern only through a function that downloads. A test compares this copy.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PLAIN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_SUFFIX}|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+"
)
_SPACES = r"\s+(?!\S)|\s+"
PATTERN = f"{_PLAIN}|{_SPACES}"
# A lookahead makes the engine try the branches beside it one at a time. As a group, they take one pass.
_GROUPED = f"(?:{_PLAIN})|{_SPACES}"

# tiktoken panics on a run of a million spaces, so long text is counted in slices.
_SLICE = 200_000
_SLICE_MARGIN = 4  # a cut can change how its neighbours merge; stay on the high side


_loading = threading.Lock()  # or threads that start together would each load a copy


@functools.cache
def encoding() -> tiktoken.Encoding:
    with _loading:
        return _load()


@functools.cache
def _load() -> tiktoken.Encoding:
    import gzip
    import hashlib

    import msgspec.msgpack
    import tiktoken

    vocabulary = VOCABULARY.read_bytes()
    if hashlib.sha256(vocabulary).hexdigest() != VOCABULARY_SHA256:
        raise Corrupt(f"{VOCABULARY} does not match its checksum; reinstall memstore")
    ranks = dict(zip(msgspec.msgpack.decode(gzip.decompress(vocabulary)), itertools.count()))
    loaded = tiktoken.Encoding("o200k_base", pat_str=_GROUPED, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # 25 MB that the encoding, which has a native copy, keeps only so that it can be pickled
    return loaded


def count_tokens(text: str) -> int:
    """The tokens in any text, special-token spellings and lone surrogates included."""
    encode = encoding().encode_ordinary
    if len(text) <= _SLICE:
        return len(encode(text))
    return sum(len(encode(text[start : start + _SLICE])) + _SLICE_MARGIN for start in range(0, len(text), _SLICE))


def remembering(count: Tokenizer) -> Tokenizer:
    """Wrap `count` with a cache, for the lines and messages that every fold counts again."""
    short, middling, long = (functools.lru_cache(maxsize=size)(count) for size in (8192, 2048, 256))

    def cached(text: str) -> int:
        size = len(text)
        return (short if size <= 500 else middling if size <= 4000 else long if size <= 50_000 else count)(text)

    return cached


class RoundCounter:
    """Counts again only the texts that were not in the last round, however long they are."""

    def __init__(self, count: Tokenizer) -> None:
        self._count = count
        self._last: dict[str, int] = {}
        self._now: dict[str, int] = {}

    def begin_round(self) -> None:
        self._last, self._now = self._now, {}

    def __call__(self, text: str) -> int:
        tokens = self._now[text] = self._now.get(text) or self._last.get(text) or self._count(text)
        return tokens


# A recent event is counted for its context, for a fold and for its chunk.
count_again = remembering(count_tokens)
