"""What lasts of a conversation: what people said, and what the agent promised, numbered or concluded."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import NamedTuple

from memstore.model.calls import Group, Pair, group_calls
from memstore.model.records import Event
from memstore.model.text import one_line, readable
from memstore.model.times import stamp
from memstore.reading import cues
from memstore.reading.authors import is_from_user, name_of, only_says_go_on, reply_in
from memstore.reading.passages import AGENT, OUTPUT, USER, Line
from memstore.reading.prose import CODE, ROW, rough_tokens, sentences_in, thoughts_in, words_of
from memstore.reading.requests import is_question
from memstore.reading.results import decoded, inline

_LABEL = 8  # tokens for a statement's ref and speaker, and its share of a date
_WHOLE, _BARE = 280, 24  # characters, and bytes
_MOST_OF_A_MESSAGE, _MOST_OF_A_REPLY = 8, 3  # parts
_FEW_PARTS = 3
_RARE = 4  # statements that have a word
# Weights. That of anything that a person states is 1, or more.
_NUMBERED, _PROMISED, _ASKED, _REMARKED = 2, 1.2, 0.3, 0.25
_LASTING = 0.8
_PERSONAL = 2  # a change or a wish of the user's own, which counts in full however long the message is
_AMENDED = 0.75  # more, for a statement that the agent took as a change
_DATA = re.compile(r"""\{["']\w+["']:|\w=\S+ \w+=""")  # as a program reports it
_DIGITS = re.compile(r"\d+")
_AMOUNT = re.compile(r"[£€¥₹₽₩] ?\d|\$\d\d|\d ?(?:[€₽元円원]|[Ee]uro)")
_NUMBERING = re.compile(r"(?i)order|ticket|case|booking|reservation|confirmation|reference|tracking|invoice|refund")
_LAST_CLAUSE = re.compile(r"(?:^|[,，、;；])[^,，、;；]*$")
# The number of an order or a ticket: AB-1234, #1234 or 123456, but no price, measure or date.
_REFERENCE = re.compile(r"(?i)[a-z]-?\d{4}|[a-z]{2}-\d{3}|[#№]\s?\d{3}|(?<![\d.,])\d{5,}(?![.,]?\d)")


class Statement(NamedTuple):
    position: int  # of its event
    place: int  # in its event, from 1, or 0 for all of it. Places that follow each other have nothing between them.
    micros: int
    session: str
    speaker: str
    name: str
    text: str  # on one line
    tokens: int  # roughly, with its label
    weight: float  # by what it says itself
    worth: float = 0  # for each token, among the others of its group

    @property
    def is_lasting(self) -> bool:
        """Whether it states something, and is not just a question or a routine answer."""
        return self.weight >= _LASTING


def statements_in(events: Sequence[Event]) -> Iterator[Statement]:
    """Of one session's events."""
    groups, was_told, question = group_calls(events), False, ""
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        ends_turn = not group.pairs and (following is None or following.events[0].role != "assistant")
        for event in group.events:
            if is_from_user(event) and not event.results:
                text = event.parsed.own_words.strip()
                said, gain = _read(event, USER, _with_question(text, question)), _AMENDED * _amends(following)
                yield from (one._replace(weight=one.weight + gain) if one.is_lasting else one for one in said)
                was_told, question = not is_question(text), ""
            elif event.role == "assistant" and not event.origin and ends_turn:
                # In any language, a short reply to what was no question is likely to take something on.
                yield from _read(event, AGENT, text := event.parsed.content, _LASTING if was_told else 0)
                question = sentences_in(" ".join(text[-_WHOLE:].split()))[-1] if is_question(text.strip()) else ""
            elif event.role == "assistant" and not event.origin and _AMOUNT.search(event.parsed.content):
                yield from (one for one in _read(event, AGENT, event.parsed.content) if _AMOUNT.search(one.text))
        for pair in group.pairs:
            if pair.answer and (reply := reply_in(pair)):
                yield from () if reply.is_plan else _read(pair.answer, USER, reply.text)
            else:
                yield from _receipt(pair)


def _amends(reply: Group | None) -> bool:
    """Whether it is a short reply that confirms a change."""
    text = reply.events[0].parsed.content if reply and reply.events[0].role == "assistant" else ""
    return len(text) <= _WHOLE and cues.AMENDED.are_in(cues.plain(text))


def _with_question(answer: str, question: str) -> str:
    """A bare "42" or "yes" says nothing alone."""
    is_bare = question and 0 < len(answer.encode(errors="replace")) <= _BARE and not is_question(answer)
    return f"[asked: {question.rstrip('?？؟* ')}] {answer}" if is_bare else answer


def _receipt(pair: Pair) -> Iterator[Statement]:
    """A short result that gives something its number, which the agent may not have repeated."""
    if not (pair.answer and pair.result and len(pair.result.text) <= _WHOLE and _REFERENCE.search(pair.result.text)):
        return
    fields = decoded(pair.result.text)
    numbers = [str(fields[name]) for name in fields if _NUMBERING.search(name)] if isinstance(fields, dict) else []
    if any(_REFERENCE.search(number) and number not in pair.call.arguments for number in numbers):
        event, text, tool = pair.answer, inline(fields, _WHOLE), one_line(pair.call.tool.replace(":", " "), 60)
        yield Statement(event.position, 0, event.micros, event.session, OUTPUT, tool, text, _tokens(text), _PROMISED)


def _read(event: Event, speaker: str, text: str, least: float = 0) -> list[Statement]:
    """The weightiest parts of a message. A short one weighs at least `least`."""
    if only_says_go_on(text):
        return []
    parts, where = _parts(readable(text)), (event.micros, event.session, speaker, name_of(event))
    # A long message is mostly a document, or an explanation.
    share = min(1, _FEW_PARTS / max(1, len(parts))) ** 0.5
    weights = [*map(_users_weight if speaker == USER else _agents_weight, parts)]
    shared = [weight if speaker == USER and weight >= _PERSONAL else round(weight * share, 3) for weight in weights]
    weights = [max(least, *weights)] if len(parts) == 1 else shared
    first = 0 if parts == [" ".join(readable(text).split())] else 1
    read = [
        Statement(event.position, first + at, *where, part, _tokens(part), weights[at]) for at, part in enumerate(parts)
    ]
    return sorted(read, key=lambda one: -one.weight)[: _MOST_OF_A_MESSAGE if speaker == USER else _MOST_OF_A_REPLY]


def _tokens(text: str) -> int:
    return rough_tokens(text) + _LABEL


def _parts(text: str) -> list[str]:
    """A short paragraph stays whole. Code and tables, and so the metadata that a program adds, are left out."""
    if len(text) <= _WHOLE and "```" not in text and "\n\n" not in text:
        return list(filter(None, [" ".join(text.split())]))
    return [one.text for one in thoughts_in(text) if one.form not in (CODE, ROW)]


def _stated(text: str) -> str:
    """Without its questions. The clauses that lead up to one often state something."""
    sentences = sentences_in(text)
    return " ".join(_LAST_CLAUSE.sub("", one) if is_question(one) else one for one in sentences).strip()


def _users_weight(text: str) -> float:
    is_request = cues.asks_for_change(cues.plain(text))
    if not (stated := cues.plain(text if is_request else _stated(text))):
        return _ASKED * (1 + cues.SELF.are_in(cues.plain(text)) + 4 * bool(_REFERENCE.search(text)))
    if _DATA.search(text):
        return _ASKED
    hints = cues.SELF.are_in(stated) + (is_request or cues.CHANGE.are_in(stated)) + cues.WISH.are_in(stated)
    return 1 + hints / 2 + any(map(str.isdigit, stated)) / 4


def _agents_weight(text: str) -> float:
    stated = cues.plain(_stated(text))
    if _REFERENCE.search(stated):
        return _NUMBERED
    if cues.PROMISE.are_in(stated) or cues.SETTLED.are_in(stated):
        return _PROMISED
    return _REMARKED * (1 + any(map(str.isdigit, stated)) / 2) if stated else 0


def ranked(statements: Iterable[Statement]) -> list[Statement]:
    """The best first. Small talk and routine answers repeat themselves, in any language, so rare words count most."""
    ordered = sorted(statements, key=lambda one: (one.micros, one.position, one.place))
    latest = {(one.speaker, one.name, one.text): at for at, one in enumerate(ordered)}
    said = [_words(one.text) for one in ordered]
    uses = Counter(itertools.chain.from_iterable(said))
    # Messages that differ only in their numbers are a program's, or a list's.
    shapes = [(one.speaker, _DIGITS.sub("", one.text)) for one in ordered]
    alike = Counter(shapes[at] for at in latest.values())
    worths = []
    for at, one in enumerate(ordered):
        novelty = sum(1 / uses[word] for word in _words(_stated(one.text) or one.text))
        is_said_again = latest[one.speaker, one.name, one.text] != at
        worths.append(0 if is_said_again else one.weight * math.sqrt(novelty / one.tokens / alike[shapes[at]]))
    rare = [{word for word in words if uses[word] <= _RARE} for words in said]
    ordered = list(_with_outcomes(ordered, rare))
    _raise_sequels(ordered, rare, worths)
    judged = (one._replace(worth=round(worth, 4)) for one, worth in zip(ordered, worths, strict=True))
    return sorted(judged, key=lambda one: (-one.worth, -one.position))


def _with_outcomes(ordered: Sequence[Statement], rare: Sequence[set[str]]) -> Iterator[Statement]:
    """The agent's next word on a promise lasts too, or the promise would be kept twice."""
    open_words = dict[str, set[str]]()  # all the rare words of each promise with no word since, by each of them
    for one, words in zip(ordered, rare, strict=True):
        if one.speaker == AGENT and one.weight >= _REMARKED:
            answered = [open_words[word] for word in words if word in open_words]
            for word in itertools.chain(*answered):
                open_words.pop(word, None)
            if one.weight >= _PROMISED:
                open_words |= dict.fromkeys(words, words)
            elif answered and not one.place:
                one = one._replace(weight=max(one.weight, _LASTING))
        yield one


def _raise_sequels(ordered: Sequence[Statement], rare: Sequence[set[str]], worths: list[float]) -> None:
    """What may overturn a statement must not give way before it does, nor a request before the promise made to it."""
    best: dict[str, float] = {}  # of the lasting statements so far, by their rare words
    for at, one in enumerate(ordered):
        if not worths[at] or one.weight < _REMARKED:
            continue
        followed = [best[word] for word in rare[at] if word in best]
        if one.is_lasting:
            own = worths[at]
            worths[at] = max([own, *followed])
            best |= {word: max(own, best.get(word, 0)) for word in rare[at]}
        elif followed:
            worths[at] = max(worths[at], max(followed) / 2)
        before = ordered[at - 1]
        if one.is_lasting and one.speaker != USER and (before.speaker, before.session) == (USER, one.session):
            worths[at - 1] = worths[at - 1] and max(worths[at - 1], worths[at])


@functools.lru_cache(maxsize=8192)
def _words(text: str) -> frozenset[str]:
    """Their starts, which stand for their stems. Only a long number tells one text from another."""
    return frozenset(
        word if len(word) > 4 and word[-1].isdigit() else "0" if word[0].isdigit() else word[:6]
        for word in words_of(text)
    )


def within(statements: Iterable[Statement], tokens: int) -> list[Statement]:
    """The first of them, as many as have about so many tokens."""
    kept = []
    for statement in statements:
        if (tokens := tokens - statement.tokens) < 0:
            break
        kept.append(statement)
    return kept


def lines_by_event(statements: Iterable[Statement]) -> list[Line]:
    """One for each event, in order of time."""
    lines = []
    ordered = sorted(statements, key=lambda one: (one.micros, one.position, one.speaker, one.place))
    for _, same in itertools.groupby(ordered, lambda one: (one.position, one.speaker)):
        first, *rest = parts = list(same)
        words = [f"e{first.position} {f'{first.speaker} {first.name}'.strip()}:", first.text]
        for before, part in zip(parts, rest, strict=False):
            words += [part.text] if part.place == before.place + 1 else ["…", part.text]
        lines.append(Line(first.position, first.micros, " ".join(words), is_cut=first.place > 0))
    return lines


def by_day(lines: Iterable[Line], zone: tzinfo) -> list[str]:
    """The lines under their dates."""
    days = itertools.groupby(lines, lambda line: stamp(line.micros, zone)[:10])
    return [text for day, same in days for text in (f"## {day}", *(line.text for line in same))]
