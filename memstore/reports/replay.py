"""What a logged session would have cost and kept at other budgets. Its folds are made in memory, and never recorded."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from memstore.context.audit import VERBATIM, AuditItem, audit_of
from memstore.context.calibration import scale_of
from memstore.context.receipt import Context
from memstore.context.renderer import Renderer
from memstore.context.request import ContextRequest
from memstore.context.view import View
from memstore.errors import BudgetTooSmall, InvalidInput, NotFound
from memstore.model.checks import check_count, check_name
from memstore.model.messages import ANTHROPIC, OPENAI
from memstore.model.refs import parse_ref
from memstore.model.retractions import Retractions
from memstore.prices import Bill, Prices, dollars
from memstore.reports.estimate import Caching, PartReader, PromptCache, Total
from memstore.reports.markdown import counted, escaped, table
from memstore.reports.report import query_rows
from memstore.services import Services
from memstore.storage.reader import Reader, SessionRow
from memstore.titles import secrets_among

_WHOLE = 10**9  # a budget that nothing is folded for
_FOR_AN_HOUR = {"type": "ephemeral", "ttl": "1h"}
_LOSSES_SHOWN = 5
_BILLS = """
select model, sum(input_tokens)::bigint, sum(cached_tokens)::bigint, sum(cache_write_tokens)::bigint,
  sum(cache_write_1h_tokens)::bigint, sum(output_tokens)::bigint
from billed_calls where session = ? and purpose = 'agent' group by model order by 2 desc nulls last"""
_BILLED = "select sum(cost), count(cost) from model_calls where session = ? and purpose = 'agent'"
# Claude Code runs a reply's first tools before the reply has ended, and stamps the bill as the reply's last part.
_REPLY_ENDS = """
select epoch_us(ts) as at from billed_calls where session = $1 and purpose = 'agent' and model ilike '%claude%'
  and ts in (select ts from events where session = $1 and role = 'assistant')"""
_KINDS = {"task": "First and last request", "rule": "Rules that the user stated", "file": "Names of files"}


@dataclass(frozen=True)
class Kept:
    """What the context of the session's last call held."""

    tokens: int
    whole_events: int
    cut_events: int
    verbatim: dict[str, int]  # by the kinds of `AuditItem`, how many it held word for word
    left_out: tuple[AuditItem, ...]  # the requests, rules and notes that it did not hold word for word


@dataclass(frozen=True)
class Replayed:
    budget: int | None  # None for the whole history
    folds: int
    largest_request: int
    input_tokens: int
    uncached_tokens: int
    cost: float | None  # in dollars
    kept: Kept | None  # None if the budget was too small
    least_budget: int | None = None  # if it was: what the call that failed needed


@dataclass(frozen=True)
class Replay:
    session: str
    title: str | None
    model: str | None
    calls: int
    billed: float | None  # by the usage that was logged, under whatever memory the session really had
    billed_calls: int  # that are in that sum
    whole: Replayed
    budgets: tuple[Replayed, ...]


class _ModelCall(NamedTuple):
    after: int  # the position of the log when the model was asked
    micros: int
    output_tokens: int


class _Model(NamedTuple):
    name: str | None
    scale: float
    caching: Caching
    prices: Prices


