"""Bringing a session into step with a caller's list, and answering with a context."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from memstore.background import foreground
from memstore.context.assemble import Assembler
from memstore.context.formats import TEXT
from memstore.context.formats.turn import in_the_place_of
from memstore.context.receipt import Context
from memstore.context.request import ContextRequest
from memstore.context.served import REWORKED
from memstore.context.view import SessionMoved, View
from memstore.errors import Unavailable
from memstore.fitting.align import Alignment
from memstore.fitting.compacted import compaction_in, with_compaction
from memstore.fitting.listing import Known, Listing
from memstore.fitting.matching import Remembers, Stored
from memstore.fitting.timeline import IS_SUMMARY, Timeline, ranges_of, slot_of, starting_at
from memstore.model.authorship import MACHINE
from memstore.model.identity import digest_of
from memstore.model.messages import Json
from memstore.model.records import Entry
from memstore.model.refs import EventRange
from memstore.model.retractions import RESTORATION, RETRACTION
from memstore.recording.events import check_entry
from memstore.recording.forgotten import Gaps, leave_gaps
from memstore.recording.forks import fork
from memstore.recording.recorder import Recorder, Target
from memstore.recording.retractions import append_change, retract_for_good
from memstore.storage.reader import END, Reader
from memstore.storage.writer import NewEvent, Writer, fingerprint

_NEW_SLOT = "An earlier message was moved here."  # the event in whose slot that message is then read
_LEAST_READ = 500  # events
_MOST_FORESEEN = 100  # new messages
_TRIES = 20  # each time, another process has written to the session between the list's logging and its context


class History(NamedTuple):
    """A caller's list, as it was given."""

    messages: object
    known: Sequence[Known] = ()
    remembers: Remembers = "start"


class Comparison:
    """A list, against a session."""

    def __init__(self, follower: "_Follower") -> None:
        plan, timeline, held = follower.plan, follower.timeline, [*follower.plan.held.values()]
        lost = sorted((node for node in plan.retract if not node.identity.only_reasons), key=slot_of)
        self.last = follower.slot_before(plan.count_shared())  # the last event that both start with, or 0
        self.parts = bool(plan.retract or plan.restore or plan.moved)  # whether `fit` would take something back
        self.loses_reply = any(one.identity.role == "assistant" for one in lost if not held or one.slot > held[-1].slot)
        lacks_start = not held or sum(node.slot < held[0].slot for node in lost) > min(plan.held)
        self.is_window = lacks_start and len(follower.listing.listed) <= len(timeline.branch)
        self.is_unrelated = not held and len(starting_at(timeline.branch, timeline.list_start)) > 2  # to a history
        self.is_whole, self.sendable = plan.is_whole, follower.sendable()


