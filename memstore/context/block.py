"""A call group, a message or a note, as it stands in a context."""

from collections.abc import Callable
from typing import NamedTuple

from memstore.context.formats import TEXT
from memstore.context.formats.thinking import without_thinking
from memstore.context.settings import Settings
from memstore.model.messages import Json, Parsed, parse


class Block(NamedTuple):
    position: int
    messages: list[Json]  # shared with the events and between contexts, so never changed
    text: str
    tokens: int  # without Claude's thinking
    unsigned: list[Json] | None = None  # the messages without that thinking, if they have any
    thinking_tokens: int = 0
    shown: tuple[int, ...] = ()
    extracted: tuple[int, ...] = ()
    is_cut: bool = False  # for lack of room, as opposed to what the format cannot carry
    is_changed: bool = False  # in any other way
    is_repaired: bool = False  # as logged, its calls and results were not paired as a provider demands
    lost_tokens: int = 0  # what its events hold beyond `tokens`, if it is changed
    data: str | None = None  # set if all of it is memstore's own labelled data
    continues: bool = False  # it is the rest of a message that began with results
    ends_in_data: bool = False
    late: tuple[int, ...] = ()  # the positions of results that were logged after something else
    note: int = 0  # the position of the note that it shows. Its own is where that was first served.
    recalled: tuple[str, ...] = ()  # the refs of the evidence that it shows
    is_unlinked: bool = False  # it is data only because a group that it is linked to is


def block_of(
    position: int,
    messages: list[Json],
    settings: Settings,
    is_signed: bool = False,
    read: Callable[[Json], Parsed] = parse,
) -> Block:
    unsigned = [without_thinking(message) for message in messages] if is_signed else messages
    parsed = [read(message) for message in unsigned]
    text = "\n\n".join(one.text if settings.format == TEXT else f"{one.role}: {one.text}" for one in parsed)
    tokens = sum(one.tokens(settings.count) for one in parsed)
    if not is_signed or unsigned == messages:
        return Block(position, messages, text, tokens)
    thinking = sum(parse(message).tokens(settings.count) for message in messages) - tokens
    return Block(position, messages, text, tokens, unsigned, thinking)
