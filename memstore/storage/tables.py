"""The stored format: the source of the SQLite schema, the Parquet columns and `schemas/`."""

import functools
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

FORMAT_VERSION = 3  # `old_formats.py` says how to extend the format


class Column(NamedTuple):
    name: str
    type: str  # int, time, bool, text, json, ints, texts, calls or results; a final ? allows null
    doc: str

    @property
    def kind(self) -> str:
        return self.type.removesuffix("?")

    @property
    def nullable(self) -> bool:
        return self.type.endswith("?")


@dataclass(frozen=True, eq=False)
class Table:
    """An append-only table of records. Its columns are the fields of the record's class, in order."""

    name: str
    columns: tuple[Column, ...]
    derived: tuple[Column, ...] = ()  # added when rows are sealed

    @property
    def hot_columns(self) -> tuple[Column, ...]:
        """Those that the database has."""
        return *self.columns, _CHECKSUM, *([_OUTLINE_CHECKSUM] if self is NOTES else [])

    @property
    def names(self) -> str:
        return ", ".join(column.name for column in self.columns)

    def __reduce__(self) -> str:
        """Tables are compared with `is`, so each is pickled as the name of its constant."""
        return self.name.upper()


_POSITION = Column("position", "int", "Place in the store's one log. It grows, has gaps and is never reused.")
_SESSION = Column("session", "text", "The session's name.")
_ANY_SESSION = Column("session", "text?", "The session's name, or null for the whole store.")
_CHECKSUM = Column("checksum", "int?", "In the database only: see `rows.checksum`. A row without one is damaged.")
_OUTLINE_CHECKSUM = Column("outline_checksum", "int?", "Of an artifact: its checksum as if `text` were empty.")
_WRITTEN = Column("ts", "time", "When the record was written, by the store's clock.")

EVENTS = Table(
    "events",
    (
        _POSITION,
        _SESSION,
        Column("ts", "time", "The time given with the message, else the store's clock."),
        Column("number", "int", "Counts the session's events from 1. Forgetting leaves gaps."),
        Column("message", "json", "The message. In Parquet, a lone surrogate is replaced with U+FFFD."),
        Column("meta", "json?", "The caller's own data."),
        Column("error_flag", "bool?", "is_error as the caller gave it."),
        Column("origin", "text?", "machine or untrusted, where the role does not say who wrote the message."),
    ),
    (
        Column("tokens", "int", "The message's size in o200k_base tokens, framing included."),
        Column("exact_message", "text?", "The message as logged, where `message` differs from it."),
        Column("role", "text", "system, user, assistant, tool or observation."),
        Column("text", "text", "The message's results, content and calls as plain text."),
        Column("is_error", "bool", "Whether the event reports a failure."),
        Column("calls", "calls", "The tool calls in the message."),
        Column("results", "results", "The tool results in the message."),
    ),
)
SUMMARIES = Table(
    "summaries",
    (
        _POSITION,
        _SESSION,
        _WRITTEN,
        Column("tier", "text", "chunk, hourly, daily, session or group."),
        Column("period", "time", "The start of its hour or day in the store's zone; the epoch for a session."),
        Column("start_ts", "time", "The earliest time of an event under it."),
        Column("end_ts", "time", "The latest time of an event under it."),
        Column("first_event", "int", "The lowest position of an event under it."),
        Column("last_event", "int", "The highest position of an event under it."),
        Column("events", "int", "How many events are under it."),
        Column("tokens", "int", "The tokens in `text`."),
        Column("source_tokens", "int", "The tokens in its direct sources."),
        Column("summarizer", "text", "The name of what wrote `text`."),
        Column("replaces", "int?", "The version that it supersedes. A summary that none replaces is current."),
        Column("sources", "ints", "The positions of its direct sources, one tier down; for a group, of any tier."),
        Column("text", "text", "The summary."),
        Column("claims", "json", "A list of [kind, text, refs]."),
        Column("digest", "json", "The files, commands, errors, names and user's words under it."),
        Column("usage", "json?", "What a model billed for it."),
    ),
)
NOTES = Table(
    "notes",
    (
        _POSITION,
        _ANY_SESSION,
        _WRITTEN,
        Column("scope", "text", "store, group:NAME or session:NAME."),
        Column("type", "text", "pin, claim, note, proposal, artifact, seam, closing, retraction, mask or forgetting."),
        Column("kind", "text", "The kind of pin or note; for a closing, how the record was closed."),
        Column("text", "text", "The content, verbatim."),
        Column("reason", "text?", "Why."),
        Column("key", "text?", "A later record with the same scope, type and key supersedes this one."),
        Column("author", "text", "Who recorded it."),
        Column("refs", "texts", "Its evidence."),
        Column("closes", "int?", "The record that it supersedes or closes."),
    ),
)
FOLDS = Table(
    "folds",
    (
        _POSITION,
        _SESSION,
        _WRITTEN,
        Column("settings", "text", "The budget, format and other settings that it serves."),
        Column("method", "text", "What made it."),
        Column("budget", "int", "The budget, rounded down to two significant figures."),
        Column("tokens_before", "int", "The context's size had nothing been cut or folded since the last fold."),
        Column("tokens_after", "int", "The context's size just after it."),
        Column("body", "json", "The rendered start of the context, and where recent events begin."),
    ),
)
MEASURES = Table(
    "measures",
    (
        _POSITION,
        _ANY_SESSION,
        _WRITTEN,
        Column("kind", "text", "usage, score or compaction."),
        Column("data", "json", "The fields of the model_calls, scores or compactions view."),
    ),
)

