"""A context that is on record, made again, or else one that is worked out for a moment; and what a fold changed."""

import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from memstore.context import served
from memstore.context.audit import Audit, audit_of, callers_list, in_format, replay_served
from memstore.context.formats.joining import with_preamble
from memstore.context.head import Head
from memstore.context.recall.for_query import context_for_query
from memstore.context.receipt import Context
from memstore.context.renderer import Rendered
from memstore.context.request import CallersParts, ContextRequest
from memstore.context.settings import Settings
from memstore.errors import InvalidInput, NotFound
from memstore.model.cache_marks import without_marks
from memstore.model.messages import ANTHROPIC, RESPONSES, Json
from memstore.model.records import Note, Summary
from memstore.model.refs import parse_ref
from memstore.model.scopes import scopes_of
from memstore.model.times import from_micros
from memstore.server import shapes
from memstore.server.access import Caller
from memstore.server.bodies import InspectRequest
from memstore.server.calls import Call, Choice, Recorded, around_folds, read_recorded, without_looks
from memstore.server.shapes import Preview
from memstore.server.timeline import previews
from memstore.storage.reader import END, Reader
from memstore.storage.tables import EVENTS, FOLDS
from memstore.visibility import group_of

_REF = re.compile(r"[echdspng]\d+")
_KEYS_STAND_IN = "masked-key-"  # see `proxy/credentials.py`
_WHERE_IT_WENT = {
    served.SERVED: "",
    served.UNANSWERED: "The proxy sent this, and no whole answer came.",
    served.SHADOW: "The proxy was in shadow mode, and sent the client's own request instead.",
    served.PRINTED: "`memstore context` printed this. Nothing shows that a model got it.",
}
_UNRECORDED = {
    served.UNMASKED: "The store masks secrets, and the caller's own text may have held some.",
    served.REWORKED: "Its replies' reasoning or citations differed from the logged ones.",
    served.RESPELLED: "The caller had a message in another form, such as a string for one text block.",
    served.COMPACTED: "It also had the provider's compaction, which is shown among the tools.",
}


@dataclass
class Origin:
    """`changed` was given out, but not as it is shown. `worked_out` is not on record. Any other kind is the call's."""

    kind: Literal["served", "unanswered", "shadow", "printed", "changed", "worked_out"]
    why: str


@dataclass
class Inspection:
    context: shapes.Context
    tools: list[Json]
    choice: Choice
    origin: Origin
    call: Call | None
    sent_instead: Json | None  # in shadow mode, the request's `system` and `messages` as they were logged
    previous: Call | None
    next: Call | None
    audit: Audit


@dataclass(frozen=True)
class Inspected:
    context: Context
    parts: CallersParts
    choice: Choice
    origin: Origin
    recorded: Recorded | None = None


