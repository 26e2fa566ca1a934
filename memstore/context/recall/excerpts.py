"""Finding the fields, rows and lines of a call or a result that answer a query, wherever in it they stand."""

import bisect
import itertools
import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from memstore.model.records import Event
from memstore.model.spelling import folded
from memstore.model.text import readable, well_formed
from memstore.reading.passages import BULK, EDGE
from memstore.reading.prose import rough_tokens, sentences_in
from memstore.reading.results import decoded, inline, read_result
from memstore.search.lookup import Term
from memstore.search.matches import places_of

LARGEST = 2_000_000  # characters of an event that is taken apart
_LINE, _SHORT_LINE, _DEPTH, _PLACES_A_TERM = 240, 80, 8, 5000
_LABELLED_JSON = re.compile(r'([^{]{0,40})(\{".*)')
_BESIDE = {1: 0.5, 2: 0.25, 3: 0.12, -1: 0.3, -2: 0.1}  # the share of a line's score for the line so many after it
_TELLING = 0.15  # of the best score, for a line that the notebook would keep
_OPENING_LINES, _OPENING = 4, 0.3  # the same for the start of an output, which says what the rest is
_CLOSING_LINES, _CLOSING = 3, 0.3  # and for its end, which says how it went
_SEEN = 0.15  # the share that a line keeps if a better excerpt has it
_LEAST = 0.08  # of the best score


def lines_in(event: Event) -> list[str]:
    """All of its text, with JSON decoded. Each line of JSON names its path, and the record that it is a part of."""
    message = event.parsed
    lines = [line for result in message.results for line in _lines(result.text, "", 0)]
    lines += _lines(message.content, "", 0)
    return lines + [line for call in message.calls for line in (call.tool, *_lines(call.arguments, "", 0))]


def _lines(value: Any, path: str, depth: int) -> Iterator[str]:
    value = decoded(value) if isinstance(value, str) and depth < _DEPTH else value
    label = f"{path}: " if path else ""
    if isinstance(value, str):
        for number, line in enumerate(_text_lines(value, depth)):
            yield line if number else label + line
    elif (len(shown := inline(value, _LINE)) < _LINE and "…" not in shown) or depth >= _DEPTH:
        yield label + shown
    elif isinstance(value, dict):
        short = {key: f"{key}={shown}" for key, item in value.items() if "…" not in (shown := inline(item, _LINE // 2))}
        fields = [*short.values()]
        owner = f"{path}({fields[0]})" if fields and path.endswith("]") else path
        for number, line in enumerate(_packed(fields)):
            yield f"{owner if number else path}: {line}".removeprefix(": ")
        for key in (key for key in value if key not in short):
            yield from _lines(value[key], f"{owner}.{key and inline(key, 60)}".strip("."), depth + 1)
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _lines(item, f"{path}[{number}]", depth + 1)


def _text_lines(text: str, depth: int) -> Iterator[str]:
    for line in filter(None, (" ".join(line.split()) for line in readable(well_formed(text)).splitlines())):
        if len(line) <= _LINE:
            yield line
        elif depth < _DEPTH and (data := _LABELLED_JSON.match(line)) and decoded(data[2]) != data[2]:
            yield from _lines(decoded(data[2]), data[1].strip(), depth + 1)
        else:
            yield from _packed([part for one in sentences_in(line) for part in textwrap.wrap(one, _LINE)], " ")


def _packed(parts: Sequence[str], between: str = ", ") -> list[str]:
    lines: list[str] = []
    for part in map(well_formed, parts):
        if lines and len(lines[-1]) + len(part) < _LINE:
            lines[-1] += between + part
        else:
            lines.append(part)
    return lines


def best_lines(
    event: Event, lines: Sequence[str], weights: Mapping[Term, float], tokens: int, seen: Collection[str]
) -> tuple[int, ...]:
    """The places of those that have the query's rarest terms or stand beside them, in about so many tokens."""
    scores = _matching(lines, weights)
    best = max(scores.values(), default=1)
    for at, score in list(scores.items()):
        for step, share in _BESIDE.items():
            scores[at + step] += score * share
    for at in range(_OPENING_LINES if event.results else 1):
        scores[at] += best * _OPENING
    for at in range(len(lines) - _CLOSING_LINES if event.results else len(lines), len(lines)):
        scores[at] += best * _CLOSING
    for at in _telling(event, lines):
        scores[at] += best * _TELLING
    values = {at: scores[at] * (_SEEN if lines[at] in seen else 1) for at in scores if 0 <= at < len(lines)}
    chosen, texts = list[int](), set[str]()
    for at in sorted(values, key=lambda at: (-values[at], at)):
        cost = rough_tokens(lines[at]) + 1
        if chosen and (cost > tokens or values[at] < best * _LEAST):
            break
        if lines[at] not in texts:
            chosen.append(at)
            texts.add(lines[at])
            tokens -= cost
    return tuple(sorted(chosen))


def _matching(lines: Sequence[str], weights: Mapping[Term, float]) -> dict[int, float]:
    """A term that most lines have, such as a column's name, says little, and a long line has more by chance."""
    lowered = [folded(line) for line in lines]
    ends = list(itertools.accumulate(len(line) + 1 for line in lowered))
    places = places_of("\n".join(lines), "\n".join(lowered), weights, _PLACES_A_TERM)
    found = {(bisect.bisect(ends, at), term) for at, term in places}
    counts, scores = Counter(term for _, term in found), defaultdict[int, float](float)
    for at, term in sorted(found):
        scores[at] += weights[term] / math.sqrt((1 + math.log(counts[term])) * max(1, len(lines[at]) / _SHORT_LINE))
    return scores


def _telling(event: Event, lines: Sequence[str]) -> list[int]:
    """Those that the notebook's reading picks out: short fields, odd lines and errors."""
    pieces = (piece for result in event.results for piece in read_result(result.text, bool(result.is_error)).pieces)
    kept = "\n".join(piece.text for piece in pieces if piece.form not in (BULK, EDGE))[:4000]
    return [at for at, line in enumerate(lines) if kept and line[-40:].rstrip("}") in kept]
