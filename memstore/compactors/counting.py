"""Counting a backlog's tokens on another core, while this one reads and digests it."""

import itertools
import queue
import threading
from collections.abc import Iterator
from typing import Self

from memstore.model.records import Event
from memstore.model.tokens import count_each

# A thread waits milliseconds for the interpreter after each call to the tokenizer, so the calls must be large.
_CHARS_A_CALL = 250_000


class Counting:
    """Events that are too few to be worth a call, or that the thread failed on, count themselves when asked."""

    def __init__(self) -> None:
        self._sent: list[list[list[Event]]] = []
        self._batch: list[list[Event]] = []
        self._chars = 0
        self._texts = queue.SimpleQueue[set[str] | None]()
        self._counts = queue.SimpleQueue[dict[str, int] | None]()
        self._thread = threading.Thread(target=self._count, name="memstore-count", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._thread.is_alive():
            self._texts.put(None)
            self._thread.join()

    def add(self, run: list[Event]) -> None:
        self._batch.append(run)
        self._chars += sum(len(event.message_json) for event in run)
        if self._chars >= _CHARS_A_CALL:
            self._send()

    def runs(self) -> Iterator[list[Event]]:
        """Each run that was added, once its events know their tokens."""
        if self._sent:
            self._send()
        counts: dict[str, int] | None = {}
        for batch in self._sent:
            if counts is not None and (counts := self._counts.get()) is not None:
                for event in itertools.chain(*batch):
                    vars(event)["tokens"] = event.parsed.tokens(counts.__getitem__)  # fills the cached property
            yield from batch
        yield from self._batch

    def _send(self) -> None:
        if not self._sent:
            self._thread.start()
        self._texts.put(_texts(self._batch))
        self._sent.append(self._batch)
        self._batch, self._chars = [], 0

    def _count(self) -> None:
        try:
            for texts in iter(self._texts.get, None):
                self._counts.put(count_each(texts))
        finally:
            self._counts.put(None)


def _texts(batch: list[list[Event]]) -> set[str]:
    texts: set[str] = set()

    def collect(text: str) -> int:
        texts.add(text)
        return 0

    for event in itertools.chain(*batch):
        event.parsed.tokens(collect)
    return texts
