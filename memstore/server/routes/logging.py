"""Routes that log what happened."""

from dataclasses import replace

from fastapi import APIRouter, Response

from memstore.recording import events, measures, notes
from memstore.recording.recorder import Target
from memstore.server import bodies, commits, lanes, shapes
from memstore.server.access import Agent, Caller
from memstore.server.answers import answer
from memstore.server.tokens import OPERATOR
from memstore.storage.writer import NewEvent

router = APIRouter(prefix="/v1", tags=["logging"])


@router.post("/events", response_model=shapes.Ref)
async def log(body: bodies.OneEvent, caller: Agent) -> Response:
    """Append one event, and answer once it is durable. An agent's system message renders as data."""
    recorder = caller.recorder

    def prepare() -> tuple[Target, NewEvent]:
        target = caller.target(body.session, body.group, body.session_meta)
        event = events.check_entry(recorder, body.entry(), recorder.log.now(), _origin(caller))
        return replace(target, meta=recorder.masked(target.meta, is_json=True)), event

    if recorder.log.commits_in_order:
        return answer({"ref": await commits.append(recorder.log, prepare)})
    return await _log_alone(body, caller)


@lanes.writing
def _log_alone(body: bodies.OneEvent, caller: Caller) -> Response:
    target = caller.target(body.session, body.group, body.session_meta)
    return answer({"ref": events.log_one(caller.recorder, target, body.entry(), _origin(caller))})


@router.post("/events/batch", response_model=shapes.Refs)
@lanes.writing
def log_many(body: bodies.Batch, caller: Agent) -> Response:
    """Append events, all or none. Needs the agent role."""
    target = caller.target(body.session, body.group, body.session_meta)
    entries = [event.entry() for event in body.events]
    return answer({"refs": events.log_many(caller.recorder, target, entries, _origin(caller))})


@router.post("/seams", response_model=shapes.Ref)
@lanes.writing
def seam(body: bodies.Seam, caller: Agent) -> Response:
    """Mark a task boundary. Needs the agent role."""
    return answer({"ref": notes.seam(caller.recorder, caller.target(body.session, body.group), body.label, body.fold)})


@router.post("/usage", response_model=shapes.Done)
@lanes.writing
def log_usage(body: bodies.Usage, caller: Agent) -> Response:
    """Record a response's billed tokens. Needs the agent role."""
    measures.log_usage(caller.recorder, caller.target(body.session, body.group), body.model, body.usage, body.key)
    return answer({})


@router.post("/scores", response_model=shapes.Done)
@lanes.writing
def score(body: bodies.Score, caller: Agent) -> Response:
    """Record a task outcome. Needs the agent role."""
    measures.score(caller.recorder, caller.target(body.session, body.group), body.name, body.value)
    return answer({})


def _origin(caller: Caller) -> str | None:
    # The system role carries the same authority as a pin.
    return None if caller.token.role == OPERATOR else "untrusted"
