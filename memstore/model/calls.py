"""Pairing tool calls with their results, and grouping the events that must stay together."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from memstore.model.messages import Call, Result
from memstore.model.records import Event


@dataclass
class Pair:
    caller: Event
    call: Call
    answer: Event | None = None
    result: Result | None = None


@dataclass
class Group:
    """An assistant turn with its reasoning, calls and results, or any other single event."""

    events: list[Event]
    last: int  # the position of its last event or result
    pairs: list[Pair] = field(default_factory=list)
    orphans: list[Result] = field(default_factory=list)  # results with no call before them

    @property
    def first(self) -> int:
        return self.events[0].position

    def continues_with(self, event: Event) -> bool:
        if self.pairs or self.events[-1].parsed.only_reasons:
            return True
        return bool(event.calls and self.events[0].parsed.only_reasons)


def group_calls(events: Iterable[Event]) -> list[Group]:
    """Group events in log order.

    A result answers the latest open call with its id. One that comes before its call stays an
    orphan, and also answers that call unless another result does.
    """
    groups: list[Group] = []
    waiting: dict[str, list[tuple[Group, Pair]]] = {}
    early: dict[str, tuple[Event, Result]] = {}
    turn: Group | None = None
    for event in events:
        if event.role == "assistant":
            if turn is None or not turn.continues_with(event):
                turn = Group([], event.position)
                groups.append(turn)
            turn.events.append(event)
            turn.last = event.position
            for call in event.calls:
                pair = Pair(event, call, *early.pop(call.id, (None, None)))
                turn.pairs.append(pair)
                waiting.setdefault(call.id, []).append((turn, pair))
            continue
        turn, orphans = None, []
        for result in event.results:
            if waiting.get(result.id):
                group, pair = waiting[result.id].pop()
                pair.answer, pair.result, group.last = event, result, event.position
            else:
                orphans.append(result)
                if result.id not in waiting:  # else it repeats an answer
                    early[result.id] = (event, result)
        if orphans or event.role != "tool":
            groups.append(Group([event], event.position, orphans=orphans))
    return groups


def boundaries(groups: list[Group]) -> list[int]:
    """The indexes of the groups before which a cut parts no call from its result."""
    found, reach = [], 0
    for index, group in enumerate(groups):
        if reach < group.first:
            found.append(index)
        reach = max(reach, group.last)
    return found
