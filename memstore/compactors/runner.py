"""One compaction: the tiers, then the summariser's upgrades, then sealing."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from memstore.background import paced
from memstore.compactors.cores import Cores
from memstore.compactors.group import advance_group, groups_due
from memstore.compactors.plan import CHUNK_EVENTS, IDLE
from memstore.compactors.tiers import OnRead, Tiers, backlog_of
from memstore.compactors.upgrade import Upgrader
from memstore.errors import Corrupt, MemstoreError
from memstore.model.refs import GROUP_TIER, TIERS
from memstore.model.times import HOUR, day_start
from memstore.storage.log import Log
from memstore.storage.reader import END
from memstore.storage.seal import Batch, Encoded, Published, encode_segment, merge, put_segment, read_batch, seal
from memstore.storage.sweep import sweep
from memstore.storage.tables import Table

_REDONE_IN_A_RUN, _REDONE_IN_A_COMMIT = 2000, 16
_WORTH_HELPERS = 2000  # events; fewer are done in about the time that helpers take to start

# What has no due time of its own, such as deleting replaced files, waits at most this long.
_LONGEST_IDLE = IDLE


@dataclass(frozen=True)
class Compaction:
    """What one compaction did. It is false if there was nothing to do."""

    chunks: int = 0
    hourly: int = 0
    daily: int = 0
    session_summaries: int = 0
    upgraded: int = 0
    failed: int = 0
    sealed: int = 0
    merged: int = 0
    group_summaries: int = 0

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        labels = (
            "chunks",
            "hourly",
            "daily",
            "session summaries",
            "upgraded",
            "failed",
            "records sealed",
            "segments merged",
            "group summaries",
        )
        done = [f"{label}: {count:,}" for label, count in zip(labels, vars(self).values(), strict=True) if count]
        return ", ".join(done) or "nothing to do"


class Runner:
    def __init__(self, log: Log, force: bool = False) -> None:
        self._log, self._force = log, force
        self.done: Counter[str] = Counter()
        self.failures: list[Exception] = []
        self._on_read: OnRead | None = None
        self.cores = Cores()

    def run(
        self, upgrader: Upgrader | None = None, wait: bool = True, index: Callable[[], None] = lambda: None
    ) -> Compaction:
        """Do what is due. If another process is sealing, `wait` for it or leave the sealing to it."""
        self.build_tiers()
        if upgrader is not None:
            self.upgrade(upgrader)
        index()  # before sealing, while the new rows are cheap to read
        with self._log.database.lease(wait) as held:
            if held:
                self.done["sealed"] += seal(self._log, self._force, self.publish)
                self.done["merged"] += merge(self._log)
                sweep(self._log)
        return self.result()

    def start_helpers(self) -> None:
        """If the backlog is long. The caller closes `cores`."""
        with self._log.read() as reader, suppress(Corrupt):  # the run itself reports damage
            long = (row.name for row in reader.sessions_to_chunk() if row.last_event - row.chunked > CHUNK_EVENTS)
            backlogs = (backlog_of(reader, name) for name in long)
            if sum(events for events in backlogs if events > CHUNK_EVENTS) >= _WORTH_HELPERS:
                self.cores.start()

    def result(self) -> Compaction:
        if self.failures:
            raise self.failures[0]
        return Compaction(*(self.done[name] for name in (*TIERS, "ok", "failed", "sealed", "merged", GROUP_TIER)))

    def build_tiers(self, on_read: OnRead | None = None) -> None:
        self._on_read = on_read
        self._redo_chunks()
        with self._log.read() as reader:
            sessions = {row.name for row in reader.sessions_to_chunk()}
            sessions.update(reader.sessions_due(END if self._force else self._log.now()))
        self.advance(sorted(sessions))
        self._advance_groups()

    def _advance_groups(self) -> None:
        with self._log.read() as reader:
            groups = list(groups_due(reader, self._log.now(), self._force))
        for group in paced(groups):
            with self._failure_deferred():
                self.done[GROUP_TIER] += advance_group(self._log, group)

    def _redo_chunks(self) -> None:
        with self._log.read() as reader:
            outdated = reader.outdated_chunks(END if self._force else _REDONE_IN_A_RUN)
        for session, found in itertools.groupby(sorted(outdated, key=lambda one: one.session), lambda one: one.session):
            chunks = list(found)
            for start in range(0, len(chunks), _REDONE_IN_A_COMMIT):
                with self._failure_deferred():
                    self.done["chunk"] += Tiers(self._log, session).redo(chunks[start : start + _REDONE_IN_A_COMMIT])

    def upgrade(self, upgrader: Upgrader) -> None:
        for session, fill in upgrader.live_fills().items():
            with self._failure_deferred():
                self.done += Tiers(self._log, session, fill=fill).advance()
        for tier in TIERS:
            touched = set()
            for listing in paced(upgrader.due(tier, self._force)):
                with self._failure_deferred():
                    self.done[upgrader.offer(listing, self._force)] += 1
                    touched.add(listing.session)
            self.advance(sorted(touched))
        self._advance_groups()
        self.done += upgrader.follow_up()

    def advance(self, sessions: Sequence[str]) -> None:
        for session in sessions:
            with self._failure_deferred():
                self.done += Tiers(self._log, session, self._force, self._on_read, cores=self.cores).advance()

    def publish(self, batches: Sequence[tuple[Table, Batch]]) -> Iterator[Published]:
        jobs = deque[Callable[[], Encoded]]()
        for table, batch in batches:
            jobs.append(self.cores.submit(encode_segment, table.name, read_batch(self._log, table, batch)))
            if len(jobs) > self.cores.helpers:
                yield put_segment(self._log, jobs.popleft()())
        yield from (put_segment(self._log, job()) for job in jobs)

    @contextmanager
    def _failure_deferred(self) -> Iterator[None]:
        """A damaged segment, or an event that trips a fault, must not hold up the other sessions."""
        try:
            yield
        except Exception as error:
            if isinstance(error, MemstoreError) and not isinstance(error, Corrupt):  # the whole store is at fault
                raise
            self.failures.append(error)


class IdleCheck:
    """Skips the scheduler's work while the log stands still and nothing falls due."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._version: object = None
        self._times = range(0)

    def unless_idle(self, compact: Callable[[], Compaction]) -> Compaction | None:
        now = self._log.now()
        with self._log.read() as reader:
            version = reader.version(), reader.manifest_version()
            if version == self._version and now in self._times:
                return None
            due = [reader.next_due(now), reader.next_idle(now, IDLE), reader.next_idle(now, HOUR)]
        done = compact()
        end = min(now + _LONGEST_IDLE, day_start(now, self._log.zone, days_later=1), *filter(None, due))
        self._version, self._times = version, range(now, int(end))
        return done
