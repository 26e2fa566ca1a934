"""Masking a session's secrets in what a summariser is given."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from memstore.background import paced
from memstore.compactors.summarizer import SummaryJob
from memstore.model.records import Event, Summary
from memstore.model.scopes import Scope, scopes_of
from memstore.model.secrets import Secrets, secrets_in
from memstore.storage.log import Log
from memstore.storage.reader import END
from memstore.storage.unlabelled import unlabelled

_GROUPS_KEPT = 256
_PAGE = 200  # events
_ATTACHMENT = re.compile(r"(?:data:[\w/+.-]+;base64,)?[A-Za-z\d+/=]{4000,}")


class JobMasker:
    """Reads each session once, so that a password is also masked where it is used long after it was told."""

    def __init__(self, log: Log) -> None:
        self._log, self._generation = log, 0
        # For each group, with the last event and note that were read of each of its sessions.
        self._known = LRUCache[object, tuple[Secrets, dict[str, tuple[int, int]]]](_GROUPS_KEPT)

    def masked(self, job: SummaryJob) -> SummaryJob:
        if not (secrets := self.secrets_of(job.session)):
            return job
        events = tuple(_masked_event(event, secrets) for event in job.events)
        requests = tuple(_masked_event(event, secrets) for event in job.requests)
        summaries = tuple(_masked_summary(summary, secrets) for summary in job.summaries)
        extractive = secrets.hide_in_quotes(job.extractive)
        return replace(job, events=events, summaries=summaries, extractive=extractive, requests=requests)

    def secrets_of(self, session: str) -> Secrets:
        """With those of its group, or of the named sessions with none, since it may repeat one that they told."""
        with self._log.read() as reader:
            if (generation := reader.generation()) != self._generation:  # a forgotten secret must not linger here
                self._known.clear()
                self._generation = generation
            row = reader.session(session)
            group, is_alone = row.group_name if row else None, not row or (row.is_unnamed and row.group_name is None)
            others = [one for one in reader.sessions(group) if one.group_name == group] if not is_alone else []
            ends = {session: END} | {one.name: one.last_event for one in others if group or not one.is_unnamed}
            noting = {Scope(one).name for one in reader.scopes_noted(["pin", "note"], group, -END, END, END)}
            secrets, read = self._known.setdefault((group, session if is_alone else None), (Secrets(), {}))
            for repeat in unlabelled(reader, group):
                secrets.add(secrets_in(repeat.text), repeat.ref)
        for name, end in ends.items():
            after, noted = read.get(name, (0, 0))
            if after < end or name in noting:
                read[name] = self._learn_events(name, secrets, after), self._learn_notes(name, group, secrets, noted)
        return secrets

    def _learn_events(self, session: str, secrets: Secrets, after: int) -> int:
        """Gives the position that has been read to."""
        while True:
            with self._log.read(session) as reader:
                events = reader.events(session, after, END, _PAGE)
            if not events:
                return after
            for event in paced(events):
                strings: list[str] = []
                _with_strings([event.message, event.meta], strings.append)
                secrets.add(secrets_in("\n".join(dict.fromkeys([event.text, *strings]))), event.ref)
            after = events[-1].position

    def _learn_notes(self, session: str, group: str | None, secrets: Secrets, after: int) -> int:
        """The agent may use a password that only a pin told it."""
        with self._log.read(session) as reader:
            notes = reader.notes(scopes_of(session, group), after)
        for note in paced(notes):
            secrets.add(secrets_in(f"{note.text}\n{note.reason or ''}"), note.ref)
        return notes[-1].position if notes else after


def _masked_event(event: Event, secrets: Secrets) -> Event:
    meta = event.meta_json and _masked_json(event.meta_json, secrets.hide)
    masked = replace(event, message_json=_masked_json(event.message_json, secrets.hide), meta_json=meta)
    _ = masked.results, masked.tokens  # cached now, since caching takes a lock that a fork could inherit
    return masked


def _masked_summary(summary: Summary, secrets: Secrets) -> Summary:
    hide = secrets.hide_in_quotes
    claims, digest = _masked_json(summary.claims_json, hide), _masked_json(summary.digest_json, hide)
    return replace(summary, text=hide(summary.text), claims_json=claims, digest_json=digest)


def _masked_json(text: str, hide: Callable[[str], str]) -> str:
    value = json.loads(text)
    masked = _with_strings(value, hide)
    return text if masked == value else json.dumps(masked)


def _with_strings(value: Any, change: Callable[[str], object]) -> Any:
    """JSON data with its texts changed, but not its attachments or the fields that give it its shape."""
    if isinstance(value, dict):
        return {key: item if key in ("role", "type") else _with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) and not _ATTACHMENT.fullmatch(value) else value
