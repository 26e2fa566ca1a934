"""Reading one step of a run, which is a message or a group of calls with their results, as scored passages.

A step is read alone, so its reading can be cached. It is judged against its tool's other results only later, so that
early results gain from what later ones show to be routine.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from memstore.model import authorship
from memstore.model.calls import Group, Pair, group_calls
from memstore.model.records import Event
from memstore.model.text import one_line, readable
from memstore.reading import ledger, ranker
from memstore.reading.actions import Action, action_of
from memstore.reading.authors import is_from_user, is_request, name_of, reply_in
from memstore.reading.ledger import Deed
from memstore.reading.lines import Piece, Reading
from memstore.reading.passages import (
    AGENT,
    BULK,
    CALL,
    CONCLUSION,
    EDGE,
    ERROR,
    FAILED,
    HOST,
    LINE,
    ODD,
    OUTPUT,
    PARENT,
    PLAN,
    SEEN,
    USER,
    WHOLE,
    Passage,
)
from memstore.reading.prose import CODE, HEADING, SENTENCE, Thought, thoughts_in
from memstore.reading.ranker import Scorer, Setting, mark_rules
from memstore.reading.requests import (
    AGREES,
    ASKS,
    REPLIES,
    WORKS,
    Todos,
    Turn,
    answered_by,
    is_question,
    template_of,
    todos_in,
)
from memstore.reading.results import decoded, read_result

# In characters.
_WHOLE_MESSAGE, _WHOLE_LETTER = 280, 480  # shorter texts of the user's, and in a call, are not taken apart
_TURN, _OUTCOME = 200, 140
_ACKNOWLEDGEMENT = 100  # a call whose answer is no longer than this has most likely changed something
_SHORTEST_ECHO = 5
_LEADS_DEEP = 2
_CLOSING = 24
_NEAR, _FRAMED = 8, 0.4  # steps; and the share of a result's lines that they must have too
_MOST_NEAR = 32  # results on each side, since a step may have any number
_COMMENTS, _THOUGHTS_OF_A_CALL = 3, 40
_PLACES = 10_000  # for each call or result of an event that has several
_COMMENT = re.compile(r'^\+?[ \t]*+(?:#|//+|""") ?([A-Za-z][^\n]{25,200})$', re.MULTILINE)
# In other files, too much that is no rule reads like one.
_GUIDE = re.compile(
    r"\b(?:agents|claude|gemini|contributing|conventions|guidelines|policy|policies|rules)\.(?:md|txt|rst)\b", re.I
)
_BOLD = re.compile(r"\*\*[^*]+(?:[.。!！]\*\*|\*\*$)")
_NOT_SAID = ("[memstore", "[provider compaction]")


@dataclass
class Step:
    group: Group
    passages: list[Passage] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    todos: list[Todos] = field(default_factory=list)
    # One for each of the group's pairs.
    actions: list[Action] = field(default_factory=list)
    deeds: list[Deed] = field(default_factory=list)
    texts: dict[str, frozenset[str]] = field(default_factory=dict)  # the lines of each long result, by its call

    @property
    def closing(self) -> list[Passage]:
        """What the agent said, if the user may answer it next."""
        return [] if self.group.pairs else [one for one in self.passages if one.speaker == AGENT][-_CLOSING:]


def read_steps(
    events: Iterable[Event], score: Scorer = ranker.score, known: dict[object, Step] | None = None
) -> Iterator[Step]:
    """`known` keeps the steps, for a caller that reads the same events again."""
    groups, known = group_calls(events), {} if known is None else known
    alone: list[Step] = []  # as each reads without the results around it

    def read(at: int, frames: Mapping[str, frozenset[str]]) -> Step:
        group = groups[at]
        before = alone[at - 1] if at and not groups[at - 1].pairs else None  # calls leave nothing to answer
        ends_turn = not group.pairs and all(one.events[0].role in ("user", "system") for one in groups[at + 1 : at + 2])
        key = group.first, group.last, len(group.orphans), ends_turn, before and before.group.last, *frames.items()
        if key not in known:
            known[key] = _StepReader(group, score, frames).read(before, ends_turn)
        return known[key]

    for at in range(len(groups)):
        while len(alone) < min(len(groups), at + _NEAR + 1):
            alone.append(read(len(alone), {}))
        frames = _frames(alone[at], alone[max(0, at - _NEAR) : at], alone[at + 1 :]) if alone[at].texts else {}
        yield read(at, frames) if frames else alone[at]


