"""The store's part in one exchange with the model: before the request goes out, and when its answer is whole."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache

from memstore.context.settings import round_budget
from memstore.errors import BudgetTooSmall
from memstore.model.checks import MAX_BATCH
from memstore.model.messages import Json
from memstore.model.text import describe_error
from memstore.proxy.apis import COMPACTION, COUNT, TURN, Api
from memstore.proxy.filing import Place
from memstore.proxy.hosts import as_its_host_means
from memstore.proxy.marks import ASKED, Marks
from memstore.proxy.sessions import Sessions, WrongGroup
from memstore.proxy.shaping import Shaper
from memstore.proxy.tally import Tally
from memstore.proxy.transcribing import Answered, Transcriber
from memstore.proxy.trimming import Fitted, without_thinking
from memstore.proxy.turn import Turn, TurnReader
from memstore.services import Services

# A host is made to compact well before its history is too large for the proxy.
COMPACT_AT_BYTES = 24 * 2**20
_COMPACT_AT_MESSAGES = MAX_BATCH // 2
_COMPACT_AT_REMINDERS = 40  # instructions within the history, which no fold removes
_SPARE_TOKENS = 4000  # for the history, when the instructions and pins alone pass the budget
_SESSIONS_KEPT = 1024


@dataclass(frozen=True)
class Options:
    budget: int
    recall: str | None = None
    is_shadow: bool = False


@dataclass
class Exchange:
    turn: Turn
    marks: Marks
    budget: int
    place: Place | None = None  # None while the store fails
    fitted: Fitted | None = None  # None if the request goes as it came
    warning: str | None = None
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
        return bool(fitted and (fitted.messages != turn.messages or (fitted.system or None) != (turn.system or None)))


class Keeper:
    """Its methods block. Only a mistake in memstore's own headers raises: any other failure becomes a warning."""

    def __init__(self, services: Services, options: Options, secret: str, warn: Callable[[str], None]) -> None:
        self.options, self._warn, self._reader = options, warn, TurnReader(secret)
        self._sessions, self._shaper, self.tally = Sessions(services), Shaper(services, options.recall), Tally()
        self._transcriber = Transcriber(services, self._sessions, warn)
        self.close = self._transcriber.close
        # By session and model, where the upstream takes less.
        self._budgets, self._lock = LRUCache[tuple[str, str], int](_SESSIONS_KEPT), threading.Lock()

    def begin(self, api: Api, kind: str, headers: Mapping[str, str], content: bytes) -> Exchange | None:
        """None for a request that passes through. `release` the exchange when it is over."""
        turn = self._reader.read(api, kind, headers, content)
        if (turn := turn and as_its_host_means(turn, headers)) is None:
            return None
        exchange = Exchange(turn, Marks(turn), self.options.budget)
        with self._failing_open(exchange):
            self._transcriber.catch_up(turn)
            if (place := self._sessions.place(turn, exchange.marks)) is None:
                return None
            exchange.place = place
            exchange.fitted = self._shaper.foreseen(place, self._budget_of(exchange))
        exchange.budget, exchange.is_ahead = self._budget_of(exchange), exchange.fitted is not None
        if not exchange.is_ahead:
            self._shape(exchange)
        if turn.host and turn.kind == TURN and not self.options.is_shadow:
            exchange.wants_compaction = len(content) > COMPACT_AT_BYTES or _is_crowded(exchange)
        return exchange

    def catch_up(self, exchange: Exchange) -> None:
        """Log a request that went out first. Nothing else happens to an exchange before this has."""
        with exchange.lock:
            if exchange.is_ahead:
                sent = exchange.fitted
                self._shape(exchange)
                exchange.fitted, exchange.is_ahead = sent, False

    def content(self, exchange: Exchange) -> bytes | None:
        """The body to send, or None for the caller's own."""
        if exchange.fitted is None or self.options.is_shadow or not exchange.is_changed:
            return None
        return exchange.turn.rewritten(exchange.fitted.messages, exchange.fitted.system)

    def reduce(self, exchange: Exchange, share: float) -> bytes | None:
        """A smaller body, if one can be made."""
        self.catch_up(exchange)
        if self.options.is_shadow or not (before := exchange.fitted and exchange.fitted.tokens):
            return None
        exchange.budget, exchange.is_reduced = max(1, int(before * share)), True
        self._shape(exchange)
        if not exchange.fitted or exchange.fitted.tokens >= before:
            return None
        self._say(exchange, f"the upstream found the context too long, so its budget is now {exchange.budget:,}")
        return self.content(exchange)

    def drop_thinking(self, exchange: Exchange) -> bytes | None:
        """For thinking that was written under a request which the store has no true record of."""
        self.catch_up(exchange)
        if self.options.is_shadow or not (fitted := exchange.fitted) or not exchange.is_changed:
            return None
        exchange.fitted = fitted._replace(messages=without_thinking(fitted.messages))
        return None if exchange.fitted == fitted else self.content(exchange)

    def finish(self, exchange: Exchange, response: Json) -> None:
        """Log a whole answer, and its usage."""
        self.catch_up(exchange)
        if exchange.is_reduced:
            with self._lock:
                self._budgets[exchange.session, exchange.turn.model] = exchange.budget
        try:
            self._transcriber.log(Answered(exchange.turn, response, exchange.place))
        except Exception as error:
            self._say(exchange, f"a reply could not be logged yet: {describe_error(error)}")
        self._free(exchange)

    def release(self, exchange: Exchange) -> None:
        self.catch_up(exchange)
        self._free(exchange)

    def count(self, exchange: Exchange) -> None:
        if exchange.turn.kind != COUNT:
            settings = self._shaper.settings(exchange.turn, exchange.session, exchange.budget)
            sent = exchange.fitted.tokens if exchange.fitted and exchange.is_changed else 0
            self.tally.add(exchange.turn, settings, sent or None)

    def _free(self, exchange: Exchange) -> None:
        if exchange.place and not exchange.is_released:
            self._sessions.release(exchange.place)
        exchange.is_released = True

    def _budget_of(self, exchange: Exchange) -> int:
        with self._lock:
            return self._budgets.get((exchange.session, exchange.turn.model), self.options.budget)

    def _shape(self, exchange: Exchange) -> None:
        exchange.fitted, marks = None, exchange.marks
        with self._failing_open(exchange):
            if place := exchange.place:
                exchange.fitted = self._within_budget(exchange, place)
                if place.turn.kind in (TURN, COMPACTION):
                    self._transcriber.came_back(place.target.name)
                if place.is_new and place.turn.kind == TURN and not place.turn.leans_on_server:
                    self._sessions.settle(place, marks)
        if exchange.fitted is None:
            try:
                exchange.fitted = self._shaper.without_store(exchange.turn, marks, exchange.session, exchange.budget)
            except Exception as error:
                self._say(exchange, f"a request went as it came, since it could not be read: {describe_error(error)}")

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
            self._say(exchange, f"the store failed, so requests are trimmed and logged later: {describe_error(error)}")

    def _say(self, exchange: Exchange, warning: str) -> None:
        exchange.warning = warning
        self._warn(warning)


def _is_crowded(exchange: Exchange) -> bool:
    messages = exchange.turn.messages
    if len(messages) > _COMPACT_AT_MESSAGES:
        return True
    reminders = [message for message in messages[1:] if message.is_instruction]
    return len(reminders) > _COMPACT_AT_REMINDERS and len(str(reminders)) > 2 * exchange.budget  # about half of it
