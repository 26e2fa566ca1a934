"""The report as data: what each session of a period did, what it cost and how it scored."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from memstore.errors import InvalidInput
from memstore.model.checks import check_group_name
from memstore.model.times import day_start, from_micros, read_time
from memstore.reports.control import Comparison, Rows, compare_sides
from memstore.reports.work import Asked, Open, read_work
from memstore.services import Services
from memstore.storage.reader import Reader, SessionRow

_DAYS = {"today": 0, "yesterday": -1}
_EARLIEST, _LATEST = -(2**52), 2**57  # microseconds: before and after every time that a store takes
_SECONDS, _MEMORY_MB = 600, 2048

_CALLS = """
select session, model, purpose, count(*) as calls, count(*) - count(cost) as unpriced_calls, sum(cost) as cost,
  coalesce(sum(input_tokens), 0)::bigint as input_tokens, coalesce(sum(cached_tokens), 0)::bigint as cached_tokens,
  coalesce(sum(output_tokens), 0)::bigint as output_tokens
from model_calls where epoch_us(ts) >= ? and epoch_us(ts) < ? group by all"""
_COUNTED = ("calls", "input_tokens", "cached_tokens", "output_tokens")
_SCORES = "select session, name, arg_max(value, position) as value from scores group by all order by name"


@dataclass(frozen=True)
class ModelSpend:
    model: str
    purpose: str  # agent, or what memstore itself called the model for
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float | None


@dataclass(frozen=True)
class SessionReport:
    """Its times, requests and cost are those within the period, and `open` is what was open at the period's end."""

    name: str
    title: str | None
    group: str | None
    parent: str | None
    start_ts: datetime | None
    end_ts: datetime | None
    requests: tuple[Asked, ...]  # the first and the latest few, each with its outcome
    more_requests: int  # at least so many others lie between those
    open: tuple[Open, ...]
    calls: int
    unpriced_calls: int
    cost: float | None  # of the calls that have a price; None if none has
    scores: dict[str, float]  # the latest of each name, whenever it was given


@dataclass(frozen=True)
class Report:
    since: datetime | None
    until: datetime | None
    group: str | None
    timezone: str
    calls: int
    unpriced_calls: int
    cost: float | None  # in dollars, of the calls that have a price; None if none has
    models: tuple[ModelSpend, ...]  # the dearest first
    session_count: int
    sessions: tuple[SessionReport, ...]  # the most recently active first
    control: Comparison | None  # None unless the proxy ran with --control


class _Spend(NamedTuple):
    calls: int
    unpriced_calls: int
    cost: float | None


def build_report(
    services: Services,
    since: object = None,
    until: object = None,
    group: str | None = None,
    limit: int | None = None,
    session: str | None = None,
) -> Report:
    """From `since` and before `until`, each a time, "today" or "yesterday". Nothing is written.

    With `limit`, only so many sessions are described, but the totals are still of all. With `session`, it is of
    that one alone.
    """
    log, group = services.log, check_group_name(group)
    start, end = _read_bound(services, since, _EARLIEST), _read_bound(services, until, _LATEST)
    if start >= end:
        raise InvalidInput("the period is empty: `since` must be before `until`")

    query = functools.partial(query_rows, services)
    billed, scores = query(_CALLS, start, end), query(_SCORES)
    with log.read() as reader:
        rows = {row.name: row for row in reader.sessions(group) if session in (None, row.name)}
        billed = [one for one in billed if one["session"] in rows or (group is None and session is None)]
        bills, scored = _by(billed, "session"), _by(scores, "session")
        active = [row for row in rows.values() if (row.name,) in bills or _has_events(reader, row, start, end)]
        active.sort(key=lambda row: -(row.end_ts or 0))
        sessions = [
            SessionReport(
                row.name,
                services.titles.of(reader, row),
                row.group_name,
                row.parent,
                *read_work(reader, row, log.zone, start, end),
                *_spend(bills[row.name,]),
                {one["name"]: one["value"] for one in scored[row.name,]},
            )
            for row in active[:limit]
        ]
    models = [_model_spend(some) for some in _by(billed, "model", "purpose").values()]
    return Report(
        None if since is None else from_micros(start),
        None if until is None else from_micros(end),
        group,
        log.zone.key,
        *_spend(billed),
        tuple(sorted(models, key=lambda one: (-(one.cost or 0), -one.calls, one.model, one.purpose))),
        len(active),
        tuple(sessions),
        compare_sides(query, scores, rows.keys(), start, end),
    )


def query_rows(services: Services, query: str, *params: object) -> Rows:
    found: Rows = services.sql.query(query, params, _SECONDS, _MEMORY_MB).to_pylist()
    return found


def _read_bound(services: Services, value: object, unbounded: int) -> int:
    if isinstance(value, str) and value.lower() in _DAYS:
        return day_start(services.log.now(), services.log.zone, _DAYS[value.lower()])
    return unbounded if value is None else read_time(value, services.log.zone)


def _has_events(reader: Reader, row: SessionRow, start: int, end: int) -> bool:
    if row.start_ts is None or row.end_ts is None or row.end_ts < start or row.start_ts >= end:
        return False
    if row.start_ts >= start or row.end_ts < end:
        return True
    return reader.first_later_than(row.name, (), start - 1) != reader.first_later_than(row.name, (), end - 1)


def _by(rows: Rows, *columns: str) -> defaultdict[tuple[Any, ...], Rows]:
    groups = defaultdict[tuple[Any, ...], Rows](list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def _spend(rows: Rows) -> _Spend:
    known = [row["cost"] for row in rows if row["cost"] is not None]
    calls, unpriced = (sum(row[column] for row in rows) for column in ("calls", "unpriced_calls"))
    return _Spend(calls, unpriced, round(sum(known), 10) if known else None)


def _model_spend(rows: Rows) -> ModelSpend:
    calls, read, cached, written = (sum(row[column] for row in rows) for column in _COUNTED)
    model, purpose = rows[0]["model"] or "unknown", rows[0]["purpose"] or "agent"
    return ModelSpend(model, purpose, calls, read, cached, written, _spend(rows).cost)
