"""Who sees which record. Contexts, search, an agent's tools and the server all ask here.

An event or a summary is seen with its session. A pin or a note is seen by the sessions in its scope. A fork also sees
what it inherits. A reader that is confined to a group sees the store-wide pins, which bind its sessions, but
nothing else that is store-wide.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property

from memstore.errors import InvalidInput, NotFound
from memstore.model.answers import is_memory_answer
from memstore.model.checks import check_name
from memstore.model.records import Event, Note, Record, Summary
from memstore.model.refs import tier_owner
from memstore.model.retractions import Retractions, briefing_of
from memstore.model.scopes import STORE_SCOPE, Scope, scopes_of
from memstore.model.times import read_time
from memstore.storage.reader import END, Reader, SessionRow, Stretch

_READING_TOOLS = ("memory_search", "memory_read", "memory_expand")
_HOST_META = {"folder", "proxied"}  # what hooks, importers and the proxy note of a coding agent's session


def group_of(reader: Reader, session: str, named: str | None) -> str | None:
    """The group that a session is in, or will join. Raise `InvalidInput` if a caller has `named` another."""
    row = reader.session(session)
    if row and named not in (None, row.group_name):
        raise InvalidInput(f"the session {session!r} is not in the group {named!r}; its first write fixed its group")
    return row.group_name if row else named


def named_groups(rows: list[SessionRow]) -> set[str]:
    """The groups that callers chose. Each run of a coding agent also gets one of its own name, for its sub-agents."""
    runs = {row.name for row in rows if row.name == row.group_name and _HOST_META & {*json.loads(row.meta or "{}")}}
    return {row.group_name for row in rows if row.group_name is not None} - runs


def check_one_group(reader: Reader, remedy: str) -> None:
    """Refuse a read of the whole store that would mix groups, which may be different people."""
    if len(groups := named_groups(reader.sessions())) > 1:
        raise InvalidInput(f"the store has {len(groups):,} groups, whose words must not mix unasked; {remedy}")


def streams_of(sessions: Iterable[str]) -> list[str]:
    """Their events, their summaries and their notes."""
    return [stream for name in sessions for stream in (f"e{name}", f"s{name}", f"n{Scope.session(name)}")]


def is_withheld(scope: str, type: str, confined: bool) -> bool:
    """Whether a kind of note is kept from a reader although its scope takes the reader in."""
    return confined and scope == STORE_SCOPE and type != "pin"


@dataclass(frozen=True)
class Visibility:
    """Some sessions with the pins and notes that apply to them, or the whole store, within a span of time."""

    sessions: frozenset[str] | None = None
    group: str | None = None
    confined: bool = False
    since: int = -END
    until: int = END  # not included
    upto: int = END  # a position
    is_whole_group: bool = False  # so that the group's summary is seen too
    all_but: frozenset[str] | None = None  # set if `sessions` is all of the group's but these, which is faster to find
    is_own: bool = False  # only what these sessions wrote themselves, or inherit
    unnamed: str | None = None  # the asking session if it holds conversations with no name, which get none of its notes
    fork: str | None = None  # the session that is asking, if it is a fork
    inherited: tuple[Stretch, ...] = ()  # what that sees of sessions other than `sessions`
    home: tuple[Stretch, ...] = ()  # the asking session's own and inherited history, in which no secret is masked

    @staticmethod
    def of(
        reader: Reader, session: str | None = None, group: str | None = None, confined: bool = False
    ) -> "Visibility":
        """What a session sees, else a group, else everyone. Nothing, if the session is in another group."""
        if group is not None:
            check_name(group, "the group name")
        if session is not None:
            row = reader.session(check_name(session, "the session name"))
            if row and group not in (None, row.group_name):
                return Visibility(frozenset(), upto=0)
            return Visibility(frozenset([session]), row.group_name if row else group, confined).for_session(
                reader, session
            )
        if group is None:
            return Visibility()
        return Visibility(
            frozenset(reader.session_names(group)), group, confined, is_whole_group=True, all_but=frozenset()
        )

    @staticmethod
    def for_recall(reader: Reader, session: str, group: str | None, confined: bool, recall: str | None) -> "Visibility":
        """What a session recalls. Of its own parents, forks and siblings, that is only what it inherits."""
        own = Visibility.of(reader, session, group_of(reader, session, group), confined).for_agent(reader, session)
        if recall != "group" or own.group is None:
            return own
        kin = frozenset(reader.family(session) - {session})
        return replace(own, sessions=frozenset([session, *reader.session_names(own.group)]) - kin, all_but=kin)

    def for_session(self, reader: Reader, session: str) -> "Visibility":
        """The same for a session that is asking, with what it inherits."""
        ancestors = reader.ancestors(session)
        home = (*ancestors, Stretch(session, END))
        if not ancestors:
            return replace(self, home=home)
        inherited = (one for one in ancestors if self.sessions is not None and one.session not in self.sessions)
        return replace(self, fork=session, inherited=tuple(inherited), home=home)

    def for_agent(self, reader: Reader, session: str) -> "Visibility":
        """The same for the session's model, which may be a stranger's if the session has no name."""
        row = reader.session(session)
        return replace(self, unnamed=session) if row and row.is_unnamed else self

    def between(self, since: object, until: object, zone: tzinfo) -> "Visibility":
        start = -END if since is None else read_time(since, zone)
        end = END if until is None else read_time(until, zone)
        if start > end:
            raise InvalidInput(f"since ({since}) is later than until ({until})")
        return replace(self, since=start, until=end)

    @property
    def is_timed(self) -> bool:
        return (self.since, self.until) != (-END, END)

    @property
    def is_across(self) -> bool:
        """Whether it takes in more than one session."""
        return self.sessions is None or len(self.sessions) > 1

    def has_stream(self, stream: str) -> bool:
        """Whether all of one of the streams by which search follows the log is seen."""
        letter, name = stream[0], stream[1:]
        if self.sessions is None:
            return True
        if letter != "n":
            return name in self.sessions
        if (scope := Scope(name)).kind == "session":
            return scope.name in self.sessions and scope.name != self.unnamed
        return scope in scopes_of(None, self.group)

    @cached_property
    def streams(self) -> frozenset[str] | None:
        """Those that are seen, in whole or in part. None for all."""
        if self.sessions is None:
            return None
        return frozenset(
            [*filter(self.has_stream, streams_of(self.sessions)), *self.shared_streams, *self.inherited_streams]
        )

    @property
    def shared_streams(self) -> list[str]:
        return [f"n{scope}" for scope in scopes_of(None, self.group)]

    @cached_property
    def inherited_streams(self) -> dict[str, int]:
        """Each with the last position that is seen."""
        return {
            stream: upto
            for name, upto in self.inherited
            for stream in streams_of([name])
            if not (self.unnamed and stream.startswith("n"))
        }

    def holds(self, record: Record) -> bool:
        first, last = (record.start_micros, record.end_micros) if isinstance(record, Summary) else (record.micros,) * 2
        if not (self.since <= first and last < self.until and record.position <= self.upto):
            return False
        if self.sessions is None or self._is_inherited(record):
            return True
        if isinstance(record, Note):
            if not self.has_stream(f"n{record.scope}") or is_withheld(record.scope, record.type, self.confined):
                return False
            if not self.is_own:
                return True
        return record.session in self.sessions or (
            self.is_whole_group and record.session == tier_owner(self.group or "")
        )

    def is_foreign(self, record: Record) -> bool:
        """Whether it is another session's, whose secrets are masked."""
        last = record.last_event if isinstance(record, Summary) else record.position
        return not any(record.session == session and last <= upto for session, upto in self.home)

    def _is_inherited(self, record: Record) -> bool:
        if isinstance(record, Note):
            return record.position <= self.inherited_streams.get(f"n{record.scope}", 0)
        last = record.last_event if isinstance(record, Summary) else record.position
        return last <= self.inherited_streams.get(f"e{record.session}", 0)

    def get(self, reader: Reader, ref: str) -> Record:
        """A record that may not be seen gets the same answer as one that does not exist."""
        record = reader.inheriting(self.fork).get(ref)
        if not self.holds(record):
            raise NotFound(f"there is no record {ref}")
        return record


