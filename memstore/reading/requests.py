"""What was asked and what is left: the open requests, what a bare "yes" answers, and the agent's own to-do list."""

import functools
import json
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from memstore.model.calls import Pair
from memstore.model.text import one_line, readable, well_formed
from memstore.reading.actions import words_of_name
from memstore.reading.passages import Passage
from memstore.reading.prose import kind_of, phrases_in, rough_tokens, words_in

ASKS, AGREES, WORKS, REPLIES = "asks", "agrees", "works", "replies"
_TURNS_KEPT = 120
_TEMPLATED = 4  # so many messages of one form come from a program
_SHORT, _BARE, _PROPOSAL = 26, 9, 105  # tokens, since a character says more in some scripts
_PROPOSAL_PASSAGES = 6
_ORDINALS = {"first": "[1a]", "second": "[2b]", "third": "[3c]"}
_OPTION = re.compile(r"(?<![\w.'’])(?:\d|[A-E]|first|second|third)(?![\w'’]|\.\d)")

_FINISHED = ("completed", "complete", "done", "cancelled", "canceled", "deleted", "skipped")
_TEXT_KEYS = ("content", "step", "subject", "title", "text", "description")
_CREATED = re.compile(r"#(\w{1,20})")
_LONGEST_TODO, _MOST_TODOS = 600, 200


class Turn(Struct, frozen=True, gc=False, array_like=True, order=True):
    """The user asks or agrees, the agent starts to call tools, or it replies and so ends its turn."""

    position: int
    number: int
    kind: str
    text: str = ""  # the start of a request, or the conclusion of a reply
    template: str = ""


@dataclass
class Request:
    asked: Turn
    reply: Turn | None = None  # None while it is open


@dataclass(frozen=True)
class Progress:
    requests: list[Request]  # in order, without a program's status messages
    task: Request | None  # the latest that was not said in the middle of another
    since: list[Turn]  # what the user has added or agreed to since the task began
    templates: frozenset[str]  # of status messages

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset().union(*(words_in(request.asked.text) for request in self.requests))

    @functools.cached_property
    def phrases(self) -> frozenset[int]:
        return frozenset().union(*(phrases_in(request.asked.text) for request in self.requests))


def template_of(message: str) -> str:
    """The same for messages that differ only in their numbers and their end. Empty if it has no number."""
    start = [line for line in message[:600].split("\n") if line.strip()][:3]
    text = " ".join(start)
    return f"{zlib.crc32(kind_of(text)):x}" if any(digit in text for digit in "0123456789") else ""


def progress_of(turns: Sequence[Turn]) -> Progress:
    """A reply answers all that is open. But if it follows an interruption at once, it answers only that."""
    return _progress_of(tuple(turns))


@functools.lru_cache(maxsize=16)  # a fold asks several times
def _progress_of(turns: tuple[Turn, ...]) -> Progress:
    counts = Counter(turn.template for turn in turns if turn.template)
    templates = frozenset(template for template, count in counts.items() if count >= _TEMPLATED)
    requests, since = list[Request](), list[Turn]()
    task: Request | None = None
    waiting: list[Request] = []
    has_begun, last = False, ""
    for turn in turns:
        if turn.kind == ASKS and waiting and has_begun:
            if turn.template in templates:
                continue
            since.append(turn)
        elif turn.kind == ASKS:
            since = [request.asked for request in waiting]
        if turn.kind == ASKS:
            requests.append(Request(turn))
            if not (waiting and has_begun):
                task, has_begun = requests[-1], False
            waiting.append(requests[-1])
        elif turn.kind == AGREES:
            resumed = [request for request in waiting if not is_question(request.asked.text)][-1:]
            if resumed and resumed[0] is not task:  # the work was broken off, and goes on with what was asked last
                task = resumed[0]
                since = [request.asked for request in waiting if request is not task]
            since.append(turn)
        elif turn.kind == WORKS:
            if task and last == AGREES and task.reply:  # the reply was only a proposal, or a pause
                task.reply, waiting = None, [task]
            has_begun = True
        elif last == ASKS and has_begun and len(waiting) > 1:
            waiting.pop().reply = turn
            has_begun = False  # the agent has stopped, so the next request stands alone
        else:
            for request in waiting:
                request.reply = turn
            waiting = []
        last = turn.kind
    return Progress(requests, task, since, templates)


def followed_by(turns: list[Turn], later: list[Turn]) -> list[Turn]:
    if turns and later and turns[-1].kind == REPLIES and later[0].kind in (WORKS, REPLIES):
        has_gone_on = later[0].number == turns[-1].number + 1  # it was the end of a chunk, and not of a turn
        turns = turns[:-1] if has_gone_on else turns
    is_same_work = turns and later and turns[-1].kind == later[0].kind == WORKS
    return turns + later[1:] if is_same_work else turns + later


