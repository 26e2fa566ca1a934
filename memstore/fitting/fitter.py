"""Bringing a session into step with a caller's list, and answering with a context."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from memstore.background import foreground
from memstore.context.assemble import Assembler
from memstore.context.formats import TEXT
from memstore.context.formats.turn import without_thinking
from memstore.context.receipt import Context
from memstore.context.request import ContextRequest
from memstore.context.served import COMPACTED, REWORKED
from memstore.context.view import SessionMoved, View
from memstore.errors import Unavailable
from memstore.fitting import compacted
from memstore.fitting.align import Alignment, align
from memstore.fitting.listing import Known, Listing
from memstore.fitting.matching import Remembers
from memstore.fitting.timeline import IS_SUMMARY, LIST_START, Timeline, starting_at
from memstore.model.authorship import MACHINE
from memstore.model.cache_marks import without_marks
from memstore.model.identity import digest_of
from memstore.model.messages import Json
from memstore.model.refs import EventRange
from memstore.model.retractions import RESTORATION, RETRACTION
from memstore.recording.forgotten import Gap, Gaps, leave_gaps
from memstore.recording.forks import fork
from memstore.recording.recorder import Recorder, Target
from memstore.recording.retractions import append_change, retract_for_good
from memstore.storage.reader import END, Reader
from memstore.storage.writer import Writer

_LEAST_READ = 500  # events
_OPENERS = 16  # events, since logged instructions may come first
_MOST_FORESEEN = 100  # new messages
_TRIES = 20  # each time, another process has written to the session between the list's logging and its context


class History(NamedTuple):
    """A caller's list, as it was given."""

    messages: object
    known: Sequence[Known] = ()
    remembers: Remembers = "start"


class Comparison(NamedTuple):
    """A list, against a session."""

    last: int  # the position of the last event that both start with, or 0
    parts: bool  # whether `fit` would retract something
    replies_lost: int  # how many replies it would take off the session's end
    drops_start: bool  # whether it is a window: no longer than the session, and without its start
    is_unrelated: bool  # whether it shares nothing, where the last list held a history
    rest: list[Json]  # what follows `last` in the list, without what the operator took out


