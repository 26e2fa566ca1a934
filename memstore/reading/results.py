"""Reading a result by kind: the cheap kinds are kept whole, and the bulky ones are counted.

A field's kind is its path. A line's kind is its text without the numbers. JSON is decoded, also inside strings.
"""

import json
import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from memstore.model.outcomes import still_running
from memstore.model.text import error_lines, one_line, readable, well_formed
from memstore.reading.passages import BULK, DOCUMENT, EDGE, ENTRY, ERROR, ODD, RUNNING, WHOLE, Extent
from memstore.reading.prose import reads_as_prose, sentences_in
from memstore.reading.words import kinds_of

# Sizes are in characters.
_SHORT = 320  # such a result is one piece
_CHEAP = 200  # the most that a cheap field, or all the lines of a cheap kind, take
_LONGEST_LINE = 240
_PIECE = {WHOLE: 320, ODD: 320, EDGE: 160, ERROR: 0, DOCUMENT: 600, BULK: 600}
_ALL_OFFERED = 1600  # of a longer output whose lines all differ, only the start, the errors and the end are offered
_MOST_OFFERED = 8000  # of one form, from one result
_WIDE_COLUMN = 60
_LIST_SPACES = 3  # lines with fewer are the entries of a list
_MANY = 5  # lines or rows of one kind
_DEPTH, _ROWS, _ERRORS, _ODD_KINDS = 8, 400, 3, 8
# What hosts put around an output.
_FRAME = re.compile(
    r"(?:Command|Chunk ID|Wall time|Original token count|Total output lines): |Output:$|Process exited with"
    r"|\[(?:stdout|stderr)\]|\[metadata\].*|</?\w+>$|<returncode>\d+</returncode>$|[-=`*_~ ]+$"
)
_SEPARATE_WORDS = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
# Fields of the envelopes that tools answer in. They say only that the call worked.
_WORKED = {"ok": True, "success": True, "exit_code": 0, "returncode": 0, "isError": False, "type": "text"}
_OUTPUT_KEYS = frozenset({"", "output", "stdout", "text", "result", "content"})


class Piece(NamedTuple):
    text: str  # on one line
    form: str
    items: int  # lines, fields or rows
    follows: bool = True  # nothing is left out between it and the piece before


class Reading(NamedTuple):
    pieces: list[Piece]
    total: int = 0  # items
    bulk: int = 0
    bulk_name: str = "routine"
    fields: tuple[tuple[str, str], ...] = ()  # the names and values of the cheap ones
    says_failed: bool = False

    def extent(self, piece: Piece) -> Extent | None:
        return Extent(piece.items, self.total, self.bulk, self.bulk_name) if piece.items < self.total else None


def read_result(output: str, failed: bool = False, arguments: Collection[str] = ()) -> Reading:
    """In time linear in its size. A field that only repeats one of the `arguments` is left out."""
    value = decoded(output)
    if isinstance(value, str):
        return _read_text(output, failed)
    reader = _FieldReader(failed, arguments)
    reader.read(value, "", 0)
    return reader.reading()


