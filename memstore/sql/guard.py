"""Accepting only queries that read. DuckDB's own settings confine files, but allow writes inside the store."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from memstore.errors import InvalidInput
from memstore.sql.mirror import TOKEN_COUNTS

# Other table functions read files, run SQL from strings or change settings.
_TABLE_FUNCTIONS = frozenset(
    "range generate_series unnest repeat json_each json_tree duckdb_columns duckdb_views duckdb_functions".split()
)
_QUERY_NODES = frozenset({"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"})
_UNNAMED_COLUMNS = ("STAR", "POSITIONAL_REFERENCE", "PIVOT")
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
    nodes = [*_nodes(tree)]
    if "sessions" in names and _may_read("title", nodes):
        names.add("session_titles")
    return names | ({TOKEN_COUNTS} if _may_read("tokens", nodes) else set())


def _may_read(column: str, nodes: list[dict[str, Any]]) -> bool:
    """Whether a query names a column, or reads columns without naming them, as a star or a whole row does."""
    tables = {str(node.get("alias") or node["table_name"]).lower() for node in nodes if "table_name" in node}
    for node in nodes:
        named = {name.lower() for name in [*node.get("column_names", ())[-1:], *node.get("using_columns", ())]}
        is_unnamed = node.get("type") in _UNNAMED_COLUMNS or node.get("ref_type") == "NATURAL"
        if is_unnamed or node.get("column_name_alias") or column in named or named & tables:
            return True
    return False


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
