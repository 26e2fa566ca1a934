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
from memstore.search.ranking import Ranking, rank_turns
from memstore.search.terms import WORDS, Query, is_small_number, is_vague
from memstore.storage.queries.contexts import RecallRow
from memstore.visibility import Visibility

_LONGEST = 4000  # characters of a message that are searched for
_WITH_ENVELOPE = 12_000  # and of those that are read to find them
_COMPARED = 8  # earlier messages, which show what the envelope is
_LEAST, _FAIR, _STRONG = 0.1, 0.3, 0.5  # of the best score
_LEAST_STEP = 0.35  # calls and their output are long, and full of chance matches
_ALIKE = 0.6  # the share of their words that two turns have in common
_OCCASIONS, _STEP_COPIES = 6, 3  # on which the user said the very same; and of one call or output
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
    ranking = replace(ranking, scores=_worth_reading(ranking), nearest=None)
    evidence = Evidence(ranking, search.log, count, most, visible.is_across, FOR_MESSAGE)
    best = itertools.islice(evidence.candidates(), _JUDGED)
    return evidence if any(period or _is_about(item.quote, words, ranking.query.names) for item in best) else None


def _without_envelope(search: Search, text: str, visible: Visibility) -> str:
    said = search.lookup(visible, [Kind.USER])
    with search.log.read() as reader:
        earlier = said.fetch(reader, said.newest(_COMPARED)).values()
    texts = (one.parsed.own_words[:_WITH_ENVELOPE] for one in earlier if isinstance(one, Event))
    return without_envelope(text[:_WITH_ENVELOPE], texts)


def _worth_reading(ranking: Ranking) -> Scores:
    """The index shows which turns have the very same words, so most small talk need not be read."""
    scores, copies, dropped = ranking.scores, Counter[int](), set[IndexEntry]()
    for entry in sorted(scores, key=lambda entry: (entry.micros, entry.position), reverse=True):
        copies[entry.checksum] += 1
        most = _OCCASIONS if entry.kind == Kind.USER and scores[entry] >= _STRONG else 1
        if copies[entry.checksum] > (_STEP_COPIES if entry.kind == Kind.TOOL else most):
            dropped.add(entry)
    dropped |= ranking.left_alone(dropped)
    dropped |= {entry for entry, score in scores.items() if entry.kind == Kind.TOOL and score < _LEAST_STEP}
    return {entry: score for entry, score in scores.items() if entry not in dropped}


def _is_about(quote: Quote, words: set[str], names: Sequence[str]) -> bool:
    """One shared word is chance, unless the message has few or it is a name."""
    text = quote.source.lower()
    return len(words & quote.terms) >= min(2, len(words) / 4) or any(name in text for name in names)


def _is_users(item: Item) -> bool:
    return isinstance(record := item.quote.record, Event) and record.role == "user"


def _routine(items: Sequence[Item], asked: set[str]) -> set[IndexEntry]:
    """Small talk and stock answers repeat themselves. The latest stays, and the others leave room for the notebook."""
    turns = [item for item in items if isinstance(item.quote.record, Event) and not is_step(item.quote.record)]
    later, routine = list[set[str]](), set[IndexEntry]()
    for item in sorted(turns, key=lambda item: (item.quote.record.micros, item.quote.record.position), reverse=True):
        words = {word for word in item.quote.terms if not is_small_number(word)}
        least = max(1, len(words)) * _ALIKE
        alike = [other for other in later if least <= len(words & other) >= len(other) * _ALIKE]
        if alike and not _is_vital(item, words.difference(*alike), asked):
            routine.add(item.entry)
        later.append(words)
    return routine


def _is_vital(item: Item, own_words: set[str], asked: set[str]) -> bool:
    """A good match may be one of a list, or one of the occasions that the user wants counted."""
    is_stated = _is_users(item) and not is_question(item.quote.source.strip())
    # Where nothing matches well, one shared word scores best.
    least_shared = min(2, len(asked) if _is_users(item) else len(asked) / 2)
    is_listed = bool(own_words) and len(asked & item.quote.terms) >= least_shared
    return item.is_update or (item.score >= _STRONG and (is_stated or is_listed))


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
        if (evidence := self.evidence) is None:
            return []
        is_in_view, present = in_view_of(context), present_in(context.receipt) if context else ()
        room, words = min(room, evidence.most), {*evidence.ranking.query.words}

        def is_needed(item: Item) -> bool:
            is_weak_step = item.score < _LEAST_STEP and is_step(item.quote.record)
            return item.ref not in present and not is_weak_step and (item.is_update or not is_in_view(item))

        matches = evidence.fill(room, filter(is_needed, evidence.candidates(_LEAST)))
        routine = _routine(matches, words)
        routine |= evidence.ranking.left_alone(routine) - evidence.later
        items = [item for item in matches if item.is_update or item.entry not in routine]
        if is_spare and routine:
            # Room that the notebook has left goes to what may be an update, and not to still weaker matches.
            unseen = evidence.later - {item.entry for item in items}
            later = filter(is_needed, evidence.candidates(among=unseen))
            items = evidence.fill(room, itertools.chain(items, later))
        # Evidence is read last, so an update that the notebook has is repeated beside what it may overturn.
        told = [item.quote.record.micros for item in items if _is_users(item) and not is_in_view(item)]
        items = [item for item in items if not is_in_view(item) or any(at < item.quote.record.micros for at in told)]
        # A step that matches nothing is there for its neighbour, which may be in view already.
        matching = [item.quote.record for item in items if words & item.quote.terms]
        near = {(one.session, one.number + n) for one in matching if isinstance(one, Event) for n in (-1, 0, 1)}
        items = [item for item in items if not is_step(one := item.quote.record) or (one.session, one.number) in near]
        return evidence.trim(room, items)