class Fitter:
    def __init__(self, recorder: Recorder, assembler: Assembler) -> None:
        self._recorder, self._assembler = recorder, assembler

    def fit(self, target: Target, history: History, request: ContextRequest) -> Context:
        """`Session.fit`."""
        self._assembler.settings_for(request)  # so that any mistake shows before anything is logged
        with self._following(target, history, request.format) as follower:
            for _ in range(_TRIES):
                try:
                    return self._serve(follower, follower.record(target), request)
                except SessionMoved:
                    continue
        raise Unavailable(f"other callers keep changing the session {target.name!r}; give each list its own")

    def foresee(self, target: Target, history: History, request: ContextRequest) -> Context | None:
        """What `fit` will give, if the list only adds to the last context. Nothing is written."""
        with self._following(target, history, request.format) as follower, suppress(SessionMoved):
            alignment, listing = follower.align(), follower.listing
            only_grows = 0 < len(alignment.new) <= _MOST_FORESEEN and not replace(alignment, new=[]).changes
            if only_grows and not listing.compaction:
                follower.expect(alignment)
                pending = [listing.messages[listing.index_of(at)] for at in alignment.new]
                context = self._assembler.foresee(follower.asking(request, alignment), pending, follower.view)
                return follower.with_own_extras(context, alignment) if context else None
        return None

    def branch(self, target: Target, history: History, name: str) -> Target | None:
        """Fork the session where the list parts from it, if they start alike. What the operator took out stays out."""
        with self._following(target, history) as follower:
            alignment, listed = follower.align(), follower.listing.listed
            last = follower.compare(alignment).last
        with self._recorder.log.read() as reader:  # many forks of one opening would otherwise make a chain
            owner = next((one.session for one in reader.ancestors(target.name) if last <= one.upto), target.name)
        parent = target if history.remembers != "nothing" else Target(owner, target.group)
        child = fork(self._recorder, parent, name, f"e{last}", may_be_empty=True) if last else None
        if barred := {at: node.position if (node := alignment.held.get(at)) else last + 1 for at in alignment.barred}:
            with self._recorder.log.write(name) as writer:
                inherited = [EventRange(position, position) for position in barred.values() if position <= last]
                retract_for_good(self._recorder, writer.inheriting(name), name, inherited)
                leave_gaps(
                    writer, name, [(one, listed[at].identity.digest) for at, one in barred.items() if one > last]
                )
        return child

    def sendable(self, target: Target, history: History) -> list[Json]:
        """The list without what the operator has taken out. Nothing is written."""
        with self._following(target, history) as follower:
            return follower.sendable(follower.align(), 0)

    def record(self, target: Target, history: History) -> None:
        """The same with no context, for a list that ends with the model's last reply."""
        with self._following(target, history) as follower:
            follower.record(target)

    def fit_logged(self, target: Target, history: History, request: ContextRequest, may_trim: bool) -> Context | None:
        """`fit` for a caller that logs by itself. None unless the list is the session, or if `may_trim`, its end."""
        with self._following(target, history, request.format) as follower:
            alignment = follower.align()
            # The Agents SDK leaves out a call that was never answered.
            gone = [node.identity for node in alignment.retract if node.identity.call_ids or node.identity.size]
            is_edited = any(not one.call_ids or one.results for one in gone)
            if is_edited or replace(alignment, retract=[]).changes or not (alignment.is_whole or may_trim):
                return None
            request = replace(follower.asking(request, alignment), unchanged_since=None)
            return self._assembler.serve(replace(request, whole=None) if gone else request, follower.view)

    def compare(self, target: Target, history: History) -> Comparison:
        """Nothing is written."""
        with self._following(target, history) as follower:
            return follower.compare(follower.align())

    def preview(self, target: Target, history: History, request: ContextRequest) -> tuple[Context | None, list[Json]]:
        """The context for the start of the list, if the session holds one, and the rest. Nothing is written."""
        with self._following(target, history, request.format) as follower:
            alignment, listing = follower.align(), follower.listing
            comparison, shared = follower.compare(alignment), follower.count_shared(alignment)
            # An earlier context would hold what has been retracted since.
            if (
                not comparison.last
                or listing.compaction
                or (comparison.parts and follower.last_change > comparison.last)
            ):
                return None, follower.sendable(alignment, 0)
            request = follower.asking(request, alignment)
            instructions = [*(request.instructions or ())][: sum(at <= shared for at, _ in listing.instructions)]
            as_of = comparison.last if comparison.parts else None
            request = replace(request, instructions=instructions, whole=None, as_of=as_of)
            return self._assembler.preview(request, follower.view), comparison.rest

    def _serve(self, follower: "_Follower", alignment: Alignment, request: ContextRequest) -> Context:
        view, request = follower.view, follower.asking(request, alignment)
        if (compaction := follower.listing.compaction) is None or request.format == TEXT:
            return follower.with_own_extras(self._assembler.serve(request, view), alignment)
        with view.read(self._assembler.log) as reader:
            active = view.notes(reader)
        stale = follower.listing.index_of(sum(node.slot < active.restated for node in alignment.held.values()))
        settings = self._assembler.settings_for(self._assembler.scaled(request, view))
        messages, pins = follower.sendable(alignment, 0), [*active.pins.values()]
        if not any(map(compacted.compaction_in, messages)):  # the operator has taken it out
            return self._assembler.serve(request, view)
        if context := compacted.as_it_stands(messages, stale, pins, request, settings):
            return context
        request = replace(request, tools=[*request.tools, compaction], whole=None, flags=(COMPACTED,))
        return compacted.after(compaction, self._assembler.serve(request, view))

    @contextmanager
    def _following(self, target: Target, history: History, format: str | None = None) -> Iterator["_Follower"]:
        """One thread at a time, so that each gets the context of its own list."""
        with self._assembler.views.hold(target.name, target.group) as view:
            follower = _Follower(self._recorder, view, history.remembers)
            follower.listing.read(history.messages, history.known, format)
            yield follower


