"""Answering a request for a context: from the last fold if that still serves, else from a new one."""

import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from memstore.compactors.tiers import Tiers, backlog_of
from memstore.context.calibration import Meter, scale_of
from memstore.context.formats import FORMATTERS
from memstore.context.head import Head
from memstore.context.receipt import Context
from memstore.context.renderer import Rendered, Renderer, Unanswered
from memstore.context.request import AsOf, ContextRequest
from memstore.context.served import Served, delivery_of, record
from memstore.context.settings import LEAST_MESSAGE, Settings, round_budget
from memstore.context.state import State, read_state
from memstore.context.view import SessionMoved, View, Views
from memstore.errors import BudgetTooSmall, InvalidInput, Unavailable
from memstore.model.checks import check_choice, check_count, check_recall
from memstore.model.messages import Json
from memstore.model.records import EXTRACTIVE, Fold
from memstore.model.scopes import scopes_of
from memstore.model.times import read_time
from memstore.model.tokens import Tokenizer, count_again
from memstore.recording.recorder import Recorder
from memstore.storage.log import Log
from memstore.storage.reader import END, Reader

if TYPE_CHECKING:
    from memstore.context.recall.for_messages import RecallForNewMessages
    from memstore.search.engine import Search

AddEvidence = Callable[[View, Context], Context]  # gives what is served for a query, instead of the usual context

MOST_BACKLOG = 2000  # events
_FOLD_TRIES = 3  # other writers can fill the budget again while a fold is being made
_RECORD_TRIES = 8  # and other readers can be served first


