"""The pins, notes and artifacts that apply to a session at some position."""

from collections.abc import Iterable, Iterator, Sequence

from memstore.model.records import Event, Note
from memstore.model.retractions import Retractions
from memstore.model.scopes import Scope
from memstore.search.masking import as_shared
from memstore.storage.reader import Reader
from memstore.visibility import is_withheld


class ActiveNotes:
    """Reads each note once, however often it is brought up to date."""

    def __init__(self, scopes: Sequence[str], confined: bool = False, is_named: bool = True) -> None:
        self.scopes, self._confined, self._is_named, self.upto = scopes, confined, is_named, 0
        self.pins: dict[int, Note] = {}
        self.notes: dict[int, Note] = {}  # artifacts too
        self.proposals: dict[int, Note] = {}
        self._withheld: dict[int, Note] = {}  # closing one is a revision too, as a first reading has it
        self.seam: Note | None = None
        self.restated = 0  # when a pin last changed, or a note was replaced or closed
        self.fold_asked = 0
        self.retracted = Retractions()

    def advance(self, reader: Reader, upto: int) -> "ActiveNotes":
        shelves = {"pin": self.pins, "note": self.notes, "artifact": self.notes, "proposal": self.proposals}
        # A long run replaces its notes many times over, so a first reading skips to those that stand.
        notes = reader.notes(self.scopes, self.upto, upto) if self.upto else reader.open_notes(self.scopes, upto)
        for note in notes:
            closed = note.closes or 0
            self.proposals.pop(closed, None)
            self.seam = None if self.seam and self.seam.position == closed else self.seam
            if self.pins.pop(closed, None) or self.notes.pop(closed, None) or self._withheld.pop(closed, None):
                self.restated = note.position
            if note.type == "pin":
                self.restated = note.position
            if self._withholds(note):
                if note.type in ("pin", "note", "artifact"):
                    self._withheld[note.position] = note
            elif note.type in shelves:
                shelves[note.type][note.position] = as_shared(reader, note, self.scopes)
            elif note.type == "seam":
                self.seam = note
                self.fold_asked = note.position if note.kind == "fold" else self.fold_asked
            elif note.type == "retraction":
                self.retracted.add(note, reader)
        if not self.upto:
            self.restated = reader.last_revision(self.scopes, upto)
            self.fold_asked = reader.last_fold_request(self.scopes, upto)
        self.upto = upto
        return self

    def _withholds(self, note: Note) -> bool:
        """Retractions and seams say nothing of their own, so they hold for a conversation with no name too."""
        if not self._is_named and Scope(note.scope).kind == "session":
            return note.type not in ("retraction", "seam")
        return is_withheld(note.scope, note.type, self._confined)

    def estimate_bytes(self) -> int:
        held = self.pins, self.notes, self.proposals, self._withheld, self.retracted.changes
        return 1000 * (1 + sum(map(len, held)))

    def keep(self, events: Iterable[Event]) -> Iterator[Event]:
        """The events that stand, with each edit in the place of what it replaced."""
        return self.retracted.keep(events)

    @property
    def revised(self) -> int:
        """When anything was last restated, retracted or restored."""
        return max([self.restated, *(change.position for change in self.retracted.changes[-1:])])

    def first_changed(self, after: int) -> int:
        """The first position that reads differently for the retractions and restorations after a position, or END."""
        return self.retracted.first_changed(after)

    def notes_after(self, position: int, most: int) -> list[Note]:
        """The newest `most` notes after a position, newest first."""
        found: list[Note] = []
        for note in reversed(self.notes.values()):
            if note.position <= position or len(found) == most:
                break
            found.append(note)
        return found
