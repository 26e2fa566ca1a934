create schema if not exists memstore;
set search_path = memstore;

create table events (
  position bigint primary key,
  session text collate "C" not null,
  ts bigint not null,
  number bigint not null,
  message text collate "C" not null,
  meta text collate "C",
  error_flag bigint,
  origin text collate "C",
  checksum bigint
);

create table summaries (
  position bigint primary key,
  session text collate "C" not null,
  ts bigint not null,
  tier text collate "C" not null,
  period bigint not null,
  start_ts bigint not null,
  end_ts bigint not null,
  first_event bigint not null,
  last_event bigint not null,
  events bigint not null,
  tokens bigint not null,
  source_tokens bigint not null,
  summarizer text collate "C" not null,
  replaces bigint,
  sources text collate "C" not null,
  text text collate "C" not null,
  claims text collate "C" not null,
  digest text collate "C" not null,
  usage text collate "C",
  checksum bigint
);

create table notes (
  position bigint primary key,
  session text collate "C",
  ts bigint not null,
  scope text collate "C" not null,
  type text collate "C" not null,
  kind text collate "C" not null,
  text text collate "C" not null,
  reason text collate "C",
  key text collate "C",
  author text collate "C" not null,
  refs text collate "C" not null,
  closes bigint,
  checksum bigint,
  outline_checksum bigint
);

create table folds (
  position bigint primary key,
  session text collate "C" not null,
  ts bigint not null,
  settings text collate "C" not null,
  method text collate "C" not null,
  budget bigint not null,
  tokens_before bigint not null,
  tokens_after bigint not null,
  body text collate "C" not null,
  checksum bigint
);

create table measures (
  position bigint primary key,
  session text collate "C",
  ts bigint not null,
  kind text collate "C" not null,
  data text collate "C" not null,
  checksum bigint
);

create table settings (name text collate "C" primary key, value text collate "C" not null);

create table counters (name text collate "C" primary key, value bigint not null);
insert into counters values ('position', 0), ('manifest', 0), ('forgets', 0);

create table sessions (
  name text collate "C" primary key, group_name text collate "C", meta text collate "C", events bigint not null default 0,
  start_ts bigint, end_ts bigint, written bigint not null default 0,
  last_event bigint not null default 0, chunked bigint not null default 0, tiers bigint not null default 0,
  logged bigint not null default 0, parent text collate "C", forked_at bigint, token_scale text collate "C"
);
create index sessions_by_group on sessions (group_name) where group_name is not null;
create index sessions_by_parent on sessions (parent) where parent is not null;

create index events_by_session on events (session, position);

create table keys (hash bytea primary key, position bigint not null);

create table counts (position bigint primary key, session text collate "C" not null, ts bigint not null, tokens bigint not null);

create table catalog (
  position bigint primary key, session text collate "C" not null, tier text collate "C" not null, period bigint not null,
  start_ts bigint not null, end_ts bigint not null, first_event bigint not null, last_event bigint not null,
  events bigint not null, since bigint not null, until bigint, covered bigint, tries bigint
);
create index catalog_by_period on catalog (session, tier, period);
create index catalog_roots on catalog (session, covered, until);
create index catalog_to_upgrade on catalog (tier, position) where tries is not null;

create table attempts (position bigint primary key, held_until bigint not null, retry_at bigint not null);

create table spend (
  day bigint primary key, tokens bigint not null, calls bigint not null, dropped_claims bigint not null
);

create table stale (
  session text collate "C" not null, tier text collate "C" not null, period bigint not null, due bigint not null,
  primary key (session, tier, period)
);
create index stale_by_due on stale (due);

create table standing (identity bytea primary key, position bigint not null unique);
create index notes_by_scope on notes (scope, position);
create index notes_by_closed on notes (closes) where closes is not null;
create index notes_retracting on notes (position) where type = 'retraction';

create table fold_index (
  session text collate "C" not null, settings text collate "C" not null, position bigint not null,
  primary key (session, settings, position)
);

create table tokens (
  hash text collate "C" primary key, name text collate "C" not null unique, role text collate "C" not null, group_name text collate "C", created bigint not null
);

create table segments (
  name text collate "C" primary key, table_name text collate "C" not null, rank bigint not null, first bigint not null,
  last bigint not null, row_count bigint not null, raw_bytes bigint not null, sha256 text collate "C" not null, retired bigint,
  digests text collate "C"
);

create table spans (
  table_name text collate "C" not null, session text collate "C" not null, first bigint not null, last bigint not null,
  segment text collate "C" not null, row_start bigint not null, row_count bigint not null,
  primary key (table_name, session, first)
);
create index spans_by_segment on spans (segment);

create table servings (
  session text collate "C" not null, number bigint not null, upto bigint not null, ts bigint not null, format text collate "C" not null,
  body text collate "C" not null, parts text collate "C" not null, primary key (session, number)
);
create index servings_by_position on servings (session, format, upto);

create table deliveries (
  session text collate "C" not null, upto bigint not null, serving bigint not null, kind text collate "C" not null, ts bigint not null,
  tokens bigint not null, system_tokens bigint not null, checksum bigint not null, flags text collate "C" not null,
  primary key (session, upto, serving, kind)
);

create table recalls (
  session text collate "C" not null, settings text collate "C" not null, upto bigint not null, message bigint not null, body text collate "C" not null,
  primary key (session, settings, upto)
);

create table outdated (position bigint primary key, session text collate "C" not null);

create table format (version bigint not null);
insert into format values (3);

-- The last position given out is here. The `position` counter is only where the log ended when it was migrated.
create sequence positions;

-- Each append updates its session's row, which can stay in its page only if no index names `last_event`.
alter table sessions set (fillfactor = 50);
create index counts_by_session on counts (session, position);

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