class Assembler:
    """The one way to a session's context."""

    def __init__(
        self,
        log: Log,
        count: Tokenizer | None,
        confined: bool = False,
        redact: bool = False,
        search: "Callable[[], Search] | None" = None,
        views: Views | None = None,
    ) -> None:
        """Without `search`, it looks up no new evidence."""
        self.log, self.confined, self.search = log, confined, search
        self.recorder, self.views = Recorder(log, redact=redact), views or Views(log.zone)
        self.count = count or count_again
        self._tokenizer = "o200k_base" if self.count is count_again else _fingerprint(self.count)

    def serve(
        self, request: ContextRequest, view: View | None = None, add_evidence: AddEvidence | None = None
    ) -> Context:
        """The context, with its fold, its evidence and the fact that it was served on record, unless it is `as_of`.

        A caller that holds the session's view passes it.
        """
        return self._answer(request, view, add_evidence, may_write=True)

    def preview(self, request: ContextRequest, view: View | None = None) -> Context:
        """The same context, but nothing is written."""
        return self._answer(request, view, None, may_write=False)

    def foresee(self, request: ContextRequest, pending: Sequence[Json], view: View) -> Context | None:
        """What `serve` will give once some messages have been logged, if they only add to the last context.

        They take the positions after `view.position`, in the receipt and in `request.marked`. Nothing is written.
        """
        request = self.scaled(request, view)
        return _Build(self, view, request, self.settings_for(request), False).foresee(pending)

    def state(self, session: str, group: str | None) -> State:
        with self.views.hold(session, group) as view, view.read(self.log) as reader:
            return read_state(reader, view, self.confined)

    def scaled(self, request: ContextRequest, view: View) -> ContextRequest:
        """The request with its budget in memstore's own tokens. A caller's own tokenizer is taken to be exact."""
        if self.count is not count_again:
            return request
        if view.generation < 0:
            with view.read(self.log):
                pass
        ratio = scale_of(view.row.token_scale if view.row else None, request.model).ratio
        return request if ratio == 1 else replace(request, budget=max(1, int(request.budget / ratio)))

    def note_bill(self, session: str, model: str, billed: int, is_all_counted: bool = False) -> None:
        """Learn from the input that a model billed for the session's last context."""
        with self.views.hold(session) as view:
            meter = view.part(Meter, Meter)
            if not (meter.counted and billed and view.row):
                return
            meter.add(model, billed, is_all_counted)
            scale, meter.counted = meter.next_scale(scale_of(view.row.token_scale, model)), 0
            is_needless = not view.row.token_scale and scale.ratio == scale_of(None, model).ratio == 1
            if str(scale) != view.row.token_scale and not is_needless:
                with self.log.write(session) as writer:
                    writer.set_token_scale(session, str(scale))
                view.row = view.row._replace(token_scale=str(scale))

    def settings_for(self, request: ContextRequest) -> Settings:
        """Raises `InvalidInput` for any mistake in the request."""
        _check(request)
        return Settings(
            session=request.session,
            budget=round_budget(request.budget) - request.reserved,
            format=request.format,
            max_message_tokens=request.max_message_tokens,
            tokenizer=self._tokenizer,
            count=self.count,
            zone=self.log.zone,
            confined=self.confined,
            redacts=self.recorder.redact,
            recall=request.recall,
            reserved=request.reserved,
        )

    def position(self, reader: Reader, session: str, group: str | None, as_of: AsOf) -> int:
        """The position that a moment stands for."""
        watermark = reader.watermark(session, group)
        if as_of is None:
            return watermark
        if isinstance(as_of, datetime | str):
            later = reader.first_later_than(session, scopes_of(session, group), read_time(as_of, self.log.zone))
            return watermark if later is None else later - 1
        if check_count(as_of, "as_of, unless it is a time,", least=0) > (last := reader.last_position()):
            raise InvalidInput(f"as_of is the position {as_of}, but the log ends at {last}; pass a time as a datetime")
        return min(as_of, watermark)

    def _answer(
        self, request: ContextRequest, view: View | None, add_evidence: AddEvidence | None, may_write: bool
    ) -> Context:
        _check(request)
        if request.as_of is not None:
            with self._view_as_of(request, view) as then:
                return self._built(self.scaled(request, view) if view else request, then, add_evidence, may_write=False)
        with nullcontext(view) if view else self.views.hold(request.session, request.group) as view:
            may_write, scaled = may_write and not self.log.read_only, self.scaled(request, view)
            try:
                context = self._built(scaled, view, add_evidence, may_write)
            except BudgetTooSmall as error:
                if error.minimum > request.budget:
                    raise BudgetTooSmall(request.budget, error.minimum) from None
                context = self._built(replace(request, budget=error.minimum), view, add_evidence, may_write)
            if may_write:
                meter = view.part(Meter, Meter)
                meter.counted, meter.budget, meter.is_folded = (
                    context.tokens,
                    request.budget,
                    bool(context.receipt.fold),
                )
            return context

    def _built(self, request: ContextRequest, view: View, add_evidence: AddEvidence | None, may_write: bool) -> Context:
        try:
            return _Build(self, view, request, self.settings_for(request), may_write).answer(add_evidence)
        except BudgetTooSmall as error:
            raise BudgetTooSmall(request.budget, error.minimum) from None

    def _view_as_of(self, request: ContextRequest, held: View | None) -> AbstractContextManager[View]:
        if held and held.position == request.as_of:
            return held.stopped_at(held.position)
        view = View(request.session, request.group, self.log.zone)
        with view.read(self.log) as reader:
            return view.stopped_at(self.position(reader, view.session, view.group, request.as_of))


