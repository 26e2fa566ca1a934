"""Estimating a request's bill, so that one that was sent and one that was not can be counted the same way.

A provider reads from its cache as much of a request as repeats the start of the one before, unless that has expired.
"""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memstore.model.identity import digest_of
from memstore.model.messages import Json, parse
from memstore.model.times import HOUR, MINUTE
from memstore.model.tokens import count_again
from memstore.prices import Bill

_LEAST_CACHED = 1024  # tokens


class Part(NamedTuple):
    """A stretch of a request that is either cached or not."""

    key: Hashable
    tokens: int


@dataclass
class Caching:
    """How a model's provider caches: as its bills have shown, or as is usual for its name while there are none."""

    is_claude: bool
    has_bills: bool = False
    has_read: bool = False
    has_written: bool = False
    has_written_for_an_hour: bool = False

    @classmethod
    def of(cls, model: str) -> "Caching":
        return cls("claude" in model.lower())

    def learn(self, bill: Bill) -> None:
        self.has_bills = True
        self.has_read |= bill.cached_tokens > 0
        self.has_written |= bill.cache_write_tokens > 0
        self.has_written_for_an_hour |= bill.cache_write_1h_tokens > 0

    @property
    def lifetime(self) -> int:
        if self.has_bills and not (self.has_read or self.has_written):
            return -1
        return 5 * MINUTE if self.is_claude and not self.has_written_for_an_hour else HOUR

    def bill(self, tokens: int, cached: int, output: int) -> Bill:
        if tokens < _LEAST_CACHED:
            return Bill(tokens, output_tokens=output)
        cached = cached if cached >= _LEAST_CACHED else 0
        written = tokens - cached if (self.has_written if self.has_bills else self.is_claude) else 0
        return Bill(tokens, cached, written, written if self.has_written_for_an_hour else 0, output)


@dataclass
class Total:
    input_tokens: int = 0
    uncached_tokens: int = 0
    cost: float | None = None  # of the calls that have a price

    def add(self, bill: Bill, cost: float | None) -> None:
        self.input_tokens += bill.input_tokens
        self.uncached_tokens += bill.input_tokens - bill.cached_tokens
        self.cost = self.cost if cost is None else (self.cost or 0) + cost


class PromptCache:
    """What a provider holds of one conversation."""

    def __init__(self) -> None:
        self._parts: Sequence[Part] = ()
        self._used = 0

    def send(self, parts: Sequence[Part], micros: int, caching: Caching, scale: float, output: int) -> Bill:
        """The bill of the next request, where the provider counts `scale` tokens for each of the parts'."""
        same = [*map(operator.eq, parts, self._parts), False].index(False)
        is_warm = max(0, micros - self._used) <= caching.lifetime
        self._parts, self._used = parts, micros
        cached = tokens_in(parts[:same]) if is_warm else 0
        return caching.bill(round(scale * tokens_in(parts)), round(scale * cached), output)


class PartReader:
    """Splits one conversation's lists into parts, and reads again only the messages that differ from the last list."""

    def __init__(self) -> None:
        self._last: list[tuple[Json, list[Part]]] = []

    def parts(self, messages: Sequence[Json]) -> list[Part]:
        last = self._last
        self._last = [
            (message, last[at][1] if at < len(last) and last[at][0] == message else _parts_of(message))
            for at, message in enumerate(messages)
        ]
        return [part for _, parts in self._last for part in parts]


def tokens_in(parts: Sequence[Part]) -> int:
    return sum(map(operator.itemgetter(1), parts))


def text_part(text: str) -> Part:
    return Part(hash(text), count_again(text))


def _parts_of(message: Json) -> list[Part]:
    """In some formats the notebook grows by blocks within one message, whose earlier blocks stay cached."""
    tokens, blocks = parse(message).tokens(count_again), message.get("content") or message.get("parts")
    if message.get("role") == "user" and isinstance(blocks, list) and len(blocks) > 1:
        texts = [block.get("text") if isinstance(block, dict) else None for block in blocks]
        if all(isinstance(text, str) for text in texts):
            parts = [text_part(str(text)) for text in texts]
            return [*parts, Part(None, tokens - tokens_in(parts))]
    return [Part(digest_of(message), tokens)]
