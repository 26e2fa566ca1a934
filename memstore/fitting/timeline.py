"""A session's messages by their identities, in the order of its contexts."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from memstore.model.identity import Identity, identify
from memstore.model.messages import is_instruction
from memstore.model.records import Event
from memstore.model.refs import EventRange
from memstore.model.retractions import Change

# Keys in an event's meta.
CALLER_ID = "memstore_id"  # what the caller's framework calls the message
LIST_START = "memstore_list_start"  # from now on the caller's list starts so many logged messages before this one
IS_SUMMARY = "memstore_summary"  # it took the place of messages that the caller trimmed, and that memory keeps

position_of, slot_of = attrgetter("position"), attrgetter("slot")


@dataclass(eq=False, slots=True)
class Node:
    position: int
    slot: int  # its own position, unless it is a stand-in
    identity: Identity
    caller_id: str | None = None
    is_current: bool = True
    is_barred: bool = False  # the operator retracted or forgot it, so no list brings it back


class Timeline:
    def __init__(self, since: int = 0) -> None:
        self.since = self.upto = since  # it has only the events after `since`
        self.list_start = since  # the slot at which the caller's last list began, or 0 if it held all
        self.slotted: list[Node] = []  # the messages by slot, retracted ones too
        self.branch: list[Node] = []  # those of them that are current
        self.summaries: list[Node] = []  # which a list may hold anywhere
        self.observations: list[Node] = []  # plain text, which no list holds
        self.by_digest: dict[bytes, list[Node]] = defaultdict(list)
        self.by_caller_id: dict[str, Node] = {}
        self._logged: list[Node] = []  # all of these by position
        self._instructions: list[int] = []

    def advance(self, records: Iterable[Event | Change]) -> None:
        """Take the session's records after `upto`."""
        for record in records:
            if isinstance(record, Event):
                self._add(record)
            else:
                self._apply(record)
            self.upto = record.position

    def __len__(self) -> int:
        return len(self._logged)

    def count_from(self, position: int) -> int:
        """How many messages were logged at or after a position."""
        return len(self._logged) - bisect.bisect_left(self._logged, position, key=position_of)

    def ranges(self, nodes: list[Node]) -> list[EventRange]:
        """The fewest ranges that hold these nodes, and no other event."""
        ranges: list[EventRange] = []
        expected = None
        for node in sorted(nodes, key=position_of):
            at = bisect.bisect_left(self._logged, node.position, key=position_of)
            instructions = bisect.bisect_left(self._instructions, node.position)
            first = ranges.pop().first if (at, instructions) == expected else node.position
            ranges.append(EventRange(first, node.position))
            expected = at + 1, instructions
        return ranges

    def _add(self, event: Event) -> None:
        message, meta = event.message, event.meta or {}
        if isinstance(message, dict) and is_instruction(message):
            self._instructions.append(event.position)
            return
        is_message, caller_id = isinstance(message, dict), meta.get(CALLER_ID)
        identity = identify(message if is_message else {"role": "observation"})
        node = Node(event.position, event.position, identity, caller_id if isinstance(caller_id, str) else None)
        self._logged.append(node)
        if isinstance(back := meta.get(LIST_START), int):
            self.list_start = self._logged[-1 - back].position if 0 <= back < len(self._logged) - 1 else self.since
        if not is_message:
            self.observations.append(node)
        elif meta.get(IS_SUMMARY):
            self.summaries.append(node)
        else:
            self.slotted.append(node)
            self.branch.append(node)
            self.by_digest[identity.digest].append(node)
            if node.caller_id:
                self.by_caller_id.setdefault(node.caller_id, node)

    def _apply(self, change: Change) -> None:
        for node in self._logged_within(*change.events):
            node.is_barred = change.is_out and (change.is_operators or node.is_barred)
            if node.is_current == change.is_out:
                node.is_current = not change.is_out
                if change.is_out:
                    _remove(self.branch, node)
                elif node in self.by_digest.get(node.identity.digest, ()):
                    bisect.insort(self.branch, node, key=slot_of)
        for node in self._logged_within(change.stand_in, change.stand_in) if change.stand_in else ():
            holders = [nodes for nodes in (self.slotted, self.branch) if _remove(nodes, node)]
            node.slot = change.events.first
            for nodes in holders if node.slot > self.since else ():
                bisect.insort(nodes, node, key=slot_of)

    def _logged_within(self, first: int, last: int) -> list[Node]:
        start, end = (bisect.bisect_right(self._logged, at, key=position_of) for at in (first - 1, last))
        return self._logged[start:end]


def starting_at(nodes: list[Node], slot: int) -> list[Node]:
    """The end of a list that is in the order of its slots."""
    return nodes[bisect.bisect_left(nodes, slot, key=slot_of) :]


def _remove(nodes: list[Node], node: Node) -> bool:
    for at in range(bisect.bisect_left(nodes, node.slot, key=slot_of), bisect.bisect(nodes, node.slot, key=slot_of)):
        if nodes[at] is node:
            del nodes[at]
            return True
    return False
