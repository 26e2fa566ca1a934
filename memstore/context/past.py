"""All that a session holds up to a position: the coarsest summaries, then the events that none covers yet."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from operator import attrgetter

from cachetools import LRUCache

from memstore.compactors.plan import split
from memstore.context.active_notes import ActiveNotes
from memstore.model.calls import Pair, group_calls
from memstore.model.records import Event, Summary
from memstore.model.refs import TIERS, range_ref
from memstore.reading.actions import action_of
from memstore.reading.authors import says_unchanged
from memstore.reading.codec import digest_in
from memstore.reading.digest import PASSAGE_TOKENS, Digest, digest_of, joined, merged
from memstore.reading.passages import Passage
from memstore.reading.prose import rough_tokens
from memstore.reading.selection import union
from memstore.reading.steps import Step, read_steps
from memstore.storage.reader import Listing, Reader, Stretch
from memstore.storage.tables import EVENTS, SUMMARIES

_RANGES_KEPT = 24
_SUMMARIES_KEPT = 64  # beside the coarsest ones
_PAGE, _EVENTS_KEPT = 200, 8  # events
_PAGES_SEARCHED = 25
_position_of = attrgetter("position")


@dataclass
class Piece:
    """A summary, or a range of events with a digest made on the spot."""

    tier: str
    first: int
    last: int
    start: int
    end: int
    digest: Digest
    summary: Summary | None = None

    @property
    def ref(self) -> str:
        return self.summary.ref if self.summary else range_ref(self.first, self.last)

    def cover(self, cut: int, upto: int) -> tuple[str, int, int]:
        """Its ref, which names no event after `upto`, and its first and last event up to a cut."""
        ref = self.summary.ref if self.summary else range_ref(self.first, min(self.last, upto))
        return ref, self.first, min(self.last, cut)

    @functools.cached_property
    def tokens(self) -> int:
        return sum(rough_tokens(passage.text) for passage in self.digest.passages)

    @staticmethod
    def of_events(events: Sequence[Event], steps: Iterable[Step] | None = None) -> "Piece":
        times, digest = [event.micros for event in events], digest_of(events, steps or read_steps(events))
        return Piece("chunk", events[0].position, events[-1].position, min(times), max(times), digest)

    @staticmethod
    def joined(pieces: Sequence["Piece"]) -> "Piece":
        first, last = min(piece.first for piece in pieces), max(piece.last for piece in pieces)
        start, end = min(piece.start for piece in pieces), max(piece.end for piece in pieces)
        return Piece("session", first, last, start, end, merged((piece.digest for piece in pieces), "session"))


@dataclass
class Past:
    digest: Digest
    pieces: list[Piece]

    def add(self, piece: Piece) -> None:
        self.pieces.append(piece)
        self.digest.grow(piece.digest)
        if len(self.pieces) > 2 * _RANGES_KEPT:
            self.pieces[:-_RANGES_KEPT] = [Piece.joined(self.pieces[:-_RANGES_KEPT])]


class PastReader:
    """Remembers what it has read and merged, since the next fold mostly adds to that."""

    def __init__(self, session: str, zone: tzinfo) -> None:
        self._session, self._zone = session, zone
        self._roots: dict[int, Piece] = {}  # the coarsest summaries, which every fold needs
        self._pieces = LRUCache[int, Piece](_SUMMARIES_KEPT)
        self._merged: tuple[list[tuple[str, int]], Digest] = ([], Digest())
        self._backlog: Past | None = None  # that digest, and the finished ranges that no chunk covers
        self._steps: dict[object, Step] = {}  # of the last range, and of the recent events
        self._held: list[Event] = []  # the session's own, with no gap, from the position `_held_after` on
        self._held_after = self._cut = 0
        self._requests = LRUCache[int, Event](_EVENTS_KEPT)  # which fold after fold needs again
        self._changes = 0  # retractions, which change how events group

    def offer(self, cut: int, events: Sequence[Event]) -> None:
        """Take all the events after a fold's cut from one who has parsed them, so that they are not read again."""
        earlier = self._held[: bisect.bisect_right(self._held, cut, key=_position_of)]
        if not (self._held and self._held_after <= cut <= self._held[-1].position):
            earlier, self._held_after = [], cut
        self._held, self._cut = earlier + [event for event in events if event.session == self._session], cut

    def read(self, reader: Reader, active: ActiveNotes) -> Past:
        roots = reader.roots(self._session, active.upto)
        if self._changes != (changes := len(active.retracted.changes)):
            self._steps, self._backlog, self._changes = {}, None, changes
        self._roots = {root.position: piece for root, piece in zip(roots, self._load(reader, roots), strict=True)}
        pieces = [*self._inherited(reader, active), *self._standing(reader, active, roots)]
        keys = [(piece.ref, 0 if piece.summary else active.revised) for piece in pieces]
        done, digest = self._merged
        if keys[: len(done)] != done:
            done, digest = [], Digest()
        for piece in pieces[len(done) :]:
            digest.grow(piece.digest)
        if keys != done:
            self._backlog = None
        self._merged = keys, digest
        backlog, last = self._backlog, None
        for piece in self._ranges(reader, active, roots, after=backlog.pieces[-1].last if backlog else 0):
            if last:  # only the last range can still grow
                backlog = backlog or Past(joined([digest]), [])
                backlog.add(last)
            last = piece
        self._backlog, settled = backlog, backlog or Past(digest, [])
        newest = [last] if last else []
        self._release(last.first - 1 if last else active.upto)
        return Past(joined([settled.digest, *(one.digest for one in newest)]), [*pieces, *settled.pieces, *newest])

    def estimate_bytes(self) -> int:
        """Within a factor of about two."""
        pieces = [*(self._roots | dict(self._pieces)).values(), *(self._backlog.pieces if self._backlog else ())]
        digests = [self._merged[1], *(piece.digest for piece in pieces)]
        entries = sum(len(digest.passages) + len(digest.deeds) + len(digest.commands) for digest in digests)
        chars = sum(len(event.message_json) for event in (*self._held, *self._requests.values()))
        return 600 * entries + 8000 * len(self._steps) + 3 * chars

    def events_at(self, reader: Reader, active: ActiveNotes, positions: Sequence[int]) -> dict[int, Event]:
        """By position, as they stand after any edit."""
        found = {at: self._requests.get(at) for at in positions}
        for event in reader.records(EVENTS, [at for at, known in found.items() if known is None], self._session):
            found[event.position] = self._requests[event.position] = event
        return {event.position: event for event in active.keep(filter(None, found.values()))}

    def earlier_answer(self, reader: Reader, active: ActiveNotes, repeat: Pair) -> Pair | None:
        """The latest real answer to a read that the host has since answered with "unchanged"."""
        path, before = action_of(repeat.call).read, repeat.caller.position - 1
        for page in itertools.islice(self._pages(reader, active, before), _PAGES_SEARCHED):
            pairs = [pair for group in group_calls(page) for pair in group.pairs if pair.call.tool == repeat.call.tool]
            for pair in reversed(pairs):
                is_same = pair.call.arguments == repeat.call.arguments or (path and action_of(pair.call).read == path)
                if is_same and pair.result and not (pair.result.is_error or says_unchanged(pair.result.text)):
                    return pair
        return None

    def passages(self, reader: Reader, active: ActiveNotes, past: Past, tokens: int) -> list[Passage]:
        """The best of the whole past, and about `tokens` of each finer tier's newest summaries.

        The middle tiers add little while the session's own digest holds about as many tokens.
        """
        pools = [past.digest.pool()]
        for tier in TIERS[:-1] if tokens > 2 * PASSAGE_TOKENS["session"] else TIERS[:1]:
            newest, left = [], tokens
            for piece in self._newest(reader, active, past.pieces, tier):
                newest.append(piece.digest)
                if (left := left - piece.tokens - 20) <= 0:
                    break
            pools.append(joined(reversed(newest)).pool())
        return union(pools)

    def steps(self, events: Sequence[Event]) -> list[Step]:
        return list(read_steps(events, known=self._steps))

    def steps_before(self, reader: Reader, active: ActiveNotes, cut: int, most: int) -> Iterator[Step]:
        """Newest first, for at most about `most` events."""
        for page in itertools.islice(self._pages(reader, active, cut), 1 + most // _PAGE):
            yield from reversed(list(read_steps(page, known=dict(self._steps))))

    def _pages(self, reader: Reader, active: ActiveNotes, upto: int) -> Iterator[list[Event]]:
        """The events that stand, the newest page first."""
        while True:
            page = reader.last_events(self._session, 0, upto, _PAGE)
            # A page may begin with results, which are read with their calls in the next one.
            start = next((index for index, event in enumerate(page) if not event.results), 0)
            yield list(active.keep(page[start:]))
            if len(page) < _PAGE:
                return
            upto = page[start].position - 1

    def untrimmed(self, reader: Reader, active: ActiveNotes) -> Digest:
        """The rules, files and commands of every chunk. Its size grows with the session."""
        roots, digest = reader.roots(self._session, active.upto), Digest()
        self._roots = {}  # pieces are changed here, so none may be kept
        chunks = self._standing(reader, active, roots, finest=True)
        for piece in itertools.chain(
            self._inherited(reader, active, finest=True), chunks, self._ranges(reader, active, roots)
        ):
            piece.digest.passages, piece.digest.deeds = piece.digest.rules, []
            piece.digest.usual.clear()
            piece.digest.count()
            digest.absorb(piece.digest)
            self._pieces.clear()
        return digest

    def sources(self, reader: Reader, active: ActiveNotes, summary: Summary) -> Iterator[Piece]:
        """The pieces under a summary of summaries, newest first."""
        for listing in reversed(reader.listings_at(summary.sources)):
            yield from reversed(list(self._standing(reader, active, [listing])))

    def _newest(self, reader: Reader, active: ActiveNotes, pieces: Iterable[Piece], tier: str) -> Iterator[Piece]:
        def under(piece: Piece) -> Iterator[Piece]:
            if piece.tier == tier:
                yield piece
            elif piece.summary and TIERS.index(piece.tier) > TIERS.index(tier):
                for source in self.sources(reader, active, piece.summary):
                    yield from under(source)

        return itertools.chain.from_iterable(map(under, reversed(list(pieces))))

    def _load(self, reader: Reader, listings: Sequence[Listing]) -> list[Piece]:
        found = {at: self._roots.get(at) or self._pieces.get(at) for at in (one.position for one in listings)}
        for one in reader.records(SUMMARIES, [at for at, piece in found.items() if piece is None], self._session):
            bounds = one.first_event, one.last_event, one.start_micros, one.end_micros
            found[one.position] = self._pieces[one.position] = Piece(one.tier, *bounds, digest_in(one), one)
        return [piece for piece in found.values() if piece]

    def _standing(
        self, reader: Reader, active: ActiveNotes, listings: Sequence[Listing], finest: bool = False
    ) -> Iterator[Piece]:
        """The summaries, with those taken apart that are outdated, or do not leave out what is retracted now."""
        for piece in self._load(reader, listings):
            assert piece.summary
            if active.retracted.cover(piece.first, piece.last):
                continue
            is_sound = piece.digest.stands(active.retracted, piece.first, piece.last) and not piece.digest.is_outdated
            if piece.tier != "chunk" and (finest or not is_sound):
                yield from self._standing(reader, active, reader.listings_at(piece.summary.sources), finest)
            elif is_sound:
                yield piece
            elif events := list(active.keep(reader.sources(piece.summary))):
                yield Piece.of_events(events)

    def _inherited(self, reader: Reader, active: ActiveNotes, finest: bool = False) -> Iterator[Piece]:
        """A fork's past up to where it parted, which may be in the middle of a chunk."""
        for stretch in reader.stretches(self._session, 0, active.upto)[:-1]:
            roots = reader.roots_within(stretch, active.upto)
            yield from self._standing(reader, active, roots, finest)
            yield from self._ranges(reader, active, roots, stretch)

    def _ranges(
        self, reader: Reader, active: ActiveNotes, roots: Sequence[Listing], of: Stretch | None = None, after: int = 0
    ) -> Iterator[Piece]:
        reader, (session, upto) = reader.inheriting(None), of or (self._session, active.upto)
        after = max([after, *(root.last_event for root in roots)])
        events = reader.scan(session, after, upto) if of else self._own_events(reader, after, upto)
        for run, _ in split(active.keep(events), reader.seams(session, after, upto), self._zone):
            first = min(run[0].position, self._cut or run[0].position)
            self._steps = {key: step for key, step in self._steps.items() if step.group.first >= first}
            yield Piece.of_events(run, self.steps(run))

    def _own_events(self, reader: Reader, after: int, upto: int) -> Iterator[Event]:
        if held := [event for event in self._held if after < event.position <= upto]:
            if after < self._held_after:
                yield from reader.scan(self._session, after, self._held_after)
            yield from held
            after = held[-1].position
        if after < upto:
            yield from reader.scan(self._session, after, upto)

    def _release(self, upto: int) -> None:
        """Let go of what no later reading needs."""
        del self._held[: bisect.bisect_right(self._held, upto, key=_position_of)]
        self._held_after, self._cut = max(self._held_after, upto), 0
