"""OpenAI's Responses API, with its server-side and its standalone compaction."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import openai
from openai.types.responses import CompactedResponse, Response

from memstore.errors import InvalidInput, Unavailable
from memstore.model.checks import check_name
from memstore.model.messages import RESPONSES, Json
from memstore.model.text import one_line
from memstore.providers.conversation import Conversation, Reply, billed, items_of, sendable
from memstore.recording.recorder import Target
from memstore.services import Services


class OpenAIConversation(Conversation):
    """From `Session.responses`. It keeps nothing itself, so a new one carries on where the last left off."""

    _FORMAT, _METHOD, _LEAST_THRESHOLD = RESPONSES, "openai-server", 1000
    _REFUSED = ("previous_response_id", "conversation", "context_management", "background", "stream")

    def __init__(self, services: Services, target: Target, client: Any, threshold: int | None, budget: int | None):
        if not isinstance(client, openai.OpenAI):
            raise InvalidInput(f"the client must be an openai.OpenAI, not {client!r:.40}")
        super().__init__(services, target, client, threshold, budget)

    def create(self, *, input: str | Iterable[Any] = (), **options: Any) -> Response:
        """`client.responses.create`, where `input` is only what is new. It is logged even if the request fails."""
        response: Response = self._create(input, options)
        return response

    def compact(self, *, model: str, **options: Any) -> CompactedResponse | None:
        """Replace the window with what `client.responses.compact` makes of it.

        If that fails, warn, carry on from the store's own context, and return None.
        """
        check_name(model, "the model")
        if refused := options.keys() & {"input", "previous_response_id"}:
            raise InvalidInput(f"{min(refused)} cannot be used here, since the session's window is the input")
        sending = self._prepare()
        # The notes are put back afterwards. Sent here too, the endpoint would keep a copy for every compaction.
        window, items = sending.window, sending.window.items(with_notes=False)
        if window.awaits_results:
            raise InvalidInput("log the results of the last tool calls before compacting")
        if not items:
            raise InvalidInput("there is nothing to compact: the session is empty")
        request = options | {"model": model, "input": [*map(_as_input, items)]} | _instructions(options, window.trusted)
        response, body, why = None, Json(), "it returned no compaction item"
        try:
            response, body = self._call(lambda: self._client.responses.compact(**request))
        except (openai.APIError, Unavailable) as error:
            why = one_line(str(error), 200)
        output = items_of(body.get("output")) or []
        if not any(map(_is_compaction, output)):
            response, sending = None, self._fall_back(window, f"compaction failed ({why})")
        with self._services.recorder.write(self._target) as (writer, _):
            self._record_fallback(writer, sending)
            if usage := billed(body):
                data = {"model": model, "purpose": "compaction", **usage}
                writer.append_measure(self._target.name, self._log.now(), "usage", data)
            if response:
                before = self._tokens(window, window.items())
                self._fold(writer, window, window.rebased(output, []), "openai-standalone", before)
        return response

    def _request(self, items: list[Json], trusted: str, options: Json, compact: bool) -> Any:
        if compact:
            options["context_management"] = [{"type": "compaction", "compact_threshold": self._threshold}]
        request = {"store": False} | options | _instructions(options, trusted)
        return self._client.responses.create(input=[_as_input(item) for item in items], **request)

    def _reply(self, body: Json) -> Reply | None:
        if (output := items_of(body.get("output"))) is None:
            return None
        newest = max((index for index, item in enumerate(output) if _is_compaction(item)), default=None)
        if newest is None:
            return Reply(output, None)
        kept = output[newest:]
        while kept[-1]["type"] == "reasoning":
            kept.pop()  # of a response that was cut short; the API refuses it without the item that follows
        return Reply(output, kept)


def _is_compaction(item: Json) -> bool:
    return item["type"] == "compaction" and bool(item.get("encrypted_content"))


def _as_input(item: Json) -> Json:
    """The API adds `created_by` to its output, and does not take it back."""
    return {key: value for key, value in item.items() if key != "created_by"}


def _instructions(options: Json, trusted: str) -> Json:
    given = options.get("instructions") or ""
    if not isinstance(given, str):
        raise InvalidInput(f"the instructions must be a string, not {given!r:.40}")
    text = "\n\n".join(filter(None, [sendable(given, "the instructions"), trusted]))
    return {"instructions": text} if text else {}
