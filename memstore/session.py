"""One run or conversation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

import memstore
from memstore.model.checks import check_text
from memstore.model.choices import Format, MessageFormat, NoteKind, PinKind, Recall, ScopeKind
from memstore.recording import events, forks, measures, notes, retractions
from memstore.recording.recorder import Target
from memstore.services import Services

if TYPE_CHECKING:
    from anthropic import Anthropic, AsyncAnthropic
    from openai import AsyncOpenAI, OpenAI

P = ParamSpec("P")
R = TypeVar("R")


class Session:
    """A handle from `Store.session`. The session itself is created by its first write."""

    def __init__(self, services: Services, target: Target) -> None:
        self._services, self._recorder, self._target = services, services.recorder, target

    def __repr__(self) -> str:
        return f"Session({self.name!r})"

    @property
    def name(self) -> str:
        """Unique in the store."""
        return self._target.name

    @property
    def aio(self) -> AsyncSession:
        """Awaitable versions of the calls that read or write the store."""
        return AsyncSession(self)

    def log(
        self,
        message: Any,
        ts: datetime | str | float | None = None,
        key: str | None = None,
        meta: dict[str, Any] | None = None,
        is_error: bool | None = None,
    ) -> str:
        """Append one event and return its ref once it is durable. A repeated `key` returns the first ref."""
        return events.log_one(self._recorder, self._target, message, ts, key, meta, is_error)

    def log_many(self, items: Iterable[Any]) -> list[str]:
        """Append messages or `Entry` items, all or none, and return their refs."""
        return events.log_many(self._recorder, self._target, items)

    def context(
        self,
        budget: int,
        query: str | None = None,
        format: Format = "openai",
        as_of: int | datetime | str | None = None,
        max_message_tokens: int | None = None,
        *,
        tools: Iterable[Any] | None = None,
        recall: Recall | None = None,
    ) -> memstore.Context:
        """What to send to the model, in at most `budget` tokens and with every pin, or raise `BudgetTooSmall`.

        `tools` are the request's tool definitions, which then count toward the budget. With `recall`, each new
        message from the user is followed by evidence from the "session", or from its whole "group".
        """
        from memstore.context.request import ContextRequest, read_tools

        request = ContextRequest(
            session=self.name,
            group=self._target.group,
            budget=budget,
            format=format,
            as_of=as_of,
            max_message_tokens=max_message_tokens,
            tools=read_tools(tools),
            recall=recall,
        )
        if query is None:
            return self._services.assembler.serve(request)
        from memstore.context.recall.for_query import context_for_query

        return context_for_query(self._services.assembler, self._services.search, request, query)

    def fit(
        self,
        messages: Iterable[Any],
        budget: int,
        *,
        format: MessageFormat = "openai",
        system: str | Iterable[Any] | None = None,
        tools: Iterable[Any] | None = None,
        recall: Recall | None = None,
        trims: bool = False,
    ) -> memstore.Context:
        """Bring the session into step with a history that the caller keeps, and return what to send in its place.

        What is new is logged. What the list changed or took out is retracted, but for a start that it dropped, and
        with `trims`, whatever else it dropped or shortened to save room. A list that fits is unchanged.
        """
        from memstore.context.request import ContextRequest, read_system, read_tools
        from memstore.fitting.fitter import History

        request = ContextRequest(
            session=self.name,
            group=self._target.group,
            budget=budget,
            format=format,
            tools=read_tools(tools),
            system=read_system(system, format),
            recall=recall,
        )
        return self._services.fitter.fit(self._target, History(messages, (), "trimmed" if trims else "start"), request)

    def retract(self, refs: str | Iterable[str]) -> None:
        """Take events, or ranges such as e12-e40, out of contexts, state, summaries and search. The log keeps them."""
        retractions.retract(self._recorder, self._target, refs)

    def fork(self, name: str, at: str | None = None) -> Session:
        """A new session of the same group, with all that this one had at the ref `at`, by default now.

        Nothing is copied, and later writes to either do not reach the other.
        """
        return Session(self._services, forks.fork(self._recorder, self._target, name, at))

    def tools(self, format: MessageFormat = "openai", scope: ScopeKind = "session") -> memstore.Tools:
        """Function definitions and a dispatcher, with which an agent reads its session, its group or the store."""
        from memstore.tools.dispatch import Tools

        return Tools(self._services, self._target, format, scope)

    def pin(
        self,
        text: str,
        kind: PinKind = "constraint",
        reason: str | None = None,
        key: str | None = None,
        shared: bool = False,
    ) -> str:
        """Keep `text` verbatim in every context. It replaces the pin with the same `key`."""
        return notes.record(self._recorder, self._target, "pin", kind, text, reason, key, (), shared)

    def decide(
        self, text: str, reason: str, key: str | None = None, refs: Iterable[str] = (), shared: bool = False
    ) -> str:
        """Pin a decision with its reason."""
        reason = check_text(reason, "the reason for a decision")
        return notes.record(self._recorder, self._target, "pin", "decision", text, reason, key, refs, shared)

    def propose_pin(
        self,
        text: str,
        kind: PinKind = "constraint",
        reason: str | None = None,
        key: str | None = None,
        shared: bool = False,
    ) -> str:
        """Ask for a pin. It has no effect until `Store.accept`."""
        return notes.record(self._recorder, self._target, "proposal", kind, text, reason, key, (), shared)

    def note(
        self,
        kind: NoteKind,
        text: str,
        reason: str | None = None,
        key: str | None = None,
        refs: Iterable[str] = (),
        shared: bool = False,
    ) -> str:
        """Record a decision, dead_end, finding, hypothesis, question or next_step, kept verbatim while it fits."""
        return notes.record(self._recorder, self._target, "note", kind, text, reason, key, refs, shared)

    def attach(self, name: str, content: str) -> str:
        """Store an exact artifact. Contexts list its name and ref; the same name replaces it."""
        return notes.attach(self._recorder, self._target, name, content)

    def seam(self, label: str, fold: bool = False) -> str:
        """Mark a task boundary, where chunks end and folds fall. With `fold`, the next context folds."""
        return notes.seam(self._recorder, self._target, label, fold)

    def log_usage(self, model: str, usage: Any, key: str | None = None) -> None:
        """Record a response's billed tokens, from any provider's usage object. A repeated `key` adds nothing.

        From the bills for its contexts, the session learns to keep later ones within the budget as that model counts.
        """
        billed = measures.log_usage(self._recorder, self._target, model, usage, key)
        if "assembler" in vars(self._services):  # else this process has made no context
            self._services.assembler.note_bill(self.name, model, billed)

    def score(self, name: str, value: float) -> None:
        """Record a task outcome."""
        measures.score(self._recorder, self._target, name, value)

    @overload
    def responses(
        self, client: AsyncOpenAI, threshold: int | None = ..., budget: int | None = ...
    ) -> memstore.AsyncOpenAIConversation: ...
    @overload
    def responses(
        self, client: OpenAI, threshold: int | None = ..., budget: int | None = ...
    ) -> memstore.OpenAIConversation: ...
    def responses(self, client: Any, threshold: int | None = 100_000, budget: int | None = None) -> Any:
        """Talk to OpenAI's Responses API, which compacts at `threshold` tokens, or with None only on `compact`.

        Everything is logged, and the pins go with every request. If compaction fails, a context of `budget` serves.
        """
        from memstore.providers.openai import converse

        return converse(self._services, self._target, client, threshold, budget)

    @overload
    def anthropic(
        self, client: AsyncAnthropic, threshold: int = ..., budget: int | None = ...
    ) -> memstore.AsyncAnthropicConversation: ...
    @overload
    def anthropic(
        self, client: Anthropic, threshold: int = ..., budget: int | None = ...
    ) -> memstore.AnthropicConversation: ...
    def anthropic(self, client: Any, threshold: int = 100_000, budget: int | None = None) -> Any:
        """The same as `responses`, for Anthropic's Messages API."""
        from memstore.providers.anthropic import converse

        return converse(self._services, self._target, client, threshold, budget)

    def state(self) -> memstore.State:
        """The task, phase, pins, notes, rules, files, failures and unanswered calls."""
        return self._services.assembler.state(self.name, self._target.group)

    def audit(self, budget: int) -> memstore.Audit:
        """Report what a context of this budget holds verbatim, by ref, or not at all. Nothing is written."""
        from memstore.context.audit import audit

        return audit(self._services.assembler, self.name, self._target.group, budget)