def fewer_turns(turns: list[Turn]) -> list[Turn]:
    """The first request with its reply, the latest turns, and whatever else keeps the task as it is."""
    if len(turns) <= _TURNS_KEPT:
        return turns
    progress = progress_of(turns)
    kept = {*turns[-_TURNS_KEPT:], *progress.since[-_TURNS_KEPT // 4 :]}
    for request in filter(None, [*progress.requests[:1], progress.task]):
        at = turns.index(request.asked)
        kept.update(filter(None, [*turns[max(0, at - 1) : at + 2], request.reply]))
    return [turn for turn in turns if turn in kept]


def is_question(text: str) -> bool:
    return text.rstrip("* ").endswith(("?", "？", "؟"))


def answered_by(reply: str, said: Sequence[Passage]) -> Passage | None:
    """Of what the agent has just said, the option that the reply names, or else its question or its proposal."""
    if not said or rough_tokens(reply[:400]) > _SHORT:
        return None
    asked = next((passage for passage in reversed(said[-8:]) if is_question(passage.text)), None)
    for name in _OPTION.findall(reply):
        option = re.compile(rf"(?i)(?:^|\s)\W{{0,4}}(?:option |approach )?{_ORDINALS.get(name, name)}[.):]\W")
        if chosen := next((passage for passage in reversed(said) if option.search(passage.text)), None):
            return replace(chosen, lead=replace(asked, lead=None)) if asked and asked is not chosen else chosen
    if rough_tokens(reply) >= _BARE:
        is_cheap = asked is not None and rough_tokens(asked.text) <= _SHORT
        is_taken_up = asked is not None and not phrases_in(asked.text).isdisjoint(phrases_in(reply))
        return asked if (is_cheap or is_taken_up) and not is_question(reply) else None
    return _with_proposal(said[: said.index(asked) + 1] if asked else said[-1:])


def _with_proposal(said: Sequence[Passage]) -> Passage | None:
    """The last passage, led by those before it: "Shall I go ahead?" says nothing alone."""
    proposal = list(said[-_PROPOSAL_PASSAGES:])
    while len(proposal) > 1 and sum(rough_tokens(passage.text) for passage in proposal) > _PROPOSAL:
        del proposal[0]
    lead = None
    for passage in proposal:
        lead = replace(passage, lead=lead)
    return lead


class Todo(NamedTuple):
    position: int  # of the call that last set it
    text: str  # empty in an update of a task that was made earlier
    status: str

    @property
    def is_open(self) -> bool:
        return bool(self.text) and self.status not in _FINISHED


class Todos(NamedTuple):
    listed_at: int = 0  # when the whole list was last written
    listed: tuple[Todo, ...] = ()
    tasks: tuple[tuple[str, Todo], ...] = ()  # by the host's id

    def then(self, later: "Todos") -> "Todos":
        tasks = dict(self.tasks)
        for name, task in later.tasks:
            old, new = sorted((tasks.get(name, task), task))
            tasks[name] = Todo(new.position, new.text or old.text, new.status or old.status)
        if len(tasks) > _MOST_TODOS:
            kept = set(sorted(tasks, key=lambda name: (tasks[name].is_open, tasks[name].position))[-_MOST_TODOS:])
            tasks = {name: task for name, task in tasks.items() if name in kept}
        newest = later if later.listed_at > self.listed_at else self
        return Todos(newest.listed_at, newest.listed, tuple(tasks.items()))

    @property
    def open(self) -> list[Todo]:
        return [todo for todo in (*self.listed, *(task for _, task in self.tasks)) if todo.is_open]


def todos_in(pair: Pair) -> Todos | None:
    """What a call that did not fail does to the list."""
    name = words_of_name(pair.call.tool.rpartition("__")[2])
    is_task = sorted(name) in (["create", "task"], ["task", "update"])
    if (pair.result and pair.result.is_error) or not (is_task or '"status"' in pair.call.arguments):
        return None
    try:
        fields = json.loads(pair.call.arguments)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict):
        return None
    position = pair.caller.position
    if is_task and "update" in name:
        task = _todo({key: fields.get(key) for key in ("subject", "status")}, position)
        return Todos(tasks=((one_line(well_formed(str(fields.get("taskId"))), 40), task),))
    if is_task:
        created = _CREATED.search(pair.result.text[:200]) if pair.result else None
        return Todos(tasks=((created[1], _todo({"status": "pending"} | fields, position)),)) if created else None
    for steps in (fields.get(key) for key in ("todos", "plan", "steps", "tasks")):
        if isinstance(steps, list) and all(isinstance(step, dict) and "status" in step for step in steps):
            return Todos(
                position, tuple(todo for step in steps if (todo := _todo(step, position)).is_open)[:_MOST_TODOS]
            )
    return None


def _todo(fields: dict[str, object], position: int) -> Todo:
    text, status = next((fields[key] for key in _TEXT_KEYS if fields.get(key)), ""), fields.get("status") or ""
    text, status = (readable(well_formed(str(value))) for value in (text, status))
    return Todo(position, one_line(text, _LONGEST_TODO), one_line(status, 20).lower().replace("_", " "))
