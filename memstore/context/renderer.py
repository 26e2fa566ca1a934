"""One session's context under one set of settings. Between folds, each context extends the one before it."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from memstore.background import collector_paused
from memstore.context.active_notes import ActiveNotes
from memstore.context.fold import FoldMaker, cache_has_expired, call_for_fold, offers_reading
from memstore.context.formats import TEXT
from memstore.context.group import GroupRecall
from memstore.context.head import Head
from memstore.context.layout import copied, lay_out
from memstore.context.receipt import Context, Cover, Receipt
from memstore.context.recent import Block, Recent, Tail
from memstore.context.request import CallersParts
from memstore.context.served import Prefix, Served, ServedSince, changes_in, digest_of_start, digests_of, prefix_of
from memstore.context.settings import FILLED_SHARE, Caps, Settings
from memstore.context.system import SystemPart, describe_pins, standing_after, system_part, warn_of_losses
from memstore.context.view import View
from memstore.errors import MemstoreError
from memstore.model.dialect import OPENING
from memstore.model.messages import ANTHROPIC, DIALECTS, MESSAGE_FRAMING, Json
from memstore.model.records import Event
from memstore.model.refs import range_ref
from memstore.model.text import CHARS_PER_TOKEN_AT_MOST
from memstore.model.times import MINUTE
from memstore.model.tokens import RoundCounter
from memstore.reading.authors import is_request
from memstore.storage.reader import END, Reader
from memstore.storage.tables import EVENTS, FOLDS

if TYPE_CHECKING:
    from memstore.context.recall.recorded import RecordedEvidence

_LOGGED_WITHIN = MINUTE  # of being foreseen


class Rendered(NamedTuple):
    context: Context
    served: Served


class Unanswered(NamedTuple):
    """Messages from the user that no evidence has been looked up for."""

    messages: list[Event]
    context: Context | None  # None if it is time to fold
    is_opening: bool


class _Start(NamedTuple):
    """All that comes before the recent events. It seldom changes, and may be most of a context."""

    made_from: list[Any]
    system: SystemPart
    pins: tuple[str, ...]
    covered: tuple[Cover, ...]
    memory_tokens: int
    digest: str
    request_digests: Json


class Renderer:
    """Everything here is a cache: a new renderer gives the same context as a long-lived one."""

    def __init__(self, settings: Settings, group: str | None, folds: bool = True) -> None:
        """Without `folds`, it shows the whole session whatever folds are on record."""
        self.settings, self._folds = settings, folds
        self.active, self._upto = ActiveNotes(()), 0
        self.fold_position: int | None = None
        # Until the first fold, nothing is cut but at the caller's wish.
        most = settings.max_message_tokens or settings.budget
        self.head = Head(Caps(most, most, settings.budget))
        self.served = ServedSince(settings.session, settings.format, 0)
        self._recent = Recent(settings, self.head.caps)
        self._events: list[Event] | None = None  # all after the cut; None if they cannot possibly fit
        self._tail = Tail(self._recent)  # those of them that stand
        self._instructions: list[Event] = []  # those that stood at the fold
        self._group = GroupRecall(settings, group) if group is not None and settings.recall == "group" else None
        self._is_outdated = self._is_group_due = False
        self._start: _Start | None = None
        self._start_count = RoundCounter(settings.count)
        self._warned = self._chars = 0
        self.evidence: RecordedEvidence | None = None
        if settings.recall:
            from memstore.context.recall import recorded  # it needs the search library

            self.evidence = recorded.RecordedEvidence(settings)

    def estimate_bytes(self) -> int:
        start = self._start.system.tokens + self._start.memory_tokens if self._start else 0
        return 8000 + 16 * start + 2500 * len(self._events or ()) + 3 * self._chars

    def advance(self, reader: Reader, view: View, active: ActiveNotes) -> None:
        """Read what has been logged since the last call."""
        session, read_upto, upto = view.session, self._upto, view.position
        self.active, self._upto = active, upto
        if (changed := active.first_changed(after=read_upto)) < END:
            self._recent.forget_from(changed)
            self._hold(self._events if self._folds else None)
        position = reader.fold_position(session, self.settings.key, upto) if self._folds else None
        if is_new_fold := bool(position and position != self.fold_position):
            self._adopt(reader, Head.from_json(reader.records(FOLDS, [position or 0], session)[0].body_json))
            self.fold_position = position
        self._is_group_due = bool(self._group and self._group.is_due(reader, self.head, active))
        if self.evidence:
            self.evidence.advance(reader, self.head.upto, upto)
        self._read_events(reader, view, read_upto)
        if self._events is not None:
            self.served.advance(reader, upto)
        if is_new_fold or changed < END:
            self._is_outdated = self._fold_draws_on(active.first_changed(after=self.head.upto))

    def _hold(self, events: list[Event] | None) -> None:
        self._events, self._tail, self._chars = None if events is None else [], Tail(self._recent), 0
        self._extend(events or [])

    def _extend(self, events: list[Event]) -> None:
        if events and self._events is not None:
            self._events += events
            self._tail.extend(self.active.keep(events))
            self._chars += sum(len(event.message_json) for event in events)

    def _read_events(self, reader: Reader, view: View, after: int) -> None:
        head, retracted = self.head, self.active.retracted
        most = min(self.settings.budget // MESSAGE_FRAMING, END)  # a database takes no larger limit
        if self._events is None:
            newest = reader.last_events(view.session, head.cut, view.position, 1)
            has_gaps = view.generation or (retracted and not self._folds)  # in the numbers of what will be read
            if newest and not has_gaps and newest[0].number - head.folded > most:
                return
            self._events, after = [], 0
        after, new = max(after, head.cut), list[Event]()
        # Only a fold needs the retracted ones, and a rewind may have left any number of them.
        for first, last in () if self._folds else retracted:
            if last > after and retracted.cover(first, last):
                if first > after + 1 and len(new) <= most:
                    new += reader.events(view.session, after, first - 1, most + 1 - len(new))
                after = last
        new += view.events(reader, after, max(0, most + 1 - len(new)))
        if len(self._events) + len(new) > most:
            self._hold(None)
        else:
            self._extend(new)

    def _adopt(self, reader: Reader, head: Head) -> None:
        if head.caps != self._recent.caps:
            self._recent = Recent(self.settings, head.caps)
        self._recent.forget_before(head.cut)
        if head.instructions != self.head.instructions:
            self._instructions = reader.records(EVENTS, head.instructions, self.settings.session)
        known = self._events if head.cut >= self.head.cut else None
        self._hold(None if known is None else [event for event in known if event.position > head.cut])
        self.head, self._start = head, None
        self.served = ServedSince(self.settings.session, self.settings.format, head.cut)

    def _fold_draws_on(self, position: int) -> bool:
        """Whether the fold may hold anything of the events from a position on.

        Some callers rewrite their last prompt on every turn, which must not cost a fold each time.
        """
        head = self.head
        if not self._folds or position > head.upto:
            return False
        if position <= head.cut or self._events is None:
            return True
        were_read = [event for event in self._events if position <= event.position <= head.upto]
        are_prompts = all(event.role == "user" and not event.results for event in were_read)
        return not are_prompts or any(position <= cited <= head.upto for cited in _cited_in(head.memory))

    def warn_of_lost_instructions(self) -> None:
        since, self._warned, logged = max(self._warned, self.head.upto), self._upto, self._tail.instructions
        if logged and logged[-1].position > since:
            new = [event for event in logged if event.position > since]
            warn_of_losses(self._standing(logged[: -len(new)]), new)

    def _standing(self, logged: Sequence[Event]) -> list[Event]:
        return standing_after(self._instructions, (one for one in logged if one.position > self.head.upto))

    def unanswered(self, reader: Reader, request: CallersParts) -> Unanswered | None:
        messages, is_opening = self.evidence.unanswered(reader, self.active) if self.evidence else ([], False)
        rendered = self.render(request) if messages else None
        if rendered and self.evidence:  # else a fold is due, which will drop the evidence that they have
            messages = [message for message in messages if not self.evidence.is_looked_up(message)]
        return Unanswered(messages, rendered.context if rendered else None, is_opening) if messages else None

    def fold(self, reader: Reader, view: View, request: CallersParts, free: int = 0) -> Head:
        maker = FoldMaker(self.settings, self._group, view.past)
        is_cold = self._is_cold(request)
        with collector_paused:
            return maker.fold(reader, self.active, self.head, self._recent, self._events, request, is_cold, free)

    def render_unrecorded(self, reader: Reader, view: View, request: CallersParts, free: int = 0) -> Rendered:
        """Fold without recording it. The renderer is of no further use."""
        self._adopt(reader, self.fold(reader, view, request, free))
        self.fold_position, self.evidence, self._is_outdated, self._is_group_due = None, None, False, False
        self._hold(list(view.scan(reader, self.head.cut)))
        self.served.advance(reader, self._upto)
        if (rendered := self.render(request)) is None:
            raise MemstoreError(f"a new fold of {self.settings.session!r} does not fit its budget; please report this")
        return rendered

    def foresee(self, request: CallersParts, pending: Sequence[Json], whole_budget: int, now: int) -> Context | None:
        """The context once some messages have been logged, unless it would then differ by more than their addition."""
        settings, last = self.settings, self._events[-1].number if self._events else self.head.folded
        # Text cites each event by its ref, and masking changes what is logged.
        if self._events is None or settings.format == TEXT or settings.redacts:
            return None
        events = [
            Event(self._upto + n, settings.session, now + _LOGGED_WITHIN, last + n, json.dumps(message))
            for n, message in enumerate(pending, 1)
        ]
        if any(event.role == "system" or (settings.recall and is_request(event)) for event in events):
            return None
        rendered = self.render(request, whole_budget, events)
        return rendered.context if rendered and rendered.served == self.served.last else None

    def render(self, request: CallersParts, whole_budget: int = 0, pending: Sequence[Event] = ()) -> Rendered | None:
        """The context, or None if it is time to fold. The caller's whole list may take `whole_budget`."""
        head, active, budget = self.head, self.active, self.settings.budget
        is_asked_for = head.is_outdated or active.fold_asked > head.upto or 0 < head.upto < active.restated
        if self._events is None or self._is_outdated or self._is_group_due or is_asked_for:
            return None
        if head.notebook.lacks_reading_hint and offers_reading(request):  # new tools have cost the cache already
            return None
        standing = self._sent_instructions(request)
        if not head.upto and sum(len(one.parsed.content) for one in standing) > budget * CHARS_PER_TOKEN_AT_MOST:
            return None
        start = self._start_for(request, standing)
        whole = None if head.upto or active.pins or active.notes or standing else request.whole
        whole_room = (budget if whole is None else max(budget, whole_budget)) - start.system.tokens
        if (blocks := self._blocks(whole_room - start.memory_tokens, pending)) is None:
            return None
        changes = changes_in(head, self._tail.events, self._events[-1].number if self._events else 0, active.retracted)
        prefix = prefix_of(start.digest, start.system, head, changes, blocks)
        instructed = max((event.position for event in standing), default=0)

        if whole is not None and not any(block.is_repaired or block.recalled for block in blocks):
            own = prefix.with_callers_list(blocks, self.settings.redacts)
            tokens = sum(block.tokens + block.thinking_tokens + block.lost_tokens for block in blocks)
            if tokens <= whole_room and self.served.with_valid_thinking(blocks, own, instructed) == blocks:
                receipt = self._receipt(start, blocks, standing, 0, tokens)
                return self._rendered(request, whole, request.system, start, blocks, receipt, own)

        memory_tokens = start.memory_tokens
        if DIALECTS[self.settings.format].opens_with_user and not head.memory:
            memory_tokens = self.settings.count(OPENING) + MESSAGE_FRAMING
        room = budget - start.system.tokens - memory_tokens
        sent = self.served.with_valid_thinking(blocks, prefix, instructed)
        tokens = sum(block.tokens + block.thinking_tokens for block in sent)
        # A fold that changed nothing before some thinking leaves it valid. If it left no room for it, that goes first.
        if tokens > room and sum(one.tokens + one.thinking_tokens for one in sent if one.position <= head.upto) > room:
            prefix = prefix.renamed(f"after {head.upto}")
            sent = self.served.with_valid_thinking(blocks, prefix, instructed)
            tokens = sum(block.tokens + block.thinking_tokens for block in sent)
        if tokens > room or self._folds_early(request, budget - room + tokens, pending):
            return None
        messages = lay_out(self.settings.format, request, start.system, head.memory, head.cut, sent)
        receipt = self._receipt(start, sent, standing, memory_tokens, tokens)
        return self._rendered(request, messages, copied(start.system.system), start, sent, receipt, prefix)

    def _folds_early(self, request: CallersParts, tokens: int, pending: Sequence[Event]) -> bool:
        """A fold that is over half way due costs nothing while the provider's cache has expired anyway."""
        head, settings = self.head, self.settings
        after_a_fold = max(head.tokens_after, settings.budget * FILLED_SHARE)  # the last one may have left less
        is_half_due = 2 * tokens > after_a_fold + settings.budget
        return is_half_due and self._is_cold(request, pending)

    def _is_cold(self, request: CallersParts, pending: Sequence[Event] = ()) -> bool:
        """Claude's cache is brief unless a mark asks for an hour. Other readers know of that mark from the record."""
        is_claude = bool(request.cache_control or request.newest_mark) or self.settings.format == ANTHROPIC
        is_brief = is_claude and not (request.asks_for_an_hour or self.served.was_cached_for_an_hour)
        return bool(self.head.upto) and cache_has_expired([*self._tail.events, *pending], self.head.upto, is_brief)

    def _sent_instructions(self, request: CallersParts) -> list[Event]:
        """The logged ones that open the context."""
        if not (request.sends_logged and self.settings.is_named):
            return []
        standing = self._standing(self._tail.instructions)
        return [one for one in standing if one.position <= self.head.cut or not one.parsed.stays_in_place]

    def _start_for(self, request: CallersParts, standing: list[Event]) -> _Start:
        active, head = self.active, self.head
        given = [list(request.tools), request.system, request.instructions, request.adds_logged, request.newest_mark]
        basis = [request.asks_for_an_hour, active.restated, *(event.position for event in standing)]
        if self._start and self._start.made_from == given + basis:
            return self._start
        # The caller may change its own in place.
        tools, system, items = list(copied(request.tools)), copied(request.system), copied(request.instructions)
        own = CallersParts(tools, items, system, request.adds_logged)
        self._start_count.begin_round()
        settings, pins = replace(self.settings, count=self._start_count), describe_pins(active.pins.values())
        part = system_part(settings, own, standing, pins, may_cut=bool(head.upto))
        if pins not in part.text:
            raise MemstoreError("a pin is missing from the context; please report this")
        self._start = _Start(
            made_from=[own.tools, system, items, request.adds_logged, copied(request.newest_mark), *basis],
            system=part,
            pins=tuple(pin.ref for pin in active.pins.values()),
            covered=tuple(Cover(*cover) for cover in head.covers),
            memory_tokens=sum(self._start_count(text) + MESSAGE_FRAMING for text in head.memory),
            digest=digest_of_start(own, part, head),
            request_digests=digests_of(request),
        )
        return self._start

    def _blocks(self, room: int, pending: Sequence[Event]) -> list[Block] | None:
        """The recent events, notes and evidence in order, or None if they need a fold."""
        if self.head.upto and call_for_fold([*self._tail.events, *pending], self.head.upto):
            return None
        may_cut = bool(self.head.upto or self.settings.max_message_tokens)
        if (blocks := self._tail.blocks(room, may_cut, pending)) is None:
            return None
        notes = self.active.notes_after(self.head.upto, self.settings.budget // MESSAGE_FRAMING + 1)
        recalled = self.evidence.blocks if self.evidence else []
        if not (notes or recalled):
            return blocks
        room -= sum(block.tokens for block in [*blocks, *recalled])
        for note in notes:
            block = self._recent.note(note)
            if (room := room - block.tokens) < 0 or (block.is_cut and not may_cut):
                return None
            blocks.append(block._replace(position=self.served.first_shown(note.position, self._upto)))
        return sorted([*blocks, *recalled], key=lambda block: (block.position, block.note)) if room >= 0 else None

    def _rendered(
        self,
        request: CallersParts,
        messages: list[Json],
        system: str | list[Json] | None,
        start: _Start,
        blocks: list[Block],
        receipt: Receipt,
        prefix: Prefix,
    ) -> Rendered:
        if self.settings.format == ANTHROPIC and request.instructions is None:
            system = system or ""
        text = "\n\n".join(filter(None, [start.system.text, *self.head.memory, *[block.text for block in blocks]]))
        tokens = receipt.system_tokens + receipt.memory_tokens + receipt.recent_tokens + receipt.recalled_tokens
        context = Context(messages, None if self.settings.format == TEXT else system, text, tokens, self._upto, receipt)
        is_whole = messages is request.whole
        served = Served.of(self.settings, start.request_digests, prefix, self.fold_position, context, is_whole)
        return Rendered(context, served)

    def _receipt(
        self, start: _Start, blocks: list[Block], standing: list[Event], memory_tokens: int, recent_tokens: int
    ) -> Receipt:
        head = self.head
        extracted = {position for block in blocks for position in block.extracted}.union(start.system.cut)
        present = {position for block in blocks for position in block.shown}.union(one.position for one in standing)
        notes, recalled = [block for block in blocks if block.note], [block for block in blocks if block.recalled]
        recalled_tokens = sum(block.tokens for block in recalled)
        accounted = present | extracted
        return Receipt(
            budget=self.settings.budget,
            fold=self.fold_position,
            system_tokens=start.system.tokens,
            memory_tokens=memory_tokens,
            recent_tokens=recent_tokens - recalled_tokens,
            pins=start.pins,
            notes=(*head.notebook.notes, *[f"n{block.note}" for block in notes if not block.is_cut]),
            notes_left_out=head.notebook.notes_left_out + sum(block.is_cut for block in notes),
            shown=tuple([f"e{position}" for position in sorted(present - extracted)]),
            extracted=tuple([f"e{position}" for position in sorted(extracted)]),
            superseded=tuple([one.ref for one in self._tail.instructions if one.position not in accounted]),
            covered=start.covered,
            history=head.notebook.history,
            recalled=tuple([ref for block in recalled for ref in block.recalled]),
            recalled_tokens=recalled_tokens,
            retracted=tuple([range_ref(first, last) for first, last in self.active.retracted]),
        )


def _cited_in(texts: Sequence[str]) -> list[int]:
    """The positions of the events that are named, alone or as an end of a range."""
    return [int(digits) for text in texts for digits in re.findall(r"\be(\d{1,18})\b", text)]
