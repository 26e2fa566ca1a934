"""Recording pins, notes, proposals, artifacts and seams, and closing them."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from memstore.errors import InvalidInput
from memstore.model.checks import MAX_KEY, MAX_MESSAGE_BYTES, MAX_NAME, MAX_REFS, check_choice, check_name, check_text
from memstore.model.records import NOTE_KINDS, PIN_KINDS, Note
from memstore.model.refs import parse_ref
from memstore.model.scopes import STORE_SCOPE, Scope
from memstore.recording.recorder import Recorder, Target
from memstore.storage.reader import END, Reader
from memstore.storage.writer import Writer

_KINDS = {"pin": PIN_KINDS, "proposal": PIN_KINDS, "note": NOTE_KINDS}
_VERDICTS = {"refuted": "dead_end", "confirmed": "finding"}


def record(
    recorder: Recorder,
    target: Target | None,
    type: str,
    kind: str,
    text: str,
    reason: str | None = None,
    key: str | None = None,
    refs: Iterable[str] = (),
    shared: bool = False,
    scope: Scope = STORE_SCOPE,
) -> str:
    """Record a pin, note or proposal for a session, or for its group if `shared`. With no session, for `scope`."""
    note = _new_note(
        recorder, type, check_choice(kind, f"the kind of a {type}", _KINDS[type]), check_text(text, "the text")
    )
    key = None if key is None else check_name(key, "the key", MAX_KEY)
    note = replace(note, scope=scope, reason=_reason(reason), key=key, refs=check_refs(refs))
    return _append(recorder, target, note, shared)


def new_pin(recorder: Recorder, kind: str, text: str, reason: str | None, key: str) -> Note:
    """A pin for every session, checked and ready to append."""
    note = _new_note(recorder, "pin", check_choice(kind, "the kind of a pin", PIN_KINDS), check_text(text, "the text"))
    return recorder.masked_note(replace(note, reason=_reason(reason), key=check_name(key, "the key", MAX_KEY)))


def standing_pins(reader: Reader, scopes: Sequence[str] | None = None) -> list[Note]:
    """Those of some scopes or of all, the oldest first."""
    _, pins = reader.note_history("pin", (), scopes, None, 0, END)
    return [pin for pin in reversed(pins) if pin.active]


def attach(recorder: Recorder, target: Target, name: str, content: str) -> str:
    note = _new_note(recorder, "artifact", "artifact", check_text(content, "the content", MAX_MESSAGE_BYTES))
    return _append(recorder, target, replace(note, key=check_name(name, "the name", MAX_KEY)))


def seam(recorder: Recorder, target: Target, label: str, fold: bool) -> str:
    note = _new_note(recorder, "seam", "fold" if fold else "seam", check_name(label, "the label", MAX_NAME))
    return _append(recorder, target, replace(note, key="seam"))


def unpin(recorder: Recorder, ref: str) -> None:
    """End a pin in every branch that has it."""
    with _write_beside(recorder, ref, with_forks=True) as writer:
        pin = writer.get(ref)
        holders = forks_holding(writer, pin) if isinstance(pin, Note) and pin.type == "pin" else []
        if not holders or _stands_in(writer, None, ref):
            close(recorder, writer, _standing(writer, ref, "pin"), "unpinned")
        for name in holders:
            end_inherited_pin(recorder, writer, _standing(writer.inheriting(name), ref, "pin"), name)


def end_inherited_pin(recorder: Recorder, writer: Writer, pin: Note, fork: str) -> None:
    close(recorder, writer, _owned_by(fork, pin), "unpinned")


def forks_holding(reader: Reader, note: Note) -> list[str]:
    """The forks that inherited a session's pin or note and still have it, whatever became of it in that session."""
    if Scope(note.scope).kind != "session" or note.type not in ("pin", "note"):
        return []
    forks = (name for name, upto in reader.descendants(Scope(note.scope).name) if upto >= note.position)
    return [name for name in forks if _stands_in(reader, name, note.ref)]


def _stands_in(reader: Reader, fork: str | None, ref: str) -> bool:
    note = reader.inheriting(fork).get(ref)
    return isinstance(note, Note) and note.active


def _owned_by(fork: str, note: Note) -> Note:
    return replace(note, session=fork, scope=Scope.session(fork))


