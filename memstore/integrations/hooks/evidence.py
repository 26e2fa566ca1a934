"""What a prompt calls for from the project's log, and the record of what a session has been told already.

All of it stays in the host's history, so only close matches are sent, and nothing twice.
"""

import hashlib
import json
import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from memstore.context.recall.evidence import Item
from memstore.context.recall.for_messages import evidence_for
from memstore.integrations.hooks.project import HOSTS_FOLDER
from memstore.model.authorship import MACHINE
from memstore.model.records import Event
from memstore.search.periods import find_period
from memstore.search.terms import WORDS, Query
from memstore.services import Services
from memstore.storage.disk import publish
from memstore.visibility import Visibility

_KEPT_SECONDS = 90 * 86_400

_ROOMS = (700, 400, 200)  # tokens, until the text fits
_LEAST_SCORE = 0.3  # of the best
_LONGEST = 4000  # characters of a prompt that are searched for
_SHORT = 300  # characters of an event that a briefing had all or most of
# Every session of a project has these, so "commit and push" would bring any earlier commit.
_EVERYDAY = frozenset(
    WORDS.analyze(
        """add again branch bug build change check code commit continue create error fail file fix implement lint look
        make merge now open please pr pull push rebase review run test update use work write"""
    )
)


@dataclass
class AlreadyTold:
    """Only refs and numbers, since `forget` does not reach this file."""

    micros: int | None = None  # when it was last briefed
    compacted: int = 0  # its own events up to this position have left its view
    rewound: int = 0  # the position of its latest rewind, which may have dropped any of the rest
    pins: list[str] = field(default_factory=list)
    quoted: list[str] = field(default_factory=list)  # notes and evidence
    cited: list[str] = field(default_factory=list)  # events of which a briefing had some part

    @staticmethod
    def load(store: Path, session: str) -> "AlreadyTold":
        with suppress(OSError, ValueError, TypeError):
            return AlreadyTold(**json.loads(_file(store, session).read_bytes()))
        return AlreadyTold()

    def save(self, store: Path, session: str) -> None:
        with suppress(OSError):  # it is then told twice, which is better than not at all
            publish(_file(store, session), json.dumps(asdict(self)).encode())


def drop_old(store: Path) -> None:
    for file in (store / HOSTS_FOLDER).glob("*.told"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                file.unlink()


def _file(store: Path, session: str) -> Path:
    return store / HOSTS_FOLDER / f"{hashlib.blake2b(session.encode(), digest_size=12).hexdigest()}.told"


def evidence_for_prompt(
    services: Services, session: str, prompt: str, told: AlreadyTold, carried: set[str], fits: Callable[[str], bool]
) -> tuple[str, list[str]]:
    """The text, and the refs that it quotes. It draws on the `carried` sessions, and on what this one has lost."""
    prompt, now = prompt[:_LONGEST], services.log.now()
    period = find_period(prompt, now, services.log.zone)
    query = Query.parse(period.topic if period else prompt)
    if not (subject := set(query.words) - _EVERYDAY) and not query.names:
        return "", []
    with services.log.read() as reader:
        names = {session, *carried}
        if not reader.events(session, 0, told.compacted, 1):
            names.discard(session)
        visible = Visibility(frozenset(names), upto=reader.last_position()).for_session(reader, session)
    evidence = evidence_for(services.search, prompt, now, visible, services.assembler.count, _ROOMS[0])
    if evidence is None:
        return "", []
    close = [item.quote.record for item in evidence.candidates(_LEAST_SCORE) if _is_close(item, subject, query.names)]
    # An answer often shares no word with its question, so it comes with the turn before it.
    following = {(one.session, one.number + 1) for one in close if isinstance(one, Event) and one.role == "user"}

    def is_unwanted(item: Item) -> bool:
        record = item.quote.record
        if not isinstance(record, Event):
            return record.type == "pin" or record not in close
        is_in_view = record.session == session and record.position > told.compacted
        is_in_view = is_in_view or (record.ref in told.cited and len(record.text) < _SHORT)
        is_called_for = record in close or (record.session, record.number) in following
        is_called_for = is_called_for or (item.is_update and bool(following))
        return is_in_view or record.origin == MACHINE or not is_called_for

    for room in _ROOMS:
        items = evidence.choose(room, told.quoted, _LEAST_SCORE, is_unwanted)
        if items and fits(text := evidence.text(items)):
            return text, [item.ref for item in items]
    return "", []


def _is_close(item: Item, subject: set[str], names: Collection[str]) -> bool:
    text = item.quote.source.lower()
    needed = max(1, min(2, math.ceil(len(subject) / 3)))
    return len(subject & item.quote.terms) >= needed or any(name in text for name in names)
