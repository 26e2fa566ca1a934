"""OpenAI's Responses API, with its server-side and its standalone compaction."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, overload

import openai
from openai.types.responses import CompactedResponse, Response, ResponseStreamEvent

from memstore.errors import InvalidInput, Unavailable
from memstore.model.checks import check_name
from memstore.model.messages import RESPONSES, Json
from memstore.model.streams import Collector, ResponsesCollector
from memstore.model.text import one_line
from memstore.providers.clients import AsyncStream, Steps, Stream, run, run_async
from memstore.providers.conversation import Conversation, Input, Reply, billed, body_of, items_of, sendable
from memstore.providers.window import Window
from memstore.recording.recorder import Target
from memstore.services import Services


class _Responses(Conversation):
    _FORMAT, _METHOD, _LEAST_THRESHOLD = RESPONSES, "openai-server", 1000
    _REFUSED = ("previous_response_id", "conversation", "context_management", "background")

    def _compact(self, model: str, options: Json) -> Steps:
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
            response = yield from self._call(partial(self._client.responses.compact, **request))
            body = body_of(response)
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

    def _request(self, window: Window, items: list[Json], options: Json, compact: bool) -> partial[Any]:
        if compact:
            options["context_management"] = [{"type": "compaction", "compact_threshold": self._threshold}]
        request = {"store": False} | options | _instructions(options, window.trusted)
        return partial(self._client.responses.create, input=[_as_input(item) for item in items], **request)

    def _collector(self) -> Collector:
        return ResponsesCollector()

    def _reply(self, body: Json, request: Json) -> Reply | None:
        if (output := items_of(body.get("output"))) is None:
            return None
        newest = max((index for index, item in enumerate(output) if _is_compaction(item)), default=None)
        if newest is None:
            return Reply(output, None)
        kept = output[newest:]
        while kept[-1]["type"] == "reasoning":
            kept.pop()  # of a response that was cut short; the API refuses it without the item that follows
        return Reply(output, kept)


class OpenAIConversation(_Responses):
    """From `Session.responses`. It keeps nothing itself, so a new one carries on where the last left off."""

    @overload
    def create(self, *, input: Input = (), stream: Literal[True], **options: Any) -> Stream[ResponseStreamEvent]: ...
    @overload
    def create(self, *, input: Input = (), **options: Any) -> Response: ...
    def create(self, *, input: Input = (), **options: Any) -> Any:
        """`client.responses.create`, where `input` is only what is new. It is logged even if the request fails."""
        return run(self._create(input, options))

    def compact(self, *, model: str, **options: Any) -> CompactedResponse | None:
        """Replace the window with what `client.responses.compact` makes of it.

        If that fails, warn, carry on from the store's own context, and return None.
        """
        response: CompactedResponse | None = run(self._compact(model, options))
        return response


class AsyncOpenAIConversation(_Responses):
    """`OpenAIConversation` for an `openai.AsyncOpenAI`."""

    _IS_ASYNC = True

    @overload
    async def create(
        self, *, input: Input = (), stream: Literal[True], **options: Any
    ) -> AsyncStream[ResponseStreamEvent]: ...
    @overload
    async def create(self, *, input: Input = (), **options: Any) -> Response: ...
    async def create(self, *, input: Input = (), **options: Any) -> Any:
        return await run_async(self._create(input, options))

    async def compact(self, *, model: str, **options: Any) -> CompactedResponse | None:
        response: CompactedResponse | None = await run_async(self._compact(model, options))
        return response


def converse(
    services: Services, target: Target, client: Any, threshold: int | None, budget: int | None
) -> OpenAIConversation | AsyncOpenAIConversation:
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise InvalidInput(f"the client must be an openai.OpenAI or an openai.AsyncOpenAI, not {client!r:.40}")
    kind = OpenAIConversation if isinstance(client, openai.OpenAI) else AsyncOpenAIConversation
    return kind(services, target, client, threshold, budget)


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
