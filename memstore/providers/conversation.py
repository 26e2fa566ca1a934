"""What every provider's mode shares: log the input, send the window, log the output, and carry on."""

import json
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

from memstore.context.request import ContextRequest
from memstore.context.view import View
from memstore.errors import InvalidInput, Unavailable
from memstore.model.cache_marks import without_marks
from memstore.model.checks import check_count, check_name, to_json
from memstore.model.identity import digest_of
from memstore.model.messages import Json, parse
from memstore.model.records import Entry, Fold, portable_json
from memstore.model.refs import parse_ref
from memstore.model.streams import Collector
from memstore.model.text import one_line
from memstore.model.usage import read_usage
from memstore.providers.clients import AsyncStream, Steps, Stream
from memstore.providers.window import (
    ENDPOINT,
    Base,
    Window,
    endpoint_of,
    tokens_in,
    without_opaque,
)
from memstore.recording import events
from memstore.recording.recorder import Target
from memstore.services import Services
from memstore.storage.reader import END
from memstore.storage.tables import EVENTS
from memstore.storage.writer import Writer, fingerprint

FALLBACK = "fallback"

Input = str | Iterable[Any]

_UNCOMPACTED = "memstore_uncompacted"  # in an event's meta: the server should have compacted, and did not
_MOST_BUDGET = 32_000
_OVER_THRESHOLD = 1.25  # the server counts differently
_CHARS_PER_THRESHOLD = 8  # about twice the threshold
_MOST_THRESHOLD = 1_000_000
_NO_COMPACTION = re.compile(r"context.management|compact_|anthropic-beta", re.IGNORECASE)
_BAD_WINDOW = re.compile(
    r"compaction|encrypted|signature|duplicate item|without its required"
    r"|context.{0,12}(?:length|size|window)|too (?:long|large)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reply:
    """A response, as plain data."""

    output: list[Json]  # one event each
    compacted: list[Json] | None  # the output from the newest compaction on
    failed_to_compact: bool = False
    meta: Json = field(default_factory=dict)  # for its events


@dataclass(frozen=True)
class Sending:
    window: Window
    replaced_tokens: int | None = None  # set while its base is the store's own context, not yet recorded
    no_compaction: str = ""  # the server's refusal, while the request is tried again without compaction


class Conversation(ABC):
    _FORMAT: ClassVar[str]
    _METHOD: ClassVar[str]
    _LEAST_THRESHOLD: ClassVar[int]
    _IS_ASYNC: ClassVar[bool] = False
    _REFUSED: ClassVar[tuple[str, ...]]  # arguments that would take the history out of the log's hands

    def __init__(self, services: Services, target: Target, client: Any, threshold: int | None, budget: int | None):
        self._services, self._log, self._target, self._client = services, services.log, target, client
        if threshold is not None:
            check_count(threshold, "the threshold", self._LEAST_THRESHOLD)
        self._threshold, self._can_compact = threshold, threshold is not None
        budget = min(_MOST_BUDGET, (threshold or END) // 2) if budget is None else budget
        self._own_context = ContextRequest(session=target.name, group=target.group, budget=budget, format=self._FORMAT)
        self._settings = services.assembler.settings_for(self._own_context)
        if threshold and budget > threshold:
            raise InvalidInput(f"the budget must not be over the threshold of {threshold:,}")
        self._endpoint = f"window {self._FORMAT} {fingerprint(str(client.base_url)).hex()[:16]}"

    @abstractmethod
    def _request(self, window: Window, items: list[Json], options: Json, compact: bool) -> partial[Any]:
        """The SDK's call, ready to be made."""

    @abstractmethod
    def _reply(self, body: Json, request: Json) -> Reply | None:
        """None if the body is not a response."""

    @abstractmethod
    def _collector(self) -> Collector: ...

    def _create(self, given: object, options: Json) -> Steps:
        model = check_name(options.get("model"), "the model")
        for name in self._REFUSED:
            if options.get(name):
                raise InvalidInput(
                    f"{name} cannot be used here, since the session logs and carries each whole response"
                )
        newest = self._log_input(given)
        sending = self._prepare(newest)
        while True:
            window, items = sending.window, sending.window.items()
            if not items:
                raise InvalidInput("there is nothing to send: the session is empty, and so is the input")
            compact = self._can_compact and not sending.no_compaction
            try:
                request = self._request(window, items, dict(options), compact)
                response = yield from self._call(request)
                break
            except Exception as error:
                sending = self._recover(sending, error, newest)
        # Only an answer shows that compaction was the cause, and not one of the caller's own settings.
        self._can_compact = compact
        if reason := sending.no_compaction:
            _warn(f"the server has no compaction ({reason}); the store's own context will serve at the threshold")
        sent_tokens = self._tokens(window, items)

        def record(body: Json) -> None:
            if (reply := self._reply(body, request.keywords)) is None:
                raise Unavailable("the server's reply is not a response; check the client's base URL")
            self._record(sending, model, body, reply, sent_tokens)

        if options.get("stream"):
            return (AsyncStream if self._IS_ASYNC else Stream)(response, self._collector(), record)
        record(body_of(response))
        return response

    def _log_input(self, given: object) -> int:
        """Return the position of its first event."""
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if isinstance(items, dict) or not isinstance(items, Iterable) or hasattr(items, "model_dump"):
            raise InvalidInput(f"the input must be a string or a list of new items, not {given!r:.40}")
        recorder, now, meta = self._services.recorder, self._log.now(), {ENDPOINT: self._endpoint}
        listed = [{"role": "user", "content": item} if isinstance(item, str) else item for item in items]
        new = [events.check_entry(recorder, Entry(item, meta=meta), now) for item in listed]
        if not new:
            return END
        with self._view() as view, view.read(self._log) as reader:
            last = list(view.notes(reader).keep(reader.last_events(view.session, 0, END, len(new))))
        # Input that starts with the end of the log is a retry after a failure, or has the last response sent back.
        logged = [digest_of(event.message) if endpoint_of(event) == self._endpoint else None for event in last]
        sent = [digest_of(json.loads(event.message)) for event in new]
        start = next(at for at in range(len(last) + 1) if logged[at:] == sent[: len(last) - at])
        known, rest = last[start:], new[len(last) - start :]
        refs = events.append(recorder, self._target, rest, now)[0] if rest else []
        return known[0].position if known else parse_ref(refs[0]).position

    def _view(self) -> AbstractContextManager[View]:
        return self._services.views.hold(self._target.name, self._target.group)

    def _prepare(self, newest: int = END) -> Sending:
        most_chars = (self._threshold or _MOST_THRESHOLD) * _CHARS_PER_THRESHOLD
        with self._view() as view, view.read(self._log) as reader:
            window = Window.read(reader, view, self._settings, self._endpoint, None, most_chars, newest)
        if not window.is_whole:
            return self._fall_back(window, "more was logged since the last compaction than the provider can be sent")
        if any(endpoint_of(event) == self._endpoint and _UNCOMPACTED in (event.meta or {}) for event in window.events):
            return self._fall_back(window, "the server did not compact at the threshold")
        if window.holds_retracted:
            return self._fall_back(window, "the compacted window holds events that were retracted")
        return Sending(window)

    def _recover(self, sending: Sending, error: Exception, newest: int) -> Sending:
        """Something else to send after a refusal that compaction caused. Any other error is the caller's."""
        status, reason = getattr(error, "status_code", None), one_line(str(error), 200)
        is_refusal = status in (400, 422)
        if is_refusal and self._can_compact and not sending.no_compaction and _NO_COMPACTION.search(str(error)):
            return replace(sending, no_compaction=reason)
        if (status == 413 or (is_refusal and _BAD_WINDOW.search(str(error)))) and not sending.replaced_tokens:
            own = self._fall_back(sending.window, f"the server refused the window ({reason})", keep_opaque=False)
            return replace(own, no_compaction=sending.no_compaction)
        if is_refusal and newest != END:
            error.add_note(f"memstore: the input is logged from e{newest} on. If it is the cause, `forget` it.")
        raise error

    def _fall_back(self, old: Window, why: str, keep_opaque: bool = True) -> Sending:
        _warn(f"{why}; the store's own context serves instead")
        # It only starts a window, so it is not on record as what a model got.
        context = self._services.assembler.serve(replace(self._own_context, deliver=lambda delivery: None))
        # The caller may need all four of Anthropic's cache marks.
        items = without_marks([item for item in context.messages if item.get("role") not in ("system", "developer")])
        with self._view() as view, view.read(self._log) as reader:
            shown = [parse_ref(ref).position for ref in (*context.receipt.shown, *context.receipt.extracted)]
            if not keep_opaque or any(map(old.is_foreign, reader.records(EVENTS, shown, view.session))):
                items = without_opaque(items)
            base = Base(items, context.position, has_notes=True, retractions=old.retractions)
            window = Window.read(reader, view, self._settings, self._endpoint, base)
        return Sending(replace(window, generation=old.generation), max(1, self._tokens(old, old.items())))

    def _record(self, sending: Sending, model: str, body: Json, reply: Reply, sent_tokens: int) -> None:
        window, recorder, now = sending.window, self._services.recorder, self._log.now()
        usage, meta = billed(body), reply.meta | {ENDPOINT: self._endpoint}
        # The bill can be higher than the window, as it adds up the steps of the server's own tools.
        size = min(sent_tokens, usage["input_tokens"] if usage else END)
        is_over = self._threshold and size > self._threshold * (_OVER_THRESHOLD if self._can_compact else 1)
        if reply.compacted is None and (is_over or reply.failed_to_compact):
            meta[_UNCOMPACTED] = True
        new = [events.check_entry(recorder, Entry(item, meta=meta), now) for item in reply.output]
        with recorder.write(self._target) as (writer, _):
            self._record_fallback(writer, sending)
            if writer.generation() != window.generation:  # the provider's summary may hold what was just forgotten
                kept = filter(None, map(_without_compaction, reply.output))
                new = [events.check_entry(recorder, Entry(item, meta=meta), now) for item in kept]
            positions = writer.append_events(self._target.name, new, now)[0]
            if usage:
                writer.append_measure(self._target.name, now, "usage", {"model": model, "purpose": "agent", **usage})
            if reply.compacted is not None:
                self._fold(writer, window, window.rebased(reply.compacted, positions), self._METHOD, sent_tokens)

    def _record_fallback(self, writer: Writer, sending: Sending) -> None:
        if sending.replaced_tokens:
            self._fold(writer, sending.window, sending.window.base, FALLBACK, sending.replaced_tokens)

    def _fold(self, writer: Writer, window: Window, base: Base, method: str, tokens_before: int) -> None:
        if writer.generation() == window.generation:  # or else it may hold what was just forgotten
            after = window.after(base)
            budget = self._settings.budget if method == FALLBACK else self._threshold or 0
            body = self._services.recorder.masked(base.to_json(), is_json=True)
            sizes = (budget, tokens_before, self._tokens(after, after.items()))
            writer.append_fold(Fold(0, self._target.name, self._log.now(), self._endpoint, method, *sizes, body))

    def _tokens(self, window: Window, items: list[Json]) -> int:
        return self._settings.count(window.trusted) + tokens_in(items, self._settings.count)

    @staticmethod
    def _call(request: Callable[[], Any]) -> Steps:
        """The SDK's result, or None where it found a body that is not JSON."""
        try:
            return (yield request)
        except json.JSONDecodeError:
            return None


def body_of(response: object) -> Json:
    """The SDK's result as plain data. For a body that is not JSON, the SDKs give text."""
    if not hasattr(response, "model_dump"):
        raise Unavailable("the server's reply is not JSON; check the client's base URL")
    body: Json = json.loads(to_json(response, "the response"))
    return body


def billed(body: Json) -> dict[str, int] | None:
    try:
        return read_usage(body.get("usage"))
    except InvalidInput:
        return None


def items_of(value: object) -> list[Json] | None:
    """A response's items or blocks, if that is what `value` is."""
    if isinstance(value, list) and all(isinstance(item, dict) and isinstance(item.get("type"), str) for item in value):
        return value
    return None


def sendable(value: object, what: str) -> Any:
    """Plain data with no lone surrogates, which the SDKs cannot send."""
    return json.loads(portable_json(to_json(value, what)))


def _without_compaction(item: Json) -> Json | None:
    if not parse(item).is_compaction:
        return item
    blocks = [block for block in item.get("content") or () if block["type"] != "compaction"]
    return item | {"content": blocks} if blocks else None


def _warn(message: str) -> None:
    warnings.warn(f"memstore: {message}", RuntimeWarning, stacklevel=2)
