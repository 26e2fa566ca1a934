"""The ledger: every step in brief, so that those with no line of their own can be merged into lines of like steps."""

import bisect
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from memstore.reading.passages import Key, Line, times
from memstore.reading.prose import without_times, wording_of

# What a step does: it changes something, edits or reads a file, runs a command, or looks something else up.
ACTS, EDITS, READS, RUNS, LOOKS = "acts", "edits", "reads", "runs", "looks"
NO_TARGET = "()"  # of a call with no arguments
_KINDS_KEPT = 40
_LONG_CELL = 24  # characters
_IS_CUT = re.compile("…|<<")
_ALL, _FEW_STEPS = "all ", 3


class Deed(Struct, frozen=True, gc=False, array_like=True, order=True):
    """One step, or `times` like steps between `position` and `other_end`."""

    position: int  # of the call
    place: int
    number: int
    micros: int
    kind: str  # the tool, with a command's program
    effect: str
    failed: bool = False
    names: str = ""  # of the arguments in `target`
    target: str = ""  # empty once it is only counted
    fields: str = ""  # the names of the values in `outcome`
    outcome: str = ""
    times: int = 1
    other_end: int = 0

    @property
    def key(self) -> Key:
        return self.position, self.place

    @property
    def start(self) -> int:
        return min(self.position, self.other_end or self.position)

    @property
    def end(self) -> int:
        return max(self.position, self.other_end)

    def plus(self, later: "Deed") -> "Deed":
        return replace(self, times=self.times + later.times, other_end=max(self.end, later.end), number=later.number)

    def after(self, earlier: "Deed") -> "Deed":
        return replace(self, times=self.times + earlier.times, other_end=min(self.start, earlier.start))


