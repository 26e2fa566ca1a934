"""Gemini's own `generateContent`."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from memstore.llm.apis import CUT_SHORT, Api, BadAnswer, Prompt, dicts_in
from memstore.model.gemini import CALL, SIGNATURE, camel, field_of, is_content, joined_parts, merged, response_part
from memstore.model.messages import GEMINI, Call, Json
from memstore.proxy.wires.wire import COUNT, TURN, Splice, Wire

_STREAMED, _COUNTED = ":streamGenerateContent", ":countTokens"
_DECLARED = "functionDeclarations"


class _GeminiCollector:
    """Each event is a response with some of the parts. The last has the reason to finish."""

    def __init__(self) -> None:
        self._response: Json = {}
        self._parts: list[Json] = []

    def add(self, event: Json) -> Json | None:
        self._response |= event
        self._parts += _parts(event)
        return _with_parts(self._response, joined_parts(self._parts)) if _candidate(event).get("finishReason") else None


class _GeminiSplice(Splice):
    _id: object = None  # of the first answer. Pydantic AI takes another for a broken stream that was begun again.

    def begin_answer(self) -> None:
        super().begin_answer()
        self._calls: list[Json] = []

    def shown(self, event: Json) -> Json | None:
        parts, self._id = _parts(event), self._id or event.get("responseId")
        event = event | {"responseId": self._id} if self.has_begun and self._id else event
        self.has_output |= bool(parts)
        calls = [part for part in parts if CALL in part]
        for part in calls:
            self._add_part(len(self._indexes), part[CALL].get("name"), is_call=True)
        earlier, self._calls = self._calls, self._calls + calls
        if not self._has_our_call:
            return event
        kept = _without(self.ours, [*earlier, *parts])[len(_without(self.ours, earlier)) :]
        if self.goes_on or not _candidate(event).get("finishReason"):
            unfinished = {name: value for name, value in _candidate(event).items() if name != "finishReason"}
            return _with_parts(event | {"candidates": [unfinished]}, kept) if kept else None
        return _with_parts(event, kept or [{"text": ""}])  # the SDK's chats forget a turn that has an empty piece


class _GeminiApi(Api):
    """The model is named in the URL."""

    usage_field = "usageMetadata"

    def request(self, model: str, prompt: Prompt, text: str, most: int, refused: frozenset[str]) -> Json:
        return {
            "systemInstruction": {"parts": [{"text": prompt.with_schema}]},
            "contents": [{"role": "user", "parts": [{"text": text}]}],
            "generationConfig": {"maxOutputTokens": most, "responseMimeType": "application/json"},
        }

    def text_of(self, body: Json) -> str:
        match body.get("candidates"):
            case [{"finishReason": "MAX_TOKENS"}, *_]:
                raise BadAnswer(CUT_SHORT)
            case [{"content": {"parts": parts}}, *_]:
                return "".join(str(part.get("text") or "") for part in dicts_in(parts) if not part.get("thought"))
        return ""


class GeminiWire(Wire):
    provider, format, list_field = GEMINI, GEMINI, "contents"
    routes: ClassVar[Mapping[str, str]] = {":generateContent": TURN, _STREAMED: TURN, _COUNTED: COUNT}
    upstream, variables = "https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",)
    key_fields = ("x-goog-api-key", "?key")
    usage_field, model_field = "usageMetadata", "modelVersion"
    collector, splice, summary_api = _GeminiCollector, _GeminiSplice, _GeminiApi()

    def tidied(self, body: Json, messages: Sequence[Json]) -> tuple[Json, Sequence[Json]]:
        """The SDK's chats keep each piece of a streamed reply as a content of its own."""
        if not all(map(is_content, messages)):
            raise ValueError("not Gemini's contents")
        return camel(body), merged([one if one.get("role") else one | {"role": "user"} for one in messages])

    def model_of(self, body: Json) -> str:
        return self.path.rpartition("/")[2].rpartition(":")[0]

    def streams(self, body: Json) -> bool:
        return self.path.endswith(_STREAMED)

    def path_unstreamed(self, path: str) -> str:
        return f"{path.rpartition(':')[0]}:generateContent"

    def system_of(self, body: Json) -> str | list[Json] | None:
        given = body.get("systemInstruction")
        parts = given.get("parts") if isinstance(given, dict) else given
        return [parts] if isinstance(parts, dict) else parts

    def written(self, body: Json, messages: Sequence[Json], system: str | list[Json] | None) -> Json:
        body = body | {"contents": merged(messages)}
        if system and system != self.system_of(body):
            body["systemInstruction"] = {"parts": [{"text": system}] if isinstance(system, str) else system}
        if self.path.endswith(_COUNTED) and len(body) > 1:  # it takes nothing beside bare contents
            return {"generateContentRequest": {"model": f"models/{self.model_of(body)}"} | body}
        return body

    def follows_a_cache(self, body: Json) -> bool:
        return bool(body.get("cachedContent"))

    def whole(self, answer: Any) -> Any:
        """Without `alt=sse`, a stream is one array."""
        if not isinstance(answer, list) or not all(isinstance(event, dict) for event in answer):
            return answer
        return next(filter(None, map(_GeminiCollector().add, answer)), None)

    def as_answer(self, response: Json) -> object:
        return [response] if self.path.endswith(_STREAMED) else response

    def error_event(self, status: int, error: Json) -> bytes:
        name = "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT"
        fields = {"code": status, "message": error["error"]["message"], "status": name}
        return b"data: %s\n\n" % json.dumps({"error": fields}).encode()

    def reply_of(self, response: Json) -> list[Json]:
        parts = joined_parts(_parts(response))
        return [{"role": "model", "parts": parts}] if parts else []

    def has_run_tools(self, response: Json) -> bool:
        return "toolUsePromptTokenCount" in (response.get(self.usage_field) or ())

    def joined(self, responses: Sequence[Json], ours: Collection[str]) -> Json:
        return _with_parts(responses[-1], [part for one in responses for part in _without(ours, _parts(one))])

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        parts = [response_part(call.tool, call.id != call.tool and call.id, {"output": text}) for call, text in answers]
        return [{"role": "user", "parts": parts}]

    def leaves_the_choice(self, body: Json) -> bool:
        calling = _calling(body)
        is_free = str(calling.get("mode", "AUTO")).upper() in ("AUTO", "VALIDATED", "MODE_UNSPECIFIED")
        is_narrowed = calling.get("allowedFunctionNames") or calling.get("streamFunctionCallArguments")
        config = _settings(body, "generationConfig")
        is_one_text = config.get("candidateCount", 1) == 1 and config.get("responseMimeType") in (None, "text/plain")
        return is_free and not is_narrowed and is_one_text

    def no_calls(self, body: Json) -> Json:
        return {"toolConfig": _settings(body, "toolConfig") | {"functionCallingConfig": {"mode": "NONE"}}}

    def with_tools(self, tools: Sequence[Json], added: Sequence[Json]) -> list[Json]:
        """Some models take only one tool that declares functions."""
        at = max(at for at, tool in enumerate(tools) if _declared(tool))
        declared = [one for tool in (tools[at], *added) for one in _declared(tool)]
        return [*tools[:at], camel(tools[at]) | {_DECLARED: declared}, *tools[at + 1 :]]

    def tool_names(self, tools: Sequence[Json]) -> list[str]:
        return [str(one.get("name")) for tool in tools for one in _declared(tool) if isinstance(one, dict)]


def _settings(fields: Json, name: str) -> Json:
    return camel(field_of(fields, name) or {})


def _calling(body: Json) -> Json:
    return _settings(_settings(body, "toolConfig"), "functionCallingConfig")


def _declared(tool: object) -> list[Json]:
    found = camel(tool).get(_DECLARED) if isinstance(tool, dict) else None
    return found if isinstance(found, list) else []


def _candidate(response: Json) -> Json:
    return next((one for one in response.get("candidates") or () if not one.get("index")), {})


def _parts(response: Json) -> list[Json]:
    return (_candidate(response).get("content") or {}).get("parts") or []


def _with_parts(response: Json, parts: list[Json]) -> Json:
    return response | {"candidates": [_candidate(response) | {"content": {"role": "model", "parts": parts}}]}


def _without(ours: Collection[str], parts: Sequence[Json]) -> list[Json]:
    """Only an answer's first call is signed. If that is ours, the client's first needs the signature."""
    kept = [part for part in parts if part.get(CALL, {}).get("name") not in ours]
    signature = next((part.get(SIGNATURE) for part in parts if CALL in part), None)
    first = next((part for part in kept if CALL in part), None)
    return [{SIGNATURE: signature} | part if part is first and signature else part for part in kept]
