"""One project's or deployment's memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

import memstore
from memstore.errors import InvalidInput
from memstore.model.checks import check_group_name, check_name, check_path
from memstore.model.choices import Format, PinKind
from memstore.model.records import EXTRACTIVE, Record, SessionInfo
from memstore.model.times import Clock, system_clock
from memstore.recording import notes
from memstore.recording.recorder import Target
from memstore.services import Services
from memstore.session import Session


def open(
    path: str | os.PathLike[str],
    timezone: str | None = None,
    schedule: bool = True,
    sync: bool = True,
    clock: Clock | None = None,
    read_only: bool = False,
    summarizer: memstore.Summarizer | None = None,
    embedder: memstore.Embedder | None = None,
    tokenizer: Callable[[str], int] | None = None,
    redact: bool = False,
    *,
    author: str = "api",
    segments: str | None = None,
) -> Store:
    """Open the store in the folder `path`, creating it unless `read_only`.

    `timezone` is fixed when the store is made. `schedule` compacts in the background. With `sync=False`,
    writes survive the death of the process but not a power loss. `clock` returns an aware datetime.
    `tokenizer` counts a text's tokens. `redact` masks secrets. `author` is recorded with pins and notes.

    A postgresql:// URL as `path` opens a store that machines share. A new one needs `segments`, an s3:// URL.
    """
    if summarizer is not None and (
        not hasattr(summarizer, "summarize")
        or check_name(getattr(summarizer, "name", None), "a summarizer's name") == EXTRACTIVE
    ):
        raise InvalidInput("a summarizer needs a summarize method and a name of its own")
    for name, function in (("clock", clock), ("tokenizer", tokenizer)):
        if function is not None and not callable(function):
            raise InvalidInput(f"the {name} must be a function, not {function!r:.40}")
    if embedder is not None:
        from memstore.search.embedders import check_embedder

        check_embedder(embedder)
    services = Services(
        path,
        timezone,
        sync=sync,
        clock=clock or system_clock,
        read_only=read_only,
        summarizer=summarizer,
        embedder=embedder,
        tokenizer=tokenizer,
        redact=redact,
        author=author,
        segments=segments,
    )
    if schedule and not read_only:
        services.upkeep.schedule()
    return Store(services)


class Store:
    """An open store, from `memstore.open`. Threads can share it, and processes can each open their own."""

    def __init__(self, services: Services) -> None:
        self._services, self._log, self._recorder = services, services.log, services.recorder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self._services.location!r})"

    @property
    def path(self) -> Path:
        """The store's folder. For a shared store, this machine's folder of settings, indexes and cached segments."""
        return self._services.layout.root

    @property
    def timezone(self) -> ZoneInfo:
        """The zone in which the store's days and hours begin, and in which it reads a time that names none."""
        return self._log.zone

    def close(self) -> None:
        """Stop the background work. What is left of it is done after the next `open`."""
        self._services.close()

    def session(self, name: str, group: str | None = None, meta: dict[str, Any] | None = None) -> Session:
        """A handle on a session. Its first write fixes its group, and a handle that names another is refused."""
        return Session(self._services, Target.checked(name, group, meta))

    def sessions(self, group: str | None = None) -> list[SessionInfo]:
        """The store's sessions, or one group's."""
        with self._log.read() as reader:
            rows = reader.sessions(check_group_name(group))
            return [row.info(self._services.titles.of(reader, row)) for row in rows]

    def get(self, ref: str) -> Record:
        """The event, summary, pin or note with this ref, or raise `NotFound`."""
        with self._log.read() as reader:
            return reader.get(ref)

    def expand(self, ref: str) -> list[Record]:
        """A summary's sources, one tier down, or the events in a range such as e12-e40. Other records have none."""
        with self._log.read() as reader:
            return reader.under(ref)

    def read(self, ref: str, offset: int = 0, max_tokens: int = 2000, grep: str | None = None) -> memstore.Page:
        """A page of a record's text from the character `offset`, or of its lines that hold the text `grep`."""
        from memstore.search.paging import read_page

        return read_page(self.get(ref), offset, max_tokens, grep, self._services.count)

    def search(
        self,
        query: str,
        session: str | None = None,
        group: str | None = None,
        since: datetime | str | float | None = None,
        until: datetime | str | float | None = None,
        limit: int = 10,
    ) -> list[memstore.Hit]:
        """The events, notes, artifacts and summaries that best match. The query is plain text, never syntax."""
        from memstore.search.hits import search

        return search(self._services.search, query, session, group, since, until, limit, self._services.is_confined)

    def context(
        self,
        budget: int,
        query: str | None = None,
        group: str | None = None,
        since: datetime | str | float | None = None,
        until: datetime | str | float | None = None,
        format: Format = "text",
        *,
        all_groups: bool = False,
    ) -> memstore.Context:
        """A context across the sessions of a group or the store. A time named in `query` chooses the window.

        A store with several groups needs `group`, or `all_groups=True` to mix them.
        """
        from memstore.context.recall.store_context import store_context

        services = self._services
        return store_context(
            services.assembler, services.search, budget, query, group, since, until, format, all_groups
        )

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        timeout: float = 30,
        memory_mb: int = 1024,
    ) -> memstore.Table:
        """Run one reading statement on one snapshot of the views, or raise `LimitExceeded`."""
        return self._services.sql.query(query, params, timeout, memory_mb)

    def pin(self, text: str, kind: PinKind = "constraint", reason: str | None = None, key: str | None = None) -> str:
        """Keep `text` verbatim in the contexts of every session."""
        return notes.record(self._recorder, None, "pin", kind, text, reason, key)

    def unpin(self, ref: str) -> None:
        """Take a pin out of later contexts. It stays in the log."""
        notes.unpin(self._recorder, ref)

    def accept(self, ref: str) -> str:
        """Turn a proposal into a pin, and return the pin's ref."""
        return notes.accept(self._recorder, ref)

    def reject(self, ref: str) -> None:
        """Close a proposal without pinning it."""
        notes.reject(self._recorder, ref)

    def resolve(self, ref: str, outcome: str | None = None, reason: str | None = None) -> str:
        """Close a note, and return the new record's ref.

        A hypothesis with the outcome "refuted" becomes a dead end, and one with "confirmed" a finding.
        """
        return notes.resolve(self._recorder, ref, outcome, reason)

    def compact(self, force: bool = False) -> memstore.Compaction:
        """Do what is due. `force` also closes open chunks and periods, and seals and indexes everything."""
        return self._services.upkeep.compact(force)

    def import_file(
        self,
        path: str | os.PathLike[str],
        session: str | None = None,
        group: str | None = None,
        *,
        progress: Callable[[int, int], None] | None = None,
    ) -> memstore.ImportReport:
        """Log a transcript, or those in a folder. A bad file adds nothing. Importing again adds only what is new."""
        from memstore.importers.load import import_file

        return import_file(self._recorder, check_path(path, "the path"), session, group, progress)

    def forget(
        self,
        refs: Iterable[str] | None = None,
        session: str | None = None,
        group: str | None = None,
        before: date | str | float | None = None,
        dry_run: bool = False,
    ) -> memstore.Forgotten:
        """Remove records, and all that was made from them, from every file of the store. This cannot be undone.

        A session or group goes with its pins, notes and name. `before` keeps pins, decisions and what is later.
        """
        from memstore.maintenance.forget import forget
        from memstore.maintenance.selection import Selector

        selector = Selector.checked(refs, session, group, before, self.timezone)
        return forget(self._recorder, selector, dry_run, self._services.search.purge)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy one snapshot into a new or empty folder, which then opens as a store. Writers need not stop."""
        from memstore.maintenance.copies import backup

        backup(self._log, self._services.layout, check_path(path, "the backup's path"))

    def verify(self) -> list[str]:
        """The problems found in the store; empty when it is sound."""
        from memstore.maintenance.verify import verify

        return verify(self._log)

    def repair(self, *, everything: bool = False, discard_lost: bool = False) -> memstore.Repair:
        """Rebuild the search index, and the summaries and folds of damaged sessions, or with `everything` of all.

        `discard_lost` gives up the records that are damaged or lost, for good.
        """
        from memstore.maintenance.repair import reset

        done = reset(self._recorder, everything, discard_lost, self._services.search.discard)
        self._services.search.discard()  # only now, since a repair that is refused changes nothing
        self.compact()
        return done

    def export(self, path: str | os.PathLike[str], *, session: str | None = None, group: str | None = None) -> int:
        """Write one snapshot to a new JSON Lines file, which `import_file` reads. Return the number of records."""
        from memstore.maintenance.export import export

        return export(self._log, check_path(path, "the file"), session, group)

    def status(self) -> dict[str, Any]:
        """What the store holds, and how compaction and search are going, as `memstore status --json` prints it."""
        from memstore.maintenance.status import status

        return status(self._log, self.path) | {"search": self._services.search.status()}