def parts_of(session: Session) -> tuple[Services, Target]:
    """What is behind a handle, for the package's own adapters."""
    return session._services, session._target  # noqa: SLF001


def _on_a_thread(
    method: Callable[Concatenate[Session, P], R],
) -> Callable[Concatenate[AsyncSession, P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: AsyncSession, /, *arguments: P.args, **options: P.kwargs) -> R:
        import asyncio  # slow to import, and an async caller has already done so

        return await asyncio.to_thread(method, self._session, *arguments, **options)

    return call


class AsyncSession:
    """From `Session.aio`. Each call runs on a worker thread, so that the event loop never waits for the store.

    A write whose task is cancelled may still be kept; give it a `key` to retry it safely.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    log = _on_a_thread(Session.log)
    log_many = _on_a_thread(Session.log_many)
    context = _on_a_thread(Session.context)
    fit = _on_a_thread(Session.fit)
    fork = _on_a_thread(Session.fork)
    retract = _on_a_thread(Session.retract)
    pin = _on_a_thread(Session.pin)
    decide = _on_a_thread(Session.decide)
    propose_pin = _on_a_thread(Session.propose_pin)
    note = _on_a_thread(Session.note)
    attach = _on_a_thread(Session.attach)
    seam = _on_a_thread(Session.seam)
    log_usage = _on_a_thread(Session.log_usage)
    score = _on_a_thread(Session.score)
    state = _on_a_thread(Session.state)
    audit = _on_a_thread(Session.audit)
