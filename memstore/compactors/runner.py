"""One compaction: the tiers, then the summariser's upgrades, then sealing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from memstore.compactors.tiers import Tiers
from memstore.compactors.upgrade import Upgrader, Waiting
from memstore.errors import Corrupt
from memstore.model.refs import TIERS
from memstore.storage.log import Log
from memstore.storage.reader import END
from memstore.storage.seal import Batch, Published, merge, publish_batch, seal, sweep
from memstore.storage.tables import Table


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
        )
        done = [f"{label}: {count:,}" for label, count in zip(labels, vars(self).values(), strict=True) if count]
        return ", ".join(done) or "nothing to do"


class Runner:
    """`pause` is called between small pieces of work, and may raise to stop the run."""

    def __init__(self, log: Log, force: bool = False, pause: Callable[[], None] = lambda: None) -> None:
        self._log, self._force, self._pause = log, force, pause
        self._done: Counter[str] = Counter()
        self._damage: list[Corrupt] = []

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
                self._done["sealed"] += seal(self._log, self._force, self.publish)
                self._done["merged"] += merge(self._log, self._pause)
                sweep(self._log)
        return self.result()

    def result(self) -> Compaction:
        if self._damage:
            raise self._damage[0]
        return Compaction(*(self._done[name] for name in (*TIERS, "ok", "failed", "sealed", "merged")))

    def build_tiers(self) -> None:
        with self._log.read() as reader:
            sessions = {row.name for row in reader.sessions_to_chunk()}
            sessions.update(reader.sessions_due(END if self._force else self._log.now()))
        self.advance(sorted(sessions))

    def upgrade(self, upgrader: Upgrader, waiting: Waiting = nullcontext) -> None:
        for tier in TIERS:
            touched = set()
            for listing in upgrader.due(tier, self._force):
                self._pause()
                with self._damage_deferred():
                    self._done[upgrader.offer(listing, self._force, waiting)] += 1
                    touched.add(listing.session)
            self.advance(sorted(touched))
        self._done += upgrader.follow_up(waiting)

    def advance(self, sessions: Sequence[str]) -> None:
        for session in sessions:
            with self._damage_deferred():
                self._done += Tiers(self._log, session, self._force, self._pause).advance()

    def publish(self, batches: Sequence[tuple[Table, Batch]]) -> Iterator[Published]:
        return (publish_batch(self._log, table, batch, self._pause) for table, batch in batches)

    @contextmanager
    def _damage_deferred(self) -> Iterator[None]:
        """A damaged segment must not hold up the other sessions, so it is reported at the end."""
        try:
            yield
        except Corrupt as error:
            self._damage.append(error)
