"""One in-memory DuckDB that follows the log. It takes no lock on the store."""

from collections.abc import Iterable

import duckdb

from memstore.sql.views import TABLES, VIEWS, as_pattern, create_hot, create_log, literal
from memstore.storage import parquet
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.segments import Segment
from memstore.storage.tables import SESSIONS, Table

_PAGE = 2000
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


class Mirror:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._loaded: dict[Table, tuple[int, int]] = {}  # the manifest's version, and the position
        self.connection = duckdb.connect(config=_SETTINGS)
        root = log.segments.files.root
        statements = (
            f"set TimeZone = {literal(log.zone.key)};",
            "set enable_progress_bar = false; set parquet_metadata_cache = true;",
            *(create_hot(table) + create_log(table, []) for table in TABLES),
            VIEWS,
            f"set allowed_directories = [{literal(root.as_posix())}, {as_pattern(root)}];",
            "set enable_external_access = false; set allowed_configs = ['max_execution_time', 'memory_limit'];",
            "set lock_configuration = true",
        )
        self.connection.execute("".join(statements))

    def follow(self, tables: Iterable[Table]) -> None:
        """Bring these tables to one snapshot of the log, reading only what is new."""
        with self._log.read() as reader:
            manifest, position = reader.manifest_version(), reader.last_position()
            for table in tables:
                segments = reader.segments(table)
                remote = self._log.segments.remote(segments)
                for segment in segments if remote is None else ():
                    self._log.segments.open(segment)  # DuckDB would not notice a flipped byte
                version, after = self._loaded.pop(table, (-1, 0))
                if version != manifest or table is SESSIONS:
                    self.connection.execute(create_hot(table) + self._create_log(table, segments, remote))
                    after = 0
                if after and not self._log.commits_in_order:
                    self._load_late(reader, table, after)
                self._load(reader, table, after)
                self._loaded[table] = manifest, position

    def _create_log(self, table: Table, segments: list[Segment], remote: object) -> str:
        if remote is None:
            return create_log(table, [self._log.segments.files.path(segment.name) for segment in segments])
        self.connection.register(f"sealed_{table.name}", remote)
        return f"create or replace view log_{table.name} as from sealed_{table.name} union all from hot_{table.name};"

    def _load_late(self, reader: Reader, table: Table, upto: int) -> None:
        """Rows that had their positions at the last load, but had not committed."""
        loaded = self.connection.sql(f"select position from hot_{table.name}").to_arrow_table().column(0)
        if len(loaded) != reader.hot_count(table, upto):
            late = sorted(set(reader.hot_positions(table, upto)).difference(loaded.to_pylist()))
            self._insert(table, parquet.to_arrow(table, reader.records(table, late)))

    def _load(self, reader: Reader, table: Table, after: int) -> None:
        if table is SESSIONS:
            self._insert(table, parquet.rows_to_arrow(table, reader.hot_rows(table)))
            return
        while records := reader.hot_records(table, after, _PAGE):
            self._insert(table, parquet.to_arrow(table, records))
            after = records[-1].position

    def _insert(self, table: Table, rows: object) -> None:
        self.connection.from_arrow(rows).insert_into(f"hot_{table.name}")
