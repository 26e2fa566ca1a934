"""What one request may cost."""

from dataclasses import dataclass

SQL_MEMORY_MB = 512


@dataclass(frozen=True)
class Limits:
    body_mb: int = 32
    sql_seconds: float = 10
    sql_rows: int = 10_000
