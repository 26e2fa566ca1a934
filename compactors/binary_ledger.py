"""Summaries that keep the functions, renames and types recovered in binary analysis, word for word."""

import re
from collections.abc import Iterator

from memstore import Claim, Draft, Event, SummaryJob

_PLACEHOLDER = r"(?:FUN|sub|fcn)[_.][0-9A-Fa-f]{4,16}"
_RENAME = re.compile(rf"""\b({_PLACEHOLDER})[`'"]?(?: (?:to|as|->|→) |", ?"(?:new_?)?[nN]ame": ?)[`'"]?(\w+)""")
_SIGNATURE = re.compile(r"^(?!return|else)(?:\w+[ *]+){1,5}([A-Za-z_][\w.]*)\([^(){};]{0,400}\)(?=\s*\{)", re.MULTILINE)
_TYPE = re.compile(r"\b(?:struct|union|enum) (\w+)\s*\{(?:[^{}]|\{[^{}]{0,1000}\}){1,4000}\}")
_TITLES = {"type": "Types", "rename": "Renamed", "function": "Functions"}


class BinaryLedger:
    """A later definition of a name replaces the earlier one."""

    name = "binary-ledger"

    def summarize(self, job: SummaryJob) -> Draft | None:
        claims = [claim for event in job.events for claim in _read(event)]
        claims += [claim for summary in job.summaries for claim in summary.claims]
        ledger = {(claim.kind, _subject(claim)): claim for claim in claims}
        if not ledger:
            return None
        lines = []
        for kind, title in _TITLES.items():
            if entries := [f"- {claim.text} ({claim.refs[0]})" for claim in ledger.values() if claim.kind == kind]:
                lines += [f"{title}:", *entries]
        return Draft("\n".join([*lines, job.extractive]), tuple(ledger.values()))


def _read(event: Event) -> Iterator[Claim]:
    text = event.text.replace("\\n", "\n")  # code inside a call's JSON arguments
    for kind, pattern in (("type", _TYPE), ("function", _SIGNATURE)):
        yield from (Claim(kind, " ".join(match[0].split()), (event.ref,)) for match in pattern.finditer(text))
    if "renam" in text.lower():
        yield from (Claim("rename", f"{old} → {new}", (event.ref,)) for old, new in _RENAME.findall(text))


def _subject(claim: Claim) -> str:
    if claim.kind == "function":
        return claim.text.partition("(")[0].replace("*", " ").split()[-1]
    return claim.text.replace("{", " ").split()[claim.kind == "type"]
