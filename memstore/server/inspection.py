"""The context at a moment, the settings that the agent used, and whether it really got it. Nothing is written."""

import bisect
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from memstore.context.audit import Audit, audit_of
from memstore.context.receipt import Context
from memstore.context.renderer import Rendered
from memstore.context.replaying import replay_served
from memstore.context.request import ContextRequest
from memstore.context.served import Served, read_served
from memstore.context.settings import Settings
from memstore.errors import InvalidInput
from memstore.model.messages import OPENAI
from memstore.model.records import Note, Summary
from memstore.model.scopes import scopes_of
from memstore.server import shapes
from memstore.server.access import Caller
from memstore.server.bodies import InspectRequest
from memstore.storage.reader import END, Reader
from memstore.storage.tables import FOLDS
from memstore.visibility import group_of

_EVENTS_TO_A_REPLY = 20  # with more, a session is not a model's loop, and a context may follow any event
_REF = re.compile(r"[echdspn]\d+")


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

    @staticmethod
    def of_fold(key: str, budget: int) -> "Choice":
        """`key` is a `Settings.key`, or that of a provider's window, which has the format in the same place."""
        first, format, cap, *rest = key.split()
        recall = next((word.removeprefix("recall=") for word in rest if word.startswith("recall=")), None)
        return Choice(budget, format, int(cap) if first.isdigit() and cap.isdigit() else None, recall)


def choice_at(reader: Reader, session: str, position: int, format: str | None) -> Choice:
    """The latest by a position, or else the first after it. A look in another format is not the agent's."""
    rows = [row for row in read_served(reader, session) if format in (None, row.format)]
    if rows:
        [(usual, _)] = Counter(row.format for row in rows).most_common(1)
        rows = [row for row in rows if row.format == usual]
        return Choice.of(next((row for row in reversed(rows) if row.upto <= position), rows[0]))
    for fold in reader.records(FOLDS, sorted(reader.folds_after(session))[-1:], session):  # from format 1
        return Choice.of_fold(fold.settings, fold.budget)
    return Choice()


def moments(positions: Sequence[int], roles: Sequence[str], recorded: Sequence[int]) -> list[int]:
    """Where contexts were recorded, where a reply shows that one was asked for, and at the last event. All in order."""
    last = len(positions) - 1
    asked = [at for at in range(last) if roles[at] != "assistant" and roles[at + 1] == "assistant"]
    found = {*recorded}
    is_models_loop = len(asked) * _EVENTS_TO_A_REPLY > last >= 0
    for at in [*asked, last] if is_models_loop else range(last + 1):
        found.add(settled(positions[at], positions[at + 1] if at < last else END, recorded))
    return sorted(found)


def settled(event: int, following: int, recorded: Sequence[int]) -> int:
    """The position of the context between two events. It is later than the first if a fold had to be made."""
    before = bisect.bisect_left(recorded, following)
    return max(event, recorded[before - 1]) if before else event


@dataclass
class Origin:
    """`served` is on record. `inferred` is what the record and a reply imply. `worked_out` is neither."""

    kind: Literal["served", "inferred", "worked_out"]
    why: str


@dataclass
class Inspection:
    context: shapes.Context
    audit: Audit
    choice: Choice
    origin: Origin


@dataclass(frozen=True)
class Inspected:
    context: Context
    choice: Choice
    origin: Origin
    settings: Settings


