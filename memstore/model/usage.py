"""Billed tokens, from any provider's usage object."""

import json
import re
from typing import Any

from memstore.errors import InvalidInput
from memstore.model.checks import check_count, to_json

_MOST_TOKENS = 10**12  # one count beyond 64 bits would break every query of model_calls
_INPUT = ("input_tokens", "prompt_tokens", "prompt_token_count")
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count", "response_token_count")
_DETAILS = ("input_tokens_details", "prompt_tokens_details", "input_token_details")
_CACHED = (
    "cached_tokens",
    "cached_input_tokens",
    "cached_content_token_count",
    "prompt_cache_hit_tokens",
    "cache_read",
)


def read_usage(usage: object) -> dict[str, int]:
    """The columns of `model_calls`. `input_tokens` is the whole input, cached or not.

    Cache writes that last an hour cost more, so if there are any, `cache_write_1h_tokens` says how many.
    """
    given = json.loads(to_json(usage, "the usage"))
    # Gemini and Bedrock write their names in camel case.
    given = {re.sub("[A-Z]", r"_\g<0>", name).lower(): given[name] for name in given} if isinstance(given, dict) else {}
    if given.keys().isdisjoint(_INPUT + _OUTPUT):
        raise InvalidInput(
            f"the usage must have input_tokens or prompt_tokens, as the providers give it, not {usage!r:.60}"
        )
    total = _read(given)
    # Anthropic leaves the cost of its own compaction out of the top level.
    iterations = given.get("iterations")
    for step in iterations if isinstance(iterations, list) else ():
        if isinstance(step, dict) and step.get("type") == "compaction":
            total |= {name: total.get(name, 0) + tokens for name, tokens in _read(step).items()}
    return total


def _count(value: object, name: str) -> int:
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if (count := check_count(value, name, least=0)) > _MOST_TOKENS:
        raise InvalidInput(f"{name} must be at most {_MOST_TOKENS:,}")
    return count


def _read(usage: dict[str, Any]) -> dict[str, int]:
    details = next((usage[name] for name in _DETAILS if isinstance(usage.get(name), dict)), None)
    # Anthropic's `cache_creation` is a breakdown, and LangChain's detail of that name a count.
    fields = {name: value for name, value in usage.items() if name != "cache_creation"} | (details or {})

    def first(*names: str) -> int:
        return next((_count(fields[name], name) for name in names if fields.get(name)), 0)

    given, read = first(*_INPUT), first("cache_read_input_tokens")
    written = first("cache_creation_input_tokens", "cache_write_input_tokens")
    # Anthropic and Bedrock count the cache beside the input. A gateway that uses OpenAI's names counts it inside.
    is_inside = ("prompt_tokens" in usage or details is not None) and given >= read + written
    lifetimes = usage["cache_creation"] if isinstance(usage.get("cache_creation"), dict) else fields
    for_an_hour = _count(lifetimes.get("ephemeral_1h_input_tokens") or 0, "ephemeral_1h_input_tokens")
    return {
        "input_tokens": given + (0 if is_inside else read + written) + first("tool_use_prompt_token_count"),
        "cached_tokens": read or first(*_CACHED),
        "cache_write_tokens": written or first("cache_write_tokens", "cache_creation_tokens", "cache_creation"),
        "output_tokens": first(*_OUTPUT) + first("thoughts_token_count"),
    } | ({"cache_write_1h_tokens": for_an_hour} if for_an_hour else {})
