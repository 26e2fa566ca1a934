"""The log that every other part reads and writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from memstore.errors import InvalidInput
from memstore.model.times import Clock, to_micros
from memstore.storage.database import Database, Overtaken
from memstore.storage.format1 import AsUpgraded
from memstore.storage.reader import Reader
from memstore.storage.segments import Segments
from memstore.storage.writer import NewEvent, Writer

# Names to write under, for work that belongs to no session and need not hold up any. No session can have them.
UPKEEP, SPENDING = "\nupkeep", "\nspending"


class Log:
    """The embedded store's log. `cluster/log.py` has what differs in a shared one."""

    url: str | None = None  # with no password
    commits_in_order = True
    _reader: type[Reader] = Reader
    _writer: type[Writer] = Writer

    def __init__(self, database: Database, segments: Segments, clock: Clock, read_only: bool) -> None:
        self.database, self.segments, self.read_only = database, segments, read_only
        self._clock = clock
        with database.read() as transaction:
            self._is_format_1 = database.format_version(transaction) == 1
        with self.read() as reader:
            self.zone = ZoneInfo(reader.settings()["timezone"])

    def now(self) -> int:
        moment = self._clock()
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise InvalidInput(f"the clock must return a datetime with a time zone, not {moment!r:.60}")
        return to_micros(moment)

    @contextmanager
    def read(self, session: str | None = None) -> Iterator[Reader]:
        """One snapshot. In it, `session` has what it inherits, and any other only its own records."""
        with self.database.read() as transaction:
            # Another process may upgrade the store at any time.
            is_old = self._is_format_1 and self.database.format_version(transaction) == 1
            reader = self._reader(AsUpgraded(transaction) if is_old else transaction, self.segments)
            yield reader if session is None else reader.inheriting(session)

    @property
    def format_version(self) -> int:
        with self.database.read() as transaction:
            return self.database.format_version(transaction)

    def upgrade(self) -> None:
        if self._is_format_1:
            self.database.upgrade(lambda transaction: self._writer(transaction, self.segments).give_pins_checksums())
            self._is_format_1 = False

    @contextmanager
    def write(self, session: str | None = None, shared: bool = False) -> Iterator[Writer]:
        """Excludes other writers of the session, of its whole group if `shared`, or of the store for None."""
        with self.database.write(session) as transaction:
            yield Writer(transaction, self.segments)

    def append(
        self, session: str, group: str | None, meta: str | None, events: Sequence[NewEvent], now: int
    ) -> tuple[list[int], int]:
        """Append all or none. Return each event's position, and how many were new."""
        while True:
            try:
                with self.database.write(session) as transaction:
                    return self._writer(transaction, self.segments).append_to(session, group, meta, events, now)
            except Overtaken:
                continue
            except BaseException:
                self.database.abandon()  # Ctrl-C can come where `with` does not yet, or no longer, guard
                raise

    def whereabouts(self) -> dict[str, Any]:
        """What `status` says of the parts that are not in this machine's folder."""
        return {}

    def erase_copies(self, purge: Callable[[], None]) -> None:
        """Remove this machine's copies of what another machine has forgotten."""
