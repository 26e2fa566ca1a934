"""Read-only SQL over the whole log, with DuckDB."""
