"""The memory tools that the proxy offers and answers itself, so that an unchanged agent can open what has left.

The client never sees their calls. They are logged as events, and put back in each later list that still has all that
came before them.
"""

import itertools
import json
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from memstore.context.formats.joining import parts_of
from memstore.fitting.fitter import History
from memstore.model.cache_marks import MARK, marks_in
from memstore.model.messages import ANTHROPIC, Call, Json, parse
from memstore.model.refs import EventRange
from memstore.model.retractions import Retractions
from memstore.model.text import describe_error
from memstore.proxy.filing import Place, found_by_id
from memstore.proxy.marks import ANSWERED, Marks
from memstore.proxy.splitting import Message
from memstore.proxy.trimming import Fitted
from memstore.proxy.turn import Turn
from memstore.proxy.wires.wire import COUNT, TURN
from memstore.recording.detours import DETOUR, detour_at, detour_ends, results_ending_at
from memstore.services import Services
from memstore.storage.reader import Reader
from memstore.storage.writer import fingerprint
from memstore.tools.definitions import PREFIX, tools_for
from memstore.tools.dispatch import Tools

MOST_ROUNDS = 5  # of our calls in one turn, after which the model is told to answer

_OFFERED = ("search", "read")
_AFTER_A_SERVER = re.compile(r"__|[-./:]|memstore_+")
_MOST_CALLS = 8  # in one answer
_REPLIES_KEPT = 10_000
_UNAVAILABLE = "Error: the memory store is not available now. Go on without it."
_BUSY = "Error: the memory changed during this call. Try it again."
_ENOUGH = "Error: that is enough lookups for one turn. Go on with what you have."


class Detour(NamedTuple):
    """What the model really wrote and was told, where the client saw one reply."""

    start: int  # of that reply in the client's list, among the `said` messages
    end: int
    mark: str  # of the list up to its end
    told: str  # a digest of the rest that the model had read
    messages: list[Message]
    events: EventRange


class _Reply(NamedTuple):
    last_id: object
    owed: list[Call]  # ours, whose results the provider has not been sent


class _Detours:
    """A session's, as far as they have been read."""

    def __init__(self) -> None:
        self.found: list[Detour] = []
        self.counts: dict[str, int] = {}  # for each session that it inherits from, and itself

    def estimate_bytes(self) -> int:
        return 10_000 * len(self.found)


