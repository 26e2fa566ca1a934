"""Reading a text by the kinds of its lines, which are what is left of them without their numbers.

A long text with no bulk of its own, such as a web page, is read for the lines that the results around it lack.
"""

import itertools
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from memstore.model.outcomes import still_running
from memstore.model.text import error_lines, one_line, readable
from memstore.reading.passages import BULK, DOCUMENT, EDGE, ERROR, IDS, LINE, ODD, RUNNING, WHOLE, Extent
from memstore.reading.prose import kinds_of, reads_as_code, reads_as_prose, sentences_in, without_labels

# Sizes are in characters.
_SHORT = 320  # such a result is one piece
_BULKY = 500  # in a shorter one, no kind is
CHEAP = 200  # the most that a cheap field, or all the lines of a cheap kind, take
LONGEST_LINE = 240
_SHORT_DOCUMENT = 2000
_SENTENCE, _FRAGMENT = 80, 40  # sentences are joined while they are shorter together
_PIECE = {WHOLE: 320, IDS: 320, ODD: 320, EDGE: 160, ERROR: 0, DOCUMENT: 600, BULK: 600}
ALL_OFFERED = 1600  # of a longer output whose lines all differ, only the start, the errors and the end are offered
_MOST_OFFERED = 8000  # of one form, from one result
_LIST_SPACES = 3  # lines with fewer are the entries of a list
_FEW_LINES, _MOST_COMPARED = 40, 3000
MANY = 5  # lines or rows of one kind
ROWS, _ERRORS, _ODD_KINDS, _PIECES_OF_FIGURES = 400, 3, 8, 4
# What hosts put around an output.
_FRAME = re.compile(
    r"(?:Command|Chunk ID|Wall time|Original token count|Total output lines|Process Group PGID): |Output:$"
    r"|Process exited with|\[(?:stdout|stderr)\]|\[error\] tool reported failure$|</?\w+>$"
    r"|<returncode>\d+</returncode>$|[-=`*_~ ]+$"
)
_MARKUP = r'\n{}\[\]=_\\;"<>'
_FIGURES = re.compile(rf"^[^{_MARKUP}\d]*+\d[^{_MARKUP}]*+$", re.MULTILINE)
_TAGGED = re.compile(r"<(\w+)>([^<]*)</\1>")
_SEPARATE_WORDS = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


class Piece(Struct, frozen=True, gc=False):
    text: str  # on one line
    form: str
    items: int  # lines, fields or rows
    follows: bool = True  # nothing is left out between it and the piece before


class Reading(Struct, frozen=True, gc=False):
    pieces: list[Piece]
    total: int = 0  # items
    bulk: int = 0
    bulk_name: str = "routine"
    fields: tuple[tuple[str, str], ...] = ()  # the names and values of the cheap ones
    says_failed: bool = False
    lines: frozenset[str] = frozenset()  # of a long text with no bulk of its own, to compare with other results

    def extent(self, piece: Piece) -> Extent | None:
        return Extent(piece.items, self.total, self.bulk, self.bulk_name) if piece.items < self.total else None


def read_text(output: str, failed: bool, frame: frozenset[str]) -> Reading:
    text = readable(output)
    lines = text.split("\n")
    if "\r" in text:  # a progress bar shows only its last state
        lines = [line.rstrip().rpartition("\r")[2] for line in lines]
    lines = list(filter(None, map(str.strip, lines)))
    lines[:8] = (_untagged(line) for line in lines[:8] if not _FRAME.match(line))
    lines[-3:] = (line for line in lines[-3:] if not _FRAME.match(line))
    if not still_running(output):
        return read_lines(lines, failed, frame)
    at = next((at for at, line in enumerate(lines[:8]) if still_running(line)), 0)
    started, rest = Piece(one_line(lines.pop(at), LONGEST_LINE), RUNNING, 1), read_lines(lines, failed)
    return replace(rest, pieces=[started, *rest.pieces], total=rest.total + 1)


def _untagged(line: str) -> str:
    return f"{field[1]}={field[2]}" if (field := _TAGGED.fullmatch(line)) else line


