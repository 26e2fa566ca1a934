// One fold: the context before it, the one after it, and what left.

import { get, post } from "./api.js";
import { card, empty, h, later, listed, openable, stats } from "./dom.js";
import { callLink, describe, origin, sent } from "./inspector.js";
import { verbatim } from "./text.js";
import { crumbs, previewRow } from "./timeline.js";
import { count, stamp } from "./words.js";

export async function fold({ session, position }) {
  const change = await get("fold", { session, position });
  const { ts, method, before, after, events_left, events_cut, lines_left } = change;
  const side = async (title, call) => {
    const found = await post("inspect", { session: call.session, as_of: call.position, serving: call.serving });
    const heading = [`${title}: ${count(call.tokens, "token")} · `, callLink("Inspect", call)];
    return card(heading, h("p.facts", describe(call.choice)), origin(found), sent(found.context, found.tools));
  };
  const events = (title, items) =>
    items.length > 0 && openable(title, `${title}: ${count(items.length)}`, later(listed(title, items, previewRow)));
  const lines = `Lines that left the memory, or changed: ${count(lines_left.length)}`;
  const left = [
    events("Events that are no longer messages", events_left),
    events("Events that are now cut", events_cut),
    lines_left.length > 0 && openable("lines", lines, verbatim(lines_left.join("\n"), { links: true })),
  ].filter(Boolean);
  const content = [
    crumbs(session),
    h("h1", `Fold at position ${position}`),
    h("p.facts", stamp(ts)),
    stats([
      ["Tokens without it", count(change.tokens_before)],
      ["Tokens with it", count(change.tokens_after)],
    ]),
    after
      ? [
          before && card("What left", left.length ? left : empty("Nothing.")),
          h(
            "div.columns.even",
            before ? later(side("Before", before)) : card("Before", empty("No earlier context is on record.")),
            later(side("After", after)),
          ),
        ]
      : h(
          "p.notice",
          method === "extractive"
            ? "No context that began with this fold is on record as sent."
            : `This fold began a provider's window (${method}), which only its own requests hold.`,
        ),
  ];
  return { title: `Fold in ${session}`, content };
}
