"""The chart's data: how a session's history grew, beside the contexts that were served from it and their bill."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from memstore.context.served import read_served
from memstore.context.settings import MESSAGE_SHARES, round_budget
from memstore.model.retractions import Change, change_of
from memstore.model.times import from_micros
from memstore.server.access import Caller
from memstore.server.inspection import Choice, moments
from memstore.storage.reader import END

_EVENTS = (
    "select position, epoch_us(ts), tokens, role from events where session = ? and position <= ? order by position"
)
_POINTS = 400
_FOLDS = "select position, budget, tokens_after from folds where session = ?"
_CALLS = """select position, epoch_us(ts), purpose, input_tokens, cached_tokens, output_tokens
from model_calls where session = ?"""
_SCORES = "select name, arg_max(value, position) from scores where session = ? group by name order by name"


@dataclass(frozen=True)
class Point:
    """Tokens after the session's first `events` events. Unless it `is_exact`, `context` is an estimate: the last
    size that was recorded plus what has been logged since, up to the budget."""

    events: int
    position: int
    ts: datetime
    history: int
    context: int
    is_fold: bool
    is_exact: bool
    fold: int | None  # the position of the fold, if this is the first context after one


@dataclass(frozen=True)
class Bill:
    """`whole_history_tokens` takes for each of the agent's calls the history before its reply, or its bill if that is
    more, as the log need not hold a request's instructions and tools."""

    calls: int
    input_tokens: int  # with the cached ones
    cached_tokens: int
    output_tokens: int
    whole_history_tokens: int
    upkeep_tokens: int  # in and out, for summaries, probes and compactions


@dataclass(frozen=True)
class Growth:
    """There is a point for each call of the model. A long session is thinned to about 400 calls and 400 folds."""

    budget: int
    budgets: list[int]  # those of `choices`
    choice: Choice
    choices: list[Choice]  # all that were recorded, the most used first
    folds: int
    points: list[Point]
    bill: Bill | None
    scores: dict[str, float]  # the latest of each name


class _Call(NamedTuple):
    position: int
    micros: int
    purpose: str
    input: int
    cached: int
    output: int


class _Recorded(NamedTuple):
    position: int
    choice: Choice
    tokens: int
    fold: int | None


class _HistorySizes:
    """A session's whole history at each position, with what it inherits and without what was retracted."""

    def __init__(self, caller: Caller, session: str) -> None:
        with caller.log.read(session) as reader:
            stretches, changes = reader.stretches(session), [*map(change_of, reader.retractions(session))]
        events = [event for stretch in stretches for event in caller.rows(_EVENTS, *stretch)]
        self.positions, self.times, self.tokens, self.roles = ([event[at] for event in events] for at in range(4))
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


def growth(caller: Caller, session: str, wanted: Mapping[str, Any]) -> Growth:
    """`wanted` has any of the fields of a `Choice`."""
    sizes, recorded = _HistorySizes(caller, session), _recorded(caller, session)
    choices = [choice for choice, _ in Counter(one.choice for one in recorded).most_common()]
    wanted = {name: round_budget(value) if name == "budget" else value for name, value in wanted.items()}
    matching = [one for one in choices if wanted.items() <= vars(one).items()]
    # Links leave out the fields that are None, so a link that names a format means them.
    choice = Choice(**wanted) if "format" in wanted or not matching else matching[0]
    own = [one for one in recorded if one.choice == choice]
    return Growth(
        budget=choice.budget,
        budgets=[*dict.fromkeys(one.budget for one in choices)],
        choice=choice,
        choices=choices,
        folds=sum(one.fold is not None for one in own),
        points=_points(sizes, choice, own) if sizes.positions else [],
        bill=_bill(caller, session, sizes),
        scores=dict(caller.rows(_SCORES, session)),
    )


def _recorded(caller: Caller, session: str) -> list[_Recorded]:
    """Each change of what was served. A provider's fold, or one from format 1, has only its own record."""
    unserved = {position: (budget, tokens) for position, budget, tokens in caller.rows(_FOLDS, session)}
    with caller.log.read() as reader:
        servings, keys = read_served(reader, session), reader.fold_keys(session)
    recorded = []
    for served in servings:
        is_first_after_fold = unserved.pop(served.fold, None) is not None
        fold = served.fold if is_first_after_fold else None
        recorded.append(_Recorded(served.upto, Choice.of(served), served.tokens, fold))
    for position, (budget, tokens) in unserved.items():
        if position in keys:
            recorded.append(_Recorded(position, Choice.of_fold(keys[position], budget), tokens, position))
    return sorted(recorded, key=lambda one: one.position)


def _points(sizes: _HistorySizes, choice: Choice, recorded: list[_Recorded]) -> list[Point]:
    known = [one.position for one in recorded]
    folds = {one.position: one.fold for one in recorded if one.fold}
    # Once a session has folded, its large messages are cut.
    cap = choice.max_message_tokens or int(choice.budget * MESSAGE_SHARES[0])
    cut_from = 0 if choice.max_message_tokens else sizes.events(min(folds, default=END))
    shown_sizes = (min(size, cap) if at >= cut_from else size for at, size in enumerate(sizes.tokens))
    kept = [0, *itertools.accumulate(shown_sizes)]

    def point(position: int) -> Point:
        events, history = sizes.events(position), sizes.history(position)
        last = recorded[earlier - 1] if (earlier := bisect.bisect(known, position)) else None
        is_exact = last is not None and last.position == position
        context = last.tokens + kept[events] - kept[sizes.events(last.position)] if last else history
        if not is_exact:
            context = min(context, choice.budget)
        ts, fold = from_micros(sizes.times[max(0, events - 1)]), folds.get(position)
        return Point(events, position, ts, history, context, bool(fold), is_exact, fold)

    every = moments(sizes.positions, sizes.roles, known)
    every += [position for position in sizes.changed[-1:] if position > every[-1]]
    marked = _thinned([at for at, position in enumerate(every) if position in folds])
    # The call before a fold is the tip of its tooth.
    shown = {*_thinned(range(len(every))), *marked, *(at - 1 for at in marked if at)}
    return [point(every[at]) for at in sorted(shown)]


def _thinned(values: Sequence[int]) -> list[int]:
    return [*values[:: len(values) // _POINTS + 1], *values[-1:]]


def _bill(caller: Caller, session: str, sizes: _HistorySizes) -> Bill | None:
    if not (calls := [_Call(*row) for row in caller.rows(_CALLS, session)]):
        return None
    agents = [call for call in calls if call.purpose == "agent"]
    latest = [*itertools.accumulate(sizes.times, max)]
    return Bill(
        calls=len(agents),
        input_tokens=sum(call.input for call in agents),
        cached_tokens=sum(call.cached for call in agents),
        output_tokens=sum(call.output for call in agents),
        whole_history_tokens=sum(max(call.input, _history_before_reply(sizes, latest, call)) for call in agents),
        upkeep_tokens=sum(call.input + call.output for call in calls if call.purpose != "agent"),
    )


def _history_before_reply(sizes: _HistorySizes, times: list[int], call: _Call) -> int:
    """Usage is logged next to its reply. An import logs it later, with the reply's time."""
    events = min(sizes.events(call.position), bisect.bisect(times, call.micros))
    while events and sizes.roles[events - 1] == "assistant":
        events -= 1
    before_reply = sizes.positions[events] - 1 if events < len(sizes.positions) else END
    return sizes.history(min(call.position, before_reply))
