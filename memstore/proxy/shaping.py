"""Deciding what is sent in the place of a request's history."""

import contextlib
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from memstore.context.calibration import scale_of
from memstore.context.formats.joining import NO_REPLY
from memstore.context.receipt import Context
from memstore.context.request import CallersParts, ContextRequest
from memstore.context.settings import Settings, round_budget
from memstore.context.system import describe_pins, system_part
from memstore.fitting.fitter import History
from memstore.fitting.listing import Known
from memstore.model.authorship import AGENT
from memstore.model.messages import ANTHROPIC, Json, is_instruction, parse
from memstore.model.parsed import as_text
from memstore.model.records import Note
from memstore.model.scopes import STORE_SCOPE
from memstore.proxy.filing import Place
from memstore.proxy.hosts import history_to_compact
from memstore.proxy.marks import ASKED, Marks
from memstore.proxy.trimming import Fitted, trim, without_thinking
from memstore.proxy.turn import Turn, after_last_reply, count_leading_instructions, is_reply
from memstore.proxy.wires.wire import COMPACTION, TURN
from memstore.recording.recorder import Target
from memstore.services import Services
from memstore.storage.queries.contexts import Delivery

UNFOLDED = 10**8  # the budget of a control session, until its upstream refuses a request as too long
_FILL_WITHOUT_STORE = 0.75  # after a cut, so that the next requests only grow and keep the provider's cache
_SESSIONS_KEPT = 256


@dataclass(frozen=True)
class _Sent:
    """A session's last request, to go on from if the store fails."""

    session: str
    name: str | None  # that the request gave it
    length: int  # of the caller's history, in the messages that marks count
    mark: bytes  # of that history
    fitted: Fitted  # in its place
    pins: Collection[Note]
    removals: object = None  # changes with each forget in the store, and each retraction in the session
    stale: int = 0  # of a control session's trimmed list: so many messages open it whose thinking is no longer valid

    def followed_by(self, turn: Turn) -> list[Json]:
        """What was sent, and then what a request has after this one's history."""
        ends = [at + 1 for at, message in enumerate(turn.messages) if message.is_said]
        new = turn.messages[ends[self.length - 1] :]
        # The instructions that ended the history are in both, unless a fold has moved them.
        repeated = min(count_leading_instructions(new), count_leading_instructions(self.fitted.messages[::-1]))
        return [*self.fitted.messages, *new[repeated:]]


