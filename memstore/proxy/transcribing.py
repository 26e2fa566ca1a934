"""Logging the answers that were relayed. One that the store does not take is kept, and written once it does."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cachetools import FIFOCache

from memstore.errors import InvalidInput
from memstore.model.messages import Json
from memstore.model.text import describe_error, one_line
from memstore.model.usage import read_usage
from memstore.proxy.filing import Place
from memstore.proxy.hosts import comes_back_changed
from memstore.proxy.lookups import describe_detour
from memstore.proxy.marks import ASKED, Marks
from memstore.proxy.sessions import Sessions
from memstore.proxy.shaping import history_of
from memstore.proxy.turn import Turn, after_last_reply
from memstore.proxy.wires.wire import ASIDE, TURN
from memstore.recording.detours import list_detour, list_results
from memstore.recording.events import log_many
from memstore.services import Services

_MOST_WAITING = 2000
_MOST_AWAITED = 256
_RETRY_SECONDS = 2


@dataclass(eq=False)
class Answered:
    turn: Turn  # as it came
    response: Json
    place: Place | None  # None if the store failed before the request was logged
    results: Sequence[Json] = ()  # of its calls of the memory tools
    shown: Json | None = None  # what the client got instead, for this answer and those before it in the turn
    detour: int = 0  # the messages that those answers and their results make
    goes_on: bool = False  # another answer follows in the same turn
    has_reply: bool = False  # in the log, which then lacks only its marks and its usage
    logged_upto: int = 0  # the session's last event once it had the reply, if that is part of a detour
    awaited_at: int | None = None  # the session's last event, when the host was given a reply that is not yet logged


class _Awaited(FIFOCache[str, Answered]):
    """By session, the replies that a host will send back in its own form. One that waits no longer is `put_off`."""

    def __init__(self, put_off: Callable[[Answered], None]) -> None:
        super().__init__(_MOST_AWAITED)
        self._put_off = put_off

    def popitem(self) -> tuple[str, Answered]:
        session, answered = super().popitem()
        self._put_off(answered)
        return session, answered


class Transcriber:
    def __init__(self, services: Services, sessions: Sessions, warn: Callable[[str], None]) -> None:
        self._services, self._sessions, self._warn = services, sessions, warn
        self._waiting, self._lost = deque[Answered](maxlen=_MOST_WAITING), 0
        self._awaited = _Awaited(self._put_off)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._retries: threading.Thread | None = None

    def log(self, answered: Answered) -> None:
        """Raises if the store fails, and keeps the answer for later."""
        try:
            if answered.place:
                self._write(answered, answered.place)
            elif answered.turn.kind == TURN and not answered.goes_on:
                self._put_off(Answered(answered.turn, answered.shown or answered.response, None))
        except Exception as error:
            if not isinstance(error, InvalidInput):
                self._put_off(answered)
            raise

    def catch_up(self, turn: Turn) -> None:
        """Write what waits of a request's conversation, which would be a rewind after it. Raises if the store fails."""
        if self._waiting:
            with self._lock:
                conversation = _conversation_of(turn)
                for answered in [one for one in self._waiting if _conversation_of(one.turn) == conversation]:
                    self._write_late(answered)

    def came_back(self, session: str) -> None:
        if session in self._awaited:  # seldom, and the lock may be with a write that waits for the store
            with self._lock:
                self._awaited.pop(session, None)

    def close(self) -> None:
        """Write all that can be written, and say what could not."""
        self._closed.set()
        with self._lock:
            while self._awaited:
                self._awaited.popitem()
        if (error := self._retry()) or self._lost:
            count, cause = len(self._waiting) + self._lost, f": {describe_error(error)}" if error else ""
            names = sorted({one.place.target.name if one.place else one.turn.session or "" for one in self._waiting})
            where = f", in {', '.join(filter(None, names))}" if any(names) else ""
            self._warn(f"{count:,} relayed turn{'s' * (count > 1)} could not be logged{where}{cause}")

    def _put_off(self, answered: Answered) -> None:
        with self._lock:
            self._lost += len(self._waiting) == _MOST_WAITING
            self._waiting.append(answered)
            if self._retries is None:
                self._retries = threading.Thread(target=self._keep_retrying, name="proxy-retries", daemon=True)
                self._retries.start()

    def _keep_retrying(self) -> None:
        while not self._closed.wait(_RETRY_SECONDS):
            self._retry()

    def _retry(self) -> Exception | None:
        """One conversation that fails holds up no other, but a store that fails ends the round."""
        failures: dict[object, Exception] = {}
        for answered in list(self._waiting):
            conversation = _conversation_of(answered.turn)
            with self._lock:
                try:
                    if conversation not in failures and len(failures) < 2 and answered in self._waiting:
                        self._write_late(answered)
                except Exception as error:
                    failures[conversation] = error
        return next(iter(failures.values()), None)

    def _write_late(self, answered: Answered) -> None:
        turn, marks = answered.turn, Marks(answered.turn)
        try:
            if answered.place:
                # Another proxy may have gone on with the session, and the reply would then rewind it.
                if answered.awaited_at in (None, self._last_event(answered.place)):
                    self._write(answered, answered.place)
            elif place := self._sessions.place(turn, marks):
                try:
                    if place.turn.kind == TURN and not turn.leans_on_server:
                        self._services.fitter.record(place.target, history_of(place, place.turn.messages))
                        self.came_back(place.target.name)
                        if place.is_new:
                            self._sessions.settle(place, marks)
                    answered.place = place
                    self._write(answered, place)
                finally:
                    self._sessions.release(place)
        except InvalidInput as error:
            self._warn(f"a turn could not be logged: {error}")
        with contextlib.suppress(ValueError):  # a reply that it put off has pushed it out
            self._waiting.remove(answered)

    def _write(self, answered: Answered, place: Place) -> None:
        turn, response, name, log = place.turn, answered.response, place.target.name, self._services.log
        if turn.kind not in (TURN, ASIDE) or (turn.kind == ASIDE and turn.host):
            return
        reply, shown = turn.wire.reply_of(response), turn.wire.reply_of(answered.shown or response)
        has_detour = bool(answered.detour and reply and shown)
        may_await = answered.awaited_at is None and not (answered.has_reply or self._closed.is_set())
        if may_await and comes_back_changed(turn, reply):
            awaited = Answered(answered.turn, response | {"usage": None}, place, awaited_at=self._last_event(place))
            with self._lock:
                self._awaited[name], shown = awaited, []
        elif turn.kind == TURN and not answered.has_reply:
            detour = describe_detour(answered.turn, shown, answered.detour, response) if has_detour else None
            self._log_reply(place, [*reply, *answered.results], detour)
            answered.logged_upto = self._last_event(place) if answered.results or has_detour else 0
        answered.has_reply, answered.awaited_at = True, None
        with log.write(name) as writer:
            if not answered.goes_on:
                self._sessions.leave_marks(writer, place, answered.turn, answered.shown or response, shown)
            if answered.results:
                list_results(writer, name, answered.logged_upto)
            if has_detour:
                list_detour(writer, name, answered.logged_upto)
            with contextlib.suppress(InvalidInput):  # a chat stream has no usage, unless the caller asks for it
                model = one_line(str(response.get(turn.wire.model_field) or turn.model), 200)
                usage = {"model": model, "purpose": "agent", **read_usage(response.get(turn.wire.usage_field))}
                if writer.session(name):
                    writer.append_measure(name, log.now(), "usage", usage)

    def _last_event(self, place: Place) -> int:
        with self._services.log.read() as reader:
            return row.last_event if (row := reader.session(place.target.name)) else 0

    def _log_reply(self, place: Place, reply: list[Json], last_meta: Json | None) -> None:
        turn = place.turn
        if turn.leans_on_server:  # the provider takes the new input only with a reply, and so does the log
            new = [item for item in turn.messages[_first_new(turn) :] if not item.is_instruction]
            log_many(self._services.recorder, place.target, [*new, *reply])
        elif reply:
            self._services.fitter.record(place.target, history_of(place, [*turn.messages, *reply], last_meta))


def _conversation_of(turn: Turn) -> object:
    """With no name, all that have the same key, group and end user count as one."""
    return turn.session or Marks(turn).of_start(ASKED, 0)


def _first_new(turn: Turn) -> int:
    """A list with references to the provider's items is the whole history, and any other holds only what is new."""
    return after_last_reply(turn.messages) if turn.has_references else 0