def _frames(step: Step, earlier: Sequence[Step], later: Sequence[Step]) -> dict[str, frozenset[str]]:
    """By call, the lines that its result shares with other calls' results: earlier ones, or else later ones.

    A result that is nearly all there is the same thing seen again, and shows no frame.
    """
    frames = {}
    sides = [[text for one in steps for text in one.texts.items()][:_MOST_NEAR] for steps in (later, earlier[::-1])]
    for (call, lines), texts in itertools.product(step.texts.items(), sides):
        shared = (lines & theirs for other, theirs in texts if other != call)
        frame = frozenset[str]().union(*(some for some in shared if len(lines) - len(some) > 1))
        if len(frame) >= len(lines) * _FRAMED:
            frames[call] = frame
    return frames


class _StepReader:
    def __init__(self, group: Group, score: Scorer, frames: Mapping[str, frozenset[str]]) -> None:
        self._step, self._score, self._frames = Step(group), score, frames

    def read(self, before: Step | None, ends_turn: bool) -> Step:
        group = self._step.group
        for event in group.events:
            text = event.parsed.own_words if event.role == "user" else event.parsed.content
            if event.role == "system" or not text.strip() or text.startswith(_NOT_SAID):
                continue
            if event.role == "assistant":
                follows_user = bool(before and before.group.events[0].role == "user")
                self._read_reply(event, text, Setting(ends_turn, follows_user))
            elif is_from_user(event) or event.origin == authorship.AGENT:
                self._read_request(event, text, before)
            else:
                speaker, setting = HOST if event.role == "user" else SEEN, Setting(failed=event.is_error)
                self._add_result(event, 0, speaker, read_result(text, setting.failed), None, setting)
        for index, result in enumerate(group.orphans, 1):
            setting, name = Setting(failed=bool(result.is_error)), f"of call {one_line(result.id, 60)}"
            reading = read_result(result.text, setting.failed)
            self._add_result(group.events[0], index * _PLACES, OUTPUT, reading, None, setting, name)
        for index, pair in enumerate(group.pairs, 1):
            self._read_pair(pair, index * _PLACES)
        talks_on = not ends_turn and any(passage.speaker == AGENT for passage in self._step.passages)
        if group.pairs or talks_on:
            self._step.turns.append(Turn(group.first, group.events[0].number, WORKS))
        return self._step

    def _read_request(self, event: Event, text: str, before: Step | None) -> None:
        speaker, template = USER if is_from_user(event) else PARENT, template_of(text)
        question = answered_by(text, before.closing) if before else None
        said = self._prose(event, 0, speaker, _said(text), question, Setting())
        name = name_of(event)
        self._step.passages += (replace(passage, name=name, form=template) for passage in said)
        kind = ASKS if is_request(event) else AGREES
        self._step.turns.append(Turn(event.position, event.number, kind, _opening(said), template))

    def _read_reply(self, event: Event, text: str, setting: Setting) -> None:
        if isinstance(decoded(text), str):
            thoughts = thoughts_in(readable(text))
        else:
            thoughts = [Thought(piece.text, CODE, None) for piece in read_result(text).pieces]
        said = self._prose(event, 0, AGENT, thoughts, None, setting)
        if setting.ends_turn and said:
            at = max(range(len(said)), key=lambda at: (_states(said[at]), said[at].score))
            said[at] = replace(said[at], form=CONCLUSION)
            if verdict := _verdict(thoughts):
                said[verdict] = replace(said[verdict], form=CONCLUSION, score=said[at].score + 1)
                at = verdict
            self._step.turns.append(Turn(event.position, event.number, REPLIES, one_line(said[at].text, _TURN)))
        if name := name_of(event):
            said = [replace(passage, name=name) for passage in said]
        self._step.passages += said

    def _read_pair(self, pair: Pair, start: int) -> None:
        caller, output, reply = pair.caller, pair.result.text if pair.result else "", reply_in(pair)
        action, failed = action_of(pair.call, output), bool(pair.result and pair.result.is_error)
        reading = read_result(output, failed, action.values, self._frames.get(action.identity, frozenset()))
        if reading.lines and not action.read:  # a file's lines are no frame around anything
            self._step.texts[action.identity] = reading.lines
        failed = failed or reading.says_failed or bool(reply and reply.is_refusal)
        todos = None if failed else todos_in(pair)
        effect = ledger.EDITS if todos else _effect(action, reading, failed)
        setting = Setting(kind="test" if action.is_test else action.kind, failed=failed, acts=effect == ledger.ACTS)
        tool, where = one_line(pair.call.tool, 60), (caller.position, start, caller.number, caller.micros)
        self._step.actions.append(action)
        self._step.deeds.append(
            _deed(Deed(*where, f"{tool} {action.program}".strip(), effect, failed), action, reading)
        )
        if todos:  # the state of the work shows the list
            self._step.todos.append(todos)
            self._step.deeds[-1] = Deed(*where, tool, effect)
            return
        setting = replace(setting, commits=action.program.startswith(("git commit", "gh ")) or bool(action.prose))
        call = Passage(*where, CALL, action.subject, self._score(CALL, action.subject, CODE, 0, 0, setting), tool)
        call = replace(call, form=effect)
        if reply and reply.is_plan:
            plan = (pair.answer or caller, reply.text) if reply.text else (caller, "\n\n".join(action.values))
            self._step.passages += self._prose(plan[0], start + 2, PLAN, _said(plan[1]), None, Setting())
            return
        self._add_writing(caller, start, action, call, setting)
        if pair.answer and reply:
            self._step.passages += self._prose(pair.answer, start, USER, _said(reply.text), call, Setting())
        elif pair.answer and (failed or action.kind != "change" or reading.fields):
            reading = _without_source(reading) if action.read and action.kind == "look" and not failed else reading
            self._add_result(pair.answer, start, FAILED if failed else OUTPUT, reading, call, setting)
        else:  # an edit's output only confirms it
            self._step.passages.append(call)

    def _add_writing(self, caller: Event, start: int, action: Action, call: Passage, setting: Setting) -> None:
        """What the agent wrote through the call: its prose, or the first comments in its code."""
        if action.prose:
            thoughts = _said(action.prose, _WHOLE_LETTER)[:_THOUGHTS_OF_A_CALL]
            self._step.passages += self._prose(caller, start + 2, CALL, thoughts, call, setting)
        elif action.kind in ("change", "run"):
            for index, text in enumerate(_COMMENT.findall("\n".join(action.values))[:_COMMENTS]):
                comment = Thought(" ".join(text.split()), ranker.COMMENT, None)
                self._step.passages += self._prose(caller, start + 2 + 2 * index, CALL, [comment], call, setting)

    def _prose(
        self, event: Event, start: int, speaker: str, thoughts: list[Thought], lead: Passage | None, setting: Setting
    ) -> list[Passage]:
        passages: list[Passage] = []
        depths: list[int] = []
        name = lead.name if lead and speaker == CALL else ""
        for index, thought in enumerate(thoughts):
            depths.append(0 if thought.lead is None else depths[thought.lead] + 1)
            own = lead if thought.lead is None else passages[thought.lead]
            if own and depths[-1] > _LEADS_DEEP:
                own = replace(own, lead=lead)
            score = self._score(speaker, thought.text, thought.form, index, len(thoughts) - 1 - index, setting)
            where = event.position, start + index, event.number, event.micros
            passages.append(Passage(*where, speaker, thought.text, score, name, own))
        return mark_rules(passages) if speaker == USER else passages

    def _add_result(
        self,
        event: Event,
        place: int,
        speaker: str,
        reading: Reading,
        call: Passage | None,
        setting: Setting,
        name: str = "",
    ) -> None:
        """A call gets a piece that is cheap to show, so that it can always stand with its outcome."""
        setting, pieces = replace(setting, items=reading.total), reading.pieces
        if call and not any(piece.form in (WHOLE, LINE, ODD, EDGE, ERROR) for piece in pieces) and len(pieces) != 1:
            pieces = [Piece("" if reading.total else "(empty)", EDGE if reading.total else WHOLE, 0), *pieces]
        passages = []
        for index, piece in enumerate(pieces):
            place += 1 if piece.follows else 2
            from_end = len(pieces) - 1 - index
            score = 0 if piece.form == BULK else self._score(speaker, piece.text, piece.form, index, from_end, setting)
            where, extent = (event.position, place, event.number, event.micros), reading.extent(piece)
            passages.append(Passage(*where, speaker, piece.text, score, name, call, 1, 0, piece.form, extent))
        is_guide = speaker == OUTPUT and call and call.form == ledger.READS and _GUIDE.search(call.text)
        self._step.passages += mark_rules(passages) if is_guide else passages