class Lookups:
    def __init__(self, services: Services, recall: str | None, is_on: bool) -> None:
        self._services, self._recall, self._is_on = services, recall, is_on
        self._replies, self._lock = LRUCache[bytes, _Reply](_REPLIES_KEPT), threading.Lock()

    def prepared(self, place: Place, given: Turn, marks: Marks) -> Place:
        """The place with the tools, if its session has had them, and with the earlier detours back in its list."""
        turn, name = place.turn, place.target.name
        if turn.leans_on_server or turn.wire.follows_a_cache(turn.body):
            return place
        with self._services.log.read(name) as reader:
            if not any(reader.key_position(_has_tools(one.session)) for one in reader.stretches(name)):
                return place
        with self._services.views.hold(name) as view, view.read(self._services.log) as reader:
            detours = _read_detours(reader, name, view.part(_Detours, _Detours))
            if not place.is_unnamed:  # it may quote a dropped start, which may have been edited while it was away
                retracted = view.notes(reader).retracted
                detours = [one for one in detours if not retracted.touch(*one.events)]
        if place.is_unnamed:  # a stranger with the same messages may have other instructions, which a call can quote
            detours = [one for one in detours if one.told == _told_before(given, one.start)]
        messages = _with_detours(turn.messages, given, marks, detours)
        return place._replace(turn=replace(turn, messages=messages, lookups=self._definitions(turn)))

    def remember(self, marks: Marks, responses: Sequence[Json], owed: Sequence[Call]) -> None:
        """Keep what `continued` needs of a reply with lookups, in case the store fails before its client goes on."""
        with self._lock:
            self._replies[marks.of_id(responses[0].get("id"))] = _Reply(responses[-1].get("id"), [*owed])

    def continued(self, turn: Turn, place: Place | None, fitted: Fitted) -> Fitted:
        """For a client that goes on by the id of a reply with lookups. The provider has it under its last round's."""
        if not (given := turn.body.get("previous_response_id")):
            return fitted
        with self._lock:
            last_id, calls = self._replies.get(Marks(turn).of_id(given), _Reply(given, []))
        owed: list[Json] = []
        if place:
            with self._services.log.read(name := place.target.name) as reader:
                found = next(found_by_id(reader, turn, Marks(turn)), None)
                end, retracted = found.position if found else 0, Retractions(reader.retractions(name))
                last_id = (
                    (detour[-1].meta or {})[DETOUR]["response"] if (detour := detour_at(reader, name, end)) else last_id
                )
                results = results_ending_at(reader, name, end)
            calls = calls or [Call(result.id, "", "") for event in results for result in event.results]
            owed = [event.message for event in results if not retracted.touch(event.position, event.position)]
        answered = {result.id for message in owed for result in parse(message).results}
        owed += turn.wire.results([(call, _UNAVAILABLE) for call in calls if call.id not in answered])
        fields = None if last_id in (None, given) else {"previous_response_id": last_id}
        return fitted._replace(messages=[*owed, *fitted.messages], fields=fields)

    def can_offer(self, turn: Turn) -> bool:
        """Whether the tools may be added to a session that has not had them."""
        is_free = turn.kind == TURN and not turn.lookups and turn.wire.leaves_the_choice(turn.body)
        return is_free and bool(self._definitions(turn))

    def offered(self, place: Place) -> Place:
        """The place with the tools, which its session keeps from now on."""
        name = place.target.name
        with self._services.log.write(name) as writer:
            if row := writer.session(name):
                writer.register_key(_has_tools(name), row.last_event or row.forked_at or 0)
        return place._replace(turn=replace(place.turn, lookups=self._definitions(place.turn)))

    def answer(self, place: Place | None, calls: Sequence[Call], rounds: int) -> list[tuple[Call, str]]:
        """After so many `rounds` of this turn. Nothing here raises."""
        allowed = _MOST_CALLS if rounds < MOST_ROUNDS else 0
        return [(call, self._call(place, call) if at < allowed else _ENOUGH) for at, call in enumerate(calls)]

    def _call(self, place: Place | None, call: Call) -> str:
        if place is None:
            return _UNAVAILABLE
        try:
            with self._services.log.read() as reader:
                row = reader.session(place.target.name)
            is_wide = self._recall == "group" and row and row.group_name is not None
            tools = Tools(self._services, place.target, place.turn.wire.format, "group" if is_wide else "session")
            if not place.is_unnamed:
                return tools.call(call.tool, call.arguments)
            # Another proxy may file a stranger's list in the session at any time.
            fitter, history = self._services.fitter, History(place.turn.messages, (), place.remembers)
            fitter.record(place.target, history)
            found = tools.call(call.tool, call.arguments)
            return _BUSY if fitter.compare(place.target, history).parts else found
        except Exception as error:
            cause = "" if self._services.is_confined else f" ({describe_error(error)})"
            return f"Error: the memory store is not available now{cause}. Go on without it."

    def _definitions(self, turn: Turn) -> list[Json]:
        """A tool of the client's with the same name wins, also under the prefix that MCP gives it."""
        wire = turn.wire
        names = wire.tool_names([tool for tool in turn.body.get("tools") or () if isinstance(tool, dict)])
        if not (self._is_on and names and turn.kind in (TURN, COUNT)) or (turn.host and turn.host.rewrites_calls):
            return []
        # They stay beside a forced choice, so that the cache does, but not where two answers cannot be joined.
        if not wire.leaves_the_choice({**turn.body, **dict.fromkeys(wire.no_calls(turn.body))}):
            return []
        taken = {_AFTER_A_SERVER.split(name)[-1] for name in names}
        ours = (tool for tool in tools_for("session") if tool.name in _OFFERED)
        return [tool.definition(wire.format) for tool in ours if PREFIX + tool.name not in taken]


