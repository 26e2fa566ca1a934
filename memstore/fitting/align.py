"""The one rule: what a list holds is sent as it stands. Of what it has lost, only a dropped start is remembered."""

import bisect
import functools
from collections import defaultdict

from memstore.fitting.listing import Listing
from memstore.fitting.matching import Edge, Matcher, Pairs, Remembers, Stored
from memstore.fitting.timeline import Node, Timeline, starting_at
from memstore.storage.reader import END


class Alignment(Matcher):
    """What brings a session into step with a list. The numbers are indexes in the list."""

    def __init__(self, timeline: Timeline, listing: Listing, remembers: Remembers, stored: Stored) -> None:
        super().__init__(timeline, listing, remembers, stored)
        self._lost_summaries = [node for node in timeline.summaries if node.is_current]
        self.barred: dict[int, int] = {}  # neither sent nor logged, each with the position that it had
        self.retract: set[Node] = set()
        self.stand_ins: dict[int, int] = {}  # edits to log, each with its slot
        self.summaries: list[int] = []  # to log, in the place of what was trimmed
        self.moved: Pairs = {}  # those of the `new` that the log has already, and that only need a later slot
        self.new_from = next(reversed(self.held), -1) + 1  # from here on the list follows all that the session keeps
        self.edges: list[tuple[Edge, Node]] = []  # to record, or an edit there would later pass for a summary

        unmatched = self._set_aside([at for at in range(len(self._listed)) if at not in self.held])
        edits = self._differences(unmatched)
        unlisted = [node for node in timeline.observations if node.is_current] + self._lost_summaries
        self.retract.update(unlisted if remembers == "nothing" else ())
        self._find_moved([at for at in unmatched if self._listed[at].digest in timeline.copies])
        for edit in edits:
            self._give_slots(*edit)
        self._plan_events(unmatched)
        start = self._list_start()
        self.new_start = start if start != timeline.list_start and (start < END or self.new) else None
        self.edges = [edge for edge in self.edges if not stored.was_at(*edge)]

        self.only_grows = not (self.retract or self.restore or self.stand_ins or self.summaries or self.moved)
        unlike = {at: node.identity for at, node in self.held.items() if self._listed[at] != node.identity}
        self.reworked = [at for at in unlike if self._listed[at].digest == unlike[at].digest]  # as in their reasoning
        staying = len(timeline.branch) + len(unlisted) - len(self.retract) + len(self.restore)
        is_exact = len(self.reworked) == len(unlike) and len(self.held) + len(unmatched) == len(self._listed)
        self.is_whole = is_exact and staying == len(self.held | self.moved) and not (self.summaries or timeline.since)

    def _list_start(self) -> int:
        """The slot of the list's first message: 0 if nothing stays before it, and END if it is yet to be given."""
        held = next((node.slot for at, node in self.held.items() if at < self.new_from), END)
        first, leaving = min([held, *self.stand_ins.values()]), self.retract.union(self.moved.values())
        oldest = next((node.slot for node in self._timeline.branch if node not in leaving), END)
        return first if oldest < first or self._timeline.since else 0

    def count_shared(self) -> int:
        """How many messages open the list before its first difference."""
        first_retracted = min((node.slot for node in self.retract), default=END)
        later = (at for at, node in self.held.items() if node.slot > first_retracted or not node.is_current)
        return min([self.new_from, *self.stand_ins, next(later, END)])

    def _set_aside(self, unmatched: list[int]) -> dict[int, None]:
        """The rest, without the summaries that are logged, and what the operator took out unless it is said anew."""
        rest, unclaimed = dict[int, None](), functools.cache(self._taken_out)  # each place bars one message
        end = next((min(node.slot, node.position) for node in reversed(self.held.values()) if node.is_current), 0)
        first = next((node.slot for node in self.held.values()), END)
        for at in unmatched:
            # A prompt that has its reply was sent before, however repeated words have made the list look.
            is_prompt = self._listed[at].role == "user" and self._remembers == "start"
            is_old = at < self.new_from or (is_prompt and next(iter(self.held), at) < at < self._last_turn)
            if summary := next((node for node in self._lost_summaries if self._is_same(at, node)), None):
                self._lost_summaries.remove(summary)
            elif places := [place for place in unclaimed(self._listed[at].digest) if is_old or place >= end]:
                self.barred[at] = places[0] if at else max(places, key=lambda place: (place <= first, place))
                unclaimed(self._listed[at].digest).remove(self.barred[at])
            else:
                rest[at] = None
        return rest

    def _differences(self, unmatched: dict[int, None]) -> list[tuple[list[int], list[Node], range]]:
        """Retract what the list has lost and not trimmed. Gives each edit's new and old messages, and its slots."""
        indexes, pairs = [*self.held], [*self.held.values()]
        slots, kept, edits = [node.slot for node in pairs], {*pairs}, []
        added, dropped = defaultdict[int, list[int]](list), defaultdict[int, list[Node]](list)
        for at in unmatched:
            added[bisect.bisect(indexes, at)].append(at)  # a stretch is known by how many pairs precede it
        start = self._own_start(len(added.get(0, ())))
        for node in [node for node in starting_at(self._branch, start) if node not in kept]:
            stretch = bisect.bisect_left(slots, node.slot)
            is_replaced = slots[stretch : stretch + 1] == [node.slot]  # by an earlier text, which the list has again
            if is_replaced or (stretch == len(slots) and (slots or self.keeps_start)):
                self.retract.add(node)
            else:
                dropped[stretch].append(node)
        for slot in self.barred.values():  # or by one that the operator took out
            edit = (node for node in starting_at(self._branch, slot)[:1] if node.position > node.slot == slot)
            self.retract.update({*edit} - kept)
        for stretch in sorted({*added, *dropped} - {len(slots)}):
            new, old, is_opening = added[stretch], dropped[stretch], not (stretch or self.keeps_start)
            if (is_opening or self._remembers == "trimmed") and self.known.keys().isdisjoint(new):
                new, old = self._trim(new, old, pairs[stretch], is_opening)
                if stretch and dropped[stretch] and not old:
                    self.edges += [("closes", pairs[stretch - 1]), ("opens", pairs[stretch])]
            edits.append((new, old, range(slots[stretch - 1] + 1 if stretch else start, slots[stretch])))
            if new or self._remembers == "nothing" or not all(node.identity.only_reasons for node in old):
                self.retract.update(old)  # but callers drop old reasoning, which stays with its call
        # A summary is remembered only as a dropped start, and not once it may repeat what has been changed.
        is_rewritten = self.summaries or self._summarised or (added.get(0) and slots)
        if is_rewritten or start < self.start or (self.retract and self._remembers == "trimmed"):
            self.retract.update(self._lost_summaries)
        return edits

    def _own_start(self, added: int) -> int:
        """The slot from which the list is compared. So many unknown messages open it."""
        first = next((node.slot for node in self.held.values()), END)
        if self._remembers == "start" and self.barred.get(0, END) < first:
            self.keeps_start = True
            return self.barred[0] + 1
        if first < self.start:  # it reaches further back, and its first messages may be edited
            return min([first, *[slot for slot in reversed(self._said) if slot < first][:added]])
        return self.start

    def _trim(self, new: list[int], old: list[Node], following: Node, is_opening: bool) -> tuple[list[int], list[Node]]:
        """What is left of a stretch as an edit, once memory has kept what was trimmed."""
        if not new:
            return [], []

        def is_like(nodes: list[Node]) -> bool:
            return [self._listed[at].role for at in new] == [node.identity.role for node in nodes]

        said, is_window = [node for node in old if node.is_said], is_opening and self.start > 0
        if is_like(head := said[: len(new)]) and self._stored.was_at("closes", head[-1]):
            return new, old[: old.index(head[-1]) + 1]
        openers = (node.slot for node in [following, *reversed(said)] if self._stored.was_at("opens", node))
        if len(said) > len(new) and (slot := next(openers, 0)):  # the last list had only the end of this stretch
            old, said, is_window = starting_at(old, slot), starting_at(said, slot), True
        summaries = self._lost_summaries if is_opening or is_window else []
        # A window that moves on and edits its first message puts no summary there.
        may_slide = is_window and self._remembers == "start" and not self._timeline.summaries
        if len(new) == 1 and is_like(said[-1:]) and (len(said) == 1 or may_slide):
            return new, starting_at(old, said[-1].slot)
        if len(new) >= len(said) + len(summaries) and (said or not is_window):
            return new, old
        self.summaries += new
        return [], []

    def _find_moved(self, unmatched: list[int]) -> None:
        """A message that is out of its old order is not logged again, so that its ref stays the only one."""
        used = {*self.held.values()} if unmatched else set()
        # An edit is cited by the old text's ref, so beside it the same words are a new message.
        standing = {node.slot for node in used.union(self._branch) - self.retract} if unmatched else ()
        for at in (at for at in unmatched if at not in self.summaries):
            copies = self._timeline.copies[self._listed[at].digest]
            is_fresh = at == len(self._listed) - 1 and self._listed[at].role == "assistant"  # the model just said it
            has_returned = len(copies) == 1 and not (copies[0].is_current or copies[0].is_barred or is_fresh)
            spare = (node for node in copies if (node in self.retract or has_returned) and node not in used)
            if node := next((one for one in spare if one.position not in standing and self._is_same(at, one)), None):
                self.moved[at], self.new_from = node, min(self.new_from, at)
                self.retract.discard(node)
                used.add(node)

    def _give_slots(self, new: list[int], dropped: list[Node], between: range) -> None:
        """An edit is read in the slot of what it replaced. With no slot for an inserted message, what follows moves."""
        moved = {slot for node in self.moved.values() for slot in (node.slot, node.position)}
        if len(free := [node.slot for node in dropped if node.is_said and node.slot not in moved]) < len(new):
            free = sorted({node.slot for node in self._slotted if node.slot in between} - moved)
        if len(free) < len(new):
            self.new_from = min(self.new_from, new[0])
        self.stand_ins |= zip(new, free, strict=False)

    def _plan_events(self, unmatched: dict[int, None]) -> None:
        """All from `new_from` on is logged last, whatever slot it could have had."""
        if self.summaries:  # which are logged last, and must not end the request
            self.new_from = min(self.new_from, len(self._listed) - 1)
        self.new = [at for at in range(self.new_from, len(self._listed)) if at in self.held or at in unmatched]
        self.stand_ins = {at: slot for at, slot in self.stand_ins.items() if at < self.new_from}
        self.summaries = [at for at in self.summaries if at < self.new_from]
        self.moved |= {at: self.held[at] for at in self.new if at in self.held}
        self.restore = [node for node in (self.held | self.moved).values() if not node.is_current]
        self.written = [*self.stand_ins, *self.summaries, *self.new]  # in the order of their events
