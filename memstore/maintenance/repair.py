"""Building again what is derived from the events and notes."""

from dataclasses import dataclass

from memstore.errors import Corrupt
from memstore.maintenance.forget import Purge, erase, record_forgetting
from memstore.maintenance.rebuild import recount
from memstore.maintenance.verify import Problem, find_problems, standing_notes
from memstore.recording.recorder import Recorder
from memstore.storage.rewrite import Removal
from memstore.storage.segments import Segment
from memstore.storage.tables import FOLDS, MEASURES, NOTES, SUMMARIES
from memstore.storage.writer import Writer, identity_of

_DERIVED = (SUMMARIES, FOLDS)


@dataclass(frozen=True)
class Repair:
    rebuilt: tuple[str, ...]  # the sessions whose summaries and folds were made again
    discarded: tuple[str, ...]  # the damaged segments of events or measures that were given up


def reset(recorder: Recorder, everything: bool, discard_lost: bool, purge: Purge) -> Repair:
    """Drop the summaries and folds of the sessions that have a problem, for the next compaction to build again."""
    log = recorder.log
    with log.database.lease(wait=True):
        if faults := log.database.check():
            raise Corrupt(f"the database is damaged ({faults[0]}), and is not derived; restore a backup")
        problems = find_problems(log)
        damaged = [problem.segment for problem in problems if problem.segment]
        lost = [segment for segment in damaged if segment.table not in _DERIVED]
        if lost and not discard_lost:
            raise Corrupt(
                f"{next(p.text for p in problems if p.segment in lost)}. Nothing was changed: copy the file back"
                " from a backup, or give up its records with --discard-lost"
            )
        removal = Removal(log)
        with log.write() as writer:
            sessions = sorted({row.name for row in writer.sessions()} if everything else _affected(problems))
            for segment in damaged:
                writer.retire_segment(segment, log.now())
            _drop_derived(writer, removal, sessions)
            _list_standing(writer)
            if lost:
                record_forgetting(recorder, writer, "lost", ", ".join(map(_described, lost)))
        erase(log, purge)
    return Repair(tuple(sessions), tuple(map(_described, lost)))


def _affected(problems: list[Problem]) -> set[str]:
    serious = (problem for problem in problems if not (problem.segment and problem.segment.table is MEASURES))
    return {session for problem in serious for session in problem.sessions}


def _described(segment: Segment) -> str:
    return f"{segment.row_count:,} {segment.contents}"


def _drop_derived(writer: Writer, removal: Removal, sessions: list[str]) -> None:
    removal.commit(writer, {table: writer.positions(table, set(sessions)) for table in _DERIVED})
    names = [(session,) for session in sessions]
    for table in ("catalog", "fold_index", "stale", "counts"):
        writer.run_each(f"delete from {table} where session = ?", names)
    writer.run_each("update sessions set chunked = 0 where name = ?", names)
    for session in sessions:
        recount(writer, session)


def _list_standing(writer: Writer) -> None:
    writer.run("delete from standing")
    for position in standing_notes(writer):
        identity = identity_of(writer.records(NOTES, [position])[0])
        writer.run("insert into standing values (?, ?) on conflict do nothing", identity, position)
