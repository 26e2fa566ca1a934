"""The stored format in PostgreSQL: the embedded store's tables, a sequence for positions, and the locks."""

import re
from collections.abc import Collection, Mapping

from memstore.storage.old_formats import schema_changes
from memstore.storage.tables import FORMAT_VERSION, sqlite_schema

_TYPES = {
    r"(?<= )integer\b": "bigint",
    r"(?<= )blob\b": "bytea",
    r"(?<=\w )text\b(?=[,;\n)]| not| primary)": 'text collate "C"',  # the order of SQLite and of Python
    r" without rowid": "",
    r"--.*\n": "",
}

# Locks are taken in the order store, session, group, and always before a position. So the records that one
# session's contexts show become visible in the order of their positions, and other sessions are not held up.
_ADDITIONS = f"""
create table format (version bigint not null);
insert into format values ({FORMAT_VERSION});

-- The last position given out is here. The `position` counter is only where the log ended when it was migrated.
create sequence positions;

-- Each append updates its session's row, which can stay in its page only if no index names `last_event`.
alter table sessions set (fillfactor = 50);
create index counts_by_session on counts (session, position);
"""

_DROP_FUNCTIONS = """
do $$ begin execute (
  select 'drop function ' || string_agg(oid::regprocedure::text, ', ') from pg_proc
  where pronamespace = 'memstore'::regnamespace
); end $$;
"""
_FUNCTIONS = """
create function lock_whole_store() returns void language sql as 'select pg_advisory_xact_lock(0)';

create function lock_group(_group text, _alone boolean) returns void language plpgsql as $$
begin
  if _alone then
    perform pg_advisory_xact_lock(hashtextextended(_group, 2));
  else
    perform pg_advisory_xact_lock_shared(hashtextextended(_group, 2));
  end if;
end $$;

create function lock_one_session(_session text, _with_group boolean) returns void language plpgsql as $$
begin
  perform pg_advisory_xact_lock_shared(0), pg_advisory_xact_lock(hashtextextended(_session, 1));
  perform lock_group(group_name, _with_group) from sessions where name = _session and group_name is not null;
end $$;

-- The commonest write, in one round trip. It returns the position, negated if the key was known,
-- or null if the session must first be created or changed.
create function append_event(
  _session text, _group text, _session_meta text, _now bigint,
  _key bytea, _ts bigint, _message text, _meta text, _error_flag bigint, _origin text, _checksum bigint,
  _deliveries text
) returns bigint language plpgsql as $$
declare
  _row record;
  _position bigint;
begin
  perform pg_advisory_xact_lock_shared(0), pg_advisory_xact_lock(hashtextextended(_session, 1));
  select group_name, meta, logged into _row from sessions where name = _session;
  if not found or coalesce(_group, _row.group_name) is distinct from _row.group_name
      or coalesce(_session_meta, _row.meta) is distinct from _row.meta then
    return null;
  end if;
  if _row.group_name is not null then
    perform pg_advisory_xact_lock_shared(hashtextextended(_row.group_name, 2));
  end if;
  if _key is not null then
    select position into _position from keys where hash = _key;
    if found then
      return -_position;
    end if;
  end if;
  _position := nextval('positions');
  if _key is not null then
    insert into keys values (_key, _position);
  end if;
  insert into events values (
    _position, _session, _ts, _row.logged + 1, _message, _meta, _error_flag, _origin,
    _checksum + _position + _row.logged + 1
  );
  update sessions set events = events + 1, logged = logged + 1, last_event = _position, written = _now,
    start_ts = least(start_ts, _ts), end_ts = greatest(end_ts, _ts) where name = _session;
  if _deliveries is not null then
    insert into deliveries
    select session, (d->>1)::bigint, number, d->>3, (d->>4)::bigint, (d->>5)::bigint, (d->>6)::bigint,
      (d->>7)::bigint, d->>8
    from json_array_elements(_deliveries::json) d
    join servings on session = d->>0 and number = (d->>2)::bigint and upto <= (d->>1)::bigint
    order by 1, 2, 3, 4 on conflict do nothing;
  end if;
  return _position;
end $$;
"""


def postgres_schema() -> str:
    """The statements that create an empty store."""
    tables = _translated(sqlite_schema())
    return f"create schema if not exists memstore;\nset search_path = memstore;\n\n{tables}{_ADDITIONS}{_FUNCTIONS}"


def postgres_upgrade(columns: Mapping[str, Collection[str]]) -> str:
    """The statements that complete a store whose tables have these columns."""
    changes = _translated("\n".join(schema_changes(columns)))
    return f"{changes}{_DROP_FUNCTIONS}{_FUNCTIONS}update format set version = {FORMAT_VERSION}"


def _translated(sql: str) -> str:
    for pattern, replacement in _TYPES.items():
        sql = re.sub(pattern, replacement, sql)
    return sql
