"""Using a plain client or an async one: its calls, and its streams, which log the response as its last event passes."""

import asyncio
import json
from collections.abc import Callable, Generator
from typing import Any, Generic, Self, TypeVar

from memstore.model.checks import to_json
from memstore.model.messages import Json
from memstore.model.streams import Collector

Event = TypeVar("Event")
# A piece of work that yields each call of the SDK, and is given that call's result or its error.
Steps = Generator[Callable[[], Any], Any, Any]


def run(steps: Steps) -> Any:
    is_done, value = _resume(steps, None, None)
    while not is_done:
        try:
            result, error = value(), None
        except Exception as failure:
            result, error = None, failure
        is_done, value = _resume(steps, result, error)
    return value


async def run_async(steps: Steps) -> Any:
    """The store's work runs on worker threads, so that the event loop never waits for it."""
    is_done, value = await asyncio.to_thread(_resume, steps, None, None)
    while not is_done:
        try:
            result, error = await value(), None
        except Exception as failure:
            result, error = None, failure
        is_done, value = await asyncio.to_thread(_resume, steps, result, error)
    return value


def _resume(steps: Steps, result: object, error: Exception | None) -> tuple[bool, Any]:
    try:
        return False, steps.send(result) if error is None else steps.throw(error)
    except StopIteration as stop:
        return True, stop.value


class _Recording:
    def __init__(self, stream: Any, collector: Collector, record: Callable[[Json], None]) -> None:
        self._stream, self._collector, self._record = stream, collector, record
        self.response = stream.response

    def _completed_by(self, event: object) -> Json | None:
        return self._collector.add(json.loads(to_json(event, "an event of the stream")))


class Stream(_Recording, Generic[Event]):
    """Yields the SDK's events. A stream that fails or is closed early logs no response."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        event: Event = next(self._stream)
        if (body := self._completed_by(event)) is not None:
            self._record(body)
        return event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.close()


class AsyncStream(_Recording, Generic[Event]):
    """The same for an async client."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event: Event = await anext(self._stream)
        if (body := self._completed_by(event)) is not None:
            await asyncio.to_thread(self._record, body)
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._stream.close()
