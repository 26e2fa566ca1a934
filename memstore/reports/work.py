"""What one session was asked in a period, what came of it and what it left open. It needs no compaction."""

import itertools
import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import NamedTuple

from markdown_it import MarkdownIt

from memstore.context.active_notes import ActiveNotes
from memstore.context.memory.work import standing_failures
from memstore.context.past import PastReader
from memstore.model.records import Event
from memstore.model.refs import event_positions
from memstore.model.scopes import scopes_of
from memstore.model.secrets import Secrets
from memstore.model.text import one_line, readable, well_formed
from memstore.reading.digest import Digest
from memstore.reading.requests import REPLIES, WORKS, Request
from memstore.storage.reader import Reader, SessionRow
from memstore.storage.tables import EVENTS
from memstore.storage.unlabelled import unlabelled
from memstore.titles import secrets_among, with_its_heading

_LATEST_REQUESTS = 2
_OUTCOME, _LINE = 320, 200  # characters
_CHARS_SCANNED = 20_000
_EVENTS_BACK = 20  # in which the agent's last words are looked for
_EVENTS_SCANNED = 200  # before a quote, for a secret that it repeats with no label
_LAST_STEPS = 6  # events
_OPEN_NOTES = ("next_step", "question")
_SENTENCE_END = re.compile(r"(?<=\D[.!?])\s|(?<=[。！？])")
_LEFT_OUT = ("fence", "code_block", "table_open")
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


@dataclass(frozen=True)
class Asked:
    ref: str
    ts: datetime
    request: str  # empty if the session has none, as when its task is in the system prompt
    is_answered: bool
    outcome: str | None  # the start of the reply; if the last request has none, the agent's last words or call
    outcome_ref: str | None


@dataclass(frozen=True)
class Open:
    kind: str  # todo, failure, next_step, question or proposal
    ref: str
    text: str


class Work(NamedTuple):
    start_ts: datetime | None
    end_ts: datetime | None
    requests: tuple[Asked, ...]
    more_requests: int
    open: tuple[Open, ...]


def read_work(reader: Reader, row: SessionRow, zone: tzinfo, start: int, end: int) -> Work:
    """Secrets are masked, and what has been retracted since is left out, because a report is sent on to others."""
    name, scopes, own = row.name, scopes_of(row.name, row.group_name), reader.inheriting(None)
    begins_before, goes_on = start > (row.start_ts or 0), end <= (row.end_ts or 0)
    first = own.first_later_than(name, (), start - 1) if begins_before else 1
    stop = own.first_later_than(name, (), end - 1) if goes_on else None
    reader = reader.inheriting(name)
    active = ActiveNotes(scopes).advance(reader, reader.watermark(name, row.group_name))
    then = copy(active)
    then.upto = stop - 1 if stop else active.upto
    latest = own.last_events(name, first - 1, then.upto, _EVENTS_BACK) if first else []
    if not (first and latest):
        return Work(None, None, (), 0, ())
    opening = own.events(name, first - 1, then.upto, 1)[0]
    digest = PastReader(name, zone).read(reader, then).digest
    requests = _in_period(digest, opening.position)
    shown = requests if len(requests) <= _LATEST_REQUESTS + 2 else [requests[0], *requests[-_LATEST_REQUESTS:]]
    noted = active
    if goes_on and (later := reader.first_later_than(name, scopes, end - 1)):
        noted = ActiveNotes(scopes).advance(reader, later - 1)
    left = [*_left_open(digest, latest[-_LAST_STEPS:][0].position), *_noted_open(noted, reader, name)]

    events = _cited_events(reader, active, name, shown, left)
    asked_at = shown[-1].asked.position if shown else 0
    last = _last_words([one for one in active.keep(latest) if one.position > asked_at and one.role == "assistant"])
    ends = {then.upto, *(request.reply.position for request in shown[:1] if request.reply)}
    near = {one.position: one for upto in ends for one in reader.last_events(name, 0, upto, _EVENTS_SCANNED)}
    secrets = secrets_among(one.text for one in [*(near | events).values(), *left, *unlabelled(reader, row.group_name)])

    def described(request: Request) -> Asked:
        asked = events[request.asked.position]
        reply = events.get(request.reply.position) if request.reply else None
        said = last if reply is None and request is shown[-1] else reply
        outcome = (_start_of(said, secrets), said.ref) if said else (None, None)
        text = secrets.hide_in_quotes(with_its_heading(request.asked.text, asked.parsed.own_words))
        return Asked(asked.ref, asked.ts, one_line(text, _OUTCOME), reply is not None, *outcome)

    told = [described(request) for request in shown if request.asked.position in events]
    if last and not digest.progress.requests:
        is_answered = last.position == latest[-1].position and not last.parsed.calls
        told = [Asked(opening.ref, opening.ts, "", is_answered, _start_of(last, secrets), last.ref)]
    return Work(
        opening.ts if begins_before else row.info().start_ts,
        latest[-1].ts if goes_on else row.info().end_ts,
        tuple(told),
        len(requests) - len(shown),
        tuple(replace(one, text=one_line(secrets.hide_in_quotes(one.text), _LINE)) for one in left),
    )


