"""What one request may cost."""

from dataclasses import dataclass

SQL_MEMORY_MB = 512
# Requests beyond these wait their turn without a thread, so slow reads never use up the threads that logging needs.
QUERIES_AT_ONCE = 2
LONG_READS_AT_ONCE = 4


@dataclass(frozen=True)
class Limits:
    body_mb: int = 32
    sql_seconds: float = 10
    sql_rows: int = 10_000
