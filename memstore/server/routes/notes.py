"""Routes for pins, proposals, notes and artifacts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from memstore.context.settings import LEAST_ROOM
from memstore.context.system import describe_pins
from memstore.errors import InvalidInput, NotFound
from memstore.maintenance.selection import sessions_in
from memstore.model.checks import check_choice, check_group_name, check_name, check_text
from memstore.model.public_fields import describe_record, plain
from memstore.model.records import NOTE_KINDS, PIN_KINDS, Note
from memstore.model.refs import parse_ref
from memstore.model.scopes import STORE_SCOPE, Scope, scopes_of
from memstore.model.tokens import count_tokens
from memstore.recording import notes
from memstore.server import bodies, shapes, threads
from memstore.server.access import Agent, AnyCaller, Caller, Operator
from memstore.server.answers import answer
from memstore.server.bodies import Route
from memstore.server.calls import read_recorded, without_looks
from memstore.storage.reader import END, Reader, SessionRow
from memstore.storage.tables import NOTES
from memstore.visibility import group_of, is_withheld

router = APIRouter(prefix="/v1", tags=["pins and notes"], route_class=Route)

_SESSIONS_CHECKED = 200
_CONTEXTS_CHECKED = 20  # the latest of each, whose budgets count as in use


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
    """List pins, proposals or notes: those that stand, then those that ended. A fork has what it inherits."""
    for one in kind:
        check_choice(one, f"the kind of a {type}", NOTE_KINDS if type == "note" else PIN_KINDS)
    with caller.log.read(session) as reader:
        group = caller.group(check_group_name(group))
        if session is not None:
            group = group_of(reader, caller.session(reader, session).name, group)
        scopes = None
        if session is not None or group is not None:
            is_confined = caller.services.is_confined
            scopes = [scope for scope in scopes_of(session, group) if not is_withheld(scope, type, is_confined)]
        asked = type, kind, scopes, group if session is None else None
        inherited = _inherited(reader, session, type, kind) if session is not None else []
        if type != "pin" and not inherited:
            total, found = reader.note_history(*asked, offset, limit)
            return answer(shapes.Notes(total, _described(reader, found, session)))
        # Whether these stand takes more than their own scope to tell.
        every = _described(reader, [*reader.note_history(*asked, 0, END)[1], *inherited], session)
    every.sort(key=lambda one: (not (one.active or (one.forks and session is None)), -parse_ref(one.ref).position))
    return answer(shapes.Notes(len(every), every[offset : offset + limit]))


@router.post("/pins", response_model=shapes.Ref)
@threads.writing
def pin(body: bodies.NewPin, caller: Operator) -> Response:
    """Keep a text verbatim in every context. Needs the operator role."""
    with caller.log.read() as reader:
        scope = _scope_of(caller, reader, body)
    return _record(caller, "pin", body, scope)


@router.post("/pins/preview", response_model=shapes.PinPreview)
@threads.long_read
def preview_pin(body: bodies.NewPin, caller: Operator) -> Response:
    """Whom a pin would reach, what it would replace and which budgets it would crowd. Nothing is written."""
    kind, text = check_choice(body.kind, "the kind of a pin", PIN_KINDS), check_text(body.text, "the text")
    with caller.log.read(body.session) as reader:
        scope = _scope_of(caller, reader, body)
        pin = Note(
            reader.last_position() + 1, body.session, 0, scope, "pin", kind, text, reason=body.reason, key=body.key
        )
        replaced = _replaced(reader, pin)
        reached = [reader.session(name) for name in sessions_in(reader, scope)]
        active = sorted(filter(None, reached), key=lambda row: -(row.end_ts or 0))[:_SESSIONS_CHECKED]
    crowded = [found for row in active if (found := _crowding(caller, row, pin))]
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
    body = body or bodies.Resolution(outcome=None, fork=None)
    if body.fork is not None:
        with caller.log.read(body.fork) as reader:
            if ref not in (one.ref for one in _inherited(reader, caller.session(reader, body.fork).name, "note", ())):
                raise InvalidInput(f"the session {body.fork!r} did not inherit the note {ref}")
    return answer({"ref": notes.resolve(caller.recorder, ref, body.outcome, body.reason, body.fork)})


@router.post("/artifacts", response_model=shapes.Ref)
@threads.writing
def attach(body: bodies.Artifact, caller: Agent) -> Response:
    """Store an exact artifact, which contexts list by name. Needs the agent role."""
    target = caller.target(body.session, body.group)
    return answer({"ref": notes.attach(caller.recorder, target, body.name, body.content)})


def _scope_of(caller: Caller, reader: Reader, body: bodies.NewPin) -> Scope:
    if body.session is None and body.shared != (body.group is not None):
        raise InvalidInput("to pin for a group, give shared with the group, or with one of its sessions")
    if body.session is None and body.group is not None:
        if not reader.sessions(check_name(body.group, "the group name")):
            raise NotFound(f"there is no group {body.group!r}")
        return Scope.group(body.group)
    if body.session is None:
        return STORE_SCOPE
    target = caller.target(body.session, body.group)
    group = group_of(reader, target.name, target.group)
    if body.shared and group is None:
        raise InvalidInput(f"the session {target.name!r} has no group to share with")
    return Scope.group(group) if body.shared and group else Scope.session(target.name)


def _crowding(caller: Caller, row: SessionRow, pin: Note) -> shapes.Crowding | None:
    """At the budget that has the least room left."""
    if not (latest := without_looks(read_recorded(caller, row.name))[-_CONTEXTS_CHECKED:]):
        return None
    delivery, served = min(latest, key=lambda one: one.served.budget - one.delivery.system_tokens)
    with caller.log.read(row.name) as reader:
        scopes, old = scopes_of(row.name, row.group_name), reader.standing_like(pin)
        then, now = (
            [one for one in reader.open_notes(scopes, upto) if one.type == "pin"] for upto in (delivery.upto, END)
        )
    tokens = count_tokens(describe_pins([*(one for one in now if not old or one.ref != old.ref), pin]))
    instructions = delivery.system_tokens - count_tokens(describe_pins(then))
    fits = instructions + tokens + LEAST_ROOM < served.budget
    return shapes.Crowding(row.name, served.budget, tokens, fits) if 2 * tokens > served.budget or not fits else None


def _record(
    caller: Caller, type: str, body: bodies.NewPin | bodies.NewProposal | bodies.NewNote, scope: Scope = STORE_SCOPE
) -> Response:
    target = None if body.session is None else caller.target(body.session, body.group)
    caller.check_refs(*body.refs)
    fields = body.kind, body.text, body.reason, body.key, body.refs, body.shared
    return answer({"ref": notes.record(caller.recorder, target, type, *fields, scope)})


def _inherited(reader: Reader, session: str, type: str, kinds: Sequence[str]) -> list[Note]:
    scope = Scope.session(session)
    found = reader.notes([scope], upto=last[-1].upto) if (last := reader.ancestors(session)) else []
    return [one for one in found if one.scope != scope and one.type == type and (one.kind in kinds or not kinds)]


def _described(reader: Reader, found: Sequence[Note], session: str | None) -> list[shapes.NoteHistory]:
    closings = reader.records(NOTES, [note.closed_by for note in found if note.closed_by])
    endings = {closing.closes: _ending(closing) for closing in closings}
    return [
        shapes.NoteHistory(
            **describe_record(note),
            ended=endings.get(note.position),
            forks=[name for name in notes.forks_holding(reader, note) if name != session],
            tokens=_cost(note) if note.active and note.type != "note" else None,
            replaces=_replaced_ref(reader, note) if note.active and note.type == "proposal" else None,
        )
        for note in found
    ]


def _cost(pin: Note) -> int:
    return count_tokens(describe_pins([pin]).partition("\n")[2])


def _replaced_ref(reader: Reader, proposal: Note) -> str | None:
    replaced = _replaced(reader.inheriting(proposal.session), proposal)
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