class Fitter:
    def __init__(self, recorder: Recorder, assembler: Assembler) -> None:
        self._recorder, self._assembler = recorder, assembler

    def fit(self, target: Target, history: History, request: ContextRequest) -> Context:
        """`Session.fit`."""
        self._assembler.settings_for(request)  # so that any mistake shows before anything is logged
        for _ in range(_TRIES):
            with self._following(target, history, request.format) as follower, suppress(SessionMoved):
                history = history._replace(messages=follower.listing.messages)  # an iterator can be read only once
                follower.record(target)
                return self._serve(follower, follower.asking(request))
        raise Unavailable(f"other callers keep changing the session {target.name!r}; give each list its own")

    def foresee(self, target: Target, history: History, request: ContextRequest) -> Context | None:
        """What `fit` will give, if the list only adds to the last context. Nothing is written."""
        with self._following(target, history, request.format) as follower, suppress(SessionMoved):
            plan, listing = follower.plan, follower.listing
            if plan.only_grows and len(plan.new) <= _MOST_FORESEEN and not listing.has_compaction:
                follower.slots = {at: position for position, at in enumerate(plan.new, follower.upto + 1)}
                pending = [listing.messages[listing.places[at]] for at in plan.new]
                context = self._assembler.foresee(follower.asking(request), pending, follower.view)
                return follower.with_own_extras(context) if context and pending else None
        return None

    def branch(self, target: Target, history: History, name: str) -> Target | None:
        """Fork the session where the list parts from it, if they start alike. What the operator took out stays out."""
        with self._following(target, history) as follower:
            last, listed, barred = Comparison(follower).last, follower.listing.listed, follower.plan.barred
            inherited = ranges_of(one for one in follower.timeline.slotted if one.is_barred and one.position <= last)
        with self._recorder.log.read() as reader:  # many forks of one opening would otherwise make a chain
            owner = next((one.session for one in reader.ancestors(target.name) if last <= one.upto), target.name)
        parent = target if history.remembers != "nothing" else Target(owner, target.group)
        child = fork(self._recorder, parent, name, f"e{last}", may_be_empty=True) if last else None
        if barred:
            with self._recorder.log.write(name) as writer:
                retract_for_good(self._recorder, writer.inheriting(name), name, inherited)
                leave_gaps(writer, name, [(one, listed[at].digest) for at, one in barred.items() if one > last])
        return child

    def record(self, target: Target, history: History) -> None:
        """`fit` with no context, for a list that ends with the model's last reply."""
        with self._following(target, history) as follower:
            follower.record(target)

    def fit_logged(self, target: Target, history: History, request: ContextRequest, may_trim: bool) -> Context | None:
        """`fit` for a caller that logs by itself. None unless the list is the session, or if `may_trim`, its end."""
        with self._following(target, history, request.format) as follower:
            plan, request = follower.plan, replace(follower.asking(request), unchanged_since=None)
            # The Agents SDK leaves out a call that was never answered.
            gone = [node.identity for node in plan.retract if node.identity.call_ids or node.identity.size]
            is_edited = any(not one.call_ids or one.results for one in gone)
            if is_edited or plan.restore or plan.written or not (request.whole is not None or may_trim):
                return None
            return self._assembler.serve(replace(request, whole=None) if gone else request, follower.view)

    def compare(self, target: Target, history: History) -> Comparison:
        """Nothing is written."""
        with self._following(target, history) as follower:
            return Comparison(follower)

    def preview(self, target: Target, history: History, request: ContextRequest) -> tuple[Context | None, list[Json]]:
        """The context for the start of the list, if the session holds one, and the rest. Nothing is written."""
        with self._following(target, history, request.format) as follower:
            comparison, request = Comparison(follower), follower.asking(request)
            is_stale = comparison.parts and follower.last_change > comparison.last  # it has what was retracted since
            if not comparison.last or follower.listing.has_compaction or is_stale:
                return None, comparison.sendable
            count = sum(at <= follower.plan.count_shared() for at, _ in follower.listing.instructions)
            as_of = comparison.last if comparison.parts else None
            request = replace(request, instructions=[*(request.instructions or ())][:count], whole=None, as_of=as_of)
            return self._assembler.preview(request, follower.view), follower.sendable(follower.plan.count_shared())

    def _serve(self, follower: "_Follower", request: ContextRequest) -> Context:
        view, listing = follower.view, follower.listing
        if request.format == TEXT or not (listing.has_compaction and any(map(compaction_in, follower.sendable()))):
            return follower.with_own_extras(self._assembler.serve(request, view))
        with view.read(self._assembler.log) as reader:
            active = view.notes(reader)
        under_other_pins = (at for at, node in follower.plan.held.items() if node.slot < active.restated)
        stale = max((listing.places[at] + 1 for at in under_other_pins), default=0)
        return with_compaction(self._assembler, view, request, follower.sendable(), stale, [*active.pins.values()])

    @contextmanager
    def _following(self, target: Target, history: History, format: str | None = None) -> Iterator["_Follower"]:
        """One thread at a time, so that each gets the context of its own list."""
        with self._assembler.views.hold(target.name, target.group) as view:
            yield _Follower(self._recorder, view, history, format)


