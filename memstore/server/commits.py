"""Events that arrive while the disk syncs share the next commit."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from memstore.recording.events import append_each
from memstore.recording.recorder import Recorder, Target
from memstore.storage.writer import NewEvent

# Checks one request, or raises. It must be quick, since the other requests wait for it.
Prepare = Callable[[], tuple[Target, NewEvent]]

_waiting: deque[tuple[Recorder, Prepare, Future[str]]] = deque()
_thread = ThreadPoolExecutor(1, "memstore-commit")


async def append(recorder: Recorder, prepare: Prepare) -> str:
    """The event's ref, once it is durable. For a log with one writer at a time."""
    answer = Future[str]()
    _waiting.append((recorder, prepare, answer))
    _thread.submit(_commit_waiting)
    return await asyncio.wrap_future(answer)


def _commit_waiting() -> None:
    taken = [_waiting.popleft() for _ in range(len(_waiting))]
    for recorder, requests in itertools.groupby(taken, lambda request: request[0]):
        checked = {}
        for _, prepare, answer in requests:
            if answer.set_running_or_notify_cancel():
                try:
                    checked[answer] = prepare()
                except Exception as error:
                    answer.set_exception(error)
        if checked:
            _commit(recorder, checked)


def _commit(recorder: Recorder, checked: dict[Future[str], tuple[Target, NewEvent]]) -> None:
    outcomes: list[str | Exception]
    try:
        outcomes = [*append_each(recorder, list(checked.values()))]
    except Exception as error:
        outcomes = [error] * len(checked)
    for answer, outcome in zip(checked, outcomes, strict=True):
        if isinstance(outcome, Exception):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)
