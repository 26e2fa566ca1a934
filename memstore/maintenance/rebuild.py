"""Mending a session's tiers and counts in the transaction that took records out of it."""

from memstore.compactors.drafts import draft_chunk, draft_parent
from memstore.compactors.plan import PARENT, period_of
from memstore.compactors.tiers import commit
from memstore.model.retractions import Retractions
from memstore.storage.log import Log
from memstore.storage.reader import END, Listing
from memstore.storage.tables import SUMMARIES
from memstore.storage.writer import Writer


def rebuild(log: Log, writer: Writer, session: str, gone: list[Listing], births: dict[int, int]) -> None:
    """Replace the summaries that went with ones made from what is left under them."""
    now, retracted = log.now(), Retractions.read(writer, session)
    for first, last in sorted({(old.first_event, old.last_event) for old in gone if old.tier == "chunk"}):
        if events := list(writer.scan(session, first - 1, last)):
            (chunk,) = commit(writer, log, [draft_chunk(-1, events, retracted, now, log.zone)])
            # It stands in for the old chunk in the past too, or `as_of` would find a hole there.
            writer.backdate(chunk.position, births[first])
    # A stand-in whose slot was forgotten is now read at the next event, which may be in another chunk.
    for carrier in set(retracted.carriers(0, END)).difference(retracted.slots.values()):
        writer.mark_outdated(session, carrier, carrier)
    periods = {old.period for old in gone if old.tier == "chunk"}
    for child, tier in PARENT.items():
        periods = {period_of(tier, period, log.zone)[0] for period in periods}
        built = {old.period for old in gone if old.tier == tier}
        for period in sorted(periods):
            start, end = _children(log, tier, period)
            writer.uncover(session, child, start, end)
            below = sorted(writer.current(session, child, start, end), key=lambda at: (at.period, at.first_event))
            if not below:
                writer.drop_stale(session, tier, period)
            elif period in built:
                sources = writer.records(SUMMARIES, [listing.position for listing in below], session)
                commit(writer, log, [draft_parent(-1, tier, period, sources, None, now)])


def _children(log: Log, tier: str, period: int) -> tuple[int, int]:
    """The range of the periods one tier down."""
    if tier == "session":
        return -END, END
    return period, period + 1 if tier == "hourly" else period_of(tier, period, log.zone)[1]


def recount(writer: Writer, session: str) -> None:
    """Set the session's counts and bounds from its chunks and its later events."""
    chunked = row.chunked if (row := writer.session(session)) else 0
    parts = [(c.events, c.start_ts, c.end_ts, c.last_event) for c in writer.current(session, "chunk")]
    parts += [(1, event.micros, event.micros, event.position) for event in writer.scan(session, chunked)]
    counts, starts, ends, lasts = list(zip(*parts, strict=True)) or [()] * 4
    writer.set_extent(session, sum(counts), min(starts, default=None), max(ends, default=None), max(lasts, default=0))
