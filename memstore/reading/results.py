"""Reading a result by kind: the cheap kinds are kept whole, and the bulky ones are counted.

A field's kind is its path. A line's kind is its text without the numbers. JSON is decoded, also inside strings.
A long text with no bulk of its own, such as a web page, is read for the lines that the results around it lack.
"""

import contextlib
import itertools
import json
import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jiter

from memstore.model.outcomes import still_running
from memstore.model.text import error_lines, one_line, readable, well_formed
from memstore.reading.passages import BULK, DOCUMENT, EDGE, ENTRY, ERROR, IDS, LINE, ODD, RUNNING, WHOLE, Extent
from memstore.reading.prose import kinds_of, reads_as_code, reads_as_prose, sentences_in, without_labels

# Sizes are in characters.
_SHORT = 320  # such a result is one piece
_BULKY = 500  # in a shorter one, no kind is
_CHEAP = 200  # the most that a cheap field, or all the lines of a cheap kind, take
_LONGEST_LINE = 240
_SHORT_DOCUMENT = 2000
_SENTENCE, _FRAGMENT = 80, 40  # sentences are joined while they are shorter together
_PIECE = {WHOLE: 320, IDS: 320, ODD: 320, EDGE: 160, ERROR: 0, DOCUMENT: 600, BULK: 600}
_ALL_OFFERED = 1600  # of a longer output whose lines all differ, only the start, the errors and the end are offered
_MOST_OFFERED = 8000  # of one form, from one result
_WIDE_COLUMN = 60
_LIST_SPACES = 3  # lines with fewer are the entries of a list
_FEW_LINES, _MOST_COMPARED = 40, 3000
_MANY = 5  # lines or rows of one kind
_DEPTH, _ROWS, _ERRORS, _ODD_KINDS = 8, 400, 3, 8
# What hosts put around an output.
_FRAME = re.compile(
    r"(?:Command|Chunk ID|Wall time|Original token count|Total output lines|Process Group PGID): |Output:$"
    r"|Process exited with|\[(?:stdout|stderr)\]|\[error\] tool reported failure$|</?\w+>$"
    r"|<returncode>\d+</returncode>$|[-=`*_~ ]+$"
)
_HEADER = re.compile(r"(?:(?:Command|Chunk ID|Wall time|Process exited|Original token count)\b.*\n){1,5}Output:\n")
_OPAQUE = re.compile(r"[\da-f-]{24,}|\d{4}-\d\d-\d\dT[\d:]{8}[\d.:+Z-]*|\d{10}\.\d+")
_OPENS_JSON = re.compile(r'\{\s*["}]|\[\s*[]{["]|\[[-\d., ]+\]$')
_DECODER = json.JSONDecoder()
_TAGGED = re.compile(r"<(\w+)>([^<]*)</\1>")
_SEPARATE_WORDS = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
# Fields of the envelopes that tools answer in. They say only whether the call worked.
_WORKED = {"ok": True, "success": True, "exit_code": 0, "returncode": 0, "isError": False, "type": "text"}
_CUT_SHORT, _LINK = "cut short", ("https://", "http://")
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
    lines: frozenset[str] = frozenset()  # of a long text with no bulk of its own, to compare with other results

    def extent(self, piece: Piece) -> Extent | None:
        return Extent(piece.items, self.total, self.bulk, self.bulk_name) if piece.items < self.total else None


