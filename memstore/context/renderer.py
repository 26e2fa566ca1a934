"""One session's context under one set of settings, kept up to date as the log grows."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from memstore.context import instructions
from memstore.context.active_notes import ActiveNotes
from memstore.context.block import Block
from memstore.context.fold import FoldMaker
from memstore.context.formats import TEXT, anthropic
from memstore.context.group import GroupRecall
from memstore.context.head import Head
from memstore.context.layout import lay_out
from memstore.context.prefix import Prefix, gaps_in, prefix_of
from memstore.context.receipt import Context, Cover, Receipt
from memstore.context.recent import Recent
from memstore.context.request import Request
from memstore.context.served import Served, ServedSince
from memstore.context.settings import Caps, Settings
from memstore.context.system import SystemPart, describe_pins, system_part
from memstore.context.view import View
from memstore.errors import MemstoreError
from memstore.model.messages import ANTHROPIC, MESSAGE_FRAMING, Json
from memstore.model.records import Event
from memstore.model.refs import range_ref
from memstore.model.text import CHARS_PER_TOKEN_AT_MOST
from memstore.model.tokens import RoundCounter
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS, FOLDS

if TYPE_CHECKING:
    from memstore.context.recall.recorded import RecordedEvidence


class Rendered(NamedTuple):
    context: Context
    served: Served


class Unanswered(NamedTuple):
    """Messages from the user that no evidence has been looked up for."""

    messages: list[Event]
    context: Context | None  # None if it is time to fold
    is_opening: bool


class _Pins(NamedTuple):
    revised: int
    text: str
    refs: tuple[str, ...]


class Renderer:
    """Everything here is a cache: a new renderer gives the same context as a long-lived one."""

    def __init__(self, settings: Settings, group: str | None, folds: bool = True) -> None:
        self.settings, self._folds = settings, folds
        self.active = ActiveNotes(())
        self._upto = self._retractions = 0  # as of the last `advance`
        self.fold_position: int | None = None
        # Until the first fold, nothing is cut but at the caller's wish.
        most = settings.max_message_tokens or settings.budget
        self.head = Head(Caps(most, most, settings.budget))
        self._recent = Recent(settings, self.head.caps)
        self._events: list[Event] | None = None  # those after the cut; None if they cannot possibly fit
        self._instructions: list[Event] = []  # those that stood at the fold
        self._warned = 0
        self.served = ServedSince(settings.session, settings.format, 0)
        self._group = GroupRecall(settings, group) if group is not None and settings.recall == "group" else None
        self._is_due = False
        # The start of a context seldom changes, and may be most of it.
        self._pins, self._count = _Pins(0, "", ()), RoundCounter(settings.count)
        self._start_settings, self._tokens = replace(settings, count=self._count), 0
        self.evidence: RecordedEvidence | None = None
        if settings.recall:
            from memstore.context.recall import recorded  # it needs the search library

            self.evidence = recorded.RecordedEvidence(settings)

    def advance(self, reader: Reader, view: View, active: ActiveNotes) -> None:
        session, read_upto, upto = view.session, self._upto, view.position
        if not self._folds and len(active.retracted.changes) != self._retractions:
            self._events, read_upto = [], 0
        self.active, self._upto, self._retractions = active, upto, len(active.retracted.changes)
        position = reader.fold_position(session, self.settings.key, upto) if self._folds else None
        if position and position != self.fold_position:
            self._adopt(reader, Head.from_json(reader.records(FOLDS, [position], session)[0].body_json))
            self.fold_position = position
        self._is_due = bool(self._group and self._group.is_due(reader, self.head, self.active))
        if self.evidence:
            self.evidence.advance(reader, self.head.upto, upto)
        most = min(self.settings.budget // MESSAGE_FRAMING, 2**62)  # a database takes no larger limit
        if self._events is None:
            newest = reader.last_events(session, self.head.cut, upto, 1)
            # Forgetting leaves gaps in the numbers.
            has_gaps = view.generation or (self.active.retracted and not self._folds)
            if newest and not has_gaps and newest[0].number - self.head.folded > most:
                return
            self._events, read_upto = [], 0
        self._events += self._read_events(reader, view, max(read_upto, self.head.cut), most + 1)
        if len(self._events) > most:
            self._events = None
        else:
            self.served.advance(reader, upto)

    def estimate_bytes(self) -> int:
        """Within a factor of about two, without what the last fold read."""
        events, notes = self._events or (), len(self.active.pins) + len(self.active.notes)
        chars = sum(len(event.message_json) for event in events)
        return 10_000 + 3 * chars + 1500 * len(events) + 12 * self._tokens + 600 * notes

    def warn_of_lost_instructions(self) -> None:
        since, self._warned = max(self._warned, self.head.upto), self.active.upto
        if self._events and self._events[-1].position > since:
            logged = list(self.active.keep(event for event in self._events if event.role == "system"))
            if new := [event for event in logged if event.position > since]:
                instructions.warn_of_losses(self._standing(logged[: -len(new)]), new)

    def _read_events(self, reader: Reader, view: View, after: int, limit: int) -> list[Event]:
        """Only a fold needs the retracted ones, and a rewind may have left any number of them."""
        events: list[Event] = []
        for first, last in () if self._folds else self.active.retracted:
            if first > after + 1 and len(events) < limit:
                events += reader.events(view.session, after, first - 1, limit - len(events))
            after = max(after, last)
        return events + view.events(reader, after, limit - len(events))

    def unanswered(self, reader: Reader, request: Request) -> Unanswered | None:
        messages, is_opening = self.evidence.unanswered(reader, self.active) if self.evidence else ([], False)
        rendered = self.render(request) if messages else None
        if rendered and self.evidence:  # else a fold is due, which will drop the evidence that they have
            messages = [*itertools.filterfalse(self.evidence.is_looked_up, messages)]
        return Unanswered(messages, rendered.context if rendered else None, is_opening) if messages else None

    def fold(self, reader: Reader, view: View, request: Request, free: int = 0) -> Head:
        maker = FoldMaker(self.settings, self._group, view.past)
        return maker.fold(reader, self.active, self.head, self._recent, self._events, request, free)

    def render_unrecorded(self, reader: Reader, view: View, request: Request, free: int = 0) -> Rendered:
        """Fold without recording it. The renderer is of no further use."""
        self._adopt(reader, self.fold(reader, view, request, free))
        self.fold_position, self._is_due, self.evidence = None, False, None
        self._events = list(reader.scan(self.settings.session, self.head.cut, self.active.upto))
        self.served.advance(reader, self.active.upto)
        if (rendered := self.render(request)) is None:
            raise MemstoreError(f"a new fold of {self.settings.session!r} does not fit its budget; please report this")
        return rendered

    def _adopt(self, reader: Reader, head: Head) -> None:
        if head.caps != self._recent.caps:
            self._recent = Recent(self.settings, head.caps)
        self._recent.forget_before(head.cut)
        if head.instructions != self.head.instructions:
            self._instructions = reader.records(EVENTS, head.instructions, self.settings.session)
        if self._events is not None:
            self._events = (
                [event for event in self._events if event.position > head.cut] if head.cut >= self.head.cut else None
            )
        self.head, self.served = head, ServedSince(self.settings.session, self.settings.format, head.cut)

    def _standing(self, events: Sequence[Event]) -> list[Event]:
        return instructions.standing(self._instructions, (one for one in events if one.position > self.head.upto))

    def render(self, request: Request, whole_budget: int = 0) -> Rendered | None:
        """The context, or None if it is time to fold. The caller's whole list may take `whole_budget`."""
        head, active, budget = self.head, self.active, self.settings.budget
        if self._events is None or self._is_due or active.fold_asked > head.upto or 0 < head.upto < active.revised:
            return None
        events = list(active.keep(self._events)) if active.retracted else self._events
        logged = [event for event in events if event.role == "system"]
        standing = [one for one in self._standing(logged) if one.position <= head.cut or not one.parsed.stays_in_place]
        standing = standing if request.sends_logged and self.settings.is_named else []
        if not head.upto and sum(len(one.parsed.content) for one in standing) > budget * CHARS_PER_TOKEN_AT_MOST:
            return None
        if self._pins.revised != active.revised:
            pins = active.pins.values()
            self._pins = _Pins(active.revised, describe_pins(pins), tuple(pin.ref for pin in pins))
        self._count.begin_round()
        start = system_part(self._start_settings, request, standing, self._pins.text, may_cut=bool(head.upto))
        may_be_whole = request.whole is not None and not (head.upto or active.pins or active.notes or standing)
        whole_room = max(budget, whole_budget if may_be_whole else 0) - start.tokens
        may_cut = bool(head.upto or self.settings.max_message_tokens)
        memory_tokens = sum(self._count(text) + MESSAGE_FRAMING for text in head.memory)
        if (blocks := self._blocks(events, whole_room - memory_tokens, may_cut)) is None:
            return None
        gaps = gaps_in(head, events, self._events[-1].number if self._events else 0)
        prefix = prefix_of(request, start, head, gaps, blocks)
        since = max((event.position for event in standing), default=0)

        if (
            may_be_whole
            and request.whole is not None
            and not any(block.is_repaired or block.recalled for block in blocks)
        ):
            own = prefix.with_callers_list(blocks, self.settings.redacts)
            tokens = sum(block.tokens + block.thinking_tokens + block.lost_tokens for block in blocks)
            if tokens <= whole_room and self.served.with_valid_thinking(blocks, own, since) == blocks:
                receipt = self._receipt(start, blocks, logged, standing, 0, tokens)
                return self._rendered(request, request.whole, request.system, start, blocks, receipt, own)

        if self.settings.format == ANTHROPIC and not head.memory:
            memory_tokens = self.settings.count(anthropic.OPENING) + MESSAGE_FRAMING
        room = budget - start.tokens - memory_tokens
        sent = self.served.with_valid_thinking(blocks, prefix, since)
        # A fold that changed nothing before some thinking leaves it valid. If it left no room for it, that goes first.
        if sum(block.tokens + block.thinking_tokens for block in sent if block.position <= head.upto) > room:
            prefix = prefix.renamed(f"after {head.upto}")
            sent = self.served.with_valid_thinking(blocks, prefix, since)
        if (tokens := sum(block.tokens + block.thinking_tokens for block in sent)) > room:
            return None
        messages = lay_out(self.settings.format, request, start, head.memory, head.cut, sent)
        receipt = self._receipt(start, sent, logged, standing, memory_tokens, tokens)
        return self._rendered(request, messages, start.system, start, sent, receipt, prefix)

    def _blocks(self, events: list[Event], room: int, may_cut: bool) -> list[Block] | None:
        notes = self.active.notes_after(self.head.upto, self.settings.budget // MESSAGE_FRAMING + 1)
        noted = (
            replace(self._recent.note(note), position=self.served.first_shown(note.position, self.active.upto))
            for note in notes
        )
        blocks, recalled = [], self.evidence.blocks if self.evidence else ()
        for block in itertools.chain(self._recent.newest_first(events), noted, recalled):
            room -= block.tokens
            if room < 0 or (block.is_cut and not may_cut):
                return None
            blocks.append(block)
        return sorted(blocks, key=lambda block: (block.position, block.note)) if room >= 0 else None

    def _rendered(
        self,
        request: Request,
        messages: list[Json],
        system: str | list[Json] | None,
        start: SystemPart,
        blocks: list[Block],
        receipt: Receipt,
        prefix: Prefix,
    ) -> Rendered:
        if len(self._pins.refs) != len(self.active.pins) or self._pins.text not in start.text:
            raise MemstoreError("a pin is missing from the context; please report this")
        if self.settings.format == ANTHROPIC and request.instructions is None:
            system = system or ""
        text = "\n\n".join(filter(None, [start.text, *self.head.memory, *(block.text for block in blocks)]))
        tokens = receipt.system_tokens + receipt.memory_tokens + receipt.recent_tokens + receipt.recalled_tokens
        upto, self._tokens = self.active.upto, tokens
        context = Context(messages, None if self.settings.format == TEXT else system, text, tokens, upto, receipt)
        served = Served.of(self.settings, request, prefix, self.fold_position, upto, tokens)
        return Rendered(context, replace(served, is_whole=True) if messages is request.whole else served)

    def _receipt(
        self,
        start: SystemPart,
        blocks: list[Block],
        logged: list[Event],
        standing: list[Event],
        memory_tokens: int,
        recent_tokens: int,
    ) -> Receipt:
        head, sent = self.head, {event.position for event in standing}
        extracted = {position for block in blocks for position in block.extracted} | {*start.cut}
        shown = ({position for block in blocks for position in block.shown} | sent) - extracted
        new_notes = [block for block in blocks if block.note]
        recalled_tokens = sum(block.tokens for block in blocks if block.recalled)
        return Receipt(
            budget=self.settings.budget,
            fold=self.fold_position,
            system_tokens=start.tokens,
            memory_tokens=memory_tokens,
            recent_tokens=recent_tokens - recalled_tokens,
            pins=self._pins.refs,
            notes=(*head.notebook.notes, *(f"n{block.note}" for block in new_notes if not block.is_cut)),
            notes_left_out=head.notebook.notes_left_out + sum(block.is_cut for block in new_notes),
            shown=tuple(f"e{position}" for position in sorted(shown)),
            extracted=tuple(f"e{position}" for position in sorted(extracted)),
            superseded=tuple(one.ref for one in logged if one.position not in shown and one.position not in extracted),
            covered=tuple(Cover(*cover) for cover in head.covers),
            history=head.notebook.history,
            recalled=tuple(ref for block in blocks for ref in block.recalled),
            recalled_tokens=recalled_tokens,
            retracted=tuple(range_ref(first, last) for first, last in self.active.retracted),
        )
