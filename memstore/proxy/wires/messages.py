"""Anthropic's Messages."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from memstore.llm.apis import Messages
from memstore.model.messages import ANTHROPIC, Call, Json
from memstore.model.streams import AnthropicCollector
from memstore.proxy.wires.wire import COUNT, TURN, Declined, Splice, Wire, asks_for_json


class _MessagesSplice(Splice):
    _usage: Json | None = None  # of the input of an answer whose start the client did not get

    def shown(self, event: Json) -> Json | None:
        kind = event.get("type")
        if kind == "message_start" and self.has_begun:
            self._usage = event["message"].get("usage")
            return None
        if kind == "content_block_start":
            block = event["content_block"]
            self._add_part(event.get("index"), block.get("name"), block.get("type") == "tool_use")
        if kind in ("message_delta", "message_stop") and self.goes_on:
            return None
        if kind == "message_delta" and self._usage:
            totals = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            return event | {"usage": self._usage | totals}
        return self._renumbered(event, "index") if "index" in event else event


class MessagesWire(Wire):
    provider, format, list_field, system_field = ANTHROPIC, ANTHROPIC, "messages", "system"
    routes: ClassVar[Mapping[str, str]] = {"/messages": TURN, "/messages/count_tokens": COUNT}
    upstream, key_fields = "https://api.anthropic.com", ("x-api-key",)
    variables = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")
    collector, splice, summary_api = AnthropicCollector, _MessagesSplice, Messages()

    @staticmethod
    def path_under(base: str, path: str) -> str:
        """Anthropic's SDKs put the API's version in the path, and Vercel's takes it to end the base URL."""
        if base.rstrip("/").endswith("/v1"):
            return path.removeprefix("/v1") if path.startswith("/v1/") else path
        return f"/v1{path}" if path.startswith("/messages") else path

    def reply_of(self, response: Json) -> list[Json]:
        return [{"role": "assistant", "content": response["content"]}] if response["content"] else []

    def joined(self, responses: Sequence[Json], ours: Collection[str]) -> Json:
        blocks = (block for response in responses for block in response["content"])
        content = [one for one in blocks if not (one.get("type") == "tool_use" and one.get("name") in ours)]
        return responses[-1] | {"content": content}

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in answers]
        return [{"role": "user", "content": blocks}]

    def check_wanted(self, headers: Mapping[str, str], body: Json) -> None:
        """The SDK's tool runner uses a thread, which cannot be shortened. Told that it is lost, it sends it all."""
        if "BetaToolRunner" in headers.get("x-stainless-helper", "") and self.held_ids(body):
            error = {"type": "not_found_error", "message": "memstore: send the whole history, so that it can be fitted"}
            raise Declined(404, {"type": "error", "error": error | {"details": {"error_code": "thread_not_found"}}})

    def no_calls(self, body: Json) -> Json:
        return {"tool_choice": {"type": "none"}}

    def held_ids(self, body: Json) -> list[object]:
        thread = body.get("thread")
        is_continued = isinstance(thread, dict) and thread.get("type") == "continue"
        return [body["thread"].get("previous_message_id") or "unknown"] if is_continued else []

    def given_ids(self, body: Json, response: Json) -> list[object]:
        return [*filter(None, [body.get("thread") and response.get("id")])]

    def leaves_the_choice(self, body: Json) -> bool:
        """A thread keeps its first tools, and the proxy would not see its later calls."""
        choice = body.get("tool_choice") or {"type": "auto"}
        return (
            isinstance(choice, dict)
            and choice.get("type") == "auto"
            and not (body.get("thread") or asks_for_json(body))
        )