def _said(text: str, whole: int = _WHOLE_MESSAGE) -> list[Thought]:
    if len(text) > whole:
        return thoughts_in(readable(text))
    return [Thought(line, SENTENCE, None)] if (line := " ".join(readable(text).split())) else []


def _states(passage: Passage) -> bool:
    """Whether it can stand for a reply: it neither asks, nor only leads in to something."""
    return not is_question(passage.text) and not passage.text.rstrip("*").endswith((":", "："))


def _verdict(reply: list[Thought]) -> int:
    """The place of a bold sentence that opens the last of several sections, and so sums them up. Else 0."""
    headings = [at for at, thought in enumerate(reply[:-1]) if thought.form == HEADING and thought.text[0] == "#"]
    opening = reply[headings[-1] + 1].text.removeprefix("> ") if len(headings) > 2 else ""
    return headings[-1] + 1 if _BOLD.match(opening) and not is_question(opening) else 0


def _opening(request: list[Passage]) -> str:
    """What a request is about: the best of its first passages, and those that follow it."""
    stating = [at for at, passage in enumerate(request[:6]) if is_question(passage.text) or _states(passage)]
    start = max(stating, key=lambda at: request[at].score - at, default=0)
    return one_line(" ".join(passage.text for passage in request[start : start + 6]), _TURN)


