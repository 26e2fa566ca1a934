"""One compaction: the tiers, then the summariser's upgrades, then sealing."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from memstore.background import paced
from memstore.compactors.group import advance_group, groups_due
from memstore.compactors.tiers import OnRead, Tiers
from memstore.compactors.upgrade import Upgrader
from memstore.errors import Corrupt
from memstore.model.records import Event
from memstore.model.refs import GROUP_TIER, TIERS
from memstore.storage.log import Log
from memstore.storage.reader import END
from memstore.storage.seal import Batch, Published, merge, publish_batch, seal
from memstore.storage.sweep import sweep
from memstore.storage.tables import Table

_REDONE_IN_A_RUN, _REDONE_IN_A_COMMIT = 2000, 16
_CHARS_KEPT_FOR_SEALING, _CHARS_OF_OVERHEAD = 48_000_000, 750  # about 100 MB; the rest of a backlog is read again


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
        self.damage: list[Corrupt] = []
        self._on_read: OnRead | None = None
        self._parsed: dict[int, Event] = {}  # for sealing, by position
        self._parsed_chars = 0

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

    def result(self) -> Compaction:
        if self.damage:
            raise self.damage[0]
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
            with self._damage_deferred():
                self.done[GROUP_TIER] += advance_group(self._log, group)

    def _redo_chunks(self) -> None:
        with self._log.read() as reader:
            outdated = reader.outdated_chunks(END if self._force else _REDONE_IN_A_RUN)
        for session, found in itertools.groupby(sorted(outdated, key=lambda one: one.session), lambda one: one.session):
            chunks = list(found)
            for start in range(0, len(chunks), _REDONE_IN_A_COMMIT):
                with self._damage_deferred():
                    self.done["chunk"] += Tiers(self._log, session).redo(chunks[start : start + _REDONE_IN_A_COMMIT])

    def upgrade(self, upgrader: Upgrader) -> None:
        for session, budget in upgrader.live_budgets().items():
            with self._damage_deferred():
                self.done += Tiers(self._log, session, budget=budget).advance()
        for tier in TIERS:
            touched = set()
            for listing in paced(upgrader.due(tier, self._force)):
                with self._damage_deferred():
                    self.done[upgrader.offer(listing, self._force)] += 1
                    touched.add(listing.session)
            self.advance(sorted(touched))
        self._advance_groups()
        self.done += upgrader.follow_up()

    def advance(self, sessions: Sequence[str]) -> None:
        for session in sessions:
            with self._damage_deferred():
                self.done += Tiers(self._log, session, self._force, self._share).advance()

    def _share(self, events: Sequence[Event], after: int) -> None:
        """Chunking has parsed these events, so indexing and sealing need not."""
        if self._on_read is None:  # in the background, where memory counts for more than time
            return
        self._on_read(events, after)
        if self._parsed_chars < _CHARS_KEPT_FOR_SEALING:
            self._parsed |= {event.position: event for event in events}
            self._parsed_chars += sum(len(event.message_json) + _CHARS_OF_OVERHEAD for event in events)

    def publish(self, batches: Sequence[tuple[Table, Batch]]) -> Iterator[Published]:
        return (publish_batch(self._log, table, batch, self._parsed) for table, batch in batches)

    @contextmanager
    def _damage_deferred(self) -> Iterator[None]:
        """A damaged segment must not hold up the other sessions, so it is reported at the end."""
        try:
            yield
        except Corrupt as error:
            self.damage.append(error)
