"""Key facts of real runs: what whoever takes over at some moment must know, and whether a text holds it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from workload import Run, read_run

# A Chinese or Japanese character counts as a word.
_WORD = re.compile(r"[\u3041-\u30ff\u3400-\u9fff]|[^\W_\u3041-\u30ff\u3400-\u9fff]+")


class Fact(NamedTuple):
    at: int  # the history is the messages before this index
    evidence: list[list[str]]  # any one list of quotes is enough

    def is_in(self, normalised: str) -> bool:
        return any(all(quote in normalised for quote in quotes) for quotes in self.evidence)


def normalise(text: str) -> str:
    """Only the words, each between two spaces."""
    return " ".join(["", *_WORD.findall(re.sub(r"\\+[nrt]", " ", text.lower())), ""])


def load_facts(runs: Path, facts: Path) -> Iterable[tuple[str, Run, list[Fact]]]:
    """Each run that has a file of facts: a JSON list of {"at", "evidence"}."""
    for path in sorted(facts.glob("*.json")):
        listed = json.loads(path.read_text(encoding="utf-8"))
        known = [Fact(one["at"], [list(map(normalise, quotes)) for quotes in one["evidence"]]) for one in listed]
        yield path.stem, read_run(runs / f"{path.stem}.jsonl"), known
