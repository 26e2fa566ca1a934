"""The one rule: what a list holds is sent as it stands. Of what it has lost, only a dropped start is remembered."""

import bisect
from collections import defaultdict
from collections.abc import Callable

from memstore.fitting.listing import Listing
from memstore.fitting.matching import Matcher, Pairs, Reading, Remembers
from memstore.fitting.timeline import Node, Timeline, starting_at
from memstore.storage.reader import END


class Alignment:
    """What brings a session into step with a list. The numbers are indexes in the list.

    `forgotten` gives the slots in which messages with a digest were forgotten.
    """

    def __init__(
        self, timeline: Timeline, listing: Listing, remembers: Remembers, forgotten: Callable[[bytes], list[int]]
    ) -> None:
        self._timeline, self._listed, self._remembers, self._forgotten = timeline, listing.listed, remembers, forgotten
        self._matcher = Matcher(timeline, listing, remembers)
        replies = (at for at in reversed(range(len(self._listed))) if self._listed[at].role == "assistant")
        self._last_reply = next(replies, 0)
        self._lost_summaries = [node for node in timeline.summaries if node.is_current]
        (self.held, self._start), self._has_kept_start = self._read()
        self.barred: dict[int, int] = {}  # neither sent nor logged, each with the position that it had
        self._unclaimed: dict[bytes, list[int]] = {}  # such positions, of which each bars one message
        self.retract: list[Node] = []
        self.stand_ins: dict[int, int] = {}  # edits to log, each with its slot
        self.summaries: list[int] = []  # to log, in the place of what was trimmed
        self.moved: Pairs = {}  # those of the `new` that the log has already, and that only need a later slot
        self.new_from = next(reversed(self.held), -1) + 1  # from here on the list follows all that the session keeps
        unmatched = [at for at in range(len(self._listed)) if at not in self.held]
        aside = {at for at in unmatched if self._set_aside(at)}
        self._settle([at for at in unmatched if at not in aside])
        if self.summaries:  # which are logged last, and must not end the request
            self.new_from = min(self.new_from, len(self._listed) - 1)
        self.new = [at for at in range(self.new_from, len(self._listed)) if at not in aside]
        self.stand_ins = {at: slot for at, slot in self.stand_ins.items() if at < self.new_from}
        self.summaries = [at for at in self.summaries if at < self.new_from]
        self.moved |= {at: self.held[at] for at in self.new if at in self.held}
        self.retract = [*set(self.retract).difference(self.moved.values())]
        self.restore = [node for node in (self.held | self.moved).values() if not node.is_current]
        self.written = [*self.stand_ins, *self.summaries, *self.new]  # in the order of their events
        unlike = {at: node.identity for at, node in self.held.items() if self._listed[at] != node.identity}
        self.reworked = [at for at in unlike if self._listed[at].digest == unlike[at].digest]  # as in their reasoning
        self._is_exact = len(self.reworked) == len(unlike) and not (aside or self.summaries or timeline.since)

    @property
    def is_whole(self) -> bool:
        """Whether the list and the session are the same, once the changes are made."""
        timeline = self._timeline
        current = len(timeline.branch) + sum(node.is_current for node in timeline.observations + timeline.summaries)
        return self._is_exact and current - len(self.retract) + len(self.restore) == len(self.held | self.moved)

    @property
    def only_grows(self) -> bool:
        return not (self.retract or self.restore or self.stand_ins or self.summaries or self.moved)

    def list_start(self) -> int:
        """The slot of the list's first message: 0 if nothing stays before it, and END if it is yet to be given."""
        first = min(
            [END, *self.stand_ins.values(), *(node.slot for at, node in self.held.items() if at < self.new_from)]
        )
        leaving = {*self.retract, *self.moved.values()}
        oldest = next((node.slot for node in self._timeline.branch if node not in leaving), END)
        return first if oldest < first or self._timeline.since else 0

    def count_shared(self) -> int:
        """How many messages open the list before its first difference."""
        first_retracted = min((node.slot for node in self.retract), default=END)
        later = (at for at, node in self.held.items() if node.slot > first_retracted or not node.is_current)
        return min([self.new_from, *self.stand_ins, next(later, END)])

    def _read(self) -> tuple[Reading, bool]:
        """How the list is read, and whether it is sure to start there."""
        matcher, last_start = self._matcher, self._timeline.list_start
        if self._remembers == "nothing":
            return matcher.read_from(0), True
        if known := matcher.known_by_id(0):
            return matcher.read_from(known.slot), True
        if self._remembers == "trimmed" or not self._listed:
            return matcher.best_reading(), False
        copies = set(self._timeline.by_digest.get(first := self._listed[0].digest, ()))
        if copies.intersection(self._lost_summaries):
            return matcher.read_from(last_start, 1), True
        if not any(node.is_current for node in copies):
            if barred := self._barred_places(first):
                is_summary = copies.intersection(self._timeline.summaries)
                start = last_start if is_summary else next((at for at in barred if at >= last_start), barred[-1])
                return matcher.read_from(start), True
            if len(self._listed) > 1 and any(node.slot == one.slot for node in copies for one in matcher.slotted[:1]):
                return matcher.read_from(0), True  # it opens as the session did before an edit
        return matcher.best_reading(), False

    def _barred_places(self, digest: bytes) -> list[int]:
        retracted = (node.slot for node in self._timeline.by_digest.get(digest, ()) if node.is_barred)
        return sorted({*retracted, *self._forgotten(digest)})

    def _set_aside(self, at: int) -> bool:
        """Whether a message is a summary that is logged, or one that the operator took out, and not said anew."""
        digest = self._listed[at].digest
        if summary := next((node for node in self._lost_summaries if self._matcher.is_same(at, node)), None):
            self._lost_summaries.remove(summary)
            return True
        current = (node.slot for node in reversed(self.held.values()) if node.is_current)
        # A prompt that has its reply was sent before, however repeated words have made the list look.
        is_prompt = self._listed[at].role == "user" and self._remembers == "start"
        is_answered = is_prompt and next(iter(self.held), at) < at < self._last_reply
        earliest = next(current, 0) if self.new_from <= at and not is_answered else 0
        if digest not in self._unclaimed:
            self._unclaimed[digest] = self._barred_places(digest)
        if place := next((one for one in self._unclaimed[digest] if one >= earliest), None):
            self._unclaimed[digest].remove(place)
            self.barred[at] = place
        return bool(place)

    def _settle(self, unmatched: list[int]) -> None:
        """Go through the stretches in which the list and the session differ, each known by the pairs before it."""
        indexes, slots = [*self.held], [node.slot for node in self.held.values()]
        added, dropped = defaultdict[int, list[int]](list), defaultdict[int, list[Node]](list)
        kept = set(self.held.values())
        lost = [node for node in starting_at(self._matcher.branch, self._start) if node not in kept]
        for at in unmatched:
            added[bisect.bisect(indexes, at)].append(at)
        for node in lost:
            stretch = bisect.bisect_left(slots, node.slot)
            is_replaced = slots[stretch : stretch + 1] == [node.slot]  # by an earlier text, which the list has again
            is_rewound = stretch == len(slots) and bool(slots or self._has_kept_start)
            (self.retract if is_replaced or is_rewound else dropped[stretch]).append(node)
        for stretch in sorted({*added, *dropped} - {len(slots)}):
            is_opening = not (stretch or self._has_kept_start or (0 in self.barred and self._remembers == "start"))
            if not self._trims(added[stretch], dropped[stretch], is_opening):
                between = range(slots[stretch - 1] + 1 if stretch else self._start, slots[stretch])
                self._edit(added[stretch], dropped[stretch], between)
        if self._remembers == "nothing":
            self.retract += [node for node in self._timeline.observations if node.is_current] + self._lost_summaries
        self._find_moved([at for at in unmatched if at not in self.summaries])

    def _trims(self, new: list[int], dropped: list[Node], is_opening: bool) -> bool:
        """Whether memory keeps what a stretch dropped. If not, what it keeps of it is taken from `dropped`."""
        if not (is_opening or self._remembers == "trimmed") or any(map(self._matcher.known_by_id, new)):
            return False
        said = [node for node in dropped if not node.identity.only_reasons]
        is_window, summaries = is_opening and self._start > 0, self._lost_summaries * is_opening
        self.retract += summaries if new and self._remembers == "start" else []
        # A window that moves on and edits its first message puts no summary there.
        may_slide = is_window and len(new) == 1 and self._remembers == "start" and not self._timeline.summaries
        edited = said[-1:] if may_slide else said
        if new and [self._listed[at].role for at in new] == [node.identity.role for node in edited]:
            dropped[:] = starting_at(dropped, edited[0].slot) if may_slide else dropped
            return False
        is_summary = len(new) < len(said) + len(summaries) or (is_window and not said)
        self.summaries += new if is_summary else []
        return is_summary or not new

    def _edit(self, new: list[int], dropped: list[Node], between: range) -> None:
        free = [node.slot for node in dropped if not node.identity.only_reasons]
        if new or free or self._remembers == "nothing" or self.new_from <= max(self.held):  # callers drop old reasoning
            self.retract += dropped
        if len(free) < len(new):
            free = sorted(
                {one.slot for one in starting_at(self._matcher.slotted, between.start) if one.slot in between}
            )
        if len(free) < len(new):  # with no slot for an inserted message, what follows it moves
            self.new_from = min(self.new_from, new[0])
        self.stand_ins |= zip(new, free, strict=False)

    def _find_moved(self, unmatched: list[int]) -> None:
        """A message that is out of its old order is not logged again, so that its ref stays the only one."""
        spare, edited_at = set(self.retract), {slot: at for at, slot in self.stand_ins.items()}
        kept = [*self._timeline.branch, *self.held.values()] if unmatched else []
        standing = {node.slot for node in kept if node not in spare}
        for at in unmatched:
            copies = self._timeline.by_digest.get(self._listed[at].digest, [])
            has_returned = len(copies) == 1 and not (copies[0].is_current or copies[0].is_barred)
            is_said_anew = at == len(self._listed) - 1 and not self.moved
            if has_returned and not is_said_anew and copies[0] not in (self.held | self.moved).values():
                spare.add(copies[0])
            new_from = min(self.new_from, at)
            for node in copies:
                # An edit is cited by the old text's ref, so beside it the same words are a new message.
                is_edited = node.position in standing or edited_at.get(node.position, END) < new_from
                if node in spare and not is_edited and self._matcher.is_same(at, node):
                    self.moved[at], self.new_from = node, new_from
                    spare.remove(node)
                    break
