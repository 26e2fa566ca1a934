"""Gemini's contents: the calls of a turn in one, and all their responses in the next, in the same order."""

from collections.abc import Sequence

from memstore.context.formats.anthropic import OPENING
from memstore.context.formats.turn import (
    Answer,
    Piece,
    Said,
    Turn,
    as_object,
    data_message,
    own_form,
    result_text,
    with_media_note,
)
from memstore.model.messages import GEMINI, Json, Parsed
from memstore.model.parts import CALL, RESPONSE, SIGNATURE, field_of

# Gemini 3 refuses a call with no signature, and takes this one on a call that another model made.
_NOT_ITS_OWN = "skip_thought_signature_validator"


def pieces(turn: Turn) -> list[Piece]:
    messages = [said for said in turn.messages if own_form(said.message, GEMINI) or not said.message.only_reasons]
    written = [*map(_message, messages)]
    called = [call for piece in written for part in piece.message["parts"] if (call := field_of(part, CALL))]
    answers = sorted(turn.answers, key=lambda answer: answer.place)
    return written + [_result(answer, call) for answer, call in zip(answers, called, strict=True)]


def join(pieces: Sequence[Piece], turn: Turn) -> list[Json]:
    return merged([piece.message for piece in pieces])


def merged(contents: Sequence[Json]) -> list[Json]:
    """With one content for each reply, and one for the responses to it. The others stay the same objects."""
    joined: list[Json] = []
    for content in contents:
        last = joined[-1] if joined else {}
        if last.get("role") == content.get("role") == "model" or (_responds(last) and _responds(content)):
            content = last | {"parts": [*joined.pop()["parts"], *content["parts"]]}
        joined.append(content)
    return joined


def opened(contents: list[Json]) -> list[Json]:
    """A call must follow a content of the user's."""
    is_open = contents and contents[0].get("role") != "model"
    return merged(contents if is_open else [data_message(OPENING, GEMINI), *contents])


def _responds(content: Json) -> bool:
    return any(field_of(part, RESPONSE) for part in content.get("parts", ())[-1:])


def _message(said: Said) -> Piece:
    if original := own_form(said.message, GEMINI):
        parts = [part for part in original["parts"] if field_of(part, RESPONSE) is None]  # they go with their calls
        return Piece(said.position, original | {"parts": parts})
    role = "model" if said.message.role == "assistant" else "user"
    return Piece(said.position, {"role": role, "parts": _rebuilt(said.message)}, True)


def _rebuilt(message: Parsed) -> list[Json]:
    """Only a user's images can be passed on, and only as data, since Gemini needs to be told a link's type."""
    images = [*filter(None, (image_part(one.url or "") for one in message.media if message.role == "user"))]
    text = with_media_note(message.content, len(message.media) - len(images))
    calls: list[Json] = [
        {CALL: {"name": one.tool or "tool", "args": as_object(one.arguments)}} for one in message.calls
    ]
    signed = [call | {SIGNATURE: _NOT_ITS_OWN} for call in calls[:1]]
    return [*([{"text": text}] if text else ()), *images, *signed, *calls[1:]] or [{"text": "[empty]"}]


def image_part(url: str) -> Json | None:
    header, _, data = url.partition(";base64,")
    return {"inlineData": {"mimeType": header[5:], "data": data}} if data and header.startswith("data:") else None


def response_part(name: str, given_id: object, response: Json) -> Json:
    return {RESPONSE: ({"id": given_id} if given_id else {}) | {"name": name, "response": response}}


def _result(answer: Answer, call: Json) -> Piece:
    result, original = answer.result, own_form(answer.result, GEMINI)
    if not original:
        response = {"error" if result.is_error else "output": result_text(result)}
        part = response_part(call["name"], call.get("id"), response)
    else:  # with the call's own id or none, since some clients make one up
        ids = {"id": call["id"]} if call.get("id") else {}
        key = RESPONSE if original.get(RESPONSE) else "function_response"
        fields = {name: value for name, value in original[key].items() if name != "id"}
        part = original | {key: ids | fields | {"name": call["name"]}}
    return Piece(answer.position, {"role": "user", "parts": [part]}, not original)
