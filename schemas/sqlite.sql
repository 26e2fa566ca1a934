create table events (
  position integer primary key,
  session text not null,
  ts integer not null,
  number integer not null,
  message text not null,
  meta text,
  error_flag integer,
  origin text,
  checksum integer
);

create table summaries (
  position integer primary key,
  session text not null,
  ts integer not null,
  tier text not null,
  period integer not null,
  start_ts integer not null,
  end_ts integer not null,
  first_event integer not null,
  last_event integer not null,
  events integer not null,
  tokens integer not null,
  source_tokens integer not null,
  summarizer text not null,
  replaces integer,
  sources text not null,
  text text not null,
  claims text not null,
  digest text not null,
  usage text,
  checksum integer
);

create table notes (
  position integer primary key,
  session text,
  ts integer not null,
  scope text not null,
  type text not null,
  kind text not null,
  text text not null,
  reason text,
  key text,
  author text not null,
  refs text not null,
  closes integer,
  checksum integer,
  outline_checksum integer
);

create table folds (
  position integer primary key,
  session text not null,
  ts integer not null,
  settings text not null,
  method text not null,
  budget integer not null,
  tokens_before integer not null,
  tokens_after integer not null,
  body text not null,
  checksum integer
);

create table measures (
  position integer primary key,
  session text,
  ts integer not null,
  kind text not null,
  data text not null,
  checksum integer
);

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