class _Run:
    """The session under one budget."""

    def __init__(self, services: Services, row: SessionRow, model: _Model, budget: int | None) -> None:
        self._log, self._row, self._model, self._budget = services.log, row, model, budget
        self._request = ContextRequest(
            session=row.name,
            budget=max(1, int((budget or _WHOLE) / model.scale)),
            format=ANTHROPIC if model.caching.is_claude else OPENAI,
            cache_mark=_FOR_AN_HOUR if model.caching.has_written_for_an_hour else None,
        )
        # Under a name of their own, these settings find none of the folds that are on record.
        settings = services.assembler.settings_for(self._request)
        self._settings = replace(settings, tokenizer="replay", is_named=not row.is_unnamed)
        self._renderer = Renderer(self._settings, row.group_name)
        self._parts, self._cache, self._total = PartReader(), PromptCache(), Total()
        self._folds = self._largest = self._last_tokens = 0
        self._last: Context | None = None
        self._least_budget: int | None = None

    def ask(self, reader: Reader, view: View, call: _ModelCall) -> None:
        if self._least_budget:
            return
        model, renderer = self._model, self._renderer
        try:
            renderer.advance(reader, view, view.notes(reader))
            if (rendered := renderer.render(self._request)) is None:
                rendered = renderer.render_unrecorded(reader, view, self._request)
                self._folds += 1
        except BudgetTooSmall as error:
            self._least_budget = int(error.minimum * model.scale) + 1
            return
        context = self._last = rendered.context
        system = [{"role": "system", "content": context.system}] if context.system else []
        parts, output = self._parts.parts([*system, *context.messages]), round(call.output_tokens * model.scale)
        bill = self._cache.send(parts, call.micros, model.caching, model.scale, output)
        self._total.add(bill, model.prices.cost(model.name, call.micros, bill) if model.name else None)
        self._largest, self._last_tokens = max(self._largest, bill.input_tokens), bill.input_tokens

    def result(self, fit_to_show: Callable[[Iterable[AuditItem]], Iterable[AuditItem]]) -> Replayed:
        if self._least_budget or self._last is None:
            return Replayed(self._budget, 0, 0, 0, 0, None, None, self._least_budget)
        total, receipt = self._total, self._last.receipt
        audit = audit_of(self._last, self._log, self._settings, self._row.group_name)
        lost = (one for one in audit.items if one.status != VERBATIM and one.kind not in ("file", "error"))
        verbatim = {kind: counts[VERBATIM] for kind, counts in audit.counts().items()}
        kept = Kept(self._last_tokens, len(receipt.shown), len(receipt.extracted), verbatim, tuple(fit_to_show(lost)))
        sizes = self._largest, total.input_tokens, total.uncached_tokens
        return Replayed(self._budget, self._folds, *sizes, total.cost and round(total.cost, 10), kept)


def replay_session(
    services: Services, session: str, budgets: Sequence[int], model: str | None, progress: Callable[[int, int], None]
) -> Replay:
    """Make the context before each of the session's replies again. `progress` is given the calls done, and all.

    Without `model`, it is priced for the one that the session's usage names most.
    """
    budgets = sorted({check_count(budget, "the budget") for budget in budgets})
    reply_ends = {one["at"] for one in query_rows(services, _REPLY_ENDS, check_name(session, "the session name"))}
    with services.log.read() as reader:
        if (row := reader.session(session)) is None:
            raise NotFound(f"there is no session {session!r}; `memstore sessions` lists them")
        calls, title = list(_calls_in(reader, row, reply_ends)), services.titles.of(reader, row)
        retracted = Retractions.read(reader.inheriting(session), session)
        secrets = secrets_among(event.text for event in reader.inheriting(session).scan(session))

    def fit_to_show(items: Iterable[AuditItem]) -> Iterator[AuditItem]:
        """As in a report: with no secret, and nothing that has been retracted since."""
        for item in items:
            if not retracted.touch(at := parse_ref(item.ref).position, at) or not item.ref.startswith("e"):
                yield replace(item, text=secrets_among([item.text]).hide(secrets.hide_in_quotes(item.text)))

    if not calls:
        raise InvalidInput(f"the session {session!r} has no reply of a model's, so there is no call to replay")
    priced = _model_of(services, row, None if model is None else check_name(model, "the model"))
    billed, billed_calls = query_rows(services, _BILLED, row.name)[0].values()
    runs = [_Run(services, row, priced, budget) for budget in (None, *budgets)]
    view = View(row.name, row.group_name, services.log.zone)
    for done, call in enumerate(calls):
        progress(done, len(calls))
        with view.stopped_at(call.after), view.read(services.log) as reader:
            for run in runs:
                run.ask(reader, view, call)
    whole, *others = (run.result(fit_to_show) for run in runs)
    progress(len(calls), len(calls))
    return Replay(row.name, title, priced.name, len(calls), billed, billed_calls, whole, tuple(others))


def _calls_in(reader: Reader, row: SessionRow, reply_ends: Collection[int]) -> Iterator[_ModelCall]:
    """One for each of the model's replies. Those that were retracted since were paid for too."""
    call, spoke_at, last_end = None, 0, max(reply_ends, default=0)
    asked_at = row.start_ts if row.parent else None  # a fork may open with the reply to what it inherits
    for event in reader.scan(row.name):
        is_mid_reply = spoke_at < last_end and spoke_at not in reply_ends
        if call and event.role == "tool" and is_mid_reply:
            continue
        spoke_at = event.micros
        if event.role != "assistant":
            yield from filter(None, [call])
            call, asked_at = None, event.micros
        elif call:
            call = call._replace(output_tokens=call.output_tokens + event.tokens)
        elif asked_at is not None:
            call = _ModelCall(event.position - 1, asked_at, event.tokens)
    yield from filter(None, [call])


