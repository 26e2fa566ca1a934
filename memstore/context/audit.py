"""Examining a context: the loss report of what it holds, and making one that was served again from its record."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from memstore.context.assemble import Assembler
from memstore.context.memory.work import shared_folder_in
from memstore.context.receipt import Context
from memstore.context.renderer import Rendered, Renderer
from memstore.context.request import CallersParts, ContextRequest
from memstore.context.served import Served
from memstore.context.settings import Settings, round_budget
from memstore.context.state import State, whole_state
from memstore.context.view import View
from memstore.model.messages import OPENAI, Json, is_instruction, parse
from memstore.model.refs import EventRange, parse_events, parse_ref
from memstore.model.text import one_line, short_path
from memstore.model.times import from_micros
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.tables import FOLDS, SUMMARIES

VERBATIM, BY_REF, ABSENT = STATUSES = ("verbatim", "by_ref", "absent")

_REF = re.compile(r"\b[enp]\d+\b")


@dataclass(frozen=True)
class AuditItem:
    kind: str  # task, pin, rule, file, error, or a kind of note
    ref: str
    text: str
    status: str  # by_ref: the context names it, or a summary or range that leads to it


@dataclass(frozen=True)
class FoldSize:
    ts: datetime
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class Audit:
    """Whether a context holds each task, rule, note, file and error verbatim, by ref, or not at all."""

    tokens: int
    items: tuple[AuditItem, ...]
    folds: tuple[FoldSize, ...]  # those recorded for this budget

    def counts(self) -> dict[str, dict[str, int]]:
        """How many items of each kind have each status."""
        counts: dict[str, dict[str, int]] = {}
        for item in self.items:
            counts.setdefault(item.kind, dict.fromkeys(STATUSES, 0))[item.status] += 1
        return counts


def audit(assembler: Assembler, session: str, group: str | None, budget: int) -> Audit:
    """Compare a context with its session. Nothing is written."""
    request = ContextRequest(session=session, group=group, budget=budget)
    return audit_of(assembler.preview(request), assembler.log, assembler.settings_for(request), group)


def audit_of(context: Context, log: Log, settings: Settings, group: str | None) -> Audit:
    session = settings.session
    state = whole_state(log, session, group, context.position, settings.confined)
    with log.read(settings.session) as reader:
        ranges = _ranges_named(reader, context)
        folds = reader.records(FOLDS, reader.fold_positions(session, settings.key, context.position), session)
    shown = _squeezed(context.text)
    lines: dict[str, str] = {}  # by the refs that they name
    for line in context.text.split("\n"):
        for ref in set(_REF.findall(line)):
            lines[ref] = f"{lines.get(ref, '')} {_squeezed(line)}"
    in_view = {*context.receipt.shown, *context.receipt.extracted}

    def status(kind: str, ref: str, spellings: list[str]) -> str:
        # Many failures share an error line, so one counts only where the context shows it as that event's.
        where = lines.get(ref, "") if kind == "error" and ref not in in_view else shown
        if any(_squeezed(spelling) in where for spelling in spellings if spelling):
            return VERBATIM
        item = parse_ref(ref)
        is_under = item.is_event and any(first <= item.position <= last for first, last in ranges)
        return BY_REF if ref in lines or ref in in_view or is_under else ABSENT

    wanted = _wanted(state, shared_folder_in(context.text))
    items = (AuditItem(kind, ref, one_line(texts[0], 200), status(kind, ref, texts)) for kind, ref, *texts in wanted)
    sizes = (FoldSize(from_micros(fold.micros), fold.tokens_before, fold.tokens_after) for fold in folds)
    return Audit(context.tokens, tuple(items), tuple(sizes))


def _wanted(state: State, root: str) -> Iterator[tuple[str, ...]]:
    """The kind and ref of each item, then the ways in which a context may spell it."""
    yield from (("task", task.ref, task.text) for task in dict.fromkeys((state.first_task, state.task)) if task)
    yield from (("pin", pin.ref, pin.text) for pin in state.pins)
    yield from (("rule", rule.ref, rule.text) for rule in state.rules)
    yield from ((note.kind, note.ref, note.text) for note in state.notes)
    for file in state.files:
        under_root = f"…/{file.path.removeprefix(root)}" if root and file.path.startswith(root) else ""
        yield "file", file.ref, file.path, short_path(file.path).removeprefix("…/"), under_root
    yield from (("error", failure.ref, failure.error) for failure in state.failures)


def _ranges_named(reader: Reader, context: Context) -> list[EventRange]:
    named = {ref: parse_events(ref) for ref in context.receipt.history}
    summaries = reader.records(SUMMARIES, [parse_ref(ref).position for ref, events in named.items() if not events])
    return [*(EventRange(one.first_event, one.last_event) for one in summaries), *filter(None, named.values())]


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def replay_served(
    reader: Reader, settings: Settings, group: str | None, served: Served, request: CallersParts, upto: int
) -> Rendered:
    """The context at a position, under what was served."""
    with View(settings.session, group, settings.zone).stopped_at(upto) as view:
        reader = view.refresh(reader)
    active, settings = view.notes(reader, settings.confined), replace(settings, is_named=view.is_named)
    if served.is_whole:
        renderer = Renderer(settings, group, folds=not reader.fold_position(settings.session, settings.key, upto))
        renderer.advance(reader, view, active)
        whole = replace(request, whole=callers_list(reader, settings, group, request, upto))
        # The list may have taken any budget that rounds down to this one.
        if rendered := renderer.render(whole, round_budget(settings.budget + 1, up=True) - 1):
            return rendered
    renderer = Renderer(settings, group)
    renderer.advance(reader, view, active)
    return renderer.render(request) or renderer.render_unrecorded(reader, view, request)


def callers_list(reader: Reader, settings: Settings, group: str | None, request: CallersParts, upto: int) -> list[Json]:
    """The events that stood at a position, with the caller's instructions in their places."""
    with View(settings.session, group, settings.zone).stopped_at(upto) as view:
        reader = view.refresh(reader)
    listed = [
        (event.position, message)
        for event in view.notes(reader, settings.confined).keep(view.scan(reader, 0))
        if isinstance(message := event.message, dict) and not is_instruction(message)
    ]
    return [message for _, message in sorted([*listed, *(request.instructions or ())], key=lambda one: one[0])]


def in_format(request: CallersParts, format: str) -> CallersParts:
    """The instructions as one text, where a format has its system prompt. The tools stay as they are."""
    if request.instructions is None:
        return request
    items = [{"role": "system", "content": request.system or ""}, *(item for _, item in request.instructions)]
    text = "\n\n".join(filter(None, (parse(item).content for item in items)))
    tools = [*request.tools, *(item for item in items[1:] if not parse(item).content)]
    if format == OPENAI and text:
        return CallersParts(tools, [(0, {"role": "system", "content": text})], None, request.adds_logged)
    return CallersParts(tools, [], text or None, request.adds_logged)
