"""Cutting a message down to a number of tokens. Its texts are shortened where they stand, and all else stays."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

from memstore.context.formats.turn import with_unharmed_thinking, without_thinking
from memstore.model.content import MEDIA_BLOCKS, THINKING_BLOCKS
from memstore.model.dialect import as_object, with_media_note
from memstore.model.messages import DIALECTS, Json, parse, shape_of
from memstore.model.parsed import as_text
from memstore.model.text import CHARS_PER_TOKEN_AT_MOST, extract, well_formed
from memstore.model.tokens import Tokenizer

_TEXTS = frozenset(
    {"text", "content", "output", "refusal", "input", "arguments", "reasoning", "reasoning_content", "summary"}
    | {"stdout", "stderr", "logs", "diff", "code"}
)
_HOLDS_TEXTS = frozenset(
    {"content", "output", "outputs", "results", "source", "summary", "reasoning_details", "operation"}
    | {"tool_calls", "function", "function_call", "custom"}
)
# A provider checks these, or wants them back as it gave them.
_FIXED_TYPES = (*THINKING_BLOCKS, "_tool_use", "_tool_result", "search_result")
_SEALS = ("signature", "fingerprint", "encrypted_content")


def water_level(sizes: Sequence[int], room: int) -> int:
    """The highest cap on each size that brings their sum within `room`."""
    for index, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - index)
        if size > share:
            return share
        room -= size
    return max(sizes, default=0)


def bounded(count: Tokenizer, most: int) -> Tokenizer:
    """Count text, but spend no time on text that is plainly over `most`."""
    return lambda text: count(text) if len(text) <= most * CHARS_PER_TOKEN_AT_MOST else most + 1


def shrink(message: Json, most: int, ref: str, count: Tokenizer, format: str) -> Json:
    """Attachments stay if they leave half the room. What cannot be cut may keep the message over `most`.

    Claude's thinking takes none of the room, so that a message is cut the same with it and without.
    """
    cut, size = copy.deepcopy(message), bounded(count, most * 8)
    places = list(dialect.cuttable(cut) if (dialect := shape_of(cut)) else _places(cut))
    texts = [holder[key] for holder, key in places]
    for holder, key in places:
        holder[key] = type(holder[key])()
    if (fixed := parse(without_thinking(cut)).tokens(size)) > most // 2 and _drop_media(cut, ref, format):
        fixed = parse(without_thinking(cut)).tokens(size)
    room = max(most - fixed, most // 2)
    level = water_level([bounded(count, room)(as_text(text)) for text in texts], room)
    for (holder, key), text in zip(places, texts, strict=True):
        if isinstance(text, dict):
            holder[key] = json.loads(_shrink_arguments(as_text(text), level, ref, count))
        else:
            holder[key] = (_shrink_arguments if key == "arguments" else extract)(text, level, ref, count)
    return with_unharmed_thinking(message, cut)


def _is_fixed(fields: Json) -> bool:
    return str(fields.get("type")).endswith(_FIXED_TYPES) or any(fields.get(key) for key in _SEALS)


def _places(value: Any) -> Iterator[tuple[Json, str]]:
    """Each dict and key that holds a text which can be cut, or a call's arguments."""
    if isinstance(value, list):
        for item in value:
            yield from _places(item)
    elif isinstance(value, dict) and not _is_fixed(value):
        kind = value.get("type")
        if kind == "document" and value.get("citations"):
            return  # later citations point into it
        for key, item in value.items():
            is_text = isinstance(item, str) and (key in _TEXTS or (kind, key) == ("text", "data"))
            if item and (is_text or (kind, key) == ("tool_use", "input")):
                yield value, key
            elif key in _HOLDS_TEXTS:
                yield from _places(item)


def _drop_media(holder: Json, ref: str, format: str) -> bool:
    """Put a note in the place of each attachment, and say whether there was one."""
    note = f"{with_media_note('', 1)} ({ref})"
    if dialect := shape_of(holder):
        return dialect.drop_attachments(holder, note)
    blocks, found = holder.get("content", holder.get("output")), False
    for index, block in enumerate(blocks if isinstance(blocks, list) and not _is_fixed(holder) else ()):
        if not isinstance(block, dict):
            continue
        if block.get("type") in MEDIA_BLOCKS:
            blocks[index], found = DIALECTS[format].text_part(note), True  # type: ignore[index]
        else:
            found |= _drop_media(block, ref, format)
    return found


def _shrink_arguments(arguments: str, most: int, ref: str, count: Tokenizer) -> str:
    """Cut the long values, so that the arguments stay a JSON object with the same keys where they can."""
    size = bounded(count, most)
    if size(arguments) <= most:
        return arguments
    given = as_object(arguments)
    if len(given) * 12 > most:
        given = {"input": arguments}
    texts = {key: as_text(value) for key, value in given.items()}
    sizes = {key: size(text) for key, text in texts.items()}
    room, mark = most - 5 * len(texts), f"{ref}; never copy this note"
    while room > 10:
        level = water_level(list(sizes.values()), room)
        values = {key: extract(texts[key], level, mark, count) if sizes[key] > level else given[key] for key in texts}
        shown = well_formed(json.dumps(values, ensure_ascii=False))
        if (used := count(shown)) <= most:
            return shown
        room = min(room * 9 // 10, room * most // used)  # escapes cost tokens too
    return json.dumps({"cut": ref})