class Shaper:
    def __init__(self, services: Services, recall: str | None) -> None:
        self._services, self.recall = services, recall
        self._sent, self._lock = LRUCache[str, _Sent](_SESSIONS_KEPT), threading.Lock()
        self._shared_pins: Collection[Note] = self._pins("", None)

    def settings(self, turn: Turn, session: str, budget: int, scale: float = 1) -> Settings:
        return self._services.assembler.settings_for(self._request(turn, session, None, max(1, int(budget / scale))))

    def foreseen(self, place: Place, budget: int) -> Fitted | None:
        """What `fitted` will give, if that can be told before anything is written."""
        turn, target = place.turn, place.target
        is_left_alone = turn.leans_on_server or turn.body.get("resumption") or turn.wire.follows_a_cache(turn.body)
        if place.is_new or turn.kind != TURN or is_left_alone or budget == UNFOLDED:
            return None
        request = self._request(turn, target.name, target.group, budget)
        context = self._services.fitter.foresee(target, history_of(place, turn.messages), request)
        return _fitted(context, turn, budget) if context else None

    def fitted(self, place: Place, marks: Marks, budget: int) -> Fitted:
        """Log what is to be logged, and give what is to be sent."""
        turn, target, fitter = place.turn, place.target, self._services.fitter
        if turn.leans_on_server:
            pins = self._pins(target.name, target.group)
            self._keep(_Sent(target.name, turn.session, 0, b"", Fitted([], None, 0), pins))
            return _with_pins(turn, pins)
        if turn.wire.follows_a_cache(turn.body):  # beside which it takes no instructions, and so no pins
            if turn.kind == TURN:
                fitter.record(target, history_of(place, turn.messages))
            return _with_pins(turn, ())
        if turn.kind == COMPACTION and not place.is_unnamed:
            history = history_of(place, history_to_compact(turn))._replace(remembers="trimmed")
            # A host may leave out the last messages, which it means to keep. That is no rewind.
            if not fitter.compare(target, history).parts:
                fitter.record(target, history)
        if budget == UNFOLDED and (own := self._callers_own(place, marks)):
            return own
        request = self._request(turn, target.name, target.group, budget)
        if turn.kind != TURN:
            return self._unlogged(place, request)
        if turn.body.get("resumption"):  # the provider checks it against the request that was paused
            fitter.record(target, history_of(place, turn.messages))
            paused = self._last_before(turn, marks)
            return paused.fitted._replace(messages=paused.followed_by(turn)) if paused else _with_pins(turn, ())
        removals = self._removals(target.name)
        made: list[Delivery] = []
        context = fitter.fit(target, history_of(place, turn.messages), replace(request, deliver=made.append))
        last = self._last_of(target.name)
        is_same = last and tuple(pin.ref for pin in last.pins) == context.receipt.pins
        pins = last.pins if last and is_same else self._pins(target.name, target.group)
        self._keep(_sent(target.name, turn, marks, fitted := _fitted(context, turn, budget), pins, removals))
        return fitted._replace(delivery=made[-1] if made else None)

    def without_store(
        self, turn: Turn, marks: Marks, session: str, budget: int, added: list[Json], place: Place | None
    ) -> Fitted:
        """The last fitted request with the new messages, or else the caller's own; then the `added` ones; trimmed."""
        if turn.wire.follows_a_cache(turn.body):
            return _with_pins(turn, ())
        last = None if turn.leans_on_server else self._last_before(turn, marks)
        session = last.session if last else session
        root = (turn.host.parent or session) if turn.host else None
        known = last or self._last_of(session) or self._last_of(root)
        pins = known.pins if known else self._shared_pins
        with contextlib.suppress(Exception):  # a store that is full or locked can still be read
            pins = self._pins(session, turn.group, root)
        if turn.leans_on_server:
            return _with_pins(turn, pins)
        own: list[Json] = [*(place.turn if place and not added else turn).messages]
        removals = last.removals if last else None
        with contextlib.suppress(Exception):
            removals = self._removals(session)
            listed = History(own, (), place.remembers if place else "start")
            own = self._services.fitter.compare(Target(session), listed).sendable
        is_current = last and last.removals == removals
        history = (last.followed_by(turn) if last and is_current else without_thinking(own)) + added
        if last and list(last.pins) != list(pins):
            history = without_thinking(history)
        fill = _FILL_WITHOUT_STORE if turn.kind == TURN else 1
        scale = last.fitted.scale if last else scale_of(None, turn.model).ratio
        turn, settings = (
            replace(turn, lookups=last.fitted.lookups if last else ()),
            self.settings(turn, session, budget, scale),
        )
        fitted = trim(turn, history, pins, settings, fill)._replace(scale=scale)
        if turn.kind == TURN:
            self._keep(_sent(session, turn, marks, fitted, pins, removals))
        return fitted

    def _request(self, turn: Turn, session: str, group: str | None, budget: int) -> ContextRequest:
        return ContextRequest(
            session=session,
            group=group,
            budget=budget,
            format=turn.wire.format,
            model=turn.model,
            system=turn.system,
            tools=turn.fixed,
            cache_control=turn.body.get("cache_control"),
            recall=None if budget == UNFOLDED else self.recall,
        )

    def _callers_own(self, place: Place, marks: Marks) -> Fitted | None:
        """A trimmed list as it came, with the pins, since `fit` would put back what the caller has dropped.

        None if `fit` will do, or if the operator has taken something out, which may part a call from its result.
        """
        turn, target, fitter = place.turn, place.target, self._services.fitter
        history, removals = history_of(place, turn.messages), self._removals(target.name)
        comparison = fitter.compare(target, history)
        if (comparison.is_whole and turn.kind == TURN) or len(comparison.sendable) < len(turn.messages):
            return None
        if turn.kind == TURN:
            fitter.record(target, history)
        pins, settings = self._pins(target.name, target.group), self.settings(turn, target.name, UNFOLDED)
        leading = 0 if turn.wire.format == ANTHROPIC else count_leading_instructions(turn.messages)
        given, rest = [(0, message) for message in turn.messages[:leading]], turn.messages[leading:]
        parts = CallersParts(turn.fixed, given, turn.system, cache_control=turn.body.get("cache_control"))
        start = system_part(settings, parts, (), describe_pins(pins), may_cut=False)
        tokens, scale = start.tokens + sum(message.tokens for message in rest), scale_of(None, turn.model).ratio
        opening, system = (start.messages, start.system) if pins else (turn.messages[:leading], turn.system)
        last = self._last_before(turn, marks)
        stale = last.stale if last and list(last.pins) == list(pins) else len(rest) * (turn.wire.format == ANTHROPIC)
        fitted = Fitted([*opening, *without_thinking(rest[:stale]), *rest[stale:]], system, tokens, turn.lookups, scale)
        if turn.kind == TURN:
            self._keep(replace(_sent(target.name, turn, marks, fitted, pins, removals), stale=stale))
        return fitted

    def _unlogged(self, place: Place, request: ContextRequest) -> Fitted:
        """The session's context as far as the history is the session's, and then the rest of the history."""
        turn, target = place.turn, place.target
        context, rest = self._services.fitter.preview(target, history_of(place, turn.messages), request)
        start, known = context.messages if context else [], turn.messages[: len(turn.messages) - len(rest)]
        if known and is_reply(known[-1]):  # its calls have placeholders, and the rest has their results
            start = start[: after_last_reply([one if one != NO_REPLY else {"role": ""} for one in start])]
        history, pins = [*start, *rest], self._pins(target.name, target.group)
        if tuple(pin.ref for pin in pins) != (context.receipt.pins if context else ()):
            history = without_thinking(history)
        scale = last.fitted.scale if (last := self._last_of(target.name)) else scale_of(None, turn.model).ratio
        return trim(turn, history, pins, self.settings(turn, target.name, request.budget, scale))._replace(scale=scale)

    def _keep(self, sent: _Sent) -> None:
        with self._lock:
            self._sent[sent.session] = sent

    def _last_of(self, session: str | None) -> _Sent | None:
        with self._lock:
            return self._sent.get(session or "")

    def _last_before(self, turn: Turn, marks: Marks) -> _Sent | None:
        """The longest one that the request goes on from."""
        with self._lock:
            kept = [one for one in self._sent.values() if one.name == turn.session]
        earlier = (one for one in kept if 0 < one.length <= len(marks.said))
        same = (one for one in earlier if one.mark == marks.of_start(ASKED, one.length))
        return max(same, key=lambda one: one.length, default=None)

    def _removals(self, session: str) -> object:
        with self._services.views.hold(session) as view, view.read(self._services.log) as reader:
            return view.generation, sum(change.is_operators for change in view.notes(reader).retracted.changes)

    def _pins(self, session: str, group: str | None, usual: str | None = None) -> Collection[Note]:
        """Raises if the session is in another group than the one named. A new one would be in the `usual` group."""
        log = self._services.log
        with log.read() as reader:
            group = group or (row.group_name if (row := reader.session(session)) else usual)
        with self._services.views.hold(session, group) as view, view.read(log) as reader:
            pins = list(view.notes(reader).pins.values())
        self._shared_pins = [pin for pin in pins if pin.scope == STORE_SCOPE]
        return pins