def read_lines(lines: list[str], failed: bool, frame: frozenset[str] = frozenset()) -> Reading:
    text, total = "\n".join(lines), len(lines)
    is_plain = total <= _FEW_LINES and len(text) <= 2 * _SHORT_DOCUMENT and not (failed or reads_as_code(text))
    if len(text) <= _SHORT and total < 3 * MANY:
        if is_plain and total > 2 and len(set(kinds_of(text))) > 1:
            return _read_parts(lines)
        form = DOCUMENT if reads_as_prose(text) and not failed else WHOLE
        return Reading([Piece(" | ".join(map(_squeezed, lines)), form, total)] if lines else [], total)
    errors = error_lines(text[-40_000:], _ERRORS) if failed or len(text) < 2 * ALL_OFFERED else []
    odd = _odd_lines(lines, kinds_of(text)) if total >= MANY and len(text) > _BULKY else None
    if odd is not None:
        return _read_routine(lines, odd, errors)
    if not failed and reads_as_prose(text) and not (is_plain and len(text) <= _SHORT_DOCUMENT):
        return _read_document(lines)
    if is_plain:
        return _read_parts(lines)
    plain = without_labels(text).split("\n") if 3 * MANY <= total <= _MOST_COMPARED and not failed else []
    if frame and not (frame.isdisjoint(plain) or frame.issuperset(plain)):
        are_new = [True, *(line not in frame for line in plain[1:])]  # the first says what it is
        return _read_new(lines, are_new)
    return replace(_read_edges(lines, errors, failed), lines=frozenset(plain))


def _read_new(lines: list[str], are_new: list[bool]) -> Reading:
    """The lines that other results lack. Those of a kind that has many stay together."""
    kinds = kinds_of(without_labels("\n".join(lines)))
    counts, single, lists = Counter(kinds), list[str](), dict[bytes, list[str]]()
    for line, kind in itertools.compress(zip(lines, kinds, strict=True), are_new):
        (lists.setdefault(kind, []) if counts[kind] >= MANY else single).append(line)
    if len(single) <= _FEW_LINES:
        reading = _read_parts([one_line(line, _SHORT_DOCUMENT) for line in single])
    elif reads_as_prose("\n".join(single)):
        reading = _read_document(single)
    else:
        reading = _read_routine(single, [], [])
    pieces = [*reading.pieces, *(piece for alike in lists.values() for piece in joined(alike, BULK))]
    bulk = len(lines) - len(single)
    return Reading([replace(one, follows=False) for one in offered(pieces)], reading.total + bulk, reading.bulk + bulk)


