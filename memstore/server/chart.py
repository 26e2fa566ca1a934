"""The chart's data: how a session's history grew, beside the contexts that were served from it and their bill."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from memstore.context.served import CUT, SERVED, SHADOW
from memstore.model.retractions import Change, change_of
from memstore.model.times import from_micros
from memstore.server.access import Caller
from memstore.server.calls import Call, Recorded, around_folds, read_recorded, without_looks

T = TypeVar("T")

_POINTS = 400
_EVENTS = """select position, epoch_us(ts), if(role = 'system' and $3, 0, tokens) from events
where session = $1 and position <= $2 order by position"""
_FOLDS = """select position, epoch_us(ts), tokens_before, tokens_after from folds
where session = ? and position <= ? order by position"""
_BILL = """select count(*) filter (is_agents), coalesce(sum(input_tokens) filter (is_agents), 0)::bigint,
  coalesce(sum(cached_tokens) filter (is_agents), 0)::bigint,
  coalesce(sum(output_tokens) filter (is_agents), 0)::bigint,
  coalesce(sum(input_tokens + output_tokens) filter (not is_agents), 0)::bigint, sum(cost), count(*) - count(cost)
from (select *, purpose = 'agent' as is_agents from model_calls where session = ?) having count(*) > 0"""
_SCORES = "select name, arg_max(value, position) from scores where session = ? group by name order by name"


@dataclass(frozen=True)
class Point:
    """The whole history's tokens after the session's first `events` events, and the context on record there, if any."""

    events: int
    position: int
    ts: datetime
    history: int
    call: Call | None
    is_fold: bool  # whether it is the first context after one


@dataclass(frozen=True)
class FoldPoint:
    position: int
    ts: datetime
    tokens_before: int  # had it not been made
    tokens_after: int
    before: Call | None
    after: Call | None  # the first context on record that began with it


@dataclass(frozen=True)
class Share:
    """The session's own contexts against the whole history with the same instructions and tools.

    Both are in memstore's tokens, and a context that lacks nothing and recalls nothing counts the same on both sides.
    """

    kind: str  # served, or shadow if a proxy in shadow mode held some of them back
    calls: int
    tokens: int
    whole_history_tokens: int


@dataclass(frozen=True)
class Bill:
    calls: int
    input_tokens: int  # with the cached ones
    cached_tokens: int
    output_tokens: int
    upkeep_tokens: int  # in and out, for summaries, probes and compactions
    cost: float | None  # in dollars, of all of those calls that have a price
    unpriced_calls: int


@dataclass(frozen=True)
class Growth:
    """There is a point for each context on record. A long session is thinned to about 400 of those, and 400 folds."""

    points: list[Point]
    calls: int
    folds: list[FoldPoint]
    fold_count: int
    share: Share | None
    bill: Bill | None
    scores: dict[str, float]  # the latest of each name


class _HistorySizes:
    """A session's whole history at each position, with what it inherits and without what was retracted."""

    def __init__(self, caller: Caller, session: str, without_instructions: bool) -> None:
        with caller.log.read(session) as reader:
            stretches, changes = reader.stretches(session), [*map(change_of, reader.retractions(session))]
        events = [event for stretch in stretches for event in caller.rows(_EVENTS, *stretch, without_instructions)]
        self.positions, self.times, self.tokens = ([event[at] for event in events] for at in range(3))
        self.stretches = stretches
        self._logged = [0, *itertools.accumulate(self.tokens)]
        self.changed = [change.position for change in changes]
        self._retracted = [0, *self._retracted_after_each(changes)]

    def history(self, position: int) -> int:
        return self._logged[self.events(position)] - self._retracted[bisect.bisect(self.changed, position)]

    def events(self, position: int) -> int:
        """How many had been logged."""
        return bisect.bisect(self.positions, position)

    def _retracted_after_each(self, changes: list[Change]) -> Iterator[int]:
        out, total = [0] * len(self.tokens), 0
        for change in changes:
            start, end = self.events(change.events.first - 1), self.events(change.events.last)
            now = self.tokens[start:end] if change.is_out else [0] * (end - start)
            total += sum(now) - sum(out[start:end])
            out[start:end] = now
            yield total


def growth(caller: Caller, session: str) -> Growth:
    calls = without_looks(read_recorded(caller, session))
    sizes, around = _HistorySizes(caller, session, bool(calls)), around_folds(calls)
    folds = [row for stretch in sizes.stretches for row in caller.rows(_FOLDS, *stretch)]
    shown = [(row, around.get(row[0], (None, None))) for row in _thinned(folds)]
    return Growth(
        points=_points(sizes, calls, [sides for _, sides in shown]),
        calls=len(calls),
        folds=[
            FoldPoint(position, from_micros(ts), before, after, *(one.call if one else None for one in sides))
            for (position, ts, before, after), sides in shown
        ],
        fold_count=len(folds),
        share=_share(sizes, [one for one in calls if one.delivery.session == session]),
        bill=next((Bill(*row) for row in caller.rows(_BILL, session)), None),
        scores=dict(caller.rows(_SCORES, session)),
    )


def _whole_history(sizes: _HistorySizes, recorded: Recorded) -> int:
    delivery, served = recorded
    logged = delivery.system_tokens + sizes.history(delivery.upto)
    if recorded.has(CUT):
        return logged
    return min(logged, delivery.tokens) if served.recall or served.has_evidence else delivery.tokens


def _points(sizes: _HistorySizes, calls: list[Recorded], folds: list[Sequence[Recorded | None]]) -> list[Point]:
    if not sizes.positions:
        return []
    firsts = {after.delivery for _, after in folds if after}
    shown = {one.delivery for one in (*_thinned(calls), *itertools.chain(*folds)) if one}

    def at(position: int, history: int, recorded: Recorded | None = None) -> Point:
        events, is_fold = sizes.events(position), recorded is not None and recorded.delivery in firsts
        ts = from_micros(sizes.times[max(0, events - 1)])
        return Point(events, position, ts, history, recorded.call if recorded else None, is_fold)

    def history_alone(positions: list[int], beside: int) -> list[Point]:
        return [at(position, beside + sizes.history(position)) for position in _thinned(positions)]

    changes = sorted([*sizes.positions, *sizes.changed[-1:]])
    if not calls:
        return history_alone(changes, 0)
    first, last = calls[0].delivery, calls[-1].delivery
    return [
        *history_alone([one for one in changes if sizes.events(one) < sizes.events(first.upto)], first.system_tokens),
        *(at(one.delivery.upto, _whole_history(sizes, one), one) for one in calls if one.delivery in shown),
        *history_alone([one for one in changes if one > last.upto], last.system_tokens),
    ]


def _thinned(values: Sequence[T]) -> list[T]:
    """The last is always among them."""
    return [*values[:: -(len(values) // _POINTS + 1)]][::-1]


def _share(sizes: _HistorySizes, calls: list[Recorded]) -> Share | None:
    if not (made := [one for one in calls if one.delivery.kind in (SERVED, SHADOW)]):
        return None
    kind = SHADOW if any(one.delivery.kind == SHADOW for one in made) else SERVED
    whole = sum(_whole_history(sizes, one) for one in made)
    return Share(kind, len(made), sum(one.delivery.tokens for one in made), whole)
