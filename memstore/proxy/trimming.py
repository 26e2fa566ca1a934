"""Making a request without the store: pins are added, long texts are cut, and the oldest steps are left out."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from memstore.context.formats import turn as formatting
from memstore.context.formats.joining import MessageList
from memstore.context.layout import marked
from memstore.context.request import CallersParts
from memstore.context.settings import LEAST_MESSAGE, Settings
from memstore.context.shrink import bounded, shrink
from memstore.context.system import describe_pins, system_part
from memstore.model.cache_marks import marks_in, without_marks
from memstore.model.messages import ANTHROPIC, Json, is_instruction, parse
from memstore.model.records import Note
from memstore.proxy.turn import Turn, count_leading_instructions, is_reply
from memstore.storage.queries.contexts import Delivery

LEAST_ROOM = 1000  # for the history, even if the instructions and pins fill the budget
_LEFT_OUT = "[memstore] Some messages are left out here, to stay within the budget."
_NOTE_TOKENS = 60
_OPENING_SHARE, _PROMPT_SHARE = 0.55, 0.15


class Fitted(NamedTuple):
    messages: list[Json]
    system: str | list[Json] | None
    tokens: int
    lookups: Sequence[Json] = ()  # the memory tools that go with it
    scale: float = 1  # the provider's tokens for each of these
    is_folded: bool = False
    cuts_the_prompt: bool = False
    fields: Json | None = None  # of the body, that change too
    delivery: Delivery | None = None  # its record, if it is the session's context


def trim(turn: Turn, history: list[Json], pins: Collection[Note], settings: Settings, fill: float = 1) -> Fitted:
    """A request of the turn's own instructions, the pins and `history`. A cut leaves the share `fill` of the room."""
    history = without_marks(history[count_leading_instructions(history) :])
    later = [message for message in history if is_instruction(message)]
    own = [message for message in turn.messages if is_instruction(message)]
    leading = (
        [] if settings.format == ANTHROPIC else [message for message in own if without_marks(message) not in later]
    )
    given = [*((0, message) for message in leading), *((1, message) for message in later)]
    request = CallersParts(turn.fixed, given, turn.system, cache_control=turn.body.get("cache_control"))
    start = system_part(settings, request, (), describe_pins(pins), may_cut=False)
    room = settings.budget - start.tokens
    room = room if room >= LEAST_ROOM // 4 else LEAST_ROOM
    if (tokens := _size(history, settings, room)) > room:
        history = _cut(without_thinking(history), int(room * fill), settings)
        tokens = _size(history, settings, room)
    mark = next(reversed(marks_in([message for message in turn.messages if not message.is_instruction])), None)
    messages = marked(settings.format, start.messages + history, 0, request, lost=mark)
    return Fitted(messages, start.system, start.tokens + tokens, turn.lookups)


def without_thinking(messages: Sequence[Json]) -> list[Json]:
    """Claude's thinking is valid only after the very request that it was written under."""
    bare = (formatting.without_thinking(one) if one.get("role") == "assistant" else one for one in messages)
    return [one for one, old in zip(bare, messages, strict=True) if one == old or one.get("content") != []]


def _step_starts(messages: list[Json]) -> list[int]:
    """Where a list can be cut without parting a call from its reasoning or its result."""
    starts, was_reply = [], False
    for at, message in enumerate(messages):
        if not is_instruction(message):
            is_models = is_reply(message)
            if not was_reply if is_models else not parse(message).results:
                starts.append(at)
            was_reply = is_models
    return starts


def _cut(history: list[Json], room: int, settings: Settings) -> list[Json]:
    """Keep the opening, which holds the memory or the task, the newest prompt, and as many of the last steps as fit."""
    starts = [0, *filter(None, _step_starts(history))]
    steps = [history[start:end] for start, end in zip(starts, [*starts[1:], len(history)], strict=True)]
    prompts = [at for at, step in enumerate(steps) if step[0].get("role") == "user"]
    shares = {**dict.fromkeys(prompts[:1], _OPENING_SHARE), **dict.fromkeys(prompts[1:][-1:], _PROMPT_SHARE)}
    left = room - _NOTE_TOKENS
    kept = {at: _within(steps[at], int(left * share), settings) for at, share in shares.items() if at < len(steps) - 1}
    left -= sum(_size(step, settings, room) for step in kept.values())
    for at in range(len(steps) - 1, -1, -1):
        if at not in kept:
            is_newest = at == len(steps) - 1
            step = _within(steps[at], left if is_newest else room // 4, settings)
            if (left := left - _size(step, settings, room)) < 0 and not is_newest:
                break
            kept[at] = step
    return _joined(steps, kept, settings.format)


def _joined(steps: list[list[Json]], kept: dict[int, list[Json]], format: str) -> list[Json]:
    """The instructions among the steps that left still hold, so they move ahead of those that stay whole."""
    last_gone = max({*range(len(steps))} - {*kept}, default=-1)
    listed, moved = MessageList(format, []), list[Json]()
    for at, step in enumerate(steps):
        if at > last_gone:
            listed.add(kept[at])
            continue
        moved += filter(is_instruction, step)
        if at in kept:
            listed.add([message for message in kept[at] if not is_instruction(message)])
        elif at == 0 or at - 1 in kept:
            listed.add_data(_LEFT_OUT)
    place = 1 if format == ANTHROPIC else 0
    return listed.messages[:place] + moved + listed.messages[place:]


def _within(step: list[Json], room: int, settings: Settings) -> list[Json]:
    shown, most = step, room
    while _size(shown, settings, room) > room and most >= LEAST_MESSAGE // 2:
        shown = [
            one if _size([one], settings, most) <= most else shrink(one, most, "cut", settings.count, settings.format)
            for one in step
        ]
        most = most * 3 // 4
    return shown


def _size(messages: list[Json], settings: Settings, most: int) -> int:
    """Without the instructions. Counting stops once it has passed `most`."""
    total, count = 0, bounded(settings.count, most)
    for message in messages:
        total += 0 if is_instruction(message) else parse(message).tokens(count)
        if total > most:
            break
    return total
