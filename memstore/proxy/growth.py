"""Foreseeing the context of a request that only adds a small step, so that it can go out before it is logged.

Between folds a context only grows, so the step is rendered alone. In any doubt, `fit` comes first.
"""

import json

from memstore.context.block import Block
from memstore.context.formats.caching import marked
from memstore.context.formats.joining import MessageList
from memstore.context.layout import copied
from memstore.context.prefix import digest
from memstore.context.recent import Recent
from memstore.context.request import Request
from memstore.context.settings import LEAST_ROOM, Settings
from memstore.model.calls import group_calls
from memstore.model.identity import digest_of
from memstore.model.messages import Json, is_instruction
from memstore.model.records import Event
from memstore.model.scopes import scopes_of
from memstore.proxy.standby import Source
from memstore.proxy.trimming import Fitted, unmarked
from memstore.proxy.turn import Turn
from memstore.storage.reader import END, Reader

_ROOM_SHARE = 0.8  # so that nothing passes which the last fold's own caps would cut
_MOST_MESSAGES = 100


def foresee(reader: Reader, last: Source, turn: Turn, settings: Settings) -> Fitted | None:
    """What `fit` would give, or None."""
    context, new = last.context, turn.messages[len(last.turn.messages) :]
    if not 0 < len(new) <= _MOST_MESSAGES or any(map(is_instruction, new)) or settings.budget != context.receipt.budget:
        return None
    events = _as_events(reader, last, new, settings.session) if _starts_alike(turn, last.turn) else None
    room = int(_ROOM_SHARE * (settings.budget - context.receipt.system_tokens))
    if not events or room < LEAST_ROOM or not (blocks := _rendered(events, settings, room)):
        return None
    tokens = context.tokens + sum(block.tokens + block.thinking_tokens for block in blocks)
    if tokens > settings.budget:
        return None
    if context.messages == last.turn.messages and context.system == turn.system:
        return Fitted(turn.messages, turn.system, tokens)
    *older, end = context.messages
    listed = MessageList(settings.format, [*older, unmarked(end)])
    for block in blocks:
        listed.add(copied(block.messages), block.continues)
    request = Request(turn.fixed, (), context.system, cache_mark=turn.cache_mark)
    return Fitted(marked(settings.format, listed.messages, 0, request), context.system, tokens)


def _starts_alike(turn: Turn, earlier: Turn) -> bool:
    """Cache marks move."""
    if (turn.api, turn.system, turn.fixed) != (earlier.api, earlier.system, earlier.fixed):
        return False
    pairs = zip(turn.messages, earlier.messages, strict=False)
    return all(new is old or new == old or digest(new) == digest(old) for new, old in pairs)


def _as_events(reader: Reader, last: Source, new: list[Json], session: str) -> list[Event] | None:
    """The new messages as the log will have them. None if anything but their reply has changed in the store."""
    row, after = reader.session(session), last.context.position
    if row is None or reader.generation() != last.forgets:
        return None
    if any(reader.notes(scopes_of(session, row.group_name), after, END)):  # pins and retractions too
        return None
    logged = reader.events(session, after, END, len(new) + 1)
    if [digest_of(event.message) for event in logged] != [*map(digest_of, new[: len(logged)])]:
        return None
    texts = [event.message_json for event in logged] + [*map(json.dumps, new[len(logged) :])]
    return [Event(number, session, 0, number, text) for number, text in enumerate(texts, 1)]


def _rendered(events: list[Event], settings: Settings, room: int) -> list[Block] | None:
    """None unless they are a reply and what answers it, and go back as they are."""
    if events[0].role != "assistant" or (settings.recall and any(event.role == "user" for event in events)):
        return None
    groups = group_calls(events)
    if any(group.orphans or group.linked or group.lost_link for group in groups):
        return None
    blocks = list(Recent(settings, settings.caps(room)).blocks(groups))[::-1]
    is_odd = any(block.is_cut or block.is_changed or block.is_repaired or block.data is not None for block in blocks)
    return None if is_odd else blocks
