-- These two are filled before a query that needs them. A rate is in dollars for a million tokens, and holds in one
-- quarter of an hour, for a call whose input is over `above` tokens and at most `upto`.
create table model_rates (
  model varchar, quarter bigint, above bigint, upto bigint,
  input double, cached double, cache_write double, cache_write_1h double, output double, call double
);
create table session_titles (name varchar, title varchar);

-- Of the retractions and restorations whose range holds an event, the latest decides.
create view events as
select 'e' || position as ref, position, session, ts, role, text, tokens, message, meta, is_error,
  position in (
    select e.position from log_events e
    join log_notes n on n.session = e.session and n.type = 'retraction'
      and e.position between try_cast(n.refs[1][2:] as bigint) and try_cast(n.refs[2][2:] as bigint)
    group by e.position having arg_max(n.kind, n.position) = 'retraction'
  ) as retracted
from log_events;

-- Calls and results with one id nest like brackets, so a result answers the latest open call.
-- Those of one message are read backwards, and so answer in order, as Gemini's do.
create view tool_calls as
with marks as (
  select session, position, ts, 1 as step, generate_subscripts(calls, 1) as place,
    unnest(calls).id as id, unnest(calls).tool as tool, unnest(calls).arguments as arguments, null as is_error
  from log_events
  union all
  select session, position, ts, -1, generate_subscripts(results, 1), unnest(results).id, null, null, unnest(results).is_error
  from log_events
), levels as (
  select *, sum(step) over (partition by session, id order by position, place * step) + (step < 0)::int as level,
    case when step < 0 then {'ref': 'e' || position, 'is_error': is_error} end as result,
    count_if(step > 0) over (partition by session, id order by position, place * step) as calls_so_far
  from marks
), paired as (
  select *, lead(result) over turns as later, lag(result) over turns as earlier
  from levels window turns as (partition by session, id, level order by position, place * step)
), answered as (
  select *, coalesce(later, case when calls_so_far = 1 then earlier end) as answer from paired where step > 0
)
select 'e' || position as ref, session, ts, tool, arguments, answer.ref as result_ref, answer.is_error as is_error, position
from answered;

create view current_summaries as
select tier[1] || position as ref, * from log_summaries s
where not exists (select 1 from log_summaries later where later.replaces = s.position);

create view chunks as
select ref, session, start_ts, end_ts, text, tokens, source_tokens, summarizer, events, period, claims, digest
from current_summaries where tier = 'chunk';

create view hourly as
select ref, session, start_ts, end_ts, text, tokens, source_tokens, summarizer, events, period, claims, digest
from current_summaries where tier = 'hourly';

create view daily as
select ref, session, start_ts, end_ts, text, tokens, source_tokens, summarizer, events, period, claims, digest
from current_summaries where tier = 'daily';

create view session_summaries as
select ref, session, start_ts, end_ts, text, tokens, source_tokens, summarizer, events, claims, digest
from current_summaries where tier = 'session';

create view group_summaries as
select ref, substr(session, 8) as group_name, start_ts, end_ts, text, tokens, source_tokens, summarizer, events, claims,
  digest
from current_summaries where tier = 'group';

-- A group's sources are the coarsest summaries that its sessions had, of whatever tier.
create view lineage as
select ref as summary,
  case tier when 'chunk' then 'e' when 'hourly' then 'c' when 'daily' then 'h' else 'd' end || unnest(sources) as source
from current_summaries where tier <> 'group'
union all
select g.ref, s.tier[1] || s.position
from (select ref, unnest(sources) as position from current_summaries where tier = 'group') g
join log_summaries s using (position);

create view note_records as
select if(n.type = 'pin', 'p', 'n') || n.position as ref, n.session, n.ts, n.kind, n.key, n.text, n.reason, n.author,
  n.refs, c.position is null as active,
  case when c.type <> 'closing' then if(c.type = 'pin', 'p', 'n') || c.position end as superseded_by,
  n.scope, if(c.type = 'closing', c.kind, if(c.type is null, null, 'superseded')) as closed_as,
  c.ts as closed_ts, c.author as closed_by, case when c.type = 'closing' then nullif(c.text, '') end as outcome,
  n.position, n.type
from log_notes n left join log_notes c on c.closes = n.position and c.scope = n.scope;

create view pins as select * exclude (type, outcome) from note_records where type = 'pin';

create view notes as select * exclude (type) from note_records where type = 'note';

create view decisions as
select * exclude (type, outcome), type = 'pin' as pinned from note_records where type in ('pin', 'note') and kind = 'decision';

create view proposals as select * exclude (type, outcome) from note_records where type = 'proposal';

create view artifacts as
select ref, session, ts, key as name, text as content, author, active, superseded_by from note_records where type = 'artifact';

create view seams as select ref, session, ts, text as label, position from note_records where type = 'seam';

create view forgettings as
select ref, ts, kind, text, author, refs from note_records where type = 'forgetting';

create view sessions as
select name as session, group_name, meta, start_ts, end_ts, events, coalesce(tokens, 0)::bigint as tokens,
  parent, forked_at, title
from log_sessions left join (select session as name, sum(tokens) as tokens from log_events group by all) using (name)
left join session_titles using (name)
order by name;

create view folds as select session, ts, method, budget, tokens_before, tokens_after, position from log_folds;

create view billed_calls as
select session, ts, data ->> 'model' as model, data ->> 'purpose' as purpose,
  (data ->> 'input_tokens')::bigint as input_tokens, (data ->> 'cached_tokens')::bigint as cached_tokens,
  (data ->> 'cache_write_tokens')::bigint as cache_write_tokens, (data ->> 'output_tokens')::bigint as output_tokens,
  coalesce((data ->> 'cache_write_1h_tokens')::bigint, 0) as cache_write_1h_tokens,
  epoch_us(ts) // 900000000 as quarter, position
from log_measures where kind = 'usage';

create view model_calls as
with calls as (
  select *, coalesce(cached_tokens, 0) as read, coalesce(cache_write_tokens, 0) as written,
    greatest(input_tokens, read + written) as whole, least(cache_write_1h_tokens, written) as for_an_hour
  from billed_calls
)
select session, ts, c.model, purpose, input_tokens, cached_tokens, cache_write_tokens, output_tokens, position,
  r.call + (
    (whole - read - written) * r.input + read * r.cached + (written - for_an_hour) * r.cache_write
    + for_an_hour * r.cache_write_1h + coalesce(output_tokens, 0) * r.output
  ) / 1e6 as cost
from calls c left join model_rates r on r.model = c.model and r.quarter = c.quarter and whole > r.above and whole <= r.upto
order by position;

create view scores as
select session, ts, data ->> 'name' as name, (data ->> 'value')::double as value, position
from log_measures where kind = 'score';

create view control_sides as
select session, ts, data ->> 'side' as side, data ->> 'root' as root from log_measures where kind = 'side';

create view overflows as
select session, ts, (data ->> 'refused_tokens')::bigint as refused_tokens from log_measures where kind = 'overflow';

create view compactions as
select session, ts, data ->> 'job' as job, data ->> 'outcome' as outcome, data ->> 'summarizer' as summarizer,
  data ->> '$.refs[*]' as refs, data ->> 'error' as error
from log_measures where kind = 'compaction';
