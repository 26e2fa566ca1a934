"""Streaming the JSON records of a file: one a line, the items of one list, or whole indented objects."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import MAX_MESSAGE_BYTES
from memstore.model.text import well_formed
from memstore.storage.disk import disk_errors
from memstore.storage.text_files import encoding_of

COMPRESSED = ".zst"  # as Codex keeps its older rollouts

_BLOCK = 2**20
_LONGEST = 6 * MAX_MESSAGE_BYTES  # a file may spell each character as an escape
_SPACE = re.compile(r"[\s\ufeff]*")  # files joined with cat keep their byte-order marks
_decode = json.JSONDecoder().raw_decode


class Source:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InvalidInput(f"{path} is not a file") if path.exists() else NotFound(f"there is no file {path}")
        self.path = path
        self.passes_bad_lines = False  # hosts leave a broken line when they crash, and then write on
        self.left_out: list[str] = []

    def error(self, line: int, cause: object) -> InvalidInput:
        return InvalidInput(f"{self.path}, line {line}: {cause}")

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each record, with the number of its first line."""
        self.left_out = []
        with disk_errors():
            with self._open() as raw:
                encoding = encoding_of(raw.read(2))
            try:
                with io.TextIOWrapper(self._open(), encoding, "surrogateescape") as file:
                    opening = _opening(file)
                with io.TextIOWrapper(self._open(), encoding, "surrogateescape") as file:
                    if opening.startswith("["):
                        yield from self._items(file)
                    elif opening.startswith("{") and opening.endswith(("{", "[", ",")):
                        yield from self._indented(file)
                    else:
                        yield from self._lines(file)
            except UnicodeError as error:
                raise InvalidInput(f"{self.path} is not {encoding} text: {error}") from None

    def tail(self, offset: int) -> Iterator[tuple[int, Any]]:
        """The sound records of a growing file from a byte offset, each with the offset at which to go on."""
        with disk_errors(), self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                offset += len(line)
                try:
                    yield from [(offset, record) for _, record in self._values(line.decode(errors="replace"), 0)]
                except InvalidInput:
                    continue

    def _open(self) -> BinaryIO:
        if self.path.suffix.lower() != COMPRESSED:
            return self.path.open("rb")
        return io.BufferedReader(_Decompressed(self.path))

    def _lines(self, file: TextIO) -> Iterator[tuple[int, Any]]:
        seen = False
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST), ""), 1):
            if len(line) == _LONGEST:
                raise self._too_long(number)
            try:
                for found in self._values(line, number):
                    seen = True
                    yield found
            except InvalidInput:
                if seen and line.lstrip("\ufeff \t").startswith("{") and not line.endswith("\n"):
                    self.left_out.append(f"line {number} is cut short; import again once it is whole")
                elif self.passes_bad_lines:
                    self.left_out.append(f"line {number} is not valid JSON")
                else:
                    raise

    def _indented(self, file: TextIO) -> Iterator[tuple[int, Any]]:
        text = file.read(_LONGEST)
        if len(text) == _LONGEST:
            raise self._too_long(1)
        return self._values(text, 1)

    def _values(self, text: str, line: int) -> Iterator[tuple[int, Any]]:
        """The values in a text. Two writers of one file can leave several on a line."""
        at = 0
        while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            line += text.count("\n", at, start)
            try:
                record, at = _decode(text, start)
            except (ValueError, RecursionError) as error:
                read = text[start : getattr(error, "pos", start)]
                raise self._not_json(line + read.rstrip().count("\n"), error) from None
            yield line, self._checked(line, text[start:at], record)
            line += text.count("\n", start, at)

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


class _Decompressed(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        import pyarrow

        self._path, self._stream = path, pyarrow.input_stream(path.open("rb"), "zstd")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except OSError as error:
            raise InvalidInput(f"{self._path} cannot be decompressed: {error}") from None

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()


def _opening(file: TextIO) -> str:
    """The first line that is not blank. Of a list, only the start is read."""
    while (first := file.read(1)).isspace():
        pass
    return first + file.readline(_LONGEST).rstrip() if first == "{" else first
