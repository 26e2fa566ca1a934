"""The body of a notebook or a summary: the best passages, and lines of like steps for all the steps that have none.

A place in such a line competes for room as a passage does, so talkative and silent agents need no fixed shares.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import lru_cache
from typing import NamedTuple

from memstore.model.times import MINUTE, hour_start, stamp
from memstore.model.tokens import Tokenizer
from memstore.reading.known import Known, known_in
from memstore.reading.ledger import NO_TARGET, Deed, Tally, shared_outcome, target_after
from memstore.reading.passages import AGENT, BULK, USER, Key, Line, Passage, lines_of
from memstore.reading.prose import rough_tokens, without_times
from memstore.reading.selection import Selection, saying
from memstore.reading.standing import Judge, Standing
from memstore.reading.steps import Step

# A passage that is worth less than this for each token gives way to the newest steps that no digest kept.
FLOOR = 0.00012
_RUN_LABEL, _RUN_TOKENS = 14, 600  # tokens
_SMALLEST_ROW = 6  # tokens
_BREAKS = 4
_SPOKEN = (USER, AGENT)
_ROUTINE_SHARE = 0.6


class _Row(NamedTuple):
    """An offer to name a step's target, or its outcome, in a line of like steps."""

    value: float  # for each token
    deed: Deed
    run: int
    text: str
    is_outcome: bool
    is_shared: bool = False  # by the whole run, which says it once


