"""Routes that log what happened."""

import asyncio

from fastapi import APIRouter, Request, Response

from memstore.model.records import SessionInfo
from memstore.recording import events, forks, measures, notes, retractions
from memstore.recording.commits import Prepare
from memstore.recording.recorder import Recorder, Target
from memstore.server import bodies, shapes, threads
from memstore.server.access import Agent, Caller
from memstore.server.answers import answer
from memstore.server.bodies import QUICK_BYTES, Route
from memstore.server.tokens import OPERATOR
from memstore.storage.writer import NewEvent

router = APIRouter(prefix="/v1", tags=["logging"], route_class=Route)


@router.post("/events", response_model=shapes.Ref)
async def log(body: bodies.OneEvent, caller: Agent, request: Request) -> Response:
    """Append one event, and answer once it is durable. An agent's system message renders as data."""
    recorder = caller.services.recorder  # events have no author, so every token can share a commit

    def prepare() -> tuple[Target, NewEvent]:
        target = caller.target(body.session, body.group, body.session_meta)
        return target, events.check_entry(recorder, body.entry(), recorder.log.now(), _origin(caller))

    if recorder.log.commits_in_order and len(await request.body()) <= QUICK_BYTES:
        return answer({"ref": await asyncio.wrap_future(request.app.state.commits.submit(prepare))})
    return answer({"ref": await _log_alone(recorder, prepare)})


@threads.writing
def _log_alone(recorder: Recorder, prepare: Prepare) -> str:
    target, event = prepare()
    return events.append(recorder, target, [event], recorder.log.now())[0][0]


@router.post("/events/batch", response_model=shapes.Refs)
@threads.writing
def log_many(body: bodies.Batch, caller: Agent) -> Response:
    """Append events, all or none. Needs the agent role."""
    target = caller.target(body.session, body.group, body.session_meta)
    entries = [event.entry() for event in body.events]
    return answer({"refs": events.log_many(caller.recorder, target, entries, _origin(caller))})


@router.post("/seams", response_model=shapes.Ref)
@threads.writing
def seam(body: bodies.Seam, caller: Agent) -> Response:
    """Mark a task boundary. Needs the agent role."""
    return answer({"ref": notes.seam(caller.recorder, caller.target(body.session, body.group), body.label, body.fold)})


@router.post("/forks", response_model=SessionInfo)
@threads.writing
def fork(body: bodies.Fork, caller: Agent) -> Response:
    """Start a new session from all that another had. Needs the agent role."""
    parent = caller.check_session(body.session)
    child = forks.fork(caller.recorder, Target(parent.name, parent.group_name), caller.target(body.name).name, body.at)
    return answer(caller.check_session(child.name).info())


@router.post("/retractions", response_model=shapes.Done)
@threads.writing
def retract(body: bodies.Retraction, caller: Agent) -> Response:
    """Take events out of contexts, state, summaries and search. Needs the agent role."""
    row = caller.check_session(body.session)
    retractions.retract(caller.recorder, Target(row.name, row.group_name), body.refs)
    return answer({})


@router.post("/usage", response_model=shapes.Done)
@threads.writing
def log_usage(body: bodies.Usage, caller: Agent) -> Response:
    """Record a response's billed tokens. Needs the agent role."""
    measures.log_usage(caller.recorder, caller.target(body.session, body.group), body.model, body.usage, body.key)
    return answer({})


@router.post("/scores", response_model=shapes.Done)
@threads.writing
def score(body: bodies.Score, caller: Agent) -> Response:
    """Record a task outcome. Needs the agent role."""
    measures.score(caller.recorder, caller.target(body.session, body.group), body.name, body.value)
    return answer({})


def _origin(caller: Caller) -> str | None:
    # The system role carries the same authority as a pin.
    return None if caller.token.role == OPERATOR else "untrusted"
