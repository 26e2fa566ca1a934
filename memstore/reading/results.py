"""Reading a result by kind: the cheap kinds are kept whole, and the bulky ones are counted.

A field's kind is its path. JSON is decoded, also inside strings, and `lines` reads the texts in it.
"""

import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jiter
from msgspec.structs import replace

from memstore.model.text import one_line, readable, well_formed
from memstore.reading.lines import (
    ALL_OFFERED,
    CHEAP,
    LONGEST_LINE,
    MANY,
    ROWS,
    Piece,
    Reading,
    joined,
    offered,
    read_lines,
    read_text,
)
from memstore.reading.passages import BULK, EDGE, ENTRY, IDS, ODD, WHOLE
from memstore.reading.prose import reads_as_prose

_DEPTH = 8
_WIDE_COLUMN, _LINKS = 60, 3
_HEADER = re.compile(r"(?:(?:Command|Chunk ID|Wall time|Process exited|Original token count)\b.*\n){1,5}Output:\n")
_OPAQUE = re.compile(r"[\da-f-]{24,}|\d{4}-\d\d-\d\dT[\d:]{8}[\d.:+Z-]*|\d{10}\.\d+")
_ID = re.compile(r"(?=\D*\d)[\w:.-]{12,}")
_OPENS_JSON = re.compile(r'\{\s*["}]|\[\s*[]{["]|\[[-\d., ]+\]$')
_DECODER = json.JSONDecoder()
# Fields of the envelopes that tools answer in. They say only whether the call worked.
_WORKED = {"ok": True, "success": True, "exit_code": 0, "returncode": 0, "isError": False, "type": "text"}
_CUT_SHORT, _LINK = "cut short", ("https://", "http://")
_OUTPUT_KEYS = frozenset({"", "output", "stdout", "text", "result", "content"})


def read_result(
    output: str, failed: bool = False, arguments: Collection[str] = (), frame: frozenset[str] = frozenset()
) -> Reading:
    """In time linear in its size. A field that only repeats one of the `arguments` is left out.

    `frame` holds the `lines` of other readings, which are only counted.
    """
    value = decoded(_unframed(output))
    if isinstance(value, str):
        return read_text(value, failed, frame)
    reader = _FieldReader(failed, arguments, frame)
    reader.read(value, "", 0)
    return reader.reading()


def _unframed(output: str) -> str:
    """Without the header that a host puts before it, or the second copy that some put after it."""
    if header := _HEADER.match(output):
        output = output[header.end() :]
    output = output.partition("\n[metadata] {")[0]
    first, _, again = output.partition("\n[stdout]\n")
    return first if again and again.strip()[:200] in first else output


def decoded(text: str) -> Any:
    """The object or list that a text spells, else the text. It may be one a line, cut short, or followed by a note."""
    body = text.strip()
    if not _OPENS_JSON.match(body):
        return text
    try:
        value, end = _DECODER.raw_decode(body)
        if body.startswith("\n{", end):
            return json.loads("[" + body.replace("}\n{", "},{") + "]")
        return {"": value, "note": body[end:]} if body[end:] else value
    except RecursionError:
        return text
    except ValueError:
        return _cut_short(body) or text


def _cut_short(body: str) -> dict[str, Any] | None:
    """Hosts cut a long result wherever it reaches their limit."""
    start = body.removesuffix("…")
    start = start[: start.rfind(",")] if start[-1].isdigit() else start  # half a number would be a wrong one
    for text in (f"{start}…", start):  # the mark fits only where it ends inside a string
        with contextlib.suppress(ValueError):
            value = jiter.from_json(text.encode(errors="replace"), partial_mode="trailing-strings")
            is_all_read = value and len(str(value)) * 3 > len(start)
            return {"": value, "note": _CUT_SHORT} if is_all_read else None
    return None


def inline(value: Any, most: int, depth: int = 0) -> str:
    """A JSON value on one line, without quotes. It is cut soon after `most` characters."""
    if isinstance(value, str):
        return one_line(readable(well_formed(value[: most * 8 + 1])), most) or '""'
    if not isinstance(value, dict | list):
        return str(value).lower() if value is not None else "null"
    parts, left = [], most
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if left <= 0 or depth > _DEPTH:
            parts.append("…")
            break
        shown = inline(item, left, depth + 1)
        parts.append(f"{inline(key, 60)}={shown}" if isinstance(value, dict) else shown)
        left -= len(parts[-1]) + 2
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(parts)


