"""Formats that look like plain messages and would be misread as those. They are refused by name."""

from typing import Any

from memstore.errors import InvalidInput

_HEADERS = {"session": "pi", "session_start": "Factory Droid", "session.start": "GitHub Copilot CLI"}
_BLOCKS = {
    **dict.fromkeys(("toolCall", "toolResult"), "pi"),
    **dict.fromkeys(("tool-call", "tool-result"), "the Vercel AI SDK"),
    **dict.fromkeys(("toolRequest", "toolResponse"), "goose"),
}
_CONTENT = {"content", "tool_calls", "function_call", "refusal", "tools"}


def refuse_foreign(record: Any) -> None:
    if isinstance(record, dict) and (name := _writer_of(record)):
        mend = "convert it to OpenAI or Anthropic messages"
        raise InvalidInput(f"it looks like a transcript of {name}, which memstore cannot read; {mend}")


def _writer_of(record: dict[str, Any]) -> str | None:
    kind, inner = str(record.get("type")), record.get("message")
    if "role" not in record:
        if kind in _HEADERS and record.keys() & {"cwd", "data"}:
            return _HEADERS[kind]
        if "source" in record and record.keys() & {"action", "observation"}:
            return "OpenHands"
        if kind in ("say", "ask") and kind in record:
            return "Cline's display (its api_conversation_history.json has the conversation)"
        if isinstance(inner, dict) and "type" in record and inner.keys() & {"role", "content", "parts"}:
            return "Qwen Code" if "parts" in inner else "another agent"
        return None
    if not record.keys() & _CONTENT:
        if isinstance(inner, dict):
            return "Cursor"
        if "parts" in record:
            return "the Gemini API or the Vercel AI SDK"
        return "another agent" if record.keys() & {"message", "text", "value"} else None
    for block in record["content"] if isinstance(record.get("content"), list) else ():
        if isinstance(block, dict) and "type" not in block and block.keys() & {"toolUse", "toolResult"}:
            return "Amazon Bedrock's Converse API"
        if isinstance(block, dict) and str(block.get("type")) in _BLOCKS:
            return _BLOCKS[block["type"]]
    return None
