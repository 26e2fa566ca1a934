"""Routes for pins, proposals, notes and artifacts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from memstore.context.system import describe_pins
from memstore.errors import InvalidInput
from memstore.model.checks import check_choice
from memstore.model.public_fields import describe_record
from memstore.model.records import NOTE_KINDS, PIN_KINDS, Note
from memstore.model.scopes import scopes_of
from memstore.model.tokens import count_tokens
from memstore.recording import notes
from memstore.server import bodies, shapes, threads
from memstore.server.access import Agent, AnyCaller, Caller, Operator
from memstore.server.answers import answer
from memstore.server.bodies import Route
from memstore.storage.reader import Reader
from memstore.storage.tables import NOTES
from memstore.visibility import is_withheld

router = APIRouter(prefix="/v1", tags=["pins and notes"], route_class=Route)


@router.get("/history", response_model=shapes.Notes)
def list_history(
    caller: AnyCaller,
    type: Literal["pin", "proposal", "note"],
    kind: Annotated[list[str], Query(default_factory=list, max_length=20)],
    session: str | None = None,
    offset: bodies.Offset = 0,
    limit: bodies.Limit = 100,
) -> Response:
    """List pins, proposals or notes: those that stand, then those that ended. A session narrows the list."""
    for one in kind:
        check_choice(one, f"the kind of a {type}", NOTE_KINDS if type == "note" else PIN_KINDS)
    with caller.log.read() as reader:
        group = caller.token.group if session is None else caller.session(reader, session).group_name
        scopes = None
        if session is not None or group is not None:
            is_confined = caller.services.is_confined
            scopes = [scope for scope in scopes_of(session, group) if not is_withheld(scope, type, is_confined)]
        total, found = reader.note_history(type, kind, scopes, group if session is None else None, offset, limit)
        return answer(shapes.Notes(total, _with_endings(reader, found)))


@router.post("/pins", response_model=shapes.Ref)
@threads.writing
def pin(body: bodies.NewPin, caller: Operator) -> Response:
    """Keep a text verbatim in every context. Needs the operator role."""
    if body.session is None and (body.shared or body.group is not None):
        raise InvalidInput("to pin for a group, give one of its sessions and shared")
    return _record(caller, "pin", body)


@router.delete("/pins/{ref}", response_model=shapes.Done)
@threads.writing
def unpin(ref: str, caller: Operator) -> Response:
    """Take a pin out of later contexts. Needs the operator role."""
    notes.unpin(caller.recorder, ref)
    return answer({})


@router.post("/proposals", response_model=shapes.Ref)
@threads.writing
def propose_pin(body: bodies.NewProposal, caller: Agent) -> Response:
    """Ask for a pin. Needs the agent role."""
    return _record(caller, "proposal", body)


@router.post("/proposals/{ref}/accept", response_model=shapes.Ref)
@threads.writing
def accept(ref: str, caller: Operator) -> Response:
    """Turn a proposal into a pin. Needs the operator role."""
    return answer({"ref": notes.accept(caller.recorder, ref)})


@router.post("/proposals/{ref}/reject", response_model=shapes.Done)
@threads.writing
def reject(ref: str, caller: Operator) -> Response:
    """Turn a proposal down. Needs the operator role."""
    notes.reject(caller.recorder, ref)
    return answer({})


@router.post("/notes", response_model=shapes.Ref)
@threads.writing
def note(body: bodies.NewNote, caller: Agent) -> Response:
    """Record a note, which contexts keep verbatim while it fits. Needs the agent role."""
    return _record(caller, "note", body)


@router.post("/notes/{ref}/resolve", response_model=shapes.Ref)
@threads.writing
def resolve(ref: str, caller: Agent, body: bodies.Resolution | None = None) -> Response:
    """Close a note. Needs the agent role."""
    caller.check_refs(ref)
    body = body or bodies.Resolution(outcome=None)
    return answer({"ref": notes.resolve(caller.recorder, ref, body.outcome, body.reason)})


@router.post("/artifacts", response_model=shapes.Ref)
@threads.writing
def attach(body: bodies.Artifact, caller: Agent) -> Response:
    """Store an exact artifact, which contexts list by name. Needs the agent role."""
    target = caller.target(body.session, body.group)
    return answer({"ref": notes.attach(caller.recorder, target, body.name, body.content)})


def _record(caller: Caller, type: str, body: bodies.NewPin | bodies.NewProposal | bodies.NewNote) -> Response:
    target = None if body.session is None else caller.target(body.session, body.group)
    caller.check_refs(*body.refs)
    fields = body.kind, body.text, body.reason, body.key, body.refs, body.shared
    return answer({"ref": notes.record(caller.recorder, target, type, *fields)})


def _with_endings(reader: Reader, found: Sequence[Note]) -> list[shapes.NoteHistory]:
    closings = reader.records(NOTES, [note.closed_by for note in found if note.closed_by])
    endings = {closing.closes: _ending(closing) for closing in closings}
    return [
        shapes.NoteHistory(
            **describe_record(note),
            ended=endings.get(note.position),
            tokens=_cost(note) if note.active and note.type != "note" else None,
            replaces=_replaced(reader, note) if note.active and note.type == "proposal" else None,
        )
        for note in found
    ]


def _cost(pin: Note) -> int:
    return count_tokens(describe_pins([pin]).partition("\n")[2])


def _replaced(reader: Reader, proposal: Note) -> str | None:
    pin = reader.standing_like(replace(proposal, type="pin"))
    if pin is None or (pin.kind, pin.text, pin.reason) == (proposal.kind, proposal.text, proposal.reason):
        return None
    return pin.ref


def _ending(note: Note) -> shapes.Ending:
    if note.type == "closing":
        return shapes.Ending(note.kind, None, note.ts, note.author, note.text or None, note.reason)
    return shapes.Ending("superseded", note.ref, note.ts, note.author, None, None)
