"""OpenAI's Chat Completions, which many other servers speak too."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from memstore.llm.apis import Chat
from memstore.model.messages import OPENAI, Call, Json
from memstore.model.streams import ChatCollector
from memstore.proxy.wires.wire import TURN, OpenAIWire, Splice


class _ChatSplice(Splice):
    def begin_answer(self) -> None:
        super().begin_answer()
        self._call_ids: dict[object, object] = {}  # by index, since some servers give each call the index 0

    def shown(self, event: Json) -> Json | None:
        choice = next(iter(event.get("choices") or ()), None)
        if choice is None:
            return None if self.goes_on else event
        delta = choice.get("delta") or {}
        self.has_output |= any(value for name, value in delta.items() if name != "role")
        calls = [*filter(None, map(self._shown_call, delta.get("tool_calls") or ()))]
        is_held = self.goes_on and (choice.get("finish_reason") or event.get("usage"))
        repeats_role = self.has_begun and "role" in delta  # the SDKs join what is repeated
        if calls == (delta.get("tool_calls") or []) and not (is_held or repeats_role):
            return event
        delta = {
            name: value
            for name, value in delta.items()
            if name != "tool_calls" and (name != "role" or not repeats_role)
        }
        choice = choice | {"delta": delta | ({"tool_calls": calls} if calls else {})}
        return event | (
            {"choices": [choice | {"finish_reason": None}], "usage": None} if is_held else {"choices": [choice]}
        )

    def _shown_call(self, call: Json) -> Json | None:
        index = call.get("index")
        if index not in self._indexes or call.get("id") not in (None, "", self._call_ids[index]):
            self._add_part(index, (call.get("function") or {}).get("name"), is_call=True)
            self._call_ids[index] = call.get("id")
        return None if self._indexes[index] is None else self._renumbered(call, "index") if index is not None else call


class ChatWire(OpenAIWire):
    format, list_field = OPENAI, "messages"
    routes: ClassVar[Mapping[str, str]] = {"/chat/completions": TURN}
    collector, splice, summary_api = ChatCollector, _ChatSplice, Chat()

    def reply_of(self, response: Json) -> list[Json]:
        message = response["choices"][0]["message"]
        given = {name: value for name, value in message.items() if value not in (None, [], {})}
        is_empty = not any(value for name, value in given.items() if name != "role")
        return [] if is_empty else [{"role": "assistant", "content": None} | given]

    def joined(self, responses: Sequence[Json], ours: Collection[str]) -> Json:
        messages, choice = [one["choices"][0]["message"] for one in responses], responses[-1]["choices"][0]
        message = {name: value for name, value in messages[-1].items() if name != "tool_calls"}
        if earlier := "".join(one["content"] for one in messages[:-1] if isinstance(one.get("content"), str)):
            content = message.get("content") or ""
            is_text = isinstance(content, str)
            message["content"] = earlier + content if is_text else [{"type": "text", "text": earlier}, *content]
        calls = [one for one in messages[-1].get("tool_calls") or () if self.tool_names([one])[0] not in ours]
        return responses[-1] | {"choices": [choice | {"message": message | ({"tool_calls": calls} if calls else {})}]}

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in answers]

    def leaves_the_choice(self, body: Json) -> bool:
        return super().leaves_the_choice(body) and body.get("n") in (None, 1)

    def tool_names(self, tools: Sequence[Json]) -> list[str]:
        return [str((tool.get("function") or tool.get("custom") or {}).get("name")) for tool in tools]
