"""Taking a request's body apart. Each request repeats its history, so only what is new in it is parsed."""

import hashlib
import json
import operator
import threading
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache

from memstore.fitting.listing import Frozen
from memstore.model.messages import Json, is_instruction, is_message, parse
from memstore.model.tokens import count_again

_MESSAGE_BYTES, _START_BYTES, _MOST_STARTS = 128 * 2**20, 8 * 2**20, 256
_UNSETTLED = 3  # messages at the end of a list, from which the next request may move a cache mark

_fields_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _loaded(item: msgspec.Raw) -> Any:
    """msgspec makes each key once for all messages, which saves a sixth of their memory."""
    try:
        return msgspec.json.decode(item)
    except (msgspec.DecodeError, UnicodeDecodeError):  # half an emoji, or a number that is too large for it
        return json.loads(bytes(item))


class Message(Frozen):
    """One of a request's list. Requests share it."""

    size = 0  # in memory, roughly

    @cached_property
    def is_instruction(self) -> bool:
        return is_instruction(self)

    @cached_property
    def is_said(self) -> bool:
        """Whether a later list can be expected to hold it. Callers drop reasoning from older turns."""
        return not self.is_instruction and self.get("type") != "reasoning"

    @cached_property
    def tokens(self) -> int:
        return parse(self).tokens(count_again)


class _Start(NamedTuple):
    """The bytes of a recent body up to the end of one of its messages."""

    content: memoryview
    list_at: int  # the index of the list's bracket
    messages: list[Message]


class Splitter:
    """A body that starts as a recent one did is read from there on. Any other's messages are known by their hashes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._messages = LRUCache[bytes, Message](_MESSAGE_BYTES, operator.attrgetter("size"))
        self._starts = LRUCache[int, _Start](
            _START_BYTES, lambda one: max(len(one.content), _START_BYTES // _MOST_STARTS)
        )

    def split(self, content: bytes, field: str) -> tuple[Json, list[Message] | str]:
        """The body without a field, and the messages or the text in that. Any other body raises."""
        with self._lock:
            known = next((one for one in self._starts.values() if content.startswith(one.content)), None)
            if known:
                del self._starts[id(known)]
        # The known messages give way to a zero, which shows that they were this field's.
        rest = b"%s[0%s" % (content[: known.list_at], content[len(known.content) :]) if known else content
        try:
            fields = _fields_of(rest)
            items = _items_of(listed := fields.pop(field))
        except msgspec.DecodeError:  # for a text in the list's place, or for half an emoji, as JavaScript cuts one
            body = {**json.loads(content)}
            if isinstance(given := body.pop(field), str):
                return body, given
            return body, self._read([msgspec.Raw(json.dumps(item, allow_nan=False)) for item in given])
        if known and [*map(bytes, items[:1])] != [b"0"]:
            return self.split(content, field)
        items = items[1:] if known else items
        messages = [*(known.messages if known else ()), *self._read(items)]
        self._remember(content, rest, bytes(listed), items[-_UNSETTLED:], messages)
        return {name: _loaded(value) for name, value in fields.items()}, messages

    def _remember(
        self, content: bytes, rest: bytes, listed: bytes, last: list[msgspec.Raw], messages: list[Message]
    ) -> None:
        """`listed` is the list as `rest` has it, which ends as the `content` does."""
        if len(messages) <= len(last) or len(content) > _START_BYTES:
            return
        list_at, end = rest.find(listed), len(listed)
        for item in reversed(last):
            end = listed.rfind(bytes(item), 0, end)
        end = len(content) - len(rest) + list_at + (listed.rfind(b",", 0, end) if last else len(listed) - 1)
        start = _Start(memoryview(content)[:end], list_at, messages[: len(messages) - len(last)])
        with self._lock:
            self._starts[id(start)] = start

    def _read(self, items: list[msgspec.Raw]) -> list[Message]:
        keys = [hashlib.sha256(item).digest() for item in items]
        with self._lock:
            known = [*map(self._messages.get, keys)]
        return [found or self._parsed(key, item) for found, key, item in zip(known, keys, items, strict=True)]

    def _parsed(self, key: bytes, item: msgspec.Raw) -> Message:
        if not (isinstance(fields := _loaded(item), dict) and is_message(fields)):
            raise ValueError("not a message")
        message = Message(fields)
        message.size = min(1000 + len(item), _MESSAGE_BYTES)
        with self._lock:
            self._messages[key] = message
        return message
