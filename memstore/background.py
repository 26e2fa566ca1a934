"""Work on other threads, and keeping it out of the way of the agent, of `close` and of `fork`.

A child process inherits every lock that another thread held, and nothing there ever releases it. Imports and cached
properties take such locks. So a fork first waits until no worker is at work, and then lets each part get ready.
"""

# Fork hooks run newest first, and the work that ours waits for needs the locks that this module's and logging's take.
import concurrent.futures.thread  # noqa: F401
import gc
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_WAIT_SECONDS = 30

_SLICE_SECONDS, _NAP_SECONDS, _GIVE_WAY_SECONDS = 0.002, 0.0003, 0.006
# Importing APScheduler would double the time that `open` takes, so it starts just afterwards.
_TIMER_DELAY_SECONDS = 0.25


class Activity:
    """Which workers are at work. None may begin while a fork waits."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._at_work: set[threading.Thread] = set()
        self.forks_waiting = 0

    def begin(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.forks_waiting)
            self._at_work.add(threading.current_thread())

    def end(self) -> None:
        with self._changed:
            self._at_work.discard(threading.current_thread())
            self._changed.notify_all()

    def wait_for(self, thread: threading.Thread, seconds: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: thread not in self._at_work, seconds)

    def suspend(self) -> None:
        with self._changed:
            self.forks_waiting += 1
            self._changed.wait_for(lambda: self._at_work <= {threading.current_thread()}, _WAIT_SECONDS)

    def resume(self) -> None:
        with self._changed:
            self.forks_waiting -= 1
            self._changed.notify_all()


class _Steps(NamedTuple):
    before: Callable[[Any], object]
    after: Callable[[Any], object]
    in_child: Callable[[Any], object]


ACTIVITY = Activity()
_OWNERS = weakref.WeakKeyDictionary[Any, _Steps]()
_forking = threading.local()


def _nothing(owner: object) -> None:
    pass


def on_fork(
    owner: T,
    before: Callable[[T], object] = _nothing,
    after: Callable[[T], object] = _nothing,
    in_child: Callable[[T], object] = _nothing,
) -> None:
    """Call these with `owner` around every fork for as long as it lives. `after` runs in both processes."""
    _OWNERS[owner] = _Steps(before, after, in_child)


def _before() -> None:
    ACTIVITY.suspend()
    _forking.ready = []
    for owner, steps in _living():
        steps.before(owner)
        _forking.ready.append((owner, steps))


def _after() -> None:
    while _forking.ready:
        owner, steps = _forking.ready.pop()
        steps.after(owner)


def _in_parent() -> None:
    _after()
    ACTIVITY.resume()


def _in_child() -> None:
    ACTIVITY.reset()
    _after()
    for owner, steps in _living():
        steps.in_child(owner)


def _living() -> list[tuple[Any, _Steps]]:
    """Oldest first, so that two threads that fork at once take locks in the same order."""
    return [(owner, _OWNERS[owner]) for reference in _OWNERS.keyrefs() if (owner := reference()) is not None]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


class _Interrupted(BaseException):
    """Unwinds a job for `stop` or `fork`. What it committed stays, and the rest is done next time."""


class _Foreground:
    """Surrounds what an agent waits for, such as an append. Workers give way to it."""

    def __init__(self) -> None:
        self.threads: set[int] = set()
        on_fork(self, in_child=lambda self: self.threads.clear())

    def __enter__(self) -> None:
        self.threads.add(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        self.threads.discard(threading.get_ident())


class _CollectorPause:
    """Surrounds milliseconds of work that makes many objects and no cycles.

    The garbage collector would move them to its oldest generation, and soon walk all of the program's objects.
    """

    def __init__(self) -> None:
        self._thread: int | None = None  # that stopped the collector. Others cannot prolong the pause.
        on_fork(self, in_child=_CollectorPause._end)

    def __enter__(self) -> None:
        if gc.isenabled():
            self._thread = threading.get_ident()
            gc.disable()

    def __exit__(self, *error: object) -> None:
        if self._thread == threading.get_ident():
            self._end()

    def _end(self) -> None:
        if self._thread:
            self._thread = None
            gc.enable()


class _ThisThread(threading.local):
    worker: "Worker | None" = None
    is_waiting = False


foreground = _Foreground()
collector_paused = _CollectorPause()
_this = _ThisThread()


class Worker:
    """A daemon thread that runs `job` when woken, and every `interval` seconds. Wakes that pile up count as one."""

    def __init__(self, name: str, job: Callable[[], object], interval: float | None = None) -> None:
        self._job, self._interval = job, interval
        self._wakes = queue.SimpleQueue[None]()  # `put` is safe in a finalizer and in a signal handler
        self._slice_end = self._own_turn_end = 0.0
        self.is_stopped = False
        self.thread = threading.Thread(target=self._run, name=f"memstore-{name}", daemon=True)
        with _unless_exiting():
            self.thread.start()

    def wake(self) -> None:
        self._wakes.put(None)

    def stop(self, seconds: float | None = None) -> None:
        """End the job at its next `give_way`, and wait that long for it, though not while it is `waiting`."""
        self.is_stopped = True
        self.wake()
        # A signal handler may have interrupted an append, which holds the lock that the job is waiting for.
        if seconds != 0 and threading.get_ident() not in foreground.threads and _this.worker is not self:
            ACTIVITY.wait_for(self.thread, seconds)

    def give_way(self) -> None:
        if self.is_stopped or ACTIVITY.forks_waiting:
            raise _Interrupted
        if (now := time.monotonic()) > self._slice_end or (foreground.threads and now > self._own_turn_end):
            time.sleep(_NAP_SECONDS)
            # An append lets go of the interpreter at each statement, and would wait for a slice every time.
            while foreground.threads and time.monotonic() < now + _GIVE_WAY_SECONDS:
                time.sleep(_NAP_SECONDS)
            self._slice_end = time.monotonic() + _SLICE_SECONDS
            if foreground.threads:  # they never stop, so take a whole slice anyway
                self._own_turn_end = self._slice_end

    def _run(self) -> None:
        _this.worker = self
        with ExitStack() as ending:
            if self._interval is not None:
                with suppress(queue.Empty):
                    self._wakes.get(timeout=_TIMER_DELAY_SECONDS)
                self._work(lambda: self._start_timer(ending))
                self.wake()
            while not self.is_stopped:
                self._wakes.get()
                while not self._wakes.empty():
                    self._wakes.get()
                self._work(self._job)

    def _work(self, job: Callable[[], object]) -> None:
        ACTIVITY.begin()
        try:
            if not self.is_stopped:
                with suppress(_Interrupted), _unless_exiting():
                    job()
        except Exception:
            logging.getLogger("memstore").exception("%s failed", self.thread.name)
        finally:
            ACTIVITY.end()

    def _start_timer(self, ending: ExitStack) -> None:
        from apscheduler.executors.debug import DebugExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        # This executor calls `wake` in APScheduler's own daemon thread. A pool would hold up the exit.
        timer = BackgroundScheduler(timezone=UTC, executors={"default": DebugExecutor()})
        timer.add_job(self.wake, "interval", seconds=self._interval, coalesce=True, misfire_grace_time=None)
        timer.start()
        ending.callback(timer.shutdown)


def give_way() -> None:
    """Call between small pieces of long work. In a worker, it lets the agent's thread run, and may end the job."""
    if _this.worker and not _this.is_waiting:
        _this.worker.give_way()


def paced(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        give_way()
        yield item


@contextmanager
def waiting() -> Iterator[None]:
    """Surrounds a wait for a model, so that `stop` and `fork` need not wait too. An answer after `stop` is dropped."""
    worker = _this.worker
    if worker and worker.is_stopped:
        raise _Interrupted
    if worker is None or _this.is_waiting:
        yield
        return
    _this.is_waiting = True
    ACTIVITY.end()
    try:
        yield
    finally:
        ACTIVITY.begin()
        _this.is_waiting = False
        if worker.is_stopped:
            raise _Interrupted


@contextmanager
def _unless_exiting() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "shutdown" not in str(error):  # Python refuses new threads and exit hooks once the program is ending
            raise