def _read_edges(lines: list[str], errors: list[str], failed: bool) -> Reading:
    """The start, the errors, the first figures and the end of a text in which no two lines are alike."""
    text, total = "\n".join(lines), len(lines)
    if total == 1:
        return Reading([Piece(one_line(text, _SHORT), EDGE, 1)], 1)
    if len(text) <= ALL_OFFERED:
        pieces = list(joined(lines, EDGE))
    elif text.count(" ") < total * _LIST_SPACES and not failed:
        return replace(_read_routine(lines, [], errors), bulk_name="lines")
    else:
        start = list(joined(lines[: min(12, total // 2)], EDGE))[:2]
        end = list(joined(lines[max(total - 24, total // 2) :], EDGE))[-4:]
        edges = "\n".join(piece.text for piece in (*start, *end))
        between = [Piece(line, ERROR, 1, False) for line in errors if line[:60] not in edges]
        if not failed:
            between += _figures(lines[sum(piece.items for piece in start) : total - sum(piece.items for piece in end)])
        pieces = [*start, *between, replace(end[0], follows=False), *end[1:]]
    marked = (replace(one, form=ERROR) if any(line[:60] in one.text for line in errors) else one for one in pieces)
    return Reading(list(marked), total)


def _figures(lines: list[str]) -> list[Piece]:
    """The first lines that have numbers and no markup. What a page lists stands between its menus."""
    found = (match[0] for match in _FIGURES.finditer("\n".join(lines[-_MOST_COMPARED:])))
    return [replace(piece, follows=False) for piece in itertools.islice(joined(found, EDGE), _PIECES_OF_FIGURES)]


def _read_parts(lines: list[str]) -> Reading:
    """Line by line and sentence by sentence, so that what a tool says every time can be told from what is new."""
    pieces, heading = list[Piece](), ""
    for line in map(_squeezed, lines):
        if line.endswith(":") and len(heading + line) < _SENTENCE:
            heading += f"{line} "
        elif reads_as_prose(line):
            pieces += joined(sentences_in(heading + line), DOCUMENT, " ", most=_FRAGMENT)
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
            if counts[kind] <= 2 * MANY:
                places.setdefault(kind, []).append(at)
        cheap = [ats for ats in places.values() if len(ats) <= 2 or sum(len(lines[at]) for at in ats) <= CHEAP]
        if len(cheap) <= _ODD_KINDS and sum(map(len, cheap)) * 3 <= len(lines):
            return cheap
    if len(lines) < 2 * MANY or not (len(lines) <= _FEW_LINES or _start_alike(lines)):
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
            first, *rest = _read_parts([one_line(lines[at], _SHORT_DOCUMENT) for at in ats]).pieces
            pieces += [replace(first, follows=False), *rest]
        elif any(map(str.isalnum, lines[ats[0]][:CHEAP])):
            pieces += (replace(piece, follows=False) for piece in joined((lines[at] for at in ats), ODD))
    text = "\n".join(piece.text for piece in pieces)
    pieces += [Piece(line, ERROR, 1, False) for line in errors if line[:60] not in text]
    bulk = len(lines) - len(taken)
    routine = [line for at, line in enumerate(lines[:ROWS]) if at not in taken]
    last = [] if len(lines) - 1 in taken else [Piece(one_line(lines[-1], LONGEST_LINE), EDGE, 1, False)]
    start = offered(_bulk_by_kind(routine[: -1 if last and len(lines) <= ROWS else None]))
    shown = sum(piece.items for piece in pieces if piece.form != ERROR)
    return Reading([*pieces, *start, *last], bulk + shown, bulk)


def _bulk_by_kind(lines: list[str]) -> Iterator[Piece]:
    """If most are of one kind, the others come first and apart, so that they can be kept without them."""
    kinds = kinds_of("\n".join(lines)) if lines else []
    usual = next((kind for kind, count in Counter(kinds).most_common(1) if count * 2 > len(lines)), None)
    others = list(joined((line for line, kind in zip(lines, kinds, strict=True) if kind != usual), BULK))
    alike = joined((line for line, kind in zip(lines, kinds, strict=True) if kind == usual), BULK)
    yield from others
    yield from (replace(piece, follows=bool(at or not others)) for at, piece in enumerate(alike))


def _read_document(lines: list[str]) -> Reading:
    """A short one by its sentences, a longer one by its paragraphs, and a very long one by its start and end."""
    size = sum(map(len, lines))
    if size <= _SHORT_DOCUMENT:
        sentences = [sentence for line in lines for sentence in sentences_in(_squeezed(line))]
        return Reading(list(joined(sentences, DOCUMENT, " ", most=_SENTENCE)), len(sentences))
    parts: list[str] = []
    for line in lines:
        parts += [line] if len(line) <= _PIECE[DOCUMENT] else sentences_in(_squeezed(line))
    if size <= _MOST_OFFERED:
        return Reading(list(joined(parts, DOCUMENT, " ")), len(parts))
    *_, last = joined(parts[-10:], DOCUMENT, " ")
    start = list(joined(parts[: min(40, len(parts) - last.items)], DOCUMENT, " "))[:3]
    return Reading([*start, replace(last, follows=False)], len(parts))


def joined(
    items: Iterable[str], form: str, separator: str = " | ", heading: str = "", most: int = 0
) -> Iterator[Piece]:
    """Neighbours, in pieces of the size that suits their form."""
    most, held, size = most or _PIECE[form], list[str](), 0
    longest = max(_PIECE[form], LONGEST_LINE)
    for item in items:
        item = _squeezed(item) if len(item) <= longest else one_line(item, longest)
        if held and size + len(item) > most:
            yield Piece(heading + separator.join(held), form, len(held))
            held, size = [], 0
        held.append(item)
        size += len(item) + len(separator)
    if held:
        yield Piece(heading + separator.join(held), form, len(held))


def offered(pieces: Iterable[Piece]) -> list[Piece]:
    """The first pieces of each form, so that a result of any size gives few."""
    kept, sizes = [], Counter[str]()
    for piece in pieces:
        sizes[piece.form] += len(piece.text) + 40
        if sizes[piece.form] <= _MOST_OFFERED:
            kept.append(piece)
    return kept


def _squeezed(line: str) -> str:
    return " ".join(line.split())