def _effect(action: Action, reading: Reading, failed: bool) -> str:
    """A name's verbs are only a hint. Without one, a call that gets a mere acknowledgement has acted."""
    if action.kind in ("change", "look"):
        return ledger.EDITS if action.kind == "change" else ledger.READS
    told = sum(len(piece.text) for piece in reading.pieces)
    is_acknowledged = bool(action.target) and (failed or told <= max(_ACKNOWLEDGEMENT, len(action.prose)))
    if action.kind == "call":
        acts = is_acknowledged if action.seems_to_act is None else action.seems_to_act
        return ledger.ACTS if acts else ledger.LOOKS
    has_subcommand = " " in action.program
    acts = has_subcommand and is_acknowledged and not failed if action.seems_to_act is None else action.seems_to_act
    return ledger.ACTS if acts and not (action.is_test or action.polls) else ledger.RUNS


def _deed(deed: Deed, action: Action, reading: Reading) -> Deed:
    fields, outcome = map(ledger.as_row, zip(*reading.fields or [("", "")], strict=True))
    if action.kind == "change" and not (deed.failed or reading.fields):
        fields = outcome = ""
    elif not outcome or any(piece.form in (ODD, ERROR) for piece in reading.pieces):
        is_short = sum(len(piece.text) for piece in reading.pieces) <= _OUTCOME
        telling = [piece.text for piece in reading.pieces if is_short or piece.form in (WHOLE, ODD, ERROR)]
        fields, outcome = "", " | ".join(telling[:8])
        for value in action.values:  # so that answers which differ only in naming their target can be told once
            outcome = outcome.replace(value, "…") if len(value) > _SHORTEST_ECHO else outcome
    target = action.polls or action.target or ledger.NO_TARGET
    return replace(
        deed,
        names="" if action.polls else action.names,
        target=target,
        fields=fields,
        outcome=one_line(outcome, _OUTCOME),
    )


def _without_source(reading: Reading) -> Reading:
    """The start and end of a long file say little, and the file can be read again."""
    is_partial = sum(piece.items for piece in reading.pieces) < reading.total
    return replace(reading, pieces=[one for one in reading.pieces if one.form != EDGE]) if is_partial else reading
