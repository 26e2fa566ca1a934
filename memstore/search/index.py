"""The word index: one on disk, and one in memory for the records that it does not hold yet.

The cursors of the one on disk are one of its documents, so a commit is whole or absent.

It holds no text and no word positions, and so stays near a tenth of the messages' size. It stores how far it has read
and has its own lock, so its content and progress commit together, and each machine can keep its own.
"""

import json
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tantivy import Document, Index, IndexWriter, Query, Searcher

from memstore.background import paced
from memstore.errors import Corrupt, MemstoreError, Unavailable
from memstore.model.records import Event, Record
from memstore.search import documents
from memstore.search.documents import SCHEMA, Cursors, behind, group_of_stream, pages, stream_of, with_analyzers
from memstore.storage import disk
from memstore.storage.disk import file_lock
from memstore.storage.log import Log

_FORMAT = 8  # change it with the schema, the analyzers or what a document holds, and every index is rebuilt
_STATE_SLOT = 0
_HEAP_BYTES = 32_000_000
_COMMIT_EVERY = 100_000  # records, so that a crash loses little work
_TRIES = 3  # a merge in another process can delete files while they are being opened

_TAIL_HEAP_BYTES = 15_000_000  # the least that tantivy takes; a commit takes longer with more


@dataclass(frozen=True)
class SearchFolder:
    root: Path
    check_in_place: Callable[[], None]

    @property
    def words(self) -> Path:
        return self.root / "words"

    @property
    def vectors(self) -> Path:
        return self.root / "vectors"

    @contextmanager
    def lock(self, wait: bool, name: str = "write") -> Iterator[bool]:
        """Whether the lock is held. It is not the log's lease, since each machine has a folder of its own."""
        self.check_in_place()
        with disk.disk_errors():
            disk.make_folder(self.root)
        with file_lock(self.root / f".{name}.lock", wait) as held:
            yield held


def remove(folder: Path) -> None:
    if folder.exists():
        with disk.disk_errors():
            shutil.rmtree(folder)
            disk.sync_folder(folder.parent)


@dataclass(frozen=True)
class Snapshot:
    searcher: Searcher | None = None
    cursors: Cursors = field(default_factory=dict)


class WordIndex:
    def __init__(self, log: Log, folder: Path) -> None:
        self._log, self._folder = log, folder
        with log.read() as reader:
            self._store_id = reader.settings()["id"]
        self._opened: tuple[object, Snapshot] = (None, Snapshot())
        self._checked: set[tuple[str, int, int]] = set()

    def snapshot(self, generation: int) -> Snapshot:
        """The last commit. It is empty if the index is missing, damaged, another log's, or older than a forget."""
        for _ in range(_TRIES):
            key = generation, self._listing()
            known, snapshot = self._opened
            if key == known:
                return snapshot
            try:
                snapshot = self._open(generation, key[1])
            except (OSError, ValueError, LookupError, TypeError, struct.error):
                snapshot = Snapshot()
                if self._listing() != key[1]:
                    continue
            self._opened = key, snapshot
            return snapshot
        return Snapshot()

    def close(self) -> None:
        self._opened = None, Snapshot()

    def update(self, generation: int) -> "IndexUpdate":
        """The caller holds the folder's lock until it has closed the update."""
        snapshot = self.snapshot(generation)
        if snapshot.searcher is None:
            remove(self._folder)
        return IndexUpdate(self._log, self._folder, dict(snapshot.cursors), [_FORMAT, self._store_id, generation])

    def _listing(self) -> list[tuple[str, int, int]]:
        """The name, size and time of each committed file. The first is tantivy's list of segments."""
        found = []
        with suppress(OSError, ValueError, LookupError, TypeError):
            meta = (self._folder / "meta.json").read_bytes()
            found.append(("meta.json", len(meta), zlib.crc32(meta)))
            segments = {segment["segment_id"].replace("-", "") for segment in json.loads(meta)["segments"]}
            for entry in sorted(os.scandir(self._folder), key=lambda entry: entry.name):
                if entry.name.partition(".")[0] in segments:
                    found.append((entry.name, entry.stat().st_size, entry.stat().st_mtime_ns))
        return found

    def _open(self, generation: int, listing: list[tuple[str, int, int]]) -> Snapshot:
        if not listing:
            return Snapshot()
        for name, *_ in set(listing[1:]) - self._checked:
            _check(self._folder / name)
        self._checked = set(listing)
        with _lockable(self._folder) as folder:
            index = with_analyzers(Index.open(str(folder)))
            searcher = index.searcher()
        if index.schema != SCHEMA:  # a query names a field by its number, and tantivy panics at one that is not there
            return Snapshot()
        address = searcher.search(Query.term_query(SCHEMA, "slot", _STATE_SLOT), 1).hits[0][1]
        *made_for, cursors = json.loads(bytes(searcher.doc(address)["state"][0]))
        with self._log.read() as reader:
            # An index that is ahead of the log belongs to a later copy of it.
            is_ahead = max(cursors.values(), default=0) > reader.last_position()
        is_sound = made_for == [_FORMAT, self._store_id, generation] and not is_ahead
        return Snapshot(searcher, cursors) if is_sound else Snapshot()


