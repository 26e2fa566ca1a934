"""Working out an agent's next request while its tools run, so that the request waits only for one look at the store.

The rehearsal fits the list with the reply, and with a long filler as each call's result. If the fillers only extend the
last context, then so does any shorter plain text in their place, for as long as the session stays as it is.
"""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import TTLCache

from memstore.context.fold import MOST_REPEATS
from memstore.model.answers import is_memory_answer
from memstore.model.messages import Call, Json, parse
from memstore.model.retractions import Retractions
from memstore.model.scopes import scopes_of
from memstore.model.text import well_formed
from memstore.model.times import MINUTE
from memstore.model.tokens import count_again
from memstore.proxy.control import Side
from memstore.proxy.exchange import Exchange
from memstore.proxy.filing import Place
from memstore.proxy.lookups import Lookups
from memstore.proxy.sessions import Sessions
from memstore.proxy.shaping import Shaper
from memstore.proxy.splitting import Message
from memstore.proxy.trimming import Fitted
from memstore.proxy.turn import Turn, is_reply
from memstore.reading.authors import says_unchanged
from memstore.recording.forgotten import Gaps
from memstore.services import Services
from memstore.storage.queries.sessions import SessionRow
from memstore.storage.reader import END, Reader

_KEPT = 256
_LIFETIME = MINUTE * 5 // 6  # a context is foreseen for messages that are logged within a minute
_FILLED_SHARE = 1 / 8  # of the budget, at most; a longer result may have to be cut


class Foreseen(NamedTuple):
    place: Place
    fitted: Fitted  # its tokens are the most that it can have
    budget: int
    side: Side | None


class _Rehearsal(NamedTuple):
    asked: Turn  # the last request, as it came
    reply: list[Json]
    calls: list[Call]
    most_tokens: int  # in each result
    foreseen: Foreseen  # whose lists lack the results, and the place's also the reply
    is_whole: bool  # the list goes as it is
    state: object  # of the session
    position: int  # up to which its notes were read


