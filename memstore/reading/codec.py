"""A digest as it is stored with its summary, and as a summariser's claims change it. See schemas/digest.body.json."""

from typing import Any

from msgspec import Struct, field, json
from msgspec.structs import astuple, replace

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

# A passage's fields, with its lead's key in place of the lead. A whole number stays one, which is shorter.
_Row = tuple[int, int, int, int, str, str, int | float, str, Key | None, int, int | float, str, Extent | None]


class _Size(Struct):
    """What every version has."""

    events: int
    tokens: int
    left_out: list[EventRange] = field(default_factory=list)
    version: int = 0


class _Stored(Struct, omit_defaults=True):
    """A record is stored as a row of its fields. A test holds their order to the schema."""

    events: int
    tokens: int
    left_out: list[EventRange]
    version: int
    number: int
    instructions: dict[str, int]
    spoken: int
    last_user: int
    turns: list[Turn]
    deeds: list[Deed]
    usual: dict[str, int]
    passages: list[_Row]
    leads: list[_Row]
    closing: list[Key]
    todos_listed_at: int
    todos: tuple[Todo, ...]
    tasks: dict[str, Todo]
    places: dict[str, tuple[int, str]]
    files: dict[str, FileUse]
    commands: dict[str, Command]
    claims: list[Claimed] = field(default_factory=list)
    briefed: list[int] = field(default_factory=list)


def encode(digest: Digest) -> str:
    """Of an outdated digest, only what every version has."""
    size = {"events": digest.events, "tokens": digest.tokens, "left_out": digest.left_out}
    return json.encode(size if digest.is_outdated else _stored(digest)).decode()


def decode(text: str) -> Digest:
    """One of another version comes back outdated, and holds only its size and what it left out.

    It is made again from its events, so that no old layout needs a branch here.
    """
    if (size := json.decode(text, type=_Size)).version != VERSION:
        return Digest(size.events, size.tokens, left_out=size.left_out, is_outdated=True)
    stored = json.decode(text, type=_Stored)
    rows = {row[:2]: row for row in (*stored.leads, *stored.passages)}
    return Digest(
        events=stored.events,
        counted=stored.tokens,
        left_out=stored.left_out,
        number=stored.number,
        instructions=stored.instructions,
        spoken=stored.spoken,
        last_user=stored.last_user,
        turns=stored.turns,
        deeds=stored.deeds,
        usual=Usual(stored.usual),
        passages=[_passage(rows, row) for row in stored.passages],
        closing=[_passage(rows, rows[key]) for key in stored.closing],
        todos=Todos(stored.todos_listed_at, stored.todos, tuple(stored.tasks.items())),
        places=stored.places,
        files=stored.files,
        claims=stored.claims,
        briefed=set(stored.briefed),
        commands=stored.commands,
    )


def _stored(digest: Digest) -> _Stored:
    listed, kept = {passage.key: passage for passage in digest.passages}, [*digest.passages, *digest.closing]
    leads = {lead.key: lead for one in kept for lead in one.with_leads() if lead.key not in listed}
    return _Stored(
        events=digest.events,
        tokens=digest.tokens,
        left_out=digest.left_out,
        version=VERSION,
        number=digest.number,
        instructions=digest.instructions,
        spoken=digest.spoken,
        last_user=digest.last_user,
        turns=digest.turns,
        deeds=digest.deeds,
        usual=digest.usual,
        passages=[*map(_row, listed.values())],
        leads=[*map(_row, leads.values())],
        closing=[passage.key for passage in digest.closing],
        todos_listed_at=digest.todos.listed_at,
        todos=digest.todos.listed,
        tasks=dict(digest.todos.tasks),
        places=digest.places,
        files=digest.files,
        commands=digest.commands,
        claims=digest.claims,
        briefed=sorted(digest.briefed),
    )


def _row(passage: Passage) -> Any:
    fields = astuple(passage)
    return *fields[:8], passage.lead and passage.lead.key, *fields[9:]


def _passage(rows: dict[Key, _Row], row: _Row, depth: int = 0) -> Passage:
    lead = _passage(rows, rows[row[8]], depth + 1) if row[8] and depth < _LEADS_DEEP else None
    return Passage(*row[:8], lead, *row[9:])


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
        digest.passages[index] = replace(digest.passages[index], rule=1.0)
    return bool(copied)