class _FieldReader:
    def __init__(self, failed: bool, arguments: Collection[str], frame: frozenset[str]) -> None:
        self._failed, self._arguments, self._frame = failed, arguments, frame
        self._fields: list[tuple[str, str]] = []
        self._implied: list[tuple[str, str]] = []  # shown only if there is nothing else
        self._parts: list[Reading] = []
        self._says_failed = False

    def read(self, value: Any, name: str, depth: int) -> None:
        if isinstance(value, str):
            value = decoded(value) if depth < _DEPTH else value
        if value is _CUT_SHORT:
            self._parts.append(Reading([], 1, 1, _CUT_SHORT))
        elif isinstance(value, str) and (len(value) > CHEAP or "\n" in value.strip() or reads_as_prose(value)):
            self._parts.append(_named(name, read_text(well_formed(value), self._failed, self._frame)))
        elif not isinstance(value, dict | list) or not value or depth >= _DEPTH:
            self._add_field(name, value)
        elif isinstance(value, dict):
            self._read_object(value, name, depth)
        elif len(value) == 1 or all(isinstance(item, dict) and item.get("type") == "text" for item in value):
            for item in value[:MANY]:
                self.read(item, name, depth + 1)
        elif len(shown := inline(value, CHEAP)) < CHEAP and not shown.endswith("…]"):
            self._fields.append((name, shown))
        else:
            self._parts.append(_read_rows(name, value))

    def _read_object(self, value: dict[str, Any], name: str, depth: int) -> None:
        is_answer = not self._fields  # and no record inside the answer
        if is_answer:
            has_error = bool(value.get("error")) and len(value) <= 3
            has_error |= any(
                isinstance(code := value.get(key), int) and code != 0 for key in ("exit_code", "returncode")
            )
            self._says_failed |= has_error or value.get("ok") is False or value.get("success") is False
        if len(value) > MANY and all(isinstance(item, dict) for item in value.values()):
            self._parts.append(_read_rows(name, [{"key": key} | item for key, item in value.items()]))
            return
        prefix = f"{name}." if name not in _OUTPUT_KEYS and (self._fields or self._parts) else ""
        for key, item in list(value.items())[:ROWS]:
            if is_answer and key in _WORKED and (item == _WORKED[key] or self._says_failed):
                self._implied += [(key, inline(item, CHEAP))] * (key != "type")
            else:
                self.read(item, prefix + inline(key, 60), depth + 1)

    def _add_field(self, name: str, value: Any) -> None:
        says_nothing = value is None or (isinstance(value, str) and (not value or self._is_echo(value)))
        (self._implied if says_nothing else self._fields).append((name, inline(value, CHEAP)))

    def _is_echo(self, value: str) -> bool:
        """Whether it is an argument, or an id that stands in one."""
        is_id = bool(_ID.fullmatch(value))
        return value in self._arguments or (is_id and any(value in argument for argument in self._arguments))

    def reading(self) -> Reading:
        fields = list(dict.fromkeys(self._fields)) or ([] if self._parts else self._implied[:1])
        # Hashes, times and links are the bulk of many records, so they can be left out apart from the rest.
        links = {field for field in fields if field[1].startswith(_LINK)}
        dull = {field for field in fields if _OPAQUE.fullmatch(field[1]) or (field in links and len(links) > 2)}
        plain = [field for field in fields if field not in dull] or fields
        unlisted = set(sorted(links, key=lambda link: (link[0].count("."), fields.index(link)))[_LINKS:])
        opaque = [_field(*field) for field in fields if field in dull and field not in unlisted and plain is not fields]
        pieces = list[Piece]()
        for path, fellows in itertools.groupby(plain, lambda field: field[0].rpartition(".")[0]):
            texts = [_field(name.rpartition(".")[2], value) for name, value in fellows]
            pieces += joined(texts, WHOLE, ", ", f"{path}: " if path else "")
        pieces += joined(opaque, IDS, ", ")
        pieces += (piece for part in self._parts[:ROWS] for piece in part.pieces)
        names = dict.fromkeys(part.bulk_name for part in self._parts if part.bulk)
        total, bulk = sum(part.total for part in self._parts), sum(part.bulk for part in self._parts)
        name = one_line(", ".join(names), 60)
        lines = frozenset[str]().union(*(part.lines for part in self._parts))
        return Reading(offered(pieces), len(fields) + total, bulk, name, tuple(plain), self._says_failed, lines)