def resolve(recorder: Recorder, ref: str, outcome: str | None, reason: str | None, heir: str | None = None) -> str:
    """Close a note, or only for the `heir` that inherits it. Return what a hypothesis became, else the closing."""
    outcome, reason = None if outcome is None else check_text(outcome, "the outcome"), _reason(reason)
    outcome, reason = recorder.masked(outcome), recorder.masked(reason)
    with recorder.log.write(heir) if heir else _write_beside(recorder, ref) as writer:
        writer = writer.inheriting(heir)
        note = _standing(writer, ref, "note")
        note = _owned_by(heir, note) if heir else note
        if note.kind != "hypothesis" or outcome is None:
            return close(recorder, writer, note, "resolved", outcome or "", reason).ref
        verdict = check_choice(outcome.strip().lower(), "the outcome of a hypothesis", _VERDICTS)
        return _turn_into(recorder, writer, note, verdict, "note", _VERDICTS[verdict], reason or note.reason)


def accept(recorder: Recorder, ref: str) -> str:
    with _write_beside(recorder, ref) as writer:
        proposal = _standing(writer, ref, "proposal")
        return _turn_into(recorder, writer, proposal, "accepted", "pin", proposal.kind, proposal.reason)


def reject(recorder: Recorder, ref: str) -> None:
    with _write_beside(recorder, ref) as writer:
        close(recorder, writer, _standing(writer, ref, "proposal"), "rejected")


def _new_note(recorder: Recorder, type: str, kind: str, text: str) -> Note:
    return Note(0, None, recorder.log.now(), STORE_SCOPE, type, kind, text, author=recorder.author)


def _reason(reason: str | None) -> str | None:
    return None if reason in (None, "") else check_text(reason, "the reason")


def check_refs(refs: Iterable[str], most: int = MAX_REFS) -> tuple[str, ...]:
    if isinstance(refs, str) or not isinstance(refs, Iterable):
        raise InvalidInput(f"refs must be a list of refs, as in ['e42'], not {refs!r:.40}")
    listed = tuple(itertools.islice(refs, most + 1))
    if len(listed) > most:
        raise InvalidInput(f"a note cites at most {most:,} refs")
    for ref in listed:
        parse_ref(ref)
    return listed


def _append(recorder: Recorder, target: Target | None, note: Note, shared: bool = False) -> str:
    note = recorder.masked_note(note)
    if target is None:
        with recorder.log.write() as writer:
            return writer.append_note(note).ref
    with recorder.write(target, shared) as (writer, group):
        if shared and group is None:
            raise InvalidInput(f"the session {target.name!r} has no group to share with")
        if note.type in ("pin", "proposal") and not shared and (row := writer.session(target.name)) and row.is_unnamed:
            raise InvalidInput(
                f"the session {target.name!r} may hold several people's conversations, so it takes no {note.type}; "
                "name a session with the header X-Memstore-Session, or pin to its group or to the store"
            )
        for ref in note.refs:
            writer.get(ref)
        scope = Scope.group(group) if group and shared else Scope.session(target.name)
        return writer.append_note(replace(note, session=target.name, scope=scope)).ref


def _write_beside(recorder: Recorder, ref: str, with_forks: bool = False) -> AbstractContextManager[Writer]:
    """A transaction that excludes only the writers of the sessions that a note applies to."""
    with recorder.log.read() as reader:
        note = reader.get(ref)
        reaches_forks = with_forks and note.session and reader.forks_of(note.session)
    kind = Scope(note.scope).kind if isinstance(note, Note) and not reaches_forks else "store"
    return recorder.log.write(None if kind == "store" else note.session, shared=kind == "group")


def _standing(writer: Writer, ref: str, type: str) -> Note:
    note = writer.get(ref)
    if not isinstance(note, Note) or note.type != type:
        raise InvalidInput(f"{ref} is not a {type}")
    if not note.active:
        raise InvalidInput(f"the {type} {ref} has already been closed or replaced")
    return note


def close(recorder: Recorder, writer: Writer, note: Note, how: str, text: str = "", reason: str | None = None) -> Note:
    closing = _new_note(recorder, "closing", how, text)
    return writer.append_closing(
        replace(closing, session=note.session, scope=note.scope, reason=reason, closes=note.position)
    )


def _turn_into(
    recorder: Recorder, writer: Writer, note: Note, how: str, type: str, kind: str, reason: str | None
) -> str:
    closing = close(recorder, writer, note, how)
    new = replace(note, micros=closing.micros, type=type, kind=kind, reason=reason, author=recorder.author, closes=None)
    return writer.append_note(replace(new, refs=(*note.refs, note.ref))).ref
