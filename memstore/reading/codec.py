"""A digest as it is stored with its summary, and as a summariser's claims change it. See schemas/digest.body.json."""

import json
from typing import Any

from memstore.model.records import EXTRACTIVE, Claim, Summary
from memstore.model.refs import EventRange, event_positions
from memstore.model.text import readable
from memstore.reading.claims import ASKED, FORMER_KINDS, Claimed
from memstore.reading.digest import Command, Digest, FileUse
from memstore.reading.habits import Usual
from memstore.reading.ledger import Deed
from memstore.reading.passages import USER, Extent, Key, Passage
from memstore.reading.prose import thoughts_in
from memstore.reading.requests import Todo, Todos, Turn

VERSION = 3
_LEADS_DEEP = 8


def encode(digest: Digest) -> str:
    """Of an outdated digest, only what every version has."""
    stored: dict[str, object] = {"events": digest.events, "tokens": digest.tokens, "left_out": digest.left_out}
    if not digest.is_outdated:
        stored |= _contents(digest)
    return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))


def decode(text: str) -> Digest:
    """One of another version comes back outdated, and holds only its size and what it left out.

    It is made again from its events, so that no old layout needs a branch here.
    """
    stored = json.loads(text)
    left_out = [EventRange(*bounds) for bounds in stored.get("left_out", ())]
    if stored.get("version") != VERSION:
        return Digest(stored["events"], stored["tokens"], left_out=left_out, is_outdated=True)
    rows = {(row[0], row[1]): row for row in (*stored["leads"], *stored["passages"])}
    return Digest(
        events=stored["events"],
        tokens=stored["tokens"],
        left_out=left_out,
        number=stored["number"],
        instructions=stored["instructions"],
        spoken=stored["spoken"],
        last_user=stored["last_user"],
        turns=[Turn(*row) for row in stored["turns"]],
        deeds=[Deed(*row) for row in stored["deeds"]],
        usual=Usual(stored["usual"]),
        passages=[_passage(rows, row) for row in stored["passages"]],
        closing=[_passage(rows, key) for key in stored["closing"]],
        todos=Todos(
            stored["todos_listed_at"],
            tuple(Todo(*row) for row in stored["todos"]),
            tuple((name, Todo(*row)) for name, row in stored["tasks"].items()),
        ),
        places={place: (position, name) for place, (position, name) in stored["places"].items()},
        files={path: FileUse(*row) for path, row in stored["files"].items()},
        claims=[Claimed(*row) for row in stored.get("claims", ())],
        briefed=set(stored.get("briefed", ())),
        commands={key: Command(*row) for key, row in stored["commands"].items()},
    )


def _contents(digest: Digest) -> dict[str, object]:
    """A record is stored as a row of its fields. A test holds their order to the schema."""
    listed, kept = {passage.key: passage for passage in digest.passages}, [*digest.passages, *digest.closing]
    leads = {lead.key: lead for one in kept for lead in one.with_leads() if lead.key not in listed}
    return {
        "version": VERSION,
        "number": digest.number,
        "instructions": digest.instructions,
        "spoken": digest.spoken,
        "last_user": digest.last_user,
        "turns": digest.turns,
        "deeds": digest.deeds,
        "usual": digest.usual,
        "passages": [_passage_row(passage) for passage in listed.values()],
        "leads": [_passage_row(lead) for lead in leads.values()],
        "closing": [passage.key for passage in digest.closing],
        "todos_listed_at": digest.todos.listed_at,
        "todos": digest.todos.listed,
        "tasks": dict(digest.todos.tasks),
        "places": digest.places,
        "files": digest.files,
        "commands": digest.commands,
    } | {key: value for key, value in (("claims", digest.claims), ("briefed", sorted(digest.briefed))) if value}


def _passage_row(passage: Passage) -> tuple[object, ...]:
    return (*passage[:8], passage.lead and passage.lead.key, *passage[9:])


def _passage(rows: dict[Key, Any], key: list[int], depth: int = 0) -> Passage:
    *start, lead, times, rule, form, extent = rows[key[0], key[1]]
    lead = _passage(rows, lead, depth + 1) if lead and depth < _LEADS_DEEP else None
    return Passage._make((*start, lead, times, rule, form, extent and Extent(*extent)))


def digest_in(summary: Summary) -> Digest:
    digest = decode(summary.digest_json)
    if summary.summarizer == EXTRACTIVE:
        return digest
    claims = summary.claims or [Claim("", thought.text) for thought in thoughts_in(readable(summary.text))]
    for rank, claim in enumerate(claims):
        claimed = _claimed(claim, rank, summary)
        if not (claim.kind == ASKED and _raise_users_words(digest, claimed)):
            digest.claims.append(claimed)
    return digest


def _claimed(claim: Claim, rank: int, summary: Summary) -> Claimed:
    first, last = summary.first_event, summary.last_event
    position = max((at for at in event_positions(claim.refs) if first <= at <= last), default=first)
    kind, text = (" ".join(readable(text).split()) for text in (claim.kind, claim.text))
    return Claimed(position, FORMER_KINDS.get(kind, kind), text, rank, summary.tier, first, last)


def _raise_users_words(digest: Digest, asked: Claimed) -> bool:
    """Have the record keep as a rule the user's own passages that a claim copies. False if the digest has none."""
    copied = [
        index
        for index, one in enumerate(digest.passages)
        if (one.position, one.speaker) == (asked.position, USER) and (asked.text in one.text or one.text in asked.text)
    ]
    for index in copied:
        digest.passages[index] = digest.passages[index]._replace(rule=1.0)
    return bool(copied)
