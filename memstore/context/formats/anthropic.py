"""Anthropic messages: the calls of a turn in one message, and all their results in the next."""

from collections.abc import Sequence

from memstore.context.formats.joining import parts_of
from memstore.context.formats.turn import Answer, Piece, Said, Turn, data_message, split_media
from memstore.model.dialect import OPENING, AnthropicDialect, as_object, own_form, result_text
from memstore.model.messages import ANTHROPIC, Json, Parsed, Result
from memstore.model.parsed import COMPACTION
from memstore.model.records import Event


def pieces(turn: Turn) -> list[Piece]:
    messages = [said for said in turn.messages if not said.message.only_reasons or ANTHROPIC in said.message.valid_for]
    while messages and messages[-1].message.only_reasons:
        messages.pop()
    return [*map(_message, messages), *map(_result, turn.answers)]


def later_results(event: Event, results: Sequence[Result]) -> list[Piece] | None:
    """A message with more results of calls that are still running, less those that answer the turn before it."""
    if (original := own_form(event.parsed, ANTHROPIC)) is None:
        return None
    answers = [result.original for result in event.results if result not in results]
    return [Piece(event.position, original | {"content": [one for one in original["content"] if one not in answers]})]


def join(pieces: Sequence[Piece], turn: Turn) -> list[Json]:
    messages: list[Json] = []
    for _, message, _ in pieces:
        if messages and messages[-1]["role"] == message["role"]:
            first = messages.pop()
            message = first | message | {"content": _blocks(first["content"]) + _blocks(message["content"])}
        messages.append(message)
    return messages


def opened(messages: list[Json]) -> list[Json]:
    return messages if messages and messages[0]["role"] != "assistant" else [data_message(OPENING), *messages]


def _blocks(content: str | list[Json]) -> list[Json]:
    return parts_of(content, ANTHROPIC)


def _message(said: Said) -> Piece:
    original = own_form(said.message, ANTHROPIC)
    if not original:
        return Piece(said.position, {"role": said.message.role, "content": _rebuilt(said.message)}, True)
    content = original["content"]
    if isinstance(content, list):  # its results have gone with their calls
        content = [block for block in content if block["type"] != "tool_result"]
    taken = _taken(content) or "[empty]"
    return Piece(said.position, original | {"content": taken}, taken != content)


def _taken(content: str | list[Json]) -> str | list[Json]:
    """Without blank text, which the API can write and does not take back."""
    if isinstance(content, str):
        return content if content.strip() else ""
    blocks = (_blocks(COMPACTION)[0] if block["type"] == "compaction" else block for block in content)
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _rebuilt(message: Parsed) -> list[Json]:
    text, urls = split_media(message)
    blocks = (_blocks(text) if text.strip() else []) + [AnthropicDialect().image_in_result(url) for url in urls]
    for call in message.calls:
        given = as_object(call.arguments)
        blocks.append({"type": "tool_use", "id": call.id, "name": call.tool or "tool", "input": given})
    return blocks or _blocks("[empty]")


def _result(answer: Answer) -> Piece:
    result, original = answer.result, own_form(answer.result, ANTHROPIC)
    if original:
        block = (
            original | {"content": _taken(given)} if isinstance(given := original.get("content"), list) else original
        )
        envelope = answer.envelope if answer.envelope.keys().isdisjoint(("name", "id", "type")) else {}
        return Piece(answer.position, envelope | {"role": "user", "content": [block]}, block != original)
    block = {"type": "tool_result", "tool_use_id": answer.call.id, "content": result_text(result)}
    flag = {"is_error": True} if result.is_error and result.text else {}
    return Piece(answer.position, {"role": "user", "content": [{**block, **flag}]}, True)
