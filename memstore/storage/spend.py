"""Each day's running total of the tokens that memstore's own model calls have used."""

from typing import NamedTuple

from memstore.storage.reader import Reader
from memstore.storage.writer import Writer


class Spend(NamedTuple):
    tokens: int = 0  # with what is set aside for calls under way
    calls: int = 0
    dropped_claims: int = 0


def spend_on(reader: Reader, day: int) -> Spend:
    rows = reader.rows("select tokens, calls, dropped_claims from spend where day = ?", day)
    return Spend(*rows[0]) if rows else Spend()


def add_spend(writer: Writer, day: int, more: Spend) -> None:
    writer.run(
        "insert into spend values (?, ?, ?, ?) on conflict (day) do update set tokens = spend.tokens + excluded.tokens,"
        " calls = spend.calls + excluded.calls, dropped_claims = spend.dropped_claims + excluded.dropped_claims",
        *(day, *more),
    )
