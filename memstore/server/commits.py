"""Events that arrive while the disk syncs share the next commit."""

import asyncio
import itertools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from memstore.errors import InvalidInput
from memstore.recording.recorder import Target
from memstore.storage.log import Log
from memstore.storage.writer import NewEvent

# Checks one request, or raises.
Prepare = Callable[[], tuple[Target, NewEvent]]
_Waiting = tuple[Log, Prepare, Future[str]]

_waiting: deque[_Waiting] = deque()
_thread = ThreadPoolExecutor(1, "memstore-commit")


async def append(log: Log, prepare: Prepare) -> str:
    """The event's ref, once it is durable. For a log with one writer at a time."""
    answer = Future[str]()
    _waiting.append((log, prepare, answer))
    _thread.submit(_commit_waiting)
    return await asyncio.wrap_future(answer)


def _commit_waiting() -> None:
    taken = [_waiting.popleft() for _ in range(len(_waiting))]
    for log, requests in itertools.groupby(taken, lambda request: request[0]):
        checked = {}
        for _, prepare, answer in requests:
            if answer.set_running_or_notify_cancel():
                try:
                    checked[answer] = prepare()
                except Exception as error:
                    answer.set_exception(error)
        if checked:
            _commit(log, checked)


def _commit(log: Log, checked: dict[Future[str], tuple[Target, NewEvent]]) -> None:
    outcomes: dict[Future[str], str | Exception] = {}
    log.appending.add(thread := threading.get_ident())
    try:
        now = log.now()
        with log.write() as writer:
            for answer, (target, event) in checked.items():
                try:
                    writer.open_session(target.name, target.group, target.meta)
                except InvalidInput as error:  # raised before it writes
                    outcomes[answer] = error
                else:
                    outcomes[answer] = f"e{writer.append_events(target.name, [event], now)[0][0]}"
    except Exception as error:
        outcomes = dict.fromkeys(checked, error)
    log.appending.discard(thread)
    for answer, outcome in outcomes.items():
        if isinstance(outcome, Exception):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)
