"""Plain messages, each bare or wrapped with the options of `log`."""

from collections.abc import Iterator
from typing import Any

from memstore.importers.items import Items, Run, Said
from memstore.model.messages import is_message

NAME = "messages as JSON Lines or a JSON list"

_WRAPPER = {"message", "ts", "key", "meta", "is_error"}


def recognises(record: Any) -> bool:
    """Much JSON has a `type`, so only those of the Responses API count."""
    if not isinstance(record, dict):
        return False
    if _is_wrapped(record):
        return recognises(record["message"]) or (is_message(record["message"]) and record.keys() <= _WRAPPER)
    return "role" in record or str(record.get("type")).endswith(("reasoning", "compaction", "_call", "_call_output"))


def read(records: Iterator[Any]) -> Items:
    for record in records:
        fields = record if _is_wrapped(record) else {"message": record}
        message = fields["message"]
        if isinstance(message, dict) and isinstance(message.get("role"), str):
            message["role"] = message["role"].strip().lower()
        get = fields.get
        yield Said(Run(), message, get("ts"), get("key"), is_error=get("is_error"), meta=get("meta"))


def _is_wrapped(record: Any) -> bool:
    return isinstance(record, dict) and "message" in record and not is_message(record)
