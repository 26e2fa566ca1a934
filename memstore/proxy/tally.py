"""What the proxy's requests cost, against what the callers' whole histories would have.

Only one of the two was sent, so a bill for one and an estimate for the other would differ even where the requests
did not. Both are therefore estimated, and the bill is given beside them.
"""

import json
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from memstore.context.calibration import scale_of
from memstore.errors import InvalidInput, MemstoreError
from memstore.model.cache_marks import marks_in, without_marks
from memstore.model.messages import Json, parse
from memstore.model.text import one_line
from memstore.model.tokens import count_again
from memstore.model.usage import read_usage
from memstore.prices import Bill, Prices, dollars, rounded
from memstore.proxy.trimming import Fitted
from memstore.proxy.turn import Turn, texts_of
from memstore.reports.estimate import Caching, Part, PartReader, PromptCache, Total, text_part, tokens_in
from memstore.services import Services

_CONVERSATIONS_KEPT, _READERS_KEPT = 1024, 64
_MOST_SCALE = 2  # a bill above this holds more than the request, such as what the provider's own tools found
_UNCACHED_HEADER = "x-anthropic-billing-header"  # Claude Code's first block, which may differ in each request


class Round(NamedTuple):
    """One call to the model. All but the last of a request's only called the memory tools."""

    fitted: Fitted | None  # None if memory changed nothing
    response: Json | None  # None if the answer broke off


@dataclass
class _Conversation:
    memory: PromptCache = field(default_factory=PromptCache)
    whole: PromptCache = field(default_factory=PromptCache)


