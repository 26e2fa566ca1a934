"""Pairing tool calls with their results, and grouping the events that must stay together."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from memstore.model.messages import Call, Result
from memstore.model.records import Event

T = TypeVar("T")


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
    # The groups, this among them, that share something which a provider runs itself. Each is refused without the rest.
    linked: list["Group"] = field(default_factory=list, repr=False, compare=False)
    lost_link: bool = False  # it refers to such a thing in an event that has left
    is_late: bool = False  # something else was logged between a call and its result

    @property
    def first(self) -> int:
        return self.events[0].position

    @property
    def every_event(self) -> list[Event]:
        """With those that hold its results."""
        answers = [pair.answer for pair in self.pairs if pair.answer]
        return [*{event.position: event for event in [*self.events, *answers]}.values()]

    def continues_with(self, event: Event) -> bool:
        if event.parsed.is_signed:  # Claude's thinking opens a reply
            return False
        if self.pairs or self.events[-1].parsed.only_reasons:
            return True
        # An item that keeps its server's id needs the reasoning that came before it.
        has_id = "id" in (event.parsed.original or ()) and not event.parsed.only_reasons
        return self.events[0].parsed.only_reasons and bool(event.calls or has_id)


class OpenCalls(dict[str, list[T]]):
    """What is known of each call that has no result yet, by its id. An id stays once its calls are answered."""

    def open(self, call: Call, known: T) -> None:
        self.setdefault(call.id, []).append(known)

    def awaits(self, result: Result) -> bool:
        return any(map(self.get, result.call_ids))

    def answer(self, result: Result) -> T | None:
        """Close the latest open call with the result's id."""
        calls = next(filter(None, map(self.get, result.call_ids)), None)
        return calls.pop() if calls else None


def group_calls(events: Iterable[Event]) -> list[Group]:
    """Group events in log order.

    A result answers the latest open call with its id, and several in one message answer in order. One that comes
    before its call stays an orphan, and also answers that call unless another result does.
    """
    groups: list[Group] = []
    waiting: OpenCalls[tuple[Group, Pair]] = OpenCalls()
    early: dict[str, tuple[Event, Result]] = {}
    opened: dict[str, Group] = {}
    turn: Group | None = None
    for number, event in enumerate(events, 1):
        is_after_gap = event.number != number
        if event.role == "assistant":
            if turn is None or not turn.continues_with(event):
                turn = Group([], event.position)
                groups.append(turn)
            turn.events.append(event)
            turn.last = event.position
            for call in event.calls:
                pair = Pair(event, call, *early.pop(call.id, (None, None)))
                turn.pairs.append(pair)
                waiting.open(call, (turn, pair))
            _link(turn, event.parsed.needs, opened, is_after_gap)
            opened |= dict.fromkeys(event.parsed.opens, turn)
            continue
        turn, orphans = None, list[Result]()
        for result in reversed(event.results):
            if answered := waiting.answer(result):
                group, pair = answered
                pair.answer, pair.result, group.last = event, result, event.position
                group.is_late |= group is not groups[-1]
                if result.is_running:
                    opened[result.id] = group
            else:
                orphans.insert(0, result)
                if result.id not in waiting:  # else it repeats an answer
                    early[result.id] = (event, result)
        if orphans or event.role != "tool":
            groups.append(Group([event], event.position, orphans=orphans))
            _link(groups[-1], [result.id for result in orphans if result.id in opened], opened, is_after_gap)
    return groups


def _link(group: Group, needs: Iterable[str], opened: dict[str, Group], is_after_gap: bool) -> None:
    for opener in map(opened.get, needs):
        if opener is None:
            group.lost_link |= is_after_gap
        elif opener is not group:
            opener.linked = opener.linked or [opener]
            if group.linked is not opener.linked:
                joining = group.linked or [group]
                opener.linked += joining
                for member in joining:
                    member.linked = opener.linked


def boundaries(groups: list[Group]) -> list[int]:
    """The indexes of the groups before which a cut parts no call from its result, and no linked groups."""
    found, reach = [], groups[0].first - 1 if groups else 0
    for index, group in enumerate(groups):
        if reach < group.first:
            found.append(index)
        reach = max(reach, group.last, group.linked[-1].last if group.linked else 0)
    return found
