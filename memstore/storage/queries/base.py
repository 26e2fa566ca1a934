"""Running SQL in one transaction, and what every query shares: counters, settings and keys.

A key makes a write safe to repeat. Only its hash is stored.
"""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from memstore.storage.database import Transaction
from memstore.storage.rows import Row
from memstore.storage.segments import Segments

END = 2**62  # after every position and every time
PAGE = 256


def marks(values: Sequence[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def fingerprint(*parts: object) -> bytes:
    import hashlib  # it loads OpenSSL, which would slow every start

    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).digest()


class Reads:
    def __init__(self, transaction: Transaction, segments: Segments) -> None:
        self._transaction, self._segments = transaction, segments

    def _rows(self, sql: str, *parameters: object) -> list[Any]:
        return self._transaction.execute(sql, parameters).fetchall()

    def _stream(self, sql: str, *parameters: object) -> Iterator[Any]:
        return iter(self._transaction.execute(sql, parameters).fetchone, None)

    def _column(self, sql: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self._rows(sql, *parameters)]

    def _value(self, sql: str, *parameters: object) -> Any:
        rows = self._rows(sql, *parameters)
        return rows[0][0] if rows else None

    def _counter(self, name: str) -> int:
        return int(self._value("select value from counters where name = ?", name))

    def last_position(self) -> int:
        """No record lies beyond this. In a shared store, records before it may be yet to commit."""
        return self._counter("position")

    def watermark(self, session: str, group: str | None) -> int:
        """A position up to which all that the session's contexts draw on has committed, and beyond which none has."""
        return self._counter("position")

    def version(self) -> object:
        """A value that changes whenever a record is added."""
        return self._counter("position")

    def generation(self) -> int:
        """How many times records have left the log. What was made from one generation is void in the next."""
        return self._counter("forgets")

    def settings(self) -> dict[str, str]:
        return dict(self._rows("select name, value from settings"))

    def key_position(self, hashed: bytes) -> int | None:
        """The position of the record that was logged with a key."""
        position: int | None = self._value("select position from keys where hash = ?", hashed)
        return position

    def key_positions(self, hashes: Sequence[bytes]) -> dict[bytes, int]:
        return {hashed: position for hashed in hashes if (position := self.key_position(hashed))}

    def digest_keys(self) -> list[int]:
        """The keys for the digests of forgotten messages: the store's own, and those that imports have brought."""
        rows = self._rows("select name, value from counters where name not in ('position', 'manifest', 'forgets')")
        return [key for name, key in sorted(rows) if name.startswith("digest_key")]

    def keys_in_order(self) -> Iterator[tuple[int, bytes]]:
        """The position and the hash of every key."""
        return self._stream("select position, hash from keys order by position, hash")


class Writes(Reads):
    def _run(self, sql: str, *parameters: object) -> None:
        self._transaction.execute(sql, parameters)

    def _run_each(self, sql: str, rows: Sequence[Row]) -> None:
        self._transaction.executemany(sql, rows)

    def _delete_at(self, table_name: str, positions: Collection[int]) -> None:
        self._run_each(f"delete from {table_name} where position = ?", [(position,) for position in positions])

    def _bump(self, counter: str) -> None:
        self._run("update counters set value = value + 1 where name = ?", counter)

    def _take_positions(self, count: int, last: int | None = None) -> Sequence[int]:
        """New positions, in ascending order, given the `last` one if it is known. In a shared store they have gaps."""
        last = self._counter("position") if last is None else last
        self._transaction.execute("update counters set value = ? where name = 'position'", (last + count,))
        return range(last + 1, last + count + 1)

    def end_generation(self) -> None:
        """Tell every process that records have left the log."""
        self._bump("manifest")
        self._bump("forgets")

    def add_setting(self, name: str, value: str = "") -> None:
        self._run("insert into settings values (?, ?) on conflict do nothing", name, value)

    def drop_setting(self, name: str) -> None:
        self._run("delete from settings where name = ?", name)

    def register_key(self, hashed: bytes, position: int) -> int | None:
        """Give the key to `position`, or return the position that already has it."""
        known = self.key_position(hashed)
        if known is None:
            self._run("insert into keys values (?, ?)", hashed, position)
        return known

    def ensure_digest_key(self) -> None:
        """It is kept with the counters, since a migration copies those and not the settings."""
        self._run("insert into counters values ('digest_key', ?) on conflict do nothing", int.from_bytes(os.urandom(7)))

    def add_digest_key(self, key: int) -> None:
        if key not in self.digest_keys():
            self._run("insert into counters values (?, ?) on conflict do nothing", f"digest_key {key}", key)

    def leave_keys(self, hashes: Sequence[bytes]) -> int:
        """Give keys to a new position that has no record, as a forgotten one leaves them."""
        (position,) = self._take_positions(1)
        for hashed in hashes:
            self.register_key(hashed, position)
        return position

    def release_keys(self, positions: Collection[int]) -> None:
        """Let these records be logged again."""
        bounds = min(positions, default=0), max(positions, default=0)
        keys = self._rows("select hash, position from keys where position between ? and ?", *bounds)
        self._run_each("delete from keys where hash = ?", [(hashed,) for hashed, at in keys if at in positions])
