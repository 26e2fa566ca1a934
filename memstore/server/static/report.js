// What the sessions of a period did, what they cost and how they scored.

import { get, me, watching, watchingMeasures } from "./api.js";
import { badge, card, dotted, empty, field, form, h, named, refLink, stats, table, url } from "./dom.js";
import { prose } from "./text.js";
import { count, dollars, span } from "./words.js";

const FIRST_SESSIONS = 20;
const MOST_SESSIONS = 1000;
const MOST_OPEN = 5;
const PERIODS = { "All time": {}, Today: { since: "today" }, Yesterday: { since: "yesterday", until: "today" } };
const OPEN = { todo: "to do", failure: "failed", next_step: "next step", proposal: "proposed pin" };
const VERDICTS = {
  higher: "Higher with memory",
  lower: "Lower with memory",
  unclear: "No clear difference",
  too_few: "Too few to tell",
};

export async function report(fields) {
  const { since, until, group = me.group } = fields;
  const limit = Math.min(MOST_SESSIONS, Number(fields.limit) || FIRST_SESSIONS);
  const newest = () =>
    Promise.all([get("sessions", { group, limit: 1 }), get("history", { group, type: "proposal", limit: 5 })]);
  const [hasGrown, wasMeasured] = await Promise.all([watching(newest), watchingMeasures()]);
  const [found, lasting] = await Promise.all([
    get("report", { since, until, group, limit }),
    group && get("group", { group }),
  ]);
  const day = (name) => h("input.date", { type: "date", name, value: found[name] && span(found[name]).slice(0, 10) });
  const period = ([label, bounds]) => {
    const isShown = bounds.since === (since || undefined) && bounds.until === (until || undefined);
    return h(
      "a",
      { href: url("report", { group: fields.group, ...bounds }), "aria-current": isShown && "true" },
      label,
    );
  };
  const content = [
    h("h1", "What the agents did", group && [" in the group ", h("span.name", group)]),
    h("nav.chips", { "aria-label": "Periods" }, Object.entries(PERIODS).map(period)),
    form(
      "report",
      {},
      field("From", day("since")),
      field("Before", day("until")),
      !me.group && field("Group", h("input.short", { name: "group", value: group, placeholder: "all" })),
      h("button", "Show"),
    ),
    totals(found),
    found.control && card("With memory and without", comparison(found.control)),
    h(
      "div.columns",
      card("Sessions", sessions(found, fields, limit)),
      lasting?.summary && groupSummary(lasting.summary),
    ),
  ];
  return { title: "Report", content, live: async () => (await hasGrown()) || wasMeasured() };
}

const groupSummary = ({ ref, text }) =>
  card(
    ["What lasts in the group ", refLink(ref)],
    h("p.hint", "Of all time. ", h("a", { href: url(`ref/${ref}`) }, "Its sources")),
    text ? prose(text) : empty("Nothing yet."),
  );

export const costOf = ({ cost, unpriced_calls }) => dollars(cost) + (cost !== null && unpriced_calls ? " or more" : "");

function totals(found) {
  const { session_count, calls, unpriced_calls, models } = found;
  const row = ({ model, purpose, calls, input_tokens, cached_tokens, output_tokens, cost }) => [
    model,
    purpose,
    ...[
      count(calls),
      count(input_tokens),
      `${Math.round((100 * cached_tokens) / Math.max(1, input_tokens))}%`,
      count(output_tokens),
      dollars(cost),
    ].map((figure) => h("td.number", figure)),
  ];
  const columns = ["Model", "For", "Calls", "Input tokens", "Cached", "Output tokens", "Cost"];
  const unpriced = `${count(unpriced_calls, "call")} had no known price. Set one under [prices] in settings.toml.`;
  return (
    (session_count > 0 || calls > 0) &&
    h(
      "section.card",
      stats([
        ["Sessions", count(session_count)],
        ["Model calls", count(calls)],
        ["Cost", costOf(found)],
      ]),
      calls ? h("div.models", table(columns, models.map(row))) : empty("No usage was logged."),
      unpriced_calls > 0 && h("p.hint", unpriced),
    )
  );
}

