// Pins, decisions and dead ends with their history, and the proposals that await an operator.

import { call, get, me, post } from "./api.js";
import { badge, card, dotted, empty, field, go, h, paged, problem, refLink, refLinks, select, url } from "./dom.js";
import { sessionPicker } from "./sessions.js";
import { revealed } from "./text.js";
import { count, scopeName, stamp } from "./words.js";

const SHELVES = [
  ["Proposals", { type: "proposal" }],
  ["Pins and pinned decisions", { type: "pin" }],
  ["Noted decisions", { type: "note", kind: "decision" }],
  ["Dead ends", { type: "note", kind: "dead_end" }],
  ["Findings and open points", { type: "note", kind: ["finding", "hypothesis", "question", "next_step"] }],
];

// What was typed outlasts the redraw after each answer to a proposal, and a visit to another view.
const draft = { text: "", kind: "constraint" };

export async function pins({ session }) {
  const onchange = (event) => go(url("pins", { session: event.target.value }));
  const picker = await sessionPicker(session, { onchange });
  const shelves = await Promise.all(
    SHELVES.map(async ([title, filter]) => {
      const load = (page) =>
        get("history", { session, ...filter, ...page }).then(({ total, notes }) => ({ total, items: notes }));
      return card(title, (await paged(title, load, noteRow)) ?? empty("None."));
    }),
  );
  const content = [
    h("h1", "Pins and notes"),
    h("div.controls", field("Those that apply to", picker)),
    me.role === "operator" && h("section.card", pinForm(session)),
    h("div.columns.even", h("div", shelves[1]), h("div", shelves[0], shelves.slice(2))),
  ];
  return { title: "Pins and notes", content };
}

function noteRow(note) {
  const { ref, ts, scope, type, kind, key, text, reason, author, refs, ended, tokens, replaces } = note;
  return h(
    ended ? "article.note.ended" : `article.note.${type}`,
    h("div.heading", refLink(ref), badge(kind), ended && badge(ended.how)),
    h("p.text", revealed(text)),
    reason && h("p.text", h("span.hint", "Because: "), revealed(reason)),
    replaces && h("p.text", "Accepting it replaces the pin ", refLink(replaces), "."),
    h(
      "p.hint",
      dotted(
        stamp(ts),
        `by ${author}`,
        scopeName(scope),
        key && `key ${key}`,
        tokens && `${count(tokens, "token")} in each context`,
        refs.length > 0 && ["evidence", refLinks(refs)],
      ),
    ),
    !ended && type !== "note" && me.role === "operator" && actions(note),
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

function actions({ type, ref, scope, text }) {
  const unpin = () =>
    confirm(`Unpin ${ref}, ${scopeName(scope)}?\n\n${revealed(text)}`) && call("DELETE", `pins/${ref}`);
  const button = (style, label, act) =>
    h(style, { type: "button", "aria-label": `${label} ${ref}`, onclick: acting(act) }, label);
  return h(
    "div.actions",
    type === "pin" && button("button", "Unpin", unpin),
    type === "proposal" && [
      button("button.primary", "Accept", () => post(`proposals/${ref}/accept`)),
      button("button", "Reject", () => post(`proposals/${ref}/reject`)),
    ],
  );
}

function pinForm(session) {
  const pin = async () => {
    await post("pins", { session, ...draft });
    draft.text = "";
    return true;
  };
  const oninput = ({ target }) => (draft[target.name] = target.value);
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  };
  return h(
    "form.controls.flush",
    { onsubmit: acting(pin), oninput },
    field(
      `New pin for ${session ? "this" : "every"} session. Ctrl+Enter pins it.`,
      h("textarea", { name: "text", rows: 2, required: true, onkeydown }, draft.text),
    ),
    field("Kind", select("kind", ["constraint", "goal", "preference", "decision"], draft.kind)),
    h("button", "Pin"),
  );
}

let isActing = false;

/** A handler that makes a change and shows the result, or says in place why it failed. */
const acting = (act) => async (event) => {
  event.preventDefault();
  // By a double click's second press, the list may have put another row's button under the pointer.
  if (isActing || event.detail > 1) return;
  isActing = true;
  try {
    if (await act()) go();
  } catch (error) {
    event.target.closest("article, form").after(problem(error));
  } finally {
    isActing = false;
  }
};
