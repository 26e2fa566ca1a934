"""Forgetting: the only operation that destroys.

One transaction takes the records out of the log, rebuilds the summaries above them, and marks the store as
still holding their bytes. `erase` then removes those bytes and the mark, so a crash between the two is made
good by the next compaction. Retention forgets by age, once a day, when `settings.toml` asks for it.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from memstore.compactors.drafts import draft_chunk, draft_parent
from memstore.compactors.group import advance_group
from memstore.compactors.plan import PARENT, period_of
from memstore.compactors.tiers import commit
from memstore.errors import Corrupt, InvalidInput
from memstore.maintenance.selection import Selection, Selector, Traces, trace
from memstore.model.checks import MAX_REFS
from memstore.model.records import Note
from memstore.model.retractions import Retractions
from memstore.model.scopes import STORE_SCOPE
from memstore.model.times import day_start
from memstore.recording.forgotten import Digests
from memstore.recording.recorder import Recorder
from memstore.storage.log import UPKEEP, Log
from memstore.storage.reader import END, Listing
from memstore.storage.seal import Removal
from memstore.storage.sweep import is_a_replacement_damaged, sweep, take_stock
from memstore.storage.tables import SUMMARIES
from memstore.storage.text_files import check_field, settings_table
from memstore.storage.unlabelled import Orphans
from memstore.storage.writer import Writer

_UNERASED = "unerased"  # a row of `settings`

# Removes what is derived outside the log, such as the search index.
Purge = Callable[[], None]

_EXPIRED_BEFORE = "expired_before"  # a row of `settings`, which tells every process how far retention has got
_MOST_DAYS = 36_500


@dataclass(frozen=True)
class Forgotten:
    """How many records went, or would go in a dry run. `ref` is the record that says so."""

    events: int = 0
    notes: int = 0  # pins, proposals, artifacts, seams and closings too
    summaries: int = 0
    folds: int = 0
    measures: int = 0
    sessions: int = 0
    ref: str | None = None
    forks: tuple[str, ...] = ()  # the sessions that stay, and lose something that they inherited

    def __str__(self) -> str:
        counts = {name: count for name, count in vars(self).items() if isinstance(count, int) and count}
        return ", ".join(f"{name}: {count:,}" for name, count in counts.items()) or "nothing"


def forget(recorder: Recorder, selector: Selector, dry_run: bool, purge: Purge) -> Forgotten:
    log = recorder.log
    if dry_run:
        with log.read() as reader:
            return counts_of(trace(log, reader, Selection(selector).advance(reader)))
    with log.database.lease(wait=True):
        done = forget_under_lease(recorder, selector, purge)
    log.erase_copies(purge)
    return done


def forget_under_lease(recorder: Recorder, selector: Selector, purge: Purge) -> Forgotten:
    log, selection = recorder.log, Selection(selector)
    erase(log, purge)  # a repeat of an interrupted call finishes it, though its refs are no longer found
    _check_no_file_is_needed(log)
    removal, digests, orphans = Removal(log), Digests(), Orphans()
    with log.read() as reader:
        removal.prepare(reader, trace(log, reader, selection.advance(reader)).positions)
        digests.read(reader, selection.events)
        orphans.read(reader, selection.events, selection.notes)
    with log.write() as writer:
        traces = trace(log, writer, selection.advance(writer))
        if not traces:
            return Forgotten()
        births = {session: writer.chunk_births(session) for session in traces.summaries}
        digests.read(writer, selection.events)
        digests.leave(writer, selector.kind != "refs", traces.sessions)
        orphans.read(writer, selection.events, traces.notes)
        orphans.leave(writer, log.now(), traces.events.union(traces.notes))
        removal.commit(writer, traces.positions)
        for position, share in selection.heirs.items():
            writer.hand_over(position, share)
        writer.drop_notes(traces.notes)
        for session, gone in traces.summaries.items():
            rebuild(log, writer, session, gone, births[session])
            recount(writer, session)
        hand_up(writer, traces.sessions)
        writer.drop_scopes(traces.sessions)
        writer.drop_sessions(traces.sessions)
        writer.drop_servings(traces.sessions)
        writer.drop_recalls(traces.sessions)
        if selector.before is not None:
            writer.drop_servings(selection.sessions, selector.before)
        if selector.kind == "group":
            writer.drop_tokens_of(str(selector.group))
        done = counts_of(traces)
        ref = record_forgetting(recorder, writer, selector.kind, str(done), selector.refs[:MAX_REFS])
    erase(log, purge)
    for group in traces.groups:
        advance_group(log, group)
    return replace(done, ref=ref)


def _check_no_file_is_needed(log: Log) -> None:
    """Erasing deletes every file but the live segments, since any of them may hold what is forgotten."""
    sweep(log)
    stock = take_stock(log)
    if stock.aside or (stock.spare and (stock.missing or is_a_replacement_damaged(log))):
        raise Corrupt(f"the file {stock.spare[-1]} may be the only copy of some records; run `memstore repair` first")


def record_forgetting(recorder: Recorder, writer: Writer, kind: str, text: str, refs: tuple[str, ...] = ()) -> str:
    writer.add_setting(_UNERASED)
    note = Note(0, None, recorder.log.now(), STORE_SCOPE, "forgetting", kind, text, author=recorder.author, refs=refs)
    return writer.append_closing(note).ref


def is_unerased(log: Log) -> bool:
    with log.read() as reader:
        return _UNERASED in reader.settings()


def erase(log: Log, purge: Purge) -> None:
    """Remove the bytes of forgotten records from every file. The caller holds the lease."""
    if is_unerased(log):
        log.database.reclaim(thorough=True)  # first, since it waits for the readers of the old segments
        sweep(log, erasing=True)
        purge()
        # The first write to the emptied write-ahead log also syncs it, so a power loss brings nothing back.
        with log.write(UPKEEP) as writer:
            writer.drop_setting(_UNERASED)


def finish_forgetting(log: Log, purge: Purge, wait: bool) -> None:
    if is_unerased(log):
        with log.database.lease(wait) as held:
            if held:
                erase(log, purge)


def counts_of(traces: Traces) -> Forgotten:
    return Forgotten(
        events=len(traces.events),
        notes=len(traces.notes),
        summaries=len(traces.positions[SUMMARIES]),
        folds=len(traces.folds),
        measures=len(traces.measures),
        sessions=len(traces.sessions),
        forks=tuple(sorted(traces.forks)),
    )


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


def hand_up(writer: Writer, leaving: Collection[str]) -> None:
    """Make each fork of a session that goes a fork of its nearest ancestor that stays."""
    orphans = [row.name for row in writer.forks() if row.parent in leaving]
    staying = {name: [one for one in writer.ancestors(name) if one.session not in leaving] for name in orphans}
    for name, ancestors in staying.items():
        parent, forked_at = ancestors[-1] if ancestors else (None, None)
        writer.set_parent(name, parent, forked_at)


def read_days(path: Path) -> int | None:
    with settings_table(path, "retention") as fields:
        for name, value in fields.items():
            check_field(name, value, {"days": int})
            if not 1 <= value <= _MOST_DAYS:
                raise InvalidInput(f"days must be from 1 to {_MOST_DAYS}, not {value}; remove it to keep everything")
        return fields.get("days")


def expire(log: Log, days: int, purge: Purge) -> None:
    """Forget the days that are wholly older than so many, unless another process has done so or holds the lease."""
    before = day_start(log.now(), log.zone, -days)
    if _is_done(log, before):
        return
    with log.database.lease(wait=False) as held:
        if held and not _is_done(log, before):
            forget_under_lease(Recorder(log, "retention"), Selector(before=before), purge)
            with log.write(UPKEEP) as writer:
                writer.drop_setting(_EXPIRED_BEFORE)
                writer.add_setting(_EXPIRED_BEFORE, str(before))


def _is_done(log: Log, before: int) -> bool:
    """A mark in the future was left by a clock that was wrong."""
    with log.read() as reader:
        mark = reader.settings().get(_EXPIRED_BEFORE)
    return mark is not None and before <= int(mark) <= log.now()
