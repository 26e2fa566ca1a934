"""OpenAI Responses items: reasoning, then what followed it, then the outputs."""

from memstore.context.formats.turn import Turn, result_text, split_media
from memstore.model.messages import RESPONSES, Call, Json, Parsed, Result

_TEXT_OUTPUT = ("function_call", "custom_tool_call")


def write(turn: Turn) -> list[Json]:
    messages = list(turn.answered())
    while messages and messages[-1][0].only_reasons:
        messages.pop()  # the API refuses a reasoning item without the item that followed it
    # An item with a server id needs its reasoning item, and the reverse. So all are replayed, or none.
    if not all(_can_replay(message, pairs) for message, pairs in messages):
        items = [item for message, _ in messages for item in _rebuild(message)]
        return items + [_output("function_call", call, result) for _, pairs in messages for call, result in pairs]
    originals = [(message.original or {}, pairs) for message, pairs in messages]
    outputs = [_output(item["type"], call, result) for item, pairs in originals for call, result in pairs]
    return [item for item, _ in originals] + outputs


def _can_replay(message: Parsed, pairs: list[tuple[Call, Result]]) -> bool:
    kind = (message.original or {}).get("type")
    return RESPONSES in message.valid_for and all(kind in _TEXT_OUTPUT or _is_output_of(kind, r) for _, r in pairs)


def _is_output_of(kind: str | None, result: Result) -> bool:
    if result.original is None or result.original.get("type") != f"{kind}_output":
        return False
    return RESPONSES in result.valid_for or kind not in _TEXT_OUTPUT


def _output(kind: str, call: Call, result: Result) -> Json:
    if result.original and _is_output_of(kind, result):
        return result.original
    return {"type": f"{kind}_output", "call_id": call.id, "output": result_text(result)}


def _rebuild(message: Parsed) -> list[Json]:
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
