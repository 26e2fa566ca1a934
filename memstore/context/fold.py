"""Making a fold, and choosing when and where it falls.

It is a function of the log up to a position, so any process makes the same one.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from memstore.context.active_notes import ActiveNotes
from memstore.context.group import GroupRecall
from memstore.context.head import Head
from memstore.context.memory.earlier import latest_by_key, write_earlier
from memstore.context.memory.notebook import REWRITTEN_FULL, Material, Notebook, extended, written
from memstore.context.others import Others
from memstore.context.past import Past, PastReader
from memstore.context.recent import Recent
from memstore.context.request import CallersParts
from memstore.context.settings import (
    FILLED_SHARE,
    FIRST_FILLED_SHARE,
    LEAST_MEMORY,
    MEMORY_SHARE,
    RECENT_SHARE,
    SEAM_SHARE,
    Settings,
)
from memstore.context.system import describe_pins, read_standing, room_after, system_part
from memstore.model.calls import Group, Pair, boundaries, group_calls
from memstore.model.messages import MESSAGE_FRAMING
from memstore.model.records import Event
from memstore.model.times import HOUR, MINUTE
from memstore.reading.actions import action_of
from memstore.reading.authors import is_request, says_unchanged
from memstore.reading.digest import Digest
from memstore.reading.prose import rough_tokens, without_times
from memstore.reading.story import FLOOR
from memstore.storage.reader import Reader

_CANDIDATES = 2.5  # tokens of each tier's passages to choose from, for each token of a notebook
_FULL = 0.88  # of the room, so that the next fold does not follow at once
_STARVED, _STARVED_TOKENS = 0.74, 100
_GROUP_SHARE = 0.3  # of the memory, which the session's own notebook leaves for the group's
_FIRST_GROUP_SHARE = 0.2  # of the room
_GROUP_TOKENS = 4500  # the group's notebook has these and a quarter of the budget, or more for what people said

_EXPLICIT, _NEW_TASK, _GREEN = 3, 2, 1
_KEEP_SHARE = 0.85
_SHRINKS_TO = 0.25  # the share of a history's tokens that its notebook takes, given the room
_MOST_POLLS, _POLLS_KEPT = 30, 8  # of one call with one answer, among the recent events
MOST_REPEATS = _MOST_POLLS - _POLLS_KEPT  # of such a step since the last fold


class FoldMaker:
    """Loads what a fold needs. `choose_cut` and `memory.notebook` decide, and the caller commits."""

    def __init__(self, settings: Settings, group: GroupRecall | None, past: PastReader) -> None:
        self._settings, self._group, self._past = settings, group, past

    def fold(
        self,
        reader: Reader,
        active: ActiveNotes,
        old: Head,
        recent: Recent,
        known: list[Event] | None,
        request: CallersParts,
        is_cold: bool,
        free: int = 0,
    ) -> Head:
        """Fold at `active.upto`, and leave `free` tokens for evidence if the newest events allow.

        `known` holds the events after the old cut, unless they are too many. If it `is_cold`, no cache is at stake.
        """
        if known:
            self._past.offer(old.cut, known)
        settings, past = self._settings, self._past.read(reader, active)
        logged = read_standing(reader, settings.session, active, past.digest.instructions.values())
        system = system_part(settings, request, logged, describe_pins(active.pins.values()), may_cut=True)
        room, standing = room_after(system, settings), [event.position for event in logged]
        caps = settings.caps(room, expected_notebook(old, past.digest))
        head = Head(caps, active.upto, instructions=standing, history_tokens=past.digest.tokens)
        recent = recent if recent.caps == head.caps else Recent(settings, head.caps)
        known = None if known is None else list(active.keep(known))
        others = self._group.others(reader, active.upto) if self._group else None
        # The events share their room with the group's notebook from the first fold on.
        open_room = room - free - int(room * _FIRST_GROUP_SHARE if others and not old.notebook.recalled else 0)
        if known and not is_cold and keeps_recent(old, active, known, recent, open_room):
            kept, head = known, replace(head, cut=old.cut, folded=old.folded)
        else:
            events = self._latest(reader, active, recent, room, known, old.cut)
            seams = reader.seams(settings.session, old.cut, head.upto)
            kept = events[choose_cut(events, seams, past.digest, old, recent, open_room) :]
            if kept and kept[0].number > 1:
                head = replace(head, cut=kept[0].position - 1, folded=kept[0].number - 1)
        # A caller that keeps its own list passes all its tools. Any other may have some that it does not pass.
        may_read = request.instructions is None or offers_reading(request)
        recent_tokens = sum(block.tokens for block in recent.newest_first(kept))
        material = replace(self._material(reader, active, past, head.cut, kept), may_read=may_read)
        most = min(max(LEAST_MEMORY, int(room * MEMORY_SHARE)), room - recent_tokens)
        if settings.reserved:  # it serves one call, so no later event needs room
            most = room - recent_tokens
        elif others or free:
            most += max(0, int(room * RECENT_SHARE) - recent_tokens) if others and not head.cut else 0
            most = min(most, max(LEAST_MEMORY if head.cut else 0, int(room * _FULL) - free - recent_tokens))
        is_current = not (self._group and self._group.is_outdated(reader, old, active))
        notebook = self._extended(active, old, known, material, most) if is_current else None
        if notebook and is_cold and material.tokens(notebook) > most * REWRITTEN_FULL:
            notebook = None  # a rewriting is due soon, and would then cost the cache
        notebook = notebook or self._rewritten(reader, active, past, material, others, most)
        tokens = system.tokens + material.tokens(notebook) + recent_tokens
        return replace(head, notebook=notebook, covers=list(material.covers), tokens_after=tokens)

    def _latest(
        self, reader: Reader, active: ActiveNotes, recent: Recent, room: int, known: list[Event] | None, cut: int
    ) -> list[Event]:
        """Enough of the newest events to hold any cut."""
        wanted = 128
        while True:
            read = known[-wanted:] if known else reader.last_events(self._settings.session, cut, active.upto, wanted)
            events = list(active.keep(read))
            if cut and not events and len(read) < wanted:
                cut = 0  # all that was recent has been retracted
                continue
            if len(read) < wanted or (events and wanted > room) or not recent.fits(events, room * 2 // 3):
                return events
            wanted *= 4

    def _material(self, reader: Reader, active: ActiveNotes, past: Past, cut: int, kept: list[Event]) -> Material:
        # Some callers rewrite their last prompt on every turn. It is shown whole, so the notebook need not know it.
        prompts = list(itertools.takewhile(lambda event: event.role == "user" and not event.results, reversed(kept)))
        upto = prompts[-1].position - 1 if prompts else active.upto
        digest, settings = past.digest.said_upto(upto) if prompts else past.digest, self._settings
        progress = digest.progress
        covers = [piece.cover(cut, upto) for piece in past.pieces if piece.first <= cut]
        asked = [request.asked.position for request in (*progress.requests[:1], progress.task) if request]
        requests = self._past.events_at(reader, active, [at for at in (*asked, digest.last_user) if 0 < at <= cut])
        earlier = (self._past.earlier_answer(reader, active, pair) for pair in pointing_out(kept))
        return Material(
            digest=digest,
            progress=progress,
            cut=cut,
            covers=covers,
            requests=requests,
            pointed_to=list({pair.call.arguments: pair for pair in earlier if pair}.values()),
            notes=active.notes.values(),
            count=settings.count,
            zone=settings.zone,
            is_final=bool(settings.reserved),
        )

    def _extended(
        self, active: ActiveNotes, old: Head, known: list[Event] | None, material: Material, most: int
    ) -> Notebook | None:
        """The old notebook with what has left since, if it is still true and has the room."""
        if old.notebook.lacks_reading_hint == material.may_read:
            return None
        if old.notebook.bar is None or not known or max(active.revised, active.fold_asked) > old.upto:
            return None
        steps = [step for step in self._past.steps(known) if step.group.first <= material.cut]
        notes = [note for note in material.notes if note.position > old.upto]
        notebook = extended(old.notebook, old.cut, material, steps, notes, most)
        tokens = material.tokens(notebook)
        has_room = tokens <= most and notebook.notes_left_out == old.notebook.notes_left_out
        # It was written in a squeeze, as beside a very large result, and left out what there is room for now.
        is_starved = old.notebook.bar > FLOOR and tokens + _STARVED_TOKENS < most * _STARVED
        return notebook if has_room and not is_starved else None

    def _rewritten(
        self, reader: Reader, active: ActiveNotes, past: Past, material: Material, others: Others | None, most: int
    ) -> Notebook:
        """The session's own notebook comes first in rank, and the group's gets what that leaves."""
        if others is None:
            return self._written(reader, active, past, material, most)
        largest = min(most, _GROUP_TOKENS + self._settings.budget // 4)
        earlier = others.read(largest)
        largest += earlier.lasting_tokens
        standing = {note.position for note in latest_by_key([*earlier.notes, *material.notes, *active.pins.values()])}
        earlier = earlier._replace(notes=[note for note in earlier.notes if note.position in standing])
        replaced = {(note.type, note.key) for note in earlier.notes if note.key}
        material = replace(material, notes=[note for note in material.notes if (note.type, note.key) not in replaced])
        own = self._written(reader, active, past, material, most - min(int(most * _GROUP_SHARE), earlier.tokens))
        left = min(largest, most - int(material.tokens(own) / REWRITTEN_FULL)) - MESSAGE_FRAMING
        return replace(own, recalled=write_earlier(earlier, left, material.count, material.zone).text)

    def _written(self, reader: Reader, active: ActiveNotes, past: Past, material: Material, most: int) -> Notebook:
        passages, tokens = self._past.passages(reader, active, past, int(most * _CANDIDATES)), most
        while True:
            steps = self._past.steps_before(reader, active, material.cut, most // 8)
            notebook = written(material, passages, steps, tokens)
            if (over := material.tokens(notebook) - most) <= 0 or not notebook.texts:
                return notebook
            tokens -= over + 4  # the parts are counted one by one, which is not exact


def offers_reading(request: CallersParts) -> bool:
    """Whether the request has the tool that opens a ref, under whatever prefix a host gives it."""
    declared = (one for tool in request.tools for one in (tool, tool.get("function"), *(tool.get("tools") or ())))
    return any(isinstance(one, dict) and str(one.get("name")).endswith("memory_read") for one in declared)


def call_for_fold(events: Sequence[Event], folded_at: int) -> bool:
    """Whether events that fit need a fold all the same: they point to a result that has left, or are mere polls."""
    if any(pair.answer and pair.answer.position > folded_at for pair in pointing_out(events)):
        return True
    if len(events) <= 2 * _MOST_POLLS or events[-1].position <= folded_at:
        return False
    calls = Counter((call.tool, call.arguments) for event in events for call in event.calls)
    if max(calls.values(), default=0) <= _MOST_POLLS:
        return False
    new = (group for group in group_calls(events) if group.first > folded_at)
    return max(Counter(filter(None, map(_exchange, new))).values(), default=0) > MOST_REPEATS


def cache_has_expired(events: Sequence[Event], folded_at: int, is_brief: bool) -> bool:
    """Whether the model's last reply was asked for so long before the newest event that the provider has dropped it.

    A brief cache lasts five minutes. Any other is given an hour, though OpenAI promises only half of that.
    """
    reply = next((at for at in reversed(range(len(events))) if events[at].role == "assistant"), None)
    if reply is None or reply == len(events) - 1 or events[reply].position <= folded_at:
        return False
    asked = next((events[at] for at in reversed(range(reply)) if events[at].role != "assistant"), events[0])
    return events[-1].micros - asked.micros > (5 * MINUTE if is_brief else HOUR)


def pointing_out(events: Sequence[Event]) -> list[Pair]:
    """The calls that a host answered with "unchanged, use the earlier result", where that is not among the events."""
    if not any(says_unchanged(result.text) for event in events for result in event.parsed.results):
        return []
    read, pointing = set[str](), list[Pair]()
    for pair in (pair for group in group_calls(events) for pair in group.pairs if pair.result):
        if not (pair.result and says_unchanged(pair.result.text)):
            read.add(pair.call.arguments)
        elif pair.call.arguments not in read:
            pointing.append(pair)
    return pointing


def _exchange(group: Group) -> tuple[str, ...]:
    """Equal for steps that ask the same and are told the same."""
    parts = ((pair.call.tool, pair.call.arguments, pair.result.text[:2000]) for pair in group.pairs if pair.result)
    return tuple(text for tool, arguments, result in parts for text in (tool, arguments, without_times(result)))


def expected_notebook(old: Head, past: Digest) -> int:
    """Roughly the tokens that the next notebook will want."""
    return sum(map(rough_tokens, old.memory)) + int((past.tokens - old.history_tokens) * _SHRINKS_TO)


def keeps_recent(old: Head, active: ActiveNotes, events: Sequence[Event], recent: Recent, room: int) -> bool:
    """A fold that lack of room did not cause keeps the recent events, unless the next fold would follow soon."""
    noted = (f"{note.text} {note.reason}" for note in active.notes.values() if note.position > old.upto)
    memory = min(room * MEMORY_SHARE, sum(rough_tokens(text) + 8 for text in (*old.memory, *noted)))
    is_asked_for = active.fold_asked > old.upto or (old.upto and call_for_fold(events, old.upto))
    return not is_asked_for and recent.fits(events, int(room * _KEEP_SHARE - memory))


def choose_cut(
    events: Sequence[Event], seams: Sequence[int], past: Digest, old: Head, recent: Recent, room: int
) -> int:
    """The index of the first event that stays."""
    if not events:
        return 0
    failed = {command.label for command in past.commands.values() if command.kind == "test" and command.failed_at}
    wanted = max(
        room * RECENT_SHARE, room * (FILLED_SHARE if old.upto else FIRST_FILLED_SHARE) - expected_notebook(old, past)
    )
    groups = group_calls(events)
    # The newest thing that a reader sees must stay, even if a system message or bare reasoning follows it.
    newest = max((index for index, group in enumerate(groups) if _is_visible(group)), default=0)
    allowed, candidates, tokens = set(boundaries(groups)), list[tuple[int, float, int]](), 0
    repeats = Counter[tuple[str, ...]]()
    for index, block in zip(range(len(groups) - 1, -1, -1), recent.blocks(groups), strict=True):
        tokens += block.tokens
        repeats[exchange := _exchange(groups[index])] += 1
        if tokens > (wanted + room * SEAM_SHARE if candidates else recent.caps.largest):
            break
        if candidates and exchange and repeats[exchange] > _POLLS_KEPT:
            break
        if index in allowed and index <= newest:
            strength = _seam_before(groups, index, seams, failed)
            # Only a seam that the caller marked is worth giving up much of a large budget for.
            strength = strength if strength == _EXPLICIT or tokens >= wanted - room * RECENT_SHARE else 0
            if strength or tokens <= wanted or not candidates:
                candidates.append((strength, index if strength == _EXPLICIT else -abs(tokens - wanted), index))
    if candidates:
        first = groups[max(candidates)[-1]].first
        return next(index for index, event in enumerate(events) if event.position == first)
    # A call was answered so late that its group spans too much. Its result will show without it.
    start = len(events) - 1
    while start and sum(block.tokens for block in recent.newest_first(events[start - 1 :])) <= recent.caps.group:
        start -= 1
    return start


def _is_visible(group: Group) -> bool:
    return any(event.role != "system" and not event.parsed.only_reasons for event in group.events)


def _seam_before(groups: Sequence[Group], index: int, seams: Sequence[int], failed: set[str]) -> int:
    if not index:
        return 0
    before, group = groups[index - 1], groups[index]
    is_last = index == len(groups) - 1
    if any(before.first < seam and (seam < group.first or is_last) for seam in seams):
        return _EXPLICIT
    if is_request(group.events[0]):
        return _NEW_TASK
    passed = (
        action_of(pair.call, pair.result.text) for pair in before.pairs if pair.result and not pair.result.is_error
    )
    return _GREEN if any(action.label in failed for action in passed) else 0
