"""Lending connections to threads, through forks, interrupts and signal handlers.

No thread ever holds a mutex here while it works, because a signal handler can run between any two lines, and could
neither take that mutex nor wait for it. A write that the handler needs out of the way is rolled back instead.
"""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from memstore.background import on_fork
from memstore.errors import Corrupt, InvalidInput, MemstoreError, Unavailable
from memstore.storage import disk
from memstore.storage.database import Overtaken
from memstore.storage.folder.connection import Connection, identity
from memstore.storage.folder.locks import Anchor
from memstore.storage.layout import Layout

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.01


class _Loan:
    connection: Connection | None = None
    was_overtaken = False

    def __init__(self, pool: "Pool", to_write: bool, atomic: bool, sync: bool) -> None:
        self.pool, self.thread = pool, threading.get_ident()
        self.to_write, self.atomic, self.sync = to_write, atomic, sync

    @property
    def is_live(self) -> bool:
        return not ((connection := self.connection) and connection.is_closed)


# Shared by a process's handles on one store, since a signal handler may use another than the one that it interrupted.
_LOANS = weakref.WeakKeyDictionary[Anchor, set[_Loan]]()


class Pool:
    def __init__(self, layout: Layout, sync: bool, read_only: bool, busy_seconds: float) -> None:
        self._layout, self._sync, self._read_only, self._busy_seconds = layout, sync, read_only, busy_seconds
        self._path = str(layout.database)
        with disk.disk_errors():
            self._anchor = Anchor.of(identity(self._path))
        self._idle: list[Connection] = []
        self._loans = _LOANS.setdefault(self._anchor, set())
        self._forking: set[int] = set()  # threads
        # Released to wake one waiting thread. With several, `SimpleQueue.get` can outstay its timeout for good.
        self._write_ended = threading.Lock()
        self._is_closed = self._is_overwritten = False
        weakref.finalize(self, _close_all, self._idle)
        on_fork(self, Pool._before_fork, Pool._after_fork, Pool._in_child)

    @contextmanager
    def lend(
        self, to_write: bool = False, atomic: bool = True, sync: bool | None = None
    ) -> Iterator[sqlite3.Connection]:
        """With `to_write`, no other connection of any process commits or checkpoints meanwhile.

        If `atomic`, all is one transaction, which commits unless there is an exception. `sync` overrides the pool's.
        """
        loan = _Loan(self, to_write, atomic, self._sync if sync is None else sync)
        try:
            sql = self._begin(loan)
            yield sql
            self._commit(loan, sql)
            self._end(loan)
        except BaseException as error:
            self._fail(loan, error)
            raise

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """`lend` for one write, without the cost of a generator."""
        loan = _Loan(self, True, True, self._sync)
        try:
            sql = self._begin(loan)
            result = work(sql)
            self._commit(loan, sql)
            self._end(loan)
        except BaseException as error:
            self._fail(loan, error)
            raise
        return result

    def check_in_place(self) -> None:
        try:
            is_there = identity(self._path) == self._anchor.identity
        except OSError as error:
            raise disk.unavailable(error) from error
        if not is_there:
            raise Unavailable(f"the store {self._layout.root} was moved, replaced or deleted while open; open it again")
        self._check_not_overwritten()

    def _check_not_overwritten(self) -> None:
        if self._is_overwritten or ((stamp := self._anchor.stamp) and not stamp.is_intact()):
            self._is_overwritten = True
            raise Unavailable(f"another database was copied over {self._path} while open; close it and open it again")

    def _fail(self, loan: _Loan, error: BaseException) -> None:
        """End the loan, again if an interrupt cut that short, and raise what one of SQLite's errors means."""
        self._end(loan)
        if loan.was_overtaken and isinstance(error, sqlite3.DatabaseError):
            self._check_open()
            raise Overtaken("a signal handler's write interrupted this one, which wrote nothing") from None
        if isinstance(error, Exception):
            self._check_not_overwritten()  # which can cause an error of any kind
        if isinstance(error, sqlite3.DatabaseError):
            raise explain(error, self._layout) from error

    def abandon(self, reads_too: bool = False) -> list[Connection]:
        """Roll back what this thread was doing when it was interrupted, and return those connections."""
        thread, abandoned = threading.get_ident(), []
        for loan in self._loans.copy():
            is_in_the_way = loan.to_write or (reads_too and loan.pool is self)
            if loan.thread == thread and is_in_the_way and (connection := loan.connection):
                loan.was_overtaken = True
                connection.abandon()
                self._loans.discard(loan)
                abandoned.append(connection)
        return abandoned

    def close(self) -> None:
        self._is_closed = True
        self._disconnect()

    def _begin(self, loan: _Loan) -> sqlite3.Connection:
        if loan.to_write and self._loans:
            self.abandon()
        self._loans.add(loan)
        if self._forking:
            self._wait_for_forks(loan)
        self._check_open()
        try:
            loan.connection = connection = self._idle.pop()
        except IndexError:
            self.check_in_place()
            connection = Connection(self._layout, self._anchor, self._read_only)
            try:
                connection.open(self._sync, self._busy_seconds, loan.to_write)
            except BaseException:
                connection.close()
                raise
            loan.connection = connection
        sql = connection.sql
        if not loan.to_write:
            if not connection.read_lock.take():
                self._wait_for(connection.read_lock.take)
            self.check_in_place()
            sql.execute("begin")
            return sql
        if not self._take_turn(connection):
            self._wait_for(lambda: self._take_turn(connection))
        if connection.syncs != loan.sync:
            connection.set_syncs(loan.sync)
        stamp = self._anchor.stamp
        is_unstamped = stamp and not stamp.is_applied
        if is_unstamped or not loan.atomic:  # any other write is checked as it commits
            self._check_not_overwritten()
        if loan.atomic:
            sql.execute("begin immediate")
        if stamp and is_unstamped:
            stamp.apply(sql)
        return sql

    def _commit(self, loan: _Loan, sql: sqlite3.Connection) -> None:
        self._check_not_overwritten()
        if loan.to_write:
            if loan.atomic:
                sql.execute("commit")
            if (stamp := self._anchor.stamp) and not loan.was_overtaken:
                stamp.settle()
                self._check_not_overwritten()  # by a copy that began during the commit

    def _take_turn(self, connection: Connection) -> bool:
        """False if another has the write lock."""
        try:
            if not (lost := connection.lost_file()):
                return connection.write_lock.take()
        except OSError as error:
            self.check_in_place()
            raise disk.unavailable(error) from error
        self.check_in_place()
        if connection.is_closed:  # by a signal handler, in which case the first statement fails
            return True
        raise Unavailable(f"{lost} was replaced or deleted while the store was open; close it and open it again")

    def _wait_for(self, take: Callable[[], bool]) -> None:
        pause, deadline = _FIRST_PAUSE, time.monotonic() + self._busy_seconds
        while not take():
            if time.monotonic() > deadline:
                raise Unavailable(f"cannot use {self._path}: database is locked")
            self._write_ended.acquire(timeout=pause)  # only another thread can end the wait early
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._check_open()

    def _end(self, loan: _Loan) -> None:
        if connection := loan.connection:
            connection.end_transaction(loan.to_write)
            if loan.to_write and self._write_ended.locked():
                with suppress(RuntimeError):  # another thread has just released it
                    self._write_ended.release()
            loan.connection = None
            if connection.is_closed or connection.is_makeshift or self._is_closed:
                connection.close()
            else:
                self._idle.append(connection)
        self._loans.discard(loan)

    def _check_open(self) -> None:
        if self._is_closed:
            raise InvalidInput("the store is closed")

    def _disconnect(self) -> None:
        self.abandon(reads_too=True)
        thread = threading.get_ident()
        while any(loan.pool is self and loan.thread != thread and loan.is_live for loan in self._loans.copy()):
            time.sleep(_FIRST_PAUSE)
        _close_all(self._idle)

    def _wait_for_forks(self, loan: _Loan) -> None:
        if loan.thread in self._forking:
            raise Unavailable("the store cannot be used in the middle of a fork")
        # The fork waits for a thread that has another connection, so that one must go on.
        while self._forking and not any(one.thread == loan.thread and one is not loan for one in self._loans.copy()):
            self._loans.discard(loan)
            while self._forking:
                time.sleep(_FIRST_PAUSE)
            self._loans.add(loan)

    def _before_fork(self) -> None:
        """SQLite's locks do not pass to a child, ours would be shared with it, and either can lose writes."""
        self._forking.add(threading.get_ident())
        _close_all(self.abandon(reads_too=True))
        self._disconnect()

    def _after_fork(self) -> None:
        self._forking.discard(threading.get_ident())

    def _in_child(self) -> None:
        self._forking.clear()
        self._loans.clear()
        self._write_ended = threading.Lock()


def _close_all(idle: list[Connection]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()


def explain(error: sqlite3.Error, layout: Layout) -> MemstoreError:
    code = getattr(error, "sqlite_errorcode", 0)
    if code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Corrupt(f"{layout.database} is damaged or is not a store: {error}")
    if str(error).startswith("Could not decode to UTF-8"):  # from Python's driver, which gives it no code
        return Corrupt(f"{layout.database} is damaged: a value is not UTF-8; run `memstore verify`")
    hint = "; the disk may be full" if code & 0xFF == sqlite3.SQLITE_IOERR else ""
    return Unavailable(f"cannot use {layout.database}: {error}{hint}")
