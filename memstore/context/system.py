"""The trusted start of a context: the caller's own instructions and tools, the logged instructions, and the pins."""

import copy
import functools
import json
import logging
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from memstore.context.active_notes import ActiveNotes
from memstore.context.formats import TEXT
from memstore.context.formats.joining import with_text
from memstore.context.request import CallersParts
from memstore.context.settings import LEAST_MESSAGE, LEAST_ROOM, Settings, round_budget
from memstore.context.shrink import bounded, shrink, water_level
from memstore.errors import BudgetTooSmall
from memstore.model.dialect import own_form, with_media_note
from memstore.model.messages import DIALECTS, MESSAGE_FRAMING, OPENAI, SHAPED, Json, parse
from memstore.model.records import Event, Note
from memstore.model.text import extract
from memstore.model.tokens import Tokenizer
from memstore.storage.reader import Reader

_SLACK = 16  # framing, and the opening message that one format needs
_LEAST_EXTRACT = 12
_MOST_TOGETHER = 32
_LEAST_IN_COMMON = 0.5  # of the older message's words


@dataclass(frozen=True)
class SystemPart:
    messages: list[Json]  # those that lead the list
    system: str | list[Json] | None  # beside the list
    later: list[tuple[int, Json]]  # instructions that follow the event at a position
    text: str
    tokens: int  # of all these, and of the tools
    cut: tuple[int, ...]  # the logged instructions that are there in part
    has_pins: bool


def describe_pins(pins: Collection[Note]) -> str:
    lines = [
        f"- {pin.kind} ({pin.ref}): {pin.text}" + (f"\n  Reason: {pin.reason}" if pin.reason else "") for pin in pins
    ]
    return "\n".join(["Pinned, and in force until the operator unpins them:", *lines]) if lines else ""


def system_part(
    settings: Settings, request: CallersParts, logged: Sequence[Event], pins: str, may_cut: bool
) -> SystemPart:
    """With `may_cut`, the logged instructions leave room for the rest, or `BudgetTooSmall` is raised.

    `pins` is from `describe_pins`.
    """
    kind, given = settings.format, request.instructions or ()
    logged = logged if request.sends_logged and settings.is_named else ()
    messages = [item for position, item in given if not position]
    later = [(position, item) for position, item in given if position]
    later += [(event.position, copy.deepcopy(item)) for event in logged if (item := _in_place(event, kind))]
    hoisted = [*{event.message_json: event for event in logged if _is_hoisted(event)}.values()]
    system = request.system
    is_beside = kind == TEXT or DIALECTS[kind].system == "beside it" or bool(system)
    shown = whole = [_message(event, TEXT if is_beside else kind) for event in hoisted]
    if may_cut:
        taken = _tokens(settings, request.tools, system, [*messages, *(item for _, item in later)])
        shown = _shortened(hoisted, whole, settings, taken + settings.count(pins))
    cut = tuple(event.position for event, *forms in zip(hoisted, whole, shown, strict=True) if forms[0] != forms[1])

    if is_beside:
        if added := _joined([*(message["content"] for message in shown), pins]):
            form = kind if kind in SHAPED else OPENAI
            system = with_text({"content": system}, added, form)["content"] if system else added
    else:
        messages += copy.deepcopy(shown)
        # Many chat templates take only one system message.
        can_join = messages and "content" in messages[-1] and (kind == OPENAI or hoisted)
        if pins and can_join:
            messages[-1] = with_text(messages[-1], pins, kind)
        elif pins:
            messages.append({"role": "system", "content": pins})
    text = _joined([parse(item).content for item in [*_as_messages(system), *messages]])
    tokens = _tokens(settings, request.tools, system, [*messages, *(item for _, item in later)])
    return SystemPart(messages, system, later, text, tokens, cut, bool(pins))


def room_after(part: SystemPart, settings: Settings) -> int:
    return settings.budget - part.tokens - _SLACK + MESSAGE_FRAMING


def _is_hoisted(event: Event) -> bool:
    return bool(event.parsed.content or event.parsed.media) and not event.parsed.stays_in_place


def _in_place(event: Event, format: str) -> Json | None:
    return own_form(event.parsed, format) if event.parsed.stays_in_place else None


def _message(event: Event, format: str) -> Json:
    parsed = event.parsed
    text = with_media_note(parsed.content, len(parsed.media))
    return own_form(parsed, format) or {"role": parsed.instructs, "content": text}


