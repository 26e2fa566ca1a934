"""Checking a store's files and invariants."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from memstore.errors import Corrupt
from memstore.model.records import Summary
from memstore.model.refs import GROUP_TIER, TIER_LETTERS, TIERS, range_ref, tier_owner
from memstore.storage.layout import Layout
from memstore.storage.log import Log
from memstore.storage.queries.summaries import listing_of
from memstore.storage.reader import Reader, SessionRow
from memstore.storage.rows import name_of_row
from memstore.storage.segments import Segment, Span
from memstore.storage.sweep import take_stock
from memstore.storage.tables import EVENTS, FOLDS, LOG_TABLES, SUMMARIES, Table

_SPANS_NAMED = 20


class Problem(NamedTuple):
    text: str
    sessions: tuple[str, ...] = ()  # those that it affects
    segment: Segment | None = None  # set if this file is damaged
    row: tuple[Table, int] | None = None  # set if this row of the database is damaged
    is_aside: bool = False  # it is only that a file was set aside


def verify(log: Log) -> list[str]:
    """Every problem found, in words."""
    return [problem.text for problem in find_problems(log)]


def check_not_mixed(log: Log, layout: Layout) -> None:
    """After a copy over an open store, into which a checkpoint may have written pages of the old database.

    Missing segments and the like are left to `repair`. The log is closed if it is refused.
    """
    try:
        if any(not (problem.segment or problem.is_aside) for problem in find_problems(log)):
            raise Corrupt(
                f"a copy over {layout.root} mixed with the store that was open there; close it and copy again"
            )
    except BaseException:
        log.database.close()
        raise
    with suppress(OSError):  # a reader may not be allowed to
        layout.overwritten.unlink()


def find_problems(log: Log) -> list[Problem]:
    if faults := log.database.check():
        return [Problem(f"the database is damaged: {fault}") for fault in faults]
    with log.read() as reader:
        problems = [*_check_segments(log, reader), *_check_rows(reader)]
        unreadable = {session for problem in problems for session in problem.sessions}
        for row in reader.sessions():
            try:
                faults = [] if row.name in unreadable else list(_check_session(reader, row))
            except (Corrupt, ValueError) as error:
                faults = [f"a record cannot be read: {error}"]
            problems += (Problem(f"session {row.name!r}: {fault}", (row.name,)) for fault in faults)
        problems += _check_groups(reader, unreadable)
        problems += map(Problem, _check_store(reader))
    aside = take_stock(log).aside
    return problems + [
        Problem(f"the file {name} was set aside: it may hold records that the log lacks", is_aside=True)
        for name in aside
    ]


def _check_segments(log: Log, reader: Reader) -> Iterator[Problem]:
    for segment in reader.all_segments():
        spans = reader.spans(segment)
        try:
            log.segments.open(segment, recheck=True)
        except Corrupt as error:
            named = [f"{_refs(reader, segment, span)} of {span.session!r}" for span in spans[:_SPANS_NAMED]]
            more = f", and {len(spans) - _SPANS_NAMED:,} more sessions" if len(spans) > _SPANS_NAMED else ""
            yield Problem(f"{error}: {', '.join(named)}{more}", tuple(span.session for span in spans), segment)


def _check_rows(reader: Reader) -> Iterator[Problem]:
    for table in LOG_TABLES:
        for at, session in reader.damaged_rows(table):
            what = name_of_row(table, at)
            sessions = () if session is None else (session,)
            yield Problem(f"{what} is damaged in the database", sessions, row=(table, at))


def _refs(reader: Reader, segment: Segment, span: Span) -> str:
    if segment.table is EVENTS:
        return range_ref(span.first, span.last)
    if segment.table is SUMMARIES:
        tiers = {listing.position: listing.tier for listing in reader.listings_at([span.first, span.last])}
        return " to ".join(f"{TIER_LETTERS[tier]}{position}" for position, tier in sorted(tiers.items()))
    return f"{span.row_count:,}"


def _check_session(reader: Reader, row: SessionRow) -> Iterator[str]:
    positions = [event.position for event in reader.scan(row.name) if event.message is not None]
    if len(positions) != row.events or positions != sorted(set(positions)):
        yield f"it should have {row.events} events in order, and has {len(positions)}"
    elif max(positions, default=0) != row.last_event:
        yield f"its last event should be e{row.last_event}"
    below = {position for position in positions if position <= row.chunked}
    for tier in TIERS:
        listings, cited = reader.current(row.name, tier), Counter[int]()
        for page in (listings[start : start + 64] for start in range(0, len(listings), 64)):
            summaries: list[Summary] = reader.records(SUMMARIES, [listing.position for listing in page], row.name)
            yield from (f"{at.ref} is missing" for at in set(page).difference(map(listing_of, summaries)))
            yield from (f"{s.ref} is larger than its sources" for s in summaries if s.tokens > s.source_tokens)
            cited.update(source for summary in summaries for source in summary.sources)
        if twice := [source for source, times in cited.items() if times > 1]:
            yield f"the record at {twice[0]} is under two {tier} summaries"
        if tier == "chunk" and (loose := below ^ cited.keys()):
            yield f"e{min(loose)} is missing, or is under no chunk"
        elif lost := [at for at in sorted(cited.keys() - below) if not reader.listings_at([at])]:
            yield f"a {tier} summary cites the record at {lost[0]}, which is missing"
        below = {listing.position for listing in listings}
    folds = reader.folds_after(row.name)
    for page_of_folds in (folds[start : start + 64] for start in range(0, len(folds), 64)):
        if len(reader.records(FOLDS, page_of_folds, row.name)) != len(page_of_folds):
            yield "a fold is missing"


def _check_groups(reader: Reader, unreadable: set[str]) -> Iterator[Problem]:
    for group in sorted({row.group_name for row in reader.sessions() if row.group_name is not None}):
        owner = tier_owner(group)
        for listing in () if owner in unreadable else reader.current(owner, GROUP_TIER):
            found = reader.records(SUMMARIES, [listing.position], owner)
            if not found or len(reader.listings_at(found[0].sources)) < len(found[0].sources):
                yield Problem(f"group {group!r}: {listing.ref} or one of its sources is missing", (owner,))


def _check_store(reader: Reader) -> Iterator[str]:
    if reader.highest_position() > reader.last_position():
        yield "a record lies past the end of the log"
    if not reader.is_standing_listed():
        yield "the list of standing pins and notes does not match the log"
