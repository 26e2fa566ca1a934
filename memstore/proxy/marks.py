"""Marks, by which a later request finds the session of an earlier one.

Each is a hash of the whole start of a list, keyed by the caller's credentials, group and end user. It is stored as a
key of the event that was then the session's last.
"""

import hashlib
import json
from collections.abc import Iterator

from memstore.model.messages import Json
from memstore.proxy.splitting import Message
from memstore.proxy.turn import Turn, after_last_reply
from memstore.storage.reader import Reader
from memstore.storage.series import Series
from memstore.storage.writer import Writer

# What an exchange leaves a mark of.
ANSWERED = "answered"  # the request and its reply
ASKED = "asked"  # the request, for a client that sends it again or rewrites the reply
BEFORE = "before"  # the request without its last prompt, for a client that rewrites that

_COPIES_TRIED = 256  # the latest of the conversations that are alike so far
_DIGEST_BYTES = 16


class Marks:
    """The marks of a request's list, and of a reply to it."""

    def __init__(self, turn: Turn, reply: list[Json] | None = None) -> None:
        self._turn = turn
        self.said = [one for one in [*turn.messages, *map(Message, reply or ())] if one.is_said]
        self._digests = memoryview(b"".join([message.digest for message in self.said]))

    def of_start(self, kind: str, length: int) -> bytes:
        """Stands for so many of the `said` messages."""
        return self._mark(kind, hashlib.sha256(self._digests[: length * _DIGEST_BYTES]).hexdigest())

    def of_reply(self, length: int) -> bytes:
        """Stands for the last of so many messages alone, for a client that has changed something before it."""
        return self._mark("reply", self.said[length - 1].digest.hex())

    def of_id(self, given: object) -> bytes:
        """For a response, an item or a conversation that the provider holds."""
        return self._mark("id", given)

    def of_exchange(self, asked: int) -> list[bytes]:
        """`asked` of the messages were the request's."""
        marks = [self.of_start(ASKED, asked)]
        if len(self.said) > asked:
            marks += [self.of_start(ANSWERED, len(self.said)), self.of_reply(len(self.said))]
        if before := after_last_reply(self.said[:asked]):
            marks.append(self.of_start(BEFORE, before))
        return marks

    def _mark(self, *parts: object) -> bytes:
        turn = self._turn
        text = json.dumps([turn.group, [*parts, *filter(None, [turn.end_user])]])
        return hashlib.blake2b(text.encode(), key=turn.credentials.digest, digest_size=16).digest()


def leave(writer: Writer, marks: list[bytes], position: int) -> None:
    for mark in marks:
        Series("relayed", mark.hex()).append(writer, position)


def marked(reader: Reader, mark: bytes) -> Iterator[int]:
    """The positions of the events that have a mark, the latest first."""
    series = Series("relayed", mark.hex())
    copies = range(series.count(reader))[::-1][:_COPIES_TRIED]
    return filter(None, (series.get(reader, copy) for copy in copies))
