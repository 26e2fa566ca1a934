"""Laying out the parts of a context as one request."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from memstore.context.block import Block
from memstore.context.formats import TEXT, anthropic, responses
from memstore.context.formats.caching import CallersMarks, marked
from memstore.context.formats.joining import MessageList
from memstore.context.request import Request
from memstore.context.system import SystemPart
from memstore.model.messages import ANTHROPIC, RESPONSES, Json

T = TypeVar("T")


def copied(value: T) -> T:
    """A deep copy of plain JSON data, some fifty times as fast as `copy.deepcopy`."""
    copy: T = msgspec.to_builtins(value)
    return copy


def lay_out(
    format: str, request: Request, start: SystemPart, memory: Sequence[str], cut: int, blocks: Sequence[Block]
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
    elif format == RESPONSES:
        messages = responses.without_spent_triggers(messages)
    # The memory's marks stand for those of the events that have left.
    is_one_lost = any(position > cut or not follows_memory for position, _, _ in marks.waiting)
    return copied(marked(format, messages, len(memory), request, request.newest_mark if is_one_lost else None))
