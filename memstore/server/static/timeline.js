// One session with its chart, its bill and its days.

import { get, me, watching, watchingMeasures } from "./api.js";
import { chart } from "./chart.js";
import {
  badge,
  card,
  dotted,
  empty,
  fill,
  h,
  later,
  named,
  paged,
  refLink,
  refLinks,
  sessionLink,
  stats,
  url,
} from "./dom.js";
import { costOf } from "./report.js";
import { sessionList } from "./sessions.js";
import { prose } from "./text.js";
import { TIERS, count, isGenerated, span } from "./words.js";

export const timeline = (fields) => (fields.session ? oneSession(fields) : sessionList("timeline", "Sessions", fields));

async function oneSession({ session }) {
  const load = (page, last) => get("timeline", { session, ...page, after: last?.ref });
  const [hasGrown, wasMeasured] = await Promise.all([watching(() => load({ limit: 1 })), watchingMeasures(session)]);
  const live = async () => (await hasGrown()) || wasMeasured();
  const first = await load();
  const growth = get("growth", { session });
  const failed = failureCounts(session, growth); // two queries at once would each have to load the events
  const { session: info, summary } = first;
  const days = await paged("days", load, (item) => previewRow(item, failed, session), first);
  const areDays = first.items.every((item) => item.kind === "daily") && first.items.length === first.total;
  const when = info.start_ts && `${span(info.start_ts, info.end_ts)} (${me.timezone})`;
  const title = info.title && isGenerated(session) ? info.title : session;
  const events = count(info.events, "event") + (info.parent ? " of its own" : "");
  const inGroup = info.group === session ? "its group" : ["group ", named(info.group)];
  const group = info.group && h("a.name", { href: url("report", { group: info.group }) }, inGroup);
  const content = [
    crumbs(),
    h("h1.name", title),
    title === session && info.title && h("p", info.title),
    h("p.facts", dotted(title !== session && h("span.name", session), events, when, group), failed()),
    branches(first),
    (info.events > 0 || info.parent) &&
      later(
        growth.then((data) => [
          data.points.length > 0 && card("History and context, in tokens", chart(data, session)),
          outcome(data),
        ]),
      ),
    h(
      "div.columns",
      card(areDays ? "Days" : "Days, then what no day covers yet", days ?? empty("This session has no events yet.")),
      summary && card(["Session summary ", refLink(summary.ref)], prose(summary.text)),
    ),
  ];
  return { title, content, live };
}

/** What the session's contexts saved, what it was billed, and how it scored. */
function outcome({ share, bill, scores }) {
  const scored = Object.entries(scores);
  const cards = [
    share && card("Tokens in the contexts", shared(share)),
    bill && card("Bill", billed(bill)),
    scored.length > 0 && card("Scores", stats(scored.map(([name, value]) => [name, String(value)]))),
  ].filter(Boolean);
  return cards.length > 0 && h("div.cards", cards);
}

const shared = ({ kind, calls, tokens, whole_history_tokens: whole }) => [
  stats([
    [kind === "shadow" ? "Would have been sent" : "Served", count(tokens)],
    ["With the whole history", count(whole)],
    whole > 0 && ["Share", `${Math.round((100 * tokens) / whole)}%`],
  ]),
  h("p.hint", `Over ${count(calls, "context")}, both by memstore's own count, and before any cache discount.`),
];

const billed = ({ calls, input_tokens, cached_tokens, output_tokens, upkeep_tokens, ...price }) => [
  stats([
    ["Cost", costOf(price)],
    ["Input tokens", count(input_tokens)],
    ["Cached input", count(cached_tokens)],
    ["Output", count(output_tokens)],
    upkeep_tokens > 0 && ["Summaries and compaction", count(upkeep_tokens)],
  ]),
  h("p.hint", `Over ${count(calls, "model call")}, by the provider's count.`),
];

/** Where the session came from, what came from it, and what was taken out of it. */
function branches({ session, forks, retracted }) {
  const parting = ({ parent, forked_at }) =>
    h("a", { href: url("context", { session: parent, moment: forked_at }) }, `position ${forked_at}`);
  const rows = [
    session.parent && ["Fork of", [sessionLink(session.parent), " at ", parting(session)]],
    forks.length > 0 && [
      "Forks",
      dotted(...forks.map((fork) => h("span", sessionLink(fork.name), " at ", parting(fork)))),
    ],
    retracted.length > 0 && ["Retracted events", refLinks(retracted)],
  ].filter(Boolean);
  return (
    rows.length > 0 &&
    h(
      "dl.receipt.card.branches",
      rows.map(([label, links]) => [h("dt", label), h("dd", links)]),
    )
  );
}

export function crumbs(session, parents = []) {
  const links = [
    h("a", { href: url("timeline") }, "Sessions"),
    session && h("a.name", { href: url("timeline", { session }) }, named(session)),
    ...parents
      .filter(({ kind }) => kind !== "session")
      .map(({ ref, kind }) => h("a", { href: url(`ref/${ref}`) }, `${TIERS[kind].name} ${ref}`)),
  ];
  return h("nav.crumbs", { "aria-label": "Above this" }, links);
}

/** A function that gives the link to the failures under a summary, or in the whole session, once they are counted. */
export function failureCounts(session, after) {
  const counted = Promise.resolve(after)
    .then(() => get("failures", { session, limit: 1 }))
    .catch(() => ({ counts: {} }));
  return (under) => {
    const holder = h("span.failures");
    counted.then(({ total, counts }) => {
      const number = under ? counts[under] : total;
      if (number) fill(holder, h("a", { href: url("failures", { session, under }) }, count(number, "failure")));
    });
    return holder;
  };
}

/** `session` is the one whose list it is in, which may have inherited it. */
export function previewRow(item, failed, session) {
  const { ref, kind, start_ts, end_ts, preview, tokens, event_tokens, events, is_error, retracted } = item;
  const isSummary = kind in TIERS;
  const badges = [badge(kind), is_error && badge("error"), retracted && badge("retracted")];
  const isInherited = session && session !== item.session;
  const row = h(
    "a.row",
    { href: url(`ref/${ref}`, { session: isInherited ? session : null }) },
    h("span.heading", h("span.ref", ref), badges, isInherited && badge("inherited"), span(start_ts, end_ts)),
    h(
      "span.size",
      isSummary
        ? dotted(count(events, "event"), `${count(event_tokens)} → ${count(tokens, "token")}`)
        : count(tokens, "token"),
    ),
    h("span.preview", preview || "(no text)"),
  );
  return [row, isSummary && failed?.(ref)];
}
