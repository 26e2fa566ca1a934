"""Reading the files that people write: any text, and the tables of `settings.toml`."""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import check_choice
from memstore.storage.disk import disk_errors

_TABLES = ("model", "prices", "proxy", "retention")
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a whole number", float: "a number", list: "a list"}


def encoding_of(start: bytes) -> str:
    """UTF-8, with or without a byte-order mark, unless the mark says UTF-16, as Windows editors and shells write."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def decode_text(content: bytes, source: object) -> str:
    """The text, with its line ends as they are. The error for any other encoding names `source`."""
    try:
        return content.decode(encoding_of(content))
    except UnicodeError as error:
        raise InvalidInput(f"{source} is not UTF-8 text: {error}") from None


def read_text(path: Path, missing_ok: bool = False) -> str:
    """A file's text. One that does not exist raises `NotFound`, or with `missing_ok` is empty."""
    with disk_errors():
        if path.exists():
            return decode_text(path.read_bytes(), path)
    if missing_ok:
        return ""
    raise NotFound(f"there is no file {path}")


@contextmanager
def settings_table(path: Path, name: str) -> Iterator[dict[str, Any]]:
    """The table's fields, if it has any, for the part that owns them to check.

    A `ValueError` in the block becomes `InvalidInput` that names the file.
    """
    import tomllib  # most commands read no settings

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
