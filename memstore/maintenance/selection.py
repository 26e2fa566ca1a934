"""Finding what a `forget` removes: the records that it asks for, and all that holds a trace of them.

It reaches forks, but retention spares what a living one inherits.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo

from memstore.compactors.plan import PARENT, period_of
from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import check_group_name, check_name
from memstore.model.identity import digest_of
from memstore.model.records import Event, Note, Summary
from memstore.model.refs import GROUP_TIER, parse_ref, range_ref, tier_owner
from memstore.model.retractions import Retractions
from memstore.model.scopes import Scope
from memstore.model.times import read_time
from memstore.recording.detours import results_quoting
from memstore.storage.log import Log
from memstore.storage.reader import END, Listing, Reader, SessionRow
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, SUMMARIES, Table

_PARTIAL = ("refs", "before")


@dataclass(frozen=True)
class Selector:
    refs: tuple[str, ...] = ()
    session: str | None = None
    group: str | None = None
    before: int | None = None

    @staticmethod
    def checked(refs: Iterable[str] | None, session: object, group: object, before: object, zone: tzinfo) -> "Selector":
        if refs is not None and (isinstance(refs, str) or not isinstance(refs, Iterable)):
            raise InvalidInput(f"refs must be a list of refs, as in ['e42'], not {refs!r:.40}")
        listed = tuple(refs or ())
        for ref in listed:
            parse_ref(ref)
        if not listed and session is None and group is None and before is None:
            raise InvalidInput("say what to forget: refs, a session, a group, or a time to forget before")
        if sum(part is not None for part in (refs, session, group)) > 1 or (refs is not None and before is not None):
            raise InvalidInput("give one of refs, a session and a group; `before` can narrow a session or a group")
        return Selector(
            listed,
            None if session is None else check_name(session, "the session name"),
            check_group_name(group),
            None if before is None else read_time(before, zone),
        )

    @property
    def kind(self) -> str:
        if self.refs:
            return "refs"
        if self.before is not None:
            return "before"
        return "group" if self.group else "session"


@dataclass
class Selection:
    """The positions of what must go. Segments are rewritten with no lock held, so it can catch up with the log."""

    selector: Selector
    events: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by session
    notes: dict[int, Note] = field(default_factory=dict)
    heirs: dict[int, Note] = field(default_factory=dict)  # pins that stay, each with another session's share in it
    measures: set[int] = field(default_factory=set)
    sessions: set[str] = field(default_factory=set)  # those whose names go, if nothing of theirs is left
    measured: set[str | None] = field(default_factory=set)  # the sessions that keep usage or scores
    _read: dict[str, int] = field(default_factory=dict)  # each session's last event at the last `advance`
    _digests: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))  # of the named events, by session

    def advance(self, reader: Reader) -> "Selection":
        if self.selector.refs:
            self._by_refs(reader)
        else:
            self._by_owner(reader)
        # The proxy made these copies, and no client knows of them.
        names = [row.name for row in reader.sessions()]
        for result in results_quoting(reader, set(self.notes).union(*self.events.values()), names):
            self.events[result.session].add(result.position)
        firsts = {session: min(positions) for session, positions in self.events.items()}
        holders = [*(firsts.items() if self.selector.kind in _PARTIAL else ()), *reached(reader, firsts).items()]
        for session, first in holders:
            # A provider's compaction item may hold anything that came before it.
            later = reader.scan(session, max(self._read.get(session, 0), first))
            if items := {e.position for e in later if "compaction" in e.message_json and e.parsed.is_compaction}:
                self.events[session] |= items
        self._read = {row.name: row.last_event for row in reader.sessions()}
        return self

    def _by_refs(self, reader: Reader) -> None:
        for ref in self.selector.refs:
            if self._read and parse_ref(ref).is_event:
                continue
            record = reader.get(ref)
            if isinstance(record, Summary) and record.tier == GROUP_TIER:
                raise InvalidInput(f"{ref} is a summary, which would be built again; forget its events, or its group")
            if isinstance(record, Summary):
                events = range_ref(record.first_event, record.last_event)
                raise InvalidInput(f"{ref} is a summary, which would be built again; forget its events, in {events}")
            if isinstance(record, Event):
                # Contexts cite an edited message by the ref of its first text.
                edit = Retractions(reader.retractions(record.session)).in_slot(record.position)
                for event in [record, *reader.events(record.session, edit - 1, edit, 1)]:
                    self.events[event.session].add(event.position)
                    self._digests[event.session].update(_digest(event))
            elif record.type == "forgetting":
                raise InvalidInput(f"{ref} only records that something was forgotten")
            else:
                self.notes |= {note.position: note for note in _copies(reader, record)}
        for session, digests in self._digests.items():
            for copy in _retracted_in_family(reader, session):
                if digests.intersection(_digest(copy)):
                    self.events[copy.session].add(copy.position)

    def _by_owner(self, reader: Reader) -> None:
        selector = self.selector
        rows = reader.sessions(selector.group) if selector.session is None else [reader.session(selector.session)]
        names = {row.name for row in rows if row}
        outlives_its_sessions = selector.group and reader.notes([Scope.group(selector.group)])
        if not names and (selector.session or selector.group) and not outlives_its_sessions:
            kind = "session" if selector.session else "group"
            raise NotFound(f"there is no {kind} {selector.session or selector.group!r}")
        before = END if selector.before is None else selector.before
        is_everyone = selector.session is None and selector.group is None
        kept = {} if selector.before is None else spared(reader, names, before)
        self._spare(kept)
        for row in filter(None, rows):
            after = max(self._read.get(row.name, 0), kept.get(row.name, 0))
            events = reader.scan(row.name, after) if row.events and (row.start_ts or 0) < before else ()
            if old := {event.position for event in events if event.micros < before}:
                self.events[row.name] |= old
        scopes = {*map(Scope.session, names), *([Scope.group(selector.group)] if selector.group else [])}
        for note in reader.note_outlines(before=before):
            is_theirs = is_everyone or note.session in names or note.scope in scopes
            is_theirs &= Scope(note.scope).kind != "session" or note.position > kept.get(Scope(note.scope).name, 0)
            if is_theirs and note.type != "forgetting" and (selector.before is None or _expires(note)):
                if selector.kind == "session" and note.type == "pin" and (heir := reader.other_share(note)):
                    self.heirs[note.position] = heir
                    self.notes.pop(note.position, None)
                else:
                    self.notes[note.position] = note
                    self.heirs.pop(note.position, None)
        touched = {*self.events, *(note.session for note in self.notes.values())}
        touched |= {row.name for row in rows if row and row.parent and row.written < before}
        # Nothing is sealed between two calls, since the caller holds the lease.
        measures = reader.hot_records(MEASURES) if self._read else reader.measures()
        for measure in measures:
            if measure.micros < before and (is_everyone or measure.session in names):
                self.measures.add(measure.position)
                touched.add(measure.session)
            elif measure.kind != "compaction":
                self.measured.add(measure.session)
        self.sessions |= names if selector.before is None else names & touched
        self.sessions -= kept.keys()

    def _spare(self, kept: dict[str, int]) -> None:
        """A fork may have been made since the last `advance`."""
        for session in kept.keys() & self.events.keys():
            self.events[session] = {position for position in self.events[session] if position > kept[session]}
            if not self.events[session]:
                del self.events[session]
        scopes = {Scope.session(session): upto for session, upto in kept.items()}
        self.notes = {at: note for at, note in self.notes.items() if at > scopes.get(Scope(note.scope), 0)}


def _expires(note: Note) -> bool:
    """Whether retention removes it. A closing goes with what it closes."""
    lasting = ("pin", "claim", "closing", "retraction", "mask")
    return note.type not in lasting and (note.type, note.kind) != ("note", "decision")


def _digest(event: Event) -> list[bytes]:
    with suppress(ValueError):  # a damaged event can be forgotten too
        return [digest_of(event.message)]
    return []


def _retracted_in_family(reader: Reader, session: str) -> Iterator[Event]:
    """An edit of a history may have logged a message again, and retracted the first copy."""
    for name in reader.family(session):
        for first, last in Retractions(reader.retractions(name)):
            yield from reader.scan(name, first - 1, last)


def _copies(reader: Reader, note: Note) -> list[Note]:
    """The note, and those that repeat it: an accepted proposal and its pin, a hypothesis and its verdict, claims."""
    family = reader.family(Scope(note.scope).name) if Scope(note.scope).kind == "session" else ()
    scopes = {note.scope, *map(Scope.session, family)}
    same = [other for scope in scopes for other in reader.notes_saying(scope, note.text)] if note.text else []
    return [
        note,
        *(other for other in same if other.type == "claim" or note.ref in other.refs or other.ref in note.refs),
    ]


def sessions_in(reader: Reader, scope: str) -> list[str]:
    """The sessions whose contexts show the notes of a scope."""
    kind, name = Scope(scope).kind, Scope(scope).name
    if kind == "session":
        return [name]
    return [row.name for row in reader.sessions(None if kind == "store" else name)]


def spared(reader: Reader, selected: Collection[str], before: int) -> dict[str, int]:
    """The position up to which each session's records stay. A fork lives if it is not selected, or was used since."""
    positions: dict[str, int] = {}
    for row in reader.forks():
        if row.name not in selected or _was_used(reader, row, before):
            for name, upto in reader.ancestors(row.name):
                positions[name] = max(upto, positions.get(name, 0))
    return positions


