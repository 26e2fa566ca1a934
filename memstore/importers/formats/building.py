"""Building messages that a provider takes, for the agents whose own form none does."""

from memstore.importers.items import Items, Said, Skipped
from memstore.model.messages import Json

_NOT_IMPORTED = "[An attachment was not imported: "


def says(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def calls(call_id: str, tool: str, arguments: object) -> Json:
    return {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments or {}}],
    }


def answers(call_id: str, output: object) -> Json:
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": output}]}


def answers_with(call_id: str, blocks: list[Json]) -> Json:
    """A result, as one text unless it has attachments."""
    blocks = [block for block in blocks if block.get("text") != ""]
    is_text = all(block["type"] == "text" for block in blocks)
    return answers(call_id, "\n".join(block["text"] for block in blocks) if is_text else blocks)


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def media_block(media_type: str, data: str) -> Json:
    """An image or a PDF, from base64. No provider but its own takes any other kind, so that is only named."""
    is_image = media_type.startswith("image/")
    if not (is_image or media_type == "application/pdf"):
        return text_block(f"{_NOT_IMPORTED}{media_type}]")
    kind = "image" if is_image else "document"
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def with_omissions(items: Items) -> Items:
    """The items, and a report of each attachment that `media_block` only named."""
    for item in items:
        yield item
        if isinstance(item, Said) and _NOT_IMPORTED in str(item.message):
            yield Skipped("attachments that are neither an image nor a PDF")
