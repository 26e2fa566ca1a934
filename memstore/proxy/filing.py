"""Filing a conversation that has no name, so that what it repeats is stored once.

Two strangers can open alike, so filing grants nothing: `fit` makes the session equal to each list before it reads it.
A wrong guess here costs a copy or a retraction, and never shows anyone another's words.
"""

import contextlib
import itertools
import json
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from memstore.errors import NotFound
from memstore.fitting.fitter import History
from memstore.fitting.matching import Remembers
from memstore.model.identity import digest_of
from memstore.model.messages import is_instruction
from memstore.model.times import from_micros
from memstore.proxy.marks import ANSWERED, ASKED, BEFORE, Marks, marked
from memstore.proxy.splitting import Message
from memstore.proxy.turn import Turn, after_last_reply, is_reply
from memstore.proxy.wires.wire import TURN
from memstore.recording.forgotten import Gaps, leave_gaps
from memstore.recording.forks import fork
from memstore.recording.recorder import Target
from memstore.services import Services
from memstore.storage.queries.sessions import SessionRow
from memstore.storage.reader import Reader
from memstore.storage.writer import fingerprint

# Keys in a session's meta.
_UNNAMED = "unnamed"
_FORGOTTEN = "forgotten_start"  # so many messages open its lists, and were a conversation that has been forgotten

_COPIES_READ = 8
_STARTS_TRIED = 200  # at each end of a list


class Place(NamedTuple):
    """Where a request is logged."""

    target: Target
    turn: Turn  # with the history that the session is to be compared with
    is_new: bool = False  # to the proxy, which has yet to `settle` it
    remembers: Remembers = "start"
    is_unnamed: bool = False


class Found(NamedTuple):
    """An event with a mark."""

    row: SessionRow
    position: int

    @property
    def target(self) -> Target:
        return Target(self.row.name, self.row.group_name)

    @property
    def is_last(self) -> bool:
        return self.position == (self.row.last_event or self.row.forked_at)


