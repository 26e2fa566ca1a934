"""The user's messages that a notebook quotes whole."""

from memstore.context.memory.allowance import Allowance
from memstore.model.authorship import AGENT
from memstore.model.records import Event
from memstore.model.text import extract, fits, quoted
from memstore.reading.authors import is_from_user
from memstore.reading.passages import HOST, PARENT, USER

_LEAST_EXTRACT = 16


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
