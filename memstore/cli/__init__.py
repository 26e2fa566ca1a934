"""The `memstore` command."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from memstore.storage.lean_arrow import keep_arrow_lean

# The commands that an agent may run on every step, each with the only module of commands that it loads.
BRIEF_COMMANDS = {
    "log": "events",
    **dict.fromkeys(("context", "show", "state", "sessions"), "reading"),
    **dict.fromkeys(("search", "recall", "sql"), "querying"),
    **dict.fromkeys(("note", "decide", "resolve", "pin", "pins"), "notes"),
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # in malloc.h
_BRIEF_ALLOCATIONS = 200_000  # between two collections of garbage


def main() -> None:
    command = "".join(sys.argv[1:2])
    if command == "hook" and "--help" not in sys.argv:
        _run_briefly(_hook)
    if command in BRIEF_COMMANDS:
        _run_briefly(_brief_command)
    if command in ("proxy", "wrap"):
        _spare_memory()
    if command == "proxy":  # the command that `wrap` runs would inherit it
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own takes 35 MB more for a first segment
    # Compaction keeps two cores busy, and an agent's append should not queue behind it. Later threads inherit this.
    if command == "compact" and hasattr(os, "nice"):
        os.nice(10)

    from memstore.cli.app import run

    raise SystemExit(run())


def _spare_memory() -> None:
    """glibc gives each thread a heap of its own, where the room that one has freed is of no use to another."""
    import ctypes

    keep_arrow_lean()
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):  # musl has none
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2**19)  # else it grows, and large bodies leave holes in the heap
        mallopt(_M_TRIM_THRESHOLD, 2**22)


def _hook() -> int:
    """A host waits for it, so it has no time for a command parser."""
    from memstore.integrations.hooks.run import run

    return run(sys.argv[2:])


def _brief_command() -> int:
    from memstore.cli.app import run

    return run(modules=[BRIEF_COMMANDS[sys.argv[1]]])


def _run_briefly(command: Callable[[], int]) -> None:
    """Spare a process that lives for under a second what it has no use for, and exit."""
    code: int | None = None

    @atexit.register  # the first to be registered is the last to run
    def skip_teardown() -> None:
        """Freeing the vocabulary and the modules piece by piece would take a tenth of a second."""
        with suppress(OSError):  # the interpreter then reports what could not be written
            if code is not None:
                sys.stdout.flush()
                os._exit(code)

    gc.set_threshold(_BRIEF_ALLOCATIONS)
    keep_arrow_lean()
    code = command()
    raise SystemExit(code)
