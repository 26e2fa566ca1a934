// The list of sessions, and one session with its chart and its days.

import { get, me } from "./api.js";
import { chart } from "./chart.js";
import { badge, card, dotted, empty, field, form, h, later, paged, prose, refLink, url } from "./dom.js";
import { TIERS, count, span } from "./words.js";

export const timeline = (fields) => (fields.session ? oneSession(fields) : sessionList("timeline", "Sessions", fields));

/** Each session is a link to `view`. */
export async function sessionList(view, title, { containing }) {
  const row = ({ name, group, events, start_ts, end_ts }) =>
    h(
      "a.row",
      { href: url(view, { session: name }) },
      h("span.heading", h("strong.name", name), group && h("span.badge", `group ${group}`)),
      h("span.size", count(events, "event")),
      h("span.preview", start_ts ? span(start_ts, end_ts) : "No events yet"),
    );
  const list = await paged((page) => get("sessions", { containing, ...page }), "sessions", row);
  const none = containing ? "No session matches." : "There are no sessions yet. Log an event, or run memstore import.";
  const filter = h("input", { type: "search", name: "containing", value: containing });
  const content = [
    h("h1", title),
    form(view, {}, field("Name or group", filter), h("button", "Filter")),
    h("section.card", list ?? empty(none)),
  ];
  return { title, content };
}

async function oneSession({ session, budget }) {
  const load = (page) => get("timeline", { session, ...page });
  const first = await load();
  const { session: info, summary } = first;
  const days = await paged(load, "items", previewRow, first);
  const areDays = first.items.every((item) => item.kind === "daily") && first.items.length === first.total;
  const when = info.start_ts && `${span(info.start_ts, info.end_ts)} (${me.timezone})`;
  const content = [
    crumbs(session),
    h("h1.name", session),
    h("p.facts", dotted(count(info.events, "event"), when, info.group && `group ${info.group}`)),
    info.events > 0 &&
      card(
        "History and context, in tokens",
        later(get("growth", { session, budget }).then((data) => chart(data, session))),
      ),
    h(
      "div.columns",
      card(areDays ? "Days" : "Days, then what no day covers yet", days ?? empty("This session has no events yet.")),
      summary && card(["Session summary ", refLink(summary.ref)], prose(summary.text)),
    ),
  ];
  return { title: session, content };
}

export function crumbs(session, parents = []) {
  const links = [
    h("a", { href: url("timeline") }, "Sessions"),
    session && h("a.name", { href: url("timeline", { session }) }, session),
    ...parents
      .filter(({ kind }) => kind !== "session")
      .map(({ ref, kind }) => h("a", { href: url(`ref/${ref}`) }, `${TIERS[kind].name} ${ref}`)),
  ];
  return h("nav.crumbs", { "aria-label": "Above this" }, links);
}

export function previewRow({ ref, kind, start_ts, end_ts, preview, tokens, event_tokens, events, is_error }) {
  const isSummary = kind in TIERS;
  return h(
    "a.row",
    { href: url(`ref/${ref}`) },
    h("span.heading", h("span.ref", ref), badge(kind), is_error && badge("error"), span(start_ts, end_ts)),
    h(
      "span.size",
      isSummary
        ? dotted(count(events, "event"), `${count(event_tokens)} → ${count(tokens, "token")}`)
        : count(tokens, "token"),
    ),
    h("span.preview", preview || "(no text)"),
  );
}
