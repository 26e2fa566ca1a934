"""The fields of each record that users see, as in the CLI's JSON."""

import dataclasses
import math
from datetime import date, time
from decimal import Decimal
from typing import Any

from memstore.errors import InvalidInput
from memstore.model.records import Event, Note, Record, Summary

_FIELDS = {
    Event: "ref session ts role text tokens is_error message meta",
    Summary: "ref session tier start_ts end_ts text tokens source_tokens events summarizer claims",
    Note: "ref session ts scope type kind key text reason author refs active",
}


def describe_record(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _FIELDS[type(record)].split()}


def plain(value: Any) -> Any:
    """`value` as JSON data."""
    if isinstance(value, Event | Summary | Note):
        return plain(describe_record(value))
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "nanoseconds") and isinstance(value, tuple):  # an interval from Arrow
        return _interval(*value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        if value == value.to_integral_value():
            return int(value)
        return float(value) if Decimal(str(float(value))) == value else f"{value:f}"  # text keeps every digit
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _interval(months: int, days: int, nanoseconds: int) -> str:
    """As DuckDB writes it, and reads it back: 2 days 02:09:00."""
    minutes, micros = divmod(abs(nanoseconds) // 1000, 60_000_000)
    seconds = f"{micros / 1e6:09.6f}".rstrip("0").rstrip(".")
    clock = f"{'-' * (nanoseconds < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"
    parts = [f"{count} {unit}{'s' * (abs(count) != 1)}" for count, unit in ((months, "month"), (days, "day")) if count]
    return " ".join([*parts, clock] if nanoseconds or not parts else parts)


def rows_of(result: Any) -> list[tuple[object, ...]]:
    try:
        return list(zip(*(column.to_pylist() for column in result.columns), strict=True))
    except (OverflowError, ValueError) as error:
        raise InvalidInput(f"a value in the result cannot be printed, so cast it to varchar: {error}") from None