class Rehearsals:
    def __init__(self, services: Services, sessions: Sessions, lookups: Lookups, shaper: Shaper) -> None:
        self._log, self._sessions, self._lookups, self._shaper = services.log, sessions, lookups, shaper
        self._lock, self._kept = threading.Lock(), TTLCache[object, _Rehearsal](_KEPT, _LIFETIME, services.log.now)

    def foreseen(self, place: Place, budget: int) -> Fitted | None:
        """What will be sent, if that can be told before anything is written."""
        fitted = self._shaper.foreseen(place, budget)
        return None if fitted and fitted.is_folded and self._lookups.can_offer(place.turn) else fitted

    def rehearse(self, exchange: Exchange, budget: int) -> None:
        """After an answer. Where nothing can be kept, it has still read back what was logged."""
        place, last, asked = exchange.place, exchange.fitted, exchange.turn
        if not (place and last and exchange.responses):
            return
        reply, name = asked.wire.reply_of(exchange.responses[-1]), place.target.name
        calls = [call for message in reply for call in parse(message).calls]
        spare = min(budget * _FILLED_SHARE, (budget / last.scale - last.tokens) / 2)
        most = 2 ** max(1, int(spare) // max(1, len(calls))).bit_length() // 2  # few sizes, so each is counted once
        fillers = asked.wire.results([(call, " x" * most) for call in calls]) if calls else []
        with self._log.read(name) as reader:  # first, so that a change during the rehearsal voids it
            state, position = (
                _state(reader, row := reader.session(name)),
                reader.watermark(name, row and row.group_name),
            )
            has_barred = any(change.is_operators for change in Retractions(reader.retractions(name)).changes)
        listed = [*place.turn.messages, *map(Message, reply + fillers)]
        place = place._replace(is_new=False)
        fitted = self.foreseen(_with_list(place, listed), budget)
        # A host's next request says more than its list does, and what the operator took out may come again as a result.
        is_plain = calls and not (asked.host or exchange.detour or has_barred or self._shaper.recall)
        if not (fitted and is_plain) or fitted.messages[-len(fillers) :] != fillers or _repeats(calls, fitted.messages):
            return
        is_whole = fitted.messages == listed and (fitted.system or None) == (asked.system or None)
        start = last.messages if fitted.messages[: len(last.messages)] == last.messages else []  # so it is held once
        fitted = fitted._replace(messages=[] if is_whole else start + fitted.messages[len(start) : -len(fillers)])
        foreseen = Foreseen(place, fitted, budget, exchange.side and exchange.side._replace(is_recorded=True))
        key = _key(asked, len(asked.messages) + len(reply) + len(fillers), calls[-1].id)
        with self._lock:
            self._kept[key] = _Rehearsal(asked, reply, calls, most, foreseen, is_whole, state, position)

    def take(self, turn: Turn) -> Foreseen | None:
        """For a request that is a rehearsed one but for the texts of its results. `release` the place after use."""
        if not (self._kept and turn.messages and (last := parse(turn.messages[-1]).results)):
            return None
        with self._lock:
            found = self._kept.pop(_key(turn, len(turn.messages), last[-1].id), None)
        if not (found and _is_as_rehearsed(turn, found)):
            return None
        place, fitted, budget, side = found.foreseen
        new = turn.messages[len(found.asked.messages) :]
        results = new[len(found.reply) :]
        if not self._sessions.take(place):
            return None
        is_current = False
        try:
            is_current = self._is_current(found, results)
        finally:
            if not is_current:
                self._sessions.release(place)
        place = _with_list(place, place.turn.messages + new)
        messages: list[Json] = [*place.turn.messages] if found.is_whole else [*fitted.messages, *results]
        return Foreseen(place, fitted._replace(messages=messages), budget, side) if is_current else None

    def _is_current(self, found: _Rehearsal, results: list[Message]) -> bool:
        """Whether no process has since logged, pinned, noted, retracted or forgotten anything that concerns it."""
        name = found.foreseen.place.target.name
        with self._log.read() as reader:
            if not (row := reader.session(name)) or _state(reader, row) != found.state:
                return False
            reader = reader.inheriting(name) if row.parent else reader
            if reader.notes(scopes_of(name, row.group_name), found.position, END):
                return False
            gaps = Gaps(reader, name)
            return not (gaps and any(gaps.of(one.digest) for one in results))


def _state(reader: Reader, row: SessionRow | None) -> object:
    return reader.generation(), row and (row.last_event, row.token_scale)


def _key(turn: Turn, length: int, last_call: str) -> object:
    return turn.credentials.digest, turn.session, turn.group, length, last_call


def _with_list(place: Place, messages: list[Message]) -> Place:
    return place._replace(turn=replace(place.turn, messages=messages))


def _repeats(calls: Sequence[Call], messages: Sequence[Json]) -> bool:
    """Whether a call may be a poll, whose result then decides if it is time to fold."""
    made = Counter((call.tool, call.arguments) for one in filter(is_reply, messages) for call in parse(one).calls)
    return any(made[call.tool, call.arguments] > MOST_REPEATS for call in calls)


def _is_as_rehearsed(turn: Turn, found: _Rehearsal) -> bool:
    asked, start, end = found.asked, len(found.asked.messages), len(found.asked.messages) + len(found.reply)
    echoed, results = turn.messages[start:end], turn.messages[end:]
    texts = [result.text for message in results for result in parse(message).results]
    return (
        (turn.host, turn.kind, turn.wire.path, turn.body) == (None, asked.kind, asked.wire.path, asked.body)
        and turn.messages[:start] == asked.messages
        and [*map(_filled, echoed)] == [*map(_filled, found.reply)]
        and len(texts) == len(found.calls)
        and results == turn.wire.results([*zip(found.calls, texts, strict=True)])
        and all(_goes_as_it_is(text, found.most_tokens) for text in texts)
    )


def _filled(message: Json) -> Json:
    """Clients differ in which of a reply's empty fields they send back."""
    return {name: value for name, value in message.items() if value}


def _goes_as_it_is(text: str, most_tokens: int) -> bool:
    if not text.strip() or well_formed(text) != text or says_unchanged(text) or is_memory_answer(text):
        return False
    return len(text.encode()) <= most_tokens or count_again(text) <= most_tokens  # a token has at least one byte
