"""Walking a session from its days down to its events and failures, a page at a time, and back up."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from memstore.model.calls import group_calls
from memstore.model.public_fields import plain
from memstore.model.records import Event, Note, Record, Summary
from memstore.model.refs import GROUP_TIER, TIERS, parse_ref, range_ref
from memstore.model.retractions import Retractions
from memstore.model.text import preview_of
from memstore.reading.codec import decode
from memstore.recording.notes import forks_holding
from memstore.server.access import Caller
from memstore.server.shapes import Failures, Links, Preview, Previews, Timeline
from memstore.storage.reader import END, Reader, SessionRow
from memstore.storage.tables import EVENTS, SUMMARIES

_PAIRED_WITHIN = 200  # events
_MARKUP = re.compile(r"^- |^e\d+ |(?<=→ )e\d+ | \(e\d+\)", re.MULTILINE)  # a summary's bullets and citations
# Each failed event, paired with itself and with every summary above it.
_ABOVE_FAILURES = """
with recursive under as (
  select ref, ref as event from events where session = $1 and position <= $2 and is_error
  union all select summary, event from lineage join under on source = ref
)
select ref, event from under"""


def timeline(reader: Reader, row: SessionRow, offset: int, limit: int) -> Timeline:
    """The reader has what the session inherits."""
    total, records, whole = 0, list[Event | Summary](), list[Summary]()
    for stretch in reader.stretches(row.name):
        is_own, own, upto = stretch.session == row.name, reader.inheriting(None), reader.last_position()
        roots = reader.roots(row.name, upto) if is_own else reader.roots_within(stretch, upto)
        whole = own.records(SUMMARIES, [root.position for root in roots if root.tier == "session"], stretch.session)
        parts = reader.listings_at(whole[0].sources) if whole else []
        parts += [root for root in roots if root.tier != "session"]
        wanted = parts[max(0, offset - total) :][: limit - len(records)]
        records += own.records(SUMMARIES, [part.position for part in wanted], stretch.session)
        total += len(parts)
        # Each chunked event is under exactly one root.
        rest = stretch.session, max((root.last_event for root in roots), default=0), stretch.upto
        waiting = row.events - sum(root.events for root in roots) if is_own else sum(1 for _ in own.scan(*rest))
        if (skipped := max(0, offset - total)) < waiting:
            records += itertools.islice(own.scan(*rest), skipped, skipped + limit - len(records))
        total += waiting
    summary = plain(whole[0]) if whole else None
    forks = [fork.info() for fork in reader.forks_of(row.name)]
    retracted = [range_ref(*out) for out in Retractions(reader.retractions(row.name))]
    return Timeline(total, previews(reader, records, row.name), row.info(), summary, forks, retracted)


def following(reader: Reader, row: SessionRow, event: Event, offset: int, limit: int) -> Timeline:
    """The page after one that ended with an event. A compaction in between would have shifted any offset."""
    events = reader.events(row.name, event.position, END, limit)
    left = len(events)
    if left == limit:
        left = reader.last_events(row.name, 0, END, 1)[0].number - event.number
    return Timeline(offset + left, previews(reader, events, row.name), row.info(), None)


def links(reader: Reader, record: Record) -> Links:
    if isinstance(record, Summary):
        around = reader.current(record.session, GROUP_TIER) or reader.around(record.session, record.first_event)
        current = (one for one in around if one.tier == record.tier)
        later = [one.ref for one in current if one.period == record.period and one.position != record.position]
        return Links(replaced_by=next(iter(later), None))
    if isinstance(record, Note):
        return Links(forks=forks_holding(reader, record))
    forks = forks_with(reader, record)
    before = reader.last_events(record.session, 0, record.position - 1, _PAIRED_WITHIN if record.results else 1)
    after = reader.events(record.session, record.position, END, _PAIRED_WITHIN if record.calls else 1)
    groups = group_calls([*before, record, *after])
    pairs = dict.fromkeys((pair.caller.ref, pair.answer.ref) for one in groups for pair in one.pairs if pair.answer)
    return Links(
        before[-1].ref if before else None,
        after[0].ref if after else None,
        [call for call, result in pairs if result == record.ref],
        [result for call, result in pairs if call == record.ref],
        forks=[name for name, stands in forks.items() if stands],
        retracted_in=[name for name, stands in forks.items() if not stands],
    )


def forks_with(reader: Reader, event: Event) -> dict[str, bool]:
    """The forks that inherited an event, each with whether it stands there."""
    forks = (name for name, upto in reader.descendants(event.session) if upto >= event.position)
    return {name: stands_in(reader, name, event) for name in forks}


def stands_in(reader: Reader, session: str, event: Event) -> bool:
    """As it was logged, or as it was edited."""
    retracted = Retractions(reader.inheriting(session).retractions(session))
    position = retracted.in_slot(event.position)
    return not retracted.touch(position, position)


def sources(reader: Reader, record: Record, offset: int, limit: int) -> Previews:
    if not isinstance(record, Summary):
        return Previews(0, [])
    records = reader.sources(replace(record, sources=record.sources[offset : offset + limit]))
    return Previews(len(record.sources), previews(reader, records))


def path(reader: Reader, record: Record) -> Previews:
    """The current summaries above an event or a summary, coarsest first, and then the record itself."""
    if not isinstance(record, Event | Summary):
        return Previews(0, [])
    if isinstance(record, Summary) and record.tier == GROUP_TIER:
        return Previews(1, previews(reader, [record]))
    event = record.position if isinstance(record, Event) else record.first_event
    around = [listing.position for listing in reader.around(record.session, event)]
    # A late event makes ranges overlap, so only the sources say which summary holds a record.
    chain: list[Event | Summary] = [record]
    for summary in sorted(reader.records(SUMMARIES, around, record.session), key=lambda one: TIERS.index(one.tier)):
        if chain[0].position in summary.sources:
            chain.insert(0, summary)
    return Previews(len(chain), previews(reader, chain))


def previews(reader: Reader, records: Sequence[Event | Summary], session: str | None = None) -> list[Preview]:
    """They are marked as retracted if they are so in `session`, which is by default their own."""
    names = {record.session: session or record.session for record in records}
    retracted = {name: Retractions.read(reader.inheriting(name), name) for name in {*names.values()}}
    return [_preview(record, retracted[names[record.session]]) for record in records]


def _preview(record: Event | Summary, retracted: Retractions) -> Preview:
    if isinstance(record, Event):
        kind, start, end, text = record.role, record.ts, record.ts, record.text
        events, event_tokens, is_error = 1, record.tokens, record.is_error
        is_retracted = retracted.touch(record.position, record.position)
    else:
        kind, start, end = record.tier, record.start_ts, record.end_ts
        text = _MARKUP.sub("", record.text).replace(":\n", ": ").replace("\n", " · ")
        event_tokens = record.source_tokens if record.tier == GROUP_TIER else decode(record.digest_json).tokens
        events, is_error = record.events, False
        is_retracted = retracted.cover(record.first_event, record.last_event)
    sizes = record.tokens, event_tokens, events
    return Preview(record.ref, kind, start, end, preview_of(text), *sizes, is_error, is_retracted, record.session)


def failures(caller: Caller, session: str, under: str | None, offset: int, limit: int) -> Failures:
    """A session's failed events, or those under one of its summaries."""
    with caller.log.read(session) as reader:
        stretches = reader.stretches(session)
    pairs = [pair for stretch in stretches for pair in caller.rows(_ABOVE_FAILURES, *stretch)]
    positions = sorted(parse_ref(event).position for ref, event in pairs if ref == (under or event))
    with caller.log.read(session) as reader:
        items = previews(reader, reader.records(EVENTS, positions[offset : offset + limit], session), session)
    return Failures(len(positions), items, Counter(ref for ref, event in pairs if ref != event))
