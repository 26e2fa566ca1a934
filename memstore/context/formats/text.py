"""Plain text. With no roles to keep speakers apart, every logged text is quoted."""

from collections.abc import Sequence

from memstore.context.formats.openai import as_call
from memstore.context.formats.turn import Piece, Turn, data_message
from memstore.model.dialect import result_text, with_media_note
from memstore.model.messages import Json
from memstore.model.text import one_line, quoted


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
