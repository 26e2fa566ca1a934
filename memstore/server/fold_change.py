"""What a fold changed: the context before it, and what that had which the one after it lacks."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from memstore.context.head import Head
from memstore.context.receipt import Context
from memstore.errors import NotFound
from memstore.model.refs import parse_ref
from memstore.model.times import from_micros
from memstore.server.access import Caller
from memstore.server.calls import Call, around_folds
from memstore.server.inspection import Inspector
from memstore.server.shapes import Preview
from memstore.server.timeline import previews
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS, FOLDS


@dataclass(frozen=True)
class FoldChange:
    """`after` is the first context on record that began with it, and `before` the one before that."""

    ts: datetime
    method: str
    tokens_before: int  # had it not been made
    tokens_after: int
    before: Call | None = None
    after: Call | None = None
    events_left: list[Preview] = field(default_factory=list)  # were messages, and are now at most quoted in memory
    events_cut: list[Preview] = field(default_factory=list)  # were whole, and are now shown in part
    lines_left: list[str] = field(default_factory=list)  # of the memory


def fold_change(caller: Caller, session: str, position: int) -> FoldChange:
    with caller.log.read(session) as reader:
        caller.session(reader, session)
        if not any(position <= last and position in reader.fold_keys(name) for name, last in reader.stretches(session)):
            raise NotFound(f"the session {session!r} has no fold at the position {position}")
        fold = reader.records(FOLDS, [position], session)[0]
    inspector = Inspector(caller, session)
    earlier, first = around_folds(inspector.recorded).get(position, (None, None))
    change = FoldChange(from_micros(fold.micros), fold.method, fold.tokens_before, fold.tokens_after)
    if not (earlier and first):
        return replace(change, after=first.call if first else None)
    before, after = inspector.again(earlier).context, inspector.again(first).context
    with caller.log.read(session) as reader:
        left = {*before.receipt.shown, *before.receipt.extracted} - {*after.receipt.shown, *after.receipt.extracted}
        cut = {*before.receipt.shown} & {*after.receipt.extracted}
        kept = {*_memory(reader, session, after)}
        return replace(
            change,
            before=earlier.call,
            after=first.call,
            events_left=_previews(reader, session, left),
            events_cut=_previews(reader, session, cut),
            lines_left=[line for line in _memory(reader, session, before) if kept and line not in kept],
        )


def _previews(reader: Reader, session: str, refs: set[str]) -> list[Preview]:
    return previews(reader, reader.records(EVENTS, sorted(parse_ref(ref).position for ref in refs), session), session)


def _memory(reader: Reader, session: str, context: Context) -> list[str]:
    folds = reader.records(FOLDS, [context.receipt.fold] if context.receipt.fold else [], session)
    return [line for fold in folds for text in Head.from_json(fold.body_json).memory for line in text.split("\n")]
