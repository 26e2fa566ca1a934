"""What makes two messages the same one, though a caller has stored, converted or marked it in between."""

import hashlib
import json
from typing import Any, NamedTuple

from memstore.model.cache_marks import MARK
from memstore.model.messages import Json, parse, shape_of

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
# What SDKs and frameworks add to a block or an item, or drop from it, on the way.
_INCIDENTAL = frozenset({MARK, "id", "status", "index", "caller", "created_by", "parsed_arguments"})
_CONTENT_FIELDS = frozenset({"role", "type", "content", "text", "tool_calls", "function_call", "tool_call_id"})
_HOSTS_PLACEHOLDER = "[Old tool result content cleared]"  # as Claude Code and opencode write it
_encode = json.JSONEncoder(sort_keys=True).encode


class Identity(NamedTuple):
    """What `fit` compares. Only `digest` is the same in every process."""

    digest: bytes  # of the content
    role: str
    speaker: str  # the `name` beside the role, if there is one
    extras: int  # a hash of all that the digest leaves out, such as reasoning
    call_ids: tuple[str, ...]  # of its calls and results
    size: int  # of the content, in characters
    only_reasons: bool
    results: tuple[int | None, ...]  # a hash of each, or None for the placeholder that a host writes over an old one
    words: int  # a hash of what it says beside its calls and results

    def is_cleared(self, original: "Identity") -> bool:
        """Whether this is `original` with a host's placeholder over some of its results."""
        if None not in self.results or not self._has_the_frame_of(original):
            return False
        return all(new in (None, old) for new, old in zip(self.results, original.results, strict=True))

    def is_shortened(self, original: "Identity") -> bool:
        """Whether this is `original` with less of its calls' arguments, or of its results."""
        return bool(self.call_ids) and self.size < original.size and self._has_the_frame_of(original)

    def _has_the_frame_of(self, other: "Identity") -> bool:
        is_alike = (self.role, self.call_ids, self.words) == (other.role, other.call_ids, other.words)
        return is_alike and len(self.results) == len(other.results)


def identify(message: Json, digest: bytes | None = None) -> Identity:
    """`digest` is the message's own, where that is known."""
    parsed, extras = parse(message), _extras(message)
    is_speech = parsed.role in ("user", "assistant")
    return Identity(
        digest or digest_of(message),
        parsed.role,
        speaker=str(message.get("name") or "") if is_speech and "role" in message else "",
        extras=hash(_encode(extras)) if extras else 0,
        call_ids=tuple([call.id for call in parsed.calls] + [result.id for result in parsed.results]),
        size=len(parsed.text) + sum(item.tokens for item in parsed.media),
        only_reasons=message.get("type") == "reasoning",
        results=tuple(None if one.text == _HOSTS_PLACEHOLDER else hash(one.text) for one in parsed.results),
        words=hash(parsed.content),
    )


def _extras(message: Json) -> list[Any]:
    if dialect := shape_of(message):
        return dialect.thinking(message)
    if "role" not in message and message.get("type") != "reasoning":
        return []  # the digest has all of such an item
    content = message.get("content")
    blocks = [block for block in (content if isinstance(content, list) else ()) if isinstance(block, dict)]
    parts = [message, *(block for block in blocks if block.get("type") in _TEXT_BLOCKS + _THINKING_BLOCKS)]
    unread = (
        {key: value for key, value in part.items() if value and key not in _INCIDENTAL and key not in _CONTENT_FIELDS}
        for part in parts
    )
    return [*filter(None, unread)]


def digest_of(message: Json | str) -> bytes:
    return hashlib.blake2b(_encode(_essence(message)).encode(), digest_size=16).digest()


def _essence(message: Json | str) -> tuple[Any, Any]:
    """Reasoning is left out, since callers drop it from older turns."""
    if not isinstance(message, dict):
        return message, "observation"
    if dialect := shape_of(message):
        return dialect.essence(message)
    if not isinstance(message.get("role"), str):
        if message.get("type") == "reasoning":
            return message.get("encrypted_content") or [message.get("id"), message.get("summary")], "reasoning"
        return _block(message), None
    listed = message.get("tool_calls")
    calls = [*(listed if isinstance(listed, list) else ()), message.get("function_call")]
    rest = [message["role"], message.get("tool_call_id"), message.get("refusal") or None]
    content = _content(message.get("content"))
    if message["role"] == "assistant":  # callers strip a reply before they keep it
        content = [*filter(None, (part.strip() if isinstance(part, str) else part for part in content))]
    return content, rest + [_call(call) for call in calls if call]


def _call(call: Any) -> Any:
    if not isinstance(call, dict):
        return call
    return [call.get("id"), _block(call.get("function") or call.get("custom") or call)]


def _content(content: Any) -> list[Any]:
    blocks = content if isinstance(content, list) else [content]
    kept = (block for block in blocks if not (isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS))
    return list(filter(None, map(_block, kept)))


def _block(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    if block.get("type") in _TEXT_BLOCKS:
        return block.get("text")
    fields = {key: value for key, value in block.items() if value and key not in _INCIDENTAL}
    if block.get("type") in ("tool_use", "item_reference"):
        fields["id"] = block.get("id")
    for key in fields.keys() & {"content", "output"}:
        fields[key] = _content(fields[key])
    if isinstance(fields.get("arguments"), str):
        fields["arguments"] = _respaced(fields["arguments"])
    return fields


def _respaced(arguments: str) -> str:
    try:
        return _encode(json.loads(arguments))
    except (ValueError, RecursionError):
        return arguments
