"""OpenAI Responses items: reasoning, then what followed it, then the outputs."""

from collections.abc import Sequence

from memstore.context.formats.turn import Answer, Piece, Turn, split_media
from memstore.model.calls import Group
from memstore.model.dialect import own_form, result_text
from memstore.model.items import TEXT_OUTPUTS
from memstore.model.messages import RESPONSES, Json, Parsed

_MAY_LACK_ID = ("message", "function_call", "custom_tool_call", *TEXT_OUTPUTS)


def pieces(turn: Turn) -> list[Piece] | None:
    messages = list(turn.messages)
    while messages and messages[-1].message.only_reasons:
        messages.pop()  # the API refuses a reasoning item without the item that followed it
    originals = [Piece(said.position, item) for said in messages if (item := own_form(said.message, RESPONSES))]
    # An item with a server id needs its reasoning item, and the reverse. So all are replayed, or none.
    if len(originals) < len(messages):
        items = [Piece(said.position, item, True) for said in messages for item in _rebuilt(said.message)]
        return items + [_text_output("function_call_output", answer) for answer in turn.answers]
    for answer in turn.answers:
        call, original = answer.caller.message.original or {}, own_form(answer.result, RESPONSES)
        if f"{call['type']}_output" in TEXT_OUTPUTS:
            if not (answer.is_missing and call.get("async")):  # only such a call may wait for its output
                originals.append(_text_output(f"{call['type']}_output", answer))
        elif original and original["type"] not in TEXT_OUTPUTS:
            originals.append(Piece(answer.position, original))
        else:
            return None  # its output has a shape of its own, which cannot be made up
    return originals


def join(pieces: Sequence[Piece], turn: Turn) -> list[Json]:
    return [piece.message for piece in pieces]


def item_ids(group: Group) -> list[str]:
    """The output of a local shell is left out, since its id is that of its call."""
    items = [event.parsed.original or {} for event in group.every_event]
    return [str(item["id"]) for item in items if item.get("id") and item.get("type") != "local_shell_call_output"]


def without_ids(pieces: Sequence[Piece]) -> list[Piece] | None:
    """For a turn that repeats an item's id, which the API refuses. None if one of its items must have an id."""
    kept = [piece for piece in pieces if piece.message.get("type") != "reasoning"]
    if any(piece.message.get("type", "message") not in _MAY_LACK_ID for piece in kept):
        return None
    return [Piece(at, {key: item[key] for key in item if key != "id"}, True) for at, item, _ in kept]


def without_spent_triggers(items: list[Json]) -> list[Json]:
    """The API takes a request to compact only as the last item."""
    return [item for item in items[:-1] if item.get("type") != "compaction_trigger"] + items[-1:]


def _text_output(kind: str, answer: Answer) -> Piece:
    original = own_form(answer.result, RESPONSES)
    if original and original["type"] == kind:
        return Piece(answer.position, original)
    return Piece(answer.position, {"type": kind, "call_id": answer.call.id, "output": result_text(answer.result)}, True)


def _rebuilt(message: Parsed) -> list[Json]:
    text, urls = split_media(message)
    items: list[Json] = []
    if urls:
        images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
        items.append({"role": "user", "content": [{"type": "input_text", "text": text}, *images] if text else images})
    elif text or not (message.calls or message.reasoning):
        items.append({"role": message.role, "content": text})
    for call in message.calls:
        items.append(
            {"type": "function_call", "call_id": call.id, "name": call.tool or "tool", "arguments": call.arguments}
        )
    return items
