"""LangChain's messages as chat messages, and back. What comes back whole is the very object that went in."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

from memstore.fitting.listing import Known
from memstore.fitting.timeline import IS_REPLY, THREAD_END
from memstore.model.authorship import MACHINE
from memstore.model.identity import digest_of
from memstore.model.messages import Json

_THINKING = ("thinking", "redacted_thinking")
# Blocks that only repeat the message's text or its calls.
_PLAIN = ("text", "tool_call", "tool_use", "function_call", "custom_tool_call")
# Where chat messages carry what a model needs back but did not say. It is counted, and is no part of their text.
_SIGNED, _UNSAID = "thinking_blocks", "reasoning_details"
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"


class Converted:
    def __init__(self, originals: Sequence[AnyMessage], thread: str = "") -> None:
        start = thread and f"{thread}{THREAD_END}"
        self.messages: list[Json] = []
        self.known: list[Known] = []
        self._originals: list[AnyMessage | None] = []  # None for the parts of one that became several
        prompts = [at for at, original in enumerate(originals) if original.type == "human"]
        for at, original in enumerate(originals):
            meta = {IS_REPLY: True} if original.type == "ai" and prompts and at > prompts[-1] else None
            parts = _as_chat(original)
            failed = True if isinstance(original, ToolMessage) and original.status == "error" else None
            origin = MACHINE if original.additional_kwargs.get("lc_source") else None  # such as a summariser's text
            for index, part in enumerate(parts):
                self.messages.append(part)
                name = original.id and f"{start}{original.id.replace(THREAD_END, '/')}:{index}"
                self.known.append(Known(name, failed, origin, meta))
                self._originals.append(original if len(parts) == 1 else None)

    def restore(self, fitted: list[Json]) -> list[AnyMessage]:
        """A context holds the newest messages, so the two lists are matched from their ends."""
        places: dict[object, list[int]] = {}
        for index, message in enumerate(self.messages):
            places.setdefault(_key(message), []).append(index)
        restored = []
        for message in reversed(fitted):
            at = found.pop() if (found := places.get(_key(message))) else None
            original = None if at is None else self._originals[at]
            is_whole = at is not None and digest_of(message) == digest_of(self.messages[at])
            restored.append(_restored(message, original, is_whole))
        return restored[::-1]


def _key(message: Json) -> object:
    """What finds the original of a message, even of a call or a result that was cut."""
    calls = tuple(call.get("id") for call in message.get("tool_calls") or ())
    return calls or message.get("tool_call_id") or (message["role"], str(message.get("content") or ""))


def _as_chat(message: AnyMessage) -> list[Json]:
    if isinstance(message, SystemMessage):
        return [{"role": message.additional_kwargs.get("__openai_role__", "system"), "content": message.content}]
    if not isinstance(message, AIMessage):
        return convert_to_openai_messages([message])
    chat: Json = {"role": "assistant", "content": str(message.text)} | ({"name": message.name} if message.name else {})
    calls = [(call, json.dumps(call["args"], ensure_ascii=False)) for call in message.tool_calls]
    if listed := [*calls, *((call, call["args"] or "") for call in message.invalid_tool_calls)]:
        chat["tool_calls"] = [
            {"type": "function", "id": call["id"], "function": {"name": call["name"], "arguments": arguments}}
            for call, arguments in listed
        ]
    blocks = [block for block in _blocks(message) if block.get("type") not in _PLAIN]
    extras = {
        _SIGNED: [block for block in blocks if block.get("type") in _THINKING],
        _UNSAID: json.loads(json.dumps([one for one in blocks if one.get("type") not in _THINKING], default=str)),
        "reasoning_content": message.additional_kwargs.get("reasoning_content"),
    }
    return [chat | {name: value for name, value in extras.items() if value}]


def _restored(message: Json, original: AnyMessage | None, is_whole: bool) -> AnyMessage:
    if original is not None and is_whole:
        if message.get(_SIGNED) or not any(block.get("type") in _THINKING for block in _blocks(original)):
            return original
        kept = [block for block in original.content if isinstance(block, str) or block.get("type") not in _THINKING]
        return original.model_copy(update={"content": kept or ""})  # its thinking is no longer valid here
    plain = {name: value for name, value in message.items() if name not in (_SIGNED, _UNSAID)}
    rebuilt: Any = convert_to_messages([plain | {"content": plain.get("content") or ""}])[0]
    if signed := message.get(_SIGNED):
        rebuilt.content = [*signed, *([{"type": "text", "text": str(rebuilt.text)}] if rebuilt.text else [])]
    if isinstance(original, ToolMessage):
        rebuilt.status = original.status
    elif original is not None and _GEMINI_SIGNATURES in original.additional_kwargs:
        rebuilt.additional_kwargs[_GEMINI_SIGNATURES] = original.additional_kwargs[_GEMINI_SIGNATURES]
    return rebuilt  # type: ignore[no-any-return]


def _blocks(message: AnyMessage) -> list[Json]:
    return [block for block in message.content if isinstance(block, dict)]
