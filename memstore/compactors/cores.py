"""Running the pure jobs of a long compaction on the machine's other cores.

`multiprocessing` would run the program's main module again, or fork its threads and open files. A helper here is a new
interpreter that imports only memstore. It is sent pickled jobs, never opens the store, and ends when its input does.
"""

import functools
import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import ParamSpec, TypeVar, cast

from memstore.storage.lean_arrow import keep_arrow_lean

P = ParamSpec("P")
R = TypeVar("R")

MOST_HELPERS = 3  # of about 200 MB each. The process that reads, indexes and commits keeps few more busy.
_INSTALLED = str(Path(__file__).stat().st_mtime_ns)
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from memstore.compactors.cores import serve; serve(sys.argv[1])"


class Cores:
    """Until `start`, it runs each job in the caller's thread. So it does with any job that a helper fails at."""

    def __init__(self) -> None:
        self.helpers = 0
        self._threads: ThreadPoolExecutor | None = None  # each waits for one helper
        self._processes: dict[int, Popen[bytes]] = {}  # by thread

    def start(self) -> None:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        # In a frozen or an embedding program, the executable is that program.
        if cores > 1 and Path(sys.executable or "").name.lower().startswith("python"):
            self.helpers = min(cores, MOST_HELPERS)
            self._threads = ThreadPoolExecutor(self.helpers, "memstore-helper")

    def submit(self, function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> Callable[[], R]:
        """Something to call for the job's result."""
        job = functools.partial(function, *arguments, **options)
        try:
            answer = self._threads and self._threads.submit(self._ask, job)
        except RuntimeError:  # no thread can start, as when the program is ending
            return job
        return (lambda: job() if (result := answer.result()) is None else result) if answer else job

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            with suppress(OSError), process:
                process.kill()

    def _ask(self, job: Callable[[], R]) -> R | None:
        """None if the helper cannot start, has ended, or gives something other than an answer."""
        process = self._processes.get(thread := threading.get_ident())
        try:
            if process is None:
                command = [sys.executable, "-P", "-c", _PROGRAM, _INSTALLED, *map(str, sys.path)]
                process = self._processes[thread] = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            if process.stdin and process.stdout and process.poll() is None:
                process.stdin.write(pickle.dumps(job))
                process.stdin.flush()
                return cast(R, pickle.load(process.stdout))
        except Exception:
            if process:  # its next answer might be taken for that of another job
                process.kill()
                process.wait()
        return None


def serve(installed: str) -> None:
    """A helper's whole life. An error ends it, and the caller then meets that error by doing the job itself."""
    gc.set_threshold(100_000)  # jobs make many objects and few cycles
    keep_arrow_lean()
    while installed == _INSTALLED:  # else the package was upgraded under the running program
        sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
        sys.stdout.buffer.flush()
