// One record, at its own URL.

import { get, me } from "./api.js";
import {
  badge,
  card,
  dotted,
  empty,
  go,
  h,
  paged,
  refLink,
  refLinks,
  scopeName,
  sessionLink,
  sessionLinks,
  stats,
  url,
} from "./dom.js";
import { inForks, noteButtons } from "./pins.js";
import { removalButtons } from "./removing.js";
import { prose, verbatim } from "./text.js";
import { crumbs, failureCounts, previewRow } from "./timeline.js";
import { TIERS, count, span, stamp } from "./words.js";

const SUMMARY_STAYS = "A summary is built again from its events. To take something out of it, retract or forget those.";

export async function record({ find, session }, ref) {
  const path = `records/${encodeURIComponent(ref)}`;
  const [found, { items: steps }, links] = await Promise.all([get(path), get(`${path}/path`), get(`${path}/links`)]);
  const whole = { ...steps.at(-1), ...found, ...links, viewed: session };
  if (found.tier === "group") {
    const group = found.session.split(/:(.*)/s)[1]; // it has no session, and names its group there
    const above = h("nav.crumbs", h("a.name", { href: url("report", { group }) }, `The group ${group}`));
    return { title: ref, content: [above, await summary({ ...whole, session: null }, path)] };
  }
  const body = found.tier ? await summary(whole, path) : found.role ? event(whole, find) : note(whole, find);
  return { title: ref, session: session ?? found.session, content: [crumbs(found.session, steps.slice(0, -1)), body] };
}

export async function failures({ session, under }) {
  const row = (item) => previewRow(item, null, session);
  const list = await paged("failures", (page) => get("failures", { session, under, ...page }), row);
  const content = [
    crumbs(session),
    h("h1", "Failures", under && [" under ", refLink(under)]),
    h("section.card", list ?? empty("None.")),
  ];
  return { title: "Failures", content };
}

const sourceOf = ({ session }) => h("p.hint.source", sessionLink(session));

async function summary(found, path) {
  const { ref, session, tier, start_ts, end_ts, text, summarizer, claims, replaced_by } = found;
  const { tokens, source_tokens, event_tokens, events } = found;
  const failed = session && failureCounts(session);
  const load = (page) => get(`${path}/sources`, page);
  const sources = await paged("sources", load, (item) => [!session && sourceOf(item), previewRow(item, failed)]);
  const claim = ({ kind, text, refs }) => h("li", badge(kind), " ", text, refLinks(refs));
  return [
    h("h1", `${TIERS[tier].name} ${ref}`),
    h("p.facts", dotted(span(start_ts, end_ts), `summarised by ${summarizer}`), failed?.(ref)),
    replaced_by &&
      h("p.notice", { role: "status" }, "This is an old version, with its old totals. See ", refLink(replaced_by), "."),
    me.role === "operator" && h("p.hint", SUMMARY_STAYS),
    stats([
      ["Events", count(events)],
      session && ["Tokens in the events", count(event_tokens)],
      tier !== "chunk" && [`Tokens in the ${TIERS[tier].parts.toLowerCase()}' summaries`, count(source_tokens)],
      ["Tokens in this summary", count(tokens)],
    ]),
    h(
      "div.columns",
      card(TIERS[tier].parts, sources ?? empty("Its sources have been forgotten.")),
      card(
        "Summary",
        prose(text),
        claims.length > 0 &&
          h(
            "details",
            h("summary", `${count(claims.length, "claim")} and their evidence`),
            h("ul.claims", claims.map(claim)),
          ),
      ),
    ),
  ];
}

function event(found, find) {
  const { ref, session, ts, role, text, tokens, is_error, retracted, message, meta, forks, retracted_in } = found;
  const step = (label, ref) => ref && h("a", { href: url(`ref/${ref}`) }, `${label} ${ref}`);
  const steps = [
    step("Previous", found.previous),
    step("Next", found.next),
    found.calls.map((call) => step("Its call", call)),
    found.results.map((result) => step("Its result", result)),
  ];
  const inspect = h(
    "a",
    { href: url("context", { session: found.viewed ?? session, moment: ref }) },
    "Inspect the context just after it",
  );
  return [
    h("h1", `Event ${ref} `, badge(role), " ", is_error && badge("error")),
    h("p.facts", dotted(stamp(ts), count(tokens, "token"), inspect)),
    retracted && h("p.notice", { role: "status" }, "Retracted: it is out of later contexts, summaries and search."),
    retracted && forks.length > 0 && h("p.notice", "These forks still have it: ", sessionLinks(forks)),
    !retracted && retracted_in.length > 0 && h("p.notice", "Retracted in these forks: ", sessionLinks(retracted_in)),
    h("nav.chips.steps", { "aria-label": "Around this" }, steps),
    removal(found, { canRetract: !retracted || forks.length > 0, session: found.viewed }),
    card("Text", text ? verbatim(text, { find }) : empty("The message has no text.")),
    card("The message as logged", verbatim(JSON.stringify(message, null, 2))),
    meta && card("Meta", verbatim(JSON.stringify(meta, null, 2))),
  ];
}

function note(found, find) {
  const { ref, ts, scope, type, kind, key, text, reason, author, refs, active, forks } = found;
  return [
    h(
      "h1",
      `${type[0].toUpperCase()}${type.slice(1)} ${ref} `,
      kind !== type && badge(kind),
      " ",
      !active && !forks.length && badge("ended"),
    ),
    h("p.facts", dotted(stamp(ts), `by ${author}`, scopeName(scope), key && `key ${key}`)),
    inForks(found),
    (active || (type === "pin" && forks.length > 0)) && noteButtons(found),
    type !== "forgetting" && removal(found, { canRetract: false }),
    text && card("Text", verbatim(text, { find })),
    reason && card("Reason", verbatim(reason, { find })),
    refs.length > 0 && card("Evidence", h("p", dotted(...refs.map(refLink)))),
  ];
}

function removal({ ref, session }, options) {
  const done = (how) => go(how === "forgotten" ? url("timeline", { session }) : location.hash);
  return me.role === "operator" && removalButtons(() => [ref], done, options);
}
