"""What many steps show that one does not: what each tool usually says, and what the agent does with its answers."""

import bisect
import functools
import itertools
import math
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from memstore.reading.ledger import ACTS, EDITS, LOOKS, READS, RUNS, Deed
from memstore.reading.passages import (
    BULK,
    DOCUMENT,
    EDGE,
    ENTRY,
    FAILED,
    IDS,
    LINE,
    ODD,
    PRINTED,
    USER,
    WHOLE,
    Key,
    Passage,
)
from memstore.reading.prose import kind_of, values_in, without_labels, wording_of, words_of

_FORMS = frozenset({WHOLE, LINE, ODD, IDS, DOCUMENT})
_UNNAMED = ("", "routine", "lines")  # bulk that is no table
_RARE = 3.0  # the news in a part that the tool seldom says
_ENOUGH = 3  # results, before anything is usual
_SELDOM = 0.15  # of a tool's results
_HABITUAL = 0.2  # of a tool's results must share the kind of its mean part
_KEPT = 500
_FEW_VALUES, _MOST_PAGES = 4, 12
_TOO_SOON, _MAY_BE_USED = 3, 0.02  # with so few steps after a list, its use cannot be told yet
_LONGEST_ITEM = 90  # characters
_NEVER = 0, 0
_PROCESS_ID = re.compile(r"\bID:? (\w+)")


class Usual(dict[str, int]):
    """Counts by hashes: each tool's results, and those that have each kind of part and each part.

    A part is news to the degree that the tool's other results lack it. Each tool also has two sums over its parts,
    whose ratio says how far it repeats itself: the earlier results that `had` the part's kind, and that `could`.
    """

    def learn(self, passages: Iterable[Passage]) -> None:
        """From the passages of one step."""
        results, parts = set[tuple[int, str]](), list[tuple[str, str]]()
        for passage in passages:
            if keys := _keys_of(passage):
                place = passage.lead.place if passage.lead else 0
                results.update((place, key) for key in keys)
                parts.append(keys[:2])
        for tool, kind in parts:
            self[f"{tool} had"] = self.get(f"{tool} had", 0) + self.get(kind, 0)
            self[f"{tool} could"] = self.get(f"{tool} could", 0) + self.get(tool, 0)
        for _, key in results:
            self[key] = self.get(key, 0) + 1

    def most_usual(self) -> "Usual":
        repeated = [item for item in self.items() if item[1] > 1]
        return Usual(sorted(repeated, key=lambda item: (-item[1], item[0]))[:_KEPT])

    def news(self, piece: Passage) -> float | None:
        """From `_RARE` down toward 0. None if the tool has no habits to judge it by."""
        if not (keys := _keys_of(piece)):
            return None
        tool, kind, text = keys
        results = self.get(tool, 0)
        if results < _ENOUGH or self.get(f"{tool} had", 0) <= self.get(f"{tool} could", 0) * _HABITUAL:
            return None
        alike, same = self.get(kind, 1), self.get(text, 1)
        if alike <= max(1, results * _SELDOM):
            return _RARE / math.sqrt(alike * same)
        return 1 / max(math.sqrt(alike), same)


