"""Where chunks end and when summaries are due. Everything here is pure."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import NamedTuple

from memstore.model.calls import Group, OpenCalls, boundaries, group_calls
from memstore.model.records import Event
from memstore.model.times import HOUR, MINUTE, day_start, hour_start

CHUNK_CHARS = 48_000
CHUNK_EVENTS = 200
IDLE = 10 * MINUTE
_TURN_CHARS = CHUNK_CHARS // 4  # a user's message closes a chunk of this size
_WAIT_EVENTS = 64  # how long a chunk stays open for a call's result
# Of the budget. A fold keeps more as recent events, even beside a host's long instructions, so none has left by then.
_AHEAD_SHARE = 1 / 16
# Tokens. A call's instructions would cost more than fewer sources, so it takes the least only when a fold is near.
_WORTH_A_CALL, _LEAST_AHEAD = 2400, 400
_NEAR_FOLD = 1.5  # the free room that is left then, in turns of the largest size among those that wait

PARENT = {"chunk": "hourly", "hourly": "daily", "daily": "session"}


def split(events: Iterable[Event], seams: Sequence[int], zone: tzinfo) -> Iterator[tuple[list[Event], bool]]:
    """Cut a session's events into runs, and say of each whether it is closed. Only the last is not."""
    run: list[Event] = []
    waiting: OpenCalls[Event] = OpenCalls()
    chars = hour = overdue = 0
    ahead = sorted(seams, reverse=True)
    for event in events:
        while ahead and ahead[-1] < event.position:
            overdue = overdue or len(run[:1])
            ahead.pop()
        is_full = chars >= (_TURN_CHARS if event.role == "user" else CHUNK_CHARS) or len(run) >= CHUNK_EVENTS
        event_hour = hour_start(event.micros, zone)
        if run and (overdue or is_full or event_hour != hour):
            answers = any(map(waiting.awaits, event.parsed.results))
            joins_turn = (
                event.role == "assistant" and (run[-1].calls or run[-1].parsed.only_reasons) and event_hour == hour
            )
            if (answers or joins_turn) and overdue < _WAIT_EVENTS and abs(event.micros - hour) < 3 * HOUR:
                overdue += 1
            else:
                yield run, True
                run, waiting, chars, overdue = [], OpenCalls(), 0, 0
        if not run:
            hour = event_hour
        run.append(event)
        chars += len(event.message_json)
        for call in event.calls:
            waiting.open(call, event)
        for result in event.parsed.results:
            waiting.answer(result)
    if run:
        yield run, bool(ahead) and not any(waiting.values())


class Fill(NamedTuple):
    """Of the last context that a session was served."""

    tokens: int
    budget: int


def ahead_of_fold(run: list[Event], fill: Fill) -> list[Event]:
    """The finished steps of an open run, once the next fold could take some of them out of the context."""
    groups, ahead = group_calls(run), fill.budget * _AHEAD_SHARE
    is_fold_near = fill.budget - fill.tokens < _NEAR_FOLD * max(ahead, *_turn_sizes(run))
    finished = len(groups)
    while finished and _goes_on(groups[finished - 1]):
        finished -= 1
    if finished < len(groups):
        end = groups[max(index for index in boundaries(groups) if index <= finished)].first
        run = [event for event in run if event.position < end]
    least = max(ahead, _LEAST_AHEAD if is_fold_near else _WORTH_A_CALL)
    return run if sum(event.tokens for event in run) >= least else []


def _turn_sizes(run: Sequence[Event]) -> list[int]:
    """The tokens of each reply with all that followed it, which is what one context adds to the last."""
    sizes = [0]
    for before, event in itertools.pairwise([run[0], *run]):
        if event.role == "assistant" and before.role != "assistant":
            sizes.append(0)
        sizes[-1] += event.tokens
    return sizes


def _goes_on(group: Group) -> bool:
    last = group.events[-1]
    return last.role == "user" or last.parsed.only_reasons or any(pair.answer is None for pair in group.pairs)


def is_idle(run: Sequence[Event], written: int, now: int) -> bool:
    """Whether the last, open run has waited long enough for more."""
    # Old events that arrive now, as in an import, need not wait for company.
    quiet = now - min(written, max(event.micros for event in run) + HOUR)
    return quiet >= (HOUR if run[-1].calls else IDLE)


def period_of(tier: str, micros: int, zone: tzinfo) -> tuple[int, int]:
    """The start and end of the period of `tier` that holds an instant. A session has no end to wait for."""
    if tier == "hourly":
        start = hour_start(micros, zone)
        return start, start + HOUR
    if tier == "daily":
        return day_start(micros, zone), day_start(micros, zone, days_later=1)
    return 0, 0
