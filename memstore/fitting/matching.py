"""Finding which of a session's messages a caller's list still holds. It compares identities, and reads no words.

Where messages repeat, a list has several readings. The one that takes the fewest changes wins, and of equals the one
that remembers least.
"""

import bisect
import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from memstore.fitting.listing import THREAD_END, Listing
from memstore.fitting.timeline import Node, Timeline, slot_of, starting_at

# What a list may leave out and still have remembered: its start, also what it trims further on, or nothing.
Remembers = Literal["start", "trimmed", "nothing"]
Pairs = dict[int, Node]  # by index in the list, in the order of both

_MOST_STARTS = 8  # places tried for a message that the session holds many times
_SURE_RUN = 3  # messages in a row, which a list of only what is new does not repeat by chance


class Reading(NamedTuple):
    pairs: Pairs
    start: int  # the slot from which the list is compared. What lies before it has been dropped.


class Matcher:
    def __init__(self, timeline: Timeline, listing: Listing, remembers: Remembers) -> None:
        self._timeline, self._listed, self._ids, self._remembers = timeline, listing.listed, listing.ids, remembers
        self.branch, self.slotted = timeline.branch, timeline.slotted
        # A framework may keep several threads in one session, and a list says nothing of the others.
        if thread := self._ids.get(0, "").rpartition(THREAD_END)[0]:
            self.slotted = [node for node in self.slotted if node.caller_id.rpartition(THREAD_END)[0] in ("", thread)]
            self.branch = [node for node in self.slotted if node.is_current]

    def best_reading(self) -> Reading:
        """For a list whose start is not known."""
        reading, is_declared = self.read_from(self._timeline.list_start), self._remembers == "trimmed"
        last_list = starting_at(self.branch, reading.start)
        if len(self._run(last_list)) < len(last_list):  # else it has only grown
            others = [*self._other_readings(reading.start)]
            reading = min([*others, reading] if is_declared else [reading, *others], key=self._changes)
        return reading._replace(pairs={}) if reading.pairs and self._is_only_new(reading) else reading

    def read_from(self, start: int, at: int = 0) -> Reading:
        """The list from an index on, as an edit of the session from a slot on."""
        branch = starting_at(self.branch, start)
        same = self._run(branch, at)
        at, after = at + len(same), next((node.slot + 1 for node in reversed(same.values())), start)
        readings = [Reading(same | self._diff(at, after), start)]
        places = zip(range(at, len(self._listed)), starting_at(branch, after), strict=False)
        if in_place := {index: node for index, node in places if self._holds(index, node)}:
            return min(*readings, Reading(same | in_place, start), key=self._changes)
        return readings[0]

    def known_by_id(self, at: int) -> Node | None:
        return self._timeline.by_caller_id.get(self._ids.get(at, ""))

    def is_same(self, at: int, node: Node) -> bool:
        """Reasoning and the like may be a stranger's, where a list has no memory but its own."""
        one, logged = self._listed[at], node.identity
        is_own = self._remembers != "nothing" or one.extras == logged.extras
        return is_own and (one.digest, one.speaker) == (logged.digest, logged.speaker)

    def _holds(self, at: int, node: Node) -> bool:
        """Whether a message of the list is this one, or what trimming has left of it."""
        one, may_be_shortened = self._listed[at], self._remembers == "trimmed" and at + 1 < len(self._listed)
        if self.is_same(at, node) or (may_be_shortened and one.is_shortened(node.identity)):
            return True
        return self._remembers != "nothing" and one.is_cleared(node.identity)

    def _run(self, nodes: Sequence[Node], at: int = 0, step: int = 1) -> Pairs:
        """The list from an index on, forwards or backwards, for as long as it agrees with the nodes."""
        pairs, listed, may_drop_reasoning = Pairs(), self._listed, self._remembers != "nothing"
        for node in nodes:
            if not 0 <= at < len(listed):
                break
            if listed[at] == node.identity or self._holds(at, node):
                pairs[at], at = node, at + step
            elif not (may_drop_reasoning and node.identity.only_reasons):
                break
        return pairs

    def _diff(self, at: int, start: int) -> Pairs:
        """The list from an index on, against all that a list ever had in the slots from `start` on."""
        nodes = [node for node in starting_at(self.slotted, start) if not node.is_barred]
        logged = [node.identity.digest for node in nodes]
        # What trimming has left of a call or a result is told by its ids.
        originals = {(one.call_ids, one.role): one for node in nodes if (one := node.identity).call_ids}
        known, rest = set(logged), self._listed[at:] if nodes else []
        given = [(one if one.digest in known else originals.get((one.call_ids, one.role), one)).digest for one in rest]
        pairs, last = Pairs(), start - 1
        for block in difflib.SequenceMatcher(None, logged, given).get_matching_blocks():
            for index, node in enumerate(nodes[block.a : block.a + block.size], at + block.b):
                if node.slot > last and self._holds(index, node):
                    pairs[index], last = node, node.slot
        return pairs

    def _other_readings(self, start: int) -> Iterator[Reading]:
        """Those in which the list does not start where the last one did."""
        listed, branch, is_declared = self._listed, self.branch, self._remembers == "trimmed"
        opening = self._run(starting_at(branch, start))
        # A list that opens as the last one did has kept its start. Only a window may open with a prompt that recurs.
        if len(opening) > bool(start) and not is_declared:
            return
        ends = (at for at in reversed(range(len(listed))) if self._holds(at, branch[-1]))
        for end in itertools.islice(ends, _MOST_STARTS):
            window = dict(reversed(self._run(branch[::-1], end, -1).items()))
            at, first = next(iter(window.items()))
            if is_declared or not opening or (at == 0 and len(window) > len(opening)):
                kept = {index: node for index, node in opening.items() if index < at and node.slot < first.slot}
                yield Reading(kept | window, min(start, first.slot))
        # The proxy's own lookups may stand between a prompt and its reply, and so break the window.
        prompts = self._timeline.by_digest.get(listed[0].digest, ()) if listed[0].role == "user" else ()
        if len(prompts) == 1 and len(listed) > 2 and prompts[0].is_current and prompts[0].slot > start:
            yield self.read_from(prompts[0].slot)
        for at, one in enumerate(listed[:2]):  # it may reach further back, and its first message may be edited
            copies = [node for node in self._timeline.by_digest.get(one.digest, ()) if node.slot < start]
            for node in dict.fromkeys([*copies[:1], *copies[-_MOST_STARTS:]]):
                index = bisect.bisect_left(branch, node.slot, key=slot_of)
                run = len(self._run(branch[index : index + 2 * len(listed)], at))
                is_opening, is_unique = index == at == 0 and len(listed) > 1, len(copies) == 1 and one.role == "user"
                if run >= (1 if is_opening else 2 if is_unique else _SURE_RUN):
                    yield self.read_from(branch[index - at].slot if index > at else 0)

    def _changes(self, reading: Reading) -> float:
        """How many messages a reading must take out or put in, beyond the one turn that each call adds."""
        pairs, branch = reading.pairs, starting_at(self.branch, reading.start)
        if not pairs:
            return float("inf")
        (first_at, first), last_at = next(iter(pairs.items())), next(reversed(pairs))
        dropped = bisect.bisect_left(branch, first.slot, key=slot_of)
        opening = 2 * first_at + 0.5 * bool(first_at) if first_at < dropped else first_at + dropped
        lost = starting_at(branch, pairs[last_at].slot if self._remembers == "trimmed" else first.slot)
        retracted = sum(not node.identity.only_reasons for node in set(lost).difference(pairs.values()))
        replies = count_replies(one.role for one in self._listed[last_at + 1 :])
        return opening + (last_at - first_at + 1 - len(pairs)) + retracted + 2 * max(0, replies - 1)

    def _is_only_new(self, reading: Reading) -> bool:
        """Whether the list holds only what is new, though that repeats something."""
        listed, pairs = self._listed, reading.pairs
        # A framework gives new ids to what is new, but also to a whole history that its caller sends again.
        if len(self._ids) == len(listed) and not any(map(self.known_by_id, self._ids)):
            is_repeat = len(pairs) == len(listed) and any(one.role == "assistant" for one in listed)
            copies = [len(self._timeline.by_digest[one.identity.digest]) for one in pairs.values() if one.is_reply]
            is_history = copies and (0 in pairs or len(pairs) >= _SURE_RUN or 1 in copies)
            return not (is_repeat or is_history)
        if len(pairs) > 1:
            return False
        ((at, node),) = pairs.items()
        reaches_end = not self.branch or self.branch[-1].slot <= node.slot
        is_opening = not self._timeline.list_start and (not self.branch or node.slot <= self.branch[0].slot)
        is_window = bool(reading.start) or len(self.branch) > len(listed)
        if 0 < at == len(listed) - 1:  # the last prompt again, after a reply that the session lacks
            return is_window and reaches_end and listed[0].role == listed[at - 1].role == "assistant"
        return (len(listed) == 1 or (is_window and self._remembers == "trimmed")) and not (reaches_end or is_opening)


def count_replies(roles: Iterator[str]) -> int:
    """A reply may be several items in a row."""
    return sum(role == "assistant" for role, _ in itertools.groupby(roles))
