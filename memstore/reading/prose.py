"""Reading text in any script: its whole thoughts, its words, and the kinds of its lines."""

import functools
import itertools
import re
import string
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

SENTENCE, ITEM, ROW, CODE, HEADING = "sentence", "item", "row", "code", "heading"
_SCANNED = 24_000
_FRAGMENT, _JOINED, _LONGEST = 45, 200, 480  # characters
_SHORTEST_PROSE, _PROSE_LINE = 60, 32  # bytes
_SYMBOLS = b"{}()[]<>=_/\\|;$&\t"
_MARKER = re.compile(r"(?:[-*+•]|\d{1,3}[.)]) ")
_HEADING = re.compile(r"#{1,6} .{1,100}|\*\*[^*]{1,80}\*\*:?|</?\w+>")
_JSON_OBJECT = re.compile(r'^(\{\n[ \t]+".*+\n(?:[ \t].*+\n){0,200}+\})$', re.MULTILINE)
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\bvs\.)(?<!^\d\.)(?<!^\d\d\.)(?<!\.\.\.) "
    r"|(?<=[。！？])(?![」”）]|\*\*(?!\w)) ?|(?<=[。！？]\*\*) "
)
# Such a sentence makes sense only after the one before it.
_LEANING = re.compile(r"(?:This|That|These|Those|It|They|So|But|Instead|Otherwise|However|Then)\b(?!'s why)")

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\d+\.\d+|[^\W{_UNSPACED}]+(?:'[a-z]+)?")
_JOINER = re.compile(r"[.'](?:(?<=\d\.)\d|(?<=\w')[a-z])")  # inside one of those words
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_NEGATIONS = frozenset(
    "no not never none nothing cannot without nicht kein keine pas não nunca non niet nie не нет değil không".split()
)
_NEGATING = re.compile("[不没沒않]|n’t|ない|ません|なかった|아니|ไม่")
_NOT_OF_KIND = (string.hexdigits + string.punctuation + " \t\r").encode()
_TIME = re.compile(r"\d(?:\d{3}-\d\d-\d\d[T ]\d[\d:.]+|\d?:\d\d:[\d.]+|(?<!\w1)(?<=1)[6-9]\d{8}(?:\d{3}|\.\d+)?\b)")
# What a browser's tool or a log puts beside a line, which differs each time that the line is shown.
_LABEL = re.compile(r"\[[^][\s,\d]{0,12}\d[^][\s,]{0,24}\]|uid=\d\S*")
_PUNCTUATED = re.compile(rb"[.,;!?](?:\s|$)")
_VALUE = re.compile(r"\w[\w.@-]+\w")
_BETWEEN_WORDS = bytes(byte if chr(byte).isalnum() or chr(byte) == "_" else ord(" ") for byte in range(256))
_BETWEEN_VALUES = bytes(byte if chr(byte) in ".@-" else _BETWEEN_WORDS[byte] for byte in range(256))


class Thought(Struct, frozen=True, gc=False):
    text: str  # on one line
    form: str
    lead: int | None  # the index of the earlier thought that it needs: its lead-in, its table's head, its subject


class _Block(NamedTuple):
    form: str
    indent: int
    lines: list[str]


def thoughts_in(text: str) -> list[Thought]:
    """All of the text, in order. Of a very long one, only the start and the end."""
    text = text.replace("\r\n", "\n")
    if len(text) > _SCANNED:
        text = f"{text[: _SCANNED * 2 // 3]}\n\n…\n\n{text[-_SCANNED // 3 :]}"
    thoughts: list[Thought] = []
    leads: list[tuple[int, int]] = []  # the indent and index of each line that later ones hang from
    for block in _blocks(text):
        parts = block.lines if block.form == CODE else [part.removesuffix("\\") for part in block.lines]  # a hard break
        line = " ".join(" ".join(parts).split())
        indent = block.indent if block.form in (ITEM, ROW, CODE) else -1
        while leads and leads[-1][0] >= indent:
            leads.pop()
        lead, last = leads[-1][1] if leads else None, thoughts[-1] if thoughts else None
        is_sibling = last and (last.form, last.lead) == (block.form, lead) and block.form in (ITEM, CODE)
        if last and is_sibling and min(len(last.text), len(line)) < _FRAGMENT and len(last.text + line) < _JOINED:
            thoughts[-1] = replace(last, text=f"{last.text} {line}")
        else:
            for number, piece in enumerate(_pieces(line, block.form)):
                leans = number and (block.form == ITEM or _LEANING.match(piece))
                thoughts.append(Thought(piece, block.form, len(thoughts) - 1 if leans else lead))
        if block.form == ROW:
            leads += [] if last and last.form == ROW else [(indent - 1, len(thoughts) - 1)]
        elif block.form == HEADING or line.endswith((":", "：", ":**")) or block.form == ITEM:
            leads.append((indent, len(thoughts) - 1))
    return thoughts


def reads_as_prose(text: str) -> bool:
    """Whether it is sentences, in any script, and not code, a table or a log. Its start decides."""
    sample = text[:800].encode(errors="replace")
    size, lines = len(sample), 1 + sample.count(b"\n") - sample.count(b"\n\n")
    if size < _SHORTEST_PROSE or size < lines * _PROSE_LINE or (sample.isascii() and sample.count(b" ") * 12 < size):
        return False
    symbols, digits = size - len(sample.translate(None, _SYMBOLS)), size - len(sample.translate(None, b"0123456789"))
    if symbols * 30 >= size or digits * 8 >= size or sample.count(b"   ") * 16 > size:
        return False
    return not sample.isascii() or _PUNCTUATED.search(sample) is not None


def reads_as_code(text: str) -> bool:
    sample = text[:800].encode(errors="replace")
    return (len(sample) - len(sample.translate(None, b"{}[]=_/\\;$&"))) * 25 > len(sample)


def sentences_in(line: str) -> list[str]:
    return list(filter(None, _SENTENCE_END.split(line)))


def _blocks(text: str) -> list[_Block]:
    blocks: list[_Block] = []
    in_code = may_wrap = False
    for raw, is_field in _lines(text):
        line = raw.strip()
        is_fence = line.startswith("```") and line.count("```") == 1
        if not line:
            may_wrap = False
            continue
        if in_code or is_fence or is_field:
            form, in_code = CODE, in_code != is_fence
        elif line[0] == "|":
            form = ROW
        else:
            form = ITEM if _MARKER.match(line) else HEADING if _HEADING.fullmatch(line) else SENTENCE
        if (form == SENTENCE and may_wrap) or (form == ROW and blocks and not line.strip("|-: ")):
            blocks[-1].lines.append(line)
        else:
            blocks.append(_Block(form, 99 if form == CODE else 1 + len(raw) - len(raw.lstrip()), [line]))
        is_unfinished = line[-1] in "\\,，、" or (len(line) > _FRAGMENT and line[-1] not in ":：。")
        may_wrap = form in (SENTENCE, ITEM) and is_unfinished
    return blocks


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is a field of a JSON object, which stays whole: a value says little without its key."""
    for at, part in enumerate(_JSON_OBJECT.split(text) if "\n}" in text else [text]):
        if at % 2:
            indent = part[2 : part.index('"')]
            yield from ((field, True) for field in re.split(rf'(?<=,)\n(?={indent}")', part))
        else:
            yield from ((line, False) for line in part.splitlines())


def _pieces(line: str, form: str) -> Iterator[str]:
    if len(line) <= (_JOINED if form == ITEM else _FRAGMENT if form == SENTENCE else _LONGEST):
        yield line
        return
    sentences: list[str] = []
    for sentence in sentences_in(line):
        if sentences and (_is_fragment(sentences[-1]) or sentences[-1].count("`") % 2):
            sentences[-1] += f" {sentence}" if f"{sentences[-1]} {sentence}" in line else sentence
        else:
            sentences.append(sentence)
    for sentence in sentences:
        yield from textwrap.wrap(sentence, _LONGEST, break_on_hyphens=False) if len(sentence) > _LONGEST else [sentence]


def _is_fragment(sentence: str) -> bool:
    return len(sentence.encode(errors="replace")) < _FRAGMENT // 2


def words_of(text: str) -> list[str]:
    """Lower-case words and numbers. A script without spaces gives each pair of neighbouring characters."""
    lowered = text.lower()
    if not lowered.isascii():
        return _WORD.findall(lowered.replace("’", "'")) + _PAIR.findall(lowered)
    if _JOINER.search(lowered):
        return _WORD.findall(lowered)
    return lowered.encode().translate(_BETWEEN_WORDS).decode().split()  # the same, in a third of the time


@functools.lru_cache(maxsize=4096)
def wording_of(text: str) -> tuple[str, ...]:
    """Equal for a call and its retry with other quotes, brackets or case."""
    return tuple(words_of(text))


@functools.lru_cache(maxsize=4096)
def words_in(text: str) -> frozenset[str]:
    return frozenset(wording_of(text))


@functools.lru_cache(maxsize=4096)
def phrases_in(text: str) -> frozenset[int]:
    """Each pair of neighbouring words, or the only word, as a hash."""
    words = wording_of(text)
    return frozenset(map(hash, itertools.pairwise(words) if len(words) > 1 else words or [text]))


@functools.lru_cache(maxsize=4096)
def is_negated(text: str) -> bool:
    if "n't" in text or not _NEGATIONS.isdisjoint(words_in(text)):
        return True
    return not text.isascii() and _NEGATING.search(text) is not None


@functools.lru_cache(maxsize=4096)
def denied_in(text: str) -> tuple[tuple[str, ...], ...]:
    """The few words after each "not"."""
    words = wording_of(text)
    return tuple(words[at + 1 : at + 5] for at, word in enumerate(words) if word in _NEGATIONS or "n't" in word)


@functools.lru_cache(maxsize=4096)
def rough_tokens(text: str) -> int:
    """Near enough to rank by, at a twentieth of the cost of counting. Ids and numbers take more than words do."""
    encoded = text.encode(errors="replace")
    return (len(encoded) * 3 - len(encoded.translate(None, b"0123456789")) * 2) // 4 + 1


def kinds_of(lines: str) -> list[bytes]:
    """The kind of each line: what is left of it without numbers, in decimal or hex, and without punctuation."""
    return lines.encode(errors="replace").translate(None, _NOT_OF_KIND).split(b"\n")


def kind_of(line: str) -> bytes:
    return line.encode(errors="replace").translate(None, _NOT_OF_KIND)


@functools.lru_cache(maxsize=4096)
def without_times(text: str) -> str:
    """Two answers to a poll are the same if they differ only in these."""
    return _TIME.sub("", text)


def without_labels(text: str) -> str:
    return _LABEL.sub("", text)


@functools.lru_cache(maxsize=4096)
def values_in(text: str) -> frozenset[str]:
    """The words that could be typed as an argument, with ids, file names and addresses whole."""
    if not text.isascii():
        return frozenset(_VALUE.findall(text))
    words = set(text.encode().translate(_BETWEEN_VALUES).decode().split())  # the same, in half the time
    return frozenset([value for word in words if len(value := word.strip(".@-")) > 2])
