"""What the log needs from a database. The SQL that runs through it is in `queries/`."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from memstore.errors import Unavailable

T = TypeVar("T")


class Overtaken(Unavailable):
    """A write was rolled back to make way for one from a signal handler."""


class Rows(Protocol):
    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> object: ...


class Database(Protocol):
    def read(self) -> AbstractContextManager[Transaction]:
        """One snapshot, which blocks no writer."""

    def write(self, session: str | None, is_durable: bool = True) -> AbstractContextManager[Transaction]:
        """An atomic transaction that excludes other writers of `session`, or all of them for None.

        Unless it `is_durable`, it survives a power loss only once a later one has committed.
        """

    def transact(self, session: str, work: Callable[[Transaction], T]) -> T:
        """`write` around a function, which is faster."""

    def abandon(self) -> None:
        """Roll back the write that this thread was in when a signal or an exception interrupted it, if any."""

    def check_in_place(self) -> None:
        """Raise if the store's folder is no longer the one that was opened. Call it before writing a file there."""

    def format_version(self, snapshot: Transaction) -> int: ...

    def upgrade(self) -> None:
        """Migrate the store in one transaction, unless another process has."""

    def copy_to(self, snapshot: Transaction, copy: sqlite3.Connection) -> None:
        """Fill an empty SQLite database with the snapshot's rows, whatever their format."""

    def lease(self, wait: bool) -> AbstractContextManager[bool]:
        """The sole right to seal, merge and delete, if it can be had. It ends when its holder dies."""

    def flush(self) -> None:
        """Make every commit so far survive a power loss, whoever made it and whatever their `sync`."""

    def check(self) -> list[str]:
        """Damage to the database's own structure."""

    def hot_bytes(self) -> int:
        """The size of the data in the database."""

    def reclaim(self, thorough: bool = False) -> None:
        """Give back the space of deleted rows.

        If `thorough`, leave no trace of them, and wait for the readers whose snapshots still hold them.
        """

    def close(self) -> None: ...
