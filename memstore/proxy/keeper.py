"""The store's part in one exchange with the model: before a request goes out, and when an answer is whole."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from memstore.context.served import RESPELLED, REWORKED, SERVED, SHADOW, UNANSWERED
from memstore.context.settings import round_budget
from memstore.errors import BudgetTooSmall, InvalidInput
from memstore.model.cache_marks import without_marks
from memstore.model.checks import MAX_BATCH
from memstore.model.messages import Json, parse
from memstore.model.text import describe_error
from memstore.model.tokens import count_again
from memstore.model.usage import read_usage
from memstore.proxy.control import Side, record_overflow, record_side, side_by_name, side_of
from memstore.proxy.filing import Place
from memstore.proxy.groups import confined_to, in_users_group
from memstore.proxy.hosts import as_its_host_means
from memstore.proxy.lookups import MOST_ROUNDS, Lookups, calls_in, fields_for
from memstore.proxy.marks import ASKED, Marks
from memstore.proxy.overflow import Windows, refuses_thinking, share_that_fits
from memstore.proxy.references import References
from memstore.proxy.sessions import Sessions, WrongGroup
from memstore.proxy.shaping import UNFOLDED, Shaper
from memstore.proxy.splitting import Message
from memstore.proxy.tally import Round, Tally, whole_parts
from memstore.proxy.transcribing import Answered, Transcriber
from memstore.proxy.trimming import Fitted, without_thinking
from memstore.proxy.turn import Turn, TurnReader
from memstore.proxy.wires.wire import COMPACTION, COUNT, TURN, Wire
from memstore.reports.estimate import tokens_in
from memstore.services import Services
from memstore.storage.queries.contexts import Delivery

# A host is made to compact well before its history is too large for the proxy.
COMPACT_AT_BYTES = 24 * 2**20
_COMPACT_AT_MESSAGES = MAX_BATCH // 2
_COMPACT_AT_REMINDERS = 40  # instructions within the history, which no fold removes
_SPARE_TOKENS = 4000  # for the history, when the instructions and pins alone pass the budget
_MOST_RETRIES = 3
_OVER = 1.05  # of the budget, since a count is an estimate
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


@dataclass
class Exchange:
    """One request of a client's, with each call to the model that it takes."""

    turn: Turn  # as it came
    marks: Marks
    budget: int
    place: Place | None = None  # None while the store fails
    fitted: Fitted | None = None  # None if the request goes as it came
    # The memory tools in the last request sent. Its answer may arrive while `fitted` is being made again.
    lookup_names: list[str] = field(default_factory=list)
    warning: str | None = None
    responses: list[Json] = field(default_factory=list)  # all but the last only called the memory tools
    detour: int = 0  # the messages of those calls and their results
    rounds: list[Round] = field(default_factory=list)  # that have been answered
    side: Side | None = None  # in the trial that --control runs
    retries: int = 0
    wants_compaction: bool = False
    is_reduced: bool = False  # after the upstream found it too long
    is_ahead: bool = False  # of the log, which has yet to catch up
    is_released: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def session(self) -> str:
        if self.place:
            return self.place.target.name
        return self.turn.session or self.marks.of_start(ASKED, len(self.marks.said)).hex()

    @property
    def is_changed(self) -> bool:
        fitted, turn = self.fitted, self.turn
        if fitted is None:
            return False
        is_same = fitted.messages == turn.messages and (fitted.system or None) == (turn.system or None)
        return bool(fitted.lookups or fitted.fields) or not is_same

    @property
    def is_control(self) -> bool:
        return bool(self.side and self.side.is_control)

    @property
    def shown(self) -> Json | None:
        """The response that the client gets, unless that is the upstream's own."""
        return self.turn.wire.joined(self.responses, self.lookup_names) if self.detour else None


