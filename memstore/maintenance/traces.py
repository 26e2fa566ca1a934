"""Everything that holds a trace of the selected records: summaries, folds, closings and errors."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from memstore.compactors.plan import PARENT, period_of
from memstore.maintenance.selection import Selection, measures_after, notes_without_text, sessions_in
from memstore.model.records import Note
from memstore.storage.log import Log
from memstore.storage.reader import END, Listing, Reader
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, SUMMARIES, Table


@dataclass
class Traces:
    events: set[int] = field(default_factory=set)
    summaries: dict[str, list[Listing]] = field(default_factory=dict)  # by session, every version
    notes: dict[int, Note] = field(default_factory=dict)
    folds: set[int] = field(default_factory=set)
    measures: set[int] = field(default_factory=set)
    sessions: set[str] = field(default_factory=set)  # those of which nothing is left

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def positions(self) -> dict[Table, set[int]]:
        """What goes from each table that can be sealed."""
        summaries = {listing.position for listings in self.summaries.values() for listing in listings}
        return {EVENTS: self.events, SUMMARIES: summaries, FOLDS: self.folds, MEASURES: self.measures}


def trace(log: Log, reader: Reader, selection: Selection) -> Traces:
    traces = Traces(notes=dict(selection.notes), measures=set(selection.measures))
    since: dict[str, int] = defaultdict(lambda: END)  # each session's first record that goes
    for session, positions in selection.events.items():
        traces.events |= positions
        traces.summaries[session] = above = _summaries_above(log, reader, session, sorted(positions))
        since[session] = min([*positions, *(listing.position for listing in above)])
    first = min(since.values(), default=END)
    _add_closings(reader, traces)
    traces.sessions = _emptied(reader, selection, traces)
    retractions = notes_without_text(reader, "type = 'retraction'") if traces.sessions else []
    traces.notes |= {note.position: note for note in retractions if note.session in traces.sessions}
    _add_compactions(reader, traces, since, 0 if traces.sessions else first)
    changed = traces.notes | selection.heirs
    firsts = {changed[position].scope: position for position in sorted(changed, reverse=True)}
    for scope, position in firsts.items():
        for session in sessions_in(reader, scope):
            since[session] = min(since[session], position)
    since |= dict.fromkeys(traces.sessions, 0)
    for session, position in since.items():
        query = "select position from fold_index where session = ? and position > ?"
        traces.folds.update(fold for (fold,) in reader.rows(query, session, position))
    return traces


def _summaries_above(log: Log, reader: Reader, session: str, events: list[int]) -> list[Listing]:
    listings = reader.listings("session = ?", session)  # in the order of their first events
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
    notes = reader.rows("select position, session from notes where type <> 'retraction'") if selection.sessions else []
    leaving = {*traces.notes, *selection.heirs}
    keeping = {session for position, session in notes if position not in leaving} | selection.measured
    rows = filter(None, map(reader.session, selection.sessions - keeping))
    return {row.name for row in rows if row.events <= len(selection.events.get(row.name, ()))}


def _add_compactions(reader: Reader, traces: Traces, since: dict[str, int], first: int) -> None:
    """The record of a compaction names its session, and its error may quote what it was reading."""
    for measure in measures_after(reader, first):
        is_later = measure.session is None or measure.position > since.get(measure.session, END)
        if measure.session in traces.sessions or (is_later and json.loads(measure.data_json).get("error")):
            traces.measures.add(measure.position)


def _add_closings(reader: Reader, traces: Traces) -> None:
    closings = notes_without_text(reader, "type = 'closing' and position > ?", min(traces.notes, default=END))
    traces.notes |= {note.position: note for note in closings if note.closes in traces.notes}
