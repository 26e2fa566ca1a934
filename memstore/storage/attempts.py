"""Which summaries wait for a custom summariser, and who is working on each."""

from collections.abc import Sequence
from typing import NamedTuple

from memstore.storage.reader import Listing, Reader, marks
from memstore.storage.writer import Writer


class Attempts(NamedTuple):
    tries: int
    held_until: int = 0  # a process is working on it
    retry_at: int = 0


def waiting(reader: Reader, tier: str) -> list[Listing]:
    return reader.listings("tier = ? and tries is not null", tier)


def any_waiting(reader: Reader, session: str, tiers: Sequence[str], start: int, end: int) -> bool:
    where = f"session = ? and tier in {marks(tiers)} and period >= ? and period < ? and tries is not null"
    return bool(reader.rows(f"select 1 from catalog where {where} limit 1", session, *tiers, start, end))


def attempts_on(reader: Reader, position: int) -> Attempts | None:
    """None if the summary no longer waits."""
    rows = reader.rows(
        "select tries, coalesce(held_until, 0), coalesce(retry_at, 0) from catalog left join attempts using (position)"
        " where position = ? and tries is not null",
        position,
    )
    return Attempts(*rows[0]) if rows else None


def set_attempts(writer: Writer, position: int, attempts: Attempts) -> None:
    writer.run("update catalog set tries = ? where position = ? and tries is not null", attempts.tries, position)
    writer.run("delete from attempts where position = ?", position)
    writer.run("insert into attempts values (?, ?, ?)", position, attempts.held_until, attempts.retry_at)


def stop_waiting(writer: Writer, position: int) -> None:
    writer.run("update catalog set tries = null where position = ?", position)
    writer.run("delete from attempts where position = ?", position)
