"""Reading Gemini's contents. A part is named by its one field, which the API takes in camel case or in snake case."""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any

from memstore.model.attachments import file_tokens, image_tokens
from memstore.model.content import Unread
from memstore.model.parsed import GEMINI, Call, Json, Media, Parsed, Result, as_text

CALL, RESPONSE, SIGNATURE = "functionCall", "functionResponse", "thoughtSignature"
ATTACHMENTS = ("inlineData", "fileData")

_ROLES = {None: "user", "user": "user", "tool": "user", "function": "user", "model": "assistant"}
# The API's own names for a function's output, and those of its SDK, Pydantic AI and Vercel's AI SDK.
_OUTPUT_KEYS = ("output", "error", "result", "return_value", "content")
_SNAKE = re.compile(r"_([a-z])")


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


def parse_content(message: Json) -> Parsed:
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


def _result(part: Json, answer: Json, unread: Unread) -> Result:
    response, name, attached = answer.get("response"), as_text(answer.get("name")), answer.get("parts")
    key = output_key(response)
    output: Any = answer["response"][key] if key else response
    media = [_media(camel(one)) for one in attached if isinstance(one, dict)] if isinstance(attached, list) else []
    unread.add(answer, ("id", "name", "response", "parts"))
    valid_for = frozenset({GEMINI} if name and isinstance(response, dict) else ())
    is_error = True if key == "error" and output else None
    return Result(as_text(answer.get("id") or name), as_text(output), is_error, tuple(media), part, valid_for, name)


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


def essence_of(message: Json) -> list[Any]:
    """What stays the same when a client has kept a content. It may split text, drop thoughts, and make up ids."""
    parts = [part for part in map(camel, message["parts"]) if not part.get("thought")]
    text = "".join(as_text(part.get("text")) for part in parts)
    rest = [_essence(name, value) for part in parts for name, value in part.items() if name not in ("text", SIGNATURE)]
    return [text.strip() if message.get("role") == "model" else text, *rest]


def _essence(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return [name, value]
    fields = {key: one for key, one in camel(value).items() if one and key != "id"}
    if isinstance(fields.get("data"), str):
        fields["data"] = _standard(fields["data"])
    # JavaScript gives 1.0 back as 1.
    return [name, json.loads(json.dumps(fields), parse_float=lambda text: _whole(float(text)))]


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def thinking_of(message: Json) -> list[str]:
    """The thoughts and the signatures, which `essence_of` leaves out."""
    parts = [*map(camel, message["parts"])]
    thoughts = "".join(as_text(part.get("text")) for part in parts if part.get("thought"))
    return [*filter(None, [thoughts, *(_standard(as_text(part.get(SIGNATURE))) for part in parts)])]