class Keeper:
    """Its methods block. Only a mistake in memstore's own headers raises: any other failure becomes a warning."""

    def __init__(self, services: Services, options: Options, secret: str, warn: Callable[[str], None]) -> None:
        self._services, self.options, self._warn, self._reader = services, options, warn, TurnReader(secret)
        self._sessions, self._shaper = Sessions(services, options.project_group), Shaper(services, options.recall)
        self.tally = Tally(services, options.is_shadow)
        self._lookups = Lookups(services, options.recall, options.offers_tools and not options.is_shadow)
        self._references, self._windows = References(services.log), Windows()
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
        exchange = Exchange(turn, Marks(turn), self.options.budget)
        if (share := self.options.control) is not None and turn.session:  # the best guess, should the store fail
            self._take_side(exchange, side_by_name((turn.host and turn.host.parent) or turn.session, share))
        with self._failing_open(exchange):
            self._transcriber.catch_up(turn)
            if (whole := self._references.resolved(turn)) is not turn:
                exchange.turn, exchange.marks = whole, Marks(whole)
            if (place := self._sessions.place(whole, exchange.marks)) is None:
                return None
            exchange.place = place  # so that it is released if the next line fails
            exchange.place = place = self._lookups.prepared(place, whole, exchange.marks)
            self._take_side(exchange, None if share is None else side_of(self._services.log, place, share))
            foreseen = self._shaper.foreseen(place, exchange.budget)
            if foreseen and not (foreseen.is_folded and self._lookups.can_offer(place.turn)):
                exchange.fitted, exchange.is_ahead = foreseen, True
        if not exchange.is_ahead:
            self._shape(exchange)
        self._warn_if_over(exchange)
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
                    sent = sent._replace(delivery=made.delivery)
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
        self._learn_from(exchange, response)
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
        """While the client's tools run, read back what was logged, so that its next request need not."""
        if (place := exchange.place) and exchange.responses:
            with contextlib.suppress(Exception):  # if the store fails, the next request will say so
                messages = [*place.turn.messages, *map(Message, place.turn.wire.reply_of(exchange.responses[-1]))]
                place = place._replace(turn=replace(place.turn, messages=messages), is_new=False)
                self._shaper.foreseen(place, exchange.budget)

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
        usual = UNFOLDED if exchange.is_control else self.options.budget
        exchange.budget = self._windows.budget_of(exchange.session, exchange.turn.model, usual)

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

    def _warn_if_over(self, exchange: Exchange) -> None:
        fitted, turn, budget = exchange.fitted, exchange.turn, self.options.budget
        if fitted is None or exchange.warning or self.options.is_shadow or turn.kind == COUNT:
            return
        is_over = fitted.tokens * fitted.scale > _OVER * budget
        if is_over and exchange.is_control:
            self._say(exchange, _over_in_the_control(budget))
        elif is_over and not turn.body.get("resumption"):
            self._say(exchange, f"a request is over the budget of {budget:,}, since its instructions and tools fill it")
        elif (not fitted.tokens or turn.body.get("resumption")) and sum(one.tokens for one in turn.messages) > budget:
            self._say(exchange, _left_to_the_provider(budget))
        elif fitted.cuts_the_prompt:
            self._say(exchange, f"a prompt is too long for the budget of {budget:,}, so a part of it is left out")

    def _learn_from(self, exchange: Exchange, response: Json) -> None:
        """What the bill says of the model's tokens and of its window."""
        turn, fitted, name = exchange.turn, exchange.fitted, exchange.session
        if exchange.is_reduced:
            self._windows.reduce(name, turn.model, exchange.budget)
        try:
            billed = read_usage(response.get(turn.wire.usage_field))["input_tokens"]
        except InvalidInput:
            return
        is_cut_by_request = turn.body.get("context_management") or turn.body.get("truncation") == "auto"
        if turn.kind != TURN or not fitted:
            return
        if self.options.is_shadow:  # the bill is the whole history's, and the context's would have been in proportion
            if exchange.place and not (_has_run_tools(response) or turn.leans_on_server):
                self._note_bill(exchange, billed * fitted.tokens // max(1, tokens_in(whole_parts(turn))))
            return
        is_one_pass, budget = not _has_run_tools(response), self.options.budget
        is_short = billed < fitted.tokens and not is_cut_by_request
        said = sum(count_again(parse(one).text) for one in fitted.messages) if is_short else 0
        if warning := self._windows.note_bill(name, turn.model, said, billed):
            self._say(exchange, warning)
        elif billed > _OVER * budget and is_one_pass and not exchange.warning:
            over = f"a request was over the budget of {budget:,}, since the model counts more than memstore expected"
            over = _over_in_the_control(budget) if exchange.is_control else over
            self._say(exchange, _left_to_the_provider(budget) if turn.leans_on_server else over)
        if exchange.place and is_one_pass and not (warning or turn.leans_on_server):
            self._note_bill(exchange, billed)

    def _note_bill(self, exchange: Exchange, billed: int) -> None:
        with contextlib.suppress(Exception):  # if the store fails, logging the reply will say so
            self._services.assembler.note_bill(exchange.session, exchange.turn.model, billed, is_all_counted=True)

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

    def _say(self, exchange: Exchange, warning: str, cause: Exception | None = None) -> None:
        """A cause may name what is another group's, so a confined caller is not told it."""
        whole = f"{warning}: {describe_error(cause)}" if cause else warning
        exchange.warning = warning if self._services.is_confined else whole
        self._warn(whole)


def _is_same(fitted: Fitted, other: Fitted) -> bool:
    """Cache marks aside."""
    parts, others = [fitted.system, fitted.messages], [other.system, other.messages]
    return parts == others or without_marks(parts) == without_marks(others)


def _over_in_the_control(budget: int) -> str:
    return f"a request is over the budget of {budget:,}, since --control leaves its session unfolded"


def _left_to_the_provider(budget: int) -> str:
    return f"a request is over the budget of {budget:,}, and cannot be shortened, since the provider holds a part of it"


def _has_run_tools(response: Json) -> bool:
    """The bill then adds up several passes, and what the provider's own tools found."""
    parts = response.get("content") or response.get("output") or ()
    kinds = (str(part.get("type")) for part in parts if isinstance(part, dict))
    return "toolUsePromptTokenCount" in (response.get("usageMetadata") or ()) or any(
        kind.endswith(("_tool_use", "search_call", "interpreter_call", "mcp_call", "compaction")) for kind in kinds
    )


def _is_crowded(exchange: Exchange) -> bool:
    messages = exchange.turn.messages
    if len(messages) > _COMPACT_AT_MESSAGES:
        return True
    reminders = [message for message in messages[1:] if message.is_instruction]
    return len(reminders) > _COMPACT_AT_REMINDERS and len(str(reminders)) > 2 * exchange.budget  # about half of it
