import ast
import re
from pathlib import Path

import pytest

import memstore
from memstore.storage.tables import sqlite_schema

PACKAGE = Path(memstore.__file__).parent
# These query DuckDB's views, some of which have the names of the log's tables.
ON_VIEWS = {
    "reports/control.py",
    "reports/replay.py",
    "server/chart.py",
    "server/bodies.py",
    "server/timeline.py",
    "server/routes/queries.py",
    "cli/demo.py",
}

TABLES = "|".join(re.findall(r"^create table (\w+)", sqlite_schema(), re.MULTILINE))
STATEMENT = re.compile(
    rf"\b(select\b.*\b(from|join)|insert into|delete from) ({TABLES})\b|\bupdate ({TABLES}) set\b", re.I | re.S
)
RAW_ACCESS = {"_rows", "_stream", "_column", "_value", "_run", "_run_each", "_counter", "_hot", "_transaction"}


def leaks(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and STATEMENT.search(node.value):
            yield node.lineno
        if isinstance(node, ast.Attribute) and node.attr in RAW_ACCESS and ast.unparse(node.value) != "self":
            yield node.lineno


def test_no_sql_for_the_log_stands_outside_storage():
    names = {path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py")} - ON_VIEWS
    outside = [name for name in sorted(names) if not name.startswith("storage/")]
    assert [f"{name}:{line}" for name in outside for line in leaks((PACKAGE / name).read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize(
    "source", ["q = f'SELECT 1 FROM notes WHERE {x}'", "q = 'update keys set position = 1'", "self._reader._rows(q)"]
)
def test_a_leak_is_noticed(source):
    assert list(leaks(source)) == [1]
