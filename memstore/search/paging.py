"""Reading a large record a page at a time."""

import re
from dataclasses import dataclass

from memstore.errors import InvalidInput
from memstore.model.checks import check_count
from memstore.model.records import Note, Record
from memstore.model.text import CHARS_PER_TOKEN_AT_MOST, well_formed
from memstore.model.tokens import Tokenizer, count_again

LEAST_PAGE = 16
MAX_GREP = 1000
_BESIDE_MATCH = 200  # characters shown on each side, in a long line


@dataclass(frozen=True)
class Page:
    """Part of a record's text. Offsets count characters, and `next_offset` is None on the last page."""

    ref: str
    text: str
    offset: int
    next_offset: int | None
    total: int


def full_text(record: Record) -> str:
    if not isinstance(record, Note):
        return record.text
    reason = f"\nReason: {record.reason}" if record.reason else ""
    return record.text + reason + (f"\nEvidence: {' '.join(record.refs)}" if record.refs else "")


def read_page(record: Record, offset: int, max_tokens: int, grep: str | None, count: Tokenizer) -> Page:
    """With `grep`, only the lines that hold that text in any case, each after its offset."""
    check_count(max_tokens, "max_tokens", LEAST_PAGE)
    text = full_text(record)
    if check_count(offset, "the offset", 0) > len(text):
        raise InvalidInput(f"the offset is {offset}, but {record.ref} has only {len(text)} characters")
    if grep is None:
        shown = prefix(text[offset : offset + max_tokens * CHARS_PER_TOKEN_AT_MOST], max_tokens, count)
        end = offset + len(shown)
        if end < len(text) and (line_end := shown.rfind("\n", len(shown) * 3 // 4) + 1):
            shown, end = (
                (shown[:line_end], offset + line_end) if count(shown[:line_end]) <= max_tokens else (shown, end)
            )
        return Page(record.ref, shown, offset, end if end < len(text) else None, len(text))
    if not isinstance(grep, str) or not 0 < len(grep) <= MAX_GREP:
        raise InvalidInput(f"grep must be text of 1 to {MAX_GREP:,} characters, not {grep!r:.40}")
    shown, following = _matching_lines(text, offset, re.compile(re.escape(well_formed(grep)), re.I), max_tokens, count)
    return Page(record.ref, shown, offset, following, len(text))


def prefix(text: str, tokens: int, count: Tokenizer) -> str:
    """A start of the text that nearly fills `tokens`."""
    if count is count_again and text.isascii() and len(text) <= tokens:  # so the vocabulary need not be loaded
        return text
    while len(text) > 1 and (used := count(text)) > tokens:
        text = text[: max(1, min(len(text) - 1, len(text) * tokens // used))]
    return text


def _matching_lines(
    text: str, at: int, pattern: re.Pattern[str], tokens: int, count: Tokenizer
) -> tuple[str, int | None]:
    lines: list[str] = []
    while match := pattern.search(text, at):
        earliest, latest = max(at, match.start() - _BESIDE_MATCH), min(len(text), match.end() + _BESIDE_MATCH)
        start = text.rfind("\n", earliest, match.start()) + 1 or earliest
        end = text.find("\n", match.end(), latest)
        # A line that is cut must not take half of the next match with it.
        if end < 0 and (
            cut := pattern.search(text, max(match.end(), latest - len(match[0]) + 1), latest + len(match[0]) - 1)
        ):
            latest = cut.end()
        end = latest if end < 0 else end
        line = f"{start}: {text[start:end]}"
        if (cost := count(line) + 1) > tokens:
            if lines:
                return "\n".join(lines), start
            line, end = prefix(f"{match.start()}: {text[match.start() : end]}", tokens, count), match.end()
        lines.append(line)
        at, tokens = end, tokens - cost
    return "\n".join(lines), None
