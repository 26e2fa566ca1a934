"""Finding which of a session's messages a caller's list still holds. It compares identities, and reads no words.

Where messages repeat, a list has several readings. The one that takes the fewest changes wins, and of equals the one
that remembers least.
"""

import bisect
import difflib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from memstore.fitting.timeline import Node, Timeline, slot_of, starting_at
from memstore.model.identity import Identity

# What a list may leave out and still have remembered: its start, also what it trims further on, or nothing.
Remembers = Literal["start", "trimmed", "nothing"]
Pairs = dict[int, Node]  # by index in the list, in the order of both

THREAD_END = "|"  # in a framework's id for a message, after the name of its thread

_MOST_STARTS = 8  # places tried for a message that the session holds many times
_SURE_RUN = 3  # messages in a row, which a list of only what is new does not repeat by chance


class Listed(NamedTuple):
    """A message of the caller's list."""

    identity: Identity
    caller_id: str | None = None


class Reading(NamedTuple):
    pairs: Pairs
    start: int  # the slot from which the list is compared. What lies before it has been dropped.


class Matcher:
    """`forgotten` gives the positions at which messages with a digest were forgotten."""

    def __init__(
        self,
        timeline: Timeline,
        listed: Sequence[Listed],
        remembers: Remembers,
        forgotten: Callable[[bytes], list[int]],
    ) -> None:
        self._timeline, self._listed, self._remembers, self._forgotten = timeline, listed, remembers, forgotten
        self.branch, self.slotted = timeline.branch, timeline.slotted
        # A framework may keep several threads in one session, and a list says nothing of the others.
        if thread := _thread_of(listed[0].caller_id if listed else None):
            self.slotted = [node for node in self.slotted if _thread_of(node.caller_id) in ("", thread)]
            self.branch = [node for node in self.slotted if node.is_current]

    def match(self, is_anchored: bool) -> Reading:
        """`is_anchored` says that a message before these ones stayed, so that the list did not drop its start."""
        if self._remembers == "nothing":
            return self._from(0)
        if self._listed and (known := self.known_by_id(0)):
            return self._from(known.slot)
        reading = self._from(self._timeline.list_start)
        if is_anchored:
            return reading
        if not self._has_only_grown(reading):
            others = [*self._other_starts(reading.start)]
            reading = min([*others, reading] if self._remembers == "trimmed" else [reading, *others], key=self._changes)
        return reading._replace(pairs={}) if self._is_only_new(reading) else reading

    def known_by_id(self, at: int) -> Node | None:
        return self._timeline.by_caller_id.get(self._listed[at].caller_id or "")

    def _has_only_grown(self, reading: Reading) -> bool:
        size = len(starting_at(self.branch, reading.start))
        return len(reading.pairs) == size > 0 and reading.pairs.get(size - 1) is self.branch[-1] and 0 in reading.pairs

    def _holds(self, at: int, node: Node) -> bool:
        """Whether a message of the list is this one, or what trimming has left of it."""
        one, logged = self._listed[at].identity, node.identity
        if one.digest == logged.digest:
            # Reasoning and the like may be a stranger's, where a list has no memory but its own.
            is_own = self._remembers != "nothing" or one.extras == logged.extras
            return node.is_barred or (is_own and one.speaker == logged.speaker)
        if self._remembers == "trimmed" and at + 1 < len(self._listed) and one.is_shortened(logged):
            return True
        return self._remembers != "nothing" and one.is_cleared(logged)

    def _from(self, start: int) -> Reading:
        """The list as an edit of the session from a slot on."""
        branch = starting_at(self.branch, start)
        same = self._run(branch)
        at, after = len(same), next((node.slot + 1 for node in reversed(same.values())), start)
        reading, rest = Reading(same | self._diff(at, after), start), starting_at(branch, after)
        if not rest:
            return reading
        places = zip(range(at, len(self._listed)), rest, strict=False)
        in_place = Reading(same | {index: node for index, node in places if self._holds(index, node)}, start)
        return min(reading, in_place, key=self._changes)

    def _run(self, nodes: Sequence[Node], at: int = 0) -> Pairs:
        """The list from an index on, for as long as it agrees with the nodes."""
        pairs, listed, may_drop_reasoning = dict[int, Node](), self._listed, self._remembers != "nothing"
        for node in nodes:
            if at == len(listed):
                break
            if listed[at].identity == node.identity or self._holds(at, node):
                pairs[at], at = node, at + 1
            elif not (may_drop_reasoning and node.identity.only_reasons):
                break
        return pairs

    def _diff(self, at: int, start: int) -> Pairs:
        """The list from an index on, against all that was ever in the slots from `start` on."""
        rest, nodes = [one.identity for one in self._listed[at:]], starting_at(self.slotted, start)
        distinct = {one.digest: one for one in rest}.values()
        if gaps := [(slot, one) for one in distinct for slot in self._forgotten(one.digest) if slot >= start]:
            nodes = sorted([*nodes, *(Node(slot, slot, one, None, False, True) for slot, one in gaps)], key=slot_of)
        if not (rest and nodes):
            return {}
        logged = [node.identity.digest for node in nodes]
        given, known = [one.digest for one in rest], set(logged)
        by_calls = {(*node.identity.call_ids, node.identity.role): node for node in nodes if node.is_current}
        for index, one in enumerate(rest):
            original = None if one.digest in known else by_calls.get((*one.call_ids, one.role))
            if original and self._holds(at + index, original):
                given[index] = original.identity.digest
        pairs, last = dict[int, Node](), start - 1
        for block in difflib.SequenceMatcher(None, logged, given).get_matching_blocks():
            for index, node in enumerate(nodes[block.a : block.a + block.size], at + block.b):
                if node.slot > last and self._holds(index, node):
                    pairs[index], last = node, node.slot
        return pairs

    def _other_starts(self, start: int) -> Iterator[Reading]:
        """The readings in which the list does not start where the last one did."""
        listed, branch = self._listed, self.branch
        opening = self._run(starting_at(branch, start))
        same = len(opening)
        is_declared = self._remembers == "trimmed"
        # A list that opens as the last one did has kept its start. Only a window may open with a prompt that recurs.
        if not (listed and branch) or (same > bool(start) and not is_declared):
            return
        for window in self._windows():
            at, first = next(iter(window.items()))
            if is_declared or not same or (at == 0 and len(window) > same):
                kept = {index: node for index, node in opening.items() if index < at and node.slot < first.slot}
                yield Reading(kept | window, min(start, first.slot))
        if start and len(listed) > 1 and self._forgotten(listed[0].identity.digest):
            yield self._from(0)
        for at, one in enumerate(listed[:2]):  # its first message may be edited
            copies = self._timeline.by_digest.get(one.identity.digest, [])
            for node in {*copies[:1], *copies[-_MOST_STARTS:]}:
                index = bisect.bisect_left(branch, node.slot, key=slot_of)
                run = len(self._run(branch[index : index + 2 * len(listed)], at))
                if node.slot > start:
                    is_sure = at == 0 and (not same or (is_declared and run > same))
                else:
                    is_opening = index == at == 0 and len(listed) > 1
                    is_known_turn = run > 1 and len(copies) == 1 and one.identity.role == "user"
                    is_sure = node.slot < start and (is_opening or is_known_turn or run >= _SURE_RUN)
                if is_sure and run:
                    yield self._from(branch[index - at].slot if index > at else 0)

    def _windows(self) -> Iterator[Pairs]:
        """The stretches of the list that are the end of the branch."""
        ends = (at for at in reversed(range(len(self._listed))) if self._holds(at, self.branch[-1]))
        for at in itertools.islice(ends, _MOST_STARTS):
            pairs = []
            for node in reversed(self.branch):
                if at >= 0 and self._holds(at, node):
                    pairs.append((at, node))
                    at -= 1
                elif at < 0 or not node.identity.only_reasons:
                    break
            yield dict(reversed(pairs))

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
        new = (one.identity.role == "assistant" for one in self._listed[last_at + 1 :])
        replies = sum(is_reply for is_reply, _ in itertools.groupby(new))
        return opening + (last_at - first_at + 1 - len(pairs)) + retracted + 2 * max(0, replies - 1)

    def _is_only_new(self, reading: Reading) -> bool:
        """Whether the list holds only what is new, though that repeats something."""
        pairs, start = reading
        if not pairs:
            return True
        listed, ((at, node), *others) = self._listed, pairs.items()
        reaches_end = not self.branch or self.branch[-1].slot <= next(reversed(pairs.values())).slot
        if any(one.is_barred for one in pairs.values()):
            return False
        # A framework gives new ids to what is new, but also to a whole history that its caller sends again.
        if all(one.caller_id and not self.known_by_id(index) for index, one in enumerate(listed)):
            is_as_long = next(reversed(pairs)) + 1 >= len(starting_at(self.branch, start))
            is_sent_again = (reaches_end and (is_as_long or len(pairs) > 2)) or len(pairs) == len(listed)
            return not (is_sent_again and any(one.identity.role == "assistant" for one in listed))
        if others:
            return False
        is_opening = not self._timeline.list_start and (not self.branch or node.slot <= self.branch[0].slot)
        if len(listed) == 1:
            return not (reaches_end or is_opening)
        is_window = bool(start) or len(self.branch) > len(listed)
        if at == len(listed) - 1:  # the last prompt again, after a reply that the session lacks
            return is_window and reaches_end and listed[at - 1].identity.role == "assistant"
        return self._remembers == "trimmed" and is_window and not (reaches_end or is_opening)


def _thread_of(caller_id: str | None) -> str:
    return (caller_id or "").rpartition(THREAD_END)[0]
