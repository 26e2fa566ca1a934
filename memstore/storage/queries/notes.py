"""Pins, notes, proposals, artifacts, seams and retractions. None is ever sealed.

They are few, and every context needs them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from memstore.model.records import Note
from memstore.model.scopes import Scope
from memstore.storage.queries.base import END, fingerprint, marks
from memstore.storage.queries.records import RecordReads, RecordWrites, select_from
from memstore.storage.rows import from_hot_row, to_record
from memstore.storage.tables import NOTES

_REVISES = """type = 'pin'
    or (select old.type from notes old where old.position = r.closes) in ('pin', 'note', 'artifact')"""


def identity_of(note: Note) -> bytes:
    return fingerprint(note.scope, note.type, (note.kind, note.text, note.reason) if note.key is None else note.key)


class NoteReads(RecordReads):
    def notes(self, scopes: Sequence[str], after: int = 0, upto: int = END) -> list[Note]:
        """Notes in a range of positions, in log order. An artifact's content is left out."""
        return self._applying(scopes, after, upto, "true")

    def open_notes(self, scopes: Sequence[str], upto: int) -> list[Note]:
        """The same from the start, without closings, claims and what had been closed or replaced by `upto`."""
        closer = "select 1 from notes c where c.closes = r.position and c.scope = r.scope and c.position <= ?2"
        notes = self._applying(scopes, 0, upto, f"not exists ({closer}) and type not in ('closing', 'claim')")
        return [note for note in notes if note.closed_by is None or note.closed_by > upto]

    def _applying(self, scopes: Sequence[str], after: int, upto: int, where: str) -> list[Note]:
        """A fork does not inherit proposals, since the pin that one becomes would not reach it."""
        own = ", ".join(f"?{number}" for number in range(3, len(scopes) + 3))
        where = f"position > ?1 and position <= ?2 and {where}"
        notes = self._notes(f"scope in ({own}) and {where}", after, upto, *scopes)
        inherited = [
            note
            for scope in scopes
            for name, last in self.scope_stretches(scope, after, upto)[:-1]
            for note in self._notes(f"scope = ?3 and type <> 'proposal' and {where}", after, last, name)
        ]
        return sorted(self._as_inherited(inherited) + notes, key=lambda note: note.position) if inherited else notes

    def unpinned_elsewhere(self, session: str) -> list[Note]:
        """The pins that a fork inherits, but which were unpinned after the position that it starts from."""
        unpinning = "select 1 from notes c where c.closes = r.position and c.kind = 'unpinned'"
        pins = self._applying([Scope.session(session)], 0, END, f"type = 'pin' and exists ({unpinning})")
        return [pin for pin in pins if pin.active]

    def _inherited_like(self, note: Note) -> list[Note]:
        """The inherited note that stands, and has the same key or else the same content."""
        query = "select position from notes where scope = ? and position <= ? and type = ? and type <> 'proposal' and "
        query += "text = ?" if note.key is None else "key = ?"
        stretches = self.scope_stretches(note.scope)[:-1]
        positions = [at for one in stretches for at in self._column(query, *one, note.type, note.key or note.text)]
        found = (old for old in self.records(NOTES, positions) if old.active)
        return [old for old in found if identity_of(replace(old, scope=note.scope)) == identity_of(note)]

    def _notes(self, where: str, *parameters: object) -> list[Note]:
        query = select_from(NOTES).replace("r.text", "case type when 'artifact' then '' else text end")
        query = query.replace("r.checksum", "case type when 'artifact' then outline_checksum else checksum end")
        return [from_hot_row(NOTES, row) for row in self._rows(f"{query} where {where} order by position", *parameters)]

    def whole_notes(self, scope: str, after: int, upto: int, limit: int) -> list[Note]:
        """The first of a scope's notes in a range of positions, with the content of artifacts."""
        clause = "where scope = ? and position > ? and position <= ? order by position limit ?"
        return self._hot(NOTES, clause, scope, after, upto, limit)

    def note_outlines(self, type: str | None = None, after: int = 0, before: int = END) -> list[Note]:
        """The notes of every scope after a position and before a time, with no text, reason or key."""
        query = "select position, session, ts, scope, type, kind, '', null, null, author, refs, closes from notes"
        rows = self._rows(f"{query} where position > ? and ts < ? and type = coalesce(?, type)", after, before, type)
        return [to_record(NOTES, row) for row in rows]

    def standing_like(self, note: Note) -> Note | None:
        """The one that this note would repeat or supersede."""
        clause = "where position = (select position from standing where identity = ?)"
        return next(iter(self._hot(NOTES, clause, identity_of(note)) or self._inherited_like(note)), None)

    def masks(self, scope: str | None) -> list[Note]:
        """The notes that point to a secret whose label was forgotten: a scope's, or all."""
        return self._notes("scope = ? and type = 'mask'", scope) if scope else self._notes("type = 'mask'")

    def notes_saying(self, scope: str, text: str) -> list[Note]:
        return self._hot(NOTES, "where scope = ? and text = ?", scope, text)

    def other_share(self, pin: Note) -> Note | None:
        """The first record (stored as "claim") that another session shared the same pin, if that still stands."""
        clause = """where scope = ?1 and type = 'claim' and coalesce(session, '') <> ?2 and text =
            (select text from notes join standing using (position) where position = ?3) order by position limit 1"""
        return next(iter(self._hot(NOTES, clause, pin.scope, pin.session, pin.position)), None)

    def note_history(
        self, type: str, kinds: Sequence[str], scopes: Sequence[str] | None, group: str | None, offset: int, limit: int
    ) -> tuple[int, list[Note]]:
        """A total and a page: those that stand, then the newest. `group` adds its sessions to `scopes`."""
        where, parameters = "type = ?", list[object]([type])
        if kinds:
            where, parameters = f"{where} and kind in {marks(kinds)}", [*parameters, *kinds]
        if scopes is not None:
            of_group = "scope in (select 'session:' || name from sessions where group_name = ?)"
            where, parameters = f"{where} and (scope in {marks(scopes)} or {of_group})", [*parameters, *scopes, group]
        is_closed = "exists (select 1 from notes c where c.closes = r.position and c.scope = r.scope)"
        order = f"order by {is_closed}, position desc limit ? offset ?"
        page = self._hot(NOTES, f"where {where} {order}", *parameters, limit, offset)
        return self._value(f"select count(*) from notes where {where}", *parameters), page

    def retractions(self, session: str, after: int = 0, upto: int = END) -> list[Note]:
        """The notes that take the session's events out or bring them back, in log order."""
        return self._applying([Scope.session(session)], after, upto, "type = 'retraction'")

    def last_retraction(self, upto: int) -> int:
        """In any session. 0 if there is none."""
        return int(
            self._value("select max(position) from notes where type = 'retraction' and position <= ?", upto) or 0
        )

    def retractions_in_group(self, group: str, after: int, upto: int) -> list[Note]:
        grouped = "exists (select 1 from sessions s where s.name = r.session and s.group_name = ?)"
        return self._notes(f"type = 'retraction' and position > ? and position <= ? and {grouped}", after, upto, group)

    def closed_between(self, after: int, upto: int) -> list[int]:
        """The pins and notes from before a range of positions that were closed or replaced in it, in any scope."""
        return self._column(
            "select closes from notes where position > ?1 and position <= ?2 and closes <= ?1", after, upto
        )

    def notes_keyed(self, keys: Sequence[str]) -> list[Note]:
        """Those of any scope, in log order."""
        return self._notes(f"type in ('note', 'artifact') and key in {marks(keys)}", *keys) if keys else []

    def seams(self, session: str, after: int, upto: int = END) -> list[int]:
        query = "select position from notes where scope = ? and position > ? and position <= ? and type = 'seam'"
        stretches = self.scope_stretches(Scope.session(session), after, upto)
        return [position for scope, last in stretches for position in self._column(query, scope, after, last)]

    def has_noted(self, session: str, since: int) -> bool:
        query = "select 1 from notes where scope = ? and ts >= ? and type <> 'closing' limit 1"
        return bool(self._value(query, Scope.session(session), since))

    def last_revision(self, scopes: Sequence[str], upto: int) -> int:
        """When a pin last changed, or a note was replaced or closed. 0 for never."""
        return self._last_note(scopes, upto, _REVISES)

    def last_fold_request(self, scopes: Sequence[str], upto: int) -> int:
        return self._last_note(scopes, upto, "type = 'seam' and kind = 'fold'")

    def _last_note(self, scopes: Sequence[str], upto: int, where: str) -> int:
        query = f"select position from notes r where scope = ? and position <= ? and ({where})"
        stretches = (one for scope in scopes for one in self.scope_stretches(scope, 0, upto))
        return max(self._value(f"{query} order by position desc limit 1", *one) or 0 for one in stretches)

    def note_heads(self) -> dict[str, int]:
        """The last position in each scope."""
        return dict(self._rows("select scope, max(position) from notes group by scope"))

    def scopes_noted(self, types: Sequence[str], group: str | None, since: int, until: int, upto: int) -> list[str]:
        """Those of a group's sessions, or all but the store's, with such a note in a span. The latest first."""
        query = f"select scope from notes where type in {marks(types)} and ts >= ? and ts < ?"
        among = "<> 'store'" if group is None else "in (select 'session:' || name from sessions where group_name = ?)"
        query = f"{query} and position <= ? and scope {among} group by scope order by max(position) desc"
        return self._column(query, *types, since, until, upto, *filter(None, [group]))

    def standing_counts(self) -> dict[str, int]:
        return dict(self._rows("select type, count(*) from standing join notes using (position) group by type"))

    def is_standing_listed(self) -> bool:
        """Whether the list of what stands agrees with the log."""
        return set(self._unclosed()) == set(self._column("select position from standing"))

    def _unclosed(self) -> list[int]:
        return self._column(
            """select position from notes n where type not in ('closing', 'retraction', 'forgetting')
            and not exists (select 1 from notes later where later.closes = n.position and later.scope = n.scope)"""
        )


