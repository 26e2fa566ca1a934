"""Finding evidence for the user's new messages, without being asked for any."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memstore.context.recall.evidence import Evidence, Item, in_view_of, is_step
from memstore.context.recall.quotes import FOR_MESSAGE, Quote
from memstore.context.recall.recorded import row_of
from memstore.context.receipt import Context, lacks_some, present_in
from memstore.context.settings import Settings
from memstore.model.records import Event
from memstore.model.tokens import Tokenizer
from memstore.reading.authors import GO_ON
from memstore.reading.requests import is_question
from memstore.search.documents import IndexEntry, Kind
from memstore.search.engine import Search
from memstore.search.envelopes import without_envelope
from memstore.search.lookup import Scores
from memstore.search.periods import find_period
from memstore.search.ranking import rank_turns
from memstore.search.terms import WORDS, Query, is_vague
from memstore.storage.queries.contexts import RecallRow
from memstore.visibility import Visibility

_LONGEST = 4000  # characters of a message that are searched for
_WITH_ENVELOPE = 12_000  # and of those that are read to find them
_COMPARED = 8  # earlier messages, which show what the envelope is
_LEAST, _FAIR, _STRONG = 0.1, 0.3, 0.5  # of the best score
_LEAST_STEP = 0.35  # calls and their output are long, and full of chance matches
_ALIKE = 0.6  # the share of their words that two turns have in common
_OCCASIONS = 6  # on which the user said the very same
_SMALL_NUMBER = 3  # digits. A longer one may name an order.
_LEFT_TO_NOTEBOOK = 1200  # tokens
_JUDGED = 8  # the best turns, of which one must be about the message
# A message of these words alone steers the work, and is about nothing that could be looked up.
_STEERING = frozenset(
    WORDS.analyze(" ".join(GO_ON) + " again back hello hi last left no off pick stop time try up work")
)


def evidence_for(
    search: Search, text: str, now: int, visible: Visibility, count: Tokenizer, most: int
) -> Evidence | None:
    """None unless some turn is about what the text is about."""
    text = _without_envelope(search, text, visible)[:_LONGEST]
    words = {word for word in Query.parse(text).words if word not in _STEERING}
    if not words or is_vague(text):
        return None
    period = find_period(text, now, search.log.zone)
    # A date in a message is seldom a question about that day, so an empty one is not remarked on.
    ranking = rank_turns(search, text, visible, period)
    ranking = replace(ranking, scores=_without_copies(ranking.scores), nearest=None)
    evidence = Evidence(ranking, search.log, count, most, visible.is_across, FOR_MESSAGE)
    best = itertools.islice(evidence.candidates(), _JUDGED)
    return evidence if any(period or _is_about(item.quote, words, ranking.query.names) for item in best) else None


def _without_envelope(search: Search, text: str, visible: Visibility) -> str:
    said = search.lookup(visible, [Kind.USER])
    with search.log.read() as reader:
        earlier = said.fetch(reader, said.newest(_COMPARED)).values()
    texts = (one.parsed.own_words[:_WITH_ENVELOPE] for one in earlier if isinstance(one, Event))
    return without_envelope(text[:_WITH_ENVELOPE], texts)


def _without_copies(scores: Scores) -> Scores:
    """The index shows which turns have the very same words, so most small talk need not be read."""
    copies, kept = Counter[int](), set[IndexEntry]()
    for entry in sorted(scores, key=lambda entry: (entry.micros, entry.position), reverse=True):
        copies[entry.checksum] += 1
        is_occasion = entry.kind == Kind.USER and scores[entry] >= _STRONG and copies[entry.checksum] <= _OCCASIONS
        if copies[entry.checksum] == 1 or is_occasion or entry.kind == Kind.TOOL:
            kept.add(entry)
    return {entry: score for entry, score in scores.items() if entry in kept}


def _is_about(quote: Quote, words: set[str], names: Sequence[str]) -> bool:
    """One shared word is chance, unless the message has few or it is a name."""
    text = quote.source.lower()
    return len(words & quote.terms) >= min(2, len(words) / 4) or any(name in text for name in names)


def _is_users(item: Item) -> bool:
    return isinstance(record := item.quote.record, Event) and record.role == "user"


def _without_routine(items: Sequence[Item]) -> list[Item]:
    """Small talk and stock answers repeat themselves. The latest stays, and the others leave room for the notebook."""
    turns = [item for item in items if isinstance(item.quote.record, Event) and not is_step(item.quote.record)]
    later, routine = list[set[str]](), set[str]()
    for item in sorted(turns, key=lambda item: (item.quote.record.micros, item.quote.record.position), reverse=True):
        words = {word for word in item.quote.terms if not word.isdecimal() or len(word) > _SMALL_NUMBER}
        least = max(1, len(words)) * _ALIKE
        alike = [other for other in later if least <= len(words & other) >= len(other) * _ALIKE]
        if alike and not _is_vital(item, words.difference(*alike)):
            routine.add(item.ref)
        later.append(words)
    return [item for item in items if item.ref not in routine]


def _is_vital(item: Item, own_words: set[str]) -> bool:
    """A good match may be one of a list, or one of the occasions that the user wants counted."""
    is_stated = _is_users(item) and not is_question(item.quote.source.strip())
    return item.is_update or (item.score >= _STRONG and (is_stated or bool(own_words)))


@dataclass(frozen=True)
class RecallForNewMessages:
    """What a session's newest messages call for."""

    evidence: Evidence | None
    most_for_weak: int  # the room that a fold makes for weak matches, which know less than the notebook

    @staticmethod
    def find(
        search: Search, settings: Settings, messages: Sequence[Event], context: Context | None, is_opening: bool
    ) -> "RecallForNewMessages | None":
        """None if the `context` has all that could be found."""
        with search.log.read(settings.session) as reader:
            visible = Visibility.for_recall(reader, settings.session, None, settings.confined, settings.recall)
        if context and not lacks_some(context.receipt) and not visible.is_across:
            return None
        room = settings.budget - (context.receipt.system_tokens if context else 0)
        # At the opening nothing is cached yet, and no conversation competes for the room.
        opening = min(max(room * 2 // 5, room - _LEFT_TO_NOTEBOOK), 2800 + room // 20)
        most = opening if is_opening else min(room // 4, 2000 + room // 50)
        text = "\n".join(message.parsed.own_words for message in messages)
        visible = replace(visible, upto=messages[0].position - 1)
        evidence = evidence_for(search, text, messages[-1].micros, visible, settings.count, most)
        return RecallForNewMessages(evidence, room - 2 * _LEFT_TO_NOTEBOOK)

    def row(self, context: Context, message: int) -> RecallRow:
        quotes = [item.quote for item in self._beside(context)]
        return row_of(context.position, message, quotes, self.evidence.layout if self.evidence else None)

    def append_to(self, context: Context, format: str) -> Context:
        return self.evidence.append_to(context, self._beside(context), format) if self.evidence else context

    def _beside(self, context: Context) -> list[Item]:
        """The best that the context has room for, and lacks."""
        return self._choose(context.receipt.budget - context.tokens, context, is_spare=True)

    def room_to_make(self, context: Context | None) -> int:
        """The tokens that a fold should leave free. 0 if the context has room for all that is strong."""
        if self.evidence is None or not (wanted := self._choose(self.evidence.most, context)):
            return 0
        if context and {i.ref for i in wanted if i.score >= _STRONG} <= {i.ref for i in self._beside(context)}:
            return 0
        if (tokens := self.evidence.tokens(wanted)) <= self.most_for_weak:
            return tokens
        return max(self.most_for_weak, self.evidence.tokens([item for item in wanted if item.score >= _FAIR]))

    def _choose(self, room: int, context: Context | None, is_spare: bool = False) -> list[Item]:
        is_in_view = in_view_of(context)

        def is_needless(item: Item) -> bool:
            return (is_in_view(item) and not item.is_update) or (
                item.score < _LEAST_STEP and is_step(item.quote.record)
            )

        present, evidence = present_in(context.receipt) if context else (), self.evidence
        if evidence is None:
            return []
        room = min(room, evidence.most)
        items = _without_routine(matches := evidence.choose(room, present, _LEAST, is_needless))
        if is_spare and len(kept := {item.ref for item in items}) < len(matches):
            # Room that the notebook has left goes to what may be an update, and not to still weaker matches.
            items = evidence.choose(
                room, present, _LEAST, lambda one: is_needless(one) or not (one.ref in kept or one.is_later)
            )
        # Evidence is read last, so an update that the notebook has is repeated beside what it may overturn.
        told = [item.quote.record.micros for item in items if _is_users(item) and not is_in_view(item)]
        items = [item for item in items if not is_in_view(item) or any(at < item.quote.record.micros for at in told)]
        # A step that matches nothing is there for its neighbour, which may be in view already.
        words = {*evidence.ranking.query.words}
        matching = [item.quote.record for item in items if words & item.quote.terms]
        near = {(one.session, one.number + n) for one in matching if isinstance(one, Event) for n in (-1, 0, 1)}
        return [item for item in items if not is_step(one := item.quote.record) or (one.session, one.number) in near]
