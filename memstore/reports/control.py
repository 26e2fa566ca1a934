"""Setting the sessions that had memory beside those that `--control` left without it.

A session counts as one with its sub-agents and forks, since they share its side and its task.
"""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Rows = list[dict[str, Any]]

MEMORY, CONTROL = "memory", "control"
LEAST_SESSIONS = 10  # on each side, below which costs are too skewed for these intervals to hold
_Z = statistics.NormalDist().inv_cdf(0.975)

_SIDES = "select session, side, root, epoch_us(ts) as micros from control_sides"
_OF_SESSIONS = """
with calls as (select session, sum(cost) as cost, count(*) = count(cost) as is_priced from model_calls group by all),
repeats as (
  select session, count(*) - count(distinct (tool, arguments)) as repeats from tool_calls
  where session in (select session from control_sides) and position not in (select position from events where retracted)
  group by all
)
select session, cost, is_priced, coalesce(repeats, 0) as repeats, session in (select session from folds) as is_folded,
  (select count(*) from overflows o where o.session = s.session) as overflows
from (select distinct session from control_sides) s left join calls using (session) left join repeats using (session)"""


@dataclass(frozen=True)
class Mean:
    """With its 95% interval, which is None for fewer than two sessions."""

    sessions: int
    mean: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class ComparedMeasure:
    name: str  # cost, repeated_calls, or a score's name
    is_score: bool
    memory: Mean
    control: Mean
    difference: Mean  # memory less control
    verdict: str  # higher or lower, with memory; unclear, if the interval takes in 0; or too_few


@dataclass(frozen=True)
class Side:
    sessions: int
    folded: int  # the sessions that were; on the control side, after an overflow
    overflows: int  # requests that were refused as too long, and sent again shorter


@dataclass(frozen=True)
class Comparison:
    memory: Side
    control: Side
    measures: tuple[ComparedMeasure, ...]


@dataclass
class _Family:
    side: str
    members: Rows = field(default_factory=list)
    scores: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def cost(self) -> float | None:
        """None unless every call has a price, since a part of the cost would make its side look cheap."""
        billed = [member for member in self.members if member["is_priced"] is not None]
        return sum(one["cost"] for one in billed) if billed and all(one["is_priced"] for one in billed) else None

    def total(self, column: str) -> int:
        return sum(member[column] for member in self.members)

    def score(self, name: str) -> float | None:
        return statistics.mean(self.scores[name]) if name in self.scores else None


def compare_sides(
    query: Callable[[str], Rows], scores: Rows, sessions: Collection[str], start: int, end: int
) -> Comparison | None:
    """Of those among the sessions that began in the period, each with all that it ever cost. None if there are none."""
    sides = sorted((row for row in query(_SIDES) if row["session"] in sessions), key=lambda row: row["micros"])
    began = {row["root"]: row for row in reversed(sides)}
    families = {root: _Family(row["side"]) for root, row in began.items() if start <= row["micros"] < end}
    if not families:
        return None
    family_of = {row["session"]: families[row["root"]] for row in sides if row["root"] in families}
    for row in query(_OF_SESSIONS):
        if family := family_of.get(row["session"]):
            family.members.append(row)
    for row in scores:
        if family := family_of.get(row["session"]):
            family.scores[row["name"]].append(row["value"])
    memory, control = ([one for one in families.values() if one.side == side] for side in (MEMORY, CONTROL))

    def measured(name: str, value_of: Callable[[_Family], float | None], is_score: bool = False) -> ComparedMeasure:
        ours, theirs = ([value for one in side if (value := value_of(one)) is not None] for side in (memory, control))
        return compare(name, ours, theirs, is_score)

    names = sorted({name for family in families.values() for name in family.scores})
    measures = (
        measured("cost", lambda family: family.cost),
        measured("repeated_calls", lambda family: family.total("repeats")),
        *(measured(name, functools.partial(_Family.score, name=name), is_score=True) for name in names),
    )
    return Comparison(_side(memory), _side(control), measures)


def _side(families: Sequence[_Family]) -> Side:
    folded = sum(bool(family.total("is_folded")) for family in families)
    return Side(len(families), folded, sum(family.total("overflows") for family in families))


def compare(name: str, memory: Sequence[float], control: Sequence[float], is_score: bool = False) -> ComparedMeasure:
    """By Wilson's and Newcombe's intervals for a score of passes and fails, and else by Student's and Welch's."""
    is_pass_or_fail = is_score and {*memory, *control} <= {0, 1}
    ours, theirs = (_share(side) if is_pass_or_fail else _mean(side) for side in (memory, control))
    sessions, spread = ours.sessions + theirs.sessions, None
    gap = None if ours.mean is None or theirs.mean is None else ours.mean - theirs.mean
    if min(ours.sessions, theirs.sessions) > 1:
        spread = _newcombe(ours, theirs) if is_pass_or_fail else _welch(memory, control)
    if gap is None or spread is None:
        return ComparedMeasure(name, is_score, ours, theirs, Mean(sessions, gap, None, None), "too_few")
    low, high = gap - spread.below, gap + spread.above
    verdict = "higher" if low > 0 else "lower" if high < 0 else "unclear"
    verdict = "too_few" if min(ours.sessions, theirs.sessions) < LEAST_SESSIONS else verdict
    return ComparedMeasure(name, is_score, ours, theirs, Mean(sessions, gap, low, high), verdict)


class _Spread(NamedTuple):
    below: float
    above: float


def _mean(values: Sequence[float]) -> Mean:
    if len(values) < 2:
        return Mean(len(values), values[0] if values else None, None, None)
    mean, margin = statistics.mean(values), _t(len(values) - 1) * _standard_error(values)
    low = max(0, mean - margin) if min(values) >= 0 else mean - margin
    return Mean(len(values), mean, low, mean + margin)


def _share(values: Sequence[float]) -> Mean:
    if (count := len(values)) < 2:
        return _mean(values)
    share, pull = statistics.mean(values), _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = _Z * math.sqrt((share * (1 - share) + pull / 4) / count) / (1 + pull)
    return Mean(count, share, max(0, centre - margin), min(1, centre + margin))


def _newcombe(ours: Mean, theirs: Mean) -> _Spread:
    one, other = (_Spread((it.mean or 0) - (it.low or 0), (it.high or 0) - (it.mean or 0)) for it in (ours, theirs))
    return _Spread(math.hypot(one.below, other.above), math.hypot(one.above, other.below))


def _welch(*sides: Sequence[float]) -> _Spread:
    if not (error := math.hypot(*map(_standard_error, sides))):
        return _Spread(0, 0)
    freedom = 1 / sum((_standard_error(side) / error) ** 4 / (len(side) - 1) for side in sides)
    return _Spread(margin := _t(freedom) * error, margin)


def _standard_error(values: Sequence[float]) -> float:
    return statistics.stdev(value / math.sqrt(len(values)) for value in values)


def _t(freedom: float) -> float:
    """Student's 97.5th percentile, to within 1% from 2 degrees of freedom on, and never too low below that."""
    if freedom < 2:
        return 12.706
    return _Z + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 2 / freedom**4
