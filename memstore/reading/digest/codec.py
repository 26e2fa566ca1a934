"""A digest as it is stored with its summary. schemas/digest.body.json describes it."""

import json
from typing import Any

from memstore.model.refs import EventRange
from memstore.reading.digest.digest import Digest
from memstore.reading.digest.work import Command, FileUse
from memstore.reading.ledger import Deed
from memstore.reading.passages import Extent, Key, Passage
from memstore.reading.requests import Turn
from memstore.reading.todos import Todo, Todos

VERSION = 3
_LEADS_DEEP = 8


def encode(digest: Digest) -> str:
    """Of an outdated digest, only what every version has."""
    stored: dict[str, object] = {"events": digest.events, "tokens": digest.tokens, "left_out": digest.left_out}
    if not digest.is_outdated:
        stored |= _contents(digest)
    return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))


def decode(text: str) -> Digest:
    """One of another version comes back outdated, and holds only its size and what it left out."""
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
        last_user=stored["last_user"],
        turns=[Turn(*row) for row in stored["turns"]],
        deeds=[Deed(*row) for row in stored["deeds"]],
        passages=[_passage(rows, row) for row in stored["passages"]],
        closing=[_passage(rows, key) for key in stored["closing"]],
        todos=Todos(
            stored["todos_listed_at"],
            tuple(Todo(*row) for row in stored["todos"]),
            tuple((name, Todo(*row)) for name, row in stored["tasks"].items()),
        ),
        places={place: (position, name) for place, (position, name) in stored["places"].items()},
        files={path: FileUse(*row) for path, row in stored["files"].items()},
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
        "last_user": digest.last_user,
        "turns": digest.turns,
        "deeds": digest.deeds,
        "passages": [_passage_row(passage) for passage in listed.values()],
        "leads": [_passage_row(lead) for lead in leads.values()],
        "closing": [passage.key for passage in digest.closing],
        "todos_listed_at": digest.todos.listed_at,
        "todos": digest.todos.listed,
        "tasks": dict(digest.todos.tasks),
        "places": digest.places,
        "files": digest.files,
        "commands": digest.commands,
    }


def _passage_row(passage: Passage) -> tuple[object, ...]:
    return (*passage[:8], passage.lead and passage.lead.key, *passage[9:])


def _passage(rows: dict[Key, Any], key: list[int], depth: int = 0) -> Passage:
    *start, lead, times, rule, form, extent = rows[key[0], key[1]]
    lead = _passage(rows, lead, depth + 1) if lead and depth < _LEADS_DEEP else None
    return Passage._make((*start, lead, times, rule, form, extent and Extent(*extent)))
