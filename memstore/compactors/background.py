"""Keeping background threads out of the way of `fork` and of the interpreter's exit.

A child process inherits every lock that another thread held, and nothing there ever releases it. Imports and cached
properties take such locks. So a fork waits until no background thread is at work.
"""

# Fork hooks run newest first, and the work that ours waits for needs the locks that these modules' hooks take.
import concurrent.futures.thread  # noqa: F401
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import memstore.storage.sqlite  # noqa: F401

_FORK_WAIT_SECONDS = 30


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._at_work: set[int] = set()
        self.forks_waiting = 0

    def enter(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.forks_waiting)
            self._at_work.add(threading.get_ident())

    def leave(self) -> None:
        with self._changed:
            self._at_work.discard(threading.get_ident())
            self._changed.notify_all()

    @contextmanager
    def working(self) -> Iterator[None]:
        self.enter()
        try:
            yield
        finally:
            self.leave()

    def before_fork(self) -> None:
        with self._changed:
            self.forks_waiting += 1
            self._changed.wait_for(lambda: self._at_work <= {threading.get_ident()}, _FORK_WAIT_SECONDS)

    def after_fork(self) -> None:
        with self._changed:
            self.forks_waiting -= 1
            self._changed.notify_all()


GATE = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=GATE.before_fork, after_in_parent=GATE.after_fork, after_in_child=GATE.reset)


def start_later(seconds: float, start: Callable[[], None]) -> threading.Timer:
    def run() -> None:
        try:
            with GATE.working():
                start()
        except RuntimeError as error:
            if "shutdown" not in str(error):  # Python refuses new threads and exit hooks once the program is ending
                raise

    timer = threading.Timer(seconds, run)
    timer.daemon = True
    timer.start()
    return timer