def _cited_events(
    reader: Reader, active: ActiveNotes, session: str, requests: list[Request], left: list[Open]
) -> dict[int, Event]:
    """Those of the requests, their replies and the open items that still stand, by position."""
    replies = [request.reply.position for request in requests if request.reply]
    cited = {*(request.asked.position for request in requests), *replies, *event_positions(one.ref for one in left)}
    events = {event.position: event for event in active.keep(reader.records(EVENTS, sorted(cited), session))}
    for reply in filter(events.__contains__, replies):
        events[reply] = _in_words(events[reply], [*active.keep(reader.last_events(session, 0, reply - 1, 1))])
    return events


def _in_period(digest: Digest, first: int) -> list[Request]:
    """Those that were made or answered from a position on, and the task if the work on it went on."""
    progress = digest.progress
    last = next(reversed(progress.requests), None)
    if last and last.reply and any(one.kind == WORKS and one.position > last.reply.position for one in digest.turns):
        work = [turn for turn in digest.turns if turn.kind in (WORKS, REPLIES)]  # so that reply was only a pause
        last.reply = work[-1] if work[-1].kind == REPLIES else None
    return [
        request
        for request in progress.requests
        if (request.reply or request.asked).position >= first or (request is progress.task and not request.reply)
    ]


def _in_words(reply: Event, before: list[Event]) -> Event:
    """Some hosts log a block of data after a reply, as if it were the reply's end."""
    is_data = reply.parsed.content.lstrip().startswith("{")
    spoken = (one for one in before if one.role == "assistant" and one.parsed.content.strip() and not one.parsed.calls)
    return next(spoken, reply) if is_data else reply


def _last_words(own: list[Event]) -> Event | None:
    """The agent's latest event that says something, or else its latest call."""
    spoken = [event for event in own if event.parsed.content.strip()]
    return next(reversed(spoken or [event for event in own if event.parsed.calls]), None)


def _start_of(reply: Event, secrets: Secrets) -> str:
    text = secrets.hide(readable(well_formed((reply.parsed.content.strip() or reply.text)[:_CHARS_SCANNED])))
    if not reply.parsed.content.strip():
        return one_line(text, _LINE)
    prose = " ".join(_paragraphs(text)) or text
    if len(prose) <= _OUTCOME:
        return " ".join(prose.split())
    ends = [found.start() for found in _SENTENCE_END.finditer(prose, _OUTCOME // 2, _OUTCOME)]
    return f"{one_line(prose[: ends[-1]], _OUTCOME)} …" if ends else one_line(prose, _OUTCOME)


def _paragraphs(reply: str) -> Iterator[str]:
    """A reply's own words as sentences, without its markup, code blocks, tables and links' addresses."""
    tokens, text = _MARKDOWN.parse(reply), ""
    for token, inline in itertools.zip_longest(tokens, tokens[1:]):
        if token.type in ("paragraph_open", "heading_open"):
            text = "".join(" " if "break" in part.type else part.content for part in inline.children or ()).strip()
            is_closed = text.endswith(tuple(".:!?…。：！？")) or inline is tokens[-2]
            if not is_closed:
                text += ":" if token.type == "heading_open" else "."
            yield text
        elif token.type in _LEFT_OUT and text.endswith((":", "：")):  # or the next words would seem to be announced
            text = "…"
            yield text


def _left_open(digest: Digest, last_steps: int) -> Iterator[Open]:
    for todo in digest.todos.open:
        yield Open("todo", f"e{todo.position}", todo.text)
    # Any other failure has most likely been got round in another way.
    last_test = max((one.position for one in digest.commands.values() if one.kind == "test"), default=0)
    for command in standing_failures(digest):
        if command.failed_at >= last_steps or (command.kind == "test" and command.position == last_test):
            error = "" if command.error in command.label else f" → {command.error}"
            yield Open("failure", f"e{command.failed_at}", one_line(command.label, _LINE // 2) + error)


def _noted_open(noted: ActiveNotes, reader: Reader, session: str) -> Iterator[Open]:
    for note in [*noted.notes.values(), *noted.proposals.values()]:
        is_own = note.session is not None and reader.heir(note.session, note.position) == session
        if is_own and (note.type == "proposal" or note.kind in _OPEN_NOTES):
            yield Open("proposal" if note.type == "proposal" else note.kind, note.ref, well_formed(note.text))
