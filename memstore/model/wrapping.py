"""Taking a person's words out of the common envelopes that programs put them in, by the envelope's shape alone."""

import json
import re
from typing import NamedTuple

from memstore.model.text import well_formed

_LONGEST = 20_000  # characters
_TEXT_KEYS = ("text", "message", "body", "content", "query", "input")
_SENDER_KEYS = ("sender", "from", "author", "user", "name")
_LONGEST_FIELD = 200  # characters. A longer one is no metadata.
# As in "[Signal Robin 2026-03-02 09:15] ".
_HEADER = re.compile(r"\[([^\[\]\n]{0,120}\d\d?[-/.]\d\d?[-/.]\d{2,4},?[ T]\d\d?:\d\d[^\[\]\n]{0,120})\]\s+(?=\S)")
_METADATA = re.compile(r"(?is)<((?:\w{1,20}[_-])?(?:context|meta|metadata|info|environment))\b[^<>]{0,200}>")
_MOST_BLOCKS = 8


class Opened(NamedTuple):
    words: str
    sender: str = ""  # if the envelope names one


def without_wrapping(text: str) -> Opened:
    """The text itself unless it is in such an envelope."""
    if len(text) > _LONGEST:
        return Opened(text)
    if text.startswith("{"):
        return _from_json(text)
    text = _without_metadata(text)
    if header := _HEADER.match(text):
        sender = " ".join(word for word in header[1].split() if not any(map(str.isdigit, word)))
        return Opened(text[header.end() :], sender)
    return Opened(text)


def _from_json(text: str) -> Opened:
    try:
        fields = json.loads(text)
        long = {key for key in fields if len(str(fields[key])) > _LONGEST_FIELD}
    except (ValueError, RecursionError):
        return Opened(text)
    keys = [key for key in _TEXT_KEYS if isinstance(fields.get(key), str) and fields[key].strip()]
    if len(keys) != 1 or long.difference(keys):
        return Opened(text)
    sender = next((fields[key] for key in _SENDER_KEYS if isinstance(fields.get(key), str)), "")
    return Opened(well_formed(fields[keys[0]]), well_formed(sender))


def _without_metadata(text: str) -> str:
    """Without blocks such as <page_context>…</page_context>, unless they are all of it."""
    for _ in range(_MOST_BLOCKS):
        if not (opened := _METADATA.search(text)):
            break
        _, closing, after = text[opened.end() :].partition(f"</{opened[1]}>")
        if not closing or not (rest := f"{text[: opened.start()]} {after}".strip()):
            break
        text = rest
    return text