class Filing:
    def __init__(self, services: Services) -> None:
        self._services, self._log = services, services.log
        self._busy: set[str] = set()  # the sessions with a request under way
        self._lock = threading.Lock()

    def place(self, turn: Turn, marks: Marks) -> Place:
        """The session that the list goes on from, a fork of the one that it shares most with, or a new one."""
        if turn.leans_on_server:
            return self._by_id(turn, marks)
        with self._log.read() as reader:
            if found := next(
                (one for one in self._last_turns(reader, turn, marks) if self._take(one.target, turn)), None
            ):
                return in_unnamed(found.row, turn)
            copies, forgotten = longest_start(reader, marks)
            # A fork keeps out what was forgotten of its parent by itself.
            if forgotten and copies and Gaps(reader, copies[0].row.name).of(marks.said[forgotten - 1].digest):
                forgotten = 0
            end = after_last_reply(marks.said)
            if end and not _has_any(reader, [marks.of_start(ANSWERED, end)]):
                copies = _by_reply_alone(reader, marks, end) or copies
            # Only a group reads a conversation's past, so only there must an edit take back the turns after it.
            may_rewind = turn.group is not None and _are_of_one_session(copies) and is_loop(reader, copies[0].row, turn)
        if forgotten:
            return self._started_after(turn, forgotten)
        if not (copies and end):
            return self._started(turn)
        return self._parting(in_unnamed(copies[0].row, turn), copies[0], may_rewind)

    def take(self, place: Place) -> bool:
        """Whether it was free for a request. A named session always is."""
        return not place.is_unnamed or self._take(place.target, place.turn)

    def release(self, place: Place) -> None:
        if place.turn.kind == TURN:
            self._busy.discard(place.target.name)

    def _last_turns(self, reader: Reader, turn: Turn, marks: Marks) -> Iterator[Found]:
        """The sessions that hold all of the list so far, or differ from it only in their last turn."""
        said, end = marks.said, after_last_reply(marks.said)
        start = _start_of_reply(said, end)
        for found in _ends(reader, marks.of_start(ASKED, len(said))):
            if reader.get(f"e{found.position}").role != "assistant":  # type: ignore[union-attr]
                yield found  # the first request again, after one that got no reply
        if not end:
            return
        yield from _ends(reader, marks.of_start(ANSWERED, end))
        if not _has_any(reader, [marks.of_start(ANSWERED, end)]):  # so the client has rewritten something
            yield from _ends(reader, marks.of_start(ASKED, start))
            yield from _one_turn_on(reader, turn, marks, after_last_reply(said[:start]))
        # A start that was never relayed is a fixed opening, such as examples, and what follows it is no edit.
        if _has_any(reader, [marks.of_start(ANSWERED, end), marks.of_start(BEFORE, after_last_reply(said[:start]))]):
            yield from (one for one in _one_turn_on(reader, turn, marks, end) if is_loop(reader, one.row, turn))

    def _parting(self, place: Place, found: Found, may_rewind: bool) -> Place:
        fitter, turn = self._services.fitter, place.turn
        history = History(turn.messages, (), place.remembers)
        if turn.kind != TURN:
            return place
        if self._take(found.target, turn):
            try:
                comparison = fitter.compare(place.target, history)
            except BaseException:
                self.release(place)
                raise
            if (may_rewind and comparison.last) or not (comparison.loses_reply or comparison.is_window):
                return place
            self.release(place)
        name = self._new_name()
        child = fitter.branch(place.target, history, name) or Target(name, turn.group, found.row.meta)
        return self._taken(place._replace(target=child, is_new=True))

    def _by_id(self, turn: Turn, marks: Marks) -> Place:
        """A provider's id names the conversation that it came from."""
        with self._log.read() as reader:
            found = next(found_by_id(reader, turn, marks), None)
        if found is None:
            return self._started(turn)
        if turn.kind != TURN or (found.is_last and self._take(found.target, turn)):
            return Place(found.target, turn, is_unnamed=found.row.is_unnamed)
        child = fork(self._services.recorder, found.target, self._new_name(), f"e{found.position}")
        return self._taken(Place(child, turn, is_new=True, is_unnamed=found.row.is_unnamed))

    def _started(self, turn: Turn, meta: dict[str, int] | None = None) -> Place:
        target = Target(self._new_name(), turn.group, json.dumps({_UNNAMED: True, **(meta or {})}))
        return self._taken(Place(target, turn, True, "nothing", is_unnamed=True))

    def _started_after(self, turn: Turn, forgotten: int) -> Place:
        """A new session that keeps out so many of the list's first messages, wherever a later list has them."""
        ends = [at + 1 for at, message in enumerate(turn.messages) if message.is_said]
        end = ends[min(forgotten, len(ends) - 1) - 1] if len(ends) > 1 else 0
        start, rest = turn.messages[:end], turn.messages[end:]
        place = self._started(replace(turn, messages=[*filter(is_instruction, start), *rest]), {_FORGOTTEN: forgotten})
        if turn.kind == TURN:
            texts = (self._services.recorder.masked(json.dumps(one), is_json=True) for one in start)
            with self._log.write(place.target.name) as writer:
                leave_gaps(writer, place.target.name, enumerate(map(digest_of, map(json.loads, texts)), 1))
        return place

    def _taken(self, place: Place) -> Place:
        if place.turn.kind == TURN:
            self._busy.add(place.target.name)
        return place

    def _take(self, target: Target, turn: Turn) -> bool:
        if turn.kind != TURN:
            return True
        with self._lock:
            is_free = target.name not in self._busy
            self._busy.add(target.name)
        return is_free

    def _new_name(self) -> str:
        return f"proxy-{from_micros(self._log.now()).astimezone(self._log.zone):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"


def in_unnamed(row: SessionRow, turn: Turn) -> Place:
    return Place(Target(row.name, row.group_name), turn, False, "nothing", is_unnamed=True)