def read_result(
    output: str, failed: bool = False, arguments: Collection[str] = (), frame: frozenset[str] = frozenset()
) -> Reading:
    """In time linear in its size. A field that only repeats one of the `arguments` is left out.

    `frame` holds the `lines` of other readings, which are only counted.
    """
    value = decoded(_unframed(output))
    if isinstance(value, str):
        return _read_text(value, failed, frame)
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
        elif isinstance(value, str) and (len(value) > _CHEAP or "\n" in value.strip() or reads_as_prose(value)):
            self._parts.append(_named(name, _read_text(well_formed(value), self._failed, self._frame)))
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
            has_error |= any(
                isinstance(code := value.get(key), int) and code != 0 for key in ("exit_code", "returncode")
            )
            self._says_failed |= has_error or value.get("ok") is False or value.get("success") is False
        if len(value) > _MANY and all(isinstance(item, dict) for item in value.values()):
            self._parts.append(_read_rows(name, [{"key": key} | item for key, item in value.items()]))
            return
        prefix = f"{name}." if name not in _OUTPUT_KEYS and (self._fields or self._parts) else ""
        for key, item in list(value.items())[:_ROWS]:
            if key in _WORKED and (item == _WORKED[key] or self._says_failed):
                self._implied += [(key, inline(item, _CHEAP))] * (key != "type")
            else:
                self.read(item, prefix + inline(key, 60), depth + 1)

    def _add_field(self, name: str, value: Any) -> None:
        says_nothing = value is None or (isinstance(value, str) and (not value or value in self._arguments))
        (self._implied if says_nothing else self._fields).append((name, inline(value, _CHEAP)))

    def reading(self) -> Reading:
        fields = list(dict.fromkeys(self._fields)) or ([] if self._parts else self._implied[:1])
        # Hashes, times and links are the bulk of many records, so they can be left out apart from the rest.
        links = {field for field in fields if field[1].startswith(_LINK)}
        dull = {field for field in fields if _OPAQUE.fullmatch(field[1]) or (field in links and len(links) > 2)}
        plain = [field for field in fields if field not in dull] or fields
        opaque = [_field(*field) for field in fields if field in dull and plain is not fields]
        pieces = list[Piece]()
        for path, fellows in itertools.groupby(plain, lambda field: field[0].rpartition(".")[0]):
            texts = [_field(name.rpartition(".")[2], value) for name, value in fellows]
            pieces += _joined(texts, WHOLE, ", ", f"{path}: " if path else "")
        pieces += _joined(opaque, IDS, ", ")
        pieces += (piece for part in self._parts[:_ROWS] for piece in part.pieces)
        names = dict.fromkeys(part.bulk_name for part in self._parts if part.bulk)
        total, bulk = sum(part.total for part in self._parts), sum(part.bulk for part in self._parts)
        name = one_line(", ".join(names), 60)
        lines = frozenset[str]().union(*(part.lines for part in self._parts))
        return Reading(_offered(pieces), len(fields) + total, bulk, name, tuple(plain), self._says_failed, lines)


def _field(name: str, value: str) -> str:
    return f"{name}={value}" if name else value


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
    first = [cells[0] for cells in columns.values()]
    columns = {key: cells for key, cells in columns.items() if not _links_to(cells[0], first)}
    shared = {key: cells[0] for key, cells in columns.items() if len(set(cells)) == 1}
    wide = [key for key in columns if key not in shared and sum(map(len, columns[key])) > _WIDE_COLUMN * len(records)]
    narrow = [key for key in columns if key not in shared and key not in wide]
    rows = [", ".join(one_line(columns[key][at], _LONGEST_LINE) for key in narrow) for at in range(len(records))]
    heading = one_line(", ".join([*narrow, *(f"all {key}={cell}" for key, cell in shared.items())]), _LONGEST_LINE)
    heading, odd = f"{label} ({heading}): ", _odd_rows([columns[key] for key in narrow], len(records))
    pieces = [*_joined((rows[at] for at in odd), ODD, "; ", heading)]
    pieces += _joined((row for at, row in enumerate(rows) if at not in odd), BULK, "; ", heading)
    texts = [(key, at, cell) for at in range(len(records)) for key in wide if (cell := columns[key][at])]
    for key, at, cell in sorted(texts, key=lambda text: not reads_as_prose(text[2]))[:40]:
        owner = one_line(columns[narrow[0]][at], 40) if narrow else at + 1
        pieces.append(Piece(f"{key} of {owner}: {cell}", ENTRY if reads_as_prose(cell) else EDGE, 1))
    return Reading(pieces, len(items) + len(texts), len(items) - len(odd), label)


def _links_to(value: str, others: Iterable[str]) -> bool:
    """Whether it is an address that ends in another value of its record, and so only repeats that."""
    return value.startswith(_LINK) and value.rpartition("/")[2] in others


def _cell(value: Any) -> str:
    return "" if value is None or value in ("", [], {}) else inline(value, _ALL_OFFERED)


