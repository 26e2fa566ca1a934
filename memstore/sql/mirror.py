"""The views, and one in-memory DuckDB that follows the log under them. It takes no lock on the store."""

import glob
import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import duckdb

from memstore.errors import LimitExceeded
from memstore.model.times import MINUTE
from memstore.storage import parquet
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.segments import Segment
from memstore.storage.tables import EVENTS, MEASURES, NOTES, SEALED_TABLES, SESSIONS, SUMMARIES, Table
from memstore.titles import Titles

VIEWS = Path(__file__).with_name("views.sql").read_text(encoding="utf-8")
TABLES = (*SEALED_TABLES, NOTES, SESSIONS)
TOKEN_COUNTS = "token counts"  # among the names that a query reads, if it may use the tokens of events

_BODIES = dict(re.findall(r"create view (\w+) as(.*?);", VIEWS, re.DOTALL))
_TYPES = {
    "int": "bigint",
    "time": "timestamptz",
    "bool": "boolean",
    "text": "varchar",
    "json": "varchar",
    "ints": "bigint[]",
    "texts": "varchar[]",
    "calls": "struct(id varchar, tool varchar, arguments varchar)[]",
    "results": "struct(id varchar, is_error boolean)[]",
}

_PAGE = 2000
_QUARTER = 15 * MINUTE  # as in views.sql
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


def tables_under(names: Iterable[str]) -> set[Table]:
    found = set[Table]()
    for name in names:
        found |= {table for table in TABLES if name in (f"log_{table.name}", f"hot_{table.name}")}
        found |= tables_under(re.findall(r"(?:from|join) (\w+)", _BODIES.get(name, "")))
    return found


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def create_hot(table: Table) -> str:
    columns = ", ".join(f'"{column.name}" {_TYPES[column.kind]}' for column in table.columns + table.derived)
    return f"create or replace table hot_{table.name} ({columns});"


def as_pattern(path: Path) -> str:
    """DuckDB reads every path as a glob."""
    return literal(glob.escape(path.as_posix()))


def create_log(table: Table, paths: Sequence[Path]) -> str:
    """The view of a table's hot rows and these segments. A folder named key=value must not become a column."""
    files = ", ".join(map(as_pattern, paths))
    sealed = f"select * from read_parquet([{files}], hive_partitioning = false) union all " if paths else ""
    return f"create or replace view log_{table.name} as {sealed}select * from hot_{table.name};"


class Mirror:
    def __init__(self, log: Log, settings: Path, titles: Titles) -> None:
        self._log, self._settings, self._titles = log, settings, titles
        self._rates_basis: object = None  # the state of the log and the settings that `model_rates` was filled for
        self._loaded: dict[Table, tuple[int, int]] = {}  # the manifest's version, and the position
        self._counts_tokens = False  # of the events that no compaction has counted, which is most of loading them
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

    def follow(self, names: Collection[str]) -> None:
        """Bring the tables under these views to one snapshot of the log, reading only what is new."""
        if TOKEN_COUNTS in names and not self._counts_tokens:
            self._counts_tokens = True
            self._loaded.pop(EVENTS, None)
        with self._log.read() as reader:
            manifest, position = reader.manifest_version(), reader.last_position()
            for table in tables_under(names):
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
            if "session_titles" in names:  # only if needed, since each is read from the session's first events
                self.connection.execute(_refill("session_titles", _title_rows(reader, self._titles)))
        if "model_calls" in names:
            self._load_rates()

    def _load_rates(self) -> None:
        from memstore.prices import Prices  # its library takes a tenth of a second to load

        prices, measures = Prices(self._settings), self.connection.sql("select count(*) from hot_measures").fetchall()
        if self._rates_basis != (basis := (self._loaded[MEASURES][0], measures, prices.own)):
            used = self.connection.sql("select distinct model, quarter from billed_calls where model is not null")
            rows = [
                (model, quarter, *rates)
                for model, quarter in used.fetchall()
                for rates in prices.rates(model, quarter * _QUARTER)
            ]
            self.connection.execute(_refill("model_rates", rows))
            self._rates_basis = basis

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
            self._insert_records(table, reader.records(table, late))

    def _load(self, reader: Reader, table: Table, after: int) -> None:
        if table is SESSIONS:
            self._insert(table, parquet.rows_to_arrow(table, reader.hot_rows(table)))
            return
        while records := reader.hot_records(table, after, _PAGE):
            self._insert_records(table, records)
            after = records[-1].position

    def _insert_records(self, table: Table, records: list[Any]) -> None:
        if table is EVENTS and not self._counts_tokens:
            records = [event.counted(lambda text: 0) for event in records]
        self._insert(table, parquet.to_arrow(table, records))

    def _insert(self, table: Table, rows: object) -> None:
        self.connection.from_arrow(rows).insert_into(f"hot_{table.name}")


def standalone_script(log: Log, settings: Path, titles: Titles) -> str:
    """Statements that define the views in plain DuckDB, over the records that are sealed now."""
    lines = ["-- Events and summaries that are not sealed yet are left out: run `memstore compact --force` first."]
    lines.append(f"set TimeZone = {literal(log.zone.key)};")
    with log.read() as reader:
        for table in TABLES:
            if log.segments.remote(segments := reader.segments(table)) is not None:
                raise LimitExceeded("the segments do not fit this machine's cache; raise MEMSTORE_CACHE_MB")
            paths = [log.segments.files.path(segment.name) for segment in segments]
            lines += [create_hot(table), create_log(table, paths)]
            if table not in (EVENTS, SUMMARIES) and (rows := reader.hot_rows(table)):
                readers = {"time": "make_timestamptz(({})::bigint)", "texts": "({})::json"}
                cells = (readers.get(c.kind, "{}").format(f"value ->> {at}") for at, c in enumerate(table.columns))
                source = f"json_each({literal(json.dumps(rows))})"
                lines.append(f"insert into hot_{table.name} select {', '.join(cells)} from {source};")
        named = _title_rows(reader, titles)
    mirror = Mirror(log, settings, titles)
    mirror.follow({"model_calls"})
    rates = mirror.connection.sql("from model_rates").fetchall()
    return "\n".join([*lines, "", VIEWS, _refill("model_rates", rates), _refill("session_titles", named)])


def _title_rows(reader: Reader, titles: Titles) -> list[tuple[str, str | None]]:
    return [(row.name, titles.of(reader, row)) for row in reader.sessions()]


def _refill(table: str, rows: Sequence[Sequence[object]]) -> str:
    """The statements that replace a table's rows."""
    if not rows:
        return f"delete from {table};"
    cells = ", ".join(f"value ->> {at}" for at in range(len(rows[0])))
    return f"delete from {table}; insert into {table} select {cells} from json_each({literal(json.dumps(rows))});"
