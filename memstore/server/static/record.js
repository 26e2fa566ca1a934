// One record, at its own URL.

import { get } from "./api.js";
import { badge, card, dotted, empty, h, linked, paged, prose, refLink, stats, url, verbatim } from "./dom.js";
import { crumbs, previewRow } from "./timeline.js";
import { TIERS, count, span, stamp } from "./words.js";

export async function record(_, ref) {
  const path = `records/${encodeURIComponent(ref)}`;
  const [found, { items: steps }] = await Promise.all([get(path), get(`${path}/path`)]);
  const body = found.tier
    ? await summary({ ...found, ...steps.at(-1) }, path)
    : found.role
      ? event(found)
      : note(found);
  return { title: ref, session: found.session, content: [crumbs(found.session, steps.slice(0, -1)), body] };
}

async function summary(
  { ref, tier, start_ts, end_ts, text, tokens, source_tokens, event_tokens, events, summarizer, claims },
  path,
) {
  const sources = await paged((page) => get(`${path}/sources`, page), "items", previewRow);
  const claim = ({ kind, text, refs }) => h("li", badge(kind), " ", text, " ", linked(refs.join(" ")));
  return [
    h("h1", `${TIERS[tier].name} ${ref}`),
    h("p.facts", dotted(span(start_ts, end_ts), `summarised by ${summarizer}`)),
    stats([
      ["Events", count(events)],
      ["Tokens in the events", count(event_tokens)],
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

function event({ ref, session, ts, role, text, tokens, is_error, message, meta }) {
  const inspect = h("a", { href: url("context", { session, moment: ref }) }, "Inspect the context just after it");
  return [
    h("h1", `Event ${ref} `, badge(role), " ", is_error && badge("error")),
    h("p.facts", dotted(stamp(ts), count(tokens, "token"), inspect)),
    card("Text", text ? verbatim(text) : empty("The message has no text.")),
    card("The message as logged", verbatim(JSON.stringify(message, null, 2))),
    meta && card("Meta", verbatim(JSON.stringify(meta, null, 2))),
  ];
}

function note({ ref, ts, scope, type, kind, key, text, reason, author, refs, active }) {
  return [
    h(
      "h1",
      `${type[0].toUpperCase()}${type.slice(1)} ${ref} `,
      kind !== type && badge(kind),
      " ",
      !active && badge("ended"),
    ),
    h("p.facts", dotted(stamp(ts), `by ${author}`, scopeName(scope), key && `key ${key}`)),
    text && card("Text", verbatim(text)),
    reason && card("Reason", verbatim(reason)),
    refs.length > 0 && card("Evidence", h("p", dotted(...refs.map(refLink)))),
  ];
}

export const scopeName = (scope) => (scope === "store" ? "for every session" : `for the ${scope.replace(":", " ")}`);