class Habits:
    """What the steps show of a pool's results. If it `expects_more` steps, a new list may yet be used."""

    def __init__(self, deeds: Sequence[Deed], pool: Collection[Passage], expects_more: bool) -> None:
        self._deeds, self._pool, self._expects_more = deeds, pool, expects_more

    @cached_property
    def latest(self) -> set[Key]:
        """The last of each kind of lookup that the agent makes again and again."""
        lookups = [deed for deed in self._deeds if deed.effect in (LOOKS, RUNS)]
        counts = Counter(deed.kind for deed in lookups)
        return set({deed.kind: deed.key for deed in lookups if counts[deed.kind] > 2}.values())

    @cached_property
    def references(self) -> set[Key]:
        """The first lookup of each kind, unless it is only the first of many like records."""
        counts = Counter(deed.kind for deed in self._deeds)
        firsts = {deed.kind: deed for deed in reversed(self._deeds) if deed.effect != ACTS}.values()
        return {deed.key for deed in firsts if counts[deed.kind] < _ENOUGH or not deed.outcome}

    @cached_property
    def statuses(self) -> set[Key]:
        """Those of them that it repeats with the same arguments, which tell how things stand."""
        counts = Counter[tuple[str, str]]()
        for deed in self._deeds:
            counts[deed.kind, deed.target] += deed.times
        return {deed.key for deed in self._deeds if counts[deed.kind, deed.target] > 2} & self.latest

    @cached_property
    def passed_over(self) -> set[Key]:
        """The lookups whose target no action has had since, of the kinds where most have."""
        acted = _typed_in(deed for deed in self._deeds if deed.effect == ACTS)
        lookups = [deed for deed in self._deeds if deed.effect != ACTS and deed.target and acted]
        idle = [
            deed
            for deed in lookups
            if all(acted.get(value, _NEVER)[1] < deed.position for value in values_in(deed.target))
        ]
        counts, idle_counts = Counter(deed.kind for deed in lookups), Counter(deed.kind for deed in idle)
        return {deed.key for deed in idle if idle_counts[deed.kind] * 2 <= counts[deed.kind]}

    @cached_property
    def outdated(self) -> set[Key]:
        """The reads of files that have been changed since."""
        edited = {deed.target: deed.position for deed in self._deeds if deed.effect == EDITS and not deed.failed}
        return {deed.key for deed in self._deeds if deed.effect == READS and edited.get(deed.target, 0) > deed.position}

    @cached_property
    def slices(self) -> set[Key]:
        """The reads of files that the agent goes through part by part."""
        reads = [deed for deed in self._deeds if deed.effect == READS]
        counts = Counter(deed.target for deed in reads)
        return {deed.key for deed in reads if counts[deed.target] >= _ENOUGH}

    @cached_property
    def lists(self) -> dict[int, float]:
        """From 0 to 1, by a result's position: how far the later steps have been working through what it lists.

        Results of like calls in a row are the pages of one list.
        """
        deeds = sorted(self._deeds)
        runs = [list(run) for _, run in itertools.groupby(deeds, lambda deed: deed.kind)]
        first_page = {deed.key: run[0].position for run in runs if len(run) < _MOST_PAGES for deed in run}
        typed, items = dict[int, set[int]](), dict[int, dict[int, int]]()
        for piece in self._pool if deeds else ():
            is_receipt = piece.lead is not None and piece.lead.form == ACTS  # it names what the agent typed already
            if piece.speaker in PRINTED and may_list(piece) and not is_receipt:
                start = first_page.get(piece.lead.key, piece.position) if piece.lead else piece.position
                typed.setdefault(start, set()).update(self._typed_from(piece))
                items.setdefault(start, {})[piece.position] = (
                    (piece.extent.bulk or piece.extent.total) if piece.extent else 1
                )
        positions, use = [deed.position for deed in deeds], dict[int, float]()
        for start, steps in typed.items():
            later = len(positions) - bisect.bisect(positions, max(items[start]))
            if len(steps) > 2:
                of_steps, of_items = 6 * len(steps) / (later + 8), 12 * len(steps) / sum(items[start].values())
                use |= dict.fromkeys(items[start], min(1, of_steps, of_items) ** 3)
            elif later < _TOO_SOON and self._expects_more:
                use |= dict.fromkeys(items[start], _MAY_BE_USED)
        return use

    def is_beside_a_list(self, piece: Passage) -> bool:
        """Whether it is lines of one kind, of which the agent has typed none."""
        first, *others = piece.text.split(" | ", _ENOUGH)[:_ENOUGH]
        is_one_kind = len(others) == _ENOUGH - 1 and all(kind_of(line) == kind_of(first) for line in others)
        return is_one_kind and kind_of(first) not in self._listed_kinds

    @cached_property
    def _listed_kinds(self) -> set[bytes]:
        return {kind_of(line) for one in self._used_parts for line in one.text.split(" | ")}

    def is_worked_through(self, piece: Passage) -> bool:
        """Whether the agent has typed values of this part of a list, and has gone on to a later part."""
        return bool(self._typed_from(piece)) and piece.place < self._in_hand[piece.position]

    @cached_property
    def _in_hand(self) -> dict[int, int]:
        return {one.position: one.place for one in self._used_parts}

    @cached_property
    def _used_parts(self) -> list[Passage]:
        """The parts of lists that have a value which the agent went on to type."""
        return [one for one in self._pool if one.position in self.lists and self._typed_from(one)]

    @cached_property
    def odd_kinds(self) -> Counter[bytes]:
        return Counter(first_kind(piece) for piece in self._pool if piece.form in (ODD, IDS))

    def leads_on(self, piece: Passage) -> bool:
        """Whether it names something still to be visited: the agent has typed what other lines of its kind name."""
        is_new = (not value.isalpha() and value not in self._typed for value in values_in(piece.text))
        return first_kind(piece) in self._followed_kinds and any(is_new)

    def is_mended(self, call: Passage) -> bool:
        """Whether the same call has worked since."""
        return self._worked.get((call.name, wording_of(call.text)), 0) > call.position

    def is_asked_after(self, started: Passage) -> bool:
        """Whether a later step has the last word of a process."""
        return any(self._typed.get(value, _NEVER)[1] > started.position for value in _PROCESS_ID.findall(started.text))

    @cached_property
    def _typed(self) -> dict[str, tuple[int, int]]:
        return _typed_in(self._deeds)

    @cached_property
    def _typed_values(self) -> frozenset[str]:
        return frozenset(self._typed)

    @cached_property
    def _typed_phrases(self) -> dict[int, int]:
        """Where each argument of several words, or all of a step's arguments, were last typed."""
        return {phrase: deed.position for deed in self._deeds for phrase in _long_arguments_in(deed.target)}

    @cached_property
    def _followed_kinds(self) -> set[bytes]:
        return {first_kind(piece) for piece in self._pool if piece.form in (ODD, IDS) and self._typed_from(piece)}

    @cached_property
    def _worked(self) -> dict[tuple[str, tuple[str, ...]], int]:
        calls = (one.lead for one in self._pool if one.lead and one.speaker in PRINTED and one.speaker != FAILED)
        return {(call.name, wording_of(call.text)): call.position for call in calls}

    def _typed_from(self, piece: Passage) -> set[int]:
        """The steps, by position, in which the agent last typed each of the values that it got from a result."""
        own, steps = values_in(piece.lead.text) if piece.lead else (), set[int]()
        for value in self._typed_values & values_in(piece.text) if self._typed else ():
            first, last = self._typed[value]
            if first > piece.position and value not in own:
                steps.add(last)
        if piece.form == BULK and (phrases := self._typed_phrases):
            steps.update(filter(None, map(phrases.get, _items_in(piece.text))))
        return {step for step in steps if step > piece.position}