class Inspector:
    def __init__(self, caller: Caller, session: str, group: str | None = None) -> None:
        self._caller, self._assembler, self._session = caller, caller.services.assembler, session
        target = caller.target(session, group)
        with caller.log.read() as reader:
            self._group = group_of(reader, session, target.group)

    def asked(self, body: InspectRequest) -> Inspected:
        """Without a budget, the settings are those that the agent used."""
        with self._caller.log.read(self._session) as reader:
            position = self._position(reader, body.as_of)
            choice = Choice(body.budget or 0, body.format or Choice.format, body.max_message_tokens, body.recall)
            if body.budget is None:
                used = choice_at(reader, self._session, position, body.format)
                choice = replace(used, **body.model_dump(include=set(vars(used)), exclude_none=True))
        if body.query is None:
            return self.at(position, choice)
        as_of = body.as_of if isinstance(body.as_of, str) and not _REF.fullmatch(body.as_of) else position
        origin = Origin("worked_out", "Queries are not recorded.")
        return Inspected(self._worked_out(choice, as_of, body.query), choice, origin, self._settings(choice))

    def at(self, position: int, choice: Choice) -> Inspected:
        settings, rendered = self._settings(choice), None
        with self._caller.log.read(self._session) as reader:
            rows = reader.servings(self._session, choice.format, since_upto=position, upto=position)
            served = Served.from_row(rows[-1]) if rows else None
            if served is None:
                origin = Origin("worked_out", "There is no record of a context in this format by then.")
            elif Choice.of(served) != replace(choice, budget=settings.budget):
                origin = Origin("worked_out", f"The agent used other settings, with a budget of {served.budget:,}.")
            else:
                own = replace(settings, tokenizer=served.tokenizer, confined=settings.confined or served.confined)
                rendered = replay_served(reader, own, self._group, served, position)
                origin = self._origin(reader, served, rendered, settings)
        return Inspected(rendered.context if rendered else self._worked_out(choice, position), choice, origin, settings)

    def audit(self, inspected: Inspected) -> Audit:
        return audit_of(inspected.context, self._caller.log, inspected.settings, self._group)

    def _settings(self, choice: Choice) -> Settings:
        return self._assembler.settings_for(ContextRequest(session=self._session, **vars(choice)))

    def _worked_out(self, choice: Choice, as_of: int | str, query: str | None = None) -> Context:
        session = self._caller.store.session(self._session, self._group)
        return session.context(query=query, as_of=as_of, **vars(choice))

    def _origin(self, reader: Reader, served: Served, rendered: Rendered | None, settings: Settings) -> Origin:
        if rendered is None:
            return Origin("worked_out", "The agent's instructions and tools have been forgotten.")
        if served.has_evidence:
            return Origin("worked_out", "The agent's context also had evidence for a query, which is not recorded.")
        if served.tokenizer != settings.tokenizer:
            return Origin("worked_out", "The agent counted with its own tokenizer, so messages may be cut elsewhere.")
        if settings.confined and not served.confined:
            return Origin("worked_out", "The agent could see more of the store than this token may.")
        position = rendered.context.position
        newest, following = (
            reader.last_events(self._session, 0, position, 1),
            reader.events(self._session, position, END, 1),
        )
        if rendered.served == served and all(event.position <= served.upto for event in newest):
            if rendered.context.tokens == served.tokens:
                return Origin("served", "It is on record that this context was given out.")
            return Origin(
                "worked_out", f"The context on record had {served.tokens:,} tokens, and cannot be made again."
            )
        if rendered.served == served and following and newest[0].role != "assistant" == following[0].role:
            why = f"The reply {following[0].ref} came next. Only changes are recorded, and this context had only grown."
            return Origin("inferred", why)
        return Origin("worked_out", "Nothing shows that the agent asked for a context at this moment.")

    def _position(self, reader: Reader, as_of: int | str | None) -> int:
        if not (isinstance(as_of, str) and _REF.fullmatch(as_of)):
            return self._assembler.position(reader, self._session, self._group, as_of)
        record, reach = self._caller.record(reader, as_of), dict(reader.stretches(self._session))
        end = record.last_event if isinstance(record, Summary) else record.position
        applies = isinstance(record, Note) and record.scope in scopes_of(self._session, self._group)
        if not applies and end > reach.get(record.session or "", 0):
            raise InvalidInput(f"{as_of} is not of the session {self._session!r}, so it names no moment in it")
        following = next((event.position for event in reader.events(self._session, end, END, 1)), END)
        rows = reader.servings(self._session, since_upto=end, upto=following - 1)
        return min(
            settled(end, following, sorted(row.upto for row in rows)), reader.watermark(self._session, self._group)
        )
