"""What a session is told: when it starts, resumes or compacts, and with each prompt.

All of it stays in the host's history, so only close matches are sent as evidence, and nothing twice.
"""

import hashlib
import json
import math
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from memstore.context.active_notes import ActiveNotes
from memstore.context.memory.earlier import latest_by_key, write_earlier
from memstore.context.others import Others
from memstore.context.recall.evidence import Item
from memstore.context.recall.for_messages import evidence_for
from memstore.context.system import describe_pins
from memstore.errors import BudgetTooSmall, MemstoreError
from memstore.importers.keys import is_proxied
from memstore.integrations.hooks.options import ENTRY
from memstore.integrations.hooks.project import HOSTS_FOLDER
from memstore.model.authorship import MACHINE, is_machine_text, without_asides
from memstore.model.messages import Json
from memstore.model.records import Event, Note
from memstore.model.scopes import STORE_SCOPE, Scope, scopes_of
from memstore.search.periods import find_period
from memstore.search.terms import WORDS, Query
from memstore.services import Services
from memstore.session import parts_of
from memstore.storage.disk import publish
from memstore.storage.reader import Reader
from memstore.storage.tables import NOTES
from memstore.store import Store
from memstore.visibility import Visibility, named_groups, outdated_notes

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

# Claude Code takes 10,000 characters and Codex about 10,000 bytes. Of more, the model sees only a preview.
_MOST_BYTES = 9000
_BUDGETS = (2600, 2300, 2000, 1700, 1400, 1000, 700, 400, 200)  # tokens, until the text fits
_REF = re.compile(r"(?:^(?:- )?|\()([epn]\d+)[ )]", re.MULTILINE)  # where a line cites its record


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


def brief(store: Store, session: str, carry: bool, payload: Json | None = None) -> Json | None:
    """The answer to a hook, by default at a session's start. With `carry`, a session is told of the others."""
    payload = {"hook_event_name": "SessionStart", "session_id": session} | (payload or {})
    event, source = payload["hook_event_name"], payload.get("source") or "startup"
    briefing = _Briefing(store, session, payload["session_id"], carry)
    if briefing.is_proxied and (event, source) != ("SessionStart", "startup"):
        return None
    try:
        if event == "UserPromptSubmit":
            text = briefing.for_prompt(str(payload.get("prompt") or ""))
        elif event == "SubagentStart" or source == "fork":  # the parent has had the rest
            text = briefing.pins_alone()
        elif source == "resume":
            text = briefing.for_resumed()
        else:
            text = briefing.for_new()
            drop_old(store.path)
    except MemstoreError as error:  # a damaged segment or index must not cost the pins
        text = briefing.for_prompt("") if event == "UserPromptSubmit" else briefing.pins_alone()
        briefing.warning = f"memstore: {error}"
    briefing.told.save(store.path, session)
    answer: Json = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}} if text else {}
    return answer | ({"systemMessage": briefing.warning} if briefing.warning else {}) or None


def pins_fit(described: str, store: Path) -> bool:
    return _fits(_opened(described, store))


