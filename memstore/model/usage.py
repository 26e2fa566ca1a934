"""Billed tokens, from any provider's usage object."""

import json
from typing import Any

from memstore.errors import InvalidInput
from memstore.model.checks import check_count, to_json

_MOST_TOKENS = 10**12  # one count beyond 64 bits would break every query of model_calls


def read_usage(usage: object) -> dict[str, int]:
    """The columns of `model_calls`. `input_tokens` is the whole input, cached or not."""
    given = json.loads(to_json(usage, "the usage"))
    if not isinstance(given, dict) or not given.keys() & {"input_tokens", "prompt_tokens", "output_tokens"}:
        raise InvalidInput(
            f"the usage must have input_tokens or prompt_tokens, as the providers give it, not {usage!r:.60}"
        )
    total = _read(given)
    # Anthropic leaves the cost of its own compaction out of the top level.
    iterations = given.get("iterations")
    for step in iterations if isinstance(iterations, list) else ():
        if isinstance(step, dict) and step.get("type") == "compaction":
            total = {name: total[name] + tokens for name, tokens in _read(step).items()}
    return total


def _count(value: object, name: str) -> int:
    if (count := check_count(value, name, least=0)) > _MOST_TOKENS:
        raise InvalidInput(f"{name} must be at most {_MOST_TOKENS:,}")
    return count


def _read(usage: dict[str, Any]) -> dict[str, int]:
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
    fields = usage | details if isinstance(details, dict) else usage

    def first(*names: str) -> int:
        return next((_count(fields[name], name) for name in names if fields.get(name)), 0)

    # Anthropic counts cache reads and writes beside the input, and OpenAI inside it.
    read, written = first("cache_read_input_tokens"), first("cache_creation_input_tokens")
    return {
        "input_tokens": first("input_tokens", "prompt_tokens") + read + written,
        "cached_tokens": read or first("cached_tokens", "cached_input_tokens"),
        "cache_write_tokens": written or first("cache_write_tokens"),
        "output_tokens": first("output_tokens", "completion_tokens"),
    }
