"""Bodies of OpenAI chat, Responses and Anthropic requests and replies, and benchmark results that wrap them."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from memstore.errors import InvalidInput
from memstore.importers.formats.messages import if_unknown, refuse_foreign
from memstore.importers.items import Billed, Format, Items, Run, Said, Scored
from memstore.model.messages import Json, is_message

_LISTS = ("messages", "traj", "input", "data")
_REQUESTS = ("responses_create_params", "request", "body")
# What training harnesses add to an item. It can be far longer than the item, and no API takes it back.
_TRAINING = ("prompt_token_ids", "generation_token_ids", "generation_log_probs", "routed_experts")


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and "role" not in record and bool(_conversation(record))


def read(records: Iterator[Any]) -> Items:
    for number, record in enumerate(records, 1):
        if not recognises(record):
            raise InvalidInput("it has no list of messages, as the first record does")
        run, reply = Run.numbered(number), _reply(record)
        ts, messages = reply.get("created") or reply.get("created_at"), _conversation(record)
        for message in messages:
            refuse_foreign(message)
            yield Said(run, {key: value for key, value in message.items() if key not in _TRAINING}, ts)
            yield from if_unknown(message)
        if isinstance(reply.get("usage"), dict):
            # Local servers give many responses one id.
            key = hashlib.sha256(json.dumps([reply.get("id"), ts, messages]).encode()).hexdigest()
            yield Billed(run, key, reply.get("model") or "unknown", reply["usage"], ts)
        if type(record.get("reward")) in (int, float):
            yield Scored(run, "reward", record["reward"])


def _reply(record: Json) -> Json:
    return reply if isinstance(reply := record.get("response"), dict) else record


def _conversation(record: Json) -> list[Json]:
    """The instructions, the input and the reply; nothing if the record holds no messages."""
    request = next((record[key] for key in _REQUESTS if isinstance(record.get(key), dict)), record)
    found: list[Json] = next((request[key] for key in _LISTS if _are_messages(request.get(key))), [])
    if isinstance(request.get("input"), str) and "model" in request:
        found = [{"role": "user", "content": request["input"]}]
    reply = _reply(record)
    if _are_messages(reply.get("output")):
        found = found + reply["output"]
    elif reply.get("role") == "assistant":
        found = [*found, {"role": "assistant", "content": reply.get("content")}]
    elif isinstance(choices := reply.get("choices"), list):
        replies = [choice.get("message") for choice in choices[:1] if isinstance(choice, dict)]
        found = found + [message for message in replies if message and _are_messages([message])]
    system = request.get("system") or request.get("instructions")
    return [{"role": "system", "content": system}, *found] if found and system else found


def _are_messages(value: object) -> bool:
    if not isinstance(value, list) or not all(isinstance(item, dict) and is_message(item) for item in value):
        return False
    return any("role" in item or "call_id" in item for item in value)


FORMAT = Format("OpenAI chat, Responses and Anthropic bodies", recognises, read)
