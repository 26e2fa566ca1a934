"""The vectors of one model, in one file that only grows. A frame that fails its checksum ends the file."""

import json
import os
import struct
import threading
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from memstore.search.documents import Card, hashed
from memstore.search.scope import Scope
from memstore.search.streams import Cursors
from memstore.storage import disk

Array = np.ndarray[Any, Any]

_FRAME = struct.Struct("<III")  # the sizes of its JSON and of its rows, and the CRC of both
_BLOCK_ROWS = 8192


def _row_type(width: int) -> Any:
    return np.dtype([("card", "<i8", (len(Card._fields),)), ("scale", "<f4"), ("vector", "i1", (width,))])


def to_rows(cards: Sequence[Card], vectors: Array) -> Array:
    """Unit vectors, at one byte a dimension."""
    rows = np.zeros(len(cards), _row_type(vectors.shape[1]))
    rows["card"], rows["scale"] = cards, np.maximum(np.abs(vectors).max(1), 1e-9) / 127
    rows["vector"] = np.rint(vectors / rows["scale"][:, None])
    return rows


class VectorFile:
    """The first frame says what the file was made for. Each later one holds rows, and the cursors that they reach."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._reset({})

    def _reset(self, header: dict[str, Any]) -> None:
        self.header, self.cursors, self.blocks, self._end = header, Cursors(), list[Array](), 0

    @property
    def width(self) -> int | None:
        return int(self.blocks[0]["vector"].shape[1]) if self.blocks else None

    def refresh(self) -> None:
        """Read what has been added."""
        with self._lock:
            try:
                with self._path.open("rb") as file:
                    header: dict[str, Any] = next(_frames(file), ({}, b""))[0]
                    if header.get("card") != list(Card._fields):  # its rows have another layout
                        return self._reset({})
                    if header != self.header or self._end > self._path.stat().st_size:
                        self._reset(header)
                    self._end = file.seek(self._end or file.tell())
                    self._load(file)
            except OSError:
                self._reset({})

    def _load(self, file: BinaryIO) -> None:
        blocks, cursors = list(self.blocks), Cursors()
        for fields, content in _frames(file):
            if content:
                rows = np.frombuffer(content, _row_type(fields["width"]))
                is_small = blocks and len(blocks[-1]) < _BLOCK_ROWS
                blocks.append(np.concatenate([blocks.pop(), rows]) if is_small else rows)
            cursors |= fields["cursors"]
            self._end = file.tell()
        self.blocks = blocks
        self.cursors |= cursors

    def replace(self, header: dict[str, Any], cursors: Cursors, blocks: Sequence[Array]) -> None:
        """The caller of this and of `append` holds the folder's lock."""
        header = header | {"id": os.urandom(8).hex(), "card": Card._fields}
        frames = [_frame(header), *(_rows_frame({}, rows) for rows in blocks)]
        with disk.disk_errors():
            disk.publish(self._path, b"".join([*frames, _rows_frame(cursors, None)]))
        self.refresh()

    def append(self, cursors: Cursors, rows: Array | None) -> None:
        with disk.disk_errors(), self._path.open("r+b") as file:
            file.truncate(file.seek(self._end))
            file.write(_rows_frame(cursors, rows))
        self.refresh()

    def nearest(self, vector: Array, scope: Scope, kinds: Collection[int], limit: int) -> dict[Card, float]:
        """The cosine of each record's nearest passage, for the nearest records."""
        streams = None if scope.streams is None else np.fromiter(map(hashed, scope.streams), np.int64)
        found: list[tuple[float, list[int]]] = []
        for rows in self.blocks:
            columns = dict(zip(Card._fields, rows["card"].T, strict=True))
            wanted = np.isin(columns["kind"], list(kinds)) & (columns["position"] <= scope.upto)
            wanted &= (columns["micros"] >= scope.since) & (columns["micros"] < scope.until)
            rows = rows[wanted if streams is None else wanted & np.isin(columns["stream"], streams)]
            cosines = rows["vector"].astype(np.float32) @ vector * rows["scale"]
            best = np.argsort(-cosines)[: 2 * limit]
            found += zip(cosines[best].tolist(), rows["card"][best].tolist(), strict=True)
        nearest: dict[Card, float] = {}
        for cosine, card in sorted(found, reverse=True):
            if len(nearest) < limit:
                nearest.setdefault(Card(*card), cosine)
        return nearest


def _frame(fields: dict[str, Any], content: bytes = b"") -> bytes:
    text = json.dumps(fields).encode()
    return _FRAME.pack(len(text), len(content), zlib.crc32(text + content)) + text + content


def _rows_frame(cursors: Cursors, rows: Array | None) -> bytes:
    if rows is None:
        return _frame({"cursors": cursors})
    return _frame({"cursors": cursors, "width": rows["vector"].shape[1]}, rows.tobytes())


def _frames(file: BinaryIO) -> Iterator[tuple[dict[str, Any], bytes]]:
    size = os.fstat(file.fileno()).st_size
    with suppress(struct.error):
        while True:
            text_size, content_size, crc = _FRAME.unpack(file.read(_FRAME.size))
            body = file.read(min(size, text_size + content_size))
            if not text_size or zlib.crc32(body) != crc:
                return
            yield json.loads(body[:text_size]), body[text_size:]
