"""Keeping the derived files in step with the log. Search never depends on their being there."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from memstore.background import Worker, give_way, on_fork
from memstore.errors import MemstoreError
from memstore.model.records import Event
from memstore.model.text import describe_error
from memstore.model.times import day_start
from memstore.search.documents import Cursors, Heads, Kind, behind, hashed
from memstore.search.embedders import Embedder
from memstore.search.index import IndexUpdate, SearchFolder, Tail, WordIndex, remove
from memstore.search.lookup import Lookup, Scores
from memstore.storage.log import UPKEEP, Log
from memstore.visibility import Visibility

if TYPE_CHECKING:
    from memstore.search.vectors import VectorIndex

_TAIL_RECORDS = 2000  # past this, a search writes them to the index
_INDEX_EVERY_SECONDS = 30  # in the background, since each commit adds files to sync and to merge
_RETRY_SECONDS = 60  # after the embedder fails
_CLOSE_WAIT_SECONDS = 1


class Search:
    def __init__(self, log: Log, folder: Path, embedder: Embedder | None) -> None:
        self.log, self._folder, self._embedder = log, SearchFolder(folder, log.database.check_in_place), embedder
        self._index = WordIndex(log, self._folder.words)
        self._start()
        on_fork(self, in_child=Search._start)  # a lock that another thread held would never be released there

    def _start(self) -> None:
        self._heads = Heads(self.log)
        vars(self).pop("_vectors", None)
        self._lock = threading.Lock()
        self._tail: Tail | None = None
        self._generation = 0
        self._waiting: tuple[Cursors | None, list[str]] = (None, [])
        self._streams: dict[int, str] = {}
        self._done: dict[str, Cursors] = {}  # the heads that each background job last reached
        self._next_run = {"index": 0.0, "embed": 0.0}
        self._errors: dict[str, str] = {}
        self._recorded: set[tuple[str, str, int]] = set()
        self._embedding: Worker | None = None

    # Reading

    def lookup(self, visible: Visibility, kinds: Collection[Kind] = tuple(Kind)) -> Lookup:
        """Everything visible that has been committed, indexed or not."""
        with self._lock:
            tail = self._catch_up(visible, math.inf if self.log.read_only else _TAIL_RECORDS)
            if tail is None:
                with suppress(MemstoreError):
                    self._write_index(wait=False)
                tail = self._catch_up(visible, math.inf)
            assert tail
            searchers = [one for one in (tail.base.searcher, tail.searcher) if one]
            return Lookup(searchers, self._streams, visible, kinds, self._generation)

    def _catch_up(self, visible: Visibility, most: float) -> Tail | None:
        heads, self._generation = self._heads.read()
        snapshot = self._index.snapshot(self._generation)
        if self._tail is None or self._tail.base is not snapshot:
            self._tail, self._waiting = Tail(self.log, snapshot), (None, [])
            self._streams = {hashed(stream): stream for stream in snapshot.cursors}
        if self._waiting[0] is not heads:
            self._waiting = heads, behind(heads, self._tail.cursors)
        if streams := [one for one in self._waiting[1] if visible.has_stream(one) or one in visible.inherited_streams]:
            if not self._tail.extend(streams, heads, most):
                return None
            self._streams |= {hashed(stream): stream for stream in streams}
            self._waiting = heads, sorted(set(self._waiting[1]) - set(streams))
        return self._tail

    def nearest(self, text: str, lookup: Lookup, limit: int) -> Scores:
        """Cosines. Empty if there is no embedder, or it has just failed."""
        if self._embedder and time.monotonic() >= self._next_run["embed"]:
            with self._failure_recorded("embed"):
                return self._vectors.nearest(self._embedder, text, lookup.visible, lookup.kinds, limit)
        return {}

    def status(self) -> str:
        """Whether search also goes by meaning, and if not, why."""
        model, count = None, 0
        if self._folder.vectors.exists() and find_spec("numpy"):
            self._vectors.file.refresh()
            model, count = self._vectors.file.header.get("model"), sum(map(len, self._vectors.file.blocks))
        stored = f"{count:,} vectors from {model}" if count else "no vectors"
        if self._embedder is None:
            return f"by words only: the store was opened with no embedder, and has {stored}"
        if "embed" in self._errors:
            return f"by words only: the embedder {self._embedder.name} failed: {self._errors['embed']}"
        if model != self._embedder.name or not count:
            return f"by words only: {self._embedder.name} has embedded nothing yet; the store has {stored}"
        return f"by words and meaning, with {stored}"

    # Writing

    def index(self) -> None:
        """Index all that is new. A failure is recorded for `status`, and holds up nothing."""
        with self._failure_recorded("index"):
            self._write_index(wait=True)

    @contextmanager
    def indexing(self) -> Iterator[Callable[[Sequence[Event], int], None]]:
        """Index what is new when a block ends. It hands over the events that it reads, with the position before them.

        They are then parsed once, and the index's own thread works on them while the block goes on.
        """
        update: IndexUpdate | None = None

        def add_events(events: Sequence[Event], after: int) -> None:
            nonlocal update
            try:
                if update:
                    update.add_events(events, after)
            except MemstoreError:  # `index` starts again from the last commit, and reports what still fails
                update = None

        with ExitStack() as held:
            with self._failure_recorded("index"):
                heads, generation = self._heads.read()
                if heads and not self.log.read_only and held.enter_context(self._folder.lock(wait=False)):
                    update = held.enter_context(closing(self._index.update(generation)))
            yield add_events
            with self._failure_recorded("index"):
                if update:
                    update.finish(self._heads.read()[0])
                held.close()

    def embed(self) -> None:
        if self._embedder and not self.log.read_only:
            self._recorded.clear()
            self._embed(wait=True)

    def tick(self) -> None:
        """Both, for the scheduler, which must not wait for a lock or a model."""
        heads = self._heads.read()[0]
        if self._is_due("index", heads):
            with self._failure_recorded("index"):
                if self._write_index(wait=False):
                    self._done["index"], self._next_run["index"] = heads, time.monotonic() + _INDEX_EVERY_SECONDS
        if self._embedder and self._is_due("embed", heads):
            give_way()  # so that a compactor that was stopped starts no worker
            self._embedding = self._embedding or Worker("embedder", self._embed_if_due)
            self._embedding.wake()

    def _embed_if_due(self) -> None:
        if self._is_due("embed", self._heads.read()[0]):
            self._embed(wait=False)

    def _is_due(self, job: str, heads: Cursors) -> bool:
        return self._done.get(job) is not heads and time.monotonic() >= self._next_run[job]

    def _write_index(self, wait: bool) -> bool:
        if self.log.read_only or not self._heads.read()[0]:
            return False
        with self._folder.lock(wait) as held:
            if held:
                heads, generation = self._heads.read()
                with closing(self._index.update(generation)) as update:
                    update.finish(heads)
            return held

    def _embed(self, wait: bool) -> None:
        assert self._embedder
        with self._failure_recorded("embed"), self._folder.lock(wait, "embed") as held:
            if held:
                heads = self._heads.read()[0]
                self._vectors.update(self._embedder)
                self._done["embed"], self._next_run["embed"] = heads, 0

    @contextmanager
    def _failure_recorded(self, job: str) -> Iterator[None]:
        try:
            yield
            self._errors.pop(job, None)
        except Exception as failure:  # an embedder can raise anything
            error = describe_error(failure)
            self._next_run[job] = time.monotonic() + _RETRY_SECONDS
            self._errors[job], news = error, (job, error, day_start(self.log.now(), self.log.zone))
            if news not in self._recorded:  # once a day, since `status` shows only what is not sealed
                self._recorded.add(news)
                with suppress(MemstoreError), self.log.write(UPKEEP) as writer:
                    data = {"job": job, "outcome": "failed", "error": error}
                    writer.append_measure(None, self.log.now(), "compaction", data)

    def purge(self) -> None:
        """After a forget has committed, leave no trace of what it removed. The word index is rebuilt when next used."""
        self._drop(keep_vectors=bool(find_spec("numpy")))

    def discard(self) -> None:
        """Delete every derived file."""
        self._drop(keep_vectors=False)

    def _drop(self, keep_vectors: bool) -> None:
        with self._lock:
            self._release()
        if self._folder.root.exists():
            with self._folder.lock(wait=True):
                remove(self._folder.words)
                if keep_vectors and self._folder.vectors.exists():
                    self._vectors.purge()
                else:
                    remove(self._folder.vectors)

    def _release(self) -> None:
        self._index.close()
        self._tail, self._done = None, {}

    def stop_embedding(self, seconds: float) -> None:
        if self._embedding:
            self._embedding.stop(seconds)

    def close(self) -> None:
        self.stop_embedding(_CLOSE_WAIT_SECONDS)
        # A signal handler would wait for ever for the search that it interrupted.
        if self._lock.acquire(timeout=_CLOSE_WAIT_SECONDS):
            try:
                self._release()
            finally:
                self._lock.release()

    @cached_property
    def _vectors(self) -> VectorIndex:
        from memstore.search.vectors import VectorIndex

        return VectorIndex(self.log, self._folder, self._heads)
