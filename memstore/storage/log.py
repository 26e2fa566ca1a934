"""The log that every other part reads and writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from zoneinfo import ZoneInfo

from memstore.errors import InvalidInput, MemstoreError
from memstore.model.times import Clock, to_micros
from memstore.storage.database import Database, Overtaken, Transaction
from memstore.storage.old_formats import TemporaryCopy, upgrade_sqlite
from memstore.storage.queries.contexts import Delivery
from memstore.storage.reader import Reader
from memstore.storage.segments import Segments
from memstore.storage.tables import FORMAT_VERSION
from memstore.storage.writer import NewEvent, Writer

# Names to write under, for work that belongs to no session and need not hold up any. No session can have them.
UPKEEP, SPENDING = "\nupkeep", "\nspending"
_MOST_WAITING = 256  # deliveries, in a process that gives out contexts and logs nothing


class Log:
    """The embedded store's log. `cluster/log.py` has what differs in a shared one."""

    url: str | None = None  # with no password
    commits_in_order = True
    _reader: type[Reader] = Reader
    _reader_of_copy: type[Reader] = Reader
    _writer: type[Writer] = Writer

    def __init__(self, database: Database, segments: Segments, clock: Clock, read_only: bool) -> None:
        self.database, self.segments, self.read_only = database, segments, read_only
        self._clock = clock
        self._waiting: dict[object, Delivery] = {}  # for the next write. Writing one twice does no harm.
        self._copy: tuple[object, TemporaryCopy] | None = None  # and the state of the store that it was made from
        with database.read() as transaction:
            self._is_old = database.format_version(transaction) < FORMAT_VERSION
            self.settings_when_opened = self._reader(transaction, segments).settings()
        self.zone = ZoneInfo(self.settings_when_opened["timezone"])

    def now(self) -> int:
        moment = self._clock()
        try:
            return to_micros(moment)
        except TypeError:
            raise InvalidInput(f"the clock must return a datetime with a time zone, not {moment!r:.60}") from None

    @contextmanager
    def read(self, session: str | None = None) -> Iterator[Reader]:
        """One snapshot. In it, `session` has what it inherits, and any other only its own records."""
        with self.database.read() as transaction:
            reader = self._read_old(transaction) if self._is_old else self._reader(transaction, self.segments)
            yield reader if session is None else reader.inheriting(session)

    def _read_old(self, snapshot: Transaction) -> Reader:
        """Read a migrated copy, which is made again whenever the store has changed, until a writer migrates it."""
        reader, made = self._reader(snapshot, self.segments), self._copy
        if self.database.format_version(snapshot) == FORMAT_VERSION:
            self._copy = None
            return reader
        state = reader.last_position(), reader.manifest_version(), reader.sum_of_heads(), reader.note_heads()
        if made is None or made[0] != (state, reader.tokens()):
            self.database.copy_to(snapshot, copy := TemporaryCopy())
            copy.execute("begin")
            upgrade_sqlite(copy)
            copy.commit()
            self._copy = made = (state, reader.tokens()), copy
        return self._reader_of_copy(made[1], self.segments)

    @property
    def format_version(self) -> int:
        with self.database.read() as transaction:
            return self.database.format_version(transaction)

    def upgrade(self) -> None:
        if self._is_old:
            self.database.upgrade()
            self._is_old = False

    @contextmanager
    def write(self, session: str | None = None, shared: bool = False, is_durable: bool = True) -> Iterator[Writer]:
        """Excludes other writers of the session, of its whole group if `shared`, or of the store for None."""
        with self._write(session, shared, is_durable) as writer:
            yield writer
            writer.append_deliveries(waiting := self.waiting_deliveries())
        self._settle(waiting)

    @contextmanager
    def _write(self, session: str | None, shared: bool, is_durable: bool) -> Iterator[Writer]:
        with self.database.write(session, is_durable) as transaction:
            yield Writer(transaction, self.segments)

    def deliver(self, delivery: Delivery) -> None:
        """Record it with the next write, so that it costs no commit of its own."""
        self._waiting.setdefault(delivery[:4], delivery)
        if len(self._waiting) % _MOST_WAITING == 0:
            self.write_deliveries()

    def write_deliveries(self) -> None:
        """Now, if the store takes a write."""
        if self._waiting:
            with suppress(MemstoreError), self.write(UPKEEP, is_durable=False):
                pass

    def waiting_deliveries(self) -> list[Delivery]:
        """Sorted, and written last in a transaction, so that two writers of the same ones cannot deadlock."""
        return sorted(self._waiting.copy().values())

    def _settle(self, written: list[Delivery]) -> None:
        for delivery in written:
            self._waiting.pop(delivery[:4], None)

    def append(
        self, session: str, group: str | None, meta: str | None, events: Sequence[NewEvent], now: int
    ) -> tuple[list[int], int]:
        """Append all or none. Return each event's position, and how many were new."""
        waiting = self.waiting_deliveries() if self._waiting else None

        def append(transaction: Transaction) -> tuple[list[int], int]:
            writer = self._writer(transaction, self.segments)
            appended = writer.append_to(session, group, meta, events, now)
            if waiting:
                writer.append_deliveries(waiting)
            return appended

        while True:
            try:
                appended = self.database.transact(session, append)
                if waiting:
                    self._settle(waiting)
                return appended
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
