"""Deciding which session a request belongs to."""

import contextlib
from dataclasses import replace

from memstore.errors import InvalidInput
from memstore.fitting.fitter import History
from memstore.importers.keys import hand_to_proxy, host_target, is_proxied
from memstore.model.messages import Json
from memstore.model.refs import EventRange
from memstore.model.retractions import RETRACTION
from memstore.proxy.filing import (
    Filing,
    Place,
    found_by_id,
    in_unnamed,
    is_loop,
    longest_start,
    loop_key,
)
from memstore.proxy.hosts import history_to_compact, since_summary
from memstore.proxy.marks import ANSWERED, ASKED, Marks, leave
from memstore.proxy.turn import HostTurn, Turn, after_last_reply, is_reply
from memstore.proxy.wires.wire import ASIDE, COUNT, TURN
from memstore.recording.recorder import Target
from memstore.recording.retractions import append_change
from memstore.services import Services
from memstore.storage.queries.sessions import SessionRow
from memstore.storage.reader import Reader
from memstore.storage.writer import Writer, fingerprint


class WrongGroup(InvalidInput):
    """The request names a session, and another group than its own."""


class Sessions:
    def __init__(self, services: Services, project_group: str | None = None) -> None:
        self._services, self._log, self._recorder = services, services.log, services.recorder
        self._filing, self._project_group = Filing(services), project_group
        self.take, self.release = self._filing.take, self._filing.release

    def place(self, turn: Turn, marks: Marks) -> Place | None:
        """None for a host's side request. It makes the fork, if one is needed. `release` the place after use."""
        if turn.session is None:
            return self._filing.place(turn, marks)
        with self._log.read() as reader:
            row, root = reader.session(turn.session), turn.host and (turn.host.parent or turn.session)
            target = Target(turn.session, turn.group)
            if root:
                target = host_target(reader, turn.session, root, turn.group, self._project_group)
            is_in_loop = row is not None and is_loop(reader, row, turn)
            has_loop = is_in_loop or has_begun(reader, turn.session)
        if row and turn.group not in (None, row.group_name):
            raise WrongGroup(f"the session {row.name!r} is not in the group {turn.group!r}; its first write fixed that")
        if row and row.is_unnamed and not turn.leans_on_server:
            return in_unnamed(row, turn)  # to send back its name gives a client nothing of what others filed there
        if turn.host:
            return self._of_host(turn, turn.host, marks, target, row, is_in_loop)
        if turn.leans_on_server and turn.kind == TURN:
            self._rewind(target, turn, marks)
        elif turn.kind == TURN and has_loop and not is_in_loop and self._is_aside(target, turn, marks):
            turn = replace(turn, kind=ASIDE)
        return Place(target, since_summary(turn) if row else turn, is_new=not (row and has_loop))

    def settle(self, place: Place, marks: Marks) -> None:
        """Once its first request is logged, leave what the session's next one is known by."""
        name = place.target.name
        with self._log.write(name) as writer:
            if (row := writer.session(name)) and (position := row.last_event or row.forked_at):
                writer.register_key(loop_key(name, place.turn), position)
                writer.register_key(_has_loop(name), position)
                if place.is_unnamed and row.last_event:
                    leave(writer, [marks.of_start(ASKED, len(marks.said))], position)

    def leave_marks(self, writer: Writer, place: Place, given: Turn, response: Json, reply: list[Json]) -> None:
        """Once a reply is logged, leave what the request after it is known by. `given` is the turn as it came."""
        name, marks, left = place.target.name, Marks(given, reply), list[bytes]()
        if not ((row := writer.session(name)) and row.last_event):
            return
        if place.turn.kind == ASIDE:
            writer.register_key(_aside_key(name, marks, len(marks.said)), row.last_event)
            return
        left += map(marks.of_id, given.wire.given_ids(given.body, response))
        if place.is_unnamed and not given.leans_on_server:
            left += marks.of_exchange(sum(one.is_said for one in given.messages))
        elif given.host and reply:
            left.append(marks.of_start(ANSWERED, len(marks.said)))
        leave(writer, left, row.last_event)

    def _is_aside(self, target: Target, turn: Turn, marks: Marks) -> bool:
        """Whether a request with other instructions leaves the conversation, and does not go on from another such."""
        with self._log.read() as reader:
            if reader.key_position(_aside_key(target.name, marks, after_last_reply(marks.said))):
                return False
        comparison = self._services.fitter.compare(target, History(turn.messages))
        return comparison.loses_reply or comparison.is_unrelated

    def _of_host(
        self, turn: Turn, host: HostTurn, marks: Marks, target: Target, row: SessionRow | None, is_in_loop: bool
    ) -> Place | None:
        with self._log.read() as reader:
            is_ours = bool(row and (row.events or row.parent)) and is_proxied(reader, target.name)
        turn = since_summary(turn) if row and row.events else turn
        if turn.kind in (COUNT, ASIDE):
            return Place(target, turn) if row and self._shares_a_start(target, turn) else None
        if not is_ours:
            if (row and row.events) or not self._inherit(turn, host, marks, target):
                hand_to_proxy(self._recorder, target)
            return Place(Target(target.name), turn, is_new=True)
        may_be_loop = host.has_tools or turn.kind != TURN
        if not (is_in_loop or (may_be_loop and (host.has_summary or self._shares_a_start(target, turn)))):
            return None
        # With no reply in it, the history is that of a user who went back to the first prompt.
        is_opening = host.is_named_by_host and not (host.has_summary or any(map(is_reply, marks.said)))
        return Place(target, turn, not is_in_loop and turn.kind == TURN, "nothing" if is_opening else "start")

    def _inherit(self, turn: Turn, host: HostTurn, marks: Marks, target: Target) -> bool:
        """A sub-agent, or a session that the user forked, may start with a copy of another's history."""
        if not any(map(is_reply, marks.said)):
            return False
        with self._log.read() as reader:
            copies = [] if host.parent else longest_start(reader, marks)[0]
            source = copies[0].row.name if copies else host.parent
            row = reader.session(source) if source else None
            if not (row and is_proxied(reader, row.name) and turn.group in (None, row.group_name)):
                return False
        with contextlib.suppress(InvalidInput):  # a request beside this one has just made it
            history = History(_history_of(since_summary(turn)))
            return self._services.fitter.branch(Target(row.name), history, target.name) is not None
        return True

    def _shares_a_start(self, target: Target, turn: Turn) -> bool:
        return bool(self._services.fitter.compare(target, History(_history_of(turn))).last)

    def _rewind(self, target: Target, turn: Turn, marks: Marks) -> None:
        """A named session that goes on from an earlier response takes back what followed that one."""
        with self._log.read() as reader:
            found = next((one for one in found_by_id(reader, turn, marks) if one.row.name == target.name), None)
            later = reader.events(target.name, found.position, found.row.last_event, 1) if found else None
        if found and later:
            with self._recorder.write(target) as (writer, _):
                events = EventRange(later[0].position, found.row.last_event)
                append_change(self._recorder, writer, target.name, events, RETRACTION)


def _history_of(turn: Turn) -> object:
    return turn.messages if turn.kind in (TURN, COUNT, ASIDE) else history_to_compact(turn)


def has_begun(reader: Reader, session: str) -> bool:
    """Whether a proxy has logged a request of the session's."""
    return reader.key_position(_has_loop(session)) is not None


def _has_loop(session: str) -> bytes:
    return fingerprint(session, "has a loop")


def _aside_key(session: str, marks: Marks, length: int) -> bytes:
    return fingerprint(session, "aside", marks.of_start(ANSWERED, length).hex())
