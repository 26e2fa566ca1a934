"""Keeping each session's requests within a budget that its upstream takes, and saying when one is not."""

import contextlib
import re
import threading

from cachetools import LRUCache

from memstore.errors import InvalidInput
from memstore.model.messages import Json, parse
from memstore.model.tokens import count_again, count_tokens
from memstore.model.usage import read_usage
from memstore.proxy.exchange import Exchange
from memstore.proxy.overflow import LEAST_WINDOW, MARGIN
from memstore.proxy.shaping import UNFOLDED
from memstore.proxy.tally import whole_parts
from memstore.proxy.wires.wire import COUNT, TURN
from memstore.reports.estimate import tokens_in
from memstore.services import Services

_OVER = 1.05  # of the budget, since a count is an estimate
_SESSIONS_KEPT = 1024
_IN_THE_CONTROL = "since --control leaves its session unfolded"
_HELD_BY_THE_PROVIDER = "and cannot be shortened, since the provider holds a part of it"
_CONVERSATION = re.compile(rb'"(?:role|prompt|contents)"\s*:')
_DATA = re.compile(r"[\w+/=]{1000,}")  # an attachment in base64


class Budgets:
    """A check gives a warning, or None."""

    def __init__(self, services: Services, budget: int, is_shadow: bool) -> None:
        self._assembler, self._budget, self._is_shadow = services.assembler, budget, is_shadow
        self._lock = threading.Lock()
        # Both by session and model.
        self._reduced = LRUCache[tuple[str, str], int](_SESSIONS_KEPT)
        self._short_bills = LRUCache[tuple[str, str], int](_SESSIONS_KEPT)

    def budget_of(self, exchange: Exchange) -> int:
        """The proxy's own, unless the session's upstream has been found to take less."""
        with self._lock:
            return self._reduced.get(_key(exchange), UNFOLDED if exchange.is_control else self._budget)

    def check_request(self, exchange: Exchange) -> str | None:
        fitted, turn, budget = exchange.fitted, exchange.turn, self._budget
        if fitted is None or exchange.warning or self._is_shadow or turn.kind == COUNT:
            return None
        is_over, is_resumed = fitted.tokens * fitted.scale > _OVER * budget, turn.body.get("resumption")
        if is_over and exchange.is_control:
            return self._over(_IN_THE_CONTROL)
        if is_over and not is_resumed:
            return self._over("since its instructions and tools fill it")
        if (is_resumed or not fitted.tokens) and sum(one.tokens for one in turn.messages) > budget:
            return self._over(_HELD_BY_THE_PROVIDER)
        if fitted.cuts_the_prompt:
            return f"a prompt is too long for the budget of {budget:,}, so a part of it is left out"
        return None

    def check_bill(self, exchange: Exchange, response: Json) -> str | None:
        """Learn what it says of the model's tokens and of its window."""
        turn, fitted = exchange.turn, exchange.fitted
        if exchange.is_reduced:
            with self._lock:
                self._reduced[_key(exchange)] = exchange.budget
        try:
            billed = read_usage(response.get(turn.wire.usage_field))["input_tokens"]
        except InvalidInput:
            return None
        if turn.kind != TURN or not fitted:
            return None
        if self._is_shadow:  # the bill is the whole history's, and the context's would have been in proportion
            billed = billed * fitted.tokens // max(1, tokens_in(whole_parts(turn)))
        else:
            is_cut_by_request = turn.body.get("context_management") or turn.body.get("truncation") == "auto"
            is_short = billed < fitted.tokens and not is_cut_by_request
            said = sum(count_again(parse(one).text) for one in fitted.messages) if is_short else 0
            if warning := self._check_window(_key(exchange), said, billed):
                return warning
        if turn.wire.has_run_tools(response):
            return None
        if exchange.place and not turn.leans_on_server:
            with contextlib.suppress(Exception):  # if the store fails, logging the reply will say so
                self._assembler.note_bill(exchange.session, turn.model, billed, is_all_counted=True)
        if self._is_shadow or exchange.warning or billed <= _OVER * self._budget:
            return None
        if turn.leans_on_server or exchange.is_control:
            return self._over(_HELD_BY_THE_PROVIDER if turn.leans_on_server else _IN_THE_CONTROL)
        return f"a request was over the budget of {self._budget:,}, since the model counts more than memstore expected"

    def _check_window(self, key: tuple[str, str], counted: int, billed: int) -> str | None:
        """A bill may show that the server dropped a part of the request, as Ollama does.

        `counted` is of the texts alone, since some servers bill no tools and drop earlier reasoning. Some bill only
        what they had not cached, so the budget falls only once two such bills agree.
        """
        with self._lock:
            last = self._short_bills.pop(key, 0)
            if not LEAST_WINDOW <= billed < 0.75 * counted:
                return None
            self._short_bills[key] = billed
            warning = f"the upstream billed {billed:,} tokens of about {counted:,}, so it may drop the oldest messages"
            if not 0.8 * last <= billed <= 1.1 * last:
                return warning
            self._reduced[key] = budget = int(MARGIN * max(last, billed))
        return f"{warning}; its budget is now {budget:,}"

    def _over(self, reason: str) -> str:
        return f"a request is over the budget of {self._budget:,}, {reason}"


def is_unread_and_over(content: bytes, budget: int) -> bool:
    """Whether a body that the proxy passes on as it is looks like a conversation, and is over the budget."""
    if len(content) < 2 * budget or not _CONVERSATION.search(content):
        return False
    return count_tokens(_DATA.sub("", content.decode(errors="replace"))[: 10 * budget]) > budget


def _key(exchange: Exchange) -> tuple[str, str]:
    return exchange.session, exchange.turn.model
