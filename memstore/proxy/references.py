"""Responses items that a client sends back as `item_reference`, as Vercel's AI SDK does. The log has them whole."""

import threading
from dataclasses import replace

from cachetools import LRUCache

from memstore.proxy.filing import found_by
from memstore.proxy.marks import Marks
from memstore.proxy.splitting import Message
from memstore.proxy.turn import Turn
from memstore.storage.log import Log
from memstore.storage.reader import Reader

_KEPT_BYTES = 32 * 2**20
_ITEMS_IN_A_TURN = 200


class References:
    def __init__(self, log: Log) -> None:
        self._log, self._lock, self._generation = log, threading.Lock(), 0
        self._items = LRUCache[bytes, Message](_KEPT_BYTES, lambda item: min(item.size, _KEPT_BYTES))

    def resolved(self, turn: Turn) -> Turn:
        """The turn with its items whole, if the proxy relayed them all. Else the provider alone knows its history."""
        if not turn.has_references or turn.wire.held_ids(turn.body):
            return turn
        marks, messages = Marks(replace(turn, messages=[])), list[Message]()
        with self._lock, self._log.read() as reader:
            if self._generation != (generation := reader.generation()):
                self._generation = generation
                self._items.clear()
            for message in turn.messages:
                is_reference = message.get("type") == "item_reference"
                if (whole := self._item(reader, marks, message.get("id")) if is_reference else message) is None:
                    return turn
                messages.append(whole)
        return replace(turn, messages=messages, is_respelled=True)

    def _item(self, reader: Reader, marks: Marks, given: object) -> Message | None:
        if (mark := marks.of_id(given)) not in self._items and (found := next(found_by(reader, mark), None)):
            for event in reader.last_events(found.row.name, 0, found.position, _ITEMS_IN_A_TURN):
                if f'"{given}"' in event.message_json and (item := event.message).get("id") == given:
                    whole = Message(item)
                    whole.size = 1000 + len(event.message_json)
                    self._items[mark] = whole
        return self._items.get(mark)
