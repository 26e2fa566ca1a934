"""How each model API is asked for a JSON answer, and where its reply holds it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from memstore.errors import Unavailable
from memstore.model.messages import Json
from memstore.model.tokens import count_tokens

_FRAMING = 24
CUT_SHORT = "the answer was cut short; raise max_output_tokens"


class BadAnswer(Unavailable):
    """The call failed, or its answer is of no use. The message never quotes the answer, which `forget` would miss."""


class TooLong(BadAnswer):
    """The server's window is smaller than the input."""


@dataclass(frozen=True)
class Prompt:
    purpose: str
    instructions: str
    schema: Json

    @property
    def tokens(self) -> int:
        return count_tokens(self.instructions) + count_tokens(json.dumps(self.schema)) + _FRAMING

    @property
    def with_schema(self) -> str:
        """The instructions for a server that takes no schema."""
        return f"{self.instructions}\n\nAnswer in JSON, with this schema: {json.dumps(self.schema)}"


def object_schema(**properties: Json) -> Json:
    """Strict mode wants every field required, and no others allowed."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


class Api:
    usage_field: ClassVar[str] = "usage"
    # The options that some servers turn down, each with the words by which their error names it.
    newer_options: ClassVar[Mapping[str, re.Pattern[str]]] = {}

    def request(self, model: str, prompt: Prompt, text: str, most: int, refused: frozenset[str]) -> Json:
        """For an answer of at most `most` tokens, without the `refused` options."""
        raise NotImplementedError

    def text_of(self, body: Json) -> str:
        """Raises `BadAnswer` if the reply says that it is not whole."""
        raise NotImplementedError


class Chat(Api):
    newer_options: ClassVar = {
        "max_completion_tokens": re.compile("max_completion_tokens"),
        "json_schema": re.compile("json_schema|response_format"),
    }

    def request(self, model: str, prompt: Prompt, text: str, most: int, refused: frozenset[str]) -> Json:
        instructions, form = prompt.instructions, dict[str, Any](type="json_schema", json_schema=_strictly(prompt))
        if "json_schema" in refused:
            instructions, form = prompt.with_schema, {"type": "json_object"}
        # A server without schemas may ignore the newer name of the limit, and the cap on spending needs the limit.
        limit = "max_tokens" if refused else "max_completion_tokens"
        return {"model": model, "messages": _messages(instructions, text), limit: most, "response_format": form}

    def text_of(self, body: Json) -> str:
        match body.get("choices"):
            case [{"message": {"refusal": str(refusal)}}, *_] if refusal:
                raise BadAnswer("the model refused")
            case [{"finish_reason": "length"}, *_]:
                raise BadAnswer(CUT_SHORT)
            case [{"finish_reason": "content_filter"}, *_]:
                raise BadAnswer("the provider's content filter stopped the answer")
            case [{"message": {"content": str(text)}}, *_]:
                return text
        return ""


class Responses(Api):
    def request(self, model: str, prompt: Prompt, text: str, most: int, refused: frozenset[str]) -> Json:
        output, messages = (
            {"format": {"type": "json_schema", **_strictly(prompt)}},
            _messages(prompt.instructions, text),
        )
        return {"model": model, "input": messages, "max_output_tokens": most, "store": False, "text": output}

    def text_of(self, body: Json) -> str:
        match body:
            case {"incomplete_details": {"reason": "max_output_tokens"}}:
                raise BadAnswer(CUT_SHORT)
            case {"incomplete_details": {"reason": str(reason)}} | {"error": {"code": str(reason)}}:
                raise BadAnswer(f"the response did not complete: {reason:.60}")
        text = ""
        for item in dicts_in(body.get("output")):
            for part in dicts_in(item.get("content")):
                if part.get("type") == "refusal":
                    raise BadAnswer("the model refused")
                if part.get("type") == "output_text" and item.get("phase") != "commentary":
                    text += str(part.get("text") or "")
        return text


class Messages(Api):
    newer_options: ClassVar = {"output_config": re.compile("output_config|output.format|structured output")}

    def request(self, model: str, prompt: Prompt, text: str, most: int, refused: frozenset[str]) -> Json:
        request = {"model": model, "max_tokens": most, "messages": [{"role": "user", "content": text}]}
        if refused:
            return request | {"system": prompt.with_schema}
        form = {"type": "json_schema", "schema": _without_limits(prompt.schema)}
        return request | {"system": prompt.instructions, "output_config": {"format": form}}

    def text_of(self, body: Json) -> str:
        match body.get("stop_reason"):
            case "refusal":
                raise BadAnswer("the model refused")
            case "max_tokens":
                raise BadAnswer(CUT_SHORT)
            case "model_context_window_exceeded":
                raise TooLong("the answer did not fit the model's window")
        return "".join(str(block.get("text")) for block in dicts_in(body.get("content")) if block.get("type") == "text")


def _strictly(prompt: Prompt) -> Json:
    return {"name": prompt.purpose, "strict": True, "schema": prompt.schema}


def _messages(instructions: str, text: str) -> list[Json]:
    return [{"role": "system", "content": instructions}, {"role": "user", "content": text}]


def _without_limits(schema: Json) -> Json:
    """Anthropic refuses a schema that bounds a string or a list."""
    kept = {key: value for key, value in schema.items() if key not in ("maxLength", "maxItems", "pattern")}
    if "items" in kept:
        kept["items"] = _without_limits(kept["items"])
    if "properties" in kept:
        kept["properties"] = {name: _without_limits(field) for name, field in kept["properties"].items()}
    return kept


def dicts_in(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
