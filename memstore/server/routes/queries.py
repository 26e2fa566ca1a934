"""Routes that search the records and run SQL over them."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from memstore.errors import InvalidInput, LimitExceeded, NotFound
from memstore.model.public_fields import plain, rows_of
from memstore.model.records import Record, Summary
from memstore.model.text import preview_of
from memstore.model.times import from_micros
from memstore.search import hits
from memstore.search.periods import find_period
from memstore.search.terms import check_query, is_vague
from memstore.server import bodies, shapes, threads
from memstore.server.access import AnyCaller, Caller, Unconfined
from memstore.server.answers import answer
from memstore.server.bodies import Route
from memstore.server.limits import SQL_MEMORY_MB
from memstore.sql.engine import Cancel
from memstore.storage.reader import END
from memstore.visibility import Visibility

router = APIRouter(prefix="/v1", tags=["records"], route_class=Route)


# Beside a time, as in "what happened yesterday", these name no topic.
_ASKS_FOR_ALL = re.compile(
    r"\b(?:happen(?:s|ed|ing)?|d(?:id|o|one|oing)|go(?:t|ing)?|went|work(?:ed|ing)?|(?:agent|event|session)s?"
    r"|activity|summar(?:y|i[sz]e)|recap|show|list|tell|(?:any|every)thing)\b",
    re.IGNORECASE,
)
_EVENTS_WITHIN = """
select ref, session, epoch_us(ts), left(text, 2000) from events
where epoch_us(ts) >= $1 and epoch_us(ts) < $2 and ($3 or list_contains($4::varchar[], session)) and not retracted
order by ts, position limit $5"""


@router.post("/search", response_model=shapes.Hits)
@threads.long_read
def search(body: bodies.Search, caller: AnyCaller) -> Response:
    """Find records, best first. The query is text, never syntax."""
    if body.session is not None:
        caller.check_session(body.session)
    group = caller.group(body.group)
    return answer({"hits": caller.store.search(body.query, body.session, group, body.since, body.until, body.limit)})


@router.post("/find", response_model=shapes.Found)
@threads.long_read
def find(body: bodies.Find, caller: AnyCaller) -> Response:
    """Search with the shared pins and notes that apply, and with times in words. A time alone lists its events.

    First come the record that the query is the ref of, and those that hold all its text, whatever time it names.
    """
    log, search = caller.log, caller.services.search
    words, first = check_query(body.query), list[hits.Hit]()
    with log.read() as reader:
        if body.session is not None:
            caller.session(reader, body.session)
        visible = Visibility.of(reader, body.session, caller.group(body.group), caller.services.is_confined)
        with suppress(InvalidInput, NotFound):
            first.append(_named(caller.record(reader, words.strip("()[].,").lower())))
    visible = visible.between(body.since, body.until, log.zone)
    found = hits.find(search, words, visible, body.limit)
    first += [hit for hit in found if hit.score > 1]
    if period := None if body.literal else find_period(words, log.now(), log.zone, with_sides=True):
        words = "" if is_vague(_ASKS_FOR_ALL.sub("", period.rest)) else period.rest
        visible = replace(visible, since=max(visible.since, period.since), until=min(visible.until, period.until))
        found = hits.find(search, words, visible, body.limit) if words else _events_within(caller, visible, body.limit)
    every = {hit.ref: hit for hit in first}
    exact = len(every)
    every |= {hit.ref: hit for hit in found if hit.ref not in every}
    since, until = (from_micros(at) if period and abs(at) < END else None for at in (visible.since, visible.until))
    return answer(shapes.Found([*every.values()][: body.limit], min(exact, body.limit), words, since, until))


def _named(record: Record) -> hits.Hit:
    ts = record.start_ts if isinstance(record, Summary) else record.ts
    return hits.Hit(record.ref, record.session, ts, preview_of(record.text), 2)


def _events_within(caller: Caller, visible: Visibility, limit: int) -> list[hits.Hit]:
    is_everywhere, sessions = visible.sessions is None, list(visible.sessions or ())
    rows = caller.rows(_EVENTS_WITHIN, visible.since, visible.until, is_everywhere, sessions, limit)
    return [hits.Hit(ref, name, from_micros(ts), preview_of(text), 0) for ref, name, ts, text in rows]


@router.post("/sql", response_model=shapes.Rows)
async def sql(body: bodies.Sql, caller: Unconfined, request: Request) -> Response:
    """Run one reading statement, until the client hangs up. A token that is confined to a group has no SQL."""
    cancel = Cancel()

    async def cancel_on_hang_up() -> None:
        await request.receive()  # after the body, only that can come
        while cancel():
            await asyncio.sleep(0.05)  # DuckDB forgets an interrupt that comes between two statements

    watching = asyncio.create_task(cancel_on_hang_up())
    try:
        return await _rows(body, caller, cancel)
    finally:
        watching.cancel()


@threads.query
def _rows(body: bodies.Sql, caller: Caller, cancel: Cancel) -> Response:
    limits = caller.limits
    most = min(body.max_rows or limits.sql_rows, limits.sql_rows)
    result = caller.services.sql.query(body.query, body.params, limits.sql_seconds, SQL_MEMORY_MB, most + 1, cancel)
    # Encoding holds the interpreter, and every other request with it.
    while result.slice(0, most).nbytes > limits.body_mb * 2**20:
        most = min(most, result.num_rows) // 2
        if not most:
            raise LimitExceeded(f"the first row is over {limits.body_mb} MB; cut its values, as with left(text, 1000)")
    rows = plain(rows_of(result.slice(0, most)))
    return answer({"columns": result.column_names, "rows": rows, "truncated": result.num_rows > most})
