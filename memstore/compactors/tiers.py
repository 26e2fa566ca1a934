"""Bringing one session's extractive tiers up to date.

Each step reads a snapshot, summarises with no lock held, and commits only if its sources are
still current. So any number of processes can run it at once, and a summary is made once.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain

from memstore.background import give_way, paced
from memstore.compactors.cores import Cores
from memstore.compactors.drafts import draft_chunk, draft_parent, redraft_chunk
from memstore.compactors.plan import PARENT, Fill, ahead_of_fold, is_idle, period_of, split
from memstore.model.records import Event, Summary
from memstore.model.retractions import Retractions
from memstore.storage.log import Log
from memstore.storage.reader import END, Listing, Reader, SessionRow
from memstore.storage.tables import SUMMARIES
from memstore.storage.writer import Writer

_CHUNKS_IN_A_COMMIT = 32
_CHARS_IN_A_COMMIT = 4_000_000
_HOURS_IN_A_COMMIT = 100
_CHILD = {parent: child for child, parent in PARENT.items()}


OnRead = Callable[[Sequence[Event], int], None]  # is given parsed events, and the position that they follow


@dataclass
class Tiers:
    log: Log
    session: str
    force: bool = False
    on_read: OnRead | None = None
    fill: Fill | None = None  # given if a summariser is to have its chunks before a fold needs them
    cores: Cores = field(default_factory=Cores)

    def advance(self) -> Counter[str]:
        """Build what is due, and count the new summaries by tier."""
        made: Counter[str] = Counter()
        for step in (self._chunk, self._roll_up):
            while (summaries := step()) is not None:
                made.update(summary.tier for summary in summaries)
        return made

    def _chunk(self) -> list[Summary] | None:
        """Commit some chunks. None means that no more are due, and an empty list that another writer won."""
        now, events = self.log.now(), list[Event]()
        jobs: list[Callable[[], tuple[Summary, list[int]]]] = []
        with self.log.read() as reader:
            row, generation = reader.session(self.session), reader.generation()
            if row is None or row.chunked >= row.last_event:
                return None
            retracted = Retractions.read(reader, self.session)
            for run in self._due_runs(reader, row, now):
                jobs.append(self.cores.submit(_draft_and_count, -1 - len(jobs), run, retracted, now, self.log.zone))
                events += run
        if not jobs:
            return None
        if self.on_read:
            self.on_read(events, row.chunked)
        drafts, counts = zip(*(job() for job in jobs), strict=True)
        tokens = {event.position: count for event, count in zip(events, chain(*counts), strict=True)}
        with self.log.write(self.session) as writer:
            current = writer.session(self.session)
            if current is None or current.chunked != row.chunked or writer.generation() != generation:
                return []
            if self._has_changed(writer, retracted):
                return []
            writer.mark_chunked(self.session, tokens)
            return commit(writer, self.log, list(drafts))

    def redo(self, chunks: Sequence[Listing]) -> int:
        """Replace chunks that an earlier format wrote, or whose events were retracted or restored. Count them."""
        with self.log.read() as reader:
            version, retracted = reader.tiers_version(self.session), Retractions.read(reader, self.session)
            olds = reader.records(SUMMARIES, [chunk.position for chunk in chunks], self.session)
            drafts = [
                redraft_chunk(-index, old, reader.sources(old), retracted, self.log.now(), self.log.zone)
                for index, old in enumerate(olds, 1)
            ]
        with self.log.write(self.session) as writer:
            is_sound = writer.tiers_version(self.session) == version and not self._has_changed(writer, retracted)
            if not (drafts and is_sound and all(writer.is_current(old.position) for old in olds)):
                return 0
            return len(commit(writer, self.log, drafts, due_now=True))

    def _has_changed(self, reader: Reader, retracted: Retractions) -> bool:
        return bool(reader.retractions(self.session, retracted.changes[-1].position if retracted.changes else 0))

    def _due_runs(self, reader: Reader, row: SessionRow, now: int) -> Iterator[list[Event]]:
        seams = reader.seams(self.session, row.chunked)
        chars = 0
        events = paced(reader.scan(self.session, row.chunked))
        for index, (run, is_closed) in enumerate(split(events, seams, self.log.zone), 1):
            if is_closed or self.force or is_idle(run, row.written, now):
                yield run
            elif self.fill and (finished := ahead_of_fold(run, self.fill)):
                yield finished
            chars += sum(len(event.message_json) for event in run)
            if index == _CHUNKS_IN_A_COMMIT or chars > _CHARS_IN_A_COMMIT:
                return

    def _roll_up(self) -> list[Summary] | None:
        """Commit the hours that are due, together with every summary above them that must follow."""
        with self.log.read() as reader:
            version = reader.tiers_version(self.session)
            drafts = self._parents(reader, self.log.now())
        if not drafts:
            return None
        with self.log.write(self.session) as writer:
            return commit(writer, self.log, drafts) if writer.tiers_version(self.session) == version else []

    def _parents(self, reader: Reader, now: int) -> list[Summary]:
        stale = reader.stale(self.session)
        drafts: list[Summary] = []
        for tier, child in _CHILD.items():
            due = [period for at, period, when in stale if at == tier and (self.force or when <= now)]
            below = {period: list[Summary]() for period in due[:_HOURS_IN_A_COMMIT]}
            for draft in drafts:
                if draft.tier == child:
                    below.setdefault(period_of(tier, draft.period, self.log.zone)[0], []).append(draft)
            jobs: list[Callable[[], Summary]] = []
            for period, fresh in sorted(below.items()):
                end = period_of(tier, period, self.log.zone)[1]
                old = reader.current(self.session, tier, period, period + 1)
                # A summary that exists follows its sources at once, so that it never cites an old version.
                if not (period in due or old or self.force or end <= now):
                    continue
                give_way()
                replaced = {draft.replaces for draft in fresh}
                listed = reader.current(self.session, child, *((-END, END) if tier == "session" else (period, end)))
                if tier == "hourly":
                    listed = [listing for listing in listed if listing.period == period]
                kept = [listing.position for listing in listed if listing.position not in replaced]
                sources = sorted([*reader.records(SUMMARIES, kept, self.session), *fresh], key=_in_time)
                position, replaces = -1 - len(drafts) - len(jobs), old[0].position if old else None
                jobs.append(self.cores.submit(draft_parent, position, tier, period, sources, replaces, now))
            drafts += [job() for job in paced(jobs)]
        return drafts


def backlog_of(reader: Reader, session: str) -> int:
    """About how many of the session's own events are in no chunk."""
    row = reader.session(session)
    if row is None:
        return 0
    first, last = reader.events(session, row.chunked, END, 1), reader.last_events(session, row.chunked, END, 1)
    return last[0].number - first[0].number if first else 0


def _draft_and_count(
    position: int, run: Sequence[Event], retracted: Retractions, now: int, zone: tzinfo
) -> tuple[Summary, list[int]]:
    return draft_chunk(position, run, retracted, now, zone), [event.tokens for event in run]


def _in_time(summary: Summary) -> tuple[int, int]:
    return summary.period, summary.first_event


def commit(writer: Writer, log: Log, drafts: list[Summary], due_now: bool = False) -> list[Summary]:
    """Append summaries in tier order, and mark the periods above them as stale."""
    summaries = writer.append_summaries(drafts)
    for summary in summaries:
        writer.mark_built(summary)
        if parent := PARENT.get(summary.tier):
            period, end = period_of(parent, summary.period, log.zone)
            is_cited = due_now and writer.current(summary.session, parent, period, period + 1)
            writer.mark_stale(summary.session, parent, period, -END if is_cited else end)
    last = summaries[-1]
    outcome = {
        "job": last.tier,
        "outcome": "ok",
        "summarizer": last.summarizer,
        "refs": [made.ref for made in summaries],
    }
    writer.append_measure(last.session, log.now(), "compaction", outcome)
    return summaries
