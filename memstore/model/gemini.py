"""Gemini's contents: the calls of a turn in one, and all their responses in the next, in the same order.

A part is named by its one field, which the API takes in camel case or in snake case.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from memstore.model.attachments import file_tokens, image_tokens
from memstore.model.content import Unread
from memstore.model.dialect import OPENING, ShapedDialect, as_object, own_form, result_text, with_media_note
from memstore.model.parsed import Call, Json, Media, Parsed, Result, as_text

GEMINI = "gemini"
CALL, RESPONSE, SIGNATURE = "functionCall", "functionResponse", "thoughtSignature"
ATTACHMENTS = ("inlineData", "fileData")

_ROLES = {None: "user", "user": "user", "tool": "user", "function": "user", "model": "assistant"}
# The API's own names for a function's output, and those of its SDK, Pydantic AI and Vercel's AI SDK.
_OUTPUT_KEYS = ("output", "error", "result", "return_value", "content")
# Gemini 3 refuses a call with no signature, and takes this one on a call that another model made.
_NOT_ITS_OWN = "skip_thought_signature_validator"
_SNAKE = re.compile(r"_([a-z])")


class GeminiDialect(ShapedDialect):
    system, call_ids, opens_with_user, takes_image_links = "beside it", "not needed", True, False

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def user_message(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def tool_definition(self, named: Json, schema: Json) -> Json:
        return {"functionDeclarations": [named | {"parametersJsonSchema": schema}]}

    def image_in_result(self, url: str) -> Json | None:
        return _image_part(url)

    def owns(self, message: Json) -> bool:
        return is_content(message)

    def parse(self, message: Json) -> Parsed:
        role, unread = _ROLES[message.get("role")], Unread()
        texts, calls, results, media, thoughts = list[str](), list[Call](), list[Result](), list[Media](), list[Json]()
        is_sound, follows_text = message.keys() <= {"role", "parts"} and bool(message["parts"]), False
        for given in message["parts"]:
            part, read = camel(given), ["text", CALL, RESPONSE, *ATTACHMENTS]
            match part:
                case {"thought": True}:
                    thoughts.append(given)
                    read = []
                case {"text": str(text)}:
                    # A model's text is in pieces only because it was streamed.
                    texts.append(texts.pop() + text if follows_text and role == "assistant" else text)
                case {"functionCall": dict(call)} if role == "assistant":
                    name = as_text(call.get("name"))
                    calls.append(Call(as_text(call.get("id") or name), name, as_text(call.get("args") or {})))
                    is_sound &= bool(name) and isinstance(call.get("args"), dict | None)
                case {"functionResponse": dict(answer)} if role == "user":
                    results.append(_result(given, answer, unread))
                case {"inlineData": dict(_)} | {"fileData": dict(_)}:
                    media.append(_media(part))
                case _:
                    if rest := {key: value for key, value in part.items() if key != SIGNATURE}:
                        texts.append(as_text(unread.readable(rest, media=media)))
                    is_sound &= part.keys().isdisjoint((CALL, RESPONSE))
                    read = [*rest]
            unread.add(part, read)
            follows_text = "text" in part and not part.get("thought")
        content = "\n".join(filter(None, texts))
        return Parsed(
            "tool" if results and not (content or media) else role,
            content,
            tuple(calls),
            tuple(results),
            tuple(media),
            reasoning=tuple(thoughts) if role == "assistant" else (),
            unread=unread.text,
            hidden_tokens=unread.hidden_tokens,
            original=message | {"role": "model" if role == "assistant" else "user"},
            valid_for=frozenset({GEMINI} if is_sound else ()),
            parts=tuple(texts),
        )

    def essence(self, message: Json) -> tuple[object, object]:
        """A client may split text, drop thoughts, and make up ids."""
        parts = [part for part in map(camel, message["parts"]) if not part.get("thought")]
        text = "".join(as_text(part.get("text")) for part in parts)
        rest = [
            _essence(name, value) for part in parts for name, value in part.items() if name not in ("text", SIGNATURE)
        ]
        return ([text.strip(), *rest], "model") if message.get("role") == "model" else ([text, *rest], "user")

    def thinking(self, message: Json) -> list[str]:
        parts = [*map(camel, message["parts"])]
        thoughts = "".join(as_text(part.get("text")) for part in parts if part.get("thought"))
        return [*filter(None, [thoughts, *(_standard(as_text(part.get(SIGNATURE))) for part in parts)])]

    def with_call_ids_of(self, message: Json, other: Json) -> Json:
        calls = (part for part in other["parts"] if field_of(part, CALL))
        parts = [_with_call_of(part, next(calls)) if field_of(part, CALL) else part for part in message["parts"]]
        return message | {"parts": parts}

    def cuttable(self, message: Json) -> Iterator[tuple[Json, str]]:
        """A signature stays on its part."""
        for part in message["parts"]:
            call, answer = field_of(part, CALL) or {}, field_of(part, RESPONSE) or {}
            response = answer.get("response")
            key = output_key(response)
            is_text = key and isinstance(answer["response"][key], str)
            output = (answer["response"], key or "") if is_text else (answer, "response")
            places = ((part, "text"), (call, "args"), output)
            yield from (
                (holder, name) for holder, name in places if holder.get(name) and type(holder[name]) in (str, dict)
            )

    def drop_attachments(self, message: Json, note: str) -> bool:
        before = message["parts"]
        message["parts"] = [part if camel(part).keys().isdisjoint(ATTACHMENTS) else {"text": note} for part in before]
        dropped = [(field_of(part, RESPONSE) or {}).pop("parts", None) for part in before]
        return any(dropped) or message["parts"] != before

    def write_message(self, message: Parsed) -> Json:
        if original := own_form(message, GEMINI):
            return original | {"parts": [part for part in original["parts"] if field_of(part, RESPONSE) is None]}
        return {"role": "model" if message.role == "assistant" else "user", "parts": _rebuilt(message)}

    def write_results(self, results: Sequence[Result], written: Sequence[Json]) -> list[Json]:
        calls = [call for message in written for part in message["parts"] if (call := field_of(part, CALL))]
        return [{"role": "user", "parts": [_response(*pair)]} for pair in zip(results, calls, strict=True)]

    def merged(self, messages: Sequence[Json]) -> list[Json]:
        return merged(messages)

    def opened(self, messages: list[Json]) -> list[Json]:
        """A call must follow a content of the user's."""
        is_open = messages and messages[0].get("role") != "model"
        return merged(messages if is_open else [self.user_message(OPENING), *messages])


