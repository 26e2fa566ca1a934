"""Routes that build contexts and report on them."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic_core import PydanticSerializationError, to_json

from memstore.context.formats import TEXT
from memstore.context.receipt import Context
from memstore.server import bodies, shapes, threads
from memstore.server.access import AnyCaller, Caller
from memstore.server.answers import answer
from memstore.server.bodies import Route
from memstore.server.chart import Growth, growth
from memstore.server.inspection import FoldChange, Inspection, Inspector, fold_change
from memstore.server.tokens import AGENT

router = APIRouter(prefix="/v1", tags=["contexts"], route_class=Route)


@router.post("/context", response_model=shapes.Context)
async def context(body: bodies.ContextRequest, caller: AnyCaller) -> Response:
    """What to send to the model, within the budget and with every pin. A reader's request records no fold."""
    may_fold = caller.token.is_at_least(AGENT)
    # Only a live context is kept between requests. Any other may have to read the whole session.
    in_thread = threads.live_context if may_fold and body.as_of is None else threads.long_read
    return await in_thread(_answer_context)(caller, body, may_fold)


@router.post("/overview", response_model=shapes.Context)
@threads.long_read
def overview(body: bodies.OverviewRequest, caller: AnyCaller) -> Response:
    """A context across sessions."""
    group = caller.group(body.group)
    all_groups = body.all_groups and caller.token.group is None  # to a confined token, its own is all there is
    found = caller.store.context(
        body.budget, body.query, group, body.since, body.until, body.format, all_groups=all_groups
    )
    return answer(_shown(found, body.format))


@router.post("/inspect", response_model=Inspection)
@threads.long_read
def inspect(body: bodies.InspectRequest, caller: AnyCaller) -> Response:
    """A context with its loss report, and whether it was served or is only worked out. Nothing is written."""
    inspector = Inspector(caller, body.session, body.group)
    found = inspector.asked(body)
    context, fields = inspector.describe(found)
    return answer({"context": _shown(context, found.choice.format), **fields})


@router.get("/fold", response_model=FoldChange)
@threads.long_read
def fold(session: str, position: bodies.Offset, caller: AnyCaller) -> Response:
    """The contexts before and after a fold, and what left the context."""
    return answer(fold_change(caller, session, position))


@router.get("/state", response_model=shapes.State)
@threads.long_read
def state(session: str, caller: AnyCaller) -> Response:
    """The task, phase, pins, notes, rules, files, failures and unanswered calls."""
    group = caller.check_session(session).group_name
    return answer(caller.services.assembler.state(session, group))


@router.get("/growth", response_model=Growth)
@threads.query
def chart(session: str, caller: AnyCaller) -> Response:
    """The history's tokens over time, the contexts on record, the folds, the bill and the scores."""
    caller.check_session(session)
    return answer(growth(caller, session))


def _answer_context(caller: Caller, body: bodies.ContextRequest, may_fold: bool) -> Response:
    shown = _shown(_context(caller, body, may_fold), body.format)
    try:
        return Response(to_json(shown), media_type="application/json")  # three times as fast as `answer`
    except PydanticSerializationError:  # it refuses deep nesting and lone surrogates
        return answer(shown)


def _context(caller: Caller, body: bodies.ContextRequest, may_fold: bool) -> Context:
    target, as_of = caller.target(body.session, body.group), body.as_of
    if as_of is None and not may_fold:
        with caller.log.read() as reader:
            as_of = reader.last_position()
    session = caller.store.session(target.name, target.group)
    return session.context(body.budget, body.query, body.format, as_of, body.max_message_tokens, recall=body.recall)


def _shown(found: Context, format: str) -> dict[str, Any]:
    # The text repeats the messages, and would double every answer.
    return vars(found) | {"text": found.text if format == TEXT else None, "receipt": vars(found.receipt)}
