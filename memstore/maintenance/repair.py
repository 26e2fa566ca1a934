"""Building again what is derived from the events and notes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memstore.errors import Corrupt
from memstore.maintenance.forget import Purge, erase, record_forgetting, recount
from memstore.maintenance.salvage import adopt, mend_names, salvage, spare_records
from memstore.maintenance.verify import Problem, find_problems
from memstore.model.refs import tier_owner
from memstore.recording.recorder import Recorder
from memstore.storage.log import Log
from memstore.storage.rows import name_of_row
from memstore.storage.seal import Published, Removal, write_segment
from memstore.storage.segments import Segment
from memstore.storage.sweep import take_stock
from memstore.storage.tables import EVENTS, FOLDS, MEASURES, NOTES, SUMMARIES, Table
from memstore.storage.writer import Writer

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
    for span in writer.spans(rescue.segment) if rescue.segment.table is EVENTS else ():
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