class IndexUpdate:
    """Additions to the index on disk. What `finish` has not committed is dropped by `close`."""

    def __init__(self, log: Log, folder: Path, cursors: Cursors, made_for: list[object]) -> None:
        self._log, self._folder, self._cursors, self._made_for = log, folder, cursors, made_for
        self._writer: IndexWriter | None = None
        self._uncommitted = 0

    def add_events(self, events: Sequence[Event], after: int) -> None:
        """A session's events that follow the position `after`, unless the index lacks some before them."""
        stream = stream_of(events[0])
        if after <= (cursor := self._cursors.get(stream, 0)) < events[-1].position:
            self._add(stream, [event for event in events if event.position > cursor], events[-1].position)

    def finish(self, heads: Cursors) -> None:
        """Read and add all the rest, and commit. A damaged stream holds up no other."""
        damage: list[Corrupt] = []
        for stream in behind(heads, self._cursors):
            try:
                for records, cursor in pages(self._log, stream, self._cursors.get(stream, 0), heads[stream]):
                    self._add(stream, records, cursor)
            except Corrupt as error:
                damage.append(error)
        self._commit()
        if damage:
            raise damage[0]

    def close(self) -> None:
        if self._writer:
            with self._write_errors():
                with suppress(ValueError):  # it loses nothing that was committed, and would hide an earlier error
                    self._writer.wait_merging_threads()
                for path in self._folder.iterdir():
                    path.chmod(disk.OWNER_ONLY_FILE)

    def _add(self, stream: str, records: Sequence[Record], cursor: int) -> None:
        with self._write_errors():
            if self._writer is None:
                disk.make_folder(self._folder)
                self._writer = with_analyzers(Index(SCHEMA, str(self._folder))).writer(_HEAP_BYTES, 1)
            group = group_of_stream(self._log, stream)
            for record in paced(records):
                documents.add(self._writer, record, group)
        self._cursors[stream] = cursor
        self._uncommitted += len(records)
        if self._uncommitted >= _COMMIT_EVERY:
            self._commit()

    def _commit(self) -> None:
        if self._writer:
            state = Document()
            state.add_integer("slot", _STATE_SLOT)
            state.add_bytes("state", json.dumps([*self._made_for, self._cursors]).encode())
            with self._write_errors():
                self._writer.delete_documents_by_term("slot", _STATE_SLOT)
                self._writer.add_document(state)
                self._writer.commit()
            self._uncommitted = 0

    @contextmanager
    def _write_errors(self) -> Iterator[None]:
        try:
            yield
        except MemstoreError:
            raise
        except (OSError, ValueError) as error:
            raise Unavailable(f"cannot write the search index in {self._folder}: {error}") from error


def _check(path: Path) -> None:
    """Compare a file with the CRC in its footer, which tantivy writes and does not check when it searches."""
    with path.open("rb") as file:
        end = file.seek(-8, os.SEEK_END)
        (size,) = struct.unpack("<I", file.read(4))
        left = file.seek(end - size)
        expected, crc = json.loads(file.read(size))["crc"], 0
        file.seek(0)
        while block := file.read(min(left, 2**20)):
            crc, left = zlib.crc32(block, crc), left - len(block)
    if crc != expected:
        raise ValueError(f"{path} does not match its checksum")


@contextmanager
def _lockable(folder: Path) -> Iterator[Path]:
    """Even a reader takes a lock in tantivy's folder, so one that cannot be written is opened through links."""
    if os.access(folder, os.W_OK):
        yield folder
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as links:
        for path in folder.iterdir():
            if path.suffix != ".lock":
                Path(links, path.name).symlink_to(path)
        yield Path(links)


class Tail:
    """The records after a snapshot, indexed in memory."""

    def __init__(self, log: Log, base: Snapshot) -> None:
        self._log, self.base = log, base
        self.cursors = dict(base.cursors)
        self.searcher: Searcher | None = None
        self._index = with_analyzers(Index(SCHEMA))
        self._size = 0

    def extend(self, streams: list[str], heads: Cursors, most: float) -> bool:
        """Read the streams up to their heads. If that would make more than `most` records, add none."""
        writer, size = self._index.writer(_TAIL_HEAP_BYTES, 1), self._size
        try:
            for stream in streams:
                group = group_of_stream(self._log, stream)
                for records, _ in pages(self._log, stream, self.cursors.get(stream, 0), heads[stream]):
                    if (size := size + len(records)) > most:
                        return False
                    for record in records:
                        documents.add(writer, record, group)
            writer.commit()
        finally:
            writer.wait_merging_threads()
        self._index.reload()
        self.searcher, self._size = self._index.searcher(), size
        self.cursors |= {stream: heads[stream] for stream in streams}
        return True
