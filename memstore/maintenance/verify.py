"""Checking a store's invariants."""

from collections import Counter
from collections.abc import Iterator

from memstore.errors import Corrupt
from memstore.model.refs import TIERS
from memstore.storage.log import Log
from memstore.storage.reader import Reader, SessionRow
from memstore.storage.tables import SEALED_TABLES, SUMMARIES


def verify(log: Log) -> list[str]:
    """Every problem found, in words."""
    problems = []
    with log.read() as reader:
        for segment in (segment for table in SEALED_TABLES for segment in reader.segments(table)):
            try:
                log.segments.open(segment, recheck=True)
            except Corrupt as error:
                problems.append(str(error))
        for row in reader.sessions() if not problems else ():
            problems += (f"session {row.name!r}: {problem}" for problem in _check_session(reader, row))
    return problems


def _check_session(reader: Reader, row: SessionRow) -> Iterator[str]:
    positions = [event.position for event in reader.scan(row.name)]
    if len(positions) != row.events or positions != sorted(set(positions)):
        yield f"it should have {row.events} events in order, and has {len(positions)}"
    below = {position for position in positions if position <= row.chunked}
    for tier in TIERS:
        summaries = reader.records(
            SUMMARIES, [listing.position for listing in reader.current(row.name, tier)], row.name
        )
        cited = Counter(source for summary in summaries for source in summary.sources)
        if twice := [source for source, times in cited.items() if times > 1]:
            yield f"the record at {twice[0]} is under two {tier} summaries"
        if tier == "chunk" and (loose := below ^ cited.keys()):
            yield f"e{min(loose)} is missing, or is under no chunk"
        yield from (f"{s.ref} is larger than its sources" for s in summaries if s.tokens > s.source_tokens)
        below = {summary.position for summary in summaries}
