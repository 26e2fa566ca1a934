"""The keyed digest that a forgotten message leaves, so that a caller who still holds it does not log it again.

Each is a row of `keys`, which names neither the session nor the content.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from memstore.model.identity import digest_of
from memstore.storage.queries.base import fingerprint
from memstore.storage.reader import END, Reader
from memstore.storage.tables import EVENTS
from memstore.storage.writer import Writer

_PAGE = 256


class Gap(NamedTuple):
    """Where a forgotten message stood."""

    position: int
    in_bulk: bool  # it went with its session or by age, and was not singled out


class Gaps:
    def __init__(self, reader: Reader, session: str) -> None:
        self._reader, self._session = reader, session
        self._secrets = reader.digest_keys()

    def __bool__(self) -> bool:
        """Whether the store has any."""
        return bool(self._secrets)

    def of(self, digest: bytes) -> list[Gap]:
        owners = itertools.product(self._secrets, self._reader.stretches(self._session), (False, True))
        return sorted(
            Gap(position, in_bulk)
            for secret, (session, upto), in_bulk in owners
            for position in _listed(self._reader, secret, session, digest.hex(), in_bulk)
            if position <= upto
        )

    def positions(self) -> set[int]:
        """Those of the session's own, for an export."""
        return {position for secret in self._secrets for position in _listed(self._reader, secret, self._session)}


def leave_gaps(writer: Writer, session: str, digests: Iterable[tuple[int, bytes]], in_bulk: bool = False) -> None:
    """Record that messages with these digests stood at these positions."""
    writer.ensure_digest_key()
    secret, counts = writer.digest_keys()[0], Counter[tuple[object, ...]]()
    for position, digest in digests:
        for name in ((secret, session, digest.hex(), in_bulk), (secret, session)):
            while writer.register_key(fingerprint(*name, counts[name]), position) is not None:
                counts[name] += 1
            counts[name] += 1


def _listed(reader: Reader, *name: object) -> Iterator[int]:
    positions = (reader.key_position(fingerprint(*name, number)) for number in itertools.count())
    return filter(None, itertools.takewhile(lambda position: position is not None, positions))


class Digests:
    """Those of the events that a forget has selected. Most are read before it takes the store's lock."""

    def __init__(self) -> None:
        self._found: dict[str, dict[int, bytes | None]] = {}

    def read(self, reader: Reader, selected: Mapping[str, set[int]]) -> None:
        for session, positions in selected.items():
            found = self._found.setdefault(session, {})
            missing = sorted(positions - found.keys())
            for start in range(0, len(missing), _PAGE):
                for event in reader.records(EVENTS, missing[start : start + _PAGE], session):
                    found[event.position] = None
                    with contextlib.suppress(ValueError):  # a damaged event can be forgotten too
                        if isinstance(message := event.message, dict):
                            found[event.position] = digest_of(message)

    def leave(self, writer: Writer, in_bulk: bool, leaving: Collection[str]) -> None:
        """The forks of a session whose name is `leaving` will no longer look for its gaps, so they get their own.

        Those with no name get none: they are other people's conversations, which only opened alike.
        """
        for session, found in self._found.items():
            forks = writer.descendants(session) if session in leaving else []
            forks = [one for one in forks if not (in_bulk and (row := writer.session(one.session)) and row.is_unnamed)]
            for name, upto in [(session, END), *forks]:
                leave_gaps(writer, name, [(at, one) for at, one in found.items() if one and at <= upto], in_bulk)
