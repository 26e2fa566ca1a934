"""The one rule: what a list holds is sent as it stands. Of what it has lost, only a dropped start is remembered."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from memstore.fitting.matching import Listed, Matcher, Pairs, Remembers
from memstore.fitting.timeline import Node, Timeline, slot_of, starting_at


@dataclass
class Alignment:
    """What brings a session into step with a list. The numbers are indexes in the list."""

    held: Pairs = field(default_factory=dict)  # by the session already, in order
    retract: list[Node] = field(default_factory=list)
    restore: list[Node] = field(default_factory=list)
    stand_ins: dict[int, int] = field(default_factory=dict)  # edits to log, each with its slot
    summaries: list[int] = field(default_factory=list)  # to log, in the place of what was trimmed
    new: list[int] = field(default_factory=list)  # to log at the end
    barred: list[int] = field(default_factory=list)  # neither sent nor logged
    reworked: list[int] = field(default_factory=list)  # held, but with other reasoning or citations
    new_from: int = 0  # the session holds nothing of the list from here on
    last_slot: int = 0  # of the last message that both have, even if it must be logged again
    list_start: int | None = 0  # the slot of its first message: 0 if nothing stays before it, None if that is new
    is_whole: bool = False  # once the changes are made, the list and the session are the same

    @property
    def changes(self) -> bool:
        return bool(self.retract or self.restore or self.stand_ins or self.summaries or self.new)


def align(
    timeline: Timeline, listed: Sequence[Listed], remembers: Remembers, forgotten: Callable[[bytes], list[int]]
) -> Alignment:
    summaries = {node.identity.digest: node for node in timeline.summaries if node.is_current or node.is_barred}
    indexes: Sequence[int] = range(len(listed))
    stayed: list[Node] = []
    if summaries and remembers != "nothing":
        stayed = [summaries[one.identity.digest] for one in listed if one.identity.digest in summaries]
        indexes = [at for at in indexes if listed[at].identity.digest not in summaries]
    own = [listed[at] for at in indexes] if stayed else listed
    gone = [node for node in summaries.values() if node.is_current and node not in stayed]
    is_anchored = bool(stayed) and remembers == "start" and indexes[:1] != [0]
    plan = _Planner(timeline, own, remembers, forgotten, gone).plan(is_anchored)
    if stayed:
        plan.held = {indexes[at]: node for at, node in plan.held.items()}
        plan.stand_ins = {indexes[at]: slot for at, slot in plan.stand_ins.items()}
        plan.summaries, plan.new = [indexes[at] for at in plan.summaries], [indexes[at] for at in plan.new]
        plan.barred, plan.reworked = [indexes[at] for at in plan.barred], [indexes[at] for at in plan.reworked]
        plan.new_from, plan.is_whole = [*indexes, len(listed)][plan.new_from], False
    return plan


class _Planner:
    """Settles each stretch in which the list and the session differ. `summaries` are those that the list has lost."""

    def __init__(
        self,
        timeline: Timeline,
        listed: Sequence[Listed],
        remembers: Remembers,
        forgotten: Callable[[bytes], list[int]],
        summaries: list[Node],
    ) -> None:
        self._timeline, self._listed, self._remembers, self._summaries = timeline, listed, remembers, summaries
        self._matcher, self._forgotten = Matcher(timeline, listed, remembers, forgotten), forgotten
        self._plan = Alignment()
        self._barred: dict[int, int] = {}  # the positions of the barred messages that the list holds, by index

    def plan(self, is_anchored: bool) -> Alignment:
        plan, listed, matcher = self._plan, self._listed, self._matcher
        pairs, start = matcher.match(is_anchored)
        is_anchored = is_anchored or self._remembers == "nothing" or bool(listed and matcher.known_by_id(0))
        self._barred = {at: node.position for at, node in pairs.items() if node.is_barred}
        plan.last_slot = next((node.slot for node in reversed(pairs.values())), 0)
        branch, index = starting_at(matcher.branch, start), 0
        at, slot = 0, start - 1
        for next_at, node in pairs.items():
            is_next = next_at == at and index < len(branch) and branch[index] is node
            if not is_next:
                end = bisect.bisect_left(branch, node.slot, index, key=slot_of)
                is_opening = not (plan.held or is_anchored)
                if not self._settle(range(at, next_at), branch[index:end], range(slot + 1, node.slot), is_opening):
                    is_anchored = True
                    break  # with no slot for an inserted message, what follows it is logged again
                index = end
                if index < len(branch) and branch[index].slot == node.slot and branch[index] is not node:
                    plan.retract.append(branch[index])
                if not (node.is_current or node.is_barred):
                    plan.restore.append(node)
            index += index < len(branch) and branch[index].slot == node.slot
            plan.held[next_at], at, slot = node, next_at + 1, node.slot
        if plan.summaries and at == len(listed):
            at -= 1  # a summary is logged last, and must not end the request
            last = plan.held.pop(at)
            plan.retract += [last] if last.is_current else []
            plan.restore = [node for node in plan.restore if node is not last]
        self._settle_end(at, branch[index:] if plan.held or is_anchored else [])
        return self._finished()

    def _settle(self, added: range, dropped: list[Node], slots: range, is_opening: bool) -> bool:
        """A stretch before a message that stayed. False if there are too few slots for what was added."""
        plan, new = self._plan, [at for at in added if not self._is_barred(at)]
        said = [node for node in dropped if not node.identity.only_reasons]
        may_trim = (is_opening or self._remembers == "trimmed") and not any(map(self._matcher.known_by_id, new))
        is_before_window = is_opening and slots.start > 0 and not said
        # A window that moves on and edits its first message puts no summary there.
        has_slid = is_opening and slots.start > 0 and not self._timeline.summaries and self._remembers == "start"
        if (
            has_slid
            and new
            and [self._listed[at].identity.role for at in new] == [n.identity.role for n in said[-len(new) :]]
        ):
            dropped = said = said[-len(new) :]
        if may_trim and (not new or is_before_window or len(new) < len(said) + len(self._summaries) * is_opening):
            plan.summaries += new
            if new and self._remembers != "trimmed":
                plan.retract += self._summaries
            return True
        free = [node.slot for node in said]
        if len(free) < len(new):
            free = sorted({node.slot for node in starting_at(self._matcher.slotted, slots.start) if node.slot in slots})
        if len(free) < len(new):
            return False
        plan.retract += dropped if new or said or self._remembers == "nothing" else []  # callers drop old reasoning
        plan.stand_ins |= zip(new, free, strict=False)
        return True

    def _settle_end(self, at: int, dropped: list[Node]) -> None:
        plan, last = self._plan, len(self._listed) - 1
        plan.retract += dropped
        # What follows an edit is logged again, and a barred message must not come back with it.
        moved = range(at, last) if dropped else ()
        barred = {*self._barred, *filter(self._is_barred, moved)}
        plan.new = [index for index in range(at, last + 1) if index not in barred]
        plan.new_from = at

    def _is_barred(self, at: int) -> bool:
        """Whether a message that moved is one that the operator took out."""
        digest = self._listed[at].identity.digest
        retracted = (node.position for node in self._timeline.by_digest.get(digest, ()) if node.is_barred)
        return bool({*retracted, *self._forgotten(digest)}.difference(self._barred.values()))

    def _finished(self) -> Alignment:
        plan, timeline, listed = self._plan, self._timeline, self._listed
        extras = [node for node in (*timeline.observations, *timeline.summaries) if node.is_current]
        if self._remembers == "nothing":
            plan.retract, extras = plan.retract + extras, []
        first = min([*plan.stand_ins.values(), *[node.slot for node in plan.held.values()][:1]], default=None)
        retracted = set(plan.retract)
        staying = [node for node in timeline.branch if node not in retracted] if retracted else timeline.branch
        is_window = bool(staying) and (first is None or staying[0].slot < first)
        plan.list_start = first if is_window or timeline.since else 0
        unlogged = len(plan.stand_ins) + len(plan.new)
        has_all = len(staying) + len(plan.restore) == len(plan.held) == len(listed) - unlogged
        unlike = {at: node.identity for at, node in plan.held.items() if listed[at].identity != node.identity}
        plan.reworked = [at for at, logged in unlike.items() if listed[at].identity.digest == logged.digest]
        is_exact = len(plan.reworked) == len(unlike)
        if not has_all or self._barred:
            sent = {*plan.held, *plan.stand_ins, *plan.summaries, *plan.new}.difference(self._barred)
            plan.barred = [at for at in range(len(listed)) if at not in sent]
        plan.is_whole = has_all and is_exact and not (extras or plan.barred or timeline.since)
        return plan
