"""Each kind of work has its own threads, so a crowd of one kind holds up no other. Short reads use FastAPI's."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Lane:
    """Decorates a blocking function. Calls beyond `width` wait their turn."""

    def __init__(self, name: str, width: int) -> None:
        self.width, self._threads = width, ThreadPoolExecutor(width, f"memstore-{name}")

    def __call__(self, function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
        @functools.wraps(function)
        async def in_lane(*args: P.args, **kwargs: P.kwargs) -> R:
            return await asyncio.wrap_future(self._threads.submit(function, *args, **kwargs))

        return in_lane


writing = Lane("writing", 8)
live_context = Lane("live-context", 4)
long_read = Lane("long-read", 4)
query = Lane("query", 2)
