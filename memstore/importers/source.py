"""Streaming the JSON records of a file: one a line, or the items of one list."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import MAX_MESSAGE_BYTES
from memstore.model.text import well_formed
from memstore.storage.disk import disk_errors

_BLOCK = 2**20
_LONGEST = 6 * MAX_MESSAGE_BYTES  # a file may spell each character as an escape
_SPACE = re.compile(r"\s*")
_decode = json.JSONDecoder().raw_decode


class Source:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InvalidInput(f"{path} is not a file") if path.exists() else NotFound(f"there is no file {path}")
        self.path = path
        self.cut_line: int | None = None  # a last line that is still being written

    def error(self, line: int, cause: object) -> InvalidInput:
        return InvalidInput(f"{self.path}, line {line}: {cause}")

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each record, with the number of its first line."""
        with disk_errors():
            with self.path.open("rb") as raw:
                encoding = json.detect_encoding(raw.read(4))
            with self.path.open(encoding=encoding, errors="surrogateescape") as file:
                try:
                    is_list = file.read(_BLOCK).lstrip().startswith("[")
                    file.seek(0)
                    yield from self._items(file) if is_list else self._lines(file)
                except UnicodeError as error:
                    raise InvalidInput(f"{self.path} is not {encoding} text: {error}") from None

    def _lines(self, file: TextIO) -> Iterator[tuple[int, Any]]:
        seen = False
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST), ""), 1):
            if len(line) == _LONGEST:
                raise self._too_long(number)
            if line := line.lstrip("\ufeff \t"):  # files joined with cat keep their byte-order marks
                try:
                    record = None if line.isspace() else json.loads(line)
                except (ValueError, RecursionError) as error:
                    if seen and line.startswith("{") and not line.endswith("\n"):
                        self.cut_line = number
                        return
                    raise self._not_json(number, error) from None
                if not line.isspace():
                    seen = True
                    yield number, self._checked(number, line, record)

    def _items(self, file: TextIO) -> Iterator[tuple[int, Any]]:
        text, at, line, expected = "", 0, 1, "["
        while True:
            start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            line, at = line + text.count("\n", at, start), start
            if at == len(text):
                text, at = file.read(_BLOCK), 0
                if not text and expected:
                    raise self.error(line, "the list is cut short")
                if not text:
                    return
            elif text[at] in expected.removesuffix("item"):
                expected, at = {"[": "]item", ",": "item", "]": ""}[text[at]], at + 1
            elif not expected.endswith("item"):
                raise self.error(line, "expected a comma or ]" if expected else "there is more after the list")
            else:
                try:
                    record, end = _decode(text, at)
                except (ValueError, RecursionError) as error:
                    if len(text) - at >= _LONGEST:
                        raise self._too_long(line) from None
                    if not (more := file.read(max(_BLOCK, len(text) - at))):
                        raise self._not_json(line + text.count("\n", at, getattr(error, "pos", at)), error) from None
                    text, at = text[at:] + more, 0
                    continue
                yield line, self._checked(line, text[at:end], record)
                line, at, expected = line + text.count("\n", at, end), end, ",]"

    def _checked(self, line: int, text: str, record: Any) -> Any:
        if well_formed(text) != text:
            raise self.error(line, "it is not UTF-8; save the file as UTF-8")
        return record

    def _not_json(self, line: int, error: Exception) -> InvalidInput:
        cause = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
        return self.error(line, f"it is not valid JSON ({cause})")

    def _too_long(self, line: int) -> InvalidInput:
        return self.error(line, f"a message holds at most {MAX_MESSAGE_BYTES:,} bytes")
