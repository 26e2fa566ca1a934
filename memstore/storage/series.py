"""Lists of numbers that only grow, kept as numbered rows of `keys`. One is found by its name, which is hashed."""

import bisect
import itertools

from memstore.storage.reader import Reader
from memstore.storage.writer import Writer, fingerprint


class Series:
    """Exports carry a key with the record at its position, so a number that is no record's must be 0 or less."""

    def __init__(self, *name: object) -> None:
        self._name, self._known = name, 0

    def append(self, writer: Writer, number: int) -> None:
        writer.register_key(fingerprint(*self._name, self.count(writer)), number)

    def get(self, reader: Reader, index: int) -> int | None:
        return reader.key_position(fingerprint(*self._name, index))

    def last(self, reader: Reader) -> int | None:
        return self.get(reader, count - 1) if (count := self.count(reader)) else None

    def count(self, reader: Reader) -> int:
        """It reads on from its last count."""

        def is_free(index: int) -> bool:
            return self.get(reader, self._known + index) is None

        beyond = next(2**power - 1 for power in itertools.count() if is_free(2**power - 1))
        self._known += bisect.bisect_left(range(beyond), True, lo=(beyond + 1) // 2, hi=beyond, key=is_free)
        return self._known