def is_content(message: Json) -> bool:
    """As opposed to the messages of other libraries that have `parts`, each of which says its type."""
    parts, role = message.get("parts"), message.get("role")
    if not isinstance(parts, list) or not isinstance(role, str | None) or role not in _ROLES:
        return False
    is_bare = message.get("content") is None if role else message.keys() <= {"role", "parts"}
    return is_bare and all(isinstance(part, dict) and part.keys().isdisjoint(("type", "kind")) for part in parts)


def camel(fields: Json) -> Json:
    """One level of fields, without the nulls that the SDK's objects have."""
    return {_SNAKE.sub(lambda found: found[1].upper(), key): one for key, one in fields.items() if one is not None}


def field_of(part: Json, name: str) -> Json | None:
    found = camel(part).get(name)
    return found if isinstance(found, dict) else None


def output_key(response: object) -> str | None:
    """The key of a function's response that holds all of its output."""
    keys = [key for key in response if key != "name"] if isinstance(response, dict) else []
    return keys[0] if len(keys) == 1 and keys[0] in _OUTPUT_KEYS else None


def _result(part: Json, answer: Json, unread: Unread) -> Result:
    response, name, attached = answer.get("response"), as_text(answer.get("name")), answer.get("parts")
    key = output_key(response)
    output: Any = answer["response"][key] if key else response
    media = [_media(camel(one)) for one in attached if isinstance(one, dict)] if isinstance(attached, list) else []
    unread.add(answer, ("id", "name", "response", "parts"))
    valid_for = frozenset({GEMINI} if name and isinstance(response, dict) else ())
    is_error = True if key == "error" and output else None
    call_id = as_text(answer.get("id") or name)
    other_ids = () if name in ("", call_id) else (name,)  # a call with no id goes by its name, but clients make one up
    return Result(call_id, as_text(output), is_error, tuple(media), part, valid_for, other_ids)


