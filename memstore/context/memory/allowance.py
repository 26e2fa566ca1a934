"""A token allowance that sections draw on, and quoting a message within one."""

from collections.abc import Iterator
from contextlib import contextmanager

from memstore.model.authorship import AGENT
from memstore.model.records import Event
from memstore.model.text import extract, fits, quoted
from memstore.model.tokens import Tokenizer
from memstore.reading.authors import is_from_user
from memstore.reading.passages import HOST, PARENT, USER

_LEAST_EXTRACT = 16


class Allowance:
    def __init__(self, tokens: int, count: Tokenizer) -> None:
        self.left, self.count = tokens, count

    def cost(self, line: str) -> int:
        return self.count(line) + 1

    def take(self, *lines: str) -> bool:
        """Pay for the lines if all of them fit."""
        if sum(map(len, lines)) > self.left * 16:
            return False
        return self.spend(sum(self.cost(line) for line in lines if line))

    def spend(self, tokens: int) -> bool:
        if tokens > self.left:
            return False
        self.left -= tokens
        return True

    @contextmanager
    def part(self, share: float, least: int = 0, most: int | None = None) -> Iterator["Allowance"]:
        """A share of what is left, for one section. What it does not use comes back."""
        given = max(min(least, self.left // 3), min(int(self.left * share), most or self.left))
        part = Allowance(given, self.count)
        yield part
        self.left -= given - part.left


def speaker_of(event: Event) -> str:
    return USER if is_from_user(event) else PARENT if event.origin == AGENT else HOST


def quote_message(start: str, event: Event, most: int, allowance: Allowance) -> str:
    """The message after `start`, whole if it has at most `most` tokens. Empty if there is no room."""
    size = min(most, allowance.left - allowance.cost(start) - 2)
    text, words = event.parsed.content, event.parsed.own_words
    if words.strip() and words.strip() != text.strip() and not fits(text, min(size * 9 // 10, 200), allowance.count):
        text = f"{words} [the host's notes are not shown]"
    if event.parsed.media:
        text += " [image or file not shown]"
    return quote_text(start, text, event.ref, most, allowance)


def quote_text(start: str, text: str, ref: str, most: int, allowance: Allowance) -> str:
    size = min(most, allowance.left - allowance.cost(start) - 2)
    while size >= _LEAST_EXTRACT or (size > 0 and len(text) < 4 * size):
        section = start + quoted(extract(text, size, ref, allowance.count))
        if allowance.take(section):
            return section
        size = min(size - 4, size * 9 // 10)
    return ""