class _Logged:
    """What is kept of a session's side of the comparison."""

    def __init__(self) -> None:
        self.timeline: Timeline | None = None
        self.openers: set[bytes] = set()  # the digests that the session opens with, while the timeline has only its end
        self.gaps: dict[bytes, list[Gap]] = {}

    def estimate_bytes(self) -> int:
        return 800 * len(self.timeline or ()) + 200 * len(self.gaps)


class _Follower:
    """One list beside its session, for one call."""

    def __init__(self, recorder: Recorder, view: View, remembers: Remembers) -> None:
        self._recorder, self._log, self.view, self._remembers = recorder, recorder.log, view, remembers
        self.listing = view.part(Listing, lambda: Listing(recorder))
        self._timeline, self._upto, self.last_change = Timeline(), 0, 0
        self._slots: dict[int, int] = {}  # of the messages that this call logged

    def align(self) -> Alignment:
        with self.view.read(self._log) as reader:
            return self._align(reader)

    def record(self, target: Target) -> Alignment:
        if not (alignment := self.align()).changes:
            return alignment
        with foreground, self._recorder.write(target) as (writer, _):
            row = writer.session(target.name)
            has_moved = (row and row.last_event > self._upto) or writer.retractions(target.name, self._upto)
            if has_moved or self.view.is_void(writer):  # another process may have logged the same list meanwhile
                alignment = self._align(self.view.refresh(writer))
            self._write(writer, alignment)
        return alignment

    def expect(self, alignment: Alignment) -> None:
        """Take it that the new messages will have the next positions."""
        self._slots = {at: position for position, at in enumerate(alignment.new, self._upto + 1)}

    def asking(self, request: ContextRequest, alignment: Alignment) -> ContextRequest:
        """The request, with the parts that come from the list."""
        listing = self.listing
        return replace(
            request,
            instructions=[(self._slot_before(at, alignment), item) for at, item in listing.instructions],
            whole=listing.messages if alignment.is_whole and request.format != TEXT else None,
            marked=[(self._slot_before(at + 1, alignment), message) for at, message in listing.marked],
            unchanged_since=self._upto,
            flags=(REWORKED,) if alignment.reworked else (),
        )

    def with_own_extras(self, context: Context, alignment: Alignment) -> Context:
        """A reply's reasoning and citations as the list has them, since a change of those makes no edit."""
        listing = self.listing
        if not alignment.reworked or context.messages is listing.messages:
            return context
        newest = alignment.reworked[-len(context.messages) :]
        own = {listing.listed[at].identity.digest: listing.messages[listing.index_of(at)] for at in newest}
        messages = [*context.messages]
        for at, message in enumerate(messages):
            if message.get("role") == "assistant" and (given := own.get(digest_of(message))):
                has_thinking = without_thinking(message) != message  # which is then still valid here
                messages[at] = without_marks(given if has_thinking else without_thinking(given))
        return replace(context, messages=messages)

    def count_shared(self, alignment: Alignment) -> int:
        """How many messages open the list before its first difference."""
        first_retracted = min((node.slot for node in alignment.retract), default=END)
        later = (at for at, node in alignment.held.items() if node.slot > first_retracted or node in alignment.restore)
        return min([alignment.new_from, *alignment.stand_ins, *itertools.islice(later, 1)])

    def compare(self, alignment: Alignment) -> Comparison:
        shared, end = self.count_shared(alignment), alignment.last_slot
        lost = [node.identity.role == "assistant" for node in alignment.retract if node.slot > end]
        replies_lost = sum(is_reply for is_reply, _ in itertools.groupby(lost))
        parts = bool(alignment.retract or alignment.restore)
        at, first = next(iter(alignment.held.items()), (0, None))
        before = (
            sum(node.slot < first.slot for node in alignment.retract if not node.identity.only_reasons)
            if first
            else END
        )
        drops_start = before > at and len(self.listing.listed) <= len(self._timeline.branch)
        is_unrelated = not first and len(starting_at(self._timeline.branch, self._timeline.list_start)) > 2
        last, rest = self._slot_before(shared, alignment), self.sendable(alignment, shared)
        return Comparison(last, parts, replies_lost, drops_start, is_unrelated, rest)

    def sendable(self, alignment: Alignment, start: int) -> list[Json]:
        """The list after so many messages, without those that the operator took out."""
        listing, barred = self.listing, set(map(self.listing.index_of, alignment.barred))
        first = listing.index_of(start) if start else 0
        return [message for at, message in enumerate(listing.messages[first:], first) if at not in barred]

    def _slot_before(self, at: int, alignment: Alignment) -> int:
        """That of the last event among the first `at` messages, or 0."""
        for index in range(at - 1, -1, -1):
            if index in self._slots:
                return self._slots[index]
            if (node := alignment.held.get(index)) and not node.is_barred:
                return node.slot
        return 0

    def _align(self, reader: Reader) -> Alignment:
        logged, gaps = self.view.part(_Logged, _Logged), Gaps(reader, self.view.session)
        # A list with no reply yet is a new start, even if it opens as a forgotten conversation did.
        has_reply = bool(gaps) and any(one.identity.role == "assistant" for one in self.listing.listed)

        def forgotten(digest: bytes) -> list[int]:
            if gaps and digest not in logged.gaps:
                logged.gaps[digest] = gaps.of(digest)
            return [gap.position for gap in logged.gaps.get(digest, ()) if not gap.in_bulk or has_reply]

        self._timeline = self._advanced(reader, logged)
        first = self.listing.listed[0].identity.digest if self.listing.listed else b""
        may_reach_back = self._remembers == "nothing" or 2 * len(self.listing.listed) > len(self._timeline.branch)
        if self._timeline.since and (may_reach_back or first in logged.openers or forgotten(first)):
            logged.timeline = Timeline()
            self._timeline = self._advanced(reader, logged)
        changes = self.view.notes(reader).retracted.changes
        self._upto, self._slots, self.last_change = self.view.position, {}, changes[-1].position if changes else 0
        return align(self._timeline, self.listing.listed, self._remembers, forgotten)

    def _advanced(self, reader: Reader, logged: _Logged) -> Timeline:
        """A short list needs only the end of a long session, unless it opens as the session does."""
        view, wanted = self.view, _LEAST_READ + 4 * len(self.listing.listed)
        if logged.timeline is None and view.row and view.row.events > 2 * wanted:
            starts = [0, *(out.last for out in view.notes(reader).retracted[:1])]
            events = (event for start in starts for event in reader.events(view.session, start, END, _OPENERS))
            logged.openers = {digest_of(event.message) for event in events}
            logged.timeline = Timeline(since=reader.last_events(view.session, 0, END, wanted)[0].position)
        elif logged.timeline is None:
            logged.timeline = Timeline()
        logged.timeline.advance(view.records(reader, logged.timeline.upto))
        return logged.timeline

    def _write(self, writer: Writer, alignment: Alignment) -> None:
        session, timeline, now = self.view.session, self._timeline, self._log.now()

        def change(events: EventRange, kind: str, stand_in: int | None = None) -> None:
            self._upto = append_change(self._recorder, writer, session, events, kind, stand_in=stand_in).position

        replaced = set(alignment.stand_ins.values())
        for events in timeline.ranges([node for node in alignment.retract if node.position not in replaced]):
            change(events, RETRACTION)
        for events in timeline.ranges(alignment.restore):
            change(events, RESTORATION)
        for node in (*alignment.retract, *alignment.restore):
            if node.slot != node.position:
                writer.mark_outdated(session, node.slot, node.slot)
        order = [*alignment.stand_ins, *alignment.summaries, *alignment.new]
        metas: dict[int, Json] = {at: {IS_SUMMARY: True} if at in alignment.summaries else {} for at in order}
        if order and alignment.list_start != timeline.list_start:
            metas[order[0]][LIST_START] = timeline.count_from(END if (at := alignment.list_start) is None else at)
        new = [self.listing.event(at, now, meta, MACHINE if IS_SUMMARY in meta else None) for at, meta in metas.items()]
        positions = dict(zip(order, writer.append_events(session, new, now)[0], strict=True))
        self._upto = max([self._upto, *positions.values()])
        for at, slot in alignment.stand_ins.items():
            change(EventRange(slot, slot), RETRACTION, positions[at])
        self._slots = {at: positions[at] for at in alignment.new} | alignment.stand_ins