def decoded(text: str) -> Any:
    """The object or list that a text spells, else the text."""
    body = text.strip()
    if body[:1] + body[-1:] not in ("{}", "[]"):
        return text
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        pass
    try:
        return json.loads("[" + body.replace("}\n{", "},{") + "]") if "}\n{" in body else text
    except (ValueError, RecursionError):
        return text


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
    def __init__(self, failed: bool, arguments: Collection[str]) -> None:
        self._failed, self._arguments = failed, arguments
        self._fields: list[tuple[str, str]] = []
        self._implied: list[tuple[str, str]] = []  # shown only if there is nothing else
        self._parts: list[Reading] = []
        self._says_failed = False

    def read(self, value: Any, name: str, depth: int) -> None:
        if isinstance(value, str):
            value = decoded(value) if depth < _DEPTH else value
        if isinstance(value, str) and (len(value) > _CHEAP or "\n" in value.strip() or reads_as_prose(value)):
            self._parts.append(_named(name, _read_text(well_formed(value), self._failed)))
        elif not isinstance(value, dict | list) or not value or depth >= _DEPTH:
            self._add_field(name, value)
        elif isinstance(value, dict):
            self._read_object(value, name, depth)
        elif len(value) == 1 or all(isinstance(item, dict) and item.get("type") == "text" for item in value):
            for item in value[:_MANY]:
                self.read(item, name, depth + 1)
        elif len(shown := inline(value, _CHEAP)) < _CHEAP and not shown.endswith("…]"):
            self._fields.append((name, shown))
        else:
            self._parts.append(_read_rows(name, value))

    def _read_object(self, value: dict[str, Any], name: str, depth: int) -> None:
        if not self._fields:  # it is the answer itself, and no record inside the answer
            has_error = bool(value.get("error")) and len(value) <= 3
            self._says_failed |= has_error or value.get("ok") is False or value.get("success") is False
        if len(value) > _MANY and all(isinstance(item, dict) for item in value.values()):
            self._parts.append(_read_rows(name, [{"key": key} | item for key, item in value.items()]))
            return
        prefix = f"{name}." if name not in _OUTPUT_KEYS and (self._fields or self._parts) else ""
        for key, item in list(value.items())[:_ROWS]:
            if key in _WORKED and item == _WORKED[key]:
                self._implied += [(key, inline(item, _CHEAP))] * (key != "type")
            else:
                self.read(item, prefix + inline(key, 60), depth + 1)

    def _add_field(self, name: str, value: Any) -> None:
        says_nothing = value is None or (isinstance(value, str) and (not value or value in self._arguments))
        (self._implied if says_nothing else self._fields).append((name, inline(value, _CHEAP)))

    def reading(self) -> Reading:
        fields = self._fields or ([] if self._parts else self._implied[:1])
        texts = (f"{name}={value}" if name else value for name, value in fields)
        pieces = [*_joined(texts, WHOLE, ", "), *(piece for part in self._parts[:_ROWS] for piece in part.pieces)]
        names = dict.fromkeys(part.bulk_name for part in self._parts if part.bulk)
        total, bulk = sum(part.total for part in self._parts), sum(part.bulk for part in self._parts)
        name = one_line(", ".join(names), 60)
        return Reading(_offered(pieces), len(fields) + total, bulk, name, tuple(fields), self._says_failed)


def _named(name: str, reading: Reading) -> Reading:
    if name in _OUTPUT_KEYS or not reading.pieces:
        return reading
    first, *rest = reading.pieces
    return reading._replace(pieces=[first._replace(text=f"{name}={first.text}"), *rest])


def _read_rows(name: str, items: list[Any]) -> Reading:
    """A list, as a table whose columns are named once. Wide columns follow it, one row at a time."""
    label, records = name if name not in _OUTPUT_KEYS else "items", items[:_ROWS]
    if not all(isinstance(item, dict) for item in records):
        values = [inline(item, _LONGEST_LINE) for item in records]
        if sum(map(len, values)) > len(values) * _WIDE_COLUMN // 2:
            return _named(name, _read_lines(values, False))._replace(total=len(items))
        return Reading(list(_joined(values, BULK, ", ", f"{label}: ")), len(items), len(items), label)
    keys = list(dict.fromkeys(key for record in records for key in record))[:40]
    columns = {key: [_cell(record.get(key)) for record in records] for key in keys}
    columns = {inline(key, 60): cells for key, cells in columns.items() if any(cells)}
    shared = {key: cells[0] for key, cells in columns.items() if len(set(cells)) == 1}
    wide = [key for key in columns if key not in shared and sum(map(len, columns[key])) > _WIDE_COLUMN * len(records)]
    narrow = [key for key in columns if key not in shared and key not in wide]
    rows = [", ".join(one_line(columns[key][at], _LONGEST_LINE) for key in narrow) for at in range(len(records))]
    heading = one_line(", ".join([*narrow, *(f"all {key}={cell}" for key, cell in shared.items())]), _LONGEST_LINE)
    heading, odd = f"{label} ({heading}): ", _odd_rows([columns[key] for key in narrow], len(records))
    pieces = [*_joined((rows[at] for at in odd), ODD, "; ", heading)]
    pieces += _joined((row for at, row in enumerate(rows) if at not in odd), BULK, "; ", heading)
    texts = [(key, at, cell) for at in range(len(records)) for key in wide if (cell := columns[key][at])]
    for key, at, cell in texts[:40]:
        owner = one_line(columns[narrow[0]][at], 40) if narrow else at + 1
        pieces.append(Piece(f"{key} of {owner}: {cell}", ENTRY if reads_as_prose(cell) else EDGE, 1))
    return Reading(pieces, len(items) + len(texts), len(items) - len(odd), label)


