"""Checks on what callers pass in, and the size limits."""

import functools
import json
import math
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, get_args

from memstore.errors import InvalidInput
from memstore.model.choices import Recall
from memstore.model.text import well_formed

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_DEPTH = 200
MAX_NAME = 256
MAX_KEY = 1024
MAX_NOTE = 100_000
MAX_BATCH = 100_000
MAX_REFS = 1000

_SCALARS = frozenset({int, bool, type(None)})
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_encode_ascii = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode

# `Path` leaves one slash of a URL's two. The second form is libpq's list of keywords.
_URL = re.compile(r"\s*[A-Za-z][\w+.-]+:/|.*\bpassword=")


@functools.cache
def _encoder() -> Callable[[object], bytes]:
    """Five times as fast as `json`, but it would write NaN as null and a set as a list, so `_plain` comes first."""
    import msgspec.json

    return msgspec.json.Encoder().encode


def to_json(value: object, what: str) -> str:
    """JSON text that loads back equal to `value`, NULs and lone surrogates included."""
    try:
        value = _plain(value, 1, [MAX_MESSAGE_BYTES])
        try:
            encoded = _encoder()(value)
        except UnicodeEncodeError:  # a lone surrogate
            encoded = _encode_ascii(value).encode()
    except OverflowError:
        raise InvalidInput(f"{what} is too large as JSON; the limit is {MAX_MESSAGE_BYTES:,} bytes") from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not JSON data: {error}") from None
    if len(encoded) > MAX_MESSAGE_BYTES:
        raise InvalidInput(f"{what} is {len(encoded):,} bytes as JSON; the limit is {MAX_MESSAGE_BYTES:,}")
    return encoded.decode()


def _plain(value: Any, depth: int, room: list[int]) -> Any:
    """`value` in the built-in types, with SDK objects turned into dicts. Refuses what JSON would change or cannot hold.

    `room` is counted down on the way, so that a huge value is refused before it is copied.
    """
    if depth > MAX_DEPTH and not isinstance(value, str | float):
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if not isinstance(value, (dict, list, str)):
        return _plain(_dumped(value), depth, room) if hasattr(value, "model_dump") else _scalar(value)
    room[0] -= len(value)
    if room[0] < 0:
        raise OverflowError
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():
            if type(item) is str:  # as most are, so they are spared a call
                room[0] -= len(item)
            elif type(item) not in _SCALARS:
                item = _plain(item, depth + 1, room)
            copy[key if type(key) is str else _key(key)] = item
        if room[0] < 0:
            raise OverflowError
        return copy
    if isinstance(value, list):
        return [item if type(item) in _SCALARS else _plain(item, depth + 1, room) for item in value]
    return str.__str__(value)  # of an enum's member, its value


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise ValueError(f"the key {key!r:.40} is not a string")
    return str.__str__(key)


def _scalar(value: object) -> float | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float) and math.isfinite(value):
        return float.__float__(value)
    found = value if isinstance(value, float) else f"a value of type {type(value).__name__}"
    raise ValueError(f"it holds {found}")


def _dumped(model: Any) -> Any:
    """The fields that the API sent, under the API's names, and those that say what kind of thing it is."""
    exclude = getattr(model, "__api_exclude__", None)  # what the SDK itself leaves out of a request
    fields = model.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)
    if isinstance(fields, dict) and fields.keys().isdisjoint(("role", "type")):
        for key in ("role", "type"):
            if isinstance(kind := getattr(model, key, None), str):
                return {key: kind} | fields
    return fields


def check_text(value: object, what: str, most: int = MAX_NOTE) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InvalidInput(f"{what} must be a non-empty string, not {value!r:.40}")
    if len(value) > most:
        raise InvalidInput(f"{what} has {len(value):,} characters; the limit is {most:,}")
    if well_formed(value) != value:
        raise InvalidInput(f"{what} holds a lone surrogate, which is not text")
    return value


def check_name(value: object, what: str, most: int = MAX_NAME) -> str:
    name = check_text(value, what, most)
    if _CONTROL.search(name):
        raise InvalidInput(f"{what} must be one line with no control characters, not {name!r:.60}")
    return name


def check_group_name(value: object) -> str | None:
    return None if value is None else check_name(value, "the group name")


def check_recall(value: object) -> str | None:
    return None if value is None else check_choice(value, "recall", get_args(Recall))


def check_count(value: object, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        expected = "a positive integer" if least == 1 else f"an integer of at least {least}"
        raise InvalidInput(f"{what} must be {expected}, not {value!r:.40}")
    return value


def check_choice(value: object, what: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(f"{what} must be one of {', '.join(choices)}, not {value!r:.40}")
    return value


def check_path(value: object, what: str) -> Path:
    if is_url(value):  # not repeated, since it may hold a password
        raise InvalidInput(f"{what} must be a path, not a URL; where a store's URL is allowed, give it as a string")
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise InvalidInput(f"{what} must be a path, not {value!r:.60}")
    return Path(value).expanduser().resolve()


def is_url(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and bool(_URL.match(os.fsdecode(value)))
