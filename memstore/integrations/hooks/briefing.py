"""What a session is told: when it starts, resumes or compacts, and with each prompt."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from memstore.context.active_notes import ActiveNotes
from memstore.context.memory.earlier import latest_by_key, write_earlier
from memstore.context.others import Others
from memstore.context.system import describe_pins
from memstore.errors import BudgetTooSmall, MemstoreError
from memstore.importers.keys import is_proxied
from memstore.integrations.hooks.evidence import AlreadyTold, drop_old, evidence_for_prompt
from memstore.integrations.hooks.options import ENTRY
from memstore.model.authorship import is_machine_text, without_asides
from memstore.model.messages import Json
from memstore.model.records import Note
from memstore.model.scopes import STORE_SCOPE, Scope, scopes_of
from memstore.session import parts_of
from memstore.storage.reader import Reader
from memstore.storage.tables import NOTES
from memstore.store import Store
from memstore.visibility import Visibility, named_groups, outdated_notes

# Claude Code takes 10,000 characters and Codex about 10,000 bytes. Of more, the model sees only a preview.
_MOST_BYTES = 9000
_BUDGETS = (2600, 2300, 2000, 1700, 1400, 1000, 700, 400, 200)  # tokens, until the text fits
_REF = re.compile(r"(?:^(?:- )?|\()([epn]\d+)[ )]", re.MULTILINE)  # where a line cites its record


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
