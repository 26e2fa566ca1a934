"""What every format writes: one message, or a call group. And what they all need in order to write it."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from memstore.model.cache_marks import marks_in, without_marks
from memstore.model.calls import Group
from memstore.model.content import THINKING_BLOCKS
from memstore.model.dialect import with_media_note
from memstore.model.messages import DIALECTS, OPENAI, SHAPED, Call, Json, Parsed, Result, is_claudes, shape_of

NO_RESULT = "no result recorded"


class Said(NamedTuple):
    position: int
    message: Parsed


class Answer(NamedTuple):
    position: int  # of the result, or of the call if there is none
    caller: Said
    call: Call
    result: Result
    is_missing: bool
    envelope: Json  # the message that held the result
    place: int  # of the call, among those of the turn


class Piece(NamedTuple):
    """One event's share of a turn, in the format's own form."""

    position: int
    message: Json
    is_changed: bool = False  # it is not what was logged


@dataclass(frozen=True)
class Turn:
    """One user message, or assistant messages with one answer for each of their calls, in the order of logging."""

    messages: tuple[Said, ...]
    answers: tuple[Answer, ...]
    when: str


def turn_of(group: Group, ids: tuple[str, ...], when: str) -> Turn:
    """The group, with `ids` as the ids of its calls."""
    new_ids, said = iter(ids), {}
    for event in group.events:
        said[event.position] = Said(event.position, _renamed(event.parsed, [next(new_ids) for _ in event.calls]))
    placed: list[tuple[tuple[bool, int, int], Answer]] = []
    for pair, new_id in zip(group.pairs, ids, strict=True):
        event, result = pair.answer or pair.caller, pair.result or Result(new_id, NO_RESULT)
        index = event.results.index(result) if pair.answer else 0
        if result.id != new_id and result.valid_for.isdisjoint(SHAPED):
            key = next((key for key in ("tool_call_id", "tool_use_id") if key in (result.original or {})), "call_id")
            result = replace(result, id=new_id, original=result.original and result.original | {key: new_id})
        caller, call = (
            said[pair.caller.position],
            pair.call if pair.call.id == new_id else replace(pair.call, id=new_id),
        )
        envelope = event.parsed.original or {}
        answer = Answer(event.position, caller, call, result, pair.answer is None, envelope, len(placed))
        placed.append(((answer.is_missing, event.position, index), answer))
    return Turn(tuple(said.values()), tuple(answer for _, answer in sorted(placed, key=lambda one: one[0])), when)


def _renamed(message: Parsed, ids: list[str]) -> Parsed:
    if ids == [call.id for call in message.calls]:
        return message
    calls = tuple(replace(call, id=new) for call, new in zip(message.calls, ids, strict=True))
    original, new_ids = message.original or {}, iter(ids)
    if message.valid_for.issubset(SHAPED) or original.get("function_call"):
        return replace(message, calls=calls, valid_for=frozenset())
    if "role" not in original:
        changes: Json = {"call_id": ids[0]}
    elif original.get("tool_calls"):
        changes = {"tool_calls": [call | {"id": next(new_ids)} for call in original["tool_calls"]]}
    else:
        blocks = original["content"]
        changes = {"content": [one | {"id": next(new_ids)} if one["type"] == "tool_use" else one for one in blocks]}
    return replace(message, calls=calls, original=original | changes)


def data_message(text: str, format: str = OPENAI) -> Json:
    """The form of memstore's own labelled data."""
    return DIALECTS[format].user_message(text)


def split_media(message: Parsed) -> tuple[str, list[str]]:
    """The text and image URLs of a message that is being rebuilt. Only a user's images can be passed on."""
    urls = [item.url for item in message.media if item.url and message.role == "user"]
    return with_media_note(message.content, len(message.media) - len(urls)), urls


def without_thinking(message: Json) -> Json:
    """Without Claude's, as Anthropic, LiteLLM and OpenRouter each carry it."""
    message = {key: value for key, value in message.items() if key != "thinking_blocks"}
    if isinstance(extra := message.get("provider_specific_fields"), dict):
        message["provider_specific_fields"] = without_thinking(extra)
    if isinstance(details := message.get("reasoning_details"), list):
        message["reasoning_details"] = [detail for detail in details if not is_claudes(detail)]
    if isinstance(content := message.get("content"), list):
        message["content"] = [block for block in content if not _is_thinking(block)]
    return message


def in_the_place_of(sent: Json, given: Json) -> Json:
    """A caller's copy of a context's message, with what made that one valid there: its thinking, marks and ids."""
    given = given if without_thinking(sent) != sent else without_thinking(given)
    given = given if marks_in(sent) else without_marks(given)
    if dialect := shape_of(sent):
        return dialect.with_call_ids_of(given, sent)
    return {key: value for key, value in given.items() if key != "id" or key in sent}


def with_unharmed_thinking(whole: Json, cut: Json) -> Json:
    """The cut message, less the thinking that follows a block of its own that was cut."""
    if not isinstance(blocks := cut.get("content"), list):
        return cut
    same = len([*takewhile(lambda pair: pair[0] == pair[1], zip(whole["content"], blocks, strict=True))])
    return cut | {"content": blocks[:same] + [block for block in blocks[same:] if not _is_thinking(block)]}


def _is_thinking(block: Json) -> bool:
    return block.get("type") in THINKING_BLOCKS and not isinstance(block.get("thinking"), list)
