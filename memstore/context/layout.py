"""Laying out the parts of a context as one request, with Anthropic's cache marks.

A request may have four marks, and none may last longer than one before it.
"""

from collections.abc import Collection, Sequence
from typing import TypeVar

import msgspec

from memstore.context.formats import TEXT, anthropic, responses
from memstore.context.formats.joining import MessageList, parts_of
from memstore.context.recent import Block
from memstore.context.request import CallersParts
from memstore.context.system import SystemPart
from memstore.model.cache_marks import MARK, marks_in, without_marks
from memstore.model.messages import ANTHROPIC, RESPONSES, SHAPED, Json, is_instruction

T = TypeVar("T")
_MOST_MARKS = 4
_CAN_BE_MARKED = ("text", "image", "document", "tool_use", "tool_result", "search_result")


def copied(value: T) -> T:
    """A deep copy of plain JSON data, some fifty times as fast as `copy.deepcopy`."""
    copy: T = msgspec.to_builtins(value)
    return copy


def lay_out(
    format: str, request: CallersParts, start: SystemPart, memory: Sequence[str], cut: int, blocks: Sequence[Block]
) -> list[Json]:
    """`blocks` are in order, and are those after the position `cut`. The caller may change what it gets."""
    if format == TEXT:
        return []
    # Instructions whose neighbours have left come first, but Anthropic takes them only after the user's message.
    early = start.messages + [item for position, item in start.later if position <= cut]
    later = sorted((one for one in start.later if one[0] > cut), key=lambda one: one[0])[::-1]
    follows_memory = format == ANTHROPIC and bool(memory)
    listed = MessageList(format, [] if follows_memory else early)
    marks = CallersMarks(request)
    for text in memory:
        listed.add_data(text)
    for block in blocks:
        while later and later[-1][0] < block.position:
            listed.add([later.pop()[1]])
        if block.data is None:
            own = marks.restore(block.messages, block.shown + block.extracted) if marks.waiting else block.messages
            listed.add(own, block.continues, block.ends_in_data)
        else:
            listed.add_data(block.data)
    messages = listed.messages + [item for _, item in reversed(later)]
    if follows_memory:
        messages[1:1] = early
    if format == ANTHROPIC:
        messages = anthropic.opened(messages)
    elif format in SHAPED:
        messages = SHAPED[format].opened(messages)
    elif format == RESPONSES:
        messages = responses.without_spent_triggers(messages)
    # The memory's marks stand for those of the events that have left.
    is_one_lost = any(position > cut or not follows_memory for position, _, _ in marks.waiting)
    return copied(marked(format, messages, len(memory), request, request.newest_mark if is_one_lost else None))


class CallersMarks:
    """Puts the marks of the caller's messages back where they stood, since a logged message has none."""

    def __init__(self, request: CallersParts) -> None:
        # Each with the position of its event, its message, and the part that bears it, which may be that message.
        self.waiting = [
            (position, message, part)
            for position, message in request.marked
            for part in [*filter(marks_in, _parts(message)), *([message] if message.get(MARK) else [])]
        ]

    def restore(self, messages: list[Json], positions: Collection[int]) -> list[Json]:
        """The messages that stand for the events at `positions`, with the marks that they have a place for."""
        for entry in [entry for entry in self.waiting if entry[0] in positions]:
            _, given, part = entry
            for at, message in enumerate(messages):
                if restored := _with_mark_of(message, given, part):
                    messages = [*messages[:at], restored, *messages[at + 1 :]]
                    self.waiting.remove(entry)
                    break
        return messages


def _with_mark_of(message: Json, given: Json, part: Json) -> Json | None:
    """None if the message is not the `given` one, or no longer has that part of it whole."""
    if any(message.get(key) != given.get(key) for key in ("role", "tool_call_id")):
        return None
    if part is given:
        return message | {MARK: given[MARK]}
    bare, parts = without_marks(part), _parts(message)
    places = [at for at, other in enumerate(parts) if without_marks(other) == bare]
    equals = [other for other in _parts(given) if without_marks(other) == bare]
    # Of equal parts, it is the same one counted from the end.
    at = next((at for at, other in zip(places[::-1], equals[::-1], strict=False) if other is part), None)
    return None if at is None else message | {"content": [*parts[:at], part, *parts[at + 1 :]]}


def marked(
    format: str, messages: list[Json], memory: int, request: CallersParts, lost: Json | None = None
) -> list[Json]:
    """Mark what stays until the next fold: the `memory` texts, which are the first blocks of the first message.

    A mark of the caller's that has `lost` its place goes on the last message. If the caller has none, one is left free
    for the request's own `cache_control`.
    """
    lost = lost or request.cache_mark
    marks_memory = format == ANTHROPIC and (memory or request.instructions is None)
    if not messages or not (lost or marks_memory):
        return messages
    is_one_reserved = bool(request.cache_control) or not (request.marked or lost)
    free, messages = (
        _MOST_MARKS - len(marks_in([request.tools, request.system, messages])) - is_one_reserved,
        list(messages),
    )
    last = next((at for at in reversed(range(len(messages))) if not is_instruction(messages[at])), None)
    if lost and free > 0 and last is not None and not marks_in(messages[last]):
        messages[last], free = _marking(messages[last], [-1], lost), free - 1
    if marks_memory:
        following = next(iter(marks_in(messages)), request.cache_control or {"type": "ephemeral"})
        places = [memory - 1, *range(memory - 1)] if memory else [0]
        messages[0] = _marking(messages[0], places[: max(free, 0)], following)
    return messages


def _marking(message: Json, places: list[int], mark: Json) -> Json:
    parts = list(_parts(message))
    places = [at for at in places if parts and parts[at].get("type") in _CAN_BE_MARKED]
    for at in places:
        parts[at] = parts[at] | {MARK: dict(mark)}
    return message | {"content": parts} if places else message


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    return parts_of(content, ANTHROPIC) if isinstance(content, str | list) else []