class Story:
    """`whole` holds the lines that are in it whatever their worth, and `known` the texts that the reader has."""

    def __init__(
        self,
        pool: Collection[Passage],
        standing: Judge,
        whole: Sequence[Line],
        known: Sequence[str],
        count: Tokenizer,
    ) -> None:
        quoted = {line.position for line in whole if not line.is_cut}
        self._leads = [
            one.lead for one in pool if one.position in quoted and one.lead and one.lead.position not in quoted
        ]
        texts = [*map(known_in, filter(None, known))]
        answers = {call: answer for text in texts for call, answer in text.answers.items()}
        unknown = (
            one for one in pool if not (one.lead and without_times(one.text) in answers.get(_call(one.lead), ()))
        )
        self._pool = {one.key: one for one in unknown if one.position not in quoted}
        self._whole, self._quoted, self._count = whole, quoted, count
        texts += (Known(line.text) for line in whole)
        self._selection = Selection(self._pool.values(), standing, texts, count)
        self._tally, self._offers, self._rows = Tally((), ()), list[_Row](), list[_Row]()
        self._listed_runs, self._told_runs, self._targets = set[int](), set[int](), set[Key]()

    @property
    def chosen(self) -> list[Passage]:
        """The best first."""
        return list(self._selection.chosen)

    def account_for(self, deeds: Collection[Deed], standing: Standing) -> None:
        """Offer those of these steps that get no line of their own a place in a line of like steps."""
        progress = standing.progress
        breaks = [turn.position for turn in progress.since[1 - _BREAKS :]]
        self._tally = Tally(deeds, sorted([progress.task.asked.position, *breaks] if progress.task else breaks))
        self._offers = sorted(self._offered_rows(standing), reverse=True)

    def _offered_rows(self, standing: Standing) -> Iterator[_Row]:
        for number, run in enumerate(self._tally.runs.values()):
            is_shared, label, later = len(run) > 2 and shared_outcome(run), _RUN_LABEL // len(run), 0
            named = [deed for deed in reversed(run) if deed.target]
            for neighbour, deed in zip([None, *named], named, strict=False):
                target = target_after(neighbour, deed)
                # No one run may take all the room, however long it goes on.
                share, tokens = (1 + later / _RUN_TOKENS) ** -1.5, rough_tokens(target) + 1
                later += tokens
                value = share * standing.target_worth(deed) / max(_SMALLEST_ROW, tokens + label)
                told = share * standing.outcome_worth(deed) / max(_SMALLEST_ROW, rough_tokens(deed.outcome) + 2)
                told = min(value, told * (math.sqrt(len(run)) if is_shared else 1))
                if deed.target == NO_TARGET:  # only its outcome says more than a count does
                    value = told if deed.outcome else 0
                yield _Row(value, deed, number, target, False)
                if deed.outcome:
                    yield _Row(0.99 * told, deed, number, deed.outcome, True, is_shared)

    def choose(self, tokens: int, steps: Iterable[Step] = (), bar: float = 0, used: int = 0) -> float:
        """Fill `tokens` with what reaches `bar`. Return the bar that the room set: 0 if all fitted.

        `steps` come newest first, and are read only as far as they fit. Routine lines fill only a part of the room,
        of which `used` tokens are gone, since they would soon have to give way.
        """
        selection, least = self._selection, max(bar, FLOOR)
        selection.add(self._leads, tokens)
        for row in self._offers:
            if row.value <= least:
                break
            if (reached := selection.take(tokens, row.value)) > row.value or not self._take_row(row, tokens):
                return reached
        if (reached := selection.take(tokens, least)) > FLOOR:
            return reached
        seen = {saying(passage) for passage in self._pool.values()}
        for step in steps:
            outline = [one for one in step.passages if one.form != BULK and one.position not in self._quoted]
            outline = [
                self._pool.get(one.key, one) for one in outline if one.speaker in _SPOKEN or saying(one) not in seen
            ]
            routine = [one for one in step.passages if one.form == BULK and saying(one) not in seen]
            seen.update(map(saying, outline + routine))
            selection.offer_last(routine)
            if selection.has_news(outline) and not selection.add(outline, tokens):
                return FLOOR
        selection.take(int(tokens * _ROUTINE_SHARE) - used)
        return 0

    def _take_row(self, row: _Row, tokens: int) -> bool:
        """False if there is no room for it."""
        selection, key = self._selection, row.deed.key
        if key in selection.keys or (row.is_outcome and key not in self._targets):
            return True
        cost = 0 if row.is_shared and row.run in self._told_runs else self._count(row.text) + 1 + row.is_outcome
        label = 0 if row.run in self._listed_runs else _RUN_LABEL + len(row.deed.kind + row.deed.names) // 4
        if selection.tokens + cost + label > tokens:
            return False
        selection.tokens += cost + label
        selection.refunds[key] += cost
        selection.credits[key] += row.value * cost
        self._rows.append(row)
        self._targets.add(key)
        (self._told_runs if row.is_outcome else self._listed_runs).add(row.run)
        return True

    def lines(self, tokens: int, zone: tzinfo | None = None, heading: str = "") -> list[str]:
        """What was chosen, within `tokens` beside the whole lines.

        With a `zone` they stand under their dates, and `heading` is the one in force before them.
        """
        chosen, rows = self.chosen, list(self._rows)
        tokens += sum(self._count(line.text) + 1 for line in self._whole)
        polls = self._tally.polls()
        while True:
            own = lines_of(chosen, polls)
            ordered = sorted([*self._whole, *own, *self._merged(chosen, rows)], key=lambda line: line[0])
            lines = dated(ordered, zone, heading) if zone else [line.text for line in ordered]
            over = sum(self._count(line) + 1 for line in lines) - tokens
            if over <= 0 or not (chosen or rows):
                return lines if over <= 0 else [line.text for line in self._whole]
            while over > 0 and (chosen or rows):
                over -= self._count((chosen or rows).pop().text) + 1

    def _merged(self, chosen: list[Passage], rows: list[_Row]) -> list[Line]:
        shown = {part.key for passage in chosen for part in passage.with_leads()}
        outcomes = {row.deed.key for row in rows if row.is_outcome}
        return self._tally.lines(shown, {row.deed.key for row in rows}, outcomes)


def _call(call: Passage) -> str:
    return f"{call.name}: {call.text}".strip()


def dated(lines: Iterable[Line], zone: tzinfo, heading: str = "") -> list[str]:
    texts = []
    for line in lines:
        own = _heading(line.micros // MINUTE, zone)
        texts += [line.text] if own == heading else [own, line.text]
        heading = own
    return texts


@lru_cache(maxsize=1024)
def _heading(minute: int, zone: tzinfo) -> str:
    return f"## {stamp(hour_start(minute * MINUTE, zone), zone)}"
