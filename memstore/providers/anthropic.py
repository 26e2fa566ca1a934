"""Anthropic's Messages API, with its compaction at a threshold."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from memstore.context.formats.turn import data_message
from memstore.context.prefix import bindings_of, with_bound_thinking
from memstore.errors import InvalidInput, missing_extra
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
        messages = with_bound_thinking(options, items, window.bindings)
        return partial(self._client.beta.messages.create, messages=messages, **options)

    def _collector(self) -> Collector:
        return AnthropicCollector()

    def _reply(self, body: Json, request: Json) -> Reply | None:
        if (blocks := items_of(body.get("content"))) is None:
            return None
        output = [{"role": "assistant", "content": blocks}] if blocks else []
        bound = bindings_of(request, blocks)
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
