"""The views, and the log's tables under them."""

import glob
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from memstore.storage.tables import NOTES, SEALED_TABLES, SESSIONS, Table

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
