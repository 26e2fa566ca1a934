"""Each kind of work has its own share of threads, so a crowd of one kind holds up no other."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

P = ParamSpec("P")
R = TypeVar("R")


class AtMost:
    """Decorates a blocking function. Calls beyond `threads` wait their turn."""

    def __init__(self, threads: int) -> None:
        self.threads, self._limiter = threads, RunVar[CapacityLimiter]("limiter")  # one for each event loop

    def __call__(self, function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
        @functools.wraps(function)
        async def in_thread(*args: P.args, **kwargs: P.kwargs) -> R:
            if (limiter := self._limiter.get(None)) is None:
                self._limiter.set(limiter := CapacityLimiter(self.threads))
            return await to_thread.run_sync(functools.partial(function, *args, **kwargs), limiter=limiter)

        return in_thread


writing = AtMost(8)
live_context = AtMost(4)
long_read = AtMost(4)
query = AtMost(2)
parsing = AtMost(1)
