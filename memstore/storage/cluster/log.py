"""The log on PostgreSQL and S3, and opening it by its URL.

Unlike SQLite, PostgreSQL lets sessions commit out of the order of their positions.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from memstore.errors import InvalidInput, NotFound
from memstore.model.checks import check_path
from memstore.model.times import Clock
from memstore.storage import disk
from memstore.storage.cluster.address import BucketAddress, DatabaseAddress
from memstore.storage.cluster.bucket import BucketFiles
from memstore.storage.cluster.connections import Statements
from memstore.storage.cluster.postgres import PostgresDatabase
from memstore.storage.layout import Layout
from memstore.storage.log import Log
from memstore.storage.queries.sessions import Reach
from memstore.storage.reader import Reader
from memstore.storage.rows import Row, event_checksum
from memstore.storage.segments import Segment, Segments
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
_LOCAL_FOLDERS = "~/.local/state/memstore"
_CACHE_MB = "4096"


class UnorderedReader(Reader):
    """For a log whose positions come from a sequence, whether it is read in PostgreSQL or from a temporary copy."""

    def last_position(self) -> int:
        return int(self._value("select case when is_called then last_value else 0 end from positions"))

    def watermark(self, session: str, group: str | None) -> int:
        return int(self._value(_WATERMARK, session, group))

    def reach(self, session: str, group: str | None) -> Reach:
        row, generation, _, _ = super().reach(session, group)
        watermark = self.watermark(session, row.group_name if row else group)
        return Reach(row, generation, watermark, watermark)  # notes too commit out of order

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
    def _write(self, session: str | None, shared: bool, is_durable: bool) -> Iterator[Writer]:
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
            query = "select append_event(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            partial = event_checksum(0, session, event.ts, 0, event.message, event.meta, event.error_flag, event.origin)
            listed = json.dumps(waiting) if (waiting := self.waiting_deliveries()) else None
            if position := self.database.call(query, session, group, meta, now, hashed, *columns, partial, listed):
                self._settle(waiting if position > 0 else [])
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


def open_cluster(
    url: str,
    segments: str | None,
    new_settings: Callable[[], dict[str, str]],
    sync: bool,
    read_only: bool,
    clock: Clock,
) -> tuple[Layout, ClusterLog]:
    """The store, and this machine's folder for it. Only a new store needs `segments`, which it then remembers."""
    address = DatabaseAddress.checked(url)
    segments = segments or os.environ.get("MEMSTORE_SEGMENTS") or None
    given = None if segments is None else BucketAddress.checked(segments)
    database = PostgresDatabase(address, sync, read_only)
    try:
        if not database.exists():
            if read_only:
                raise NotFound(f"there is no store at {address.shown}")
            database.create(lambda: _reserved(given, new_settings()))
        with database.read() as statements:
            settings = dict(statements.execute("select name, value from settings").fetchall())
        bucket = BucketAddress.checked(settings["segments"])
        if given and given.path != bucket.path:
            raise InvalidInput(f"{address.shown} keeps its segments in {bucket.shown}, not in {given.shown}")
        # Machines may reach one bucket by different endpoints.
        layout, files = _local(given if given and given.options else bucket, settings["id"])
        return layout, ClusterLog(database, files, layout, clock, read_only)
    except BaseException:
        database.close()
        raise


def _reserved(bucket: BucketAddress | None, settings: dict[str, str]) -> dict[str, str]:
    if bucket is None:
        raise InvalidInput(
            "the database holds no store yet; to make one, give segments or MEMSTORE_SEGMENTS as s3://BUCKET/PREFIX"
        )
    _local(bucket, settings["id"])[1].reserve()
    return settings | {"segments": bucket.url}


def _local(bucket: BucketAddress, store_id: str) -> tuple[Layout, BucketFiles]:
    parent = check_path(os.environ.get("MEMSTORE_LOCAL") or _LOCAL_FOLDERS, "MEMSTORE_LOCAL")
    megabytes = os.environ.get("MEMSTORE_CACHE_MB") or _CACHE_MB
    if not megabytes.isdecimal() or not int(megabytes):
        raise InvalidInput(f"MEMSTORE_CACHE_MB must be a positive integer, not {megabytes!r:.40}")
    layout = Layout(parent / store_id)
    return layout, BucketFiles(bucket, store_id, layout.segments, int(megabytes) * 2**20)