class _Briefing:
    def __init__(self, store: Store, session: str, root: str, carry: bool) -> None:
        self._handle = store.session(session)
        services, _ = parts_of(self._handle)
        self._services, self._store, self._session, self._carry = services, store.path, session, carry
        self.told, self.warning = AlreadyTold.load(store.path, session), ""
        with services.log.read() as reader:
            self._row, self._position = reader.session(session), reader.last_position()
            rewinds, parent = reader.retractions(session, self.told.rewound), reader.session(root)
            wrapped = os.environ.get("MEMSTORE_PROXIED")  # in "shadow", the proxy adds nothing to a request
            self.is_proxied = wrapped == "1" or (wrapped != "shadow" and is_proxied(reader, session))
            group = parent.group_name if parent else root
            scopes = [*scopes_of(session, group), Scope.session(root)]
            rows = reader.sessions() if carry else []
            pins = ActiveNotes(list(dict.fromkeys(scopes))).advance(reader, self._position).pins
            outdated = self._outdated_notes(reader, carry)
        self._outdated = f"Closed or replaced since you were told of them: {', '.join(outdated)}." if outdated else ""
        groups = named_groups(rows)
        kept_apart = groups - {group} if len(groups) > 1 else set()
        self._strangers = {row.name for row in rows if row.group_name in kept_apart}
        self._carried = {row.name for row in rows} - self._strangers
        self._pins = [] if self.is_proxied else list(pins.values())  # the proxy sends them itself
        if rewinds:
            gone = [ref for ref in self.told.pins if ref not in {pin.ref for pin in self._pins}]
            self.told = replace(self.told, rewound=rewinds[-1].position, pins=gone, quoted=[], cited=[])

    def _outdated_notes(self, reader: Reader, carry: bool) -> list[str]:
        """Those that the session was told of. Nothing can be taken out of a host's history, so it is told so, once."""
        notes = reader.records(NOTES, [int(ref[1:]) for ref in self.told.quoted if ref.startswith("n")])
        outdated = outdated_notes(reader, notes, Visibility() if carry else Visibility.of(reader, self._session))
        refs = [note.ref for note in notes if note.position in outdated]
        self.told.quoted = [ref for ref in self.told.quoted if ref not in refs]
        return refs

    def for_new(self) -> str:
        """For a session that has nothing of ours in view."""
        self.told = AlreadyTold(compacted=self._position, rewound=self.told.rewound)
        is_blank = not (self._row and self._row.events)
        for budget in _BUDGETS:
            try:
                body, notes = self._others(budget, None) if is_blank and self._carry else self._own(budget)
            except BudgetTooSmall:
                break
            pins = describe_pins(self._pins) if is_blank and self._carry else ""
            if _fits(text := _opened(_joined(pins, body), self._store)):
                return self._tell(text, notes)
        text = self.pins_alone()
        self.warning = self.warning or "memstore: the pins leave no room for the working state."
        return text

    def for_resumed(self) -> str:
        if self.told.micros is None and not (self._row and self._row.events):
            return self.for_new()
        since = max(self.told.micros or 0, (self._row and self._row.end_ts) or 0)
        for budget in _BUDGETS:
            body, notes = self._others(budget, since)
            if _fits(text := _opened(_joined(self._changes(), body), self._store)):
                return self._tell(text, notes)
        return self.pins_alone()

    def for_prompt(self, prompt: str) -> str:
        changes = self._changes()
        if not _fits(_opened(changes, self._store)):
            return self.pins_alone()
        opening, told = changes and f"[memstore] {changes}", self.told
        typed = "" if is_machine_text(prompt) else without_asides(prompt)
        evidence, refs = evidence_for_prompt(
            self._services, self._session, typed, told, self._carried, lambda text: _fits(_joined(opening, text))
        )
        told.pins, told.quoted = [pin.ref for pin in self._pins], told.quoted + refs
        return _joined(opening, evidence)

    def pins_alone(self) -> str:
        """As many whole pins as fit. Both the model and the user are told of the rest."""
        kept: list[Note] = []
        more = f"more pins do not fit; `{_command(self._store, 'pins')}` lists them."
        for pin in self._pins:
            if _fits(_opened(f"{describe_pins([*kept, pin])}\n{len(self._pins)} {more}", self._store)):
                kept.append(pin)
        left_out = f"{len(self._pins) - len(kept)} {more}" if kept != self._pins else ""
        self.warning = left_out and f"memstore: {left_out}"
        return self._tell(_opened(_joined(describe_pins(kept), left_out), self._store), ())

    def _tell(self, text: str, notes: Sequence[str]) -> str:
        told = self.told
        told.micros, told.pins = self._services.log.now(), [pin.ref for pin in self._pins]
        told.quoted, told.cited = sorted({*told.quoted, *notes}), sorted({*told.cited, *_REF.findall(text)})
        return text

    def _changes(self) -> str:
        """A pin or note that has gone is named by its ref alone, so that its words do not come back."""
        standing = {pin.ref for pin in self._pins}
        gone = ", ".join(ref for ref in self.told.pins if ref not in standing)
        new = describe_pins([pin for pin in self._pins if pin.ref not in self.told.pins])
        return _joined(gone and f"No longer pinned, and no longer in force: {gone}.", self._outdated, new)

    def _own(self, budget: int) -> tuple[str, Sequence[str]]:
        context = self._handle.context(budget, format="text")
        return context.text, context.receipt.notes

    def _others(self, budget: int, since: int | None) -> tuple[str, Sequence[str]]:
        """The notes for every session and, if memory is carried over, what the other sessions did."""
        log, visible = self._services.log, Visibility(upto=self._position)
        visible = visible if since is None else replace(visible, since=since + 1)
        with log.read() as reader:
            shared = ActiveNotes([STORE_SCOPE]).advance(reader, self._position).notes.values()
            earlier = Others(reader, visible, log.zone, {self._session, *self._strangers}).read(budget)
        if not self._carry:
            earlier = earlier._replace(sessions=[], statements=[], notes=[], left_out=0)
        notes = latest_by_key([*filter(visible.holds, shared), *earlier.notes])
        written = write_earlier(earlier._replace(notes=notes), budget, self._services.assembler.count, log.zone)
        return written.text, [note.ref for note in written.notes]


def _opened(text: str, store: Path) -> str:
    """The agent's shell may have neither memstore on its PATH nor the store in its folder."""
    if not text:
        return ""
    example = next(iter(_REF.findall(text)), None)
    reading = f" `{_command(store, 'show', example)}` prints the record behind a ref." if example else ""
    return f"[memstore] This is what the project's memory holds.{reading}\n\n{text}"


def _command(store: Path, *words: str) -> str:
    return shlex.join([sys.executable, *ENTRY, *words, "--store", str(store.absolute())])


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _fits(text: str) -> bool:
    return len(text.encode(errors="replace")) <= _MOST_BYTES
