"""The only reader of provider dicts: any logged message becomes a `Parsed`.

Reading never fails. What is not known is kept in `original`, to go back to its own provider untouched. A message
of a shape that no provider takes is read as far as it can be, and is rebuilt for a context.
"""

from typing import Any

from memstore.model.cache_marks import without_own_mark
from memstore.model.content import Content, Unread, read_result
from memstore.model.dialect import AnthropicDialect, Dialect, ResponsesDialect, ShapedDialect, TextDialect
from memstore.model.gemini import GEMINI, GeminiDialect
from memstore.model.items import is_reference, parse_item
from memstore.model.parsed import (
    ANTHROPIC,
    MESSAGE_FRAMING,
    OPENAI,
    RESPONSES,
    Call,
    Json,
    Media,
    Parsed,
    Result,
    as_text,
)

__all__ = [
    "ANTHROPIC",
    "DIALECTS",
    "GEMINI",
    "MESSAGE_FRAMING",
    "OPENAI",
    "RESPONSES",
    "SHAPED",
    "Call",
    "Json",
    "Media",
    "Parsed",
    "Result",
    "is_claudes",
    "is_instruction",
    "is_message",
    "parse",
    "shape_of",
]

DIALECTS = {
    OPENAI: Dialect(),
    RESPONSES: ResponsesDialect(),
    ANTHROPIC: AnthropicDialect(),
    GEMINI: GeminiDialect(),
    "text": TextDialect(),
}
SHAPED = {name: dialect for name, dialect in DIALECTS.items() if isinstance(dialect, ShapedDialect)}

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function")
_NONE: frozenset[str] = frozenset()
_READ_FIELDS = frozenset(
    {"role", "content", "name", "type", "id", "status", "phase", "refusal", "tool_calls", "function_call", "audio"}
)
# These only keep a field from the other providers. One that is on no list goes to whichever the rest of it suits.
_OWN_FIELDS = {
    OPENAI: frozenset(
        {"name", "tool_calls", "function_call", "refusal", "annotations", "audio", "images", "extra_content"}
        | {"reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "provider_specific_fields"}
        | {"ts", "timestamp", "created_at", "metadata"}
    ),
    RESPONSES: frozenset({"type", "status", "phase"}),
    ANTHROPIC: frozenset({"clear_at", "output_config"}),
}


def shape_of(message: Json) -> ShapedDialect | None:
    """The dialect of a message that has a shape of its own."""
    for dialect in SHAPED.values() if message.get("content") is None else ():
        if dialect.owns(message):
            return dialect
    return None


def is_message(value: object) -> bool:
    if isinstance(value, dict):
        is_named = isinstance(value.get("role"), str) or isinstance(value.get("type"), str)
        return is_named or is_reference(value) or shape_of(value) is not None
    return isinstance(value, str)


def is_langchains(message: Json) -> bool:
    return message.get("type") in _LANGCHAIN_TYPES and "content" in message


def is_instruction(item: Json) -> bool:
    """Whether it is a system, developer or tool-list item."""
    return item.get("role") in ("system", "developer") or item.get("type") == "additional_tools"


def is_claudes(detail: Any) -> bool:
    """Whether an entry of OpenRouter's `reasoning_details` is Claude's thinking."""
    return isinstance(detail, dict) and str(detail.get("format")).startswith("anthropic")


def parse(message: Any) -> Parsed:
    if not isinstance(message, dict):
        return Parsed("observation", as_text(message))
    if dialect := shape_of(message):
        return dialect.parse(message)
    role, kind = message.get("role"), message.get("type")
    if isinstance(role, str):
        is_item = isinstance(kind, str) and kind != "message" and message.keys().isdisjoint(("content", "message"))
        return parse_item(message) if is_item and (role in _ROLES or "tools" in message) else _parse_message(message)
    if is_langchains(message):
        kept = {key: message[key] for key in ("content", "tool_calls", "tool_call_id") if message.get(key) is not None}
        return _parse_message({"role": _ROLES[message["type"]], **kept})
    if isinstance(kind, str) or is_reference(message):
        return parse_item(message)
    # An earlier release stored some objects without their role.
    return Parsed("observation", Content(message.get("content") or message, Unread()).text)


def _parse_message(message: Json) -> Parsed:
    given = message["role"].strip().lower()
    role, unread = _ROLES.get(given, "observation"), Unread()
    sent = _as_sent(message)
    if role == "tool":
        return _parse_tool_message(sent, unread)
    content = Content(_content_of(sent), unread)
    # Logged instructions keep their cache marks, but Anthropic refuses one on a passing reminder.
    if isinstance(content.sent, list) and (role != "system" or "clear_at" in sent):
        sent = sent | {"content": content.sent}
    valid_for = _providers(sent, content) if message["role"] in (role, "developer") else _NONE
    if _has_more(sent):
        unread.add(sent, _READ_FIELDS)
        unread.add_id(as_text(sent.get("id")))
        _read_chat_extras(sent, content, unread)
        sent, is_sound = _read_chat_calls(sent, content.calls, unread)
        valid_for = valid_for if is_sound else _NONE
    if sent.get("content") is None and not (content.calls or content.text or sent.get("audio")):
        valid_for &= {ANTHROPIC} if sent.get("output_config") else _NONE
    if role != "assistant" and (content.calls or content.thinking):
        content.texts += [f"{call.tool} {call.arguments}" for call in content.calls]
        content.calls, content.thinking, valid_for = [], [], _NONE
    if role != "user" and content.results:
        content.texts += [result.text for result in content.results]
        content.results, valid_for = [], _NONE
    if content.results and not (content.text or content.media):
        role = "tool"
    name, details = sent.get("name"), sent.get("reasoning_details")
    is_signed = content.thinking or sent.get("thinking_blocks")
    return Parsed(
        role,
        content.text,
        tuple(content.calls),
        tuple(content.results),
        tuple(content.media),
        name if isinstance(name, str) else None,
        tuple(content.thinking),
        unread.text,
        unread.hidden_tokens,
        sent,
        valid_for,
        tuple(content.texts),
        _instruction_kind(given, sent) if role == "system" else "",
        bool(is_signed or (isinstance(details, list) and any(map(is_claudes, details)))),
        tuple(content.opens),
        tuple(content.needs),
    )


def _has_more(message: Json) -> bool:
    """Most messages are a role and a content, and are spared the search for other fields."""
    return len(message) > 2 or "content" not in message


def _as_sent(message: Json) -> Json:
    """Without what a provider gives out and does not take back."""
    if not _has_more(message):
        return message
    if "stop_reason" in message or (message.get("type") == "message" and "usage" in message):
        return {"role": message["role"], "content": message.get("content")}  # a whole response of Anthropic's
    dropped = ("created_by", "parsed", *(() if message.get("tool_calls") != [] else ["tool_calls"]))
    return {key: value for key, value in without_own_mark(message).items() if key not in dropped}


def _content_of(message: Json) -> Any:
    """Some libraries keep it in `parts`, and some logs in `message`. Failing that, it is all that is not understood."""
    if message.get("content") is not None:
        return message["content"]
    match message:
        case {"parts": found} | {"message": {"content": found}} | {"message": found} | {"text": found} if found:
            return found
    known = _READ_FIELDS.union(*_OWN_FIELDS.values())
    has_calls = message.get("tool_calls") or message.get("function_call")
    return None if has_calls else {key: value for key, value in message.items() if key not in known and value} or None


def _providers(message: Json, content: Content) -> frozenset[str]:
    valid_for = content.valid_for
    if message.get("content") is None and content.sent is not None:
        return _NONE
    for provider, fields in _OWN_FIELDS.items() if _has_more(message) else ():
        if not fields.isdisjoint(message):
            valid_for &= {provider}
    return valid_for & {OPENAI} if "id" in message and valid_for != {RESPONSES} else valid_for


def _instruction_kind(role: str, message: Json) -> str:
    """Anthropic's system messages that change tools or settings, or that last for a turn, belong where they stand."""
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    changes_tools = any(isinstance(block, dict) and "tool" in block for block in blocks)
    if changes_tools or message.get("output_config"):
        return "settings"
    return "reminder" if "clear_at" in message else role


def _parse_tool_message(message: Json, unread: Unread) -> Parsed:
    unread.add(message, ("role", "content", "tool_call_id"))
    call_id = message.get("tool_call_id", message.get("name"))
    if message["role"] != "function":
        message = message | {"role": "tool", "tool_call_id": as_text(call_id)}
    result = read_result(message, call_id, "content", OPENAI, unread)
    if message.get("content") is None:
        text = Content(_content_of({k: v for k, v in message.items() if k != "tool_call_id"}), Unread()).text
        is_legacy = message["role"] == "function"
        result = Result(result.id, text, None, (), message, frozenset({OPENAI}) if is_legacy else _NONE)
    return Parsed("tool", results=(result,), unread=unread.text, hidden_tokens=unread.hidden_tokens)


def _read_chat_extras(message: Json, content: Content, unread: Unread) -> None:
    said = [message.get("refusal")]
    if isinstance(audio := message.get("audio"), dict):
        said.append(audio.get("transcript"))
        unread.add(audio, ("transcript",))
    if texts := [as_text(text) for text in said if text]:
        content.texts = [*filter(None, content.texts), *texts]


def _read_chat_calls(message: Json, calls: list[Call], unread: Unread) -> tuple[Json, bool]:
    """Add a chat message's calls to `calls`. Return it as it can be sent, and whether the API takes them."""
    listed, legacy = message.get("tool_calls"), message.get("function_call")
    if isinstance(legacy, dict) and not listed:
        name, arguments = legacy.get("name"), legacy.get("arguments")
        calls.append(Call(as_text(name), as_text(name), as_text(arguments)))
        unread.add(legacy, ("name", "arguments"))
        return message, isinstance(name, str) and isinstance(arguments, str)
    if not isinstance(listed, list):
        return message, listed is None
    is_sound, sent = not calls, []
    for call in listed:
        fields = call if isinstance(call, dict) else {"arguments": call}
        kind = fields["type"] if isinstance(fields.get("type"), str) else "function"
        body = fields[kind] if isinstance(fields.get(kind), dict) else fields
        key = next((key for key in ("arguments", "input", "args") if key in body), "arguments")
        name, arguments = as_text(body.get("name")), as_text(body.get(key))
        calls.append(Call(unread.add_id(as_text(fields.get("id"))), name, arguments))
        is_sound &= body is not fields and (bool(name) or kind != "function")
        if body is not fields:
            unread.add(fields, ("id", "type", "index", kind))
            unread.add(body, ("name", key, "parsed_arguments"))
        if kind == "function" and body is not fields:
            function = {key: value for key, value in body.items() if key != "parsed_arguments"}
            call = fields | {"type": kind, kind: function | {"arguments": arguments}}
        sent.append(call)
    return message | {"tool_calls": sent}, is_sound
