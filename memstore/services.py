"""The parts behind one open store. Those that are slow to import are made when first used."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

from memstore.model.checks import check_name
from memstore.model.times import Clock, system_clock
from memstore.recording.recorder import Recorder
from memstore.storage.opening import open_log
from memstore.upkeep import Upkeep

if TYPE_CHECKING:
    from memstore.compactors.runner import Runner
    from memstore.compactors.summarizer import Summarizer
    from memstore.context.assemble import Assembler
    from memstore.context.view import Views
    from memstore.fitting.fitter import Fitter
    from memstore.model.tokens import Tokenizer
    from memstore.search.embedders import Embedder
    from memstore.search.engine import Search
    from memstore.sql.engine import SqlEngine
    from memstore.storage.log import Log
    from memstore.titles import Titles


class Services:
    """Opens a store. Every handle on the store holds this object, and no worker does, so dropping them ends it."""

    is_confined = False

    def __init__(
        self,
        path: str | os.PathLike[str],
        timezone: str | None = None,
        *,
        sync: bool = True,
        clock: Clock = system_clock,
        read_only: bool = False,
        summarizer: Summarizer | None = None,
        embedder: Embedder | None = None,
        tokenizer: Tokenizer | None = None,
        redact: bool = False,
        author: str = "api",
        segments: str | None = None,
        runner: Callable[[Log, bool], Runner] | None = None,
    ) -> None:
        author, self._tokenizer = check_name(author, "the author"), tokenizer
        self.layout, self.log = open_log(path, segments, timezone, sync, read_only, clock)
        if self.layout.overwritten.exists() and not self.layout.restored.exists():
            from memstore.maintenance.verify import check_not_mixed

            check_not_mixed(self.log, self.layout)
        # The variable reaches the CLI and the hooks too.
        self.recorder = Recorder(self.log, author, redact or os.environ.get("MEMSTORE_REDACT") == "1")
        self.upkeep = Upkeep(self.layout, self.log, summarizer, embedder, runner)
        self.upkeep.erase_copies()
        self._if_dropped = weakref.finalize(self, _release, self.upkeep, self.location)
        self._if_dropped.atexit = False

    def __enter__(self) -> Services:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def location(self) -> str:
        """The folder, or the URL without its password."""
        return self.log.url or str(self.layout.root)

    @property
    def search(self) -> Search:
        return self.upkeep.search

    @cached_property
    def count(self) -> Tokenizer:
        """The store's tokenizer, with a cache."""
        from memstore.model.tokens import count_again, remembering

        return remembering(self._tokenizer) if self._tokenizer else count_again

    @cached_property
    def views(self) -> Views:
        from memstore.context.view import Views

        return Views(self.log.zone)

    @cached_property
    def assembler(self) -> Assembler:
        from memstore.context.assemble import Assembler

        upkeep = self.upkeep  # and not `self`, which must be freed as soon as it is dropped
        redact = self.recorder.redact
        return Assembler(self.log, self.count, self.is_confined, redact, lambda: upkeep.search, self.views)

    @cached_property
    def fitter(self) -> Fitter:
        from memstore.fitting.fitter import Fitter

        return Fitter(self.recorder, self.assembler)

    @cached_property
    def sql(self) -> SqlEngine:
        from memstore.sql.engine import SqlEngine

        return SqlEngine(self.log, self.layout.settings, self.titles)

    @cached_property
    def titles(self) -> Titles:
        from memstore.titles import Titles

        return Titles()

    @cached_property
    def confined(self) -> Services:
        """The same store for readers that are confined to a group: of all that is store-wide, they see only pins."""
        confined = copy(self)
        confined.is_confined, confined.views = True, self.views
        vars(confined).pop("assembler", None)
        vars(confined).pop("fitter", None)
        return confined

    def close(self) -> None:
        self._if_dropped.detach()
        self.log.database.abandon()  # in a signal handler, a worker may be waiting for the write that was interrupted
        self.upkeep.stop()
        if "views" in vars(self):
            self.views.clear()
        if "sql" in vars(self):
            self.sql.close()
        self.log.database.close()


def _release(upkeep: Upkeep, location: str) -> None:
    """Once the workers have ended, nothing refers to the store's files, and they close."""
    upkeep.release()
    warnings.warn(f"the store {location} was never closed", ResourceWarning, stacklevel=3)