def _shortened(events: Sequence[Event], messages: list[Json], settings: Settings, taken: int) -> list[Json]:
    """The events' messages, cut evenly if they would take too much of what is left."""
    least = max(LEAST_MESSAGE, _LEAST_EXTRACT * len(events)) if events else 0
    framing = (MESSAGE_FRAMING + 1) * len(events)
    needed = taken + _SLACK + LEAST_ROOM + least + max(0, framing - MESSAGE_FRAMING - 1)
    if settings.budget < needed:
        raise BudgetTooSmall(settings.budget, round_budget(needed, up=True))
    spare = settings.budget + settings.reserved - needed
    room = least + min(spare, (spare + LEAST_ROOM) * 6 // 10)
    sizes = [parse(message).tokens(bounded(settings.count, room)) - MESSAGE_FRAMING for message in messages]
    level = water_level(sizes, room)
    return [
        message if size <= level else _cut(json.dumps(message), level, event.ref, settings.count, settings.format)
        for event, message, size in zip(events, messages, sizes, strict=True)
    ]


@functools.lru_cache(maxsize=16)  # every context cuts the same instructions again
def _cut(message_json: str, most: int, ref: str, count: Tokenizer, format: str) -> Json:
    """In place, unless the fields beside the text leave no room."""
    message = json.loads(message_json)
    cut = shrink(message, most + MESSAGE_FRAMING, ref, count, format)
    if parse(cut).tokens(count) <= most + MESSAGE_FRAMING:
        return cut
    return {"role": message["role"], "content": extract(parse(message).content, most, ref, count)}


def _tokens(settings: Settings, tools: Sequence[Json], system: str | list[Json] | None, items: list[Json]) -> int:
    count = settings.count
    tokens = sum(count(json.dumps(tool, ensure_ascii=False)) + 2 for tool in _in_the_prompt(tools))
    return tokens + sum(parse(item).tokens(count) for item in [*_as_messages(system), *items])


def _in_the_prompt(tools: Sequence[Json]) -> list[Json]:
    """A deferred tool is outside it until the model finds it. A namespace holds tools of its own."""
    shown = [tool for tool in tools if not (isinstance(tool, dict) and tool.get("defer_loading") is True)]
    return [tool | {"tools": _in_the_prompt(tool["tools"])} if _is_namespace(tool) else tool for tool in shown]


def _is_namespace(tool: object) -> bool:
    return isinstance(tool, dict) and tool.get("type") == "namespace" and isinstance(tool.get("tools"), list)


def _as_messages(system: str | list[Json] | None) -> list[Json]:
    return [{"role": "system", "content": system}] if system else []


def _joined(texts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, texts))


def standing_after(earlier: Sequence[Event], events: Iterable[Event]) -> list[Event]:
    """The instructions that stand once `events` have followed the `earlier` ones.

    A message replaces the earlier ones of its kind, unless they were logged together with it.
    """
    found = list(earlier)
    for event in events:
        if event.role == "system":
            first, numbers = event.number, {one.number for one in found}
            while first - 1 in numbers and event.number - first < _MOST_TOGETHER - 1:
                first -= 1
            found = [one for one in found if one.parsed.instructs != event.parsed.instructs or one.number >= first]
            found.append(event)
    return found


def read_standing(reader: Reader, session: str, active: ActiveNotes, latest: Iterable[int]) -> list[Event]:
    """The same, given the position of the latest instruction of each kind."""
    found: dict[int, Event] = {}
    for position in latest:
        for event in reversed(reader.last_events(session, 0, position, _MOST_TOGETHER)):
            if event.role != "system":
                break
            found[event.position] = event
    return standing_after((), active.keep(found[position] for position in sorted(found)))


def warn_of_losses(before: Sequence[Event], events: Iterable[Event]) -> None:
    """Say so if one of `events` replaces a message that it does not look like a new version of."""
    replaced: list[Event] = []
    for event in events:
        after = standing_after(before, [event])
        replaced += [old for old in before if old not in after and not old.parsed.stays_in_place]
        before = after
    kept = _words(" ".join(event.parsed.content for event in before)) if replaced else set()
    for old in replaced:
        if len((words := _words(old.parsed.content)) & kept) < _LEAST_IN_COMMON * len(words):
            logging.getLogger("memstore").warning(
                "the %s message %s of the session %r is no longer sent: a later one, with little in common,"
                " replaced it. To keep both, log them one after the other, or pin one.",
                *(old.parsed.instructs, old.ref, old.session),
            )


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
