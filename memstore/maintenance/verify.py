"""Checking a store's files and invariants."""

import itertools
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from memstore.errors import Corrupt
from memstore.model.records import Summary
from memstore.model.refs import TIER_LETTERS, TIERS, range_ref
from memstore.storage.log import Log
from memstore.storage.reader import Reader, SessionRow
from memstore.storage.segments import Segment, Span
from memstore.storage.tables import EVENTS, FOLDS, LOG_TABLES, SEALED_TABLES, SUMMARIES, Table
from memstore.storage.writer import listing_of

_SPANS_NAMED = 20


class Problem(NamedTuple):
    text: str
    sessions: tuple[str, ...] = ()  # those that it affects
    segment: Segment | None = None  # set if this file is damaged
    is_source_row: bool = False  # set for a damaged row that cannot be built again


def verify(log: Log) -> list[str]:
    """Every problem found, in words."""
    return [problem.text for problem in find_problems(log)]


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
        return problems + [Problem(fault) for fault in _check_store(reader)]


def _check_segments(log: Log, reader: Reader) -> Iterator[Problem]:
    for segment in (segment for table in SEALED_TABLES for segment in reader.segments(table)):
        spans = reader.spans(segment)
        try:
            log.segments.open(segment, recheck=True)
        except Corrupt as error:
            named = [f"{_refs(reader, segment, span)} of {span.session!r}" for span in spans[:_SPANS_NAMED]]
            more = f", and {len(spans) - _SPANS_NAMED:,} more sessions" if len(spans) > _SPANS_NAMED else ""
            yield Problem(f"{error}: {', '.join(named)}{more}", tuple(span.session for span in spans), segment)


def _check_rows(reader: Reader) -> Iterator[Problem]:
    """SQLite does not look inside a value, so each is decoded here."""
    for table in LOG_TABLES:
        positions = [at for (at,) in reader.rows(f"select position from {table.name} order by position")]
        for page in (positions[start : start + 64] for start in range(0, len(positions), 64)):
            for at in () if _decode(reader, table, page) else (at for at in page if not _decode(reader, table, [at])):
                sessions = reader.rows(
                    f"select name from sessions join {table.name} r on r.session = name where position = ?", at
                )
                what = f"the event e{at}" if table is EVENTS else f"the record at {at} in {table.name}"
                text = f"{what} is damaged in the database"
                yield Problem(text, tuple(name for (name,) in sessions), is_source_row=table not in (SUMMARIES, FOLDS))


def _decode(reader: Reader, table: Table, positions: list[int]) -> bool:
    as_json = [index for index, column in enumerate(table.columns) if column.kind in ("json", "ints", "texts")]
    query = f"select {table.names} from {table.name} where position between ? and ?"
    try:
        for row in reader.rows(query, positions[0], positions[-1]):
            for index in as_json:
                json.loads(row[index] or "null")
    except (ValueError, sqlite3.OperationalError) as error:
        if hasattr(error, "sqlite_errorcode"):
            raise  # text that is not UTF-8 is refused by Python's driver, and has no code
        return False
    return True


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
    folds = [position for (position,) in reader.rows("select position from fold_index where session = ?", row.name)]
    for page_of_folds in (folds[start : start + 64] for start in range(0, len(folds), 64)):
        if len(reader.records(FOLDS, page_of_folds, row.name)) != len(page_of_folds):
            yield "a fold is missing"


def _check_store(reader: Reader) -> Iterator[str]:
    tables = ("events", "summaries", "notes", "folds", "measures")
    lasts = [*(f"select max(position) from {table}" for table in tables), "select max(last) from segments"]
    if max(reader.value(query) or 0 for query in lasts) > reader.last_position():
        yield "a record lies past the end of the log"
    if set(standing_notes(reader)) != {position for (position,) in reader.rows("select position from standing")}:
        yield "the list of standing pins and notes does not match the log"


def standing_notes(reader: Reader) -> list[int]:
    query = """select position from notes n where type not in ('closing', 'retraction', 'forgetting')
        and not exists (select 1 from notes later where later.closes = n.position)"""
    return list(itertools.chain.from_iterable(reader.rows(query)))
