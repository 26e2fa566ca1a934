"""Plain text. With no roles to keep speakers apart, every logged text is quoted."""

from memstore.context.formats.turn import Turn, data_message, result_text, with_media_note
from memstore.model.messages import Json
from memstore.model.text import one_line, quoted


def write(turn: Turn) -> list[Json]:
    lines = []
    result_labels = iter(turn.labels[len(turn.messages) :])
    for label, (message, pairs) in zip(turn.labels, turn.answered(), strict=False):
        speaker = f"{message.role} {one_line(message.name, 60)}" if message.name else message.role
        start = f"[{label} {turn.when}]" if message.role == "user" else f"[{label}]"
        if (text := with_media_note(message.content, len(message.media))) or not (pairs or message.reasoning):
            lines.append(f"{start} {speaker}:{quoted(text)}")
        for call, result in pairs:
            lines.append(f"{start} {speaker} calls {one_line(call.tool, 60)}:{quoted(call.arguments)}")
            lines.append(f"[{next(result_labels)}] result:{quoted(result_text(result))}")
    return [data_message("\n".join(lines))] if lines else []
