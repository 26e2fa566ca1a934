"""Spreading a compaction's jobs over a Ray cluster.

Ray runs a lost worker's job again, which is safe: a summary commits only if its sources are still current, and a
segment counts only once the driver, which holds the lease, has named it in the manifest.
"""

import functools
import logging
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import ray

from memstore.background import give_way
from memstore.compactors.runner import Runner
from memstore.compactors.summarizer import Summarizer
from memstore.compactors.upgrade import Upgrader
from memstore.errors import MemstoreError, Unavailable
from memstore.model.text import one_line
from memstore.model.times import system_clock
from memstore.storage.cluster.address import DatabaseAddress
from memstore.storage.cluster.log import ClusterLog
from memstore.storage.log import Log
from memstore.storage.opening import open_log
from memstore.storage.seal import Batch, Published, publish_batch
from memstore.storage.tables import Table

Tally = tuple[Counter[str], list[Exception]]

_RETRIES = 5
_JOBS_FOR_EACH_CPU = 8  # enough to even out sessions of different sizes


@dataclass(frozen=True)
class _Store:
    """How a worker reaches the store. Ray may print a job's arguments, and this prints no password."""

    database: DatabaseAddress
    segments: str


@contextmanager
def connected(
    address: str, summarizer: Callable[[], Summarizer] | None = None
) -> Iterator[Callable[[Log, bool], Runner]]:
    """Something to call in place of `Runner`. Each worker makes its own summariser, with its own keys."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        host, _, port = address.rpartition(":")
        if port.isdecimal() and "/" not in host:  # Ray would try an address where nothing listens for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise Unavailable(f"cannot join the Ray cluster: {one_line(str(error), 200)}") from None
    try:
        yield functools.partial(RayRunner, summarizer)
    finally:
        ray.shutdown()


class RayRunner(Runner):
    def __init__(self, summarizer: Callable[[], Summarizer] | None, log: Log, force: bool) -> None:
        super().__init__(log, force)
        assert isinstance(log, ClusterLog)
        self._store, self._summarizer = _Store(log.database.address, log.files.address.url), summarizer

    def advance(self, sessions: Sequence[str]) -> None:
        count = min(len(sessions), _cpus() * _JOBS_FOR_EACH_CPU)
        self._tally(self._map(_advance, [(sessions[start::count], self._force) for start in range(count)]))

    def upgrade(self, upgrader: Upgrader) -> None:
        """Workers share the summaries out by holding them. The driver then does those that had to wait for others."""
        if self._summarizer:
            self._tally(self._map(_upgrade, [(self._summarizer, self._force)] * _cpus()))
        super().upgrade(upgrader)

    def publish(self, batches: Sequence[tuple[Table, Batch]]) -> Iterator[Published]:
        return self._map(publish_batch, batches)

    def _tally(self, results: Iterator[Tally]) -> None:
        for done, failures in results:
            self.done += done
            self.failures += failures

    def _map(self, job: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
        """The jobs' results, in order. Jobs that have not begun are dropped if the run stops."""
        task = ray.remote(max_retries=_RETRIES)(_on_worker)
        waiting = [task.remote(self._store, job, one) for one in arguments][::-1]
        try:
            while waiting:
                while not ray.wait(waiting[-1:], timeout=0.2)[0]:
                    give_way()
                if isinstance(result := ray.get(waiting.pop()), MemstoreError):
                    raise result
                yield result
        except ray.exceptions.RayError as error:
            raise Unavailable(f"a job failed on Ray: {one_line(str(error).strip().splitlines()[-1], 300)}") from error
        finally:
            for reference in waiting:
                ray.cancel(reference)


def _cpus() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


def _on_worker(store: _Store, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        log = _opened(store)
        log.evict_replaced()  # they may hold what has been forgotten
        return job(log, *arguments)
    except MemstoreError as error:
        return error  # Ray would wrap it in its traceback


@functools.cache
def _opened(store: _Store) -> ClusterLog:
    return cast(ClusterLog, open_log(store.database.url, store.segments, None, True, False, system_clock)[1])


def _advance(log: Log, sessions: Sequence[str], force: bool) -> Tally:
    runner = Runner(log, force)
    runner.advance(sessions)
    return runner.done, runner.failures


def _upgrade(log: Log, summarizer: Callable[[], Summarizer], force: bool) -> Tally:
    runner = Runner(log, force)
    runner.upgrade(Upgrader(log, summarizer()))
    return runner.done, runner.failures
