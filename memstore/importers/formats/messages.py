"""Plain messages, each bare or wrapped with the options of `log`, and the fields that other formats share with them."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

from memstore.errors import InvalidInput
from memstore.importers.items import Format, Items, Run, Said, Skipped
from memstore.model.messages import Json, is_message, parse
from memstore.model.times import read_time

_WRAPPER = {"message", "ts", "timestamp", "key", "meta", "is_error"}

_HEADERS = {"session": "pi", "session_start": "Factory Droid", "session.start": "GitHub Copilot CLI"}
_BLOCKS = {
    **dict.fromkeys(("toolCall", "toolResult"), "pi"),
    **dict.fromkeys(("tool-call", "tool-result"), "the Vercel AI SDK"),
    **dict.fromkeys(("toolRequest", "toolResponse"), "goose"),
}
_CONTENT = {"content", "tool_calls", "function_call", "refusal", "tools"}


def recognises(record: Any) -> bool:
    """Much JSON has a `type`, so only those of the Responses API count."""
    if not isinstance(record, dict):
        return False
    if _is_wrapped(record):
        return recognises(record["message"]) or (is_message(record["message"]) and record.keys() <= _WRAPPER)
    return "role" in record or str(record.get("type")).endswith(("reasoning", "compaction", "_call", "_call_output"))


def read(records: Iterator[Any]) -> Items:
    for record in records:
        fields = record if _is_wrapped(record) else {"message": record}
        get, message = fields.get, with_plain_role(fields["message"])
        refuse_foreign(message)
        ts = get("ts", get("timestamp"))
        if ts is None and isinstance(message, dict):
            ts = time_of(message)
        yield Said(Run(), message, ts, get("key"), is_error=get("is_error"), meta=get("meta"))
        yield from if_unknown(message)
        for name in sorted(fields.keys() - _WRAPPER):
            yield Skipped(f"the unknown field {name!r:.40} beside a message")


def if_unknown(message: Any) -> Iterator[Skipped]:
    role = message.get("role") if isinstance(message, dict) else None
    if isinstance(role, str) and role != "observation" and parse({"role": role}).role == "observation":
        yield Skipped(f"the unknown role {role!r:.40}, whose messages are logged as observations")
    elif isinstance(message, dict) and role is None and parse(message).role == "observation":
        yield Skipped(f"the unknown type {message['type']!r:.40}, whose records are logged as observations")


def _is_wrapped(record: Any) -> bool:
    return isinstance(record, dict) and "message" in record and not is_message(record)


def with_plain_role(message: Any) -> Any:
    if isinstance(message, dict) and isinstance(message.get("role"), str):
        return {**message, "role": message["role"].strip().lower()}
    return message


def time_of(record: Json) -> Any:
    """The record's own time, if it has one that can be read."""
    ts = record.get("ts", record.get("timestamp"))
    try:
        read_time(ts, UTC)
    except InvalidInput:
        return None
    return ts


# Formats that look like plain messages and would be misread as those. They are refused by name.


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


FORMAT = Format("messages as JSON Lines or a JSON list", recognises, read)
