"""What a call to a model costs, in dollars: by `settings.toml`, or else by the data in the genai-prices wheel.

That library fetches newer prices only through its `UpdatePrices`, which is never used.
"""

import functools
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice, TieredPrices

from memstore.errors import InvalidInput
from memstore.model.times import from_micros
from memstore.storage.settings_file import check_field, settings_table

# The fields of a price in settings.toml, and the library's names for them. Each is for a million tokens.
_FIELDS = {
    "input": "input_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "output": "output_mtok",
}
_MOST_DOLLARS = 10**6
_OLLAMA_TAG = re.compile(r":(?:latest|\d+(?:[.x]\d+)?b)")  # a local copy of a model that is also sold by the token
_ON_BEDROCK = re.compile(r"(?:[a-z-]+\.){1,2}[a-z]")


class Bill(NamedTuple):
    """The tokens of one call. Each of the three kinds of cached input is a part of the kind before or above it."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0

    @classmethod
    def of(cls, usage: Mapping[str, int]) -> "Bill":
        return cls(*(usage.get(name) or 0 for name in cls._fields))


class Rates(NamedTuple):
    """Dollars for a million tokens, in a call whose input is over `above` tokens and at most `upto`."""

    above: int
    upto: int
    input: float
    cached: float
    cache_write: float
    cache_write_1h: float
    output: float
    call: float  # dollars for the call itself


class Prices:
    def __init__(self, settings: Path) -> None:
        """Raises `InvalidInput` for a mistake in the file's [prices]."""
        with settings_table(settings, "prices") as models:
            self.own = {model: _read_price(model, fields) for model, fields in models.items()}

    def cost(self, model: str, micros: int, bill: Bill) -> float | None:
        """At the prices of that time. None for a model with no known price."""
        if (price := self._price(model, micros)) is None:
            return None
        # Some gateways count the cache beside the input, and the library refuses parts that exceed their whole.
        usage = Usage(
            input_tokens=max(bill.input_tokens, bill.cached_tokens + bill.cache_write_tokens),
            cache_read_tokens=bill.cached_tokens,
            cache_write_tokens=bill.cache_write_tokens,
            cache_write_1h_tokens=min(bill.cache_write_1h_tokens, bill.cache_write_tokens),
            output_tokens=bill.output_tokens,
        )
        return float(price.calc_price(usage)["total_price"])

    def rates(self, model: str, micros: int) -> list[Rates]:
        """The same prices as rows, for SQL. Some rise with the input's size."""
        if (price := self._price(model, micros)) is None:
            return []
        write = _first_given(price.cache_write_mtok, price.input_mtok)
        by_token = (
            price.input_mtok,
            _first_given(price.cache_read_mtok, price.input_mtok),
            write,
            _first_given(price.cache_write_1h_mtok, write),
            price.output_mtok,
        )
        starts = sorted({tier.start for one in by_token if isinstance(one, TieredPrices) for tier in one.tiers})
        rows = []
        for above, upto in zip([-1, *starts], [*starts, 2**62], strict=True):
            *rates, thousand_calls = (_rate_at(one, upto) for one in (*by_token, price.requests_kcount))
            rows.append(Rates._make((above, upto, *rates, thousand_calls / 1000)))
        return rows

    def _price(self, model: str, micros: int) -> ModelPrice | None:
        patterns = [name for name in self.own if name.endswith("*") and model.startswith(name[:-1])]
        if name := model if model in self.own else max(patterns, key=len, default=None):
            return self.own[name]
        return _published(model, micros // 60_000_000)


@functools.lru_cache(maxsize=1024)
def _published(model: str, minute: int) -> ModelPrice | None:
    if _OLLAMA_TAG.search(model):
        return None
    name = model.removeprefix("models/")
    provider = "aws" if _ON_BEDROCK.match(name) else "litellm"  # the second reads a prefix such as anthropic/
    try:
        found = calc_price(
            Usage(), name, provider_id=provider, genai_request_timestamp=from_micros(minute * 60_000_000)
        )
    except LookupError:
        return None
    return None if found.model_price.input_mtok is None else found.model_price


def _first_given(*prices: Decimal | TieredPrices | None) -> Decimal | TieredPrices | None:
    return next((price for price in prices if price is not None), None)


def _rate_at(price: Decimal | TieredPrices | None, input_tokens: int) -> float:
    if isinstance(price, TieredPrices):
        return float(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))
    return float(price or 0)


def _read_price(model: str, fields: object) -> ModelPrice:
    # An unquoted name with a dot in it makes tables within tables.
    if not isinstance(fields, dict) or not {"input", "output"} <= fields.keys():
        raise InvalidInput(f'the price of {model!r} needs input and output, under [prices."NAME"] with the quotes')
    for name, value in fields.items():
        check_field(name, value, dict.fromkeys(_FIELDS, float))
        if not 0 <= value <= _MOST_DOLLARS:
            raise InvalidInput(f"{name} must be the dollars for a million tokens of {model!r}, not {value!r}")
    return ModelPrice(**{_FIELDS[name]: Decimal(str(value)) for name, value in fields.items()})


def dollars(amount: float | None) -> str:
    """To the cent, or to two figures if it is under ten cents, so that no cost reads as nothing."""
    if amount is None:
        return "unknown"
    if amount == 0 or abs(amount) >= 0.0995:
        return f"{'-' * (amount < 0)}${abs(amount):,.2f}"
    return f"{'-' * (amount < 0)}${Decimal(f'{abs(amount):.1e}'):f}"
