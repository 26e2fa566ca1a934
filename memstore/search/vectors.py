"""Search by meaning: embedding events and notes, keeping the vectors in SQLite, and comparing them in memory."""

import json
import os
import sqlite3
import textwrap
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from memstore.background import give_way, waiting
from memstore.errors import Corrupt, Unavailable
from memstore.model.records import Event, Record
from memstore.model.secrets import Secrets, secrets_in
from memstore.search.documents import Cursors, Heads, IndexEntry, Kind, behind, entry_of, hashed, pages
from memstore.search.embedders import Embedder
from memstore.search.index import SearchFolder, remove
from memstore.search.terms import searchable
from memstore.storage import disk
from memstore.storage.log import Log
from memstore.visibility import Visibility

Array = np.ndarray[Any, Any]

_INSERT = "insert into batches values (?, ?, ?)"
_LONGEST_SECRET = 4000  # characters
_BLOCK_ROWS = 8192

_FORMAT = 2  # change it with `IndexEntry`, `entry_of` or the passages, and everything is embedded again
_PASSAGE_CHARS = 600
# Embedding costs a thousand times what indexing words does, so it goes to what people say.
_PASSAGES = {Kind.USER: 16, Kind.NOTE: 16, Kind.ASSISTANT: 2, Kind.TOOL: 1, Kind.SYSTEM: 1}
_BATCH = 16


def _row_type(width: int) -> Any:
    return np.dtype([("entry", "<i8", (len(IndexEntry._fields),)), ("scale", "<f4"), ("vector", "i1", (width,))])


def to_rows(entries: Sequence[IndexEntry], vectors: Array) -> Array:
    """Unit vectors, at one byte a dimension."""
    rows = np.zeros(len(entries), _row_type(vectors.shape[1]))
    rows["entry"], rows["scale"] = entries, np.maximum(np.abs(vectors).max(1), 1e-9) / 127
    rows["vector"] = np.rint(vectors / rows["scale"][:, None])
    return rows


class VectorFile:
    """The header says what the file was made for. Each batch holds rows, and the cursors that they reach."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._reset({})

    def _reset(self, header: dict[str, Any]) -> None:
        self.header, self.cursors, self.blocks, self._last = header, Cursors(), list[Array](), 0

    @property
    def width(self) -> int | None:
        return int(self.blocks[0]["vector"].shape[1]) if self.blocks else None

    def refresh(self) -> None:
        """Read what has been added. A file that is missing or damaged is empty."""
        with self._lock:
            try:
                with self._transaction() as db:
                    header = json.loads(db.execute("select json from header").fetchone()[0])
                    if header != self.header:
                        self._reset(header)
                    self._load(db.execute("select rowid, * from batches where rowid > ? order by rowid", [self._last]))
            except (Unavailable, ValueError, TypeError):
                self._reset({})

    def _load(self, batches: Iterable[tuple[int, str, int, bytes]]) -> None:
        blocks, cursors, last = list(self.blocks), Cursors(), self._last
        for number, reached, width, content in batches:
            if content:
                rows = np.frombuffer(content, _row_type(width))
                is_small = blocks and len(blocks[-1]) < _BLOCK_ROWS
                blocks.append(np.concatenate([blocks.pop(), rows]) if is_small else rows)
            cursors |= json.loads(reached)
            last = number
        self.blocks, self._last = blocks, last
        self.cursors |= cursors

    def replace(self, header: dict[str, Any], cursors: Cursors, blocks: Sequence[Array]) -> None:
        """The caller of this and of `append` holds the folder's lock."""
        if not self.header:
            remove(self._path.parent)  # whatever is there cannot be read, and may hold what was forgotten
            with disk.disk_errors():
                disk.publish(self._path, b"")
        with self._transaction() as db:
            for table, columns in (("header", "json"), ("batches", "cursors, width, content")):
                db.execute(f"drop table if exists {table}")
                db.execute(f"create table {table} ({columns})")
            db.execute("insert into header values (?)", [json.dumps(header | {"id": os.urandom(8).hex()})])
            db.executemany(_INSERT, [*(_batch({}, rows) for rows in blocks), _batch(cursors, None)])
        self.refresh()

    def append(self, cursors: Cursors, rows: Array | None) -> None:
        with self._transaction() as db:
            db.execute(_INSERT, _batch(cursors, rows))
        self.refresh()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=rw", uri=True, timeout=60)) as db, db:
                db.executescript("pragma secure_delete = on; begin")
                yield db
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use {self._path}: {error}") from error

    def nearest(
        self, vector: Array, visible: Visibility, kinds: Collection[int], limit: int
    ) -> dict[IndexEntry, float]:
        """The cosine of each record's nearest passage, for the nearest records."""
        streams = None if visible.streams is None else np.fromiter(map(hashed, visible.streams), np.int64)
        found: list[tuple[float, list[int]]] = []
        for rows in self.blocks:
            columns = dict(zip(IndexEntry._fields, rows["entry"].T, strict=True))
            wanted = np.isin(columns["kind"], list(kinds)) & (columns["position"] <= visible.upto)
            wanted &= (columns["micros"] >= visible.since) & (columns["micros"] < visible.until)
            rows = rows[wanted if streams is None else wanted & np.isin(columns["stream"], streams)]
            cosines = rows["vector"].astype(np.float32) @ vector * rows["scale"]
            best = np.argsort(-cosines)[: 2 * limit]
            found += zip(cosines[best].tolist(), rows["entry"][best].tolist(), strict=True)
        nearest: dict[IndexEntry, float] = {}
        for cosine, entry in sorted(found, reverse=True):
            if len(nearest) < limit:
                nearest.setdefault(IndexEntry(*entry), cosine)
        return nearest


