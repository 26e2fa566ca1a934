"""The store's part in one exchange with the model: before a request goes out, and when an answer is whole."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from memstore.context.served import RESPELLED, REWORKED, SERVED, SHADOW, UNANSWERED
from memstore.context.settings import round_budget
from memstore.errors import BudgetTooSmall
from memstore.model.cache_marks import without_marks
from memstore.model.checks import MAX_BATCH
from memstore.model.messages import Json
from memstore.model.text import describe_error
from memstore.proxy.budgets import Budgets
from memstore.proxy.control import Side, record_overflow, record_side, side_by_name, side_of
from memstore.proxy.exchange import Exchange
from memstore.proxy.filing import Place
from memstore.proxy.groups import confined_to, in_users_group
from memstore.proxy.hosts import as_its_host_means
from memstore.proxy.lookups import MOST_ROUNDS, Lookups, calls_in, fields_for
from memstore.proxy.overflow import refuses_thinking, share_that_fits
from memstore.proxy.references import References
from memstore.proxy.rehearsal import Rehearsals
from memstore.proxy.sessions import Sessions, WrongGroup
from memstore.proxy.shaping import Shaper
from memstore.proxy.splitting import Message
from memstore.proxy.tally import Round, Tally
from memstore.proxy.transcribing import Answered, Transcriber
from memstore.proxy.trimming import Fitted, without_thinking
from memstore.proxy.turn import Turn, TurnReader
from memstore.proxy.wires.wire import COMPACTION, COUNT, TURN, Wire
from memstore.services import Services
from memstore.storage.queries.contexts import Delivery

# A host is made to compact well before its history is too large for the proxy.
COMPACT_AT_BYTES = 24 * 2**20
_COMPACT_AT_MESSAGES = MAX_BATCH // 2
_COMPACT_AT_REMINDERS = 40  # instructions within the history, which no fold removes
_SPARE_TOKENS = 4000  # for the history, when the instructions and pins alone pass the budget
_MOST_RETRIES = 3
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class EndlessLookups(Exception):
    pass


@dataclass(frozen=True)
class Options:
    budget: int
    recall: str | None = None
    is_shadow: bool = False
    offers_tools: bool = True
    group_from: str | None = None  # the field of a request that names its user
    headers: Mapping[str, str] = field(default_factory=dict)  # memstore's own, for a request that lacks them
    project_group: str | None = None  # that new runs of a host join
    control: float | None = None  # the share of sessions that are not folded, to compare the rest with


class Keeper:
    """Its methods block. Only a mistake in memstore's own headers raises: any other failure becomes a warning."""

    def __init__(self, services: Services, options: Options, secret: str, warn: Callable[[str], None]) -> None:
        self._services, self.options, self._warn, self._reader = services, options, warn, TurnReader(secret)
        self._sessions, self._shaper = Sessions(services, options.project_group), Shaper(services, options.recall)
        self.tally = Tally(services, options.is_shadow)
        self._lookups = Lookups(services, options.recall, options.offers_tools and not options.is_shadow)
        self._references, self._budgets = References(services.log), Budgets(services, options.budget, options.is_shadow)
        self._rehearsals = Rehearsals(services, self._sessions, self._lookups, self._shaper)
        self._transcriber = Transcriber(services, self._sessions, warn)
        self.close, self._has_asked_for_group = self._transcriber.close, False

    def begin(
        self, wire: Wire, kind: str, headers: Mapping[str, str], content: bytes, tokens_group: str | None = None
    ) -> Exchange | None:
        """None for a request that passes through. `release` the exchange when it is over."""
        turn = self._reader.read(wire, kind, {**self.options.headers, **headers}, content)
        if (turn := turn and as_its_host_means(turn, headers)) is None:
            return None
        if not self.options.is_shadow:
            wire.check_wanted(headers, turn.body)
        turn = self._grouped(turn, tokens_group)
        exchange = Exchange(turn, self.options.budget)
        if (share := self.options.control) is not None and turn.session:  # the best guess, should the store fail
            self._take_side(exchange, side_by_name((turn.host and turn.host.parent) or turn.session, share))
        with self._failing_open(exchange):
            self._transcriber.catch_up(turn)
            exchange.turn = turn = self._references.resolved(turn)
            if not (self._take_rehearsed(exchange) or self._find_place(exchange)):
                return None
        if not exchange.is_ahead:
            self._shape(exchange)
        self._say(exchange, self._budgets.check_request(exchange))
        if turn.host and turn.kind == TURN and not self.options.is_shadow:
            exchange.wants_compaction = len(content) > COMPACT_AT_BYTES or _is_crowded(exchange)
        return exchange

    def catch_up(self, exchange: Exchange) -> None:
        """Log a request that went out first. Nothing else happens to an exchange before this has."""
        with exchange.lock:
            if exchange.is_ahead:
                sent = exchange.fitted
                self._shape(exchange)
                if sent and (made := exchange.fitted) and _is_same(made, sent):
                    sent = made if made.messages == sent.messages else sent._replace(delivery=made.delivery)
                exchange.fitted, exchange.is_ahead = sent, False

    def content(self, exchange: Exchange) -> bytes | None:
        """The body to send, or None for the caller's own."""
        fitted, turn = exchange.fitted, exchange.turn
        exchange.lookup_names = turn.wire.tool_names(fitted.lookups) if fitted else []
        if fitted is None or self.options.is_shadow or not exchange.is_changed:
            return None
        fields = fields_for(turn, fitted.lookups, len(exchange.responses))
        return turn.rewritten(fitted.messages, fitted.system, fields | (fitted.fields or {}))

    def mended(self, exchange: Exchange, status: int, error: str) -> bytes | None:
        """Another body, if the upstream may take it after this refusal."""
        self.catch_up(exchange)
        refused = self._deliver(exchange, UNANSWERED)
        fitted, exchange.retries = exchange.fitted, exchange.retries + 1
        if self.options.is_shadow or not (fitted and fitted.tokens) or exchange.retries > _MOST_RETRIES:
            return None
        for_output = next(filter(None, map(exchange.turn.body.get, _OUTPUT_LIMITS)), None)
        if share := share_that_fits(status, error, int(fitted.tokens * fitted.scale), for_output):
            exchange.budget, exchange.is_reduced = max(1, int(fitted.tokens * fitted.scale * share)), True
            self._shape(exchange)
            if not exchange.fitted or exchange.fitted.tokens >= fitted.tokens:
                exchange.fitted = exchange.fitted and exchange.fitted._replace(delivery=None)
                return None
            with contextlib.suppress(Exception):  # if the store fails, logging the reply will say so
                record_overflow(self._services.log, exchange.session, int(fitted.tokens * fitted.scale))
            self._say(exchange, f"the upstream found the context too long, so its budget is now {exchange.budget:,}")
        elif refuses_thinking(status, error) and (messages := without_thinking(fitted.messages)) != fitted.messages:
            # It was written under a request which the store has no true record of.
            delivery = refused and refused._replace(flags=f"{refused.flags} {REWORKED}")
            exchange.fitted = fitted._replace(messages=messages, delivery=delivery)
        return None if exchange.fitted == fitted else self.content(exchange)

    def finish(self, exchange: Exchange, response: Json) -> bytes | None:
        """Log a whole answer and its usage. If it only calls the memory tools, give the body of the next request."""
        self.catch_up(exchange)
        turn, place = exchange.turn, exchange.place
        self._deliver(exchange, SERVED)
        self._say(exchange, self._budgets.check_bill(exchange, response))
        reply = turn.wire.reply_of(response) if exchange.lookup_names and turn.kind == TURN else []
        calls, has_others = calls_in(reply, exchange.lookup_names)
        results = turn.wire.results(self._lookups.answer(place, calls, len(exchange.responses))) if calls else []
        exchange.responses.append(response)
        exchange.rounds.append(Round(exchange.fitted if exchange.is_changed else None, response))
        exchange.detour += len(reply) + len(results) if calls or exchange.detour else 0
        goes_on = bool(calls) and not has_others
        shown, detour = (None, 0) if goes_on else (exchange.shown, exchange.detour)
        try:
            self._transcriber.log(Answered(turn, response, place, results, shown, detour, goes_on))
        except Exception as error:
            self._say(exchange, "a reply could not be logged yet", error)
        if not goes_on:
            if detour:
                self._lookups.remember(exchange.marks, exchange.responses, calls)
            self._free(exchange)
            return None
        if (rounds := len(exchange.responses)) > MOST_ROUNDS + 1:
            raise EndlessLookups(f"the model called the memory tools {rounds} times, and gave no answer")
        if place:
            messages = [*place.turn.messages, *map(Message, reply + results)]
            exchange.place = place._replace(turn=replace(place.turn, messages=messages), is_new=False)
        exchange.retries = 0
        self._shape(exchange, reply + results)
        return self.content(exchange)

    def release(self, exchange: Exchange) -> None:
        self.catch_up(exchange)
        self._deliver(exchange, UNANSWERED)
        self._free(exchange)

    def count(self, exchange: Exchange) -> None:
        if exchange.turn.kind != COUNT:
            unanswered = Round(exchange.fitted if exchange.is_changed else None, None)
            try:
                self.tally.add(exchange.turn, exchange.session, exchange.rounds or [unanswered])
            except Exception as error:
                self._warn(f"a request is left out of the last line's costs: {describe_error(error)}")

    def get_ready(self, exchange: Exchange) -> None:
        """While the client's tools run, do all that its next request would otherwise wait for."""
        with contextlib.suppress(Exception):  # if the store fails, the next request will say so
            self._rehearsals.rehearse(exchange, self._budgets.budget_of(exchange))

    def _take_rehearsed(self, exchange: Exchange) -> bool:
        if not (found := self._rehearsals.take(exchange.turn)):
            return False
        exchange.place, exchange.fitted, exchange.budget, exchange.side = found
        exchange.is_ahead = True
        return True

    def _find_place(self, exchange: Exchange) -> bool:
        """Also find what to send, if that can be told before the request is logged. False for a side request."""
        turn, marks, share = exchange.turn, exchange.marks, self.options.control
        exchange.place = self._sessions.place(turn, marks)  # at once, so that it is released if the rest fails
        if exchange.place is None:
            return False
        exchange.place = place = self._lookups.prepared(exchange.place, turn, marks)
        self._take_side(exchange, None if share is None else side_of(self._services.log, place, share))
        exchange.fitted = self._rehearsals.foreseen(place, exchange.budget)
        exchange.is_ahead = exchange.fitted is not None
        return True

    def _deliver(self, exchange: Exchange, kind: str) -> Delivery | None:
        """Record what became of the request that last went out, unless that has been done."""
        if not (exchange.fitted and (delivery := exchange.fitted.delivery)):
            return None
        exchange.fitted = exchange.fitted._replace(delivery=None)
        is_changed = exchange.is_changed
        kind = SHADOW if self.options.is_shadow and is_changed else kind
        flags = f"{delivery.flags} {RESPELLED}" if exchange.turn.is_respelled and not is_changed else delivery.flags
        self._services.log.deliver(delivery._replace(kind=kind, flags=flags))
        return delivery

    def _take_side(self, exchange: Exchange, side: Side | None) -> None:
        exchange.side = side
        exchange.budget = self._budgets.budget_of(exchange)

    def _grouped(self, turn: Turn, tokens_group: str | None) -> Turn:
        if self.options.group_from:
            turn = in_users_group(turn, self.options.group_from, tokens_group)
        if self.options.project_group and not (turn.host or turn.group or self._has_asked_for_group):
            self._has_asked_for_group = True
            self._warn("the command names no group, so --recall group finds no other run; give --group NAME")
        return turn if tokens_group is None else confined_to(turn, tokens_group)

    def _free(self, exchange: Exchange) -> None:
        if exchange.place and not exchange.is_released:
            self._sessions.release(exchange.place)
        exchange.is_released = True

    def _shape(self, exchange: Exchange, added: list[Json] | None = None) -> None:
        exchange.fitted, marks, filed = None, exchange.marks, exchange.place
        with self._failing_open(exchange):
            if place := exchange.place:
                exchange.fitted = self._lookups.continued(place.turn, place, self._within_budget(exchange, place))
                if exchange.fitted.is_folded and not exchange.is_control and self._lookups.can_offer(place.turn):
                    exchange.place = place = self._lookups.offered(place)  # now that the cache is lost anyway
                    exchange.fitted = self._within_budget(exchange, place)
                if place.turn.kind in (TURN, COMPACTION):
                    self._transcriber.came_back(place.target.name)
                if exchange.side and not exchange.side.is_recorded and place.turn.kind == TURN:
                    record_side(self._services.log, place.target.name, exchange.side)
                if place.is_new and place.turn.kind == TURN and not place.turn.leans_on_server:
                    self._sessions.settle(place, marks)
        if exchange.fitted is None:
            try:
                session, budget = filed.target.name if filed else exchange.session, exchange.budget
                fitted = self._shaper.without_store(exchange.turn, marks, session, budget, added or [], filed)
                exchange.fitted = self._lookups.continued(exchange.turn, None, fitted)
            except Exception as error:
                self._say(exchange, "a request went as it came, since it could not be read", error)

    def _within_budget(self, exchange: Exchange, place: Place) -> Fitted:
        try:
            return self._shaper.fitted(place, exchange.marks, exchange.budget)
        except BudgetTooSmall as error:
            budget = round_budget(error.minimum + (0 if exchange.is_reduced else _SPARE_TOKENS), up=True)
            held = "the tools, the instructions and the pins"
            self._say(exchange, f"a budget of {error.budget:,} cannot hold {held}, so {budget:,} is used")
            return self._shaper.fitted(place, exchange.marks, budget)

    @contextlib.contextmanager
    def _failing_open(self, exchange: Exchange) -> Iterator[None]:
        try:
            yield
        except WrongGroup:
            raise
        except Exception as error:
            self._free(exchange)
            exchange.place = None
            self._say(exchange, "the store failed, so requests are trimmed and logged later", error)

    def _say(self, exchange: Exchange, warning: str | None, cause: Exception | None = None) -> None:
        """A cause may name what is another group's, so a confined caller is not told it."""
        if warning is None:
            return
        whole = f"{warning}: {describe_error(cause)}" if cause else warning
        exchange.warning = warning if self._services.is_confined else whole
        self._warn(whole)


def _is_same(fitted: Fitted, other: Fitted) -> bool:
    """Cache marks aside."""
    parts, others = [fitted.system, fitted.messages], [other.system, other.messages]
    return parts == others or without_marks(parts) == without_marks(others)


def _is_crowded(exchange: Exchange) -> bool:
    messages = exchange.turn.messages
    if len(messages) > _COMPACT_AT_MESSAGES:
        return True
    reminders = [message for message in messages[1:] if message.is_instruction]
    return len(reminders) > _COMPACT_AT_REMINDERS and len(str(reminders)) > 2 * exchange.budget  # about half of it
