"""The trusted start of a context: the session's system message, and the pins."""

from collections.abc import Collection

from memstore.context.settings import LEAST_MESSAGE, LEAST_ROOM, Settings, round_budget
from memstore.errors import BudgetTooSmall
from memstore.model.messages import MESSAGE_FRAMING
from memstore.model.records import Event, Note
from memstore.model.text import extract

_SLACK = 16  # framing, and the opening message that one format needs


def describe_pins(pins: Collection[Note]) -> str:
    lines = [
        f"- {pin.kind} ({pin.ref}): {pin.text}" + (f"\n  Reason: {pin.reason}" if pin.reason else "") for pin in pins
    ]
    return "\n".join(["Pinned, and in force until the operator unpins them:", *lines]) if lines else ""


def join_system(message: str, pins: Collection[Note]) -> str:
    return "\n\n".join(filter(None, [message, describe_pins(pins)]))


def fit_system(event: Event | None, pins: Collection[Note], settings: Settings) -> tuple[str, int]:
    """The system message, cut if need be, and the room that it and the pins leave."""
    count, text = settings.count, event.parsed.content if event else ""
    needed = count(describe_pins(pins)) + _SLACK + LEAST_ROOM + (LEAST_MESSAGE if text else 0)
    if settings.budget < needed:
        raise BudgetTooSmall(settings.budget, round_budget(needed, up=True))
    if event and text:
        spare = settings.budget + settings.reserved - needed
        text = extract(text, LEAST_MESSAGE + min(spare, (spare + LEAST_ROOM) * 6 // 10), event.ref, count)
    return text, settings.budget - count(join_system(text, pins)) - _SLACK + MESSAGE_FRAMING
