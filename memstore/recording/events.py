"""Logging events."""

import itertools
from collections.abc import Iterable, Sequence

from memstore.background import foreground
from memstore.errors import InvalidInput
from memstore.model.checks import MAX_BATCH, MAX_KEY, check_text, to_json
from memstore.model.messages import is_message
from memstore.model.records import Entry
from memstore.model.times import read_time
from memstore.recording.recorder import Recorder, Target, meta_json
from memstore.storage.writer import NewEvent, Writer


def check_entry(recorder: Recorder, entry: Entry, now: int, origin: str | None = None) -> NewEvent:
    return _check(recorder, now, origin, entry.message, entry.ts, entry.key, entry.meta, entry.is_error)


def _check(
    recorder: Recorder,
    now: int,
    origin: str | None,
    message: object,
    ts: object = None,
    key: str | None = None,
    meta: object = None,
    is_error: bool | None = None,
) -> NewEvent:
    """Each option costs nothing unless it is given, since every append pays for this."""
    if not (is_message(message) or _is_sdks_message(message)):
        raise InvalidInput(f"a message is a string, or a dict with a role or a type, not {message!r:.60}")
    if is_error is not None and not isinstance(is_error, bool):
        raise InvalidInput(f"is_error must be True, False or None, not {is_error!r:.40}")
    if key is not None:
        check_text(key, "the key", MAX_KEY)
    micros = now if ts is None else read_time(ts, recorder.log.zone)
    text, meta_text = to_json(message, "the message"), None if meta is None else meta_json(meta)
    if recorder.redact:
        text, meta_text = recorder.masked(text, is_json=True), recorder.masked(meta_text, is_json=True)
    return NewEvent(key, micros, text, meta_text, is_error, origin)


def append(
    recorder: Recorder, target: Target, events: Sequence[NewEvent], now: int, within: Writer | None = None
) -> tuple[list[str], int]:
    """Append all or none, in a commit of their own or `within` one. Return each one's ref, and how many were new."""
    batch = target.name, target.group, target.meta and recorder.masked(target.meta, is_json=True), events, now
    if within:
        positions, added = within.append_to(*batch)
    else:
        with foreground:
            positions, added = recorder.log.append(*batch)
    return [f"e{position}" for position in positions], added


def log_one(
    recorder: Recorder,
    target: Target,
    message: object,
    ts: object,
    key: str | None,
    meta: object,
    is_error: bool | None,
) -> str:
    now = recorder.log.now()
    return append(recorder, target, [_check(recorder, now, None, message, ts, key, meta, is_error)], now)[0][0]


def log_many(recorder: Recorder, target: Target, items: Iterable[object], origin: str | None = None) -> list[str]:
    if isinstance(items, str | dict) or hasattr(items, "model_dump") or not isinstance(items, Iterable):
        raise InvalidInput(f"log_many takes a list of messages, not {items!r:.40}")
    listed = list(itertools.islice(items, MAX_BATCH + 1))
    if len(listed) > MAX_BATCH:
        raise InvalidInput(f"a batch holds at most {MAX_BATCH:,} messages")
    now, events = recorder.log.now(), list[NewEvent]()
    for item in listed:
        try:
            if isinstance(item, Entry):
                events.append(check_entry(recorder, item, now, origin))
            else:
                events.append(_check(recorder, now, origin, item))
        except InvalidInput as error:
            raise InvalidInput(f"item {len(events)} of the batch: {error}") from None
    return append(recorder, target, events, now)[0] if events else []


def _is_sdks_message(message: object) -> bool:
    """Gemini's may leave the user's role out."""
    kind = getattr(message, "role", getattr(message, "type", None))
    return isinstance(kind, str) or (hasattr(message, "role") and isinstance(getattr(message, "parts", None), list))
