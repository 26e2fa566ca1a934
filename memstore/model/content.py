"""Reading the content of a message. A block that is not known is kept, counted, and shown to others as its JSON."""

import re
from collections.abc import Collection, Set
from typing import Any

from memstore.model.attachments import LOW_DETAIL_IMAGE_TOKENS, file_tokens, image_tokens
from memstore.model.cache_marks import MARK, without_own_mark
from memstore.model.parsed import (
    ANTHROPIC,
    COMPACTION,
    EVERY_PROVIDER,
    OPENAI,
    RESPONSES,
    Call,
    Json,
    Media,
    Result,
    as_text,
)

THINKING_BLOCKS = ("thinking", "redacted_thinking")

_OPAQUE_CHARS_PER_TOKEN = 5
_LONGEST_FREE_ID = 64  # providers leave ids out of the prompt, but some frameworks carry a signature in one

_NONE: frozenset[str] = frozenset()
_TEXT_BLOCKS = {
    "text": frozenset({OPENAI, ANTHROPIC}),
    "input_text": frozenset({RESPONSES}),
    "output_text": frozenset({RESPONSES}),
    "refusal": frozenset({OPENAI, RESPONSES}),
}
MEDIA_BLOCKS = {
    **dict.fromkeys(("image_url", "file", "audio_url", "video_url"), frozenset({OPENAI})),
    **dict.fromkeys(("input_image", "input_file", "input_video", "computer_screenshot"), frozenset({RESPONSES})),
    **dict.fromkeys(("image", "document"), frozenset({ANTHROPIC})),
    "input_audio": frozenset({OPENAI, RESPONSES}),
}
_MEDIA_FIELDS = {*MEDIA_BLOCKS, "type", "source", "detail", "file_data", "file_id", "file_url", "data", MARK}
# These only keep a block from the other providers. One that is on no list goes to whichever the rest of it suits.
ANTHROPIC_BLOCKS = (
    *("_tool_use", "_tool_result", "tool_reference", "search_result", "container_upload", "browser_state"),
    *("mcp_tool_listing", "fallback", "tool_addition", "tool_removal"),
)
_SDK_FIELDS = ("parsed", "parsed_output")  # what an SDK works out for its caller, and never sends
_OPAQUE_KEY = re.compile(r"signature|encrypted|fingerprint", re.IGNORECASE)
_BASE64 = re.compile(r"(data:[\w/.+-]+;base64,)?[A-Za-z0-9+/_=-]+")


