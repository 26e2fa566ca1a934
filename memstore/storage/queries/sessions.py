"""Sessions: their groups, their counts, how far each has come, and what a fork inherits.

A fork copies nothing: a reader that follows a session reads its ancestors' records as its own.
"""

import json
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, Self

from memstore.errors import InvalidInput
from memstore.model.records import SessionInfo
from memstore.model.scopes import Scope
from memstore.model.times import from_micros
from memstore.storage.queries.base import END, Reads, Writes


class SessionRow(NamedTuple):
    name: str
    group_name: str | None
    meta: str | None
    events: int
    start_ts: int | None
    end_ts: int | None
    written: int
    last_event: int
    chunked: int
    parent: str | None  # the session that it is a fork of
    forked_at: int | None
    token_scale: str | None  # what its provider bills for each token that is counted, and then the model

    @property
    def is_unnamed(self) -> bool:
        """Whether it holds conversations with no name, which may be several people's."""
        return bool(self.meta and '"unnamed"' in self.meta and json.loads(self.meta).get("unnamed") is True)

    def info(self, title: str | None = None) -> SessionInfo:
        start, end = (None if ts is None else from_micros(ts) for ts in (self.start_ts, self.end_ts))
        meta = json.loads(self.meta or "null")
        lineage = self.parent, self.forked_at
        return SessionInfo(self.name, self.group_name, meta, self.events, start, end, *lineage, title)


class Stretch(NamedTuple):
    """A session's own records up to a position."""

    session: str
    upto: int


class Reach(NamedTuple):
    """How far a snapshot has come, for one session."""

    row: SessionRow | None
    generation: int
    watermark: int
    last_note: int  # no note that applies to the session lies beyond this


_COLUMNS = ", ".join(SessionRow._fields)
_REACH = f"""select {_COLUMNS}, f.value, (select value from counters c where c.name = 'position'),
    (select coalesce(max(position), 0) from notes)
    from (select value from counters where name = 'forgets') f left join sessions on name = ?"""


