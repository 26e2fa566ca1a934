"""Which sessions `--control` leaves without folds and memory tools, so that the report can compare the two sides."""

import json
from typing import NamedTuple

from memstore.proxy.filing import Place
from memstore.proxy.sessions import has_begun
from memstore.storage.log import Log
from memstore.storage.reader import Reader
from memstore.storage.tables import MEASURES
from memstore.storage.writer import fingerprint


class Side(NamedTuple):
    name: str  # memory or control
    root: str  # the session whose name chose it
    is_recorded: bool = False

    @property
    def is_control(self) -> bool:
        return self.name == "control"


def side_by_name(session: str, share: float) -> Side:
    """The same on every machine."""
    draw = int.from_bytes(fingerprint("control", session)[:6]) / 2**48
    return Side("control" if draw < share else "memory", session)


def side_of(log: Log, place: Place, share: float) -> Side | None:
    """None for a session that was under way before the trial. It goes on as it was, and so do its children."""
    with log.read() as reader:
        return _side_of(reader, place.target.name, place.turn.host.parent if place.turn.host else None, share)


def _side_of(reader: Reader, session: str, started_by: str | None, share: float) -> Side | None:
    if position := reader.key_position(_key(session)):
        for measure in reader.records(MEASURES, [position], session):  # unless it has been forgotten
            data = json.loads(measure.data_json)
            return Side(data["side"], data["root"], is_recorded=True)
    if has_begun(reader, session):
        return None
    row = reader.session(session)
    parent = started_by or (row.parent if row else None)
    if parent is None or (row and row.is_unnamed and not _inherits_a_call(reader, parent, row.forked_at or 0)):
        return side_by_name(session, share)
    side = _side_of(reader, parent, None, share)
    return side and side._replace(is_recorded=False)


def _inherits_a_call(reader: Reader, parent: str, forked_at: int) -> bool:
    """If not, the two only open alike, as with fixed examples, and every conversation would land on one side."""
    return forked_at > (reader.key_position(_key(parent)) or forked_at)


def record_side(log: Log, session: str, side: Side) -> None:
    """From then on the session keeps it, whatever the share."""
    with log.write(session) as writer:
        if writer.session(session):
            writer.append_measure(session, log.now(), "side", {"side": side.name, "root": side.root}, _key(session))


def record_overflow(log: Log, session: str, refused_tokens: int) -> None:
    with log.write(session) as writer:
        if writer.session(session):
            writer.append_measure(session, log.now(), "overflow", {"refused_tokens": refused_tokens})


def _key(session: str) -> bytes:
    return fingerprint(session, "side")