class Inspector:
    def __init__(self, caller: Caller, session: str, group: str | None = None) -> None:
        self._caller, self._assembler, self._session = caller, caller.services.assembler, session
        target = caller.target(session, group)
        with caller.log.read() as reader:
            self._group = group_of(reader, session, target.group)
        self.recorded = read_recorded(caller, session)
        self._agents = without_looks(self.recorded)

    def asked(self, body: InspectRequest) -> Inspected:
        own = [one for one in self._agents if one.delivery.session == self._session]
        if own and not body.model_dump(exclude={"session", "group"}, exclude_none=True):
            return self.again(own[-1])
        with self._caller.log.read(self._session) as reader:
            position = self._position(reader, body.as_of)
        here = [one for one in self.recorded if one.delivery.upto == position]
        here = without_looks([one for one in here if body.serving in (None, one.delivery.serving)])
        name, row = self._usual_serving(position, here[-1] if here and body.serving else None)
        choice = self._chosen(body, Choice.of(row) if row else Choice())
        if body.query is None and (same := [one for one in here if one.choice == choice]):
            return self.again(same[-1])
        is_time = isinstance(body.as_of, str) and not _REF.fullmatch(body.as_of) and body.as_of != "now"
        why = "with these settings" if here else "at this moment"
        origin = Origin("worked_out", f"No context is on record {why}, so this one is only worked out.")
        parts = (row and self._parts(name, row, choice.format, position)) or CallersParts()
        request = self._request(choice, parts, body.as_of if is_time else position)
        if body.query is None:
            return Inspected(self._assembler.preview(request), parts, choice, origin)
        context = context_for_query(self._assembler, self._caller.services.search, request, body.query)
        return Inspected(context, parts, choice, Origin("worked_out", "This is only worked out, for your query."))

    def again(self, recorded: Recorded) -> Inspected:
        """Make it again, and check that against its record."""
        (delivery, row), choice = recorded, recorded.choice
        own = self._assembler.settings_for(replace(self._request(choice), session=delivery.session))
        settings = replace(own, tokenizer=row.tokenizer, confined=own.confined or row.confined)
        parts = self._parts(delivery.session, row, choice.format, delivery.upto)
        with self._caller.log.read(delivery.session) as reader:
            again = replay_served(reader, settings, self._group, row, parts or CallersParts(), delivery.upto)
        context, differences = again.context, _differences(recorded, again, own, has_parts=parts is not None)
        said = [_WHERE_IT_WENT[delivery.kind]]
        if delivery.session != self._session:
            said.append(f"It is inherited from {delivery.session}.")
        if differences:
            said += [f"The context on record had {delivery.tokens:,} tokens.", *differences]
        if recorded.has(served.MARKED):
            context = replace(context, messages=without_marks(context.messages), system=without_marks(context.system))
            said.append("Its cache marks are not recorded.")
        kind = "changed" if differences and delivery.kind in (served.SERVED, served.UNANSWERED) else delivery.kind
        origin = Origin(kind, " ".join(filter(None, said)))  # type: ignore[arg-type]
        return Inspected(context, parts or CallersParts(), choice, origin, recorded)

    def describe(self, found: Inspected) -> tuple[Context, dict[str, object]]:
        """The context as it is sent, and an `Inspection`'s other fields."""
        recorded, log = found.recorded, self._caller.log
        session = recorded.delivery.session if recorded else self._session
        settings = self._assembler.settings_for(replace(self._request(found.choice), session=session))
        place = (found.context.position, recorded.delivery.serving if recorded else END)
        earlier = [one for one in self._agents if one.delivery[1:3] < place]
        later = (one for one in self._agents if one.delivery[1:3] > place)
        # The proxy counts a host's own instructions, such as CLAUDE.md, with the tools, and sends them as the user's.
        context, format, fixed = found.context, found.choice.format, without_marks([*found.parts.tools])
        preamble, instead = [one for one in fixed if context.messages and _is_preamble(one, format)], None
        if recorded and recorded.delivery.kind == served.SHADOW and recorded.has(served.LISTED):
            with log.read(session) as reader:
                messages = callers_list(reader, settings, self._group, found.parts, place[0])
            instead = {
                "system": without_marks(found.parts.system),
                "messages": with_preamble(without_marks(messages), preamble, format),
            }
        return replace(context, messages=with_preamble(context.messages, preamble, format)), {
            "tools": [one for one in fixed if one not in preamble],
            "choice": found.choice,
            "origin": found.origin,
            "call": recorded and recorded.call,
            "sent_instead": instead,
            "previous": earlier[-1].call if earlier else None,
            "next": next((one.call for one in later), None),
            "audit": audit_of(found.context, log, settings, self._group),
        }

    def _request(
        self, choice: Choice, parts: CallersParts | None = None, as_of: int | str | None = None
    ) -> ContextRequest:
        fields = vars(choice) | (vars(parts) if parts else {})
        return ContextRequest(session=self._session, group=self._group, as_of=as_of, **fields)

    def _chosen(self, body: InspectRequest, usual: Choice) -> Choice:
        """With a budget of the caller's own, the agent's other settings do not apply, but for its format."""
        if body.budget is not None:
            usual = Choice(self._assembler.settings_for(self._request(Choice(body.budget))).budget, usual.format)
        return replace(usual, **body.model_dump(include=set(vars(usual)) - {"budget"}, exclude_none=True))

    def _usual_serving(self, position: int, named: Recorded | None) -> tuple[str, served.Served | None]:
        """The agent's settings at a position, with the session that has them."""
        earlier = [one for one in self._agents if one.delivery.upto <= position]
        if nearest := named or next(iter(earlier[-1:] or self._agents), None):
            return nearest.delivery.session, nearest.served
        # An older format kept the settings, but no record of each context.
        with self._caller.log.read(self._session) as reader:
            for name, upto in reversed(reader.stretches(self._session, 0, position)):
                if rows := reader.servings(name, since_upto=upto, upto=upto):
                    return name, served.Served.from_row(rows[-1])
        return self._session, None

    def _parts(self, session: str, row: served.Served, format: str, position: int) -> CallersParts | None:
        """The agent's own instructions and tools, which take their room at any budget and in any format."""
        with self._caller.log.read() as reader:
            parts = served.request_of(reader, session, row)
        if parts and parts.instructions:
            parts = replace(parts, instructions=[one for one in parts.instructions if one[0] <= position])
        return in_format(parts, format) if parts and format != row.format else parts

    def _position(self, reader: Reader, as_of: int | str | None) -> int:
        """A ref stands for the first context on record before the next event, or else for its own position."""
        if not (isinstance(as_of, str) and _REF.fullmatch(as_of)):
            return self._assembler.position(reader, self._session, self._group, None if as_of == "now" else as_of)
        record, reach = self._caller.record(reader, as_of), dict(reader.stretches(self._session))
        end = record.last_event if isinstance(record, Summary) else record.position
        applies = isinstance(record, Note) and record.scope in scopes_of(self._session, self._group)
        if not applies and end > reach.get(record.session or "", 0):
            raise InvalidInput(f"{as_of} is not of the session {self._session!r}, so it names no moment in it")
        following = next((event.position for event in reader.events(self._session, end, END, 1)), END)
        called = (one.delivery.upto for one in self._agents if end <= one.delivery.upto < following)
        return min(next(called, end), reader.watermark(self._session, self._group))


