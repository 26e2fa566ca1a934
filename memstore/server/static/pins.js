// Pins, decisions and dead ends with their history, and the proposals that await an operator.

import { call, get, me, post } from "./api.js";
import { badge, card, dotted, empty, field, go, h, paged, problem, refLink, select, sessionLink, url } from "./dom.js";
import { scopeName } from "./record.js";
import { stamp } from "./words.js";

const SHELVES = [
  ["Proposals", { type: "proposal" }],
  ["Pins and pinned decisions", { type: "pin" }],
  ["Noted decisions", { type: "note", kind: "decision" }],
  ["Dead ends", { type: "note", kind: "dead_end" }],
  ["Findings and open points", { type: "note", kind: ["finding", "hypothesis", "question", "next_step"] }],
];

export async function pins({ session }) {
  const shelves = await Promise.all(
    SHELVES.map(async ([title, filter]) => {
      const list = await paged((page) => get("history", { session, ...filter, ...page }), "notes", noteRow);
      return card(title, list ?? empty("None."), filter.type === "pin" && me.role === "operator" && pinForm(session));
    }),
  );
  const content = [
    h("h1", "Pins and notes"),
    h(
      "p.facts",
      session
        ? dotted(["Those that apply to ", sessionLink(session)], h("a", { href: url("pins") }, "Show all sessions"))
        : "Of all sessions",
    ),
    h("div.columns.even", h("div", shelves.slice(0, 2)), h("div", shelves.slice(2))),
  ];
  return { title: "Pins and notes", content };
}

function noteRow({ ref, ts, scope, type, kind, key, text, reason, author, refs, ended }) {
  return h(
    ended ? "article.note.ended" : "article.note",
    h(
      "div.heading",
      refLink(ref),
      badge(kind),
      ended && badge(ended.how),
      !ended && me.role === "operator" && actions(type, ref),
    ),
    h("p.text", text),
    reason && h("p.text", h("span.hint", "Because: "), reason),
    type === "proposal" && key && !ended && h("p.text", `Accepting it replaces any pin with the key ${key}.`),
    h(
      "p.hint",
      dotted(
        stamp(ts),
        `by ${author}`,
        scopeName(scope),
        key && `key ${key}`,
        refs.length > 0 && ["evidence", refs.map((one) => [" ", refLink(one)])],
      ),
    ),
    ended &&
      h(
        "p.hint",
        dotted(
          [ended.how, ended.ref && [" by ", refLink(ended.ref)]],
          stamp(ended.ts),
          `by ${ended.author}`,
          ended.outcome,
          ended.reason,
        ),
      ),
  );
}

function actions(type, ref) {
  const button = (style, label, act) =>
    h(style, { type: "button", "aria-label": `${label} ${ref}`, onclick: acting(act) }, label);
  return h(
    "span.actions",
    type === "pin" && button("button", "Unpin", () => confirm(`Unpin ${ref}?`) && call("DELETE", `pins/${ref}`)),
    type === "proposal" && [
      button("button.primary", "Accept", () => post(`proposals/${ref}/accept`)),
      button("button", "Reject", () => post(`proposals/${ref}/reject`)),
    ],
  );
}

function pinForm(session) {
  const pin = (event) => post("pins", { session, ...Object.fromEntries(new FormData(event.target)) });
  return h(
    "form.controls.footer",
    { onsubmit: acting(pin) },
    field(
      session ? "New pin for this session" : "New pin for every session",
      h("input", { name: "text", required: true }),
    ),
    field("Kind", select("kind", ["constraint", "goal", "preference", "decision"])),
    h("button", "Pin"),
  );
}

/** A handler that makes a change and shows the result, or says in place why it failed. */
const acting = (act) => async (event) => {
  event.preventDefault();
  try {
    if (await act(event)) go();
  } catch (error) {
    event.target.closest("article, form").after(problem(error));
  }
};
