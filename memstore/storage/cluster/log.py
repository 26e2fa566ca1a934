"""The log on PostgreSQL and S3. Unlike SQLite, PostgreSQL lets sessions commit out of the order of their positions."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from memstore.model.times import Clock
from memstore.storage import disk
from memstore.storage.cluster.bucket import BucketFiles
from memstore.storage.cluster.dialect import Statements
from memstore.storage.cluster.postgres import PostgresDatabase
from memstore.storage.entries import Segment
from memstore.storage.layout import Layout
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.rows import Row, event_checksum
from memstore.storage.segments import Segments
from memstore.storage.tables import SEALED_TABLES
from memstore.storage.writer import NewEvent, Writer, fingerprint

if TYPE_CHECKING:
    from memstore.storage.parquet import SegmentFile

_WATERMARK = """
    select greatest(
      (select value from counters where name = 'position'),
      (select greatest(last_event, tiers, forked_at) from sessions where name = ?1),
      (select max(position) from fold_index where session = ?1),
      (select max(position) from notes where scope = 'store'),
      (select max(position) from notes where scope = 'session:' || ?1),
      (select max(position) from notes where scope = 'group:' || ?2))"""


class UnorderedReader(Reader):
    """For a log whose positions come from a sequence, whether it is read in PostgreSQL or from a temporary copy."""

    def last_position(self) -> int:
        return int(self._value("select case when is_called then last_value else 0 end from positions"))

    def watermark(self, session: str, group: str | None) -> int:
        return int(self._value(_WATERMARK, session, group))

    def version(self) -> object:
        return self.last_position(), self.sum_of_heads()


class ClusterReader(UnorderedReader):
    _transaction: Statements

    def _stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        return self._transaction.stream(sql, parameters)

    def version(self) -> object:
        return self._value("select pg_current_snapshot()::text")

    def key_positions(self, hashes: Sequence[bytes]) -> dict[bytes, int]:
        return dict(self._rows("select hash, position from keys where hash = any(?)", list(hashes))) if hashes else {}


class ClusterWriter(ClusterReader, Writer):
    is_shared = False

    def _take_positions(self, count: int, last: int | None = None) -> Sequence[int]:
        return sorted(at for (at,) in self._rows("select nextval('positions') from generate_series(1, ?)", count))

    def open_session(self, name: str, group: str | None, meta: str | None) -> str | None:
        if group is not None:  # a new session's group was not known when it was locked
            self._run("select lock_group(?, ? = 1)", group, self.is_shared)
        return super().open_session(name, group, meta)

    def _delete_at(self, table_name: str, positions: Collection[int]) -> None:
        if positions:
            self._run(f"delete from {table_name} where position = any(?)", list(positions))

    def _fill(self, table_name: str, rows: Iterator[Row]) -> None:
        self._transaction.copy(table_name, rows)

    def _resume_after(self, position: int) -> None:
        super()._resume_after(position)
        self._run("select setval('positions', greatest(?1, 1), ?1 > 0)", position)


class CachedSegments(Segments):
    files: BucketFiles
    full_bytes = 16 * 2**20  # S3 charges, and makes a query wait, for each object

    def _checked(self, segment: Segment, recheck: bool) -> "SegmentFile":
        from memstore.storage.cluster.cached import CachedFile

        return CachedFile.checked(segment, self.files, recheck)

    def remote(self, segments: Sequence[Segment]) -> Any:
        from memstore.storage.cluster.cached import remote_dataset

        # One query may read every table, and none of its files may be evicted for another.
        fits = sum(segment.raw_bytes for segment in segments) <= self.files.cache_bytes / len(SEALED_TABLES)
        return None if fits else remote_dataset(self.files, segments)


class ClusterLog(Log):
    commits_in_order = False
    database: PostgresDatabase
    _reader, _reader_of_copy, _writer = ClusterReader, UnorderedReader, ClusterWriter

    def __init__(
        self, database: PostgresDatabase, files: BucketFiles, layout: Layout, clock: Clock, read_only: bool
    ) -> None:
        self.files, self._layout = files, layout
        super().__init__(database, CachedSegments(files), clock, read_only)
        self.url = database.address.shown

    @contextmanager
    def write(self, session: str | None = None, shared: bool = False, is_durable: bool = True) -> Iterator[Writer]:
        with self.database.write(session, is_durable, shared) as statements:
            writer = ClusterWriter(statements, self.segments)
            writer.is_shared = shared
            yield writer

    def append(
        self, session: str, group: str | None, meta: str | None, events: Sequence[NewEvent], now: int
    ) -> tuple[list[int], int]:
        if len(events) == 1:
            key, *columns = event = events[0]
            hashed = None if key is None else fingerprint(session, key)
            query = "select append_event(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            partial = event_checksum(0, session, event.ts, 0, event.message, event.meta, event.error_flag, event.origin)
            if position := self.database.call(query, session, group, meta, now, hashed, *columns, partial):
                return [abs(position)], int(position > 0)
        return super().append(session, group, meta, events, now)

    def whereabouts(self) -> dict[str, Any]:
        return {"database": self.url, "database_bytes": self.database.size(), "segments": self.files.address.shown}

    def erase_copies(self, purge: Callable[[], None]) -> None:
        seen = self._layout.forgets_seen
        with self.read() as reader, disk.disk_errors():
            forgets = str(reader.generation()).encode()
            if forgets == (seen.read_bytes() if seen.exists() else b"0"):
                return
        self.evict_replaced()
        purge()
        with disk.disk_errors():
            disk.publish(seen, forgets)

    def evict_replaced(self) -> None:
        with self.read() as reader:
            live = {name for name, retired in reader.segment_names().items() if retired is None}
        self.files.evict_all_but(live)
