"""Anthropic's Messages API, with its compaction at a threshold."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from memstore.context.formats.turn import data_message
from memstore.errors import InvalidInput, missing_extra
from memstore.model.cache_marks import without_marks
from memstore.model.content import THINKING_BLOCKS
from memstore.model.dialect import OPENING
from memstore.model.messages import ANTHROPIC, Json, parse
from memstore.model.streams import AnthropicCollector, Collector
from memstore.providers.clients import AsyncStream, Stream, run, run_async
from memstore.providers.conversation import Conversation, Input, Reply, items_of, sendable
from memstore.providers.window import BINDINGS, Window
from memstore.recording.recorder import Target
from memstore.services import Services

if TYPE_CHECKING:
    from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent

_BETA = "compact-2026-01-12"


class _Messages(Conversation):
    _FORMAT, _METHOD, _LEAST_THRESHOLD = ANTHROPIC, "anthropic-server", 50_000
    _REFUSED = ("compaction",)

    def _request(self, window: Window, items: list[Json], options: Json, compact: bool) -> partial[Any]:
        trusted = window.trusted
        given = sendable(options.pop("system", None) or [], "the system prompt")
        system = [{"type": "text", "text": given}] if isinstance(given, str) else given
        if system := [*system, *([{"type": "text", "text": trusted}] if trusted else [])]:
            options["system"] = system
        if compact:
            # The caller's own edits stay, and so do their other settings for compaction, such as `instructions`.
            edits = {edit["type"]: edit for edit in (options.get("context_management") or {}).get("edits", ())}
            trigger = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": self._threshold}}
            edits["compact_20260112"] = edits.get("compact_20260112", {}) | trigger
            options["context_management"] = {"edits": [*edits.values()]}
            options["betas"] = [*dict.fromkeys([*(options.get("betas") or ()), _BETA])]
        if items[0]["role"] != "user" and not parse(items[0]).is_compaction:
            items = [data_message(OPENING), *items]
        messages = with_valid_thinking(options, items, window.bindings)
        return partial(self._client.beta.messages.create, messages=messages, **options)

    def _collector(self) -> Collector:
        return AnthropicCollector()

    def _reply(self, body: Json, request: Json) -> Reply | None:
        if (blocks := items_of(body.get("content"))) is None:
            return None
        output = [{"role": "assistant", "content": blocks}] if blocks else []
        bound = bindings_of(request, request["messages"], blocks)
        meta = {BINDINGS: bound} if bound else {}
        tried = [index for index, block in enumerate(blocks) if block["type"] == "compaction"]
        if done := [index for index in tried if blocks[index].get("content")]:
            # The API can write an empty text block, and does not take one back.
            kept = [block for block in blocks[done[-1] :] if block["type"] != "text" or block.get("text", "").strip()]
            return Reply(output, [{"role": "assistant", "content": kept}], meta=meta)
        return Reply(output, None, failed_to_compact=bool(tried), meta=meta)


class AnthropicConversation(_Messages):
    """From `Session.anthropic`. It keeps nothing itself, so a new one carries on where the last left off."""

    @overload
    def create(
        self, *, messages: Input = (), stream: Literal[True], **options: Any
    ) -> Stream[BetaRawMessageStreamEvent]: ...
    @overload
    def create(self, *, messages: Input = (), **options: Any) -> BetaMessage: ...
    def create(self, *, messages: Input = (), **options: Any) -> Any:
        """`client.beta.messages.create`, where `messages` is only what is new. It is logged even on failure."""
        return run(self._create(messages, options))


class AsyncAnthropicConversation(_Messages):
    """`AnthropicConversation` for an `anthropic.AsyncAnthropic`."""

    _IS_ASYNC = True

    @overload
    async def create(
        self, *, messages: Input = (), stream: Literal[True], **options: Any
    ) -> AsyncStream[BetaRawMessageStreamEvent]: ...
    @overload
    async def create(self, *, messages: Input = (), **options: Any) -> BetaMessage: ...
    async def create(self, *, messages: Input = (), **options: Any) -> Any:
        return await run_async(self._create(messages, options))


def converse(
    services: Services, target: Target, client: Any, threshold: int, budget: int | None
) -> AnthropicConversation | AsyncAnthropicConversation:
    try:
        from anthropic import Anthropic, AsyncAnthropic
    except ImportError as error:
        raise missing_extra("anthropic", error) from None
    if not isinstance(client, Anthropic | AsyncAnthropic):
        raise InvalidInput(f"the client must be an anthropic.Anthropic or an AsyncAnthropic, not {client!r:.40}")
    kind = AnthropicConversation if isinstance(client, Anthropic) else AsyncAnthropicConversation
    return kind(services, target, client, threshold, budget)


def bindings_of(options: Json, sent: list[Json], reply: list[Json]) -> list[str]:
    """Those of the thinking among a reply's blocks."""
    prefix = _Prefix(options)
    for message in sent:
        for block in _blocks(message):
            prefix.add(message["role"], block)
    return [binding for block in reply if (binding := prefix.add("assistant", block))]


def with_valid_thinking(options: Json, messages: list[Json], bindings: Container[str]) -> list[Json]:
    prefix, valid = _Prefix(options), []
    for message in messages:
        blocks = _blocks(message)
        kept = [block for block in blocks if not (binding := prefix.add(message["role"], block)) or binding in bindings]
        if kept:
            valid.append(message if len(kept) == len(blocks) else message | {"content": kept})
    return valid


class _Prefix:
    """Claude refuses a thinking block unless the system prompt, the tools and the messages before it are unchanged.

    A binding is a hash of a block together with all of that. A block is sent again only where it has the same binding.
    """

    def __init__(self, options: Json) -> None:
        given = [[_unmarked(part) for part in options.get(name) or ()] for name in ("tools", "system")]
        self._start = hashlib.blake2b(_encoded(given), digest_size=8)
        self._running = self._start.copy()

    def add(self, role: str, block: Json) -> str | None:
        """Move past a block, and return its binding if it is thinking."""
        if block.get("type") in THINKING_BLOCKS:
            binding = self._running.copy()
            binding.update(_encoded(block.get("signature") or block.get("data")))
            return binding.hexdigest()
        if block.get("type") == "compaction" and block.get("content"):
            self._running = self._start.copy()  # the API ignores all that is before it
        elif block.get("type") != "text" or block.get("text", "").strip():  # an empty text is never sent back
            self._running.update(_encoded([role, _unmarked(block)]))
        return None


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _unmarked(part: object) -> object:
    if not isinstance(part, dict):
        return part
    return {key: value for key, value in without_marks(part).items() if value is not None}


def _encoded(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()