# Not a table of records: the columns of the working set's `sessions` that SQL shows.
SESSIONS = Table(
    "sessions",
    (
        Column("name", "text", "The session's name."),
        Column("group_name", "text?", "Its group."),
        Column("meta", "json?", "The caller's own data."),
        Column("events", "int", "How many events it has."),
        Column("start_ts", "time?", "The earliest time of an event."),
        Column("end_ts", "time?", "The latest time of an event."),
        Column("parent", "text?", "The session that it is a fork of."),
        Column("forked_at", "int?", "The last position that it inherits."),
    ),
)

LOG_TABLES = (EVENTS, SUMMARIES, NOTES, FOLDS, MEASURES)
# Notes are few, and every context needs them, so they stay in the database.
SEALED_TABLES = (EVENTS, SUMMARIES, FOLDS, MEASURES)

_WORKING_SET = """\
-- The store's time zone, and its id.
create table settings (name text primary key, value text not null) without rowid;

-- `position` is the last one given out. `manifest` changes whenever rows move or go.
create table counters (name text primary key, value integer not null) without rowid;
insert into counters values ('position', 0), ('manifest', 0), ('forgets', 0);

-- Events up to the position `chunked` are in chunks. `written` is the clock at the last append, and
-- `tiers` is the position of the last summary. `logged` counts forgotten events too. A fork starts from
-- what its `parent` had at the position `forked_at`.
create table sessions (
  name text primary key, group_name text, meta text, events integer not null default 0,
  start_ts integer, end_ts integer, written integer not null default 0,
  last_event integer not null default 0, chunked integer not null default 0, tiers integer not null default 0,
  logged integer not null default 0, parent text, forked_at integer, token_scale text
) without rowid;
create index sessions_by_group on sessions (group_name) where group_name is not null;
create index sessions_by_parent on sessions (parent) where parent is not null;

create index events_by_session on events (session, position);

-- A hash of each session and key.
create table keys (hash blob primary key, position integer not null) without rowid;

-- The token counts of hot events that are in a chunk.
create table counts (position integer primary key, session text not null, ts integer not null, tokens integer not null);

-- Every summary, hot or sealed. It is current from the position `since` until the position `until`, and
-- is under a higher tier from the position `covered`. `tries` counts a custom summariser's attempts.
create table catalog (
  position integer primary key, session text not null, tier text not null, period integer not null,
  start_ts integer not null, end_ts integer not null, first_event integer not null, last_event integer not null,
  events integer not null, since integer not null, until integer, covered integer, tries integer
);
create index catalog_by_period on catalog (session, tier, period);
create index catalog_roots on catalog (session, covered, until);
create index catalog_to_upgrade on catalog (tier, position) where tries is not null;

-- A process works on the summary until `held_until`. After a failure, none tries before `retry_at`.
create table attempts (position integer primary key, held_until integer not null, retry_at integer not null);

-- What memstore's own model calls have used on each day, which is named by its start in the store's zone.
create table spend (
  day integer primary key, tokens integer not null, calls integer not null, dropped_claims integer not null
);

-- Periods whose summary is missing or out of date, and when each is due.
create table stale (
  session text not null, tier text not null, period integer not null, due integer not null,
  primary key (session, tier, period)
) without rowid;
create index stale_by_due on stale (due);

-- The pins, notes, proposals, artifacts and seams that stand. `identity` hashes the key, else the content.
create table standing (identity blob primary key, position integer not null unique) without rowid;
create index notes_by_scope on notes (scope, position);
create index notes_by_closed on notes (closes) where closes is not null;
create index notes_retracting on notes (position) where type = 'retraction';

-- Every fold, hot or sealed.
create table fold_index (
  session text not null, settings text not null, position integer not null,
  primary key (session, settings, position)
) without rowid;

-- The server's access tokens. Only the SHA-256 of each is kept.
create table tokens (
  hash text primary key, name text not null unique, role text not null, group_name text, created integer not null
) without rowid;

-- The manifest. A segment that is `retired` has been replaced, and stays a while for its readers.
-- `digests` has the first 16 hex digits of the SHA-256 of its footer, then of each row group. Format 1 wrote none.
create table segments (
  name text primary key, table_name text not null, rank integer not null, first integer not null,
  last integer not null, row_count integer not null, raw_bytes integer not null, sha256 text not null, retired integer,
  digests text
) without rowid;

-- Rows in a segment are sorted by session and position. A span is one session's rows in one segment.
create table spans (
  table_name text not null, session text not null, first integer not null, last integer not null,
  segment text not null, row_start integer not null, row_count integer not null,
  primary key (table_name, session, first)
) without rowid;
create index spans_by_segment on spans (segment);

-- Each change of what a session was served. `upto` is the position that the context was made at, and `parts` has
-- the instructions and tools that no earlier row has.
create table servings (
  session text not null, number integer not null, upto integer not null, ts integer not null, format text not null,
  body text not null, parts text not null, primary key (session, number)
);
create index servings_by_position on servings (session, format, upto);

-- Each context that was given out, at the position `upto` and under the row `serving` of `servings`. `kind` says
-- where it went. Its text is not kept, but is made again, and checked against `tokens` and `checksum`.
create table deliveries (
  session text not null, upto integer not null, serving integer not null, kind text not null, ts integer not null,
  tokens integer not null, system_tokens integer not null, checksum integer not null, flags text not null,
  primary key (session, upto, serving, kind)
) without rowid;

-- The refs of the evidence that followed a user's `message`, in the contexts from the position `upto` on.
create table recalls (
  session text not null, settings text not null, upto integer not null, message integer not null, body text not null,
  primary key (session, settings, upto)
) without rowid;

-- The current chunks that an older format made, or that hold a retracted event, for compaction to make again.
create table outdated (position integer primary key, session text not null);
"""


def sqlite_schema() -> str:
    """The statements that create an empty store. Times are epoch microseconds, and lists are JSON text."""
    statements = []
    for table in LOG_TABLES:
        columns = ["position integer primary key"]
        for column in table.hot_columns[1:]:
            affinity = "integer" if column.kind in ("int", "time", "bool") else "text"
            columns.append(f"{column.name} {affinity}{'' if column.nullable else ' not null'}")
        statements.append(f"create table {table.name} (\n  " + ",\n  ".join(columns) + "\n);\n\n")
    return "".join(statements) + _WORKING_SET


def schema_statements() -> list[str]:
    """Those that create a table or an index."""
    return re.findall(r"^create .*?;$", sqlite_schema(), re.MULTILINE | re.DOTALL)


@functools.cache
def columns_by_table() -> dict[str, dict[str, str]]:
    """The name and SQLite type of each column of each table."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(sqlite_schema())
        return {
            table: {name: type.lower() for _, name, type, *_ in connection.execute(f"pragma table_info({table})")}
            for (table,) in connection.execute("select name from sqlite_schema where type = 'table'").fetchall()
        }