def _was_used(reader: Reader, row: SessionRow, since: int) -> bool:
    return max(row.written, row.end_ts or row.written) >= since or reader.has_noted(row.name, since)


def reached(reader: Reader, firsts: Mapping[str, int]) -> dict[str, int]:
    """Given the first position that goes from each session, the same for each fork that inherits one of them."""
    found: dict[str, int] = {}
    for session in firsts.keys() & {row.parent for row in reader.forks()}:
        for name, upto in reader.descendants(session):
            if firsts[session] <= upto:
                found[name] = min(firsts[session], found.get(name, upto))
    return found


@dataclass
class Traces:
    events: set[int] = field(default_factory=set)
    summaries: dict[str, list[Listing]] = field(default_factory=dict)  # by session, every version
    groups: dict[str, list[Listing]] = field(default_factory=dict)  # every version of their summaries
    notes: dict[int, Note] = field(default_factory=dict)
    folds: set[int] = field(default_factory=set)
    measures: set[int] = field(default_factory=set)
    sessions: set[str] = field(default_factory=set)  # those of which nothing is left
    forks: set[str] = field(default_factory=set)  # those that stay, and inherit something that goes

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def positions(self) -> dict[Table, set[int]]:
        """What goes from each table that can be sealed."""
        listed = [*self.summaries.values(), *self.groups.values()]
        summaries = {listing.position for listings in listed for listing in listings}
        return {EVENTS: self.events, SUMMARIES: summaries, FOLDS: self.folds, MEASURES: self.measures}