def _odd_rows(columns: Sequence[list[str]], rows: int) -> list[int]:
    """The few rows that have a rare value in a column of few values."""
    odd = set[int]()
    for cells in columns if rows >= _MANY else ():
        counts = Counter(cells)
        rare = {cell for cell, count in counts.items() if count <= max(1, rows // 10)}
        if len(counts) - len(rare) <= min(3, rows // 5) and sum(counts[cell] for cell in rare) <= max(1, rows // 8):
            odd.update(at for at, cell in enumerate(cells) if cell in rare)
    return sorted(odd) if len(odd) <= max(2, rows // 4) else []


def _read_text(output: str, failed: bool, frame: frozenset[str]) -> Reading:
    text = readable(output)
    lines = text.split("\n")
    if "\r" in text:  # a progress bar shows only its last state
        lines = [line.rstrip().rpartition("\r")[2] for line in lines]
    lines = list(filter(None, map(str.strip, lines)))
    lines[:8] = (_untagged(line) for line in lines[:8] if not _FRAME.match(line))
    lines[-3:] = (line for line in lines[-3:] if not _FRAME.match(line))
    if not still_running(output):
        return _read_lines(lines, failed, frame)
    at = next((at for at, line in enumerate(lines[:8]) if still_running(line)), 0)
    started, rest = Piece(one_line(lines.pop(at), _LONGEST_LINE), RUNNING, 1), _read_lines(lines, failed)
    return rest._replace(pieces=[started, *rest.pieces], total=rest.total + 1)


def _untagged(line: str) -> str:
    return f"{field[1]}={field[2]}" if (field := _TAGGED.fullmatch(line)) else line


def _read_lines(lines: list[str], failed: bool, frame: frozenset[str] = frozenset()) -> Reading:
    text, total = "\n".join(lines), len(lines)
    is_plain = total <= _FEW_LINES and len(text) <= 2 * _SHORT_DOCUMENT and not (failed or reads_as_code(text))
    if len(text) <= _SHORT and total < 3 * _MANY:
        if is_plain and total > 2 and len(set(kinds_of(text))) > 1:
            return _read_parts(lines)
        form = DOCUMENT if reads_as_prose(text) and not failed else WHOLE
        return Reading([Piece(" | ".join(map(_squeezed, lines)), form, total)] if lines else [], total)
    errors = error_lines(text[-40_000:], _ERRORS) if failed or len(text) < 2 * _ALL_OFFERED else []
    odd = _odd_lines(lines, kinds_of(text)) if total >= _MANY and len(text) > _BULKY else None
    if odd is not None:
        return _read_routine(lines, odd, errors)
    is_prose = not failed and reads_as_prose(text)
    if is_plain and not (is_prose and len(text) > _SHORT_DOCUMENT):
        return _read_parts(lines)
    plain = without_labels(text).split("\n") if 3 * _MANY <= total <= _MOST_COMPARED and not failed else []
    if frame and not (frame.isdisjoint(plain) or frame.issuperset(plain)):
        are_new = [True, *(line not in frame for line in plain[1:])]  # the first says what it is
        return _read_new(lines, are_new, is_prose)
    reading = _read_document(lines) if is_prose else _read_edges(lines, errors, failed)
    return reading._replace(lines=frozenset(plain))


def _read_new(lines: list[str], are_new: list[bool], is_prose: bool) -> Reading:
    """The lines that other results lack. Those of a kind that has many stay together."""
    kinds = kinds_of(without_labels("\n".join(lines)))
    counts, single, lists = Counter(kinds), list[str](), dict[bytes, list[str]]()
    for line, kind in itertools.compress(zip(lines, kinds, strict=True), are_new):
        (lists.setdefault(kind, []) if counts[kind] >= _MANY else single).append(line)
    if is_prose and single:
        reading = _read_document(single)
    elif len(single) <= _FEW_LINES:
        reading = _read_parts([line[:_SHORT_DOCUMENT] for line in single])
    else:
        reading = _read_routine(single, [], [])
    pieces = [*reading.pieces, *(piece for alike in lists.values() for piece in _joined(alike, BULK))]
    bulk = len(lines) - len(single)
    return Reading([one._replace(follows=False) for one in _offered(pieces)], reading.total + bulk, reading.bulk + bulk)


def _read_edges(lines: list[str], errors: list[str], failed: bool) -> Reading:
    """The start, the errors and the end of a text in which no two lines are alike."""
    text, total = "\n".join(lines), len(lines)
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


def _read_parts(lines: list[str]) -> Reading:
    """Line by line and sentence by sentence, so that what a tool says every time can be told from what is new."""
    pieces, heading = list[Piece](), ""
    for line in map(_squeezed, lines):
        if line.endswith(":") and len(heading + line) < _SENTENCE:
            heading += f"{line} "
        elif reads_as_prose(line):
            pieces += _joined(sentences_in(heading + line), DOCUMENT, " ", most=_FRAGMENT)
            heading = ""
        else:
            pieces.append(Piece(one_line(heading + line, _PIECE[DOCUMENT]), LINE, 1))
            heading = ""
    pieces += [Piece(heading.strip(), LINE, 1)] * bool(heading)
    return Reading(pieces, sum(piece.items for piece in pieces))


def _odd_lines(lines: list[str], kinds: list[bytes]) -> list[list[int]] | None:
    """The places of the lines that stand out, by kind. None unless most lines are routine."""
    counts, places = Counter(kinds), dict[bytes, list[int]]()
    if len(counts) * 2 <= len(kinds):
        for at, kind in enumerate(kinds):
            if counts[kind] <= 2 * _MANY:
                places.setdefault(kind, []).append(at)
        cheap = [ats for ats in places.values() if len(ats) <= 2 or sum(len(lines[at]) for at in ats) <= _CHEAP]
        if len(cheap) <= _ODD_KINDS and sum(map(len, cheap)) * 3 <= len(lines):
            return cheap
    if len(lines) < 2 * _MANY or not (len(lines) <= _FEW_LINES or _start_alike(lines)):
        return None
    odd = _odd_by_words(lines)
    if len(odd) > 2 * _ODD_KINDS or len(odd) * 5 > len(lines) * 2:
        return None
    runs = itertools.groupby(enumerate(odd), lambda place: place[1] - place[0])
    return [[at for _, at in run] for _, run in runs]


def _start_alike(lines: list[str]) -> bool:
    """As those of a log or a table do."""
    starts = Counter("0" if line[0].isdigit() else line[:3] for line in lines)
    return max(starts.values()) * 2 >= len(lines)


def _odd_by_words(lines: list[str]) -> list[int]:
    """Lines of one template differ in names too. An odd one has mostly rare words, or more of them than any other."""
    text = "\n".join(lines).encode(errors="replace").translate(_SEPARATE_WORDS, string.hexdigits.encode())
    words = [set(line.split()) for line in text.split(b"\n")]
    uses = Counter(itertools.chain.from_iterable(words))
    rare = {word for word, count in uses.items() if count <= 2}
    surprises = [len(line & rare) for line in words]
    is_strange = [surprise * 2 > len(line) for surprise, line in zip(surprises, words, strict=True)]
    others = sorted((surprise for surprise, strange in zip(surprises, is_strange, strict=True) if not strange))
    usual = others[-1 - max(1, len(others) // 20)] if len(others) > 1 else 0
    return [at for at, surprise in enumerate(surprises) if is_strange[at] or surprise > usual]


def _read_routine(lines: list[str], odd: list[list[int]], errors: list[str]) -> Reading:
    """The odd lines, then the routine ones, of which the last may be where a run ended."""
    pieces, taken = list[Piece](), {at for ats in odd for at in ats}
    for ats in odd:
        if any(reads_as_prose(lines[at]) for at in ats):
            first, *rest = _read_parts([lines[at][:_SHORT_DOCUMENT] for at in ats]).pieces
            pieces += [first._replace(follows=False), *rest]
        elif any(map(str.isalnum, lines[ats[0]][:_CHEAP])):
            pieces += (piece._replace(follows=False) for piece in _joined((lines[at] for at in ats), ODD))
    text = "\n".join(piece.text for piece in pieces)
    pieces += [Piece(line, ERROR, 1, False) for line in errors if line[:60] not in text]
    bulk = len(lines) - len(taken)
    routine = [line for at, line in enumerate(lines[:_ROWS]) if at not in taken]
    last = [] if len(lines) - 1 in taken else [Piece(one_line(lines[-1], _LONGEST_LINE), EDGE, 1, False)]
    offered = _offered(_joined(routine[: -1 if last and len(lines) <= _ROWS else None], BULK))
    shown = sum(piece.items for piece in pieces if piece.form != ERROR)
    return Reading([*pieces, *offered, *last], bulk + shown, bulk)


def _read_document(lines: list[str]) -> Reading:
    """A short one by its sentences, a longer one by its paragraphs, and a very long one by its start and end."""
    size = sum(map(len, lines))
    if size <= _SHORT_DOCUMENT:
        sentences = [sentence for line in lines for sentence in sentences_in(_squeezed(line))]
        return Reading(list(_joined(sentences, DOCUMENT, " ", most=_SENTENCE)), len(sentences))
    parts: list[str] = []
    for line in lines:
        parts += [line] if len(line) <= _PIECE[DOCUMENT] else sentences_in(_squeezed(line[: 2 * _MOST_OFFERED]))
    if size <= _MOST_OFFERED:
        return Reading(list(_joined(parts, DOCUMENT, " ")), len(parts))
    *_, last = _joined(parts[-10:], DOCUMENT, " ")
    start = list(_joined(parts[: min(40, len(parts) - last.items)], DOCUMENT, " "))[:3]
    return Reading([*start, last._replace(follows=False)], len(parts))


def _joined(
    items: Iterable[str], form: str, separator: str = " | ", heading: str = "", most: int = 0
) -> Iterator[Piece]:
    """Neighbours, in pieces of the size that suits their form."""
    most, held, size = most or _PIECE[form], list[str](), 0
    longest = max(_PIECE[form], _LONGEST_LINE)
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
