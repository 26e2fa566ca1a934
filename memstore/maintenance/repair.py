"""Building again what is derived from the events and notes."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memstore.errors import Corrupt, Unavailable
from memstore.maintenance.forget import Purge, erase, record_forgetting, recount
from memstore.maintenance.verify import Problem, find_problems
from memstore.model.records import Event
from memstore.model.refs import tier_owner
from memstore.recording.recorder import Recorder
from memstore.storage.log import Log
from memstore.storage.rows import name_of_row
from memstore.storage.seal import Published, Removal, write_segment
from memstore.storage.segments import Segment, Span, spans_of
from memstore.storage.sweep import content_of, lacking, records_in, table_of, take_stock
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, NOTES, SUMMARIES, Table
from memstore.storage.writer import NewEvent, Writer, fingerprint

_DERIVED = (SUMMARIES, FOLDS)


@dataclass(frozen=True)
class Repair:
    """What a repair rebuilt, gave up and recovered."""

    rebuilt: tuple[str, ...]  # the sessions whose summaries and folds were made again
    discarded: tuple[str, ...]  # the records that were given up, for each damaged segment, row or file
    adopted: int = 0  # records that only a stray file held, which now have new refs


@dataclass(frozen=True)
class _Rescue:
    segment: Segment
    saved: dict[int, Any]  # by position

    @property
    def lost(self) -> int:
        return self.segment.row_count - len(self.saved)

    def publish(self, log: Log) -> Published:
        records = sorted(self.saved.values(), key=lambda record: (record.session or "", record.position))
        return write_segment(log, self.segment.table, records)

    def __str__(self) -> str:
        share = f"{self.lost:,} of the " if self.saved else ""
        return f"{share}{self.segment.row_count:,} {self.segment.contents}"


def reset(recorder: Recorder, everything: bool, discard_lost: bool, purge: Purge) -> Repair:
    """Drop the summaries and folds of the sessions that have a problem, for the next compaction to build again."""
    log = recorder.log
    with log.database.lease(wait=True):
        with suppress(Corrupt):  # first, since the database's own check notices a damaged name too
            mend_names(log)
        if faults := log.database.check():
            raise Corrupt(f"the database is damaged ({faults[0]}), and is not derived; restore a backup")
        problems = find_problems(log)
        rows = [problem.row for problem in problems if problem.row]
        lost_rows = [name_of_row(table, at) for table, at in rows if table not in _DERIVED]
        damaged = [problem.segment for problem in problems if problem.segment]
        rescues = [_rescue(log, segment) for segment in damaged if segment.table not in _DERIVED]
        lost = [rescue for rescue in rescues if rescue.lost]
        if not discard_lost:
            _refuse_losses(problems, lost_rows, lost)
        whole = {rescue.segment for rescue in rescues if not rescue.lost}
        affected = _affected([problem for problem in problems if problem.segment not in whole])
        stock, discarded = take_stock(log), (*lost_rows, *map(str, lost))
        strays = [name for name in (*stock.unnamed, *stock.aside) if not name.endswith(".tmp")]
        copies = [(rescue.segment.rank, rescue.publish(log)) for rescue in rescues if rescue.saved]
        with log.write() as writer:
            sessions = sorted({row.name for row in writer.sessions()} if everything else affected)
            for rescue in lost:
                if rescue.segment.table is EVENTS:
                    _release_keys(writer, rescue)
            for segment in damaged:
                writer.retire_segment(segment, log.now())
            for rank, (copy, spans) in copies:
                writer.add_segment(copy._replace(rank=rank), spans)
            _drop_rows(writer, rows)
            _drop_derived(log, writer, sessions, all_folds=any(table is NOTES for table, _ in rows))
            adopted = dict(adopt(log, writer, strays))
            writer.list_standing()
            if discarded:
                record_forgetting(recorder, writer, "lost", ", ".join(discarded))
        refused = [name for name in strays if name not in adopted] if discard_lost else []
        _delete(log, [*adopted, *refused])
        erase(log, purge)
    return Repair(tuple(sessions), (*discarded, *(f"the file {name}" for name in refused)), sum(adopted.values()))


def _refuse_losses(problems: list[Problem], rows: list[str], segments: list[_Rescue]) -> None:
    if rows:
        raise Corrupt(
            f"{rows[0]} is damaged in the database, and is not derived; restore a backup, or give up the"
            f" damaged records ({len(rows):,}) with --discard-lost"
        )
    if segments:
        raise Corrupt(
            f"{next(p.text for p in problems if p.segment == segments[0].segment)}. Nothing was changed: copy the"
            f" file back from a backup, or give up {', '.join(map(str, segments))} with --discard-lost"
        )


def _rescue(log: Log, segment: Segment) -> _Rescue:
    with log.read() as reader:
        spans = reader.spans(segment)
    saved = {record.position: record for record in salvage(log, segment, spans)}
    # With any other count, some of the spare records may be ones that were forgotten.
    with_spares = spare_records(log, segment, spans) | saved
    return _Rescue(segment, with_spares if len(with_spares) == segment.row_count else saved)


def _drop_rows(writer: Writer, rows: list[tuple[Table, int]]) -> None:
    writer.release_keys({position for _, position in rows})
    for table, position in rows:
        writer.drop_hot(table, [position])


def _delete(log: Log, names: list[str]) -> None:
    if names:
        log.database.flush()  # what was adopted must be safe first
    for name in names:
        log.segments.files.delete(name)


def _release_keys(writer: Writer, rescue: _Rescue) -> None:
    """Let an import bring lost events back. The chunks tell them from forgotten ones, whose keys must stay."""
    lost = set[int]()
    for span in writer.spans(rescue.segment):
        for listing in writer.current(span.session, "chunk"):
            if listing.first_event <= span.last and listing.last_event >= span.first:
                with suppress(Corrupt):
                    for chunk in writer.records(SUMMARIES, [listing.position], span.session):
                        lost.update(at for at in chunk.sources if span.first <= at <= span.last)
    writer.release_keys(lost - rescue.saved.keys())


def _affected(problems: list[Problem]) -> set[str]:
    serious = (problem for problem in problems if not (problem.segment and problem.segment.table is MEASURES))
    return {session for problem in serious for session in problem.sessions}


def _drop_derived(log: Log, writer: Writer, sessions: list[str], all_folds: bool) -> None:
    """Any session's folds may show a pin or note, and a fork's name the summaries that it inherits."""
    heirs = (fork.session for session in sessions for fork in writer.descendants(session))
    folded = {row.name for row in writer.sessions()} if all_folds else {*sessions, *heirs}
    groups = {row.group_name for row in map(writer.session, sessions) if row and row.group_name is not None}
    owners = [*sessions, *map(tier_owner, groups)]
    going = {SUMMARIES: writer.positions(SUMMARIES, set(owners)), FOLDS: writer.positions(FOLDS, folded)}
    Removal(log).commit(writer, going)
    writer.reset_tiers(owners)
    writer.unlist_folds_of(folded)
    for session in sessions:
        recount(writer, session)


# Getting records back from damaged segments, and from files that the manifest has lost. The caller holds the lease.


def salvage(log: Log, segment: Segment, spans: list[Span]) -> list[Any]:
    """The records of each sound row group, sorted by session and position.

    Parquet's checksums leave out the page headers and the footer. So a row group counts only if it matches its
    digest, or encoding its records again gives the very bytes that the file holds.
    """
    from memstore.storage.parquet import DamagedFile

    file, found, groups = DamagedFile(segment, log.segments.files.path(segment.name)), dict[tuple[str, int], Any](), 0
    with suppress(Corrupt, ValueError):
        groups = file.group_count()
    bounds = {span.session: range(span.first, span.last + 1) for span in spans}
    for index in range(groups):
        try:
            records = file.group(index)
            is_sound = index in file.sound_groups or any(pages in file.content for pages in _pages(segment, records))
            if is_sound and all(r.position in bounds[r.session or ""] for r in records):
                found |= {(record.session or "", record.position): record for record in records}
        except (Unavailable, MemoryError):
            raise
        except Exception:  # a damaged footer can give columns of any name and type
            continue
    return [found[place] for place in sorted(found)]


def _pages(segment: Segment, records: list[Any]) -> Iterator[bytes]:
    """As each format would have written them."""
    from memstore.storage import parquet

    for level in parquet.ZSTD_LEVELS:
        content = bytes(parquet.encode(segment.table, [records], level))
        yield content[parquet.MAGIC : -len(parquet.footer_of(content))]


def mend_names(log: Log) -> None:
    """Point each entry whose file is missing at a stray file that has its checksum."""
    stock = take_stock(log)
    strays = [*stock.unnamed, *stock.aside] if stock.missing else []
    by_checksum = {hashlib.sha256(content_of(log, name)).hexdigest(): name for name in strays}
    with log.read() as reader:
        entries = [one for one in reader.all_segments() if one.name in stock.missing]
    for entry in entries:
        if (found := by_checksum.get(entry.sha256)) and (records := records_in(log, found)):
            name = f"{entry.table_name}/{entry.first:012}-{entry.sha256[:8]}.parquet"
            log.segments.files.put(name, content_of(log, found))
            spans = spans_of((record.session or "", record.position) for record in records)
            with log.write() as writer:
                writer.rename_segment(entry, name, spans)


def spare_records(log: Log, segment: Segment, spans: list[Span]) -> dict[int, Any]:
    """What other files hold within a segment's spans, such as those that it was merged from or into."""
    bounds = {span.session: range(span.first, span.last + 1) for span in spans}
    return {
        record.position: record
        for name in take_stock(log).spare
        if table_of(name) is segment.table
        for record in records_in(log, name) or ()
        if record.position in bounds.get(record.session or "", ())
    }


def adopt(log: Log, writer: Writer, names: list[str]) -> Iterator[tuple[str, int]]:
    """Append what only these files hold, under new refs. Yields each that is now spare, and how many records it gave.

    A record from before the last `forget` stays out, since it may be one that was forgotten.
    """
    forgotten = max((note.position for note in writer.note_outlines("forgetting")), default=0)
    for name in names:
        table = table_of(name)
        if table is EVENTS or table is MEASURES:
            if (records := records_in(log, name)) is not None:
                new = sorted(lacking(writer, table, records), key=lambda record: record.position)
                if all(record.position > forgotten for record in new):
                    yield name, sum(_append(log, writer, table, record) for record in new)
        else:
            yield name, 0


def _append(log: Log, writer: Writer, table: Table, record: Any) -> bool:
    key = fingerprint("adopted", table.name, record.position, record.session, record.micros)
    if writer.key_position(key):
        return False
    if isinstance(record, Event):
        (position,), _ = writer.append_to(record.session, None, None, [NewEvent.copy_of(record)], log.now())
    else:
        position = writer.append(MEASURES, record).position
    writer.register_key(key, position)
    return True