def as_row(cells: Collection[str]) -> str:
    """Names or values, between commas. One that has a comma of its own is quoted, unless it is in brackets."""
    if len(cells) == 1:
        return "".join(cells)
    return ", ".join(
        _quoted(cell) if ", " in cell and cell[0] + cell[-1] not in ("[]", "{}") else cell for cell in cells
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _cells(row: str, names: Sequence[str]) -> list[str] | None:
    """A row's value for each of the names, unless commas or a cut leave that in doubt."""
    cells = row.split(", ")
    may_end_inside_a_cell = row.endswith("…") and any(opening in row for opening in '"[{')
    is_in_doubt = may_end_inside_a_cell or any(name.startswith('"') for name in names)
    return cells if len(cells) == len(names) and (len(names) == 1 or not is_in_doubt) else None


def without_repeats(deeds: Sequence[Deed]) -> list[Deed]:
    """Steps that did and got the same stand as the latest of them, with their count."""
    latest: dict[object, Deed] = {}
    for deed in deeds:
        same = deed.kind, deed.failed, deed.names, deed.target, deed.fields, without_times(deed.outcome)
        if earlier := latest.pop(same, None):
            deed = deed.after(earlier) if deed.target else earlier.plus(deed)
        latest[same] = deed
    return list(latest.values())


def fewer_deeds(deeds: list[Deed], most: int) -> list[Deed]:
    """About `most`. The oldest lookups, and then the oldest actions, are only counted."""
    if len(deeds) <= most:
        return deeds
    deeds = without_repeats(deeds)
    lately = max(deed.number for deed in deeds) - most // 2
    ordered = sorted(deeds, key=lambda deed: (bool(deed.target), deed.effect == ACTS or deed.number > lately, deed.key))
    older, counted = ordered[:-most], dict[object, Deed]()
    kinds = {kind for kind, _ in Counter(deed.kind for deed in older).most_common(_KINDS_KEPT)}
    for deed in sorted(older):
        kind = deed.kind if deed.kind in kinds else "other"
        where = deed.start, deed.place, deed.number, deed.micros
        deed = Deed(*where, kind, deed.effect, deed.failed, times=deed.times, other_end=deed.end)
        same = deed.kind, deed.failed
        counted[same] = counted[same].plus(deed) if same in counted else deed
    return sorted([*counted.values(), *ordered[-most:]])


class Tally:
    """The lines of like steps. No line reaches across one of `breaks`, where the user spoke."""

    def __init__(self, deeds: Iterable[Deed], breaks: Sequence[int]) -> None:
        spans: dict[int, list[Deed]] = {}
        for deed in deeds:
            spans.setdefault(bisect.bisect(breaks, deed.position), []).append(deed)
        self.runs: dict[tuple[int, str, bool, str], list[Deed]] = {}
        for span, within in spans.items():
            failing = {deed.kind for deed in within if deed.failed}
            worked = {_attempt(deed): deed.position for deed in within if deed.kind in failing and not deed.failed}
            for deed in without_repeats(within):
                if deed.failed and worked.get(_attempt(deed), 0) > deed.position:
                    continue  # a retry that worked takes its place
                self.runs.setdefault((span, deed.kind, deed.failed, deed.names), []).append(deed)
        self.runs = {key: _slimmed(run) for key, run in self.runs.items()}

    def polls(self) -> dict[Key, str]:
        """By the last of each call that was made many times, what its own line says of the others."""
        polls: dict[object, Deed] = {}
        for deed in sorted(itertools.chain.from_iterable(self.runs.values())):
            if deed.effect not in (EDITS, READS) and deed.target and not _IS_CUT.search(deed.target):
                same = deed.kind, deed.names, deed.target
                polls[same] = deed.after(polls[same]) if same in polls else deed
        many = (deed for deed in polls.values() if deed.times > _FEW_STEPS)
        return {deed.key: f" [called{times(deed.times)} since e{deed.start}]" for deed in many}

    def lines(self, shown: Set[Key], targets: Set[Key], outcomes: Set[Key]) -> list[Line]:
        """Of the runs that have chosen `targets`, without the steps that are `shown` elsewhere."""
        lines = []
        for run in self.runs.values():
            rest = [deed for deed in run if deed.key not in shown]
            if listed := [deed for deed in rest if deed.key in targets]:
                lines.append(Line(rest[0].position, rest[0].micros, _run_line(rest, listed, outcomes)))
        return lines


def _slimmed(run: list[Deed]) -> list[Deed]:
    """An argument or a field that is the same in all the steps is said once, with its name."""
    named = [deed for deed in run if deed.target]
    if len(named) <= _FEW_STEPS:
        return run
    names, targets = _varying([deed.names for deed in named], [deed.target for deed in named])
    fields, outcomes = _varying([deed.fields for deed in named], [deed.outcome for deed in named])
    slim = {
        deed.key: replace(deed, names=name, target=target, fields=field, outcome=outcome)
        for deed, name, target, field, outcome in zip(named, names, targets, fields, outcomes, strict=True)
    }
    return [slim.get(deed.key, deed) for deed in run]


def _varying(headings: list[str], rows: list[str]) -> tuple[list[str], list[str]]:
    """The same rows under their headings, with each column of one value moved into the heading."""
    names = headings[0].split(", ")
    cells = [found for row in rows if (found := _cells(row, names))]
    if len(cells) < len(rows) or len(set(headings)) > 1:
        return headings, rows
    differs = [len(set(column)) > 1 for column in zip(*cells, strict=True)]
    if all(differs) or not any(differs):
        return headings, rows
    same = [f"{_ALL}{name}={cell}" for name, cell, does in zip(names, cells[0], differs, strict=True) if not does]
    heading = ", ".join([*itertools.compress(names, differs), *same])
    return [heading] * len(rows), [", ".join(itertools.compress(row, differs)) for row in cells]


def _attempt(deed: Deed) -> object:
    return deed.kind, deed.names, wording_of(deed.target)


def shared_outcome(run: Sequence[Deed]) -> bool:
    return all((deed.fields, deed.outcome) == (run[0].fields, run[0].outcome) for deed in run)


def target_after(neighbour: Deed | None, deed: Deed) -> str:
    """Its target, without a long first argument that is also the neighbour's."""
    first, _, rest = deed.target.partition(", ")
    is_plain = len(first) >= _LONG_CELL and first[0] not in '"[{' and ", " in deed.names
    is_shared = neighbour is not None and rest and is_plain and neighbour.target.startswith(f"{first}, ")
    return f"[the same], {rest}" if is_shared else deed.target


def _span(deeds: Sequence[Deed]) -> str:
    first, last = min(deed.start for deed in deeds), max(deed.end for deed in deeds)
    return f"e{first}-e{last}" if last > first else f"e{first}"


def _run_line(run: list[Deed], listed: list[Deed], outcomes: Set[Key]) -> str:
    first, is_shared = listed[0], shared_outcome(listed)
    told = [] if is_shared else [deed for deed in listed if deed.key in outcomes]
    fields = Counter(deed.fields for deed in told).most_common(1)[0][0] if told else ""
    rows = []
    for before, deed in zip([None, *listed], listed, strict=False):
        row = target_after(before, deed)
        if told and deed.key in outcomes:
            outcome = _outcome(deed, deed.fields != fields)
            row += f" → {_quoted(outcome) if '; ' in outcome else outcome}"  # or its end would read as another step
        rows.append(row.removeprefix(f"{NO_TARGET} → ") + times(deed.times))
    steps = sum(deed.times for deed in run)
    if unlisted := steps - sum(deed.times for deed in listed):
        rows.insert(0, f"[{unlisted} not listed]")
    columns = " → ".join(filter(None, [first.names, fields]))
    start = f"{_span(run)} {'failed ' * first.failed}calls {first.kind}{times(steps)}"
    is_told = is_shared and first.outcome and not outcomes.isdisjoint(deed.key for deed in listed)
    each = "each listed " if not shared_outcome(run) else "each " * (len(listed) > 1)
    end = f" → {each}{_outcome(first, True)}" if is_told else ""
    return f"{start}{f' ({columns})' if columns else ''}: {'; '.join(rows)}{end}"


def _outcome(deed: Deed, with_names: bool) -> str:
    if not (with_names and deed.fields):
        return deed.outcome
    names = deed.fields.split(", ")
    same = [name.removeprefix(_ALL) for name in names if name.startswith(_ALL) and "=" in name]
    if len(names) == 1:
        return f"{deed.fields}={deed.outcome}"
    if not (values := _cells(deed.outcome, names[: len(names) - len(same)])):
        return f"({deed.fields}): {deed.outcome}"
    return ", ".join([*map("=".join, zip(names, values, strict=False)), *same])


def count_line(deeds: Collection[Deed], kinds: int) -> str:
    """How often each of the commonest `kinds` of step was taken. Empty if there is none."""
    counts, failures = Counter([deed.kind for deed in deeds]), sum([deed.times for deed in deeds if deed.failed])
    for deed in [deed for deed in deeds if deed.times > 1]:
        counts[deed.kind] += deed.times - 1
    named = counts.most_common(kinds)
    others = counts.total() - sum(count for _, count in named)
    parts = [f"{kind}{times(count)}" for kind, count in named] + [f"[+{others} others]"] * bool(others)
    failed = f", {failures} failed" if failures else ""
    return f"Calls in all ({counts.total()}{failed}): {', '.join(parts)}" if counts else ""
