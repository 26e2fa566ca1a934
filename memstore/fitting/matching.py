"""Which of a session's messages a list still holds. Of several readings, the most pairs with the fewest breaks wins."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from memstore.fitting.listing import Listing
from memstore.fitting.timeline import Node, Timeline, slot_of, starting_at, thread_of
from memstore.storage.reader import END

# What a list may leave out and still have remembered: its start, also what it trims further on, or nothing.
Remembers = Literal["start", "trimmed", "nothing"]
Pairs = dict[int, Node]  # by index in the list, in the order of both
# A list has had the message right after, or right before, others that it had trimmed.
Edge = Literal["opens", "closes"]

_PAIR, _LATE_PAIR = 8, 2  # each call adds a turn, so a pair in the list's last one may well be chance
_BREAK, _EARLIER_START, _MOVED_START = 5, 4, 1  # a break is a stretch that is edited, inserted, removed or rewound
_NEAR = 3  # of a message's many copies, so many are tried on each side of a likely place


class _Chain(NamedTuple):
    """The best reading of the list from one pair on."""

    loss: int  # the costs, less the pairs' worth
    slot: int
    at: int
    node: Node
    rest: "_Chain | None"


class Stored(NamedTuple):
    """What the store knows of a session beside its records."""

    forgotten: Callable[[bytes], list[int]]  # the slots in which messages with a digest were forgotten
    was_at: Callable[[Edge, Node], bool]


class Matcher:
    """Finds the `held` pairs. `start` is the slot where the last list began, and this one too if `keeps_start`."""

    def __init__(self, timeline: Timeline, listing: Listing, remembers: Remembers, stored: Stored) -> None:
        self._timeline, self._listed, self._remembers, self._stored = timeline, listing.listed, remembers, stored
        self._branch, self._slotted, self._last_turn = timeline.branch, timeline.slotted, listing.last_turn()
        if thread := thread_of(listing.ids.get(0, "")):  # a list says nothing of a framework's other threads
            self._slotted = [node for node in self._slotted if node.thread in ("", thread)]
            self._branch = [node for node in self._slotted if node.is_current]
        self.known = {at: timeline.copies[one][0] for at, one in listing.ids.items() if one in timeline.copies}
        summaries = {node.identity for node in timeline.summaries if node.is_current}
        self._summarised = len([*itertools.takewhile(summaries.__contains__, self._listed)])  # so many open the list
        self.start = 0 if remembers == "nothing" else self.known[0].slot if 0 in self.known else timeline.list_start
        last_list = starting_at(self._branch, self.start)
        opening = self._run(self._summarised, last_list)
        # A list that opens as the last one did has kept its start. Only a window may open with a prompt that recurs.
        opens_alike = bool(self._summarised or opening.keys() - {0}) if self.start else 0 in opening
        self.keeps_start = remembers == "nothing" or 0 in self.known or (opens_alike and remembers == "start")
        is_anchored = self.keeps_start and bool(opening or not self._summarised)  # a summary may have come back
        if is_anchored or (last_list and len(opening) == len(last_list)) or (opening := self._moved_window()):
            self.held = opening | self._best(opening, is_anchored=True)
        else:
            self.held = self._best({}, is_anchored=False)
        if not self.known and len(listing.ids) == len(self._listed) and not self._is_sent_again():
            self.held, self.keeps_start = {}, False
        elif not self.held and self._answers(last_list):
            self.keeps_start = True

    def _moved_window(self) -> Pairs:
        """A window that has only moved on needs no search, if its first message has one place."""
        places = self._timeline.copies.get(self._listed[0].digest, []) if self._listed else []
        rest = starting_at(self._branch, places[0].slot) if len(places) == 1 else []
        return window if rest[1:] and len(window := self._run(0, rest)) == len(rest) else {}

    def _answers(self, last_list: list[Node]) -> bool:
        """Whether the last list had no reply, and this one has as many messages before its first."""
        roles = [node.identity.role for node in last_list] + ["assistant"]
        return roles.count("assistant") == 1 and roles == [one.role for one in self._listed[: len(roles)]]

    @functools.cached_property
    def _said(self) -> list[int]:
        return [node.slot for node in self._branch if node.is_said]

    def _taken_out(self, digest: bytes) -> list[int]:
        """The slots in which the operator has retracted or forgotten such a message."""
        retracted = (node.slot for node in self._timeline.copies.get(digest, ()) if node.is_barred)
        return sorted({*retracted, *self._stored.forgotten(digest)})

    def _is_same(self, at: int, node: Node) -> bool:
        """Reasoning and the like may be a stranger's, where a list has no memory but its own."""
        one, logged = self._listed[at], node.identity
        is_own = self._remembers != "nothing" or one.extras == logged.extras
        return is_own and (one.digest, one.speaker) == (logged.digest, logged.speaker)

    def _holds(self, at: int, node: Node) -> bool:
        """Whether a message of the list is this one, or what trimming has left of it."""
        one, may_be_shortened = self._listed[at], self._remembers == "trimmed" and at + 1 < len(self._listed)
        is_cleared = self._remembers != "nothing" and one.is_cleared(node.identity)
        return self._is_same(at, node) or is_cleared or (may_be_shortened and one.is_shortened(node.identity))

    def _run(self, at: int, nodes: list[Node]) -> Pairs:
        """The list from an index on, for as long as it agrees with the nodes."""
        pairs, listed = Pairs(), self._listed
        for node in nodes:
            if at < len(listed) and (listed[at] == node.identity or self._holds(at, node)):
                pairs[at], at = node, at + 1
            elif node.is_said or self._remembers == "nothing":
                break
        return pairs

    def _best(self, opening: Pairs, is_anchored: bool) -> Pairs:
        """The pairs after those of an opening. A list that is not anchored may start anywhere."""
        first = self._summarised + len(opening)
        start = next((node.slot + 1 for node in reversed(opening.values())), self.start)
        if not (chains := [*self._chains(first, start if is_anchored else 0)]):
            return {}
        passed, is_declared = bisect.bisect_left(self._said, start), self._remembers == "trimmed"

        def loss(chain: _Chain) -> int:
            added, before = chain.at - first, bisect.bisect_left(self._said, chain.slot)
            moving = _BREAK if is_anchored else _EARLIER_START if 0 < before < passed else _MOVED_START
            total = chain.loss + (_BREAK + moving * (before < passed) if added else moving * (before != passed))
            # A list of only what is new repeats a little by chance, so these readings must show more than they cost.
            is_window = before > passed and not added and (is_declared or len(self._listed) == 1)
            opens_in_a_turn = self._listed[0].role == "assistant" and 0 < added < before
            is_doubtful = not is_anchored and (before < passed or is_window or opens_in_a_turn)
            return END if is_doubtful and total >= 0 else total

        # Of equals, the one that remembers least wins, unless trimming is declared.
        best = min(chains, key=lambda chain: (loss(chain), -chain.slot if is_declared else chain.slot))
        loss_of_none = _BREAK * (passed < len(self._said)) if is_anchored else END
        pairs, chain = Pairs(), best if loss(best) < loss_of_none else None
        while chain:
            pairs[chain.at], chain = chain.node, chain.rest
        return pairs

    def _chains(self, first: int, start: int) -> Iterator[_Chain]:
        """One for each pair that can be made from an index and a slot on, found from the list's end."""
        listed, placed = self._listed, {node for node in starting_at(self._slotted, start) if not node.is_barred}
        copies = functools.cache(
            lambda key: sorted(placed.intersection(self._timeline.copies.get(key, ())), key=slot_of)
        )
        unbeaten: list[_Chain] = []  # in the order of both their slots and their losses
        row: list[_Chain] = []
        for at in reversed(range(first, len(listed))):
            nodes = copies(listed[at].digest) or copies((listed[at].role, listed[at].call_ids))
            if row and not nodes and self._taken_out(listed[at].digest):  # which makes no break
                continue
            following, row = {bisect.bisect_left(self._said, one.slot): one for one in row}, []
            places = [bisect.bisect(nodes, one, key=slot_of) for one in (self.start, END, *map(slot_of, unbeaten[:1]))]
            for node in {
                node for to in places for node in nodes[max(0, to - _NEAR) : to + _NEAR] if self._holds(at, node)
            }:
                passed, later = bisect.bisect(self._said, node.slot), bisect.bisect(unbeaten, node.slot, key=slot_of)
                ways: list[tuple[int, _Chain | None]] = [(_BREAK * (passed < len(self._said)), None)]
                ways += [(one.loss, one) for one in [following.get(passed)] if one and one.slot > node.slot]
                ways += [(one.loss + _BREAK, one) for one in unbeaten[later : later + 1]]
                loss, rest = min(ways, key=lambda way: way[0])
                row.append(_Chain(loss - (_PAIR if at < self._last_turn else _LATE_PAIR), node.slot, at, node, rest))
            row.sort(key=lambda chain: (-chain.loss, chain.slot, chain.node.position))
            for chain in row:
                end = bisect.bisect_left(unbeaten, chain.slot, key=slot_of)
                if all(one.loss >= chain.loss for one in unbeaten[end : end + 1]):
                    unbeaten[bisect.bisect_left(unbeaten, (chain.loss,), hi=end) : end] = [chain]
            yield from row

    def _is_sent_again(self) -> bool:
        """A framework gives new ids to what is new, but also to a whole history that its caller sends again."""
        is_repeat = len(self.held) == len(self._listed) and any(one.role == "assistant" for one in self._listed)
        copies = [len(self._timeline.copies[one.identity.digest]) for one in self.held.values() if one.is_reply]
        return is_repeat or (bool(copies) and (0 in self.held or len(self.held) > 2 or 1 in copies))