def history_of(place: Place, messages: Sequence[Json], last_meta: Json | None = None) -> History:
    """A sub-agent's task is written by its parent, which does not speak for the user."""
    host = place.turn.host
    known = [Known(origin=AGENT if _is_prompt(one) else None) for one in messages] if host and host.parent else []
    if host and host.has_summary and sum(not is_instruction(one) for one in messages) == 1:
        # A summary with no prompt after it is no rewind, though it reads as the last one did. Its id tells them apart.
        pairs = zip(known or [Known()] * len(messages), messages, strict=True)
        known = [one._replace(id=as_text(message.get("id")) or None) for one, message in pairs]
    if last_meta:
        known = [*(known[:-1] or [Known()] * (len(messages) - 1)), Known(meta=last_meta)]
    return History(messages, known, place.remembers)


def _sent(session: str, turn: Turn, marks: Marks, fitted: Fitted, pins: Collection[Note], removals: object) -> _Sent:
    length = len(marks.said)
    return _Sent(session, turn.session, length, marks.of_start(ASKED, length), fitted, pins, removals)


def _fitted(context: Context, turn: Turn, budget: int) -> Fitted:
    scale, is_folded = max(1, round_budget(budget) / context.receipt.budget), context.receipt.fold is not None
    cut, whole = ([int(ref[1:]) for ref in refs[-1:]] for refs in (context.receipt.extracted, context.receipt.shown))
    cuts_the_prompt = cut > whole and _is_prompt(turn.messages[-1]) and not parse(turn.messages[-1]).results
    return Fitted(context.messages, context.system, context.tokens, turn.lookups, scale, is_folded, cuts_the_prompt)


def _is_prompt(message: Json) -> bool:
    content = message.get("content")
    has_result = isinstance(content, list) and any("tool_use_id" in block for block in content[:1])
    return message.get("role") == "user" and not has_result


def _with_pins(turn: Turn, pins: Collection[Note]) -> Fitted:
    """In `instructions`, which OpenAI does not carry on to later responses. A thread of Anthropic's has its first."""
    pins = () if turn.wire.format == ANTHROPIC else pins
    system = "\n\n".join(filter(None, [str(turn.system or ""), describe_pins(pins)])) if pins else turn.system
    return Fitted([*turn.messages], system, 0)