def trace(log: Log, reader: Reader, selection: Selection) -> Traces:
    traces = Traces(notes=dict(selection.notes), measures=set(selection.measures))
    since: dict[str, int] = defaultdict(lambda: END)  # each session's first record that goes
    for session, positions in selection.events.items():
        traces.events |= positions
        retracted = Retractions.read(reader, session)
        stand_ins = positions & retracted.slots.keys()
        quoted_at = [at for stand_in in stand_ins for at in retracted.carriers(stand_in, stand_in)]
        briefed = reader.briefed_chunks(session, min(positions), max(positions))
        quoted_at += [chunk.first_event for chunk, shown in briefed.items() if not positions.isdisjoint(shown)]
        traces.summaries[session] = above = _summaries_above(log, reader, session, sorted([*positions, *quoted_at]))
        since[session] = min([*positions, *(listing.position for listing in above)])
    for group in {row.group_name for row in map(reader.session, selection.events) if row}:
        if group is not None and (versions := reader.versions(tier_owner(group))):
            traces.groups[group] = versions
    first = min(since.values(), default=END)
    _add_closings(reader, traces)
    traces.sessions = _emptied(reader, selection, traces)
    retractions = reader.note_outlines("retraction") if traces.sessions else []
    traces.notes |= {note.position: note for note in retractions if note.session in traces.sessions}
    _add_compactions(reader, traces, since, 0 if traces.sessions else first)
    changed = traces.notes | selection.heirs
    firsts = {changed[position].scope: position for position in sorted(changed, reverse=True)}
    for name, position in firsts.items():
        for session in sessions_in(reader, name):
            since[session] = min(since[session], position)
    own = {session: min(positions) for session, positions in selection.events.items()}
    for note in traces.notes.values():
        if (scope := Scope(note.scope)).kind == "session":
            own[scope.name] = min(note.position, own.get(scope.name, END))
    traces.forks = reached(reader, own).keys() - traces.sessions
    since |= dict.fromkeys(traces.sessions, 0)
    # A fork's folds may name the summaries of its parent that go, even those above what it does not inherit.
    for session, position in reached(reader, dict.fromkeys(since, 0)).items():
        since[session] = min(since[session], position)
    for session, position in since.items():
        traces.folds.update(reader.folds_after(session, position))
    groups: dict[str, int] = {}
    for row in filter(None, map(reader.session, since)):
        if row.group_name is not None:
            groups[row.group_name] = min(since[row.name], groups.get(row.group_name, END))
    for group, position in groups.items():
        traces.folds.update(reader.folds_recalling(group, position))
    return traces