class _Follower:
    """One list beside its session, for one call."""

    def __init__(self, recorder: Recorder, view: View, history: History, format: str | None) -> None:
        self._recorder, self.view, self._remembers = recorder, view, history.remembers
        self.listing = view.part(Listing, lambda: Listing(recorder))
        self.listing.read(history.messages, history.known, format)
        self.slots: dict[int, int] = {}  # those that this call gives to messages
        with view.read(recorder.log) as reader:
            self._align(reader)

    def record(self, target: Target) -> None:
        if self.plan.new or self.plan.edges or self.plan.new_start is not None or not self.plan.only_grows:
            with foreground, self._recorder.write(target) as (writer, _):
                row = writer.session(target.name)
                has_moved = (row and row.last_event > self.upto) or writer.retractions(target.name, self.upto)
                if has_moved or self.view.is_void(writer):  # another process may have logged the same list meanwhile
                    self._align(self.view.refresh(writer))
                self._write(writer)

    def asking(self, request: ContextRequest) -> ContextRequest:
        """The request, with the parts that come from the list."""
        return replace(
            request,
            instructions=[(self.slot_before(at), item) for at, item in self.listing.instructions],
            whole=self.listing.messages if self.plan.is_whole and request.format != TEXT else None,
            marked=[(self.slot_before(at + 1), message) for at, message in self.listing.marked],
            unchanged_since=self.upto,
            flags=(REWORKED,) if self.plan.reworked else (),
        )

    def with_own_extras(self, context: Context) -> Context:
        """Reasoning, citations and unknown fields as the list has them, since a change of those makes no edit."""
        listing, messages = self.listing, [*context.messages]
        if not self.plan.reworked or context.messages is listing.messages:
            return context
        own, reworked = defaultdict[bytes, list[int]](list), {*self.plan.reworked}
        for at in sorted({*self.plan.held, *self.plan.written}):
            own[listing.listed[at].digest].append(at)
        for place, message in reversed([*enumerate(messages)]):  # a context and its list end alike
            if (alike := own.get(digest_of(message))) and (at := alike.pop()) in reworked:
                messages[place] = in_the_place_of(message, listing.messages[listing.places[at]])
        return replace(context, messages=messages)

    def sendable(self, after: int = 0) -> list[Json]:
        """The list after so many messages, without those that the operator took out."""
        places, messages = [*self.listing.places, len(self.listing.messages)], self.listing.messages
        barred = {places[at] for at in self.plan.barred}
        return [messages[at] for at in range(places[after] if after else 0, len(messages)) if at not in barred]

    def slot_before(self, at: int) -> int:
        """That of the last event among the first `at` messages, or 0."""
        slots = (self.slots.get(one) or getattr(self.plan.held.get(one), "slot", 0) for one in reversed(range(at)))
        return next(filter(None, slots), 0)

    def _align(self, reader: Reader) -> None:
        view, listed = self.view, self.listing.listed
        gaps, retracted = Gaps(reader, view.session), view.notes(reader).retracted
        # A list with no reply yet is a new start, even if it opens as a forgotten conversation did.
        has_reply = bool(gaps) and any(one.role == "assistant" for one in listed)

        def forgotten(digest: bytes) -> list[int]:
            found = [gap.position for gap in gaps.of(digest) if not gap.in_bulk or has_reply] if gaps else []
            return [retracted.slots.get(position, position) for position in found]

        stored = Stored(forgotten, lambda edge, node: reader.key_position(fingerprint(edge, node.slot)) is not None)
        self.timeline = timeline = view.part(Timeline, lambda: Timeline(view.session, self._start_of_end(reader)))
        timeline.advance(view.records(reader, timeline.upto), listed)
        timeline.read_start(reader)
        self.plan = Alignment(timeline, self.listing, self._remembers, stored)
        self.upto, self.last_change = view.position, retracted.changes[-1].position if retracted.changes else 0
        if timeline.since and listed:  # which is enough for a window that moves on, and for a list of only what is new
            is_only_new = timeline.list_start > timeline.since and (len(listed) == 1 or listed[0].role != "user")
            lacks_moved = any(min(pair) <= timeline.since < max(pair) for pair in retracted.slots.items())
            is_enough = self.plan.only_grows and (0 in self.plan.held or is_only_new) and self._remembers != "nothing"
            if lacks_moved or self.plan.barred or not is_enough:
                view.drop(Timeline)
                view.part(Timeline, lambda: Timeline(view.session))
                self._align(reader)

    def _start_of_end(self, reader: Reader) -> int:
        """Where reading starts, since a short list seldom needs all of a long session."""
        view, wanted = self.view, _LEAST_READ + 4 * len(self.listing.listed)
        is_long = view.row and view.row.events > 2 * wanted
        return reader.last_events(view.session, 0, END, wanted)[0].position if is_long else 0

    def _write(self, writer: Writer) -> None:
        """A note follows its event at once, so that a fork at any later one has it."""
        plan, session, now = self.plan, self.view.session, self._recorder.log.now()
        change = functools.partial(append_change, self._recorder, writer, session)
        for edge, node in plan.edges:
            writer.register_key(fingerprint(edge, node.slot), 0)  # at no position, or an export would carry it
        replaced = set(plan.stand_ins.values())
        for events in ranges_of(node for node in plan.retract if node.position not in replaced):
            self.upto = change(events, RETRACTION).position
        for events in ranges_of(plan.restore):
            self.upto = change(events, RESTORATION).position
        stand_ins = (node for node in (*plan.retract, *plan.restore) if node.slot != node.position)
        for node in (*plan.moved.values(), *stand_ins):
            writer.mark_outdated(session, node.slot, node.slot)
        for has_note, run in itertools.groupby(plan.written, lambda at: at in plan.stand_ins or at in plan.moved):
            new = {at: self._event(at, now) for at in run}
            for at, position in zip(new, writer.append_events(session, [*new.values()], now)[0], strict=True):
                slot = plan.stand_ins.get(at, position)
                self.slots[at] = 0 if at in plan.summaries else slot  # a summary is not read where the list has it
                note = RETRACTION, None, plan.moved[at].position if at in plan.moved else position
                self.upto = change(EventRange(slot, slot), *note).position if has_note else position
        if plan.new_start is not None:
            self.timeline.write_start(writer, min([plan.new_start, *filter(None, self.slots.values())]))
        # What the operator took out must keep its place, or at the end of a later list it would pass for new.
        behind = ((self.slot_before(at), at) for at in plan.barred if at >= plan.new_from)
        if passed := [(slot, at) for slot, at in behind if slot > plan.barred[at]]:
            leave_gaps(writer, session, [(slot, self.listing.listed[at].digest) for slot, at in passed])

    def _event(self, at: int, now: int) -> NewEvent:
        if at in self.plan.moved:
            return check_entry(self._recorder, Entry(_NEW_SLOT), now, MACHINE)
        if at in self.plan.summaries:
            return self.listing.event(at, now, {IS_SUMMARY: True}, MACHINE)
        return self.listing.event(at, now, {})