def _cell(value: Any) -> str:
    return "" if value is None or value in ("", [], {}) else inline(value, _ALL_OFFERED)


def _odd_rows(columns: Sequence[list[str]], rows: int) -> list[int]:
    """The few rows that have a rare value in a column of few values."""
    odd = set[int]()
    for cells in columns if rows >= _MANY else ():
        counts = Counter(cells)
        rare = {cell for cell, count in counts.items() if count <= max(1, rows // 10)}
        if len(counts) - len(rare) <= 3 and sum(counts[cell] for cell in rare) <= max(1, rows // 8):
            odd.update(at for at, cell in enumerate(cells) if cell in rare)
    return sorted(odd) if len(odd) <= max(2, rows // 4) else []


def _read_text(output: str, failed: bool) -> Reading:
    text = readable(output)
    lines = text.split("\n")
    if "\r" in text:  # a progress bar shows only its last state
        lines = [line.rstrip().rpartition("\r")[2] for line in lines]
    lines = list(filter(None, map(str.strip, lines)))
    lines[:8] = (line for line in lines[:8] if not _FRAME.match(line))
    lines[-3:] = (line for line in lines[-3:] if not _FRAME.match(line))
    if not still_running(output):
        return _read_lines(lines, failed)
    at = next((at for at, line in enumerate(lines[:8]) if still_running(line)), 0)
    started, rest = Piece(one_line(lines.pop(at), _LONGEST_LINE), RUNNING, 1), _read_lines(lines, failed)
    return rest._replace(pieces=[started, *rest.pieces], total=rest.total + 1)


def _read_lines(lines: list[str], failed: bool) -> Reading:
    text, total = "\n".join(lines), len(lines)
    if len(text) <= _SHORT and total < 3 * _MANY:
        form = DOCUMENT if reads_as_prose(text) and not failed else WHOLE
        return Reading([Piece(" | ".join(map(_squeezed, lines)), form, total)] if lines else [], total)
    errors = error_lines(text[-40_000:], _ERRORS) if failed or len(text) < 2 * _ALL_OFFERED else []
    odd = _odd_lines(lines, kinds_of(text)) if total >= _MANY else None
    if odd is not None:
        return _read_routine(lines, odd, errors)
    if not failed and reads_as_prose(text):
        is_short = len(text) <= 2 * _PIECE[DOCUMENT]
        return Reading([Piece(_squeezed(text), DOCUMENT, total)], total) if is_short else _read_document(lines)
    if total == 1:
        return Reading([Piece(one_line(text, _SHORT), EDGE, 1)], 1)
    if len(text) <= _ALL_OFFERED:
        pieces = list(_joined(lines, EDGE))
    elif text.count(" ") < total * _LIST_SPACES and not failed:
        return _read_routine(lines, [], errors)._replace(bulk_name="lines")
    else:
        start = list(_joined(lines[: min(12, total // 2)], EDGE))[:2]
        end = list(_joined(lines[max(total - 24, total // 2) :], EDGE))[-4:]
        edges = "\n".join(piece.text for piece in (*start, *end))
        between = [Piece(line, ERROR, 1, False) for line in errors if line[:60] not in edges]
        pieces = [*start, *between, end[0]._replace(follows=False), *end[1:]]
    marked = (one._replace(form=ERROR) if any(line[:60] in one.text for line in errors) else one for one in pieces)
    return Reading(list(marked), total)


def _odd_lines(lines: list[str], kinds: list[bytes]) -> list[list[int]] | None:
    """The places of the lines that stand out, by kind. None unless most lines are routine."""
    counts = Counter(kinds)
    if len(counts) * 2 <= len(kinds):
        places: dict[bytes, list[int]] = {}
        for at, kind in enumerate(kinds):
            if counts[kind] <= 2 * _MANY:
                places.setdefault(kind, []).append(at)
        cheap = [ats for ats in places.values() if len(ats) <= 2 or sum(len(lines[at]) for at in ats) <= _CHEAP]
        if len(cheap) <= _ODD_KINDS and sum(map(len, cheap)) * 2 <= len(lines):
            return cheap
    # Lines of one template differ in names too. They still start or end alike.
    ends = Counter(kind[:4] for kind in kinds), Counter(kind[-4:] for kind in kinds)
    if len(lines) < 2 * _MANY or max(max(end.values()) for end in ends) * 2 < len(lines):
        return None
    text = "\n".join(lines).encode(errors="replace").translate(_SEPARATE_WORDS, string.digits.encode())
    words = [set(line.split()) for line in text.split(b"\n")]
    uses = Counter(word for line in words for word in line)
    rare = {word for word, count in uses.items() if count <= 2}
    surprises = [len(line & rare) for line in words]
    ordered = sorted(surprises, reverse=True)
    usual = ordered[min(_ODD_KINDS, max(3, len(lines) // 8))]
    if ordered[len(ordered) // 2] * 2 > sum(map(len, words)) / len(words):
        return None
    return [[at] for at, surprise in enumerate(surprises) if surprise > usual]


def _read_routine(lines: list[str], odd: list[list[int]], errors: list[str]) -> Reading:
    """The odd lines, then the routine ones, of which the last may be where a run ended."""
    pieces, taken = list[Piece](), {at for ats in odd for at in ats}
    for ats in odd:
        if any(map(str.isalnum, lines[ats[0]][:_CHEAP])):
            pieces += (piece._replace(follows=False) for piece in _joined((lines[at] for at in ats), ODD))
    shown = "\n".join(piece.text for piece in pieces)
    pieces += [Piece(line, ERROR, 1, False) for line in errors if line[:60] not in shown]
    bulk = len(lines) - sum(piece.items for piece in pieces)
    routine = [line for at, line in enumerate(lines[:_ROWS]) if at not in taken]
    last = [] if len(lines) - 1 in taken else [Piece(one_line(lines[-1], _LONGEST_LINE), EDGE, 1, False)]
    offered = _offered(_joined(routine[: -1 if last and len(lines) <= _ROWS else None], BULK))
    return Reading([*pieces, *offered, *last], len(lines), bulk)


def _read_document(lines: list[str]) -> Reading:
    """Its paragraphs, which count as one item each unless they are too long for one piece."""
    parts: list[str] = []
    for line in lines:
        parts += [line] if len(line) <= _PIECE[DOCUMENT] else sentences_in(_squeezed(line[: 2 * _MOST_OFFERED]))
    if sum(map(len, parts)) <= _MOST_OFFERED:
        return Reading(list(_joined(parts, DOCUMENT, " ")), len(parts))
    *_, last = _joined(parts[-10:], DOCUMENT, " ")
    start = list(_joined(parts[: min(40, len(parts) - last.items)], DOCUMENT, " "))[:3]
    return Reading([*start, last._replace(follows=False)], len(parts))


def _joined(items: Iterable[str], form: str, separator: str = " | ", heading: str = "") -> Iterator[Piece]:
    """Neighbours, in pieces of the size that suits their form."""
    most, held, size = _PIECE[form], list[str](), 0
    longest = max(most, _LONGEST_LINE)
    for item in items:
        item = _squeezed(item) if len(item) <= longest else one_line(item, longest)
        if held and size + len(item) > most:
            yield Piece(heading + separator.join(held), form, len(held))
            held, size = [], 0
        held.append(item)
        size += len(item) + len(separator)
    if held:
        yield Piece(heading + separator.join(held), form, len(held))


def _offered(pieces: Iterable[Piece]) -> list[Piece]:
    """The first pieces of each form, so that a result of any size gives few."""
    kept, sizes = [], Counter[str]()
    for piece in pieces:
        sizes[piece.form] += len(piece.text) + 40
        if sizes[piece.form] <= _MOST_OFFERED:
            kept.append(piece)
    return kept


def _squeezed(line: str) -> str:
    return " ".join(line.split())