class _Build:
    """The making of one context."""

    def __init__(
        self, assembler: Assembler, view: View, request: ContextRequest, settings: Settings, may_write: bool
    ) -> None:
        self._assembler, self._log, self._view = assembler, assembler.log, view
        self._request, self._settings, self._may_write = request, settings, may_write

    def answer(self, add_evidence: AddEvidence | None) -> Context:
        looks_up = self._settings.recall and not (add_evidence or self._settings.reserved)
        if looks_up and (with_unrecorded_evidence := self._look_up()):
            return with_unrecorded_evidence
        for tries_left in range(_RECORD_TRIES, -1, -1):
            (usual, served), last = self._render()
            context = add_evidence(self._view, usual) if add_evidence else usual
            if context is not usual:
                served = served.with_evidence(context.tokens)
            last_seen = END if not tries_left else last.number if last else 0
            if not self._may_write:
                break
            if (number := last.number if last and served == last else self._record_served(served, last_seen)) is None:
                continue
            if number:
                deliver = self._request.deliver or self._log.deliver
                deliver(delivery_of(self._request, context, number, self._log.now(), self._settings.redacts))
            break
        return context

    def foresee(self, pending: Sequence[Json]) -> Context | None:
        position, request = self._view.position, self._request
        with self._view.read(self._log) as reader:
            renderer = self._renderer(reader)
            if request.recall and renderer.unanswered(reader, request):
                return None
        # Other sessions may have taken the positions that the caller went by.
        moved = self._view.position - position
        marked = [(at + moved if at > position else at, message) for at, message in request.marked]
        return renderer.foresee(replace(request, marked=marked), pending, request.budget, self._log.now())

    def _renderer(self, reader: Reader, folds: bool = True) -> Renderer:
        """Up to date with the view's snapshot."""
        view, request, settings = self._view, self._request, self._settings
        active = view.notes(reader, settings.confined)
        if settings.is_named != view.is_named:
            settings = self._settings = replace(settings, is_named=view.is_named)
        if request.unchanged_since is not None:
            last_change = max([view.last_event, *(change.position for change in active.retracted.changes[-1:])])
            if last_change > request.unchanged_since:
                raise SessionMoved(f"the session {view.session!r} has changed since {request.unchanged_since}")
        renderer = view.part(self._key(folds), lambda: Renderer(settings, view.group, folds))
        renderer.advance(reader, view, active)
        return renderer

    def _key(self, folds: bool = True) -> tuple[str, bool, bool]:
        return self._settings.key, folds, self._view.is_named

    def _render(self) -> tuple[Rendered, Served | None]:
        """The context, and the last row of what was served."""
        request, is_live = self._request, self._request.as_of is None
        for tries_left in range(_FOLD_TRIES, -1, -1):
            with self._view.read(self._log) as reader:
                renderer = self._renderer(reader)
                if is_live:
                    renderer.warn_of_lost_instructions()
                rendered = self._whole_again(reader, renderer) or renderer.render(request, request.budget)
                if rendered is None and not (self._may_write and tries_left and self._view.row):
                    rendered = self._fold_unrecorded(reader, renderer)
            if rendered is not None:
                return rendered, renderer.served.last
            self._fold(renderer.fold_position)
        raise AssertionError("unreachable")

    def _whole_again(self, reader: Reader, folded: Renderer) -> Rendered | None:
        """The caller's whole list, if it fits again after a fold, as it may once it has been rewound."""
        head, active, request = folded.head, folded.active, self._request
        if request.whole is None or not head.upto or head.history_tokens > request.budget:
            return None
        if active.pins or active.notes or active.fold_asked or request.recall:
            return None
        rendered = self._renderer(reader, folds=False).render(request, request.budget)
        return rendered if rendered and rendered.context.messages is request.whole else None

    def _fold_unrecorded(self, reader: Reader, renderer: Renderer, free: int = 0) -> Rendered:
        self._view.drop(self._key())
        return renderer.render_unrecorded(reader, self._view, self._request, free)

    def _fold(self, known: int | None, free: int = 0) -> None:
        """Record a fold that leaves `free` tokens, unless another process has made one since the `known` one."""
        view, settings = self._view, self._settings
        try:
            self._compact_backlog()
            with view.read(self._log) as reader:
                renderer = self._renderer(reader)
                if (not free or renderer.fold_position != known) and renderer.render(self._request) is not None:
                    return
                head = renderer.fold(reader, view, self._request, free)
            with self._log.write(view.session, is_durable=False) as writer:  # the serving that follows syncs both
                latest = writer.inheriting(view.session).fold_position(view.session, settings.key, END)
                if latest == renderer.fold_position and not view.is_void(writer):
                    writer.append_fold(self._fold_record(renderer.head, head))
        except Unavailable:  # as on a full disk, which must not stop reading
            view.drop(self._key())
            self._may_write = False

    def _compact_backlog(self) -> None:
        """A fold reads the events that no summary covers. If nothing compacts, each new process would read them all."""
        row = self._view.row
        if row and row.parent is None and row.last_event - row.chunked <= MOST_BACKLOG:
            return
        with self._view.read(self._log) as reader:
            names = [stretch.session for stretch in reader.stretches(self._view.session)]
            behind = [name for name in names if backlog_of(reader.inheriting(None), name) > MOST_BACKLOG]
        for name in behind:
            Tiers(self._log, name).advance()

    def _fold_record(self, old: Head, head: Head) -> Fold:
        settings, before = self._settings, old.tokens_after + head.history_tokens - old.history_tokens
        sizes = settings.budget, max(before, head.tokens_after), head.tokens_after
        return Fold(0, settings.session, self._log.now(), settings.key, EXTRACTIVE, *sizes, head.to_json())

    def _record_served(self, served: Served, last_seen: int) -> int | None:
        """Its number, or 0 if it was not recorded. None means that another reader of the session was served first."""
        session, mask = self._view.session, functools.partial(self._assembler.recorder.masked, is_json=True)
        try:
            # A lock of its own, so that on PostgreSQL a context does not wait for the session's writers.
            with self._log.write(f"served to {session}") as writer:
                return record(writer, session, served, last_seen, self._request, self._log.now(), mask)
        except Unavailable as error:  # the context itself is sound, and an agent needs it more than the record
            logging.getLogger("memstore").warning("what %r was served could not be recorded: %s", session, error)
            return 0

    def _look_up(self) -> Context | None:
        """Record the evidence that the user's newest messages call for. Failing that, return the context with it."""
        if (search := self._assembler.search) is None:
            return None
        from memstore.context.recall.for_messages import RecallForNewMessages  # it needs the search library

        with self._view.read(self._log) as reader:
            renderer = self._renderer(reader)
            asked = renderer.unanswered(reader, self._request)
        if not asked or not (found := RecallForNewMessages.find(search(), self._settings, *asked)):
            return None
        free, context = found.room_to_make(asked.context), asked.context
        if self._may_write and self._record_evidence(renderer.fold_position, asked, found, free):
            return None
        if free or context is None:
            with self._view.read(self._log) as reader:
                context = self._fold_unrecorded(reader, self._renderer(reader), free).context
        return found.append_to(context, self._settings.format)

    def _record_evidence(self, fold: int | None, asked: Unanswered, found: "RecallForNewMessages", free: int) -> bool:
        """False if the store takes no write."""
        session, context = self._view.session, asked.context
        if free or context is None:
            self._fold(fold, free)
            with self._view.read(self._log) as reader:
                rendered = self._renderer(reader).render(self._request)
            context = rendered.context if rendered else None
        try:
            if context and self._may_write:
                with self._log.write(session) as writer:
                    writer.append_recall(session, self._settings.key, found.row(context, asked.messages[-1].position))
        except Unavailable:
            self._may_write = False
        return self._may_write


def _check(request: ContextRequest) -> None:
    check_choice(request.format, "the format", FORMATTERS)
    check_recall(request.recall)
    if request.max_message_tokens is not None:
        check_count(request.max_message_tokens, "max_message_tokens", LEAST_MESSAGE)
    check_count(request.budget, "the budget")


def _fingerprint(tokenizer: Tokenizer) -> str:
    """Tell tokenizers apart by what they count, since names such as <lambda> do not."""
    samples = ("The quick brown fox. " * 9, "def f(x_1):\n    return {'k': 0x1F}\n" * 7, "记忆存储 🧠 Größe " * 5)
    return "custom-" + "-".join(str(check_count(tokenizer(sample), "a tokenizer's result")) for sample in samples)