def longest_start(reader: Reader, marks: Marks) -> tuple[list[Found], int]:
    """The sessions that have seen most of the list's start, and the length of a longer one that was forgotten."""
    said, forgotten = marks.said, 0
    replies = [*map(is_reply, said), False]
    lengths = [at for at in range(len(said), 0, -1) if replies[at - 1] != replies[at] or at == len(said)]
    for length in lengths[:_STARTS_TRIED] + lengths[_STARTS_TRIED:][-_STARTS_TRIED:]:
        kinds = (ANSWERED, BEFORE) if replies[length - 1] else (ASKED,)
        found = [marks.of_start(kind, length) for kind in kinds]
        if copies := [one for mark in found for one in itertools.islice(_holding(reader, mark, length), 2)]:
            return copies, forgotten
        # A start that the list holds no reply to may as well be a new user's.
        is_answered = any(replies[length:])
        if not forgotten and _has_any(reader, found if is_answered else [marks.of_start(ANSWERED, length)]):
            end = after_last_reply(said)
            forgotten = end if _has_any(reader, [marks.of_reply(end)]) and _is_last_turn(said, length, end) else length
    return [], forgotten


def found_by_id(reader: Reader, turn: Turn, marks: Marks) -> Iterator[Found]:
    """The copies of the newest thing that the request names by a provider's id."""
    items = (one.get("id") for one in reversed(marks.said) if one.get("type") == "item_reference")
    ids = itertools.chain(turn.wire.held_ids(turn.body), items)
    for given in itertools.islice(filter(None, ids), _STARTS_TRIED):
        yield from found_by(reader, marks.of_id(given))


def found_by(reader: Reader, mark: bytes) -> Iterator[Found]:
    for position in marked(reader, mark):
        with contextlib.suppress(NotFound):  # it has been forgotten
            if row := reader.session(reader.get(f"e{position}").session or ""):
                yield Found(row, position)


def loop_key(session: str, turn: Turn) -> bytes:
    return fingerprint(session, "loop", turn.loop, bool(turn.host and turn.host.has_tools))


def is_loop(reader: Reader, row: SessionRow, turn: Turn) -> bool:
    """Whether the request has the instructions of the session's own, and so is no side request."""
    return reader.key_position(loop_key(row.name, turn)) is not None


def _holding(reader: Reader, mark: bytes, length: int) -> Iterator[Found]:
    """The sessions that have a start of this length, and not only what went on from it once it was forgotten."""
    return (one for one in found_by(reader, mark) if json.loads(one.row.meta or "{}").get(_FORGOTTEN, 0) < length)


def _has_any(reader: Reader, marks: list[bytes]) -> bool:
    """Also of events that have been forgotten."""
    return any(any(marked(reader, mark)) for mark in marks)


def _start_of_reply(said: list[Message], end: int) -> int:
    return next((at for at in range(end, 0, -1) if not is_reply(said[at - 1])), 0)


def _is_last_turn(said: list[Message], start: int, end: int) -> bool:
    return after_last_reply(said[: _start_of_reply(said, end)]) <= start < end


def _ends(reader: Reader, mark: bytes) -> Iterator[Found]:
    return (found for found in found_by(reader, mark) if found.is_last)


def _by_reply_alone(reader: Reader, marks: Marks, end: int) -> list[Found]:
    """Where the list's last reply was relayed, unless it is a canned one."""
    is_unique = len([*itertools.islice(marked(reader, marks.of_reply(end)), 2)]) == 1
    return [*found_by(reader, marks.of_reply(end))] if is_unique else []


def _one_turn_on(reader: Reader, turn: Turn, marks: Marks, length: int) -> list[Found]:
    """The sessions whose last turn followed a start of the list. Where many open so, it is likelier another's."""
    copies = [*itertools.islice(_holding(reader, marks.of_start(BEFORE, length), length), _COPIES_READ)]
    return [found for found in copies if found.is_last and (turn.group is not None or _are_of_one_session(copies))]


def _are_of_one_session(copies: list[Found]) -> bool:
    return len({found.row.name for found in copies}) == 1