class SessionReads(Reads):
    _followed: str | None = None
    _ancestors: list[Stretch] | None = None

    def inheriting(self, session: str | None) -> Self:
        """The same transaction, in which this session's events, notes and folds include those that it inherits."""
        view = copy(self)
        view._followed, view._ancestors = session, None  # noqa: SLF001
        return view

    def ancestors(self, session: str) -> list[Stretch]:
        """What the session inherits, the oldest first."""
        found, upto = list[Stretch](), END
        while rows := self._rows(
            "select parent, forked_at from sessions where name = ? and parent is not null", session
        ):
            session, upto = rows[0][0], min(upto, rows[0][1])
            found.append(Stretch(session, upto))
        return found[::-1]

    def descendants(self, session: str) -> list[Stretch]:
        """The session's forks and theirs, each with the position up to which it inherits from this one."""
        found = [Stretch(session, END)]
        for parent, upto in found:
            rows = self._rows("select name, forked_at from sessions where parent = ? order by name", parent)
            found += [Stretch(name, min(upto, at)) for name, at in rows]
        return found[1:]

    def family(self, session: str) -> set[str]:
        """The session, and all that share their first ancestor with it."""
        first = next(iter(self.ancestors(session)), Stretch(session, END)).session
        return {first, *(fork.session for fork in self.descendants(first))}

    def _inherited(self, session: str | None) -> list[Stretch]:
        if session is None or session != self._followed:
            return []
        if self._ancestors is None:
            self._ancestors = self.ancestors(session)
        return self._ancestors

    def heir(self, session: str, position: int) -> str:
        """The session that this reader follows if it inherits a record of `session`, or else `session` itself."""
        is_inherited = position <= dict(self._inherited(self._followed)).get(session, 0)
        return self._followed if self._followed and is_inherited else session

    def stretches(self, session: str, after: int = 0, upto: int = END) -> list[Stretch]:
        """The sessions that this reader takes a range of the session's positions from, the oldest first."""
        inherited = [Stretch(name, min(upto, last)) for name, last in self._inherited(session) if last > after]
        return [*inherited, Stretch(session, upto)]

    def scope_stretches(self, scope: str, after: int = 0, upto: int = END) -> list[tuple[str, int]]:
        if Scope(scope).kind != "session":
            return [(scope, upto)]
        return [(Scope.session(name), last) for name, last in self.stretches(Scope(scope).name, after, upto)]

    def session(self, name: str) -> SessionRow | None:
        return next(iter(self._sessions("name = ?", name)), None)

    def reach(self, session: str, group: str | None) -> Reach:
        """In one statement, since every context begins with it. `group` is that of a session that has no row yet."""
        ((*row, generation, watermark, last_note),) = self._rows(_REACH, session)
        return Reach(None if row[0] is None else SessionRow._make(row), generation, watermark, last_note)

    def sessions(self, group: str | None = None) -> list[SessionRow]:
        return self._sessions("true") if group is None else self._sessions("group_name = ?", group)

    def latest_sessions(self, group: str | None, since: int, until: int, limit: int) -> list[SessionRow]:
        """Those of a group, or of the store, that have events around a range of times. The latest come first."""
        where, order = "events > 0 and end_ts >= ? and start_ts < ?", "end_ts desc, last_event desc limit ?"
        if group is None:
            return self._sessions(where, since, until, limit, order=order)
        return self._sessions(f"group_name = ? and {where}", group, since, until, limit, order=order)

    def count_sessions(self, group: str | None, since: int, until: int) -> int:
        """How many `latest_sessions` has to choose from."""
        query = "select count(*) from sessions where events > 0 and end_ts >= ? and start_ts < ?"
        parameters = (since, until) if group is None else (since, until, group)
        return int(self._value(query if group is None else f"{query} and group_name = ?", *parameters))

    def session_names(self, group: str) -> list[str]:
        return self._column("select name from sessions where group_name = ?", group)

    def sessions_to_chunk(self) -> list[SessionRow]:
        return self._sessions("last_event > chunked")

    def forks_of(self, parent: str) -> list[SessionRow]:
        return self._sessions("parent = ?", parent)

    def forks(self) -> list[SessionRow]:
        return self._sessions("parent is not null")

    def _sessions(self, where: str, *parameters: object, order: str = "name") -> list[SessionRow]:
        query = f"select {_COLUMNS} from sessions where {where} order by {order}"
        return [SessionRow(*row) for row in self._rows(query, *parameters)]

    def last_event(self) -> int:
        return int(self._value("select coalesce(max(last_event), 0) from sessions"))

    def session_heads(self, after: int) -> list[tuple[str, int, int]]:
        """The name, last event and last summary of each session that has a record after a position."""
        return self._rows("select name, last_event, tiers from sessions where last_event > ?1 or tiers > ?1", after)

    def sum_of_heads(self) -> int:
        return int(self._value("select coalesce(sum(last_event + tiers), 0) from sessions"))

    def next_idle(self, now: int, pause: int) -> int | None:
        """When the next session with events to chunk will have been silent for so long."""
        query = "select min(written) from sessions where last_event > chunked and written > ?"
        written: int | None = self._value(query, now - pause)
        return None if written is None else written + pause


class SessionWrites(SessionReads, Writes):
    def open_session(self, name: str, group: str | None, meta: str | None) -> str | None:
        """Create the session if it is new, and return its group. A session joins at most one group."""
        found = self._rows("select group_name, meta from sessions where name = ?", name)
        if not found:
            self._run("insert into sessions (name, group_name, meta) values (?, ?, ?)", name, group, meta)
            return group
        joined: str | None = found[0][0]
        if group is not None and joined != group:
            where = "has no group" if joined is None else f"is in the group {joined!r}"
            raise InvalidInput(f"the session {name!r} {where}; a group is fixed at the session's first write")
        if meta is not None and meta != found[0][1]:
            self._run("update sessions set meta = ? where name = ?", meta, name)
        return joined

    def set_token_scale(self, session: str, scale: str) -> None:
        self._run("update sessions set token_scale = ? where name = ?", scale, session)

    def set_parent(self, session: str, parent: str | None, forked_at: int | None) -> None:
        self._run("update sessions set parent = ?, forked_at = ? where name = ?", parent, forked_at, session)

    def set_extent(self, session: str, events: int, start: int | None, end: int | None, last_event: int) -> None:
        query = "update sessions set events = ?, start_ts = ?, end_ts = ?, last_event = ? where name = ?"
        self._run(query, events, start, end, last_event, session)

    def drop_sessions(self, names: Iterable[str]) -> None:
        self._run_each("delete from sessions where name = ?", [(name,) for name in names])
