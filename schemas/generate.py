"""Write the files in this folder from the package's table definitions: python schemas/generate.py"""

import json
from pathlib import Path
from typing import Any

from memstore.sql.mirror import VIEWS
from memstore.storage.cluster.schema import postgres_schema
from memstore.storage.parquet import arrow_schema
from memstore.storage.tables import FORMAT_VERSION, LOG_TABLES, SEALED_TABLES, Column, sqlite_schema

_JSON_TYPES: dict[str, dict[str, Any]] = {
    "int": {"type": "integer"},
    "time": {"type": "integer", "$comment": "microseconds since the epoch"},
    "bool": {"type": "integer", "minimum": 0, "maximum": 1},
    "text": {"type": "string"},
    **{kind: {"type": "string", "contentMediaType": "application/json"} for kind in ("json", "ints", "texts")},
}


def _property(column: Column) -> dict[str, Any]:
    schema = _JSON_TYPES[column.kind] | {"description": column.doc}
    return schema | {"type": [schema["type"], "null"]} if column.nullable else schema


def files() -> dict[str, str]:
    documents: dict[str, object] = {
        f"{table.name}.schema.json": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": f"A row of {table.name} in log.sqlite, format version {FORMAT_VERSION}",
            "type": "object",
            "properties": {column.name: _property(column) for column in table.hot_columns},
            "required": [column.name for column in table.hot_columns],
            "additionalProperties": False,
        }
        for table in LOG_TABLES
    }
    documents["parquet.json"] = {
        table.name: [
            {"name": field.name, "type": str(field.type), "nullable": field.nullable, "description": column.doc}
            for field, column in zip(arrow_schema(table), table.columns + table.derived, strict=True)
        ]
        for table in SEALED_TABLES
    }
    texts = {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}
    return texts | {"sqlite.sql": sqlite_schema(), "postgres.sql": postgres_schema(), "views.sql": VIEWS}


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8", newline="\n")
