"""The parts behind one open store. Those that are slow to import are made when first used."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from memstore.recording.recorder import Recorder

if TYPE_CHECKING:
    from memstore.compactors.runner import Compaction, Runner
    from memstore.compactors.scheduler import Scheduler
    from memstore.compactors.summarizer import Summarizer
    from memstore.compactors.upgrade import Upgrader
    from memstore.context.assemble import Assembler
    from memstore.maintenance.forget import Forgotten
    from memstore.maintenance.repair import Repair
    from memstore.maintenance.selection import Selector
    from memstore.model.tokens import Tokenizer
    from memstore.search.embedders import Embedder
    from memstore.search.engine import Search
    from memstore.sql.engine import SqlEngine
    from memstore.storage.layout import Layout
    from memstore.storage.log import Log

# Importing the scheduler would double the time that `open` takes, so it starts just afterwards.
_SCHEDULER_DELAY_SECONDS = 0.25


class Services:
    def __init__(
        self,
        layout: Layout,
        log: Log,
        author: str,
        summarizer: Summarizer | None,
        tokenizer: Tokenizer | None,
        embedder: Embedder | None,
        redact: bool,
    ) -> None:
        self.layout, self.log, self.summarizer = layout, log, summarizer
        self.recorder = Recorder(log, author, redact)
        self._tokenizer, self._embedder = tokenizer, embedder
        self.elsewhere: Callable[..., Runner] | None = None  # compacts on other machines, which leaves out search
        self._starter: threading.Timer | None = None
        self._scheduler: Scheduler | None = None

    @cached_property
    def assembler(self) -> Assembler:
        from memstore.context.assemble import Assembler

        return Assembler(self.log, self._tokenizer)

    @cached_property
    def search(self) -> Search:
        from memstore.search.engine import Search

        return Search(self.log, self.layout.search, self._embedder)

    @cached_property
    def sql(self) -> SqlEngine:
        from memstore.sql.engine import SqlEngine

        return SqlEngine(self.log)

    @cached_property
    def upgrader(self) -> Upgrader | None:
        from memstore.compactors.upgrade import Upgrader

        return None if self.summarizer is None else Upgrader(self.log, self.summarizer)

    def compact(self, force: bool) -> Compaction:
        from memstore.compactors.runner import Runner

        self._finish_forgetting(wait=True)
        if self.elsewhere:
            return self.elsewhere(self.log, force).run(self.upgrader)
        done = Runner(self.log, force).run(self.upgrader, index=self.search.index)
        self.search.embed()
        return done

    def forget(self, selector: Selector, dry_run: bool) -> Forgotten:
        from memstore.maintenance.forget import forget

        done = forget(self.recorder, selector, dry_run, self.search.purge)
        self.erase_copies()
        return done

    def repair(self, everything: bool, discard_lost: bool) -> Repair:
        from memstore.maintenance.repair import reset

        done = reset(self.recorder, everything, discard_lost, self.search.discard)
        self.search.discard()  # only now, since a repair that is refused changes nothing
        self.compact(force=False)
        return done

    def erase_copies(self) -> None:
        self.log.erase_copies(lambda: self.search.purge())  # `search` is slow to import, and seldom needed

    def _finish_forgetting(self, wait: bool) -> None:
        from memstore.maintenance.forget import finish_forgetting

        finish_forgetting(self.log, self.search.purge, wait)
        self.erase_copies()

    def schedule(self) -> None:
        from memstore.compactors.background import start_later

        self._starter = start_later(_SCHEDULER_DELAY_SECONDS, self._start_scheduler)
        atexit.register(self.close)

    def _start_scheduler(self) -> None:
        self._scheduler = self.scheduler()

    def scheduler(self, interval: float = 5, report: Callable[[Compaction], None] = lambda done: None) -> Scheduler:
        from memstore.compactors.scheduler import Scheduler

        return Scheduler(self.log, self.tick(), interval, report, self.upgrader)

    def tick(self) -> Callable[[Callable[[], None]], Compaction]:
        """What a scheduler runs at each interval, given its way to pause."""
        from memstore.compactors.rest import Rest
        from memstore.compactors.runner import Compaction, Runner

        rest = Rest(self.log)

        def compact(pause: Callable[[], None]) -> Compaction:
            def index() -> None:
                if not self.elsewhere:
                    self.search.tick(pause)

            self._finish_forgetting(wait=False)
            runner = (self.elsewhere or Runner)(self.log, pause=pause)
            if (done := rest.unless_resting(lambda: runner.run(wait=False, index=index))) is None:
                index()
            return done or Compaction()

        return compact

    def close(self) -> None:
        if self._starter:
            atexit.unregister(self.close)
            self._starter.cancel()
            self._starter.join()
        scheduler, self._scheduler = self._scheduler, None
        if scheduler:
            scheduler.stop()
        if "search" in vars(self):
            self.search.close()
        if "sql" in vars(self):
            self.sql.close()
        self.log.database.close()
