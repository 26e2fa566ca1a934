"""Walking a session from its days down to its events and failures, a page at a time, and back up."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from memstore.model.calls import group_calls
from memstore.model.public_fields import plain
from memstore.model.records import Event, Record, Summary
from memstore.model.refs import TIERS, parse_ref, range_ref
from memstore.model.retractions import Retractions
from memstore.model.text import one_line, readable
from memstore.reading.codec import decode
from memstore.server.access import Caller
from memstore.server.shapes import Failures, Links, Preview, Previews, Timeline
from memstore.storage.reader import END, Reader, SessionRow
from memstore.storage.tables import EVENTS, SUMMARIES

_PREVIEW_CHARS = 280
_PAIRED_WITHIN = 200  # events
_MARKUP = re.compile(r"^- |^e\d+ |(?<=→ )e\d+ | \(e\d+\)", re.MULTILINE)  # a summary's bullets and citations
# Each failed event, paired with itself and with every summary above it.
_ABOVE_FAILURES = """
with recursive under as (
  select ref, ref as event from events where session = $1 and is_error
  union all select summary, event from lineage join under on source = ref
)
select ref, event from under"""


def timeline(reader: Reader, row: SessionRow, offset: int, limit: int) -> Timeline:
    roots = reader.roots(row.name, reader.last_position())
    whole = reader.records(SUMMARIES, [root.position for root in roots if root.tier == "session"], row.name)
    parts = reader.listings_at(whole[0].sources) if whole else []
    parts += [root for root in roots if root.tier != "session"]
    records = reader.records(SUMMARIES, [part.position for part in parts[offset : offset + limit]], row.name)
    # Each chunked event is under exactly one root.
    waiting = row.events - sum(root.events for root in roots)
    skipped = max(0, offset - len(parts))
    if skipped < waiting:
        records += itertools.islice(reader.scan(row.name, row.chunked), skipped, skipped + limit - len(records))
    summary = plain(whole[0]) if whole else None
    forks = [fork.info() for fork in reader.forks_of(row.name)]
    retracted = [range_ref(*out) for out in Retractions(reader.inheriting(row.name).retractions(row.name))]
    return Timeline(len(parts) + waiting, previews(reader, records), row.info(), summary, forks, retracted)


def following(reader: Reader, row: SessionRow, event: Event, offset: int, limit: int) -> Timeline:
    """The page after one that ended with an event. A compaction in between would have shifted any offset."""
    events = reader.events(row.name, event.position, END, limit)
    left = len(events)
    if left == limit:
        left = reader.last_events(row.name, 0, END, 1)[0].number - event.number
    return Timeline(offset + left, previews(reader, events), row.info(), None)


def links(reader: Reader, record: Record) -> Links:
    if isinstance(record, Summary):
        current = (one for one in reader.around(record.session, record.first_event) if one.tier == record.tier)
        later = [one.ref for one in current if one.period == record.period and one.position != record.position]
        return Links(replaced_by=next(iter(later), None))
    if not isinstance(record, Event):
        return Links()
    before = reader.last_events(record.session, 0, record.position - 1, _PAIRED_WITHIN if record.results else 1)
    after = reader.events(record.session, record.position, END, _PAIRED_WITHIN if record.calls else 1)
    groups = group_calls([*before, record, *after])
    pairs = dict.fromkeys((pair.caller.ref, pair.answer.ref) for one in groups for pair in one.pairs if pair.answer)
    return Links(
        before[-1].ref if before else None,
        after[0].ref if after else None,
        [call for call, result in pairs if result == record.ref],
        [result for call, result in pairs if call == record.ref],
    )


def sources(reader: Reader, record: Record, offset: int, limit: int) -> Previews:
    if not isinstance(record, Summary):
        return Previews(0, [])
    table = EVENTS if record.tier == "chunk" else SUMMARIES
    records = reader.records(table, record.sources[offset : offset + limit], record.session)
    return Previews(len(record.sources), previews(reader, records))


def path(reader: Reader, record: Record) -> Previews:
    """The current summaries above an event or a summary, coarsest first, and then the record itself."""
    if not isinstance(record, Event | Summary):
        return Previews(0, [])
    event = record.position if isinstance(record, Event) else record.first_event
    around = [listing.position for listing in reader.around(record.session, event)]
    # A late event makes ranges overlap, so only the sources say which summary holds a record.
    chain: list[Event | Summary] = [record]
    for summary in sorted(reader.records(SUMMARIES, around, record.session), key=lambda one: TIERS.index(one.tier)):
        if chain[0].position in summary.sources:
            chain.insert(0, summary)
    return Previews(len(chain), previews(reader, chain))


def previews(reader: Reader, records: Sequence[Event | Summary]) -> list[Preview]:
    retracted = Retractions.read(reader, records[0].session) if records else Retractions()
    return [_preview(record, retracted) for record in records]


def _preview(record: Event | Summary, retracted: Retractions) -> Preview:
    text = readable(record.text[: 8 * _PREVIEW_CHARS])
    if isinstance(record, Event):
        text, sizes = one_line(text, _PREVIEW_CHARS), (record.tokens, record.tokens, 1)
        is_retracted = retracted.touch(record.position, record.position)
        return Preview(record.ref, record.role, record.ts, record.ts, text, *sizes, record.is_error, is_retracted)
    text = one_line(_MARKUP.sub("", text).replace(":\n", ": ").replace("\n", " · "), _PREVIEW_CHARS)
    sizes = record.tokens, decode(record.digest_json).tokens, record.events
    is_retracted = retracted.cover(record.first_event, record.last_event)
    return Preview(record.ref, record.tier, record.start_ts, record.end_ts, text, *sizes, False, is_retracted)


def failures(caller: Caller, session: str, under: str | None, offset: int, limit: int) -> Failures:
    """A session's failed events, or those under one of its summaries."""
    pairs = caller.rows(_ABOVE_FAILURES, session)
    positions = sorted(parse_ref(event).position for ref, event in pairs if ref == (under or event))
    with caller.log.read() as reader:
        items = previews(reader, reader.records(EVENTS, positions[offset : offset + limit], session))
    return Failures(len(positions), items, Counter(ref for ref, event in pairs if ref != event))
