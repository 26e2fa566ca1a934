"""Running a query within its limits."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from memstore.background import on_fork
from memstore.errors import InvalidInput, LimitExceeded, Unavailable
from memstore.model.checks import check_count, check_text
from memstore.model.text import one_line
from memstore.sql.guard import tables_read_by
from memstore.sql.mirror import Mirror
from memstore.storage.log import Log
from memstore.titles import Titles

Params = Sequence[Any] | Mapping[str, Any] | None

_BATCH_ROWS = 2048
_LONGEST_SECONDS = 10**6


class Cancel:
    """Lets another thread end one query."""

    def __init__(self) -> None:
        self._lock, self._is_asked = threading.Lock(), False
        self._connection: duckdb.DuckDBPyConnection | None = None

    def __call__(self) -> bool:
        """Whether the query is still running."""
        with self._lock:
            self._is_asked = True
            if self._connection:
                self._connection.interrupt()
            return self._connection is not None

    @contextmanager
    def watching(self, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
        with self._lock:
            if self._is_asked:
                raise TimeoutError
            self._connection = connection
        try:
            yield
        finally:
            with self._lock:
                self._connection = None


class SqlEngine:
    """Each running query has a mirror to itself, so it sees one snapshot and holds up no other."""

    def __init__(self, log: Log, settings: Path, titles: Titles) -> None:
        self._log, self._settings, self._titles = log, settings, titles
        self._idle: list[Mirror] = []
        # DuckDB's threads do not pass to a child process, which would wait for them for ever.
        on_fork(self, before=SqlEngine.close)

    def query(
        self,
        query: str,
        params: Params,
        timeout: float,
        memory_mb: int,
        max_rows: int | None = None,
        cancel: Cancel | None = None,
    ) -> Any:
        check_text(query, "the query", 1_000_000)
        check_count(memory_mb, "memory_mb")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InvalidInput(f"the timeout must be a positive number of seconds, not {timeout!r:.40}")
        if not isinstance(params, list | tuple | dict | None):
            raise InvalidInput(f"params must be a list or a dict, not {params!r:.40}")
        try:
            mirror = self._idle.pop()
        except IndexError:
            mirror = Mirror(self._log, self._settings, self._titles)
        generation = self._generation()
        try:
            _prepare(mirror, query, memory_mb)
            with (cancel or Cancel()).watching(mirror.connection):
                return _run(mirror, query, params, min(timeout, _LONGEST_SECONDS), memory_mb, max_rows or math.inf)
        except (duckdb.Error, OSError, pa.ArrowException, MemoryError) as error:
            if self._generation() != generation:  # its segments may have been deleted under it
                return self.query(query, params, timeout, memory_mb, max_rows, cancel)
            raise _explain(error, timeout, memory_mb) from None
        finally:
            if not self._idle:
                self._idle.append(mirror)

    def _generation(self) -> int:
        with self._log.read() as reader:
            return reader.generation()

    def close(self) -> None:
        self._idle.clear()


def _prepare(mirror: Mirror, query: str, memory_mb: int) -> None:
    mirror.connection.execute(f"set max_execution_time = 0; set memory_limit = '{memory_mb}MiB'")
    mirror.follow(tables_read_by(mirror.connection, query))


def _run(mirror: Mirror, query: str, params: Params, timeout: float, memory_mb: int, max_rows: float) -> Any:
    connection = mirror.connection
    connection.execute(f"set max_execution_time = {math.ceil(timeout * 1000)}")
    deadline = time.monotonic() + timeout
    # DuckDB's limits do not cover the result, so it is read in pieces.
    reader: Any = connection.sql(query, params=params).to_arrow_reader(_BATCH_ROWS)
    batches, size, rows = [], 0, 0
    for batch in reader:
        batches.append(batch)
        size, rows = size + batch.nbytes, rows + batch.num_rows
        if size > memory_mb * 2**20:
            raise MemoryError
        if time.monotonic() > deadline:
            raise TimeoutError
        if rows >= max_rows:
            break
    table = pa.Table.from_batches(batches, reader.schema)
    return table.slice(0, max_rows) if rows > max_rows else table


def _explain(error: Exception, timeout: float, memory_mb: int) -> Exception:
    # Once rows are flowing, DuckDB's errors arrive through Arrow as text.
    text = str(error)
    if isinstance(error, TimeoutError | duckdb.InterruptException) or text.startswith("INTERRUPT Error"):
        return LimitExceeded(f"the query ran for more than {timeout:g} seconds; narrow it or raise its timeout")
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException) or text.startswith("Out of Memory Error"):
        return LimitExceeded(f"the query needs more than {memory_mb:,} MB; narrow it or raise its memory limit")
    if isinstance(error, duckdb.PermissionException):
        return InvalidInput("SQL reads only the store's views, and no other file")
    if isinstance(error, duckdb.IOException) or "IOError: " in text:  # the second is Arrow's, from S3
        return Unavailable(f"cannot read a segment: {one_line(text, 300)}")
    return InvalidInput(one_line(text.partition("\nLINE ")[0], 400))