def _batch(cursors: Cursors, rows: Array | None) -> tuple[str, int, bytes]:
    width, content = (0, b"") if rows is None else (rows["vector"].shape[1], rows.tobytes())
    return json.dumps(cursors), width, content


class VectorIndex:
    def __init__(self, log: Log, folder: SearchFolder, heads: Heads) -> None:
        self._log, self._folder, self._heads = log, folder, heads
        self.file = VectorFile(folder.vectors / "vectors.sqlite")
        with log.read() as reader:
            self._store_id = reader.settings()["id"]

    def is_for(self, model: str) -> bool:
        self.file.refresh()
        return self.file.header.get("for") == [_FORMAT, self._store_id] and self.file.header["model"] == model

    def nearest(
        self, embedder: Embedder, text: str, visible: Visibility, kinds: Collection[int], limit: int
    ) -> dict[IndexEntry, float]:
        if not self.is_for(embedder.name) or not self.file.blocks:
            return {}
        return self.file.nearest(
            self._embed(embedder, [_masked_start(text, 2 * _PASSAGE_CHARS)])[0], visible, kinds, limit
        )

    def update(self, embedder: Embedder) -> None:
        """Embed what is new. The folder's lock is held only to write, so a slow model holds up nothing else."""
        heads, generation = self._heads.read()
        with self._folder.lock(wait=True):
            if not self.is_for(embedder.name) or self._is_ahead():
                header = {"for": [_FORMAT, self._store_id], "model": embedder.name, "forgets": generation}
                self.file.replace(header, {}, [])
            self.purge()
        file_id = self.file.header["id"]
        for cursors, entries, texts in self._batches(heads):
            vectors = []
            for start in range(0, len(texts), _BATCH):
                vectors.append(self._embed(embedder, texts[start : start + _BATCH]))
            give_way()
            with self._folder.lock(wait=True):
                self.file.refresh()
                if self.file.header.get("id") != file_id or self._heads.read()[1] != generation:
                    return  # a forget or a repair came between; the next run starts from what it left
                self.file.append(cursors, to_rows(entries, np.concatenate(vectors)) if vectors else None)

    def purge(self) -> None:
        """After a forget, keep only the vectors of events that remain. The caller holds the folder's lock."""
        (heads, generation), file = self._heads.read(), self.file
        file.refresh()
        if file.header.get("forgets") == generation:
            return
        cursors = {stream: cursor for stream, cursor in file.cursors.items() if stream[0] == "e" and stream in heads}
        entries: dict[int, IndexEntry] = {}
        for stream in list(cursors):
            try:
                for records, _ in pages(self._log, stream, 0, cursors[stream]):
                    entries |= {record.position: entry_of(record, searchable(record)) for record in records}
            except Corrupt:
                del cursors[stream]
        kept = [hashed(stream) for stream in cursors]
        blocks = [rows[np.isin(rows["entry"][:, 0], list(entries))] for rows in file.blocks]
        blocks = [rows[np.isin(rows["entry"][:, 1], kept)] for rows in blocks]
        blocks = [rows for rows in blocks if len(rows)]
        for rows in blocks:
            rows["entry"] = [entries[position] for position in rows["entry"][:, 0].tolist()]  # they may be renumbered
        file.replace(file.header | {"forgets": generation}, cursors, blocks)

    def _is_ahead(self) -> bool:
        with self._log.read() as reader:
            return max(self.file.cursors.values(), default=0) > reader.last_position()

    def _batches(self, heads: Cursors) -> Iterator[tuple[Cursors, list[IndexEntry], list[str]]]:
        cursors, entries, texts = Cursors(), list[IndexEntry](), list[str]()
        for stream in behind(heads, self.file.cursors):
            for record, cursor in self._records(stream, heads[stream]):
                cursors[stream] = cursor
                if record:
                    text = searchable(record)
                    entry = entry_of(record, text)
                    passages = _passages(record, text, _PASSAGES[Kind(entry.kind)])
                    entries, texts = entries + [entry] * len(passages), texts + passages
                if len(texts) >= _BATCH:
                    yield cursors, entries, texts
                    cursors, entries, texts = {}, [], []
        if cursors:
            yield cursors, entries, texts

    def _records(self, stream: str, head: int) -> Iterator[tuple[Record | None, int]]:
        if stream[0] != "s":  # summaries repeat their events
            try:
                for records, _ in pages(self._log, stream, self.file.cursors.get(stream, 0), head):
                    yield from ((record, record.position) for record in records)
            except Corrupt:
                return  # indexing reports it
            yield None, head

    def _embed(self, embedder: Embedder, texts: Sequence[str]) -> Array:
        with waiting():
            vectors: Any = np.array(embedder.embed(texts), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
            raise Unavailable(f"the embedder did not return one vector of numbers for each of {len(texts)} texts")
        if self.file.width not in (None, vectors.shape[1]):
            raise Unavailable(
                f"the embedder's vectors have {vectors.shape[1]} dimensions and the stored ones {self.file.width};"
                " give a changed model a new name"
            )
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def _masked_start(text: str, length: int) -> str:
    """An embedder may be a hosted one, and a secret means nothing to it anyway."""
    secrets = Secrets()
    secrets.add(secrets_in(text[: length + _LONGEST_SECRET]), None)
    return secrets.hide(text, (0, length))


def _passages(record: Record, text: str, most: int) -> list[str]:
    name = record.parsed.name if isinstance(record, Event) else None
    text = _masked_start(text, 2 * most * _PASSAGE_CHARS)
    lines = textwrap.wrap(" ".join(text.split()), _PASSAGE_CHARS, break_on_hyphens=False)
    return [f"{name[:60]}: {line}" if name else line for line in lines[:most]]
