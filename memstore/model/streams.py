"""Putting a streamed response together from its events, which are plain data."""

import contextlib
import json
from typing import Any, Protocol

from memstore.model.messages import Json

_REPEATED = ("role", "id", "type", "name", "format", "model")  # servers send these whole, some in every piece


class Collector(Protocol):
    def add(self, event: Json) -> Json | None:
        """The response as it would have come unstreamed, if this event completes it."""


class ResponsesCollector:
    def __init__(self) -> None:
        self._output: list[Json] = []

    def add(self, event: Json) -> Json | None:
        if event.get("type") == "response.output_item.done":
            self._output.append(event["item"])
        if event.get("type") not in ("response.completed", "response.incomplete"):
            return None
        response: Json = event["response"]
        return response | {"output": response.get("output") or self._output}  # some servers do not repeat it


class AnthropicCollector:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}

    def add(self, event: Json) -> Json | None:
        kind, index = event.get("type"), event.get("index", 0)
        if kind == "message_start":
            self._message = dict(event["message"])
        elif kind == "content_block_start":
            self._blocks[index], self._pieces[index] = dict(event["content_block"]), {}
            if self._blocks[index].get("type") == "fallback":  # another model has taken over, and is the one billed
                self._message["model"] = self._blocks[index]["to"]["model"]
        elif kind == "content_block_delta":
            self._extend(index, event["delta"])
        elif kind == "content_block_stop":
            self._finish(index, bool(event.get("incomplete")))
        elif kind == "message_delta":
            totals = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            self._message |= event["delta"] | {"usage": (self._message.get("usage") or {}) | totals}
        elif kind == "message_stop":
            return self._message | {"content": [*(self._message.get("content") or ()), *self._blocks.values()]}
        return None

    def _extend(self, index: int, delta: Json) -> None:
        block, fields = self._blocks[index], {name: value for name, value in delta.items() if name != "type"}
        if delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif delta["type"] in ("text_delta", "thinking_delta", "input_json_delta"):
            for name in fields.keys() & {"text", "thinking", "partial_json"}:
                self._pieces[index].setdefault(name, [block.get(name) or ""]).append(fields[name])
        else:
            block |= fields  # a signature or a compaction comes whole

    def _finish(self, index: int, is_incomplete: bool) -> None:
        texts = {name: "".join(pieces) for name, pieces in self._pieces.pop(index).items()}
        with contextlib.suppress(ValueError):  # there are no arguments, or the token limit cut them short
            self._blocks[index]["input"] = json.loads(texts.pop("partial_json", ""))
        self._blocks[index] |= texts
        if is_incomplete:
            del self._blocks[index]  # the API leaves such a block out of an unstreamed response


class ChatCollector:
    """It keeps the first choice. The usage follows the last one, so only `end` gives the response."""

    def __init__(self) -> None:
        self._response: Json = {}
        self._message: Json = {}
        self._finish_reason: str | None = None

    def add(self, event: Json) -> None:
        self._response |= {name: value for name, value in event.items() if value}
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                _merge(self._message, choice.get("delta") or {})
                self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def end(self) -> Json | None:
        if self._finish_reason in (None, "error"):
            return None
        for call in self._message.get("tool_calls") or ():
            call.pop("index", None)
        return self._response | {"choices": [{"message": self._message, "finish_reason": self._finish_reason}]}


def _merge(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        known = whole.get(name)
        if name == "content" and value and (isinstance(known, list) or isinstance(value, list)):
            whole[name] = _joined_parts(known, value)
        elif isinstance(value, dict):
            _merge(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            for item in value:
                _merge_item(whole.setdefault(name, []), item)
        elif isinstance(value, str) and isinstance(known, str) and name not in _REPEATED:
            whole[name] = known + value
        elif value is not None:
            whole[name] = value or known or value


def _joined_parts(known: Any, value: Any) -> list[Any]:
    """Mistral streams content as strings and as lists by turns, and its thinking as a list within the list."""
    parts = _as_parts(known)
    for part in _as_parts(value):
        kind = part.get("type") if isinstance(part, dict) else None
        if parts and kind in ("text", "thinking") and parts[-1].get("type") == kind and kind in part:
            old, new = parts[-1].get(kind), part[kind]
            is_text = isinstance(old, str) and isinstance(new, str)
            parts[-1] = parts[-1] | part | {kind: old + new if is_text else _joined_parts(old, new)}
        else:
            parts.append(part)
    return parts


def _as_parts(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else [*(content or ())]


def _merge_item(items: list[Any], item: Any) -> None:
    """A piece continues the last item of its index, unless it has another id or type, as when each has index 0."""
    if not isinstance(item, dict) or item.get("index") is None:
        return items.append(item)
    last = next((old for old in reversed(items) if old.get("index") == item["index"]), None)
    if last is None or any(item.get(name) and last.get(name, item[name]) != item[name] for name in ("id", "type")):
        items.append(last := {})
    _merge(last, item)