function comparison({ memory, control, measures }) {
  const row = ({ name, is_score, verdict, ...means }) => {
    const figure = (value) => (name === "cost" && !is_score ? dollars(value) : count(Number(value.toPrecision(3))));
    const interval = ({ mean, low, high }) =>
      mean === null ? "unknown" : figure(mean) + (low === null ? "" : ` (${figure(low)} to ${figure(high)})`);
    return [
      is_score ? `score: ${name}` : name.replaceAll("_", " "),
      ...[means.memory, means.control].map((side) => `${interval(side)}, n=${count(side.sessions)}`),
      interval(means.difference),
      VERDICTS[verdict],
    ];
  };
  return [
    table(["For each session", "With memory", "Control", "Difference", "Verdict"], measures.map(row)),
    h(
      "p.hint",
      `Means, with their 95% intervals. Of ${count(memory.sessions, "session")} with memory, ${count(memory.folded)} `,
      `grew long enough to be folded. Requests that overflowed: ${count(memory.overflows)} with memory, `,
      `${count(control.overflows)} in the control.`,
    ),
  ];
}

function sessions({ sessions, session_count }, fields, limit) {
  if (!sessions.length) {
    const isNarrowed = fields.since || fields.until || fields.group;
    return empty(
      isNarrowed ? "No session was active." : "There are no sessions yet. Log an event, or run memstore import.",
    );
  }
  const more = h("a", { href: url("report", { ...fields, limit: limit * 5 }) }, "Show more");
  return [
    h(
      "ol.rows",
      sessions.map((one) => h("li.reported", session(one, fields.group ?? me.group))),
    ),
    sessions.length < session_count &&
      h(
        "p.hint",
        `These are the latest ${count(limit)}. `,
        limit < MOST_SESSIONS ? more : "Narrow the period for others.",
      ),
  ];
}

function session(found, shownGroup) {
  const { name, title, group, parent, start_ts, end_ts, requests, more_requests, open, calls, scores } = found;
  const asked = (one, at) => {
    const sharesReply = one.is_answered && requests[at + 1]?.outcome_ref === one.outcome_ref;
    const outcome = one.is_answered ? one.outcome : `No final reply.${one.outcome ? ` Last: ${one.outcome}` : ""}`;
    return [
      entry("Request", one.request || "None was logged.", one.ref),
      !sharesReply && entry("Outcome", outcome, one.outcome_ref),
      at === 0 && more_requests > 0 && entry("", h("span.hint", `At least ${count(more_requests, "more request")}`)),
    ];
  };
  const figures = [calls > 0 && costOf(found), ...Object.entries(scores).map(([name, value]) => `${name} ${value}`)];
  return [
    h(
      "a.row",
      { href: url("timeline", { session: name }) },
      h("strong.name", title ?? name),
      h("span.figures", dotted(...figures)),
    ),
    h(
      "p.hint",
      dotted(
        title && h("span.name", name),
        start_ts && span(start_ts, end_ts),
        group &&
          ![name, shownGroup].includes(group) &&
          h("a.name", { href: url("report", { group }) }, "group ", named(group)),
        parent && ["fork of ", named(parent)],
        name.includes("/agent-") && ["sub-agent of ", named(name.split("/agent-")[0])],
      ),
    ),
    h(
      "dl.work",
      requests.map(asked),
      open
        .slice(0, MOST_OPEN)
        .map((one, at) => entry(at ? "" : "Open", [badge(OPEN[one.kind] ?? one.kind), " ", one.text], one.ref)),
      open.length > MOST_OPEN && entry("", h("span.hint", `And ${count(open.length - MOST_OPEN)} more`)),
    ),
  ];
}

const entry = (label, text, ref) => [h("dt", label), h("dd", text, ref && [" ", refLink(ref)])];
