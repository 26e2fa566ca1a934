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
from genai_prices.types import TieredPrices

from memstore.errors import InvalidInput
from memstore.model.times import MINUTE, from_micros
from memstore.storage.text_files import check_field, settings_table

_FIELDS = dict.fromkeys(("input", "cached", "cache_write", "cache_write_1h", "output"), float)
_DIME, _MOST_DOLLARS = 0.1, 10**6
_ANY_SIZE = 2**62
_ON_BEDROCK = re.compile(r"(?:[a-z-]+\.){1,2}[a-z]")
# As in deepseek-r1:8b or :free. It is not the model as its maker sells it, but the library would take it for that.
_TAG = re.compile(r":(?!\d+$)")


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
        """At the prices of that time, as `model_calls` in views.sql has it. None for a model with no known price."""
        read, written = bill.cached_tokens, bill.cache_write_tokens
        whole = max(bill.input_tokens, read + written)  # some gateways count the cache beside the input
        for_an_hour = min(bill.cache_write_1h_tokens, written)
        for rates in self.rates(model, micros):
            if rates.above < whole <= rates.upto:
                cost = (whole - read - written) * rates.input + read * rates.cached + bill.output_tokens * rates.output
                cost += (written - for_an_hour) * rates.cache_write + for_an_hour * rates.cache_write_1h
                return rates.call + cost / 1e6
        return None

    def rates(self, model: str, micros: int) -> list[Rates]:
        """Several, if they rise with the input's size."""
        patterns = [name for name in self.own if name.endswith("*") and model.startswith(name[:-1])]
        if name := model if model in self.own else max(patterns, key=len, default=None):
            return [self.own[name]]
        return _published(model, micros // MINUTE)


@functools.lru_cache(maxsize=1024)
def _published(model: str, minute: int) -> list[Rates]:
    if _TAG.search(model):
        return []
    name, when = model.removeprefix("models/"), from_micros(minute * MINUTE)
    provider = "aws" if _ON_BEDROCK.match(name) else "litellm"  # the second reads a prefix such as anthropic/
    try:
        price = calc_price(Usage(), name, provider_id=provider, genai_request_timestamp=when).model_price
    except LookupError:
        return []
    if price.input_mtok is None:
        return []
    given = price.input_mtok, price.cache_read_mtok, price.cache_write_mtok, price.cache_write_1h_mtok
    starts = sorted({tier.start for one in (*given, price.output_mtok) for tier in getattr(one, "tiers", ())})
    rows = []
    for above, upto in zip([-1, *starts], [*starts, _ANY_SIZE], strict=True):
        rates = zip(_FIELDS, (*given, price.output_mtok), strict=True)
        fields = {name: _rate_at(one, upto) for name, one in rates if one is not None}
        rows.append(_with_defaults(fields, above, upto, _rate_at(price.requests_kcount, upto) / 1000))
    return rows


def _rate_at(price: Decimal | TieredPrices | None, input_tokens: int) -> float:
    if isinstance(price, TieredPrices):
        return float(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))
    return float(price or 0)


def _with_defaults(fields: Mapping[str, float], above: int = -1, upto: int = _ANY_SIZE, call: float = 0) -> Rates:
    plain = fields["input"]
    write = fields.get("cache_write", plain)
    cached, for_an_hour = fields.get("cached", plain), fields.get("cache_write_1h", write)
    return Rates(above, upto, plain, cached, write, for_an_hour, fields.get("output", 0), call)


def _read_price(model: str, fields: object) -> Rates:
    # An unquoted name with a dot in it makes tables within tables.
    if not isinstance(fields, dict) or not {"input", "output"} <= fields.keys():
        raise InvalidInput(f'the price of {model!r} needs input and output, under [prices."NAME"] with the quotes')
    for name, value in fields.items():
        check_field(name, value, _FIELDS)
        if not 0 <= value <= _MOST_DOLLARS:
            raise InvalidInput(f"{name} must be the dollars for a million tokens of {model!r}, not {value!r}")
    return _with_defaults(fields)


def rounded(amount: float) -> float:
    """To the cent, or to two figures if it is under ten cents, so that no cost reads as nothing."""
    return round(amount, 2) if abs(amount) >= _DIME else float(f"{amount:.1e}")


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    size = abs(rounded(amount))
    figures = f"{Decimal(f'{size:.1e}'):f}" if 0 < size < _DIME else f"{size:,.2f}"
    return f"{'-' * (amount < 0)}${figures}"