class NoteWrites(NoteReads, RecordWrites):
    def append_note(self, note: Note) -> Note:
        """Append a note that supersedes the one with its key. If the same content stands, return that instead."""
        content, identity = (note.kind, note.text, note.reason), identity_of(note)
        if old := self.standing_like(note):
            if (old.kind, old.text, old.reason) == content and note.type != "seam":
                if note.type == "pin" and note.scope == old.scope and note.session != old.session:
                    # So that the pin outlasts a forget of the session that happened to share it first.
                    self.append_note(replace(note, type="claim", key=fingerprint(note.session, note.text).hex()))
                return old
            note = replace(note, closes=old.position)
        note = self.append_closing(note)
        self._run("insert into standing values (?, ?)", identity, note.position)
        return note

    def append_closing(self, note: Note) -> Note:
        if note.closes:
            closed = "select position from notes where position = ? and scope = ?"  # and not by a fork, for itself
            self._run(f"delete from standing where position = ({closed})", note.closes, note.scope)
        return self.append(NOTES, note)

    def hand_over(self, position: int, share: Note) -> None:
        """Make a shared pin the claimant's."""
        (pin,) = self.records(NOTES, [position])
        self._rewrite(NOTES, replace(pin, session=share.session, author=share.author, refs=share.refs))

    def drop_notes(self, notes: Mapping[int, Note]) -> None:
        """A note that closed one that stays becomes an empty closing, so that the older one does not stand again."""
        self._delete_at("standing", notes)
        self._delete_at("notes", notes)
        for _, note in sorted(notes.items()):
            for closed in self.records(NOTES, [note.closes]) if note.closes and note.closes not in notes else ():
                session = closed.session if closed.scope == note.scope else note.session
                empty = Note(note.position, session, note.micros, note.scope, "closing", "forgotten", "")
                self._rewrite(NOTES, replace(empty, author=note.author, closes=note.closes))

    def drop_scopes(self, sessions: Iterable[str]) -> None:
        """What is left of a fork that goes: the closings of notes that it inherited."""
        self._run_each("delete from notes where scope = ?", [(Scope.session(name),) for name in sessions])

    def list_standing(self) -> None:
        """Make the list of what stands again from the log."""
        self._run("delete from standing")
        for position in self._unclosed():
            identity = identity_of(self.records(NOTES, [position])[0])
            self._run("insert into standing values (?, ?) on conflict do nothing", identity, position)