def _summaries_above(log: Log, reader: Reader, session: str, events: list[int]) -> list[Listing]:
    listings = reader.versions(session)  # in the order of their first events
    found, at = [], 0
    for chunk in (listing for listing in listings if listing.tier == "chunk"):
        while at < len(events) and events[at] < chunk.first_event:
            at += 1
        if at < len(events) and events[at] <= chunk.last_event:
            found.append(chunk)
    periods = {chunk.period for chunk in found}
    for tier in PARENT.values():
        periods = {period_of(tier, period, log.zone)[0] for period in periods}
        found += [listing for listing in listings if listing.tier == tier and listing.period in periods]
    return found


def _emptied(reader: Reader, selection: Selection, traces: Traces) -> set[str]:
    notes = reader.note_outlines() if selection.sessions else []
    leaving = {*traces.notes, *selection.heirs}
    scopes = {note.position: note.scope for note in notes}
    leaving |= {one.position for one in notes if one.type == "closing" and scopes.get(one.closes or 0) != one.scope}
    keeping = {note.session for note in notes if note.type != "retraction" and note.position not in leaving}
    rows = filter(None, map(reader.session, selection.sessions - keeping - selection.measured))
    return {row.name for row in rows if row.events <= len(selection.events.get(row.name, ()))}


def _add_compactions(reader: Reader, traces: Traces, since: dict[str, int], first: int) -> None:
    """The record of a compaction names its session, and its error may quote what it was reading."""
    for measure in reader.measures(first):
        is_later = measure.session is None or measure.position > since.get(measure.session, END)
        if measure.session in traces.sessions or (is_later and json.loads(measure.data_json).get("error")):
            traces.measures.add(measure.position)


def _add_closings(reader: Reader, traces: Traces) -> None:
    closings = reader.note_outlines("closing", after=min(traces.notes, default=END))
    traces.notes |= {note.position: note for note in closings if note.closes in traces.notes}