def _field(name: str, value: str) -> str:
    return f"{name}={value}" if name else value


def _named(name: str, reading: Reading) -> Reading:
    if name in _OUTPUT_KEYS or not reading.pieces:
        return reading
    first, *rest = reading.pieces
    return replace(reading, pieces=[replace(first, text=f"{name}={first.text}"), *rest])


def _read_rows(name: str, items: list[Any]) -> Reading:
    """A list, as a table whose columns are named once. Wide columns follow it, one row at a time."""
    label, records = name if name not in _OUTPUT_KEYS else "items", items[:ROWS]
    if not all(isinstance(item, dict) for item in records):
        values = [inline(item, LONGEST_LINE) for item in records]
        if sum(map(len, values)) > len(values) * _WIDE_COLUMN // 2:
            return replace(_named(name, read_lines(values, False)), total=len(items))
        return Reading(list(joined(values, BULK, ", ", f"{label}: ")), len(items), len(items), label)
    keys = list(dict.fromkeys(key for record in records for key in record))[:40]
    columns = {key: [_cell(record.get(key)) for record in records] for key in keys}
    columns = {inline(key, 60): cells for key, cells in columns.items() if any(cells)}
    first = [cells[0] for cells in columns.values()]
    columns = {key: cells for key, cells in columns.items() if not _links_to(cells[0], first)}
    shared = {key: cells[0] for key, cells in columns.items() if len(set(cells)) == 1}
    wide = [key for key in columns if key not in shared and sum(map(len, columns[key])) > _WIDE_COLUMN * len(records)]
    narrow = [key for key in columns if key not in shared and key not in wide]
    rows = [", ".join(one_line(columns[key][at], LONGEST_LINE) for key in narrow) for at in range(len(records))]
    heading = one_line(", ".join([*narrow, *(f"all {key}={cell}" for key, cell in shared.items())]), LONGEST_LINE)
    heading, odd = f"{label} ({heading}): ", _odd_rows([columns[key] for key in narrow], len(records))
    pieces = [*joined((rows[at] for at in odd), ODD, "; ", heading)]
    pieces += joined((row for at, row in enumerate(rows) if at not in odd), BULK, "; ", heading)
    texts = [(key, at, cell) for at in range(len(records)) for key in wide if (cell := columns[key][at])]
    owners = max((columns[key] for key in narrow), key=_naming_power, default=None)
    for key, at, cell in sorted(texts, key=lambda text: not reads_as_prose(text[2]))[:40]:
        owner = one_line(owners[at], 40) if owners else at + 1
        pieces.append(Piece(f"{key} of {owner}: {cell}", ENTRY if reads_as_prose(cell) else EDGE, 1))
    return Reading(pieces, len(items) + len(texts), len(items) - len(odd), label)


def _naming_power(cells: list[str]) -> tuple[int, int]:
    """A row is best named by the shortest of the values that tell it from the others."""
    return len(set(cells)), -sum(map(len, cells))


def _links_to(value: str, others: Iterable[str]) -> bool:
    """Whether it is an address that ends in another value of its record, and so only repeats that."""
    return value.startswith(_LINK) and value.rpartition("/")[2] in others


def _cell(value: Any) -> str:
    return "" if value is None or value in ("", [], {}) else inline(value, ALL_OFFERED)


def _odd_rows(columns: Sequence[list[str]], rows: int) -> list[int]:
    """The few rows that have a rare value in a column of few values, or else not the value that most have."""
    odd, fewer = set[int](), set[int]()
    for cells in columns if rows >= MANY else ():
        counts = Counter(cells)
        rare = {cell for cell, count in counts.items() if count <= max(1, rows // 10)}
        if len(counts) - len(rare) <= min(3, rows // 5) and sum(counts[cell] for cell in rare) <= max(1, rows // 8):
            odd.update(at for at, cell in enumerate(cells) if cell in rare)
        usual = max(counts, key=counts.__getitem__)
        if counts[usual] * 4 >= rows * 3 and rows >= 3 * MANY:
            fewer.update(at for at, cell in enumerate(cells) if cell != usual)
    return next((sorted(some) for some in (odd | fewer, odd) if len(some) <= max(2, rows // 4)), [])
