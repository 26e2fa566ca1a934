"""What a fold changed: the context before it, and what that had which the one after it lacks."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from memstore.context.head import Head
from memstore.context.receipt import Context
from memstore.context.served import Served
from memstore.errors import NotFound
from memstore.model.records import EXTRACTIVE, Fold
from memstore.model.refs import parse_ref
from memstore.model.times import from_micros
from memstore.server.access import Caller
from memstore.server.inspection import Choice, Inspector, moments
from memstore.server.shapes import Preview
from memstore.server.timeline import previews
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS, FOLDS

_LOOKED_BACK = 200  # events
_TRIED = 8  # moments


@dataclass(frozen=True)
class FoldChange:
    """`before` and `after` are positions to inspect with `choice`. A provider's own fold has neither."""

    session: str  # the one that made it, which a fork may inherit it from
    ts: datetime
    method: str
    choice: Choice
    tokens_before: int
    tokens_after: int
    before: int | None = None
    after: int | None = None
    events_left: list[Preview] = field(default_factory=list)  # were messages, and are now at most quoted in memory
    events_cut: list[Preview] = field(default_factory=list)  # were whole, and are now shown in part
    lines_left: list[str] = field(default_factory=list)  # of the memory


def fold_change(caller: Caller, session: str, position: int) -> FoldChange:
    session = _maker_of(caller, session, position)
    with caller.log.read(session) as reader:
        fold = reader.records(FOLDS, [position], session)[0]
        choice = Choice.of_fold(fold.settings, fold.budget)
        change = FoldChange(
            session, from_micros(fold.micros), fold.method, choice, fold.tokens_before, fold.tokens_after
        )
        if fold.method != EXTRACTIVE:
            return change
        earlier, served_at = _moments_around(reader, session, fold, choice.format)
    inspector = Inspector(caller, session)
    after = inspector.at(served_at, choice).context
    tried = (inspector.at(moment, choice).context for moment in reversed(earlier[-_TRIED:]))
    # A context that needed a fold of its own was never served.
    before = next((one for one in tried if one.receipt.fold or not one.receipt.covered), None)
    if before is None:
        return replace(change, after=served_at)
    with caller.log.read(session) as reader:
        left = {*before.receipt.shown, *before.receipt.extracted} - {*after.receipt.shown, *after.receipt.extracted}
        cut = {*before.receipt.shown} & {*after.receipt.extracted}
        kept = {*_memory(reader, session, after)}
        return replace(
            change,
            tokens_before=before.tokens,
            before=before.position,
            after=served_at,
            events_left=_previews(reader, session, left),
            events_cut=_previews(reader, session, cut),
            lines_left=[line for line in _memory(reader, session, before) if kept and line not in kept],
        )


def _maker_of(caller: Caller, session: str, position: int) -> str:
    """The session, or the one that it inherits the fold from."""
    with caller.log.read(session) as reader:
        caller.session(reader, session)
        for name, last in reader.stretches(session):
            if position <= last and position in reader.fold_keys(name):
                return name
    raise NotFound(f"the session {session!r} has no fold at the position {position}")


def _moments_around(reader: Reader, session: str, fold: Fold, format: str) -> tuple[list[int], int]:
    """Those before the fold, and the one at which it was first served."""
    previous = reader.fold_position(session, fold.settings, fold.position - 1) or 0
    served = [*map(Served.from_row, reader.servings(session, format, since_upto=previous))]
    events = reader.last_events(session, 0, fold.position, _LOOKED_BACK)
    recorded = sorted({previous, fold.position, *(one.upto for one in served if one.upto < fold.position)} - {0})
    every = moments([event.position for event in events], [event.role for event in events], recorded)
    earlier = [moment for moment in every if previous <= moment < fold.position]
    return earlier, next((one.upto for one in served if one.fold == fold.position), fold.position)


def _previews(reader: Reader, session: str, refs: set[str]) -> list[Preview]:
    return previews(reader, reader.records(EVENTS, sorted(parse_ref(ref).position for ref in refs), session))


def _memory(reader: Reader, session: str, context: Context) -> list[str]:
    folds = reader.records(FOLDS, [context.receipt.fold] if context.receipt.fold else [], session)
    return [line for fold in folds for text in Head.from_json(fold.body_json).memory for line in text.split("\n")]
