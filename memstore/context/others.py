"""Reading the other sessions that a context draws on: a group's tier and its latest few, or the store's latest."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo

from memstore.compactors.group import Lasting, read_lasting
from memstore.context.active_notes import ActiveNotes
from memstore.context.memory.earlier import Earlier, Other
from memstore.context.memory.notes import describe_note
from memstore.context.past import Past, PastReader, Piece
from memstore.model.records import Event, Note
from memstore.model.refs import event_positions
from memstore.model.retractions import Retractions
from memstore.model.scopes import Scope
from memstore.model.secrets import Secrets, may_tell_secret
from memstore.reading.digest import merged
from memstore.reading.prose import rough_tokens
from memstore.reading.statements import Statement
from memstore.search.masking import QuoteMasker, unlabelled_for
from memstore.storage.reader import Reader, SessionRow
from memstore.storage.tables import EVENTS
from memstore.visibility import Visibility

_LISTED = 100  # the latest sessions, of which some are read
# So many are read whatever their size, and older ones only while all that was read would fit.
_BESIDE_TIER, _WITHOUT_TIER = 4, 20
_SHORT = 12  # events: the tier has all that matters of such a session
_TOKENS_A_SESSION = 100
_IN_DETAIL = 3  # sessions whose finer tiers are read too
_CANDIDATES = 2.5  # tokens of each tier's passages to choose from, for each token of text
_MOST_SCOPES = 40
_SUMMARISER = "summary"


@dataclass(frozen=True)
class Others:
    """The sessions of `visible.group`, or of the store, but for those that are `excluded`."""

    reader: Reader
    visible: Visibility  # its times and its position count too
    zone: tzinfo
    excluded: Collection[str] = ()

    def exist(self) -> bool:
        """At any time. Nearly always one has ended, and the group need not be sorted to tell."""
        group, upto = self.visible.group, self.visible.upto
        if group is not None and {*self.reader.ended_by(group, upto, len(self.excluded) + 1)}.difference(self.excluded):
            return True
        return next(self._rows(), None) is not None or bool(self._scopes())

    def read(self, tokens: int) -> Earlier:
        """Enough to write about `tokens` from."""
        visible, group = self.visible, self.visible.group
        lasting = read_lasting(self.reader, group, visible.upto, self.zone, self.excluded) if group else Lasting()
        statements = [one for one in self._statements(lasting) if visible.since <= one.micros < visible.until]
        has_tier = group is not None and not visible.is_timed
        least = max(1, min(_BESIDE_TIER if has_tier else _WITHOUT_TIER, tokens // _TOKENS_A_SESSION))
        sessions, rows = list[Other](), list(self._rows(least))
        gathered = sum(one.tokens for one in statements if one.is_lasting and one.worth)
        for row in rows:
            if len(sessions) >= least and gathered >= tokens:
                break
            if len(sessions) < least or not (has_tier and lasting.is_whole and row.events <= _SHORT):
                sessions += (read := self.session(row.name, tokens if len(sessions) < _IN_DETAIL else 0))
                gathered += sum(one.tokens for one in read)
        known = len(rows)
        if known + len(self.excluded) >= _LISTED:
            known = self.reader.count_sessions(group, visible.since, visible.until) - len(self.excluded)
        notes = self._notes()
        masker = self._masker(sessions, notes, lasting.secrets)
        return Earlier(sessions, statements, notes, known - len(sessions), masker.masked, visible.is_timed)

    def _statements(self, lasting: Lasting) -> list[Statement]:
        """A summariser's claims come first, each at the last event that it cites."""
        cited = [(claim, max(event_positions(claim.refs), default=0)) for claim in lasting.claims]
        events = {event.position: event for event in self.reader.records(EVENTS, [at for _, at in cited])}
        claimed = [
            Statement(
                at,
                2 * place + 1,
                events[at].micros,
                events[at].session,
                _SUMMARISER,
                "",
                claim.text,
                rough_tokens(claim.text),
                1,
                1,
            )
            for place, (claim, at) in enumerate(cited)
            if at in events and events[at].session not in self.excluded
        ]
        return claimed + lasting.statements

    def _masker(self, sessions: Sequence[Other], notes: Sequence[Note], known: Secrets) -> QuoteMasker:
        covers = [(session.name, first, last) for session in sessions for _, first, last in session.covers]
        masker = QuoteMasker(self.reader, covers, known)
        masker.learn([(note.ref, describe_note(note)) for note in notes])
        masker.learn([(repeat.ref, repeat.text) for repeat in unlabelled_for(self.reader, self.visible)])
        for session in sessions:  # also from what is not shown, since a password may be shown where it is repeated
            masker.learn([(f"e{one.position}", one.text) for kept in session.pool for one in kept.with_leads()])
        if self.visible.group is None:  # else the group's tier has read them
            masker.learn([(event.ref, event.text) for session in sessions for event in self._taken_back(session.name)])
        return masker

    def _taken_back(self, session: str) -> Iterator[Event]:
        """The retracted events that may have told a secret, which others still repeat."""
        reader = self.reader.inheriting(None)
        for first, last in Retractions(reader.retractions(session, 0, self.visible.upto)):
            yield from (event for event in reader.scan(session, first - 1, last) if may_tell_secret(event.text))

    def _rows(self, least: int = 1) -> Iterator[SessionRow]:
        """The latest first. Sub-agents are many, so they give way to the sessions that people ran."""
        visible, reader = self.visible, self.reader.inheriting(None)
        rows = reader.latest_sessions(visible.group, visible.since, visible.until, _LISTED)
        rows = [row for row in rows if row.name not in self.excluded]
        names = {row.name for row in rows}.union(self.excluded)
        mains = [row for row in rows if row.name.rpartition("/")[0] not in names]
        rows = list(dict.fromkeys(itertools.chain(mains[: least - least // 4], rows)))
        return (row for row in rows if row.last_event <= visible.upto or reader.events(row.name, 0, visible.upto, 1))

    def session(self, name: str, tokens: int) -> list[Other]:
        """That one, unless it has nothing in the span. With `tokens` to write, its finer tiers are read too."""
        reader, past_reader = self.reader.inheriting(None), PastReader(name, self.zone)
        active = ActiveNotes([Scope.session(name)]).advance(reader, self.visible.upto)
        past = past_reader.read(reader, active)
        if self.visible.is_timed:
            pieces = list(self._within(past_reader, active, name, past.pieces))
            past = Past(merged((piece.digest for piece in pieces), "session"), pieces)
        if not past.pieces:
            return []
        pool = past_reader.passages(reader, active, past, int(tokens * _CANDIDATES)) if tokens else past.digest.pool()
        steps = past_reader.steps_before(reader, active, past.pieces[-1].last, tokens // 8)
        steps = itertools.takewhile(lambda step: step.group.first >= past.pieces[0].first, steps)
        task = next(active.keep(reader.records(EVENTS, [past.digest.task] if past.digest.task else [], name)), None)
        covers = [(piece.ref, piece.first, piece.last) for piece in past.pieces]
        end = max(piece.end for piece in past.pieces)
        return [Other(name, end, past.digest, pool, steps, task, covers)]

    def _within(self, past: PastReader, active: ActiveNotes, session: str, pieces: list[Piece]) -> Iterator[Piece]:
        """The summaries, opened as far as it takes to hold only the span of time."""
        visible, reader = self.visible, self.reader.inheriting(None)
        for piece in pieces:
            if visible.since <= piece.start and piece.end < visible.until:
                yield piece
            elif piece.start >= visible.until or piece.end < visible.since:
                continue
            elif piece.summary and piece.tier != "chunk":
                yield from self._within(past, active, session, [*past.sources(reader, active, piece.summary)][::-1])
            elif kept := [*filter(visible.holds, active.keep(reader.scan(session, piece.first - 1, piece.last)))]:
                yield Piece.of_events(kept)

    def _notes(self) -> list[Note]:
        """The pins and notes of whichever sessions noted most lately, however old their events are."""
        visible, reader = self.visible, self.reader.inheriting(None)
        actives = (ActiveNotes([scope]).advance(reader, visible.upto) for scope in self._scopes())
        notes = (note for active in actives for note in (*active.pins.values(), *active.notes.values()))
        return sorted(filter(visible.holds, notes), key=lambda note: note.position)

    def _scopes(self) -> list[str]:
        visible, excluded = self.visible, {*map(Scope.session, self.excluded)}
        found = dict[str, None]()
        for types in (["pin"], ["note", "artifact"]):
            scopes = self.reader.scopes_noted(types, visible.group, visible.since, visible.until, visible.upto)
            found |= dict.fromkeys([scope for scope in scopes if scope not in excluded][:_MOST_SCOPES])
        return list(found)