def _model_of(services: Services, row: SessionRow, named: str | None) -> _Model:
    found = query_rows(services, _BILLS, row.name)
    bills = {model: Bill(*(count or 0 for count in counts)) for model, *counts in map(dict.values, found)}
    name = named or next(iter(bills), None)
    caching = Caching.of(name or "")
    if name in bills:
        caching.learn(bills[name])
    return _Model(name, scale_of(row.token_scale, name).ratio, caching, Prices(services.layout.settings))


def render_replay(found: Replay) -> str:
    """As Markdown."""
    fitted = [one for one in found.budgets if one.kept]
    parts = [
        f"# Replay: {escaped(found.title or found.session)}",
        f"Session {escaped(found.session)}, {counted(found.calls, 'model call')}. {_pricing(found)}",
        table(
            ("Budget", "Folds", "Largest request", "Input tokens", "Not cached", "Cost", "Against the whole"),
            (_cost_row(one, found.whole) for one in [*fitted, found.whole]),
        ),
        *(
            f"A budget of {one.budget:,} cannot hold the instructions and pins, which need {one.least_budget:,}."
            for one in found.budgets
            if not one.kept
        ),
        "Every row is estimated the same way, with the provider's cache, and with the replies as they were logged:"
        " an agent with less in view might have taken other steps. What the log does not hold is in no row, so a"
        " real bill is higher: tool definitions, and often a host's system prompt and the model's thinking.",
    ]
    return "\n\n".join([*parts, *(_kept(fitted, found.whole) if fitted else ())])


def _pricing(found: Replay) -> str:
    if found.model is None:
        return "It logged no usage, so its cost is unknown: name a model with `--model`."
    if found.whole.cost is None:
        return f"The price of {escaped(found.model)} is unknown: set it under `[prices]` in `settings.toml`."
    billed = f" As it really ran, {counted(found.billed_calls, 'call')} cost {dollars(found.billed)}."
    return f"Priced for {escaped(found.model)}.{billed if found.billed_calls else ''}"


def _name(one: Replayed) -> str:
    return f"{one.budget:,}" if one.budget else "Whole history"


def _cost_row(one: Replayed, whole: Replayed) -> tuple[str, ...]:
    counts = (f"{count:,}" for count in (one.folds, one.largest_request, one.input_tokens, one.uncached_tokens))
    change = ""
    if one.cost is not None and whole.cost and one is not whole:
        share = one.cost / whole.cost - 1
        change = "the same" if abs(share) < 0.005 else f"{abs(share):.0%} {'more' if share > 0 else 'less'}"
    return _name(one), *counts, dollars(one.cost), change


def _events_in(kept: Kept) -> str:
    return f"{kept.whole_events:,}" + (f" and {kept.cut_events:,} in part" if kept.cut_events else "")


def _kept(fitted: Sequence[Replayed], whole: Replayed) -> Iterator[str]:
    kept = [one.kept for one in [*fitted, whole] if one.kept]
    rows = [
        ("Tokens", *(f"{one.tokens:,}" for one in kept)),
        ("Events", *map(_events_in, kept)),
    ]
    for kind in kept[-1].verbatim:
        name = _KINDS.get(kind, f"{kind.replace('_', ' ').capitalize()}s")
        rows.append((name, *(f"{one.verbatim.get(kind, 0):,}" for one in kept)))
    yield "## What the last call would have seen"
    yield table(("Kept word for word", *map(_name, [*fitted, whole])), rows)
    if any(one.folds for one in fitted):
        yield "The other events are folded into a notebook, and the agent can read them again by their refs."
    for one, its in zip(fitted, kept, strict=False):
        lines = [f"- {lost.ref}, {lost.kind}: {escaped(lost.text)}" for lost in its.left_out[-_LOSSES_SHOWN:]]
        if lines:
            some = f", the last {len(lines)} of {len(its.left_out):,}" if len(its.left_out) > len(lines) else ""
            yield from (f"Cut or left out at {_name(one)}{some}:", "\n".join(lines))
