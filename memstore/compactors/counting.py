"""Counting a backlog's tokens on another core, while this one digests it."""

import itertools
import queue
import threading
from collections.abc import Iterator, Sequence

from memstore.model.records import Event
from memstore.model.tokens import count_each

# A thread waits milliseconds for the interpreter after each call to the tokenizer, so the calls must be large.
_CHARS_A_CALL = 250_000


def counted(runs: Sequence[list[Event]]) -> Iterator[list[Event]]:
    """Each run, once its events know their tokens."""
    sizes = itertools.accumulate(sum(len(event.message_json) for event in run) for run in runs)
    calls = itertools.groupby(zip(runs, sizes, strict=True), lambda pair: pair[1] // _CHARS_A_CALL)
    batches = [[run for run, _ in pairs] for _, pairs in calls]
    if len(batches) < 3:
        yield from runs
        return
    texts, ready = list(map(_texts, batches)), queue.SimpleQueue[dict[str, int] | None]()

    def count() -> None:
        try:
            for some in texts:
                ready.put(count_each(some))
        finally:
            ready.put(None)

    thread = threading.Thread(target=count, name="memstore-count", daemon=True)
    thread.start()
    try:
        counts: dict[str, int] | None = {}
        for batch in batches:
            # If the thread failed, the events count themselves.
            if counts is not None and (counts := ready.get()) is not None:
                for event in itertools.chain(*batch):
                    vars(event)["tokens"] = event.parsed.tokens(counts.__getitem__)  # fills the cached property
            yield from batch
    finally:
        thread.join()


def _texts(batch: list[list[Event]]) -> set[str]:
    texts: set[str] = set()

    def collect(text: str) -> int:
        texts.add(text)
        return 0

    for event in itertools.chain(*batch):
        event.parsed.tokens(collect)
    return texts