class Tally:
    def __init__(self, services: Services, is_shadow: bool) -> None:
        self._log, self._prices, self._is_shadow = services.log, Prices(services.layout.settings), is_shadow
        with self._log.read() as reader:
            self._first_position = reader.last_position()
        self._lock, self._sessions = threading.Lock(), set[str]()
        self._upkeep = services.upkeep
        self._conversations = LRUCache[object, _Conversation](_CONVERSATIONS_KEPT)
        self._readers = LRUCache[object, PartReader](_READERS_KEPT)  # fewer, since these hold on to the messages
        self._caching: dict[str, Caching] = {}
        self._requests = self._unbilled = 0
        self._unpriced = Counter[str]()  # requests, by model
        self._billed, self._memory, self._whole = 0.0, Total(), Total()

    def add(self, turn: Turn, session: str, rounds: Sequence[Round]) -> None:
        """`turn` is the request as it came. With its whole history, it would have taken only the last round."""
        model = one_line(str((rounds[-1].response or {}).get(turn.wire.model_field) or turn.model), 200)
        now, key = self._log.now(), (session, turn.model, turn.loop)
        whole = whole_parts(turn)
        with self._lock:
            conversation = self._conversations.setdefault(key, _Conversation())
            reader = self._readers.setdefault(key, PartReader())
            for fitted, response in rounds:
                sent, caching = whole, self._caching.setdefault(model, Caching.of(model))
                if fitted:
                    sent = [*_opening(turn, fitted.lookups, fitted.system), *reader.parts(fitted.messages)]
                if bill := _bill_in(turn, response):
                    caching.learn(bill)
                    self._billed += self._prices.cost(model, now, bill) or 0
                    scale = min(_MOST_SCALE, bill.input_tokens / max(1, tokens_in(whole if self._is_shadow else sent)))
                else:
                    scale, caching = scale_of(None, model).ratio, _as_marked(caching, turn)
                output = bill.output_tokens if bill else round(scale * _tokens_of_reply(turn, response))
                estimate = conversation.memory.send(sent, now, caching, scale, output)
                self._memory.add(estimate, self._prices.cost(model, now, estimate))
            estimate = conversation.whole.send(whole, now, caching, scale, output)
            self._whole.add(estimate, cost := self._prices.cost(model, now, estimate))
            self._requests, self._unbilled = self._requests + 1, self._unbilled + (bill is None)
            self._unpriced.update([model] if cost is None else [])
            self._sessions.add(session)

    def report(self) -> str:
        if not self._requests:
            return (
                "no conversation came through the proxy. A client bypasses it if its own code or settings give"
                " a base URL, or if it uses Bedrock or Vertex."
            )
        memory, whole, unpriced = self._memory, self._whole, self._unpriced.total()
        sent = whole.input_tokens if self._is_shadow else memory.input_tokens
        said = f"sent {sent:,} tokens in {self._requests:,} request{'s' * (self._requests != 1)}"
        said += ", unchanged" * self._is_shadow
        unknown = f"{', '.join(sorted(self._unpriced))}; set a price under [prices] in settings.toml"
        summaries = self._own_calls()
        if memory.cost is None or whole.cost is None:
            sizes = [f"{one.input_tokens:,} tokens ({one.uncached_tokens:,} not cached)" for one in (memory, whole)]
            apart = f" Summaries cost {dollars(summaries)}." if summaries != 0 else ""
            return (
                f"{said}. The cost is unknown for {unknown}.{apart} Estimated alike, memory takes {sizes[0]}"
                f" and the whole history {sizes[1]}"
            )
        if self._unbilled < self._requests:
            said += f", billed at {dollars(self._billed)}"
            said += f" without {self._unbilled:,} that gave no usage" if self._unbilled else ""
        said += f". The cost of {unpriced:,} is unknown, for {unknown}" if unpriced else ""
        if summaries != 0:
            said += (
                ". The summaries' cost is unknown" if summaries is None else f", and summaries at {dollars(summaries)}"
            )
        return f"{said}. Estimated alike, {self._comparison(memory.cost + (summaries or 0), whole.cost)}"

    def _comparison(self, memory: float, whole: float) -> str:
        gap = abs(rounded(whole) - rounded(memory)) or abs(whole - memory)  # so that the printed amounts add up
        share = f" ({abs(whole - memory) / whole:.0%})" if whole else ""
        if memory > whole:
            outcome = f"{'would have been ' * self._is_shadow}a loss of {dollars(gap)}{share}"
        else:
            outcome = f"{'would have ' * self._is_shadow}saved {dollars(gap)}{share}"
        return f"memory costs {dollars(memory)} and the whole history {dollars(whole)}: {outcome}"

    def _own_calls(self) -> float | None:
        """The cost of memstore's own model calls, for these sessions or earlier ones. None if any of it is unknown."""
        sessions = self._sessions.union(upgrader.paid_for if (upgrader := self._upkeep.upgrader) else ())
        try:
            with self._log.read() as reader:
                usage = (one for one in reader.measures(self._first_position) if one.kind == "usage")
                calls = ((one.micros, json.loads(one.data_json)) for one in usage if one.session in sessions)
                own = [(micros, data) for micros, data in calls if data["purpose"] != "agent"]
        except MemstoreError:
            return None
        costs = [self._prices.cost(data["model"], micros, Bill.of(data)) for micros, data in own]
        return None if None in costs else sum(filter(None, costs))


def whole_parts(turn: Turn) -> list[Part]:
    """Of the request as it came."""
    return [*_opening(turn, (), turn.system), *(Part(one.digest, one.tokens) for one in turn.messages)]


def _opening(turn: Turn, lookups: Sequence[Json], system: str | list[Json] | None) -> list[Part]:
    """What comes before the messages, in the provider's order."""
    tools = [*turn.fixed, *lookups]
    texts = [json.dumps(without_marks(tools), ensure_ascii=False)] if tools else []
    return [text_part(text) for text in [*texts, *texts_of(system)] if not text.startswith(_UNCACHED_HEADER)]


def _bill_in(turn: Turn, response: Json | None) -> Bill | None:
    try:
        bill = Bill.of(read_usage((response or {}).get(turn.wire.usage_field)))
    except InvalidInput:  # a chat stream has no usage, unless the caller asks for it
        return None
    return bill if bill.input_tokens else None


def _as_marked(caching: Caching, turn: Turn) -> Caching:
    """For a request with no bill to go by. Claude caches only where it is asked to."""
    if not caching.is_claude or turn.body.get("cache_control") or marks_in([turn.system, turn.messages]):
        return caching
    return Caching(is_claude=True, has_bills=True)


def _tokens_of_reply(turn: Turn, response: Json | None) -> int:
    return sum(parse(one).tokens(count_again) for one in turn.wire.reply_of(response)) if response else 0
