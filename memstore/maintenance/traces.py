"""Everything that holds a trace of the selected records: summaries, folds, closings and errors."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from memstore.compactors.plan import PARENT, period_of
from memstore.maintenance.selection import Selection, reached, sessions_in
from memstore.model.records import Note
from memstore.model.refs import tier_owner
from memstore.model.retractions import Retractions
from memstore.model.scopes import Scope
from memstore.storage.log import Log
from memstore.storage.reader import END, Listing, Reader
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, SUMMARIES, Table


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
