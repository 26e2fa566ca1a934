"""Running compaction in the background."""

import threading
import time
from collections.abc import Callable
from datetime import UTC
from typing import Any

from memstore.compactors.runner import Compaction
from memstore.model.text import one_line
from memstore.model.windows import system_clock
from memstore.storage.log import Log

_SLICE_SECONDS = 0.002


class _Stopped(BaseException):
    """Unwinds a compaction when the store closes. What it committed stays, and the rest is done next time."""


class Scheduler:
    """One interval job that runs whatever the log says is due, so downtime and clock changes skip nothing."""

    def __init__(
        self,
        log: Log,
        compact: Callable[[Callable[[], None]], Compaction],
        interval: float,
        report: Callable[[Compaction], None],
    ) -> None:
        from apscheduler.executors.debug import DebugExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        self._log, self._compact, self._report = log, compact, report
        self._stopping = threading.Event()
        self._slice_end = 0.0
        self._last_error = ""
        # This executor runs the job in the scheduler's own daemon thread. A pool would hold up the exit.
        self._scheduler: Any = BackgroundScheduler(timezone=UTC, executors={"default": DebugExecutor()})
        self._scheduler.add_job(
            self._tick,
            "interval",
            seconds=interval,
            next_run_time=system_clock(),
            coalesce=True,
            misfire_grace_time=None,
        )
        self._scheduler.start()

    def stop(self) -> None:
        self._stopping.set()
        self._scheduler.shutdown()

    def _tick(self) -> None:
        try:
            self._report(self._compact(self._pause))
            self._last_error = ""
        except _Stopped:
            pass
        except Exception as failure:
            error = one_line(f"{type(failure).__name__}: {failure}", 300)
            if error != self._last_error:
                self._last_error = error
                with self._log.write() as writer:
                    writer.append_measure(
                        None, self._log.now(), "compaction", {"job": "run", "outcome": "failed", "error": error}
                    )
                raise  # APScheduler logs it

    def _pause(self) -> None:
        """Let the agent's thread have the interpreter between short slices of work."""
        if self._stopping.is_set():
            raise _Stopped
        if time.monotonic() > self._slice_end:
            time.sleep(_SLICE_SECONDS / 4)
            self._slice_end = time.monotonic() + _SLICE_SECONDS
