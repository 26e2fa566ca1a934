"""Identifiers in text: the words that an agent must spell exactly, and cannot guess."""

import re
from collections import Counter
from collections.abc import Iterator

_SCANNED = 60_000
_SEPARATE = bytes(byte if byte < 128 and (chr(byte).isalnum() or byte in b"_.-") else 32 for byte in range(256))
# Inside the word: a joining mark, a change of case, or letters beside digits.
_COINED = re.compile(r"[A-Za-z][_.-]+[A-Za-z0-9]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]")
_MEASUREMENT = re.compile(r"[\d._-]+(?:[a-zA-Z]{1,3}|e-?\d+|T[\d.]+Z?)")
_FILE_MODE = re.compile(r"[drwxl-]+")
_ESCAPE = re.compile(r"\\[nrt]")


class _Verdicts(dict[bytes, str]):
    """Each word's identifier, or "". Most words recur, and a look-up is far cheaper than the patterns."""

    def __missing__(self, word: bytes) -> str:
        if len(self) > 100_000:
            self.clear()
        name = word.strip(b".-").decode()
        is_name = (
            5 <= len(name) <= 80
            and _COINED.search(name)
            and not (_MEASUREMENT.fullmatch(name) or _FILE_MODE.fullmatch(name))
        )
        self[word] = verdict = name if is_name else ""
        return verdict


_VERDICTS = _Verdicts()


def names_in(text: str, everywhere: bool = False) -> list[str]:
    """The distinct identifiers in readable text, in order. Of long text, only the ends are read unless `everywhere`."""
    return list(dict.fromkeys(_each(text, everywhere)))


def commonest_names(text: str) -> list[str]:
    return [name for name, _ in Counter(_each(text, False)).most_common()]


def _each(text: str, everywhere: bool) -> Iterator[str]:
    if len(text) > _SCANNED and not everywhere:
        text = f"{text[: _SCANNED * 2 // 3]} {text[-_SCANNED // 3 :]}"
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    return filter(None, map(_VERDICTS.__getitem__, text.encode(errors="replace").translate(_SEPARATE).split()))
