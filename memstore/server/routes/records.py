"""Routes that browse the records."""

import functools
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response

from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import check_group_name, check_name
from memstore.model.records import Event
from memstore.model.refs import parse_ref
from memstore.reports.report import Report, build_report
from memstore.search.paging import Page
from memstore.server import bodies, shapes, threads, timeline
from memstore.server.access import AnyCaller
from memstore.server.answers import answer
from memstore.server.bodies import Route

router = APIRouter(prefix="/v1", tags=["records"], route_class=Route)


@router.get("/report", response_model=Report)
@threads.query
def report(
    caller: AnyCaller,
    since: Annotated[str | None, Query(description="A time, today or yesterday.")] = None,
    until: str | None = None,
    group: str | None = None,
    limit: bodies.Limit = 100,
) -> Response:
    """What the sessions of a period did, cost and scored. The totals are of all, however few are described."""
    return answer(build_report(caller.services, since, until, caller.group(group), limit))


@router.get("/group", response_model=shapes.Group)
def group_summary(group: str, caller: AnyCaller) -> Response:
    """What lasts of a group's sessions, once compaction has summarised them."""
    caller.group(check_name(group, "the group name"))
    with caller.log.read() as reader:
        return answer({"summary": reader.group_summary(group)})


@router.get("/sessions", response_model=shapes.Sessions)
@threads.long_read
def sessions(
    caller: AnyCaller,
    name: Annotated[list[str], Query(default_factory=list, max_length=100, description="Only these.")],
    group: str | None = None,
    containing: Annotated[str, Query(description="Text in its name, its title or its group's name, in any case.")] = "",
    offset: bodies.Offset = 0,
    limit: bodies.Limit = 100,
) -> Response:
    """List sessions, the most recently active first."""
    with caller.log.read() as reader:
        title = functools.partial(caller.services.titles.of, reader)
        rows = reader.sessions(caller.group(check_group_name(group)))
        rows = [row for row in rows if row.name in name or not name]
        if text := containing.casefold():
            rows = [row for row in rows if text in f"{row.name}\n{row.group_name or ''}\n{title(row) or ''}".casefold()]
        rows.sort(key=lambda row: -(row.end_ts or 0))
        return answer(shapes.Sessions(len(rows), [row.info(title(row)) for row in rows[offset : offset + limit]]))


@router.get("/timeline", response_model=shapes.Timeline)
@threads.long_read
def session_timeline(
    session: str,
    caller: AnyCaller,
    offset: bodies.Offset = 0,
    limit: bodies.Limit = 100,
    after: Annotated[str | None, Query(description="The last item of the page before, which may have moved.")] = None,
) -> Response:
    """A session's summary and its days."""
    with caller.log.read(session) as reader:
        row = caller.session(reader, session)
        if after and parse_ref(after).is_event and isinstance(last := caller.record(reader, after), Event):
            return answer(timeline.following(reader, row, last, offset, limit))
        found = timeline.timeline(reader, row, offset, limit)
        return answer(replace(found, session=row.info(caller.services.titles.of(reader, row))))


@router.get("/measured", response_model=shapes.Measured)
@threads.long_read
def measured(
    caller: AnyCaller, session: str | None = None, after: Annotated[int | None, Query(ge=0, le=2**53)] = None
) -> Response:
    """Whether a session, or else any, has gained usage or a score after a position."""
    with caller.log.read() as reader:
        rows = reader.sessions(caller.token.group) if session is None else [caller.session(reader, session)]
        names, later = {row.name for row in rows}, () if after is None else reader.measures(after)
        has_new = any(measure.session in names and measure.kind in ("usage", "score") for measure in later)
        return answer(shapes.Measured(reader.last_position(), has_new))


@router.get("/failures", response_model=shapes.Failures)
@threads.query
def list_failures(
    session: str, caller: AnyCaller, under: str | None = None, offset: bodies.Offset = 0, limit: bodies.Limit = 100
) -> Response:
    """A session's failed events, or those under one of its summaries."""
    caller.check_session(session)
    return answer(timeline.failures(caller, session, under, offset, limit))


@router.post("/refs", response_model=shapes.Refs)
@threads.long_read
def existing_refs(body: bodies.Candidates, caller: AnyCaller) -> Response:
    """Those of some words, such as p95, that are refs of records."""
    found = []
    with caller.log.read() as reader:
        visible = caller.visible(reader)
        for word in body.refs:
            with suppress(InvalidInput, NotFound):
                found.append(visible.get(reader, word).ref)
    return answer({"refs": found})


@router.get("/records/{ref}", response_model=shapes.Event | shapes.Summary | shapes.Note)
def get(ref: str, caller: AnyCaller) -> Response:
    """One whole record. An event's message is exactly what was logged."""
    with caller.log.read() as reader:
        return answer(caller.record(reader, ref))


@router.get("/records/{ref}/sources", response_model=shapes.Previews)
@threads.long_read
def expand(ref: str, caller: AnyCaller, offset: bodies.Offset = 0, limit: bodies.Limit = 100) -> Response:
    """A summary's sources, one tier down. Other records have none."""
    with caller.log.read() as reader:
        return answer(timeline.sources(reader, caller.record(reader, ref), offset, limit))


@router.get("/records/{ref}/path", response_model=shapes.Previews)
def path(ref: str, caller: AnyCaller) -> Response:
    """The current summaries above an event or a summary, coarsest first, and then the record itself."""
    with caller.log.read() as reader:
        return answer(timeline.path(reader, caller.record(reader, ref)))


@router.get("/records/{ref}/links", response_model=shapes.Links)
@threads.long_read
def links(ref: str, caller: AnyCaller) -> Response:
    """An event's neighbours, call and results, or what replaced a summary."""
    with caller.log.read() as reader:
        return answer(timeline.links(reader, caller.record(reader, ref)))


@router.get("/records/{ref}/text", response_model=Page)
@threads.long_read
def read(
    ref: str,
    caller: AnyCaller,
    offset: bodies.Offset = 0,
    max_tokens: Annotated[int, Query(ge=1, le=100_000)] = 2000,
    grep: str | None = None,
) -> Response:
    """A page of a large record's text."""
    caller.check_refs(ref)
    return answer(caller.store.read(ref, offset, max_tokens, grep))
