"""Keeping all that is derived from the log in step with it: summaries, segments and the search files.

The schedule has one interval job, and the log says what is due. A job at midnight would skip a day when the clocks go
forward, and miss downtime.
"""

from __future__ import annotations

import atexit
import functools
import logging
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from memstore.background import Worker
from memstore.errors import MemstoreError
from memstore.model.text import describe_error
from memstore.storage.log import UPKEEP

if TYPE_CHECKING:
    from memstore.compactors.runner import Compaction, IdleCheck, Runner
    from memstore.compactors.summarizer import Summarizer
    from memstore.compactors.upgrade import Upgrader
    from memstore.search.embedders import Embedder
    from memstore.search.engine import Search
    from memstore.storage.layout import Layout
    from memstore.storage.log import Log

Done = TypeVar("Done")


class Upkeep:
    """A `runner` compacts on other machines, which leaves out search, since each machine has its own index."""

    def __init__(
        self,
        layout: Layout,
        log: Log,
        summarizer: Summarizer | None,
        embedder: Embedder | None,
        runner: Callable[[Log, bool], Runner] | None,
    ) -> None:
        self._layout, self._log, self._runner = layout, log, runner
        self.summarizer, self._embedder = summarizer, embedder
        self._compacting: Worker | None = None
        self._upgrading: Worker | None = None
        self._last_errors: dict[str, str] = {}

    @cached_property
    def search(self) -> Search:
        from memstore.search.engine import Search

        return Search(self._log, self._layout.search, self._embedder)

    @cached_property
    def upgrader(self) -> Upgrader | None:
        from memstore.compactors.upgrade import Upgrader

        return None if self.summarizer is None else Upgrader(self._log, self.summarizer)

    def compact(self, force: bool = False, wait: bool = True) -> Compaction:
        """Do what is due. Without `wait`, leave out what would wait for a model or for another process."""
        from memstore.compactors.runner import Compaction, Runner
        from memstore.maintenance.forget import finish_forgetting

        finish_forgetting(self._log, self.search.purge, wait)
        self.erase_copies()

        def index() -> None:
            if not self._runner:
                (self.search.index if wait else self.search.tick)()

        runner = (self._runner or Runner)(self._log, force)
        with closing(runner.cores):
            if wait and not self._runner:
                runner.start_helpers()
                with self.search.indexing() as add_to_index:
                    runner.build_tiers(add_to_index)
            run = functools.partial(runner.run, self.upgrader if wait else None, wait, index)
            if (done := run() if wait else self._idle.unless_idle(run)) is None:
                index()
        if wait and not self._runner:
            self.search.embed()
        return done or Compaction()

    def erase_copies(self) -> None:
        self._log.erase_copies(lambda: self.search.purge())  # `search` is slow to import, and seldom needed

    def schedule(self, interval: float = 5, report: Callable[[Compaction], object] = lambda done: None) -> None:
        """Compact and expire at each interval. The log says what is due, so downtime and clock changes skip nothing."""

        def tick() -> None:
            self._log.write_deliveries()
            self._reported("run", lambda: self.compact(wait=False), report)
            self.wake_summarizer()
            self._reported("retention", self._expire, lambda done: None)

        if self.summarizer:  # in a worker of its own, so that nothing else ever waits for a model
            self._upgrading = Worker("summarizer", lambda: self._reported("upgrade", self._upgrade, report))
        self._compacting = Worker("compactor", tick, interval)
        _SCHEDULED.add(self)

    def wake_summarizer(self) -> None:
        if self._upgrading:
            self._upgrading.wake()

    def finish_summary(self, seconds: float) -> bool:
        """Before the process ends: wait at most that long for the answer that a model is writing. False if in vain."""
        upgrader = vars(self).get("upgrader")
        return upgrader is None or upgrader.finish(seconds)

    def release(self) -> None:
        """Tell the workers to end. It takes no lock, so a finalizer can call it."""
        for worker in filter(None, (self._compacting, self._upgrading)):
            worker.stop(0)
        if "search" in vars(self):
            self.search.stop_embedding(0)

    def stop(self) -> None:
        """Wait for the store's own work to pause, but not for a model. An answer that comes later is dropped."""
        self.release()
        for worker in filter(None, (self._compacting, self._upgrading)):
            worker.stop()
        self._log.write_deliveries()
        if self._upgrading and (upgrader := vars(self).get("upgrader")):
            with suppress(MemstoreError):  # the holds then run out by themselves
                upgrader.abandon()
        if "search" in vars(self):
            self.search.close()

    @cached_property
    def _idle(self) -> IdleCheck:
        from memstore.compactors.runner import IdleCheck

        return IdleCheck(self._log)

    def _expire(self) -> None:
        from memstore.maintenance.forget import expire, read_days

        if days := read_days(self._layout.settings):
            expire(self._log, days, lambda: self.search.purge())

    def _upgrade(self) -> Compaction:
        from memstore.compactors.runner import Runner

        runner = Runner(self._log)
        if self.upgrader:
            runner.upgrade(self.upgrader)
        return runner.result()

    def _reported(self, job: str, work: Callable[[], Done], report: Callable[[Done], object]) -> None:
        """A failure is logged and recorded for `status`, once for as long as it lasts."""
        try:
            report(work())
            self._last_errors.pop(job, None)
        except Exception as failure:
            error, is_stopped = describe_error(failure), self._compacting and self._compacting.is_stopped
            if error != self._last_errors.get(job) and not is_stopped:
                self._last_errors[job] = error
                logging.getLogger("memstore").exception("%s failed", job if job == "retention" else "compaction")
                with suppress(MemstoreError), self._log.write(UPKEEP) as writer:
                    outcome = {"job": job, "outcome": "failed", "error": error}
                    writer.append_measure(None, self._log.now(), "compaction", outcome)


_SCHEDULED = weakref.WeakSet[Upkeep]()


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is inside a native library when the interpreter ends can crash it."""
    for upkeep in list(_SCHEDULED):
        upkeep.stop()
