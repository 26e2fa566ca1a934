"""The contexts that a session is on record as having been given, with those that it inherits."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from memstore.context.served import PRINTED, SERVED, SHADOW, UNANSWERED, Served, read_served
from memstore.model.messages import OPENAI
from memstore.model.times import from_micros
from memstore.server.access import Caller
from memstore.storage.queries.contexts import Delivery

_KINDS = (SERVED, SHADOW, UNANSWERED, PRINTED)  # a context that went several ways counts as the first of them


@dataclass(frozen=True)
class Choice:
    """The arguments of `session.context` that shape a context."""

    budget: int = 8000
    format: str = OPENAI
    max_message_tokens: int | None = None
    recall: str | None = None

    @staticmethod
    def of(served: Served) -> "Choice":
        return Choice(served.budget, served.format, served.max_message_tokens, served.recall)


@dataclass(frozen=True)
class Call:
    """A context on record. To inspect it, give its session, its `serving`, and its position as `as_of`."""

    session: str
    position: int
    serving: int
    kind: str
    ts: datetime
    tokens: int
    choice: Choice


class Recorded(NamedTuple):
    delivery: Delivery
    served: Served

    @property
    def choice(self) -> Choice:
        return Choice.of(self.served)

    @property
    def call(self) -> Call:
        session, position, serving, kind, micros, tokens, *_ = self.delivery
        return Call(session, position, serving, kind, from_micros(micros), tokens, self.choice)

    def has(self, flag: str) -> bool:
        return flag in self.delivery.flags.split()


def read_recorded(caller: Caller, session: str) -> list[Recorded]:
    """In the order in which they were made."""
    waiting = caller.log.waiting_deliveries()
    with caller.log.read(session) as reader:
        deliveries, reach = reader.deliveries(session), dict(reader.stretches(session))
        rows = {(name, row.number): row for name in reach for row in read_served(reader, name)}
    deliveries += [one for one in waiting if one.upto <= reach.get(one.session, 0)]
    found: dict[object, Recorded] = {}
    for delivery in sorted(
        deliveries, key=lambda one: (one.upto, one.session == session, one.serving, _KINDS.index(one.kind))
    ):
        row = rows.get((delivery.session, delivery.serving))
        if row and row.upto <= delivery.upto:  # else its session was forgotten while it waited
            found.setdefault(delivery[:3], Recorded(delivery, row))
    return [*found.values()]


def without_looks(recorded: list[Recorded]) -> list[Recorded]:
    """What `memstore context` printed is the agent's only if it has no other way."""
    return [one for one in recorded if one.delivery.kind != PRINTED] or recorded


def around_folds(recorded: list[Recorded]) -> dict[int, tuple[Recorded | None, Recorded]]:
    """For each fold's position, the first context that began with it, after the one before that in its format."""
    found: dict[int, tuple[Recorded | None, Recorded]] = {}
    last: dict[str, Recorded] = {}
    for one in without_looks(recorded):
        if one.served.fold:
            found.setdefault(one.served.fold, (last.get(one.served.format), one))
        last[one.served.format] = one
    return found
