"""A group's lasting facts, which a model writes from the statements that the group's tier has kept.

They are written anew each time, from the statements alone, so that a later fact replaces an earlier one and no mistake
is carried on.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from memstore.compactors.group import Lasting
from memstore.llm.passages import Excerpt
from memstore.model.records import EXTRACTIVE, Claim, Summary
from memstore.model.refs import GROUP_TIER
from memstore.model.times import MINUTE, stamp
from memstore.model.tokens import count_tokens
from memstore.reading.statements import within
from memstore.storage.log import Log
from memstore.storage.reader import END
from memstore.storage.writer import fingerprint

_TOKENS = 10_000  # of statements
_SLOT = 10 * MINUTE  # each allows one call for a group, among all processes


class FactsJob(NamedTuple):
    group: str
    tier: Summary
    sessions: list[str]  # all that the tier quotes, the latest last
    passages: list[Excerpt]
    generation: int
    key: bytes  # the same for as long as the facts that were written from it stand

    def reserve(self, log: Log) -> bool:
        """False if the group has had its call for now."""
        with log.write(self.sessions[-1], shared=True) as writer:
            return writer.register_key(_slot(log, self.group), self.tier.position) is None

    def commit(self, log: Log, name: str, facts: Sequence[Claim]) -> bool:
        """They join the tier's current version, unless something that they may rest on has been taken back."""
        with log.write(self.sessions[-1], shared=True) as writer:
            old = writer.group_summary(self.group)
            is_taken_back = writer.retractions_in_group(self.group, self.tier.position, END)
            if old is None or is_taken_back or writer.generation() != self.generation:
                return False
            claims = json.dumps([(one.kind, one.text, one.refs) for one in facts], ensure_ascii=False)
            text = "\n".join(f"{one.text} ({' '.join(one.refs)})" for one in facts)
            new = replace(old, micros=log.now(), replaces=old.position, summarizer=name, claims_json=claims)
            made = writer.append_group_summary(replace(new, text=text, tokens=count_tokens(text)))
            writer.register_key(self.key, made.position)
            outcome = {"job": GROUP_TIER, "outcome": "ok", "summarizer": name, "refs": [made.ref]}
            writer.append_measure(None, log.now(), "compaction", outcome)
        return True


def is_free(log: Log, group: str) -> bool:
    with log.read() as reader:
        return reader.key_position(_slot(log, group)) is None


def _slot(log: Log, group: str) -> bytes:
    return fingerprint("a call for the group's facts", group, log.now() // _SLOT)


def job_for(log: Log, group: str) -> FactsJob | None:
    """None if the facts are up to date."""
    with log.read() as reader:
        tier = reader.group_summary(group)
        if tier is None or tier.summarizer != EXTRACTIVE or reader.retractions_in_group(group, tier.position, END):
            return None
        quoted = Lasting.of(reader, tier).statements
        statements = sorted(within([one for one in quoted if one.is_lasting], _TOKENS), key=lambda one: one.position)
        key = fingerprint("the group's facts", group, json.dumps([one.text for one in statements]))
        if not statements or (tier.claims and reader.key_position(key)):
            return None
        sessions = [*dict.fromkeys(one.session for one in sorted(quoted, key=lambda one: -one.position))][::-1]
        passages = [
            Excerpt((f"e{one.position}",), one.speaker, f"{stamp(one.micros, log.zone)} {one.name}: {one.text}")
            for one in sorted(statements, key=lambda one: one.micros)
        ]
        return FactsJob(group, tier, sessions, passages, reader.generation(), key)
