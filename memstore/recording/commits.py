"""Events that arrive while the disk syncs share the next commit.

Writes are serial in SQLite, so the sync would otherwise bound the server's rate.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from memstore.background import Worker, foreground
from memstore.errors import InvalidInput
from memstore.recording.events import append
from memstore.recording.recorder import Recorder, Target
from memstore.storage.writer import NewEvent

# Checks one request, or raises. It must be quick, since the other requests wait for it.
Prepare = Callable[[], tuple[Target, NewEvent]]


class GroupCommit:
    """For a log with one writer at a time."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting = deque[tuple[Prepare, Future[str]]]()
        self._worker = Worker("committer", self._commit_waiting)

    def submit(self, prepare: Prepare) -> Future[str]:
        """The event's ref, once it is durable."""
        self._waiting.append((prepare, answer := Future[str]()))
        self._worker.wake()
        return answer

    def close(self) -> None:
        self._worker.stop()

    def _commit_waiting(self) -> None:
        checked, refs = {}, {}
        for prepare, answer in [self._waiting.popleft() for _ in range(len(self._waiting))]:
            if answer.set_running_or_notify_cancel():
                try:
                    checked[answer] = prepare()
                except Exception as error:
                    answer.set_exception(error)
        if not checked:
            return
        try:
            with foreground, self._recorder.log.write() as writer:
                now = self._recorder.log.now()
                for answer, (target, event) in checked.items():
                    try:
                        refs[answer] = append(self._recorder, target, [event], now, writer)[0][0]
                    except InvalidInput as error:  # raised before it writes, so it spoils no other
                        answer.set_exception(error)
        except Exception as error:
            for answer in checked:
                if not answer.done():
                    answer.set_exception(error)
        else:
            for answer, ref in refs.items():
                answer.set_result(ref)
