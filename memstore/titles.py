"""A session's title: the one in its meta, which hosts give, or a model's, or else what its first request is about."""

import itertools
import json
import re
import threading
from collections.abc import Iterable

from cachetools import LRUCache

from memstore.model.records import EXTRACTIVE
from memstore.model.retractions import Retractions
from memstore.model.secrets import Secrets, secrets_in
from memstore.model.text import one_line, readable, well_formed
from memstore.reading.authors import is_request
from memstore.reading.claims import title_in
from memstore.reading.codec import digest_in
from memstore.reading.requests import ASKS
from memstore.reading.steps import read_steps
from memstore.storage.reader import END, Reader, SessionRow
from memstore.storage.tables import SUMMARIES

_SHORTEST, _LONGEST = 20, 80  # characters
_PAGES = (4, 196)  # of events, in which the first request is looked for
_CHARS_SCANNED = 20_000
_OPENING_MARKUP = re.compile(r"^(?:[# ]|<[\w-]+> )+")
# A tag, a path, a label in capitals, or words that point to the next line.
_LEAD_IN = re.compile(r"</?[\w-]+>|/\S+/\S+|[A-Z ]+:|.{0,60}\b(?:following|below|[Hh]ere's|[Hh]ere is)\b.{0,90}:")
_ITEM = re.compile(r"(?:[-*•]|1[.)]) ")
_KEPT = 100_000


class Titles:
    """Each is worked out when asked for, so none outlives a retraction or a forget, or waits for compaction."""

    def __init__(self) -> None:
        self._known, self._lock = LRUCache[str, tuple[object, str | None]](_KEPT), threading.Lock()

    def of(self, reader: Reader, row: SessionRow) -> str | None:
        """None if nobody has asked for anything. Secrets are masked, since a title is shown beside other sessions."""
        if isinstance(given := json.loads(row.meta or "{}").get("title"), str) and given.strip():
            return _shown(readable(well_formed(given)), given)
        reader = reader.inheriting(row.name)
        basis = reader.tiers_version(row.name), len(reader.retractions(row.name))
        with self._lock:
            known_for, title = self._known.get(row.name, (None, None))
        if known_for != (basis, None if title else row.last_event):
            title = _by_a_model(reader, row.name) or _of_first_request(reader, row.name)
            with self._lock:
                self._known[row.name] = (basis, None if title else row.last_event), title
        return title


def _by_a_model(reader: Reader, session: str) -> str | None:
    """It was shown no secret."""
    for first in reader.records(SUMMARIES, [root.position for root in reader.roots(session, END)[:1]], session):
        if first.summarizer != EXTRACTIVE or '"claims":' in first.digest_json:
            digest, retracted = digest_in(first), Retractions.read(reader, session)
            if (title := title_in(digest.claims)) and digest.stands(retracted, first.first_event, first.last_event):
                return one_line(title.text, _LONGEST)
    return None


def _of_first_request(reader: Reader, session: str) -> str | None:
    retracted, after = Retractions.read(reader, session), 0
    for size in _PAGES:
        page = reader.events(session, after, END, size)
        for event in filter(is_request, retracted.keep(page)):
            if asked := [turn.text for step in read_steps([event]) for turn in step.turns if turn.kind == ASKS]:
                return _shown(_OPENING_MARKUP.sub("", _headline(asked[0], event.parsed.own_words)), event.text) or None
        if len(page) < size:
            break
        after = page[-1].position
    return None


def with_its_heading(opening: str, request: str) -> str:
    """A request's opening, and if that begins a list, the line that says what the list is."""
    if _ITEM.match(opening):
        for line, following in itertools.pairwise(_lines_of(request)):
            if line.endswith((":", "：")) and opening.startswith(following[:_LONGEST]):
                return f"{line} {opening}"
    return opening


def _headline(opening: str, request: str) -> str:
    """The opening without lines that only lead in to it, and up to the end of a line that stands alone."""
    if _ITEM.match(opening):
        return with_its_heading(opening, request)
    for line, following in itertools.pairwise(_lines_of(request)):
        if opening.startswith(line) and (rest := opening[len(line) :].strip()):
            goes_on = line.endswith((":", "：")) or following[0].islower()
            if _LEAD_IN.fullmatch(line):
                opening = rest
            elif len(line) >= _SHORTEST and not goes_on:
                return line
    return opening


def _lines_of(request: str) -> list[str]:
    return [" ".join(line.split()) for line in request[:_CHARS_SCANNED].splitlines() if line.strip()]


def _shown(title: str, source: str) -> str:
    return one_line(secrets_among([source]).hide_in_quotes(title), _LONGEST)


def secrets_among(texts: Iterable[str]) -> Secrets:
    """For what is shown beside other sessions, or sent on to others."""
    secrets = Secrets()
    for text in texts:
        secrets.add(secrets_in(text[:_CHARS_SCANNED]), None)
    return secrets
