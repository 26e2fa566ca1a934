"""OpenAI chat messages: each call is followed at once by its result."""

from memstore.context.formats.turn import Turn, result_text, split_media
from memstore.model.messages import OPENAI, Json, Parsed


def write(turn: Turn) -> list[Json]:
    written = []
    for message, pairs in turn.answered():
        if not message.only_reasons:
            written.append(message.original if message.original and OPENAI in message.valid_for else _rebuild(message))
        for call, result in pairs:
            rebuilt = {"role": "tool", "tool_call_id": call.id, "content": result_text(result)}
            written.append(result.original if result.original and OPENAI in result.valid_for else rebuilt)
    return written


def _rebuild(message: Parsed) -> Json:
    text, urls = split_media(message)
    rebuilt: Json = {"role": message.role, "content": text}
    if urls:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        rebuilt["content"] = [{"type": "text", "text": text}, *images] if text else images
    if message.calls:
        rebuilt["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.tool or "tool", "arguments": call.arguments}}
            for call in message.calls
        ]
    return rebuilt
