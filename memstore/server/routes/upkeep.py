"""Routes about the store and the server as a whole."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from memstore.maintenance.forget import Forgotten, counts_of, forget
from memstore.maintenance.selection import Selection, Selector, trace
from memstore.model.records import Event, Note, Record
from memstore.model.refs import event_positions
from memstore.model.retractions import Retractions
from memstore.model.text import preview_of
from memstore.recording.retractions import copies_of, not_an_event
from memstore.server import bodies, shapes, threads
from memstore.server.access import AnyCaller, Operator, Unconfined
from memstore.server.answers import answer
from memstore.server.bodies import Route
from memstore.server.gate import check_health
from memstore.server.timeline import forks_with, stands_in

router = APIRouter(tags=["upkeep"], route_class=Route)

_MOST_LISTED = 2000


@router.get("/v1/token", response_model=shapes.Identity)
async def identity(caller: AnyCaller) -> Response:
    """The token's name, role and group, and the store's time zone."""
    return answer(shapes.Identity(caller.token.name, caller.token.role, caller.token.group, caller.log.zone.key))


@router.get("/v1/status", response_model=dict[str, Any])
@threads.long_read
def store_status(caller: AnyCaller) -> Response:
    """What the store holds, and how compaction is going. A confined token gets its group's sessions and events."""
    if caller.token.group is None:
        return answer(caller.store.status())
    with caller.log.read() as reader:
        sessions = reader.sessions(caller.token.group)
    return answer(
        {"timezone": caller.log.zone.key, "sessions": len(sessions), "events": sum(s.events for s in sessions)}
    )


@router.post("/v1/forget", response_model=Forgotten)
@threads.long_read
def forget_records(body: bodies.Forget, caller: Operator) -> Response:
    """Destroy records and all that was derived from them. Needs the operator role."""
    selector = Selector.checked(body.refs, body.session, body.group, body.before, caller.log.zone)
    return answer(forget(caller.recorder, selector, body.dry_run, caller.services.search.purge))


@router.post("/v1/forget/preview", response_model=shapes.ForgetPreview)
@threads.long_read
def preview_forgetting(body: bodies.Forget, caller: Operator) -> Response:
    """All that forgetting would destroy. Nothing is written."""
    selector = Selector.checked(body.refs, body.session, body.group, body.before, caller.log.zone)
    with caller.log.read() as reader:
        traces = trace(caller.log, reader, Selection(selector).advance(reader))
        refs = {at: f"e{at}" for at in traces.events} | {at: note.ref for at, note in traces.notes.items()}
        records = [_doomed(reader.get(refs[position])) for position in sorted(refs)[:_MOST_LISTED]]
    return answer(shapes.ForgetPreview(counts_of(traces), records))


@router.post("/v1/retractions/preview", response_model=shapes.RetractionPreview)
@threads.long_read
def preview_retracting(body: bodies.Candidates, caller: Operator) -> Response:
    """All that retracting some events would take out, and the branches that have them. Nothing is written."""
    holders, going = defaultdict[str, list[str]](list), set[int]()
    with caller.log.read() as reader:
        for ref in dict.fromkeys(body.refs):
            if not isinstance(event := caller.record(reader, ref), Event):
                raise not_an_event(event)
            branches = {event.session: stands_in(reader, event.session, event)} | forks_with(reader, event)
            for name in filter(branches.get, branches):
                holders[name].append(ref)
        for name, refs in holders.items():
            own, retracted = {*event_positions(refs)}, Retractions(reader.inheriting(name).retractions(name))
            going |= own | {edit for at in own for edit in retracted.stand_ins_of(at, at)}
            going |= {copy.position for copy in copies_of(reader.inheriting(name), name, own)}
        return answer(shapes.RetractionPreview([_doomed(reader.get(f"e{at}")) for at in sorted(going)], holders))


def _doomed(record: Record) -> shapes.Doomed:
    kind = record.role if isinstance(record, Event) else record.type if isinstance(record, Note) else record.tier
    return shapes.Doomed(record.ref, record.session, kind, preview_of(record.text))


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", response_model=shapes.Done)
def health(request: Request) -> Response:
    """Answers 200 while the log can be read. It needs no token."""
    check_health(request.app.state.services.log)
    return answer({})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
@threads.long_read
def metrics(request: Request, caller: Unconfined) -> Response:
    """Prometheus metrics. They need a token that is not confined to a group."""
    text = request.app.state.metrics.render(caller.store.status())
    return Response(text, media_type=CONTENT_TYPE_LATEST)