def _media(part: Json) -> Media:
    blob = camel(field_of(part, "inlineData") or {})
    kind, data = as_text(blob.get("mimeType")), as_text(blob.get("data"))
    if not (data and kind.startswith("image/")):
        return Media(None, file_tokens(data, is_sound=kind.startswith("audio/")))
    return Media(f"data:{kind};base64,{_standard(data)}", image_tokens(data, is_full_size=False))


def _standard(base64: str) -> str:
    """The Python SDK writes bytes in the alphabet for URLs, whichever it read."""
    return base64.replace("-", "+").replace("_", "/")


def joined_parts(parts: Iterable[Json]) -> list[Json]:
    """The pieces of a streamed text as one part. A part with a signature stays as it is."""

    def kind(part: Json) -> object:
        is_plain = isinstance(part.get("text"), str) and part.keys() <= {"text", "thought"}
        return bool(part.get("thought")) if is_plain else None

    joined: list[Json] = []
    for is_thought, run in itertools.groupby(parts, kind):
        pieces = [*run]
        if is_thought is None:
            joined += pieces
        elif text := "".join(piece["text"] for piece in pieces):
            joined.append(pieces[0] | {"text": text})
    return joined


def _essence(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return [name, value]
    fields = {key: one for key, one in camel(value).items() if one and key != "id"}
    if isinstance(fields.get("data"), str):
        fields["data"] = _standard(fields["data"])
    # JavaScript gives 1.0 back as 1.
    return [name, json.loads(json.dumps(fields), parse_float=lambda text: _whole(float(text)))]


def _with_call_of(part: Json, other: Json) -> Json:
    return {key: one for key, one in part.items() if key != "function_call"} | {CALL: field_of(other, CALL)}


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def merged(contents: Sequence[Json]) -> list[Json]:
    """With one content for each reply, and one for the responses to it. The others stay the same objects."""
    joined: list[Json] = []
    for content in contents:
        last = joined[-1] if joined else {}
        if last.get("role") == content.get("role") == "model" or (_responds(last) and _responds(content)):
            content = last | {"parts": [*joined.pop()["parts"], *content["parts"]]}
        joined.append(content)
    return joined


def _responds(content: Json) -> bool:
    return any(field_of(part, RESPONSE) for part in content.get("parts", ())[-1:])


def _rebuilt(message: Parsed) -> list[Json]:
    """Only a user's images can be passed on, and only as data, since Gemini needs to be told a link's type."""
    images = [*filter(None, (_image_part(one.url or "") for one in message.media if message.role == "user"))]
    text = with_media_note(message.content, len(message.media) - len(images))
    calls: list[Json] = [
        {CALL: {"name": one.tool or "tool", "args": as_object(one.arguments)}} for one in message.calls
    ]
    signed = [call | {SIGNATURE: _NOT_ITS_OWN} for call in calls[:1]]
    return [*([{"text": text}] if text else ()), *images, *signed, *calls[1:]] or [{"text": "[empty]"}]


def _image_part(url: str) -> Json | None:
    header, _, data = url.partition(";base64,")
    return {"inlineData": {"mimeType": header[5:], "data": data}} if data and header.startswith("data:") else None


def response_part(name: str, given_id: object, response: Json) -> Json:
    return {RESPONSE: ({"id": given_id} if given_id else {}) | {"name": name, "response": response}}


def _response(result: Result, call: Json) -> Json:
    """With the call's own id or none, since some clients make one up."""
    if not (original := own_form(result, GEMINI)):
        return response_part(
            call["name"], call.get("id"), {"error" if result.is_error else "output": result_text(result)}
        )
    ids, key = {"id": call["id"]} if call.get("id") else {}, RESPONSE if original.get(RESPONSE) else "function_response"
    fields = {name: value for name, value in original[key].items() if name != "id"}
    return original | {key: ids | fields | {"name": call["name"]}}
