"""A session's messages by their identities, in the order of its contexts.

A message that must move behind an inserted one is read in the slot of a short event that is logged for it, so its text
keeps one copy. Its old slot cannot serve the inserted one, since its ref would then name both.
"""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from memstore.model.identity import Identity, identify
from memstore.model.messages import is_instruction
from memstore.model.records import Event
from memstore.model.refs import EventRange
from memstore.model.retractions import Change
from memstore.recording.detours import DETOUR
from memstore.storage.reader import Reader
from memstore.storage.series import Series
from memstore.storage.writer import Writer

# Keys in an event's meta.
CALLER_ID = "memstore_id"  # what the caller's framework calls the message
IS_REPLY = "memstore_reply"  # the framework's model wrote it, so it is no example
IS_SUMMARY = "memstore_summary"  # it took the place of messages that the caller trimmed, and that memory keeps

THREAD_END = "|"  # in a framework's id for a message, after the name of its thread

position_of, slot_of = attrgetter("position"), attrgetter("slot")


@dataclass(eq=False, slots=True)
class Node:
    position: int
    slot: int  # its own position, unless it is a stand-in
    number: int
    identity: Identity
    thread: str
    is_reply: bool
    is_said: bool  # no reasoning and no lookup of the proxy's, which a list may lack though its caller changed nothing
    is_current: bool = True
    is_barred: bool = False  # the operator retracted it, so no list brings it back


class Timeline:
    def __init__(self, session: str, since: int = 0) -> None:
        self.since = self.upto = since  # it has only the events after `since`
        self.list_start = since  # the slot at which the caller's last list began, or 0 if it held all
        self.slotted: list[Node] = []  # the messages by slot, also those that a list has taken back
        self.branch: list[Node] = []  # those of them that are current
        self.summaries: list[Node] = []  # which a list may hold anywhere
        self.observations: list[Node] = []  # plain text, which no list holds
        self.copies: dict[object, list[Node]] = defaultdict(list)  # by digest, caller's id, and role with call ids
        self._session, self._starts = session, functools.cache(lambda owner: Series("list start", owner))
        self._logged: list[Node] = []  # all of these by position
        self._messages: list[Node] = []  # those of them that have had a slot

    def estimate_bytes(self) -> int:
        return 800 * len(self._logged)

    def advance(self, records: Iterable[Event | Change], listed: Sequence[Identity]) -> None:
        """Take the session's records after `upto`. A first reading shares the identities of the caller's list."""
        has_changes, shared = False, {} if self._logged else {one: one for one in listed}
        for record in records:
            if isinstance(record, Change):
                self._apply(record)
                has_changes = True
            else:
                self._add(record, shared)
            self.upto = record.position
        if has_changes:
            # The slot that a message has moved out of is closed, since an edit there would retract that message.
            closed = {node.position for node in self._messages if node.slot != node.position}
            self.slotted = sorted((node for node in self._messages if node.slot not in closed), key=slot_of)
            self.branch = [node for node in self.slotted if node.is_current]

    def read_start(self, reader: Reader) -> None:
        """A fork goes on from its parent's list, until it has had its own."""
        for session, upto in reader.stretches(self._session):  # the oldest first
            if (negated := self._starts(session).last(reader)) is not None:
                self.list_start = max(self.since, -negated if -negated <= upto else 0)

    def write_start(self, writer: Writer, slot: int) -> None:
        self._starts(self._session).append(writer, -slot)

    def _add(self, event: Event, shared: dict[Identity, Identity]) -> None:
        message, meta = event.message, event.meta or {}
        if isinstance(message, dict) and is_instruction(message):
            return
        identity = identify(message if isinstance(message, dict) else {"role": "observation"})
        identity, caller_id = shared.get(identity, identity), str(meta.get(CALLER_ID, ""))
        traits = thread_of(caller_id), IS_REPLY in meta, not identity.only_reasons
        node = Node(event.position, event.position, event.number, identity, *traits)
        for lookup in self._logged[-meta[DETOUR]["events"] :] if DETOUR in meta else ():
            lookup.is_said &= lookup.number <= node.number - meta[DETOUR]["events"]  # one may have been forgotten
        self._logged.append(node)
        if not isinstance(message, dict):
            self.observations.append(node)
            return
        for nodes in [self.summaries] if meta.get(IS_SUMMARY) else [self._messages, self.slotted, self.branch]:
            nodes.append(node)
        for key in filter(None, (identity.digest, caller_id, identity.call_ids and (identity.role, identity.call_ids))):
            self.copies[key].append(node)

    def _apply(self, change: Change) -> None:
        for node in self._logged_within(*change.events):
            node.is_barred = change.is_out and (change.is_operators or node.is_barred)
            node.is_current = not change.is_out
        for node in self._logged_within(change.stand_in, change.stand_in) if change.stand_in else ():
            node.slot = change.events.first

    def _logged_within(self, first: int, last: int) -> list[Node]:
        start, end = (bisect.bisect_right(self._logged, at, key=position_of) for at in (first - 1, last))
        return self._logged[start:end]


def thread_of(caller_id: str) -> str:
    return caller_id.rpartition(THREAD_END)[0]


def starting_at(nodes: list[Node], slot: int) -> list[Node]:
    """The end of a list that is in the order of its slots."""
    return nodes[bisect.bisect_left(nodes, slot, key=slot_of) :]


def ranges_of(nodes: Iterable[Node]) -> list[EventRange]:
    """The fewest ranges that hold these nodes, and no other event."""
    numbered = enumerate(sorted(nodes, key=position_of))
    runs = ([*run] for _, run in itertools.groupby(numbered, lambda one: one[1].number - one[0]))
    return [EventRange(run[0][1].position, run[-1][1].position) for run in runs]
