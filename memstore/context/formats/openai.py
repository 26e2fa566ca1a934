"""OpenAI chat messages, where each message's calls are followed at once by their results, and those as plain text."""

from collections.abc import Sequence

from memstore.context.formats.turn import Answer, Piece, Turn, data_message, split_media
from memstore.model.dialect import own_form, result_text, with_media_note
from memstore.model.messages import OPENAI, Call, Json, Parsed
from memstore.model.text import one_line, quoted


def pieces(turn: Turn) -> list[Piece]:
    written: list[Piece] = []
    waiting: list[Answer] = []
    for said in turn.messages:
        original = own_form(said.message, OPENAI)
        if said.message.only_reasons:
            continue
        # Other providers give one reply as several items, and here they are one message.
        if original or (written and not written[-1].is_changed):
            written, waiting = written + [_result(answer) for answer in waiting], []
        written.append(Piece(said.position, original or _rebuilt(said.message), not original))
        waiting += [answer for answer in turn.answers if answer.caller is said]
    return written + [_result(answer) for answer in waiting]


def join(pieces: Sequence[Piece], turn: Turn) -> list[Json]:
    messages: list[Json] = []
    for piece in pieces:
        message = piece.message
        if messages and piece.is_changed and messages[-1]["role"] == message["role"] == "assistant":
            first = messages.pop()
            calls = [*first.get("tool_calls", ()), *message.get("tool_calls", ())]
            content = first.get("content") or ""
            if isinstance(content, list):
                content = content + [{"type": "text", "text": text} for text in [message["content"]] if text]
            else:
                content = "\n".join(filter(None, [content, message["content"]]))
            message = first | {"content": content} | ({"tool_calls": calls} if calls else {})
        messages.append(message)
    return messages


def _result(answer: Answer) -> Piece:
    caller, original = own_form(answer.caller.message, OPENAI), own_form(answer.result, OPENAI)
    if caller and not caller.get("tool_calls"):  # the legacy `function_call`
        message = {"role": "function", "name": answer.call.tool}
    else:
        message = {"role": "tool", "tool_call_id": answer.call.id}
    if original and original["role"] == message["role"]:
        return Piece(answer.position, original)
    return Piece(answer.position, message | {"content": result_text(answer.result)}, True)


def _rebuilt(message: Parsed) -> Json:
    text, urls = split_media(message)
    rebuilt: Json = {"role": message.role, "content": text}
    if urls:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        rebuilt["content"] = [{"type": "text", "text": text}, *images] if text else images
    return rebuilt | {"tool_calls": [*map(as_call, message.calls)]} if message.calls else rebuilt


def as_call(call: Call) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.tool or "tool", "arguments": call.arguments}}


def text_pieces(turn: Turn) -> list[Piece]:
    """Chat messages with no attachment and no reasoning."""
    written = []
    for position, message in turn.messages:
        content, calls = with_media_note(message.content, len(message.media)), [*map(as_call, message.calls)]
        if content or calls or not message.reasoning:
            plain = {"role": message.role, "name": message.name, "content": content, "tool_calls": calls}
            written.append(Piece(position, plain, True))
    for answer in turn.answers:
        result = {"role": "tool", "tool_call_id": answer.call.id, "content": result_text(answer.result)}
        written.append(Piece(answer.position, result, True))
    return written


def join_as_text(pieces: Sequence[Piece], turn: Turn) -> list[Json]:
    """With no roles to keep speakers apart, every logged text is quoted."""
    lines, results = [], {piece.message.get("tool_call_id"): piece for piece in pieces}
    for position, message, _ in pieces:
        if (role := message["role"]) == "tool":
            continue
        speaker = f"{role} {one_line(message['name'], 60)}" if message["name"] else role
        start = f"[e{position} {turn.when}]" if role == "user" else f"[e{position}]"
        if message["content"] or not message["tool_calls"]:
            lines.append(f"{start} {speaker}:{quoted(message['content'])}")
        for call in message["tool_calls"]:
            function, result = call["function"], results[call["id"]]
            lines.append(f"{start} {speaker} calls {one_line(function['name'], 60)}:{quoted(function['arguments'])}")
            lines.append(f"[e{result.position}] result:{quoted(result.message['content'])}")
    return [data_message("\n".join(lines))] if lines else []
