// Searching one session or all.

import { post } from "./api.js";
import { dotted, empty, field, form, h, later, sessionLink, url } from "./dom.js";
import { stamp } from "./words.js";

export async function search({ session, query = "" }) {
  const everywhere = h("a", { href: url("search", { query }) }, "Search all sessions");
  const input = h("input", { type: "search", name: "query", value: query, required: true, "data-focus": true });
  const content = [
    h("h1", "Search"),
    h("p.facts", session ? dotted(["In ", sessionLink(session)], everywhere) : "In all sessions"),
    form("search", { session }, field("Words, an identifier or a pasted error", input), h("button.primary", "Search")),
    query &&
      h("section.card", later(post("search", { query, session, limit: 50 }).then(({ hits }) => results(hits, query)))),
  ];
  return { title: "Search", content };
}

function results(hits, query) {
  const row = ({ ref, session, ts, snippet }) =>
    h(
      "li",
      h(
        "a.row",
        { href: url(`ref/${ref}`) },
        h("span.heading", h("span.ref", ref), h("span.name", session ?? "every session")),
        h("span.size", stamp(ts)),
        h("span.preview.whole", marked(snippet, query)),
      ),
    );
  return hits.length ? h("ol.rows", hits.map(row)) : empty("Nothing matches.");
}

function marked(text, query) {
  const words = query.match(/[\p{L}\p{N}_]{3,}|\p{Script=Han}+/gu);
  if (!words) return text;
  return text
    .split(new RegExp(`(${words.join("|")})`, "iu"))
    .map((part, index) => (index % 2 ? h("mark", part) : part));
}