class HiddenRecords:
    """What no search finds: retracted events and, for an agent, its own use of the memory tools."""

    def __init__(self, reader: Reader, visible: Visibility, for_agent: bool = True) -> None:
        self._reader, self._visible, self._for_agent = reader.inheriting(visible.fork), visible, for_agent
        self._retracted: dict[str, Retractions] = {}
        self._has_retractions = bool(reader.last_retraction(visible.upto))

    def __contains__(self, record: Record) -> bool:
        return (self._for_agent and _is_echo(record)) or self._is_retracted(record)

    def _is_retracted(self, record: Record) -> bool:
        if isinstance(record, Note) or not self._has_retractions:
            return False
        first, last = (record.first_event, record.last_event) if isinstance(record, Summary) else (record.position,) * 2
        session = self._reader.heir(record.session, last)
        if session not in self._retracted:
            self._retracted[session] = Retractions(self._reader.retractions(session, 0, self._visible.upto))
        retracted, briefing = self._retracted[session], briefing_of(record) if isinstance(record, Summary) else []
        # A summary may quote an edit that was undone since, and so left nothing under it retracted.
        was_edited = isinstance(record, Summary) and any(first <= slot <= last for slot in retracted.slots.values())
        return was_edited or any(retracted.touch(*span) for span in [(first, last), *((at, at) for at in briefing)])


def outdated_notes(reader: Reader, records: Iterable[Record], visible: Visibility) -> set[int]:
    """The positions of the notes among the records that no longer stand, or never stated anything."""
    notes = [record for record in records if isinstance(record, Note)]
    # Another session may have noted something newer under the same key.
    keyed = reader.notes_keyed([note.key for note in notes if note.key])
    latest = {(note.type, note.key): note.position for note in keyed if visible.holds(note)}
    closed = {note.position for note in notes if note.closed_by is not None and note.closed_by <= visible.upto}
    replaced = {note.position for note in notes if latest.get((note.type, note.key), 0) > note.position}
    return closed | replaced | {note.position for note in notes if note.type not in ("note", "pin", "artifact")}


def _is_echo(record: Record) -> bool:
    """Whether an event is only a call of a memory tool or its answer, which would match every repeat of a search."""
    if not isinstance(record, Event) or record.parsed.content.strip():
        return False
    marks = [call.tool.endswith(_READING_TOOLS) for call in record.calls]
    texts = (result.text for result in record.parsed.results)
    marks += [is_memory_answer(text) for text in texts if not text.startswith("Error:")]  # as a failed lookup says
    return bool(marks) and all(marks)
