"""Anthropic's Messages API, with its compaction at a threshold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from memstore.context.formats.anthropic import OPENING
from memstore.context.formats.turn import data_message
from memstore.errors import InvalidInput, missing_extra
from memstore.model.messages import ANTHROPIC, Json, parse
from memstore.providers.conversation import Conversation, Reply, items_of, sendable
from memstore.recording.recorder import Target
from memstore.services import Services

if TYPE_CHECKING:
    from anthropic.types.beta import BetaMessage

_BETA = "compact-2026-01-12"


class AnthropicConversation(Conversation):
    """From `Session.anthropic`. It keeps nothing itself, so a new one carries on where the last left off."""

    _FORMAT, _METHOD, _LEAST_THRESHOLD = ANTHROPIC, "anthropic-server", 50_000
    _REFUSED = ("compaction", "stream")

    def __init__(self, services: Services, target: Target, client: Any, threshold: int, budget: int | None):
        try:
            import anthropic
        except ImportError as error:
            raise missing_extra("anthropic", error) from None
        if not isinstance(client, anthropic.Anthropic):
            raise InvalidInput(f"the client must be an anthropic.Anthropic, not {client!r:.40}")
        super().__init__(services, target, client, threshold, budget)

    def create(self, *, messages: str | Iterable[Any] = (), **options: Any) -> BetaMessage:
        """`client.beta.messages.create`, where `messages` is only what is new. It is logged even on failure."""
        response: BetaMessage = self._create(messages, options)
        return response

    def _request(self, items: list[Json], trusted: str, options: Json, compact: bool) -> Any:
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
        return self._client.beta.messages.create(messages=items, **options)

    def _reply(self, body: Json) -> Reply | None:
        if (blocks := items_of(body.get("content"))) is None:
            return None
        output = [{"role": "assistant", "content": blocks}] if blocks else []
        tried = [index for index, block in enumerate(blocks) if block["type"] == "compaction"]
        if done := [index for index in tried if blocks[index].get("content")]:
            # The API can write an empty text block, and does not take one back.
            kept = [block for block in blocks[done[-1] :] if block["type"] != "text" or block.get("text", "").strip()]
            return Reply(output, [{"role": "assistant", "content": kept}])
        return Reply(output, None, failed_to_compact=bool(tried))
