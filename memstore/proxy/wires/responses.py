"""OpenAI's Responses."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from memstore.llm.apis import Responses
from memstore.model.messages import RESPONSES, Call, Json, parse
from memstore.model.streams import ResponsesCollector
from memstore.proxy.wires.wire import COMPACTION, COUNT, TURN, OpenAIWire, Splice

_OPENING = ("response.created", "response.queued", "response.in_progress")


class _ResponsesSplice(Splice):
    _sequence, _id = -1, None

    def shown(self, event: Json) -> Json | None:
        kind, shown = event.get("type"), event
        if kind in _OPENING:
            if self.has_begun:
                return None
            self._id = event.get("response", {}).get("id")
        if kind == "response.output_item.added":
            item = event["item"]
            self._add_part(event.get("output_index"), item.get("name"), _awaits_the_client(item))
        if "output_index" in event:
            self.has_output = True
            if (renumbered := self._renumbered(event, "output_index")) is None:
                return None
            shown = renumbered
        if kind in ("response.completed", "response.incomplete") and (self.has_begun or self._has_our_call):
            if self.goes_on:
                return None
            response = ResponsesWire().joined([*self.earlier, event["response"]], self.ours)
            shown = event | {"response": response | {"id": self._id or response["id"]}}
        if isinstance(number := event.get("sequence_number"), int):
            self._sequence = self._sequence + 1 if self.has_begun or self._has_our_call else number
            shown = shown if number == self._sequence else shown | {"sequence_number": self._sequence}
        return shown


def _awaits_the_client(item: Json) -> bool:
    """As opposed to a call that the provider runs itself."""
    return item.get("type") == "mcp_approval_request" or ("call_id" in item and bool(parse(item).calls))


class ResponsesWire(OpenAIWire):
    format, list_field, system_field = RESPONSES, "input", "instructions"
    routes: ClassVar[Mapping[str, str]] = {
        "/responses": TURN,
        "/responses/input_tokens": COUNT,
        "/responses/compact": COMPACTION,
    }
    collector, splice, summary_api = ResponsesCollector, _ResponsesSplice, Responses()

    def reply_of(self, response: Json) -> list[Json]:
        return list(response["output"]) if response.get("status") in (None, "completed", "incomplete") else []

    def joined(self, responses: Sequence[Json], ours: Collection[str]) -> Json:
        items = (item for response in responses for item in response.get("output") or ())
        output = [item for item in items if not (item.get("type") == "function_call" and item.get("name") in ours)]
        return responses[-1] | {"output": output, "id": responses[0].get("id")}  # a stream has begun with that id

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": call.id, "output": text} for call, text in answers]

    def held_ids(self, body: Json) -> list[object]:
        return [*filter(None, [body.get("previous_response_id"), _conversation(body)])]

    def given_ids(self, body: Json, response: Json) -> list[object]:
        items = (item.get("id") for item in self.reply_of(response))
        return [] if body.get("store") is False else [*filter(None, [response.get("id"), _conversation(body), *items])]

    def leaves_the_choice(self, body: Json) -> bool:
        return super().leaves_the_choice(body) and not body.get("background")


def _conversation(body: Json) -> object:
    given = body.get("conversation")
    return given.get("id") if isinstance(given, dict) else given