def _differences(recorded: Recorded, again: Rendered, own: Settings, has_parts: bool) -> list[str]:
    """How a context that was made again, by a reader with these settings, differs from the one on record."""
    (delivery, row), (context, made) = recorded, again
    known = [text for flag, text in _UNRECORDED.items() if recorded.has(flag)]
    if _KEYS_STAND_IN in context.text:
        known.append("It had the caller's API key, where the log has a stand-in.")
    is_own_count = own.tokenizer == row.tokenizer
    is_alike = made == row and (context.tokens == delivery.tokens or not is_own_count)
    if is_alike and served.checksum_of(context, made.is_whole, delivery.flags) == delivery.checksum:
        return known
    may_be_respelled = served.has_own_spelling(row.is_whole, delivery.flags)
    causes = {
        "Its instructions and tools have been forgotten.": not has_parts,
        "It also had evidence for a query, which is not recorded.": row.has_evidence,
        "The agent counted with its own tokenizer.": not is_own_count,
        "The agent could see more of the store than this token may.": own.confined and not row.confined,
        _UNRECORDED[served.RESPELLED]: is_alike and may_be_respelled and not known,
    }
    known += [text for text, applies in causes.items() if applies][:1]
    return known or ["Since then, something in it has been forgotten, or memstore has changed."]


def _is_preamble(part: Json, format: str) -> bool:
    return part.get("type") == "text" if format == ANTHROPIC else format == RESPONSES and part.get("role") == "user"


@dataclass(frozen=True)
class FoldChange:
    """`after` is the first context on record that began with it, and `before` the one before that."""

    ts: datetime
    method: str
    tokens_before: int  # had it not been made
    tokens_after: int
    before: Call | None = None
    after: Call | None = None
    events_left: list[Preview] = field(default_factory=list)  # were messages, and are now at most quoted in memory
    events_cut: list[Preview] = field(default_factory=list)  # were whole, and are now shown in part
    lines_left: list[str] = field(default_factory=list)  # of the memory


def fold_change(caller: Caller, session: str, position: int) -> FoldChange:
    with caller.log.read(session) as reader:
        caller.session(reader, session)
        if not any(position <= last and position in reader.fold_keys(name) for name, last in reader.stretches(session)):
            raise NotFound(f"the session {session!r} has no fold at the position {position}")
        fold = reader.records(FOLDS, [position], session)[0]
    inspector = Inspector(caller, session)
    earlier, first = around_folds(inspector.recorded).get(position, (None, None))
    change = FoldChange(from_micros(fold.micros), fold.method, fold.tokens_before, fold.tokens_after)
    if not (earlier and first):
        return replace(change, after=first.call if first else None)
    before, after = inspector.again(earlier).context, inspector.again(first).context
    with caller.log.read(session) as reader:
        left = {*before.receipt.shown, *before.receipt.extracted} - {*after.receipt.shown, *after.receipt.extracted}
        cut = {*before.receipt.shown} & {*after.receipt.extracted}
        kept = {*_memory(reader, session, after)}
        return replace(
            change,
            before=earlier.call,
            after=first.call,
            events_left=_previews(reader, session, left),
            events_cut=_previews(reader, session, cut),
            lines_left=[line for line in _memory(reader, session, before) if kept and line not in kept],
        )


def _previews(reader: Reader, session: str, refs: set[str]) -> list[Preview]:
    return previews(reader, reader.records(EVENTS, sorted(parse_ref(ref).position for ref in refs), session), session)


def _memory(reader: Reader, session: str, context: Context) -> list[str]:
    folds = reader.records(FOLDS, [context.receipt.fold] if context.receipt.fold else [], session)
    return [line for fold in folds for text in Head.from_json(fold.body_json).memory for line in text.split("\n")]
