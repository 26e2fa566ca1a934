"""A call group, a message or a note as it stands in a context, and a group as data where it can take no other form."""

from collections.abc import Callable
from typing import NamedTuple

from memstore.context.formats import TEXT
from memstore.context.formats.turn import NO_RESULT, without_thinking
from memstore.context.settings import Settings
from memstore.context.shrink import bounded, water_level
from memstore.model.calls import Group
from memstore.model.messages import Json, Parsed, parse
from memstore.model.refs import range_ref
from memstore.model.text import extract, fits, one_line, quoted
from memstore.model.tokens import Tokenizer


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


def quote_group(group: Group, room: int, count: Tokenizer) -> tuple[str, bool]:
    """The text, and whether it is cut. The group's newest part is cut apart from the rest, so that it always shows."""
    label, parts = _parts(group)
    ref, texts = range_ref(group.first, group.last), [*filter(None, ["\n".join(parts[:-1]), *parts[-1:]])]
    start = f"[memstore] {label} ({ref}):"
    shown, size, sizes = texts, room - count(start) - 2, [*map(bounded(count, room), texts)]
    while not fits(content := start + quoted("\n".join(shown)), room, count):
        if size <= 0:
            return f"[memstore] {one_line(label, 20)}: see {ref}", True
        shown = [extract(text, water_level(sizes, size), ref, count) for text in texts]
        size = min(size - 6, size * 9 // 10)
    return content, shown != texts


def _parts(group: Group) -> tuple[str, list[str]]:
    event = group.events[0]
    if group.orphans:
        label = "Tool result without its call" + (", then the user's message" if event.role == "user" else "")
        return label, [*filter(None, [*(result.text for result in group.orphans), event.parsed.content])]
    if event.role in ("system", "observation"):
        return "Observation", [event.text]
    parts = [one.parsed.content for one in group.events if one.parsed.content]
    for pair in sorted(group.pairs, key=lambda pair: (pair.answer or pair.caller).position):
        call = f"{pair.call.tool} {pair.call.arguments}"
        parts += [call, f"→ {pair.result.text}"] if pair.result else [f"{call}\n→ {NO_RESULT}"]
    return "Calls and results" if group.pairs else f"The {event.role}'s message", parts
