"""Accepting only queries that read. DuckDB's own settings confine files, but allow writes inside the store."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from memstore.errors import InvalidInput

# Other table functions read files, run SQL from strings or change settings.
_TABLE_FUNCTIONS = frozenset(
    "range generate_series unnest repeat json_each json_tree duckdb_columns duckdb_views duckdb_functions".split()
)
_QUERY_NODES = frozenset({"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"})
_UNINTERRUPTIBLE = frozenset({"sleep_ms", "pg_sleep"})


def tables_read_by(connection: duckdb.DuckDBPyConnection, query: str) -> set[str]:
    """The names that a query reads from. Raises unless it is one statement that only reads."""
    statements = connection.extract_statements(query)
    try:
        tree = json.loads(connection.execute("select json_serialize_sql(?)", [query]).fetchall()[0][0])
    except RecursionError:
        raise InvalidInput("the SQL is nested too deeply; split it into WITH clauses") from None
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT or tree["error"]:
        hint = "; a PIVOT must list its values with IN" if "pivot" in query.lower() else ""
        raise InvalidInput(f"SQL is read-only: give one SELECT, DESCRIBE, SHOW or SUMMARIZE statement{hint}")
    names = set()
    for node in _nodes(tree):
        kind = node.get("type")
        if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _QUERY_NODES:
            raise InvalidInput("SQL is read-only, also inside WITH")
        function = str((node["function"] if kind == "TABLE_FUNCTION" else node).get("function_name")).lower()
        if function in _UNINTERRUPTIBLE or (kind == "TABLE_FUNCTION" and function not in _TABLE_FUNCTIONS):
            raise InvalidInput(f"SQL reads only the store's views, so {function}() is refused")
        names.add(str(node.get("table_name")).strip('"').lower())
    return names


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
