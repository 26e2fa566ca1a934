"""Turning the files that people write into text."""

import codecs
from pathlib import Path

from memstore.errors import InvalidInput, NotFound
from memstore.storage.disk import disk_errors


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
