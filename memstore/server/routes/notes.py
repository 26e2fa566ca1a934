"""Routes for pins, proposals, notes and artifacts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from memstore.context.served import Served
from memstore.context.settings import LEAST_ROOM
from memstore.context.system import describe_pins
from memstore.errors import InvalidInput
from memstore.maintenance.selection import sessions_in
from memstore.model.checks import check_choice, check_name, check_text
from memstore.model.public_fields import describe_record, plain
from memstore.model.records import NOTE_KINDS, PIN_KINDS, Note
from memstore.model.scopes import STORE_SCOPE, Scope, scopes_of
from memstore.model.tokens import count_tokens
from memstore.recording import notes
from memstore.server import bodies, shapes, threads
from memstore.server.access import Agent, AnyCaller, Caller, Operator
from memstore.server.answers import answer
from memstore.server.bodies import Route
from memstore.storage.reader import END, Reader, SessionRow
from memstore.storage.tables import NOTES
from memstore.visibility import group_of, is_withheld

router = APIRouter(prefix="/v1", tags=["pins and notes"], route_class=Route)

_SESSIONS_CHECKED = 200


@router.get("/history", response_model=shapes.Notes)
def list_history(
    caller: AnyCaller,
    type: Literal["pin", "proposal", "note"],
    kind: Annotated[list[str], Query(default_factory=list, max_length=20)],
    session: str | None = None,
    group: str | None = None,
    offset: bodies.Offset = 0,
    limit: bodies.Limit = 100,
) -> Response:
    """List pins, proposals or notes: those that stand, then those that ended. A session or a group narrows it."""
    for one in kind:
        check_choice(one, f"the kind of a {type}", NOTE_KINDS if type == "note" else PIN_KINDS)
    with caller.log.read() as reader:
        group = caller.group(None if group is None else check_name(group, "the group name"))
        if session is not None:
            group = group_of(reader, caller.session(reader, session).name, group)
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
    _check_place(body)
    return _record(caller, "pin", body)


@router.post("/pins/preview", response_model=shapes.PinPreview)
@threads.long_read
def preview_pin(body: bodies.NewPin, caller: Operator) -> Response:
    """Whom a pin would reach, what it would replace and which budgets it would crowd. Nothing is written."""
    _check_place(body)
    kind, text = check_choice(body.kind, "the kind of a pin", PIN_KINDS), check_text(body.text, "the text")
    with caller.log.read() as reader:
        scope = _scope_of(caller, reader, body)
        pin = Note(
            reader.last_position() + 1, body.session, 0, scope, "pin", kind, text, reason=body.reason, key=body.key
        )
        replaced = _replaced(reader, pin)
        reached = [reader.session(name) for name in sessions_in(reader, scope)]
        active = sorted(filter(None, reached), key=lambda row: -(row.end_ts or 0))[:_SESSIONS_CHECKED]
        crowded = [found for row in active if (found := _crowding(reader, row, pin))]
    crowded.sort(key=lambda found: found.budget - found.pin_tokens)
    return answer(shapes.PinPreview(_cost(pin), len(reached), plain(replaced), crowded))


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


def _check_place(body: bodies.NewPin) -> None:
    if body.session is None and (body.shared or body.group is not None):
        raise InvalidInput("to pin for a group, give one of its sessions and shared")


def _scope_of(caller: Caller, reader: Reader, body: bodies.NewPin) -> Scope:
    if body.session is None:
        return STORE_SCOPE
    target = caller.target(body.session, body.group)
    group = group_of(reader, target.name, target.group)
    if body.shared and group is None:
        raise InvalidInput(f"the session {target.name!r} has no group to share with")
    return Scope.group(group) if body.shared and group else Scope.session(target.name)


def _crowding(reader: Reader, row: SessionRow, pin: Note) -> shapes.Crowding | None:
    if not (latest := reader.servings(row.name, since_upto=END)):
        return None
    budget, old = Served.from_row(latest[-1]).budget, reader.standing_like(pin)
    standing = notes.standing_pins(reader, scopes_of(row.name, row.group_name))
    tokens = count_tokens(describe_pins([*(one for one in standing if not old or one.ref != old.ref), pin]))
    return shapes.Crowding(row.name, budget, tokens, tokens + LEAST_ROOM < budget) if 2 * tokens > budget else None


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
            replaces=_replaced_ref(reader, note) if note.active and note.type == "proposal" else None,
        )
        for note in found
    ]


def _cost(pin: Note) -> int:
    return count_tokens(describe_pins([pin]).partition("\n")[2])


def _replaced_ref(reader: Reader, proposal: Note) -> str | None:
    replaced = _replaced(reader, proposal)
    return replaced.ref if replaced else None


def _replaced(reader: Reader, proposal: Note) -> Note | None:
    """The pin that would end, unless it says the same."""
    pin = reader.standing_like(replace(proposal, type="pin"))
    if pin is None or (pin.kind, pin.text, pin.reason) == (proposal.kind, proposal.text, proposal.reason):
        return None
    return pin


def _ending(note: Note) -> shapes.Ending:
    if note.type == "closing":
        return shapes.Ending(note.kind, None, note.ts, note.author, note.text or None, note.reason)
    return shapes.Ending("superseded", note.ref, note.ts, note.author, None, None)
