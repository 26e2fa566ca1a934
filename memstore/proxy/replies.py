"""Reading an answer as it is relayed."""

import json
import re

from memstore.model.messages import Json
from memstore.model.streams import ChatCollector
from memstore.proxy.turn import Turn
from memstore.proxy.wires.wire import Splice

_FULL_WINDOW = 990_000  # tokens; both hosts compact when they are told of so many
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?([^\r\n]*)", re.MULTILINE)


def read_whole(turn: Turn, content: bytes) -> Json | None:
    try:
        response = turn.wire.whole(json.loads(turn.credentials.masked(content)))
    except (ValueError, RecursionError, TypeError, AttributeError):
        return None
    return response if isinstance(response, dict) and not response.get("error") else None


def asking_for_compaction(part: Json) -> Json:
    """A response, or an event of its stream, with a usage that makes a host compact."""
    changed = part | {key: asking_for_compaction(part[key]) for key in ("message", "response") if _has(part, key)}
    if _has(part, "usage") and (usage := part["usage"]).get("input_tokens") is not None:
        total = {"total_tokens": _FULL_WINDOW + (usage.get("output_tokens") or 0)} if "total_tokens" in usage else {}
        changed["usage"] = usage | {"input_tokens": _FULL_WINDOW} | total
    return changed


def _has(part: Json, key: str) -> bool:
    return isinstance(part.get(key), dict)


class StreamReader:
    """Takes one answer's server-sent events in any pieces, and gives back whole events as the client is to get them."""

    def __init__(self, turn: Turn, splice: Splice, wants_compaction: bool) -> None:
        self._turn, self._splice, self._wants_compaction = turn, splice, wants_compaction
        self._collector, self._rest, self._is_broken = turn.wire.collector(), bytearray(), False
        self._response: Json | None = None
        self.refusal: str | None = None  # an error that came before any output, so that the request can be made again
        splice.begin_answer()

    def feed(self, piece: bytes) -> bytes:
        """The events that are now whole. It stops before the one that ends the answer, which `rest` gives."""
        start, searched, events = 0, max(0, len(self._rest) - 3), []
        self._rest += piece
        for end in [match.end() for match in _EVENT_END.finditer(self._rest, searched)]:
            event = self._read(bytes(self._rest[start:end]))
            if self.is_over:
                self._rest[start:end] = event
                break
            events.append(event)
            start = end
        del self._rest[:start]
        return b"".join(events)

    @property
    def is_over(self) -> bool:
        return self._response is not None or self.refusal is not None

    def rest(self) -> bytes:
        return bytes(self._rest)

    def response(self) -> Json | None:
        """The whole answer, if the stream has held one."""
        if not self.is_over:
            self._rest[:] = self._read(self.rest())  # the last event may lack its blank line
            self._end_of_chat()
        # A key can be spread over several events.
        return None if self._is_broken else read_whole(self._turn, json.dumps(self._response).encode())

    def _read(self, event: bytes) -> bytes:
        data = b"\n".join(_DATA.findall(event))
        if data.strip() == b"[DONE]":
            self._end_of_chat()
        elif data.strip():
            try:
                fields = json.loads(data)
            except ValueError:
                self._is_broken |= event.endswith(b"\n")
                return event
            try:
                shown = self._take(fields, data)
            except (LookupError, TypeError, AttributeError):
                self._is_broken, shown = True, fields
            if shown is not fields:
                return b"" if shown is None else event.replace(data, json.dumps(shown).encode())
        return event

    def _take(self, fields: Json, data: bytes) -> Json | None:
        if fields.get("error") or fields.get("type") in ("error", "response.failed"):
            self.refusal = None if self._splice.has_output or self._is_broken else data.decode(errors="replace")
            self._is_broken = True
            return fields
        self._response, shown = self._collector.add(fields), self._splice.shown(fields)
        return asking_for_compaction(shown) if shown and self._wants_compaction and b'"usage"' in data else shown

    def _end_of_chat(self) -> None:
        if isinstance(self._collector, ChatCollector):
            self._response = self._collector.end()
