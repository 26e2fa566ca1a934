"""Taking events back, and bringing them back."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from memstore.errors import InvalidInput, NotFound
from memstore.model.records import Event, Note, Summary
from memstore.model.refs import GROUP_TIER, EventRange, parse_events, range_ref, tier_owner
from memstore.model.retractions import BY_OPERATOR, RETRACTION, Retractions
from memstore.model.scopes import Scope
from memstore.recording.detours import results_quoting
from memstore.recording.recorder import Recorder, Target
from memstore.storage.reader import Reader
from memstore.storage.writer import Writer


def retract(recorder: Recorder, target: Target, refs: str | Iterable[str]) -> None:
    """Retract events and ranges of the session for good, all or none. A repeat adds no record."""
    if isinstance(refs, dict) or not isinstance(refs, Iterable):
        raise InvalidInput(f"refs must be a list of refs, as in ['e42', 'e50-e60'], not {refs!r:.40}")
    ranges = [_events_of(recorder, target, ref) for ref in ([refs] if isinstance(refs, str) else refs)]
    if not ranges:
        return
    with recorder.write(target) as (writer, _):
        for position in sorted({end for events in ranges for end in events}):
            if not writer.events(target.name, position - 1, position, 1):
                raise NotFound(f"the session {target.name!r} has no event e{position}")
        retract_for_good(recorder, writer, target.name, ranges)
        positions = {event.position for first, last in ranges for event in writer.scan(target.name, first - 1, last)}
        for result in copies_of(writer, target.name, positions):
            retract_for_good(recorder, writer, result.session, [EventRange(result.position, result.position)])


def copies_of(reader: Reader, session: str, positions: set[int]) -> list[Event]:
    """The results of the memory tools that show some of a session's events, and that go with them."""
    group = row.group_name if (row := reader.session(session)) else None
    readers = reader.family(session) if group is None else [row.name for row in reader.sessions(group)]
    return [*results_quoting(reader, positions, readers)]


def retract_for_good(recorder: Recorder, writer: Writer, session: str, ranges: Sequence[EventRange]) -> None:
    """A context cites a stand-in by its slot, so a range takes the stand-ins in it too."""
    notes = writer.retractions(session)
    retracted, held = Retractions(notes), Retractions(note for note in notes if note.key == BY_OPERATOR)
    for first, last in ranges:
        stand_ins = [EventRange(at, at) for at in retracted.stand_ins_of(first, last)]
        for events in [EventRange(first, last), *stand_ins]:
            if not (held.cover(*events) and retracted.cover(*events)):
                held.add(note := append_change(recorder, writer, session, events, RETRACTION, BY_OPERATOR))
                retracted.add(note)
        for position, slot in retracted.slots.items():
            if first <= position <= last:
                writer.mark_outdated(session, slot, slot)


def append_change(
    recorder: Recorder,
    writer: Writer,
    session: str,
    events: EventRange,
    kind: str,
    key: str | None = None,
    stand_in: int | None = None,
) -> Note:
    refs = tuple(f"e{position}" for position in (*events, stand_in) if position)
    note = Note(0, session, recorder.log.now(), Scope.session(session), "retraction", kind, "", author=recorder.author)
    writer.mark_outdated(session, *events)
    return writer.append_closing(replace(note, key=key, refs=refs))


def not_an_event(record: Summary | Note) -> InvalidInput:
    if isinstance(record, Note):
        return InvalidInput(
            f"{record.ref} is a {record.type} and not an event, so it cannot be retracted; end or forget it"
        )
    own = f"its events, in {range_ref(record.first_event, record.last_event)}"
    events = "the events that it quotes" if record.tier == GROUP_TIER else own
    return InvalidInput(f"{record.ref} is a summary, which would be built again; retract {events}")


def _events_of(recorder: Recorder, target: Target, ref: str) -> EventRange:
    if events := parse_events(ref):
        return events
    with recorder.log.read(target.name) as reader, suppress(NotFound):
        record, row = reader.get(ref), reader.session(target.name)
        tier = [tier_owner(row.group_name)] if row and row.group_name else []
        if not isinstance(record, Event) and record.session in (*dict(reader.stretches(target.name)), *tier):
            raise not_an_event(record)
    raise InvalidInput(f"{ref} is not an event; only events and their ranges, such as e12-e40, can be retracted")
