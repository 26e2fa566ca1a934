"""Choosing when and where a fold falls."""

from collections import Counter
from collections.abc import Sequence

from memstore.context.active_notes import ActiveNotes
from memstore.context.head import Head
from memstore.context.recent import Recent
from memstore.context.settings import FILLED_SHARE, FIRST_FILLED_SHARE, MEMORY_SHARE, RECENT_SHARE, SEAM_SHARE
from memstore.model.calls import Group, Pair, boundaries, group_calls
from memstore.model.records import Event
from memstore.model.times import HOUR, MINUTE
from memstore.reading.actions import action_of
from memstore.reading.authors import is_request, says_unchanged
from memstore.reading.digest import Digest
from memstore.reading.prose import rough_tokens, without_times

_EXPLICIT, _NEW_TASK, _GREEN = 3, 2, 1
_KEEP_SHARE = 0.85
_SHRINKS_TO = 0.25  # the share of a history's tokens that its notebook takes, given the room
_MOST_POLLS, _POLLS_KEPT = 30, 8  # of one call with one answer, among the recent events
MOST_REPEATS = _MOST_POLLS - _POLLS_KEPT  # of such a step since the last fold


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


def fit_in(events: Sequence[Event], recent: Recent, room: int) -> bool:
    return all((room := room - block.tokens) >= 0 for block in recent.newest_first(events))


def keeps_recent(old: Head, active: ActiveNotes, events: Sequence[Event], recent: Recent, room: int) -> bool:
    """A fold that lack of room did not cause keeps the recent events, unless the next fold would follow soon."""
    noted = (f"{note.text} {note.reason}" for note in active.notes.values() if note.position > old.upto)
    memory = min(room * MEMORY_SHARE, sum(rough_tokens(text) + 8 for text in (*old.memory, *noted)))
    is_asked_for = active.fold_asked > old.upto or (old.upto and call_for_fold(events, old.upto))
    return not is_asked_for and fit_in(events, recent, int(room * _KEEP_SHARE - memory))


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