@functools.lru_cache(maxsize=1024)
def _items_in(bulk: str) -> tuple[int, ...]:
    items = bulk.replace("; ", " | ").split(" | ")
    return tuple(_wording_hash(item) for item in items if len(item) < _LONGEST_ITEM)


@functools.lru_cache(maxsize=2048)
def _long_arguments_in(target: str) -> tuple[int, ...]:
    return tuple(_wording_hash(text) for text in {target, *target.split(", ")} if text.count(" ") > 1)


def _wording_hash(text: str) -> int:
    return hash(tuple(words_of(text)))


def may_list(piece: Passage) -> bool:
    """Whether it may hold a list's items, and not prose or the wide columns that follow a table."""
    is_beside_a_list = piece.form == EDGE and piece.extent is not None and piece.extent.bulk_name not in _UNNAMED
    return piece.form not in (DOCUMENT, ENTRY) and not is_beside_a_list


def first_kind(piece: Passage) -> bytes:
    return kind_of(piece.text.partition(" | ")[0])


def _typed_in(deeds: Iterable[Deed]) -> dict[str, tuple[int, int]]:
    """Where each value was first and last a step's only argument, or an id among its few."""
    typed: dict[str, tuple[int, int]] = {}
    for deed in deeds:
        for value in _arguments_in(deed.target):
            typed[value] = typed[value][0] if value in typed else deed.position, deed.position
    return typed


@functools.lru_cache(maxsize=2048)
def _arguments_in(target: str) -> tuple[str, ...]:
    values = values_in(target)
    return tuple(value for value in values if len(values) == 1 or not value.isalpha()) * (len(values) <= _FEW_VALUES)


def _keys_of(passage: Passage) -> tuple[str, str, str] | None:
    """Messages of one template count as one tool's results, since a program may be writing them."""
    if passage.form in _FORMS and passage.lead:
        return _keys(passage.lead.name, passage.lead.text, passage.text, passage.form == ODD)
    return _keys(passage.form, "", passage.text, False) if passage.speaker == USER and passage.form else None


@functools.lru_cache(maxsize=8192)
def _keys(tool: str, arguments: str, text: str, has_one_kind: bool) -> tuple[str, str, str]:
    """A command's first words count as its tool. What only repeats an argument is no part of a text."""
    command = arguments.split(maxsplit=2)[:2] if "=" not in arguments.partition(" ")[0] else []
    seed = zlib.crc32(" ".join([tool, *filter(str.isalpha, command)]).encode(errors="replace"))
    text = without_labels(text)
    for value in sorted(values_in(arguments), key=lambda value: (-len(value), value)):
        text = text.replace(value, "")
    kind = kind_of(text.partition(" | ")[0] if has_one_kind else text)
    hashes = seed, zlib.crc32(kind + b"\0", seed), zlib.crc32(b"\0" + text.encode(errors="replace"), seed)
    return f"{hashes[0]:x}", f"{hashes[1]:x}", f"{hashes[2]:x}"
