// Searching one session or all.

import { me, post } from "./api.js";
import { dotted, empty, field, form, go, h, later, named, url } from "./dom.js";
import { removalButtons } from "./removing.js";
import { sessionPicker } from "./sessions.js";
import { marked } from "./text.js";
import { count, stamp } from "./words.js";

const FIRST_HITS = 50;
const MOST_HITS = 999;

export async function search(fields) {
  const { session, query = "", since, until } = fields;
  const input = h("input", { type: "search", name: "query", value: query, required: true, "data-focus": true });
  const day = (name, value) => h("input.date", { type: "date", name, value });
  const content = [
    h("h1", "Search"),
    form(
      "search",
      {},
      field("Words, a ref, a pasted error, or a time such as yesterday", input),
      field("Session", await sessionPicker(session)),
      field("From", day("since", since)),
      field("Before", day("until", until)),
      h("button.primary", "Search"),
    ),
    query && h("section.card", later(results(fields))),
  ];
  return { title: "Search", content };
}

async function results(fields) {
  const { session, query, literal } = fields;
  const limit = Math.min(MOST_HITS, Number(fields.limit) || FIRST_HITS);
  const asked = { session, query, since: fields.since, until: fields.until, literal: Boolean(literal) };
  const { hits, exact, words, since, until } = await post("find", { ...asked, limit: limit + 1 });
  const mayRemove = me.role === "operator";
  const row = ({ ref, session, ts, snippet }, at) =>
    h(
      "li.hit",
      mayRemove && tick(ref),
      h(
        "a.row",
        { href: url(`ref/${ref}`, { find: at < exact ? query : words, session: fields.session }) },
        h("span.heading", h("span.ref", ref), named(session)),
        h("span.size", stamp(ts)),
        h("span.preview.whole", marked(snippet, at < exact ? query : words)),
      ),
    );
  const kind = exact ? `Exact matches of any time, then ${words ? "matches" : "events"}` : words ? "Matches" : "Events";
  const report = h("a", { href: url("report", { since, until }) }, "The report of that time");
  const period = [kind, since && ` from ${stamp(since)}`, until && ` before ${stamp(until)}`];
  const more = h("a", { href: url("search", { ...fields, limit: limit * 5 }) }, "Show more");
  const list = h("ol.rows", hits.slice(0, limit).map(row));
  const ticked = () => [...list.querySelectorAll("input:checked")].map((box) => box.value);
  return [
    mayRemove && hits.length > 0 && removalButtons(ticked, () => go(), { session }),
    (since || until) &&
      h(
        "p.hint",
        dotted(period, report, h("a", { href: url("search", { ...fields, literal: 1 }) }, "Take it as words instead")),
      ),
    hits.length ? list : empty("Nothing matches."),
    hits.length > limit &&
      h("p.hint", `These are the first ${count(limit)}. `, limit < MOST_HITS ? more : "Narrow the search for others."),
  ];
}

function tick(ref) {
  const isSummary = !"epn".includes(ref[0]);
  const title = isSummary && "A summary is built again from its events, so remove those.";
  return h("input", { type: "checkbox", value: ref, "aria-label": `Choose ${ref}`, disabled: isSummary, title });
}
