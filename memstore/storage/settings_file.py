"""The tables of `settings.toml`. Each part of memstore checks the fields of its own."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput
from memstore.model.checks import check_choice
from memstore.storage.text_files import read_text

_TABLES = ("model", "prices", "proxy", "retention")
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a whole number", float: "a number", list: "a list"}


@contextmanager
def settings_table(path: Path, name: str) -> Iterator[dict[str, Any]]:
    """The table's fields, if it has any. A `ValueError` in the block becomes `InvalidInput` that names the file."""
    text = read_text(path, missing_ok=True)
    try:
        tables = tomllib.loads(text)
        for given, fields in tables.items():
            if given not in _TABLES or not isinstance(fields, dict):
                places = "[model], [prices], [proxy] or [retention]"
                raise InvalidInput(f"{given} is not a setting here; settings go under {places}")
        yield tables.get(name, {})
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None


def check_field(name: str, value: object, types: Mapping[str, type]) -> None:
    kind = types[check_choice(name, "a setting", types)]
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InvalidInput(f"{name} must be {_TYPE_NAMES[kind]}, not {value!r:.40}")
