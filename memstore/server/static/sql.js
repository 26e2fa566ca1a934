// The SQL console.

import { me, post } from "./api.js";
import { empty, field, fill, h, later, submitOnCtrlEnter, table, url } from "./dom.js";
import { place } from "./place.js";
import { linked, readable } from "./text.js";
import { count } from "./words.js";

const ROWS = 1000;
const CELL_CHARS = 2000;
const EXAMPLES = {
  Days: `select ref, session, start_ts::date as day, events, source_tokens, tokens, text
from daily order by start_ts desc`,
  "Tool failures": `select tool, count(*) as calls, count_if(is_error) as failed
from tool_calls group by tool order by failed desc`,
  "Largest events": `select ref, session, role, tokens, left(text, 120) as start
from events order by tokens desc limit 20`,
  Decisions: `select ref, session, text, reason, refs, active, superseded_by
from decisions order by position`,
  Folds: `select session, budget, count(*) as folds,
  round(avg(tokens_before)) as tokens_before, round(avg(tokens_after)) as tokens_after
from folds group by all order by folds desc`,
  "Billed tokens": `select model, purpose,
  sum(input_tokens) as input, sum(cached_tokens) as cached, sum(output_tokens) as output
from model_calls group by all`,
  "Columns of a view": "describe events",
};
const VIEWS = `events, tool_calls, chunks, hourly, daily, session_summaries, group_summaries, lineage, pins, proposals,
notes, decisions, artifacts, seams, forgettings, sessions, folds, model_calls, scores, control_sides, overflows,
compactions`;

let running;
addEventListener("hashchange", () => running?.abort());

export async function sql({ session, query }) {
  if (me.group) throw new Error("A token that is confined to a group has no SQL.");
  const output = h("div");
  function run(query) {
    running?.abort();
    const mine = (running = new AbortController());
    const cancel = h("p.empty", "Running… ", h("button", { type: "button", onclick: () => mine.abort() }, "Cancel"));
    fill(output, h("section.card", later(post("sql", { query, max_rows: ROWS }, mine.signal).then(result), cancel)));
  }
  // Only the result is drawn again, so the editor keeps its size, its cursor and its undo.
  const onsubmit = (event) => {
    event.preventDefault();
    const address = url("sql", { session, query: editor.value });
    if (address !== location.hash) history.pushState(null, "", address);
    place(); // marks the new entry as this user's
    run(editor.value);
  };
  const editor = h(
    "textarea",
    { name: "query", rows: 6, spellcheck: "false", required: true, onkeydown: submitOnCtrlEnter, "data-focus": true },
    query ?? EXAMPLES.Days,
  );
  const examples = Object.entries(EXAMPLES).map(([name, query]) =>
    h("a", { href: url("sql", { session, query }) }, name),
  );
  const content = [
    h("h1", "SQL"),
    h("nav.chips", { "aria-label": "Examples" }, h("span.hint", "Examples"), examples),
    h(
      "form.controls",
      { onsubmit, autocomplete: "off" },
      field("One DuckDB statement that reads. Ctrl+Enter runs it.", editor),
      h("button.primary", { name: "run" }, "Run"),
    ),
    h("p.hint", `Views: ${VIEWS}.`),
    output,
  ];
  if (query) run(query);
  return { title: "SQL", content };
}

function result({ columns, rows, truncated }) {
  if (!rows.length) return empty("No rows.");
  const size = truncated ? `The first ${count(rows.length, "row")}; there are more.` : count(rows.length, "row");
  return [
    h("h2", size),
    table(
      columns,
      rows.map((row) => row.map(cell)),
    ),
  ];
}

function cell(value) {
  if (value === null) return h("td.hint", "null");
  if (typeof value === "number") return h("td.number", String(value));
  const text = readable(typeof value === "string" ? value : JSON.stringify(value));
  return h(text.length > 40 ? "div.long" : "div", linked(text.slice(0, CELL_CHARS)), text.length > CELL_CHARS && "…");
}
