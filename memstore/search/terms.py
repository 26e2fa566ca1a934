"""Turning records and queries into the same terms. A query is only ever text, never syntax."""

import itertools
import json
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

from memstore.errors import InvalidInput
from memstore.model.records import Event, Note, Record
from memstore.model.spelling import folded, unmarked
from memstore.model.text import readable, well_formed

MAX_QUERY = 100_000
_LONGEST_TERM = 130  # holds a SHA-512 in hex

WORDS = (
    TextAnalyzerBuilder(Tokenizer.simple())
    .filter(Filter.remove_long(_LONGEST_TERM))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .build()
)
# The index holds no word positions, so db-7.internal is also kept whole, to tell it from db-8 in line 7.
NAMES = (
    TextAnalyzerBuilder(Tokenizer.whitespace())
    .filter(Filter.remove_long(_LONGEST_TERM))
    .filter(Filter.lowercase())
    .build()
)
# A camelCase name from its second part on. A pattern that starts at a capital passes over other text fastest.
_CAMEL_REST = re.compile(r"[A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))[A-Za-z0-9]*")
_NAME_CHARS = string.ascii_letters + string.digits
_JOINED_NAME = re.compile(rb"(?<![A-Za-z0-9])[A-Za-z0-9]++(?:[-_.][A-Za-z0-9]++)++")
_BETWEEN_NAMES = bytes(byte if chr(byte) in f"{_NAME_CHARS}-_." else ord(" ") for byte in range(256))
_CAMEL_PART = re.compile(r"[A-Z]?[a-z]{2,}[0-9]*|[A-Z]{2,}(?![a-z]{2})[0-9]*")

_LONG_WORD, _MOST_VARIED = re.compile(r"\b[a-z]{5,30}\b"), 40
_LEAST_ABBREVIATION, _ABBREVIATION_WEIGHT = 3, 0.5
_BRITISH = re.compile(r"(?<=...)(?:our|[iy]s(?=e|ing|ation))|(?<=[tb])re(?=s?$)")
_AMERICAN = {"our": "or", "is": "iz", "ys": "yz", "re": "er"}

# Thai, kana, Han and Hangul, which do not put spaces between words or before particles.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f]+")
_COMMON = frozenset(
    WORDS.analyze(
        """a about after all also am an and any are as at be been before being both but by can could d did do does
        doing during for from had has have having he her hers him his how i if in into is it its ll m many may me might
        much my of on or our re s shall she should so some such t than that the their them then there these they this
        those to us ve was we were what when where which while who whom whose why will with would you your"""
    )
)


@dataclass(frozen=True)
class Query:
    text: str
    words: tuple[str, ...]  # stems, without the commonest words unless there are no others
    names: tuple[str, ...]
    parts: tuple[str, ...]  # further stems, from the camelCase names

    @staticmethod
    def parse(text: str) -> "Query":
        words = dict.fromkeys(WORDS.analyze(spaced(text, singles=False)))
        telling = tuple(word for word in words if word not in _COMMON) or tuple(words)
        parts = (part for part in WORDS.analyze(camel_parts(text)) if part not in words and part not in _COMMON)
        names = NAMES.analyze(joined_names(text))
        return Query(text, telling, tuple(dict.fromkeys(names)), tuple(dict.fromkeys(parts)))

    def other_forms(self) -> dict[str, float]:
        """Stems that a program may use for its words, with their weights: color for colour, and addr for address."""
        forms = dict[str, float]()
        for word in _LONG_WORD.findall(self.text.lower())[:_MOST_VARIED]:
            if (stem := WORDS.analyze(word)[0]) in self.words:
                starts = (stem[:size] for size in range(_LEAST_ABBREVIATION, len(stem) - 1))
                forms |= dict.fromkeys((start for start in starts if start not in _COMMON), _ABBREVIATION_WEIGHT)
                forms[WORDS.analyze(_BRITISH.sub(lambda part: _AMERICAN[part[0]], word))[0]] = 1
        return forms


def is_vague(text: str) -> bool:
    return _COMMON.issuperset(WORDS.analyze(text))


def is_small_number(word: str) -> bool:
    """Two texts share a price or a size by chance. A longer number may name an order."""
    return word.isdecimal() and len(word) <= 3


def check_query(query: object) -> str:
    if isinstance(query, str) and len(query) > MAX_QUERY:
        raise InvalidInput(f"the query has {len(query):,} characters; the limit is {MAX_QUERY:,}")
    if not isinstance(query, str) or not (text := readable(well_formed(query)).strip()):
        raise InvalidInput(f"the query must be a non-empty string, not {query!r:.40}")
    return text


def camel_parts(text: str) -> str:
    """The words within the text's camelCase names, such as "parse HTTP Header" for parseHTTPHeader."""
    text, names = unmarked(text), dict[str, None]()
    for rest in _CAMEL_REST.finditer(text):
        before = text[max(0, rest.start() - 30) : rest.start()]
        names[before[len(before.rstrip(_NAME_CHARS)) :] + rest[0][:_LONGEST_TERM]] = None
    return " ".join(_CAMEL_PART.findall(" ".join(names)))


def joined_names(text: str) -> str:
    """Those such as db-7.internal, between spaces. A pattern in tantivy's analyzer would take thrice as long."""
    words: list[bytes] = text.encode(errors="replace").translate(_BETWEEN_NAMES).split()
    signed = itertools.filterfalse(bytes.isalnum, words)
    return b" ".join(_JOINED_NAME.findall(b" ".join(signed))).decode()


def spaced(text: str, singles: bool = True) -> str:
    """The folded text, with each run of an unspaced script as overlapping pairs of characters, and as `singles` too."""
    if text.isascii():
        return text

    def pairs(run: re.Match[str]) -> str:
        letters = run[0]
        return " ".join(["", *map(str.__add__, letters, letters[1:]), *letters * (singles or len(letters) == 1), ""])

    return _UNSPACED.sub(pairs, folded(text))


def searchable(record: Record) -> str:
    """A record's text without base64, terminal escapes and JSON's escapes."""
    if isinstance(record, Event):
        message = record.parsed
        calls = [f"{call.tool} {_unescaped(call.arguments)}" for call in message.calls]
        parts = [*(_unescaped(result.text) for result in message.results), message.content, *calls]
    elif isinstance(record, Note):
        parts = [record.text, record.reason or "", record.key or ""]
    else:
        parts = [record.text]
    return readable("\n".join(filter(None, parts)))


def _unescaped(text: str) -> str:
    if not text.startswith(("{", "[")) or "\\" not in text:
        return text
    try:
        return well_formed(" ".join(_leaves(json.loads(text))))
    except (ValueError, RecursionError):
        return text


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{key}:"
            yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