def fields_for(turn: Turn, lookups: Sequence[Json], rounds: int) -> Json:
    """What the tools change in a request. After too many rounds, a forced choice is among only the client's."""
    wire, has_had_enough = turn.wire, rounds > MOST_ROUNDS
    if not lookups or (has_had_enough and not wire.leaves_the_choice(turn.body)):
        return {}
    fields = {"tools": wire.with_tools(turn.body.get("tools", ()), lookups)}
    return fields | wire.no_calls(turn.body) if has_had_enough else fields


def calls_in(reply: Sequence[Json], names: Sequence[str]) -> tuple[list[Call], bool]:
    """A reply's calls of our tools, and whether it has others."""
    calls = [call for message in reply for call in parse(message).calls]
    ours = [call for call in calls if call.tool in names]
    return ours, len(ours) < len(calls)


def describe_detour(given: Turn, shown: list[Json], events: int, response: Json) -> Json:
    """For the meta of the last of so many events, in whose place the client was `shown` one reply."""
    marks = Marks(given, shown)
    start, end = sum(one.is_said for one in given.messages), len(marks.said)
    mark = marks.of_start(ANSWERED, end).hex()
    where = {"start": start, "end": end, "mark": mark, "told": _told_before(given, start)}
    return {DETOUR: where | {"events": events, "response": response.get("id")}}


def _told_before(turn: Turn, start: int) -> str:
    """What a mark leaves out, up to so many of the `said` messages: instructions, reasoning and tools."""
    said = itertools.accumulate(one.is_said for one in turn.messages)
    others = [one for one, count in zip(turn.messages, said, strict=True) if count < start and not one.is_said]
    beside = [turn.system, turn.body.get("tools"), turn.body.get("prompt"), [one.digest.hex() for one in others]]
    return fingerprint(json.dumps(beside)).hex()


def _read_detours(reader: Reader, session: str, known: _Detours) -> list[Detour]:
    for name, upto in reader.stretches(session):
        for end in itertools.takewhile(upto.__ge__, detour_ends(reader, name, known.counts.get(name, 0))):
            known.counts[name] = known.counts.get(name, 0) + 1
            events = detour_at(reader, session, end)
            if events and len(events) == (told := (events[-1].meta or {})[DETOUR])["events"]:  # none is forgotten
                messages, span = [Message(event.message) for event in events], EventRange(events[0].position, end)
                known.found.append(Detour(told["start"], told["end"], told["mark"], told["told"], messages, span))
    return known.found


def _with_detours(messages: list[Message], given: Turn, marks: Marks, detours: list[Detour]) -> list[Message]:
    """`messages` may lack a start of the `given` ones. Of two detours in one place, the later counts."""
    said = marks.said
    ours = {
        one.start: one
        for one in detours
        if one.end <= len(said) and one.mark == marks.of_start(ANSWERED, one.end).hex()
    }
    if not ours:
        return messages
    ends = [0, *(at + 1 for at, message in enumerate(given.messages) if message.is_said)]
    messages, shift = [*messages], len(messages) - len(given.messages)
    for detour in sorted(ours.values(), reverse=True):
        start, end = ends[detour.start] + shift, ends[detour.end] + shift
        while start < end and messages[start].is_instruction:
            start += 1
        if start >= 0:
            messages[start:end] = _marked_like(messages[start:end], detour.messages)
    return messages


def _marked_like(shown: list[Message], real: list[Message]) -> list[Message]:
    """With the client's cache mark, if the reply that it saw has one."""
    content = real[-1].get("content")
    if not (marks := marks_in(shown)) or not content:
        return real
    *parts, last = parts_of(content, ANTHROPIC)
    return [*real[:-1], Message(real[-1], content=[*parts, last | {MARK: marks[-1]}])]


def _has_tools(session: str) -> bytes:
    return fingerprint(session, "has the memory tools")