class Unread:
    """All that a message sends beside its text, its calls and its attachments."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.hidden_tokens = 0

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def add(self, fields: Json, known: Collection[str]) -> None:
        if rest := {key: value for key, value in fields.items() if key not in known and value}:
            self.texts.append(as_text(self.readable(rest)))

    def add_id(self, given: str) -> str:
        if len(given) > _LONGEST_FREE_ID:
            self.texts.append(given)
        return given

    def readable(self, value: Any, key: str = "", media: list[Media] | None = None) -> Any:
        """The value without what only a provider can read, which is estimated instead."""
        if isinstance(value, dict):
            is_sealed = any(word in str(value.get("type")) for word in ("redacted", "encrypted"))
            return {
                name: self.readable(item, "encrypted" if is_sealed and name == "data" else name, media)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.readable(item, key, media) for item in value]
        if not isinstance(value, str) or len(value) < 16:
            return value
        if _OPAQUE_KEY.search(key) and " " not in value:
            self.hidden_tokens += len(value) // _OPAQUE_CHARS_PER_TOKEN
            return "…"
        found = _BASE64.fullmatch(value) if len(value) > 500 else None
        if found and (found[1] or key in ("data", "result")):
            is_image = key == "result" or value.startswith("data:image")
            attachment = Media(None, image_tokens(value, is_full_size=False) if is_image else file_tokens(value))
            if media is None:
                self.hidden_tokens += attachment.tokens
            else:
                media.append(attachment)
            return "…"
        return value


class Content:
    """A message's content, sorted by kind, and the providers that accept it as `sent`."""

    def __init__(self, content: object, unread: Unread, nested: bool = False) -> None:
        self.texts: list[str] = []
        self.media: list[Media] = []
        self.calls: list[Call] = []
        self.results: list[Result] = []
        self.thinking: list[Json] = []
        self.opens: list[str] = []
        self.needs: list[str] = []
        self.valid_for, self.sent = EVERY_PROVIDER, content
        self._unread, self._nested = unread, nested
        if isinstance(content, list) and content:
            self.sent = [self._add(block) for block in content]
        else:
            self.texts.append(as_text(content) if content != [] else "")
            if not isinstance(content, str | list | None):
                self.valid_for = _NONE

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def _add(self, block: Any) -> Any:
        """Return the block as it can be sent. Logged cache marks would pass the provider's limit of four."""
        kind = block.get("type") if isinstance(block, dict) else None
        if not isinstance(kind, str):
            self.valid_for = _NONE
            self._add_untyped(block)
            return block
        block = without_own_mark(block)
        if kind in _TEXT_BLOCKS and not block.keys().isdisjoint(_SDK_FIELDS):
            block = {key: value for key, value in block.items() if key not in _SDK_FIELDS}
        if kind == "tool_result" and not self._nested:
            self.valid_for &= {ANTHROPIC}
            self._unread.add(block, ("type", "tool_use_id", "content", "is_error", "status"))
            self.results.append(read_result(block, block.get("tool_use_id"), "content", ANTHROPIC, self._unread))
            return self.results[-1].original
        self.valid_for &= self._read(kind, block)
        return block

    def _read(self, kind: str, block: Json) -> Set[str]:
        unread = self._unread
        if kind in _TEXT_BLOCKS:
            key = "refusal" if kind == "refusal" else "text"
            self.texts.append(as_text(block.get(key)))
            unread.add(block, ("type", key, "logprobs"))
            if not isinstance(block.get(key), str):
                return _NONE
            return {ANTHROPIC} if kind == "text" and "citations" in block else _TEXT_BLOCKS[kind]
        if kind in MEDIA_BLOCKS:
            self.media.append(_media(kind, block, unread))
            return MEDIA_BLOCKS[kind]
        if kind == "tool_use" and not self._nested:
            call_id = unread.add_id(as_text(block.get("id")))
            self.calls.append(Call(call_id, as_text(block.get("name")), as_text(block.get("input"))))
            unread.add(block, ("type", "id", "name", "input", "caller"))
            self.needs += caller_of(block)
            return {ANTHROPIC} if isinstance(block.get("input"), dict) and block.get("name") else _NONE
        if kind in (*THINKING_BLOCKS, "reasoning"):
            unread.add(block | {"type": kind}, ())
            # Mistral's thinking is a list, and LangChain keeps reasoning items among a message's blocks.
            if kind == "reasoning" or isinstance(block.get("thinking"), list):
                return {OPENAI}
            self.thinking.append(block)
            return {ANTHROPIC}
        if kind == "compaction":
            self.texts.append(COMPACTION)
            return {ANTHROPIC}
        self.texts.append(as_text(unread.readable(block, media=self.media)))
        if kind.endswith("_tool_use"):
            self.opens.append(as_text(block.get("id")))
        elif kind.endswith("_tool_result") and as_text(block.get("tool_use_id")) not in self.opens:
            self.needs.append(as_text(block.get("tool_use_id")))
        if kind in ("tool_use", "tool_result"):
            return _NONE
        return {ANTHROPIC} if kind.endswith(ANTHROPIC_BLOCKS) else EVERY_PROVIDER

    def _add_untyped(self, block: Any) -> None:
        """Gemini's and Bedrock's blocks are named by their one key."""
        match block:
            case {"thought": True} | {"reasoningContent": _}:
                pass
            case {"text": str(text)}:
                self.texts.append(text)
            case {"functionCall": dict(call)} | {"function_call": dict(call)} | {"toolUse": dict(call)}:
                call_id = call.get("toolUseId") or call.get("id") or call.get("name")
                arguments = as_text(call.get("args", call.get("input", {})))
                self.calls.append(Call(as_text(call_id), as_text(call.get("name")), arguments))
            case {"functionResponse": dict(given)} | {"function_response": dict(given)} | {"toolResult": dict(given)}:
                call_id = given.get("toolUseId") or given.get("id") or given.get("name")
                inner = Content(given.get("response", given.get("content")), self._unread, nested=True)
                is_error = True if given.get("status") == "error" else None
                self.results.append(Result(as_text(call_id), inner.text, is_error, tuple(inner.media)))
            case _:
                self.texts.append(as_text(self._unread.readable(block, media=self.media)))


def read_result(original: Json, call_id: object, key: str, provider: str, unread: Unread) -> Result:
    """A result whose output is under `key`."""
    content, flag = Content(original.get(key), unread, nested=True), original.get("is_error")
    flag = True if provider == ANTHROPIC and original.get("status") == "failed" else flag
    is_valid = provider in content.valid_for and (content.sent is not None or provider == ANTHROPIC)
    if isinstance(content.sent, list):
        original = original | {key: content.sent}
    return Result(
        unread.add_id(as_text(call_id)),
        content.text,
        flag if isinstance(flag, bool) else None,
        tuple(content.media),
        original,
        frozenset({provider}) if is_valid and not (provider == OPENAI and content.media) else _NONE,
    )


def caller_of(call: Json) -> list[str]:
    """The id of the provider's own program that made a call, if one did."""
    match call.get("caller"):
        case {"tool_id": str(found)} | {"caller_id": str(found)}:
            return [found]
    return []


def _longest_text(value: object) -> str:
    if isinstance(value, dict):
        return max(map(_longest_text, value.values()), key=len, default="")
    return value if isinstance(value, str) else as_text(value)


def _media(kind: str, block: Json, unread: Unread) -> Media:
    source = block.get("image_url") or block.get("source")
    fields = source if isinstance(source, dict) else {"url": source, "detail": block.get("detail")}
    unread.add(block, _MEDIA_FIELDS)
    unread.add_id(as_text(block.get("file_id")))
    if fields.get("type") in ("text", "content"):
        unread.add(fields, ("type", "media_type"))
        return Media(None, 0)
    if "image" not in kind and kind != "computer_screenshot":
        return Media(None, file_tokens(_longest_text(block), is_sound="audio" in kind))
    url = f"data:{fields.get('media_type')};base64,{fields['data']}" if "data" in fields else fields.get("url")
    url, detail = url if isinstance(url, str) else None, fields.get("detail")
    if detail == "low":
        return Media(url, LOW_DETAIL_IMAGE_TOKENS)
    return Media(url, image_tokens(url, is_full_size=kind == "image" or detail == "original"))
