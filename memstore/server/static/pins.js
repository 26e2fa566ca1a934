// Pins, decisions and dead ends with their history, and the proposals that await an operator.

import { call, get, me, post, signInId, watching } from "./api.js";
import { ask, changing } from "./changes.js";
import { badge, card, dotted, empty, field, fill, go, h, named, paged, refLink, refLinks } from "./dom.js";
import { scopeName, select, sessionLinks, splitScope, submitOnCtrlEnter, url } from "./dom.js";
import { revealed } from "./text.js";
import { count, labelOf, stamp } from "./words.js";

const SHELVES = [
  ["Proposals", { type: "proposal" }],
  ["Pins and pinned decisions", { type: "pin" }],
  ["Noted decisions", { type: "note", kind: "decision" }],
  ["Dead ends", { type: "note", kind: "dead_end" }],
  ["Findings and open points", { type: "note", kind: ["finding", "hypothesis", "question", "next_step"] }],
];
const WATCHED = 20; // of each type
const CROWDED_SHOWN = 5;

// What was typed outlasts a redraw and a visit to another view. So does its scope.
let draft = {};

export async function pins({ session, group }) {
  const shown = session ? `session:${session}` : group ? `group:${group}` : "";
  const newest = (type) => get("history", { session, group, type, limit: WATCHED });
  const live = await watching(() => Promise.all(["proposal", "pin", "note"].map(newest)));
  const { sessions } = await get("sessions", { limit: 1000 });
  const shelves = await Promise.all(
    SHELVES.map(async ([title, filter]) => {
      const load = (page) =>
        get("history", { session, group, ...filter, ...page }).then(({ total, notes }) => ({ total, items: notes }));
      return card(title, (await paged(title, load, (note) => noteRow(note, session))) ?? empty("None."));
    }),
  );
  const onchange = ({ target }) => go(url("pins", target.value ? Object.fromEntries([splitScope(target.value)]) : {}));
  const filter = h("select.picker", { name: "shown", onchange }, scopeOptions(sessions, shown, { "": "All sessions" }));
  const content = [
    h("h1", "Pins and notes"),
    h("div.controls", field("Those that apply to", filter)),
    me.role === "operator" && h("section.card", pinForm(sessions, shown)),
    h("div.columns.even", h("div", shelves[1]), h("div", shelves[0], shelves.slice(2))),
  ];
  return { title: "Pins and notes", content, live };
}

/** The options of a menu: those in `first`, then each group and each session. `chosen` is always among them. */
function scopeOptions(sessions, chosen, first) {
  const option = (value, label) => h("option", { value, selected: value === chosen }, label);
  const scopes = new Set([
    chosen,
    ...sessions.flatMap(({ name, group }) => [`session:${name}`, group && `group:${group}`]),
  ]);
  const labels = new Map(sessions.map((one) => [`session:${one.name}`, labelOf(one)]));
  const ofKind = (kind, label, prefix) => {
    const found = [...scopes].filter((scope) => scope?.startsWith(`${kind}:`));
    return (
      found.length > 0 &&
      h(
        "optgroup",
        { label },
        found.map((one) => option(one, labels.get(one) ?? prefix + splitScope(one)[1])),
      )
    );
  };
  return [
    Object.entries(first).map(([value, label]) => option(value, label)),
    ofKind("group", "Groups", "The group "),
    ofKind("session", "Sessions", ""),
  ];
}

export const inForks = ({ active, forks }) =>
  forks.length > 0 &&
  h("p.hint", active ? "Also in force in: " : "It ended in its own session, but is in force in: ", sessionLinks(forks));

/** `session` is the one whose list it is in, which may have inherited it. */
function noteRow(note, session) {
  const { ref, ts, scope, type, kind, key, text, reason, author, refs, forks, tokens, replaces } = note;
  const isInherited = session && scope.startsWith("session:") && scope !== `session:${session}`;
  const ended = (session || !forks.length) && note.ended;
  return h(
    ended ? "article.note.ended" : `article.note.${type}`,
    h("div.heading", refLink(ref), badge(kind), isInherited && badge("inherited"), ended && badge(ended.how)),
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
    inForks(note),
    !ended && (note.active || type === "pin") && noteButtons({ ...note, fork: isInherited ? session : null }),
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

const ANSWERS = {
  pin: [["Unpin", unpin, "unpinned"]],
  proposal: [
    ["Accept", accept, "accepted"],
    ["Reject", ({ ref }) => post(`proposals/${ref}/reject`), "rejected"],
  ],
  note: [["Close", close, "closed"]],
};

/** The outcome takes the buttons' place, so nothing moves and a second click lands on no other row's button. */
export function noteButtons(note) {
  if (me.role !== "operator" || !(note.type in ANSWERS)) return null;
  const row = h("div.actions", { tabindex: -1 });
  const button = ([label, answer, outcome]) => {
    const onclick = changing(async () => {
      if (await answer(note)) fill(row, h("span", { role: "status" }, badge(outcome))).focus({ preventScroll: true });
    });
    const attributes = { type: "button", "aria-label": `${label} ${note.ref}`, onclick };
    return h(answer === accept ? "button.primary" : "button", attributes, label);
  };
  return fill(row, ANSWERS[note.type].map(button));
}

const quote = (text) => h("blockquote", revealed(text));

async function unpin({ ref, scope, text, forks, fork }) {
  const heirs = [fork, ...forks].filter(Boolean).map((name, at) => [at ? ", " : "", named(name)]);
  const content = [quote(text), heirs.length > 0 && h("p", "It ends in every branch that has it, so also in: ", heirs)];
  return (await ask([`Unpin ${ref}, `, scopeName(scope), "?"], content, "Unpin")) && call("DELETE", `pins/${ref}`);
}

async function accept({ ref, scope, session, kind, text, reason, key }) {
  const pin = {
    session: scope === "store" ? null : session,
    shared: scope.startsWith("group:"),
    kind,
    text,
    reason,
    key,
  };
  return (await isMeant(pin, scope, "Accept")) && post(`proposals/${ref}/accept`);
}

async function close({ ref, kind, text, fork }) {
  const outcome =
    kind === "hypothesis" ? select("outcome", ["", "confirmed", "refuted"]) : h("input", { name: "outcome" });
  const given = await ask(
    [`Close ${ref}`, fork && [" for the fork ", named(fork), " alone"], "?"],
    [quote(text), h("div.controls", field("Outcome, if any", outcome))],
    "Close",
  );
  return given && post(`notes/${ref}/resolve`, { ...given, fork });
}

/** A pin that reaches beyond one session, replaces another or crowds a budget is shown first. */
async function isMeant(pin, scope, answer) {
  const { sessions, tokens, replaces, crowded } = await post("pins/preview", pin);
  const isWide = !scope.startsWith("session:");
  if (!isWide && !replaces && !crowded.length) return true;
  const crowding = ({ session, budget, pin_tokens, fits }) =>
    h(
      fits ? "p.notice" : "p.problem",
      "In ",
      named(session),
      `, pins would take ${count(pin_tokens)} of a budget of ${count(budget, "token")}`,
      fits ? "." : ", so its contexts would be refused.",
    );
  const content = [
    quote(pin.text),
    isWide &&
      h("p", `It adds ${count(tokens, "token")} to each context of ${count(sessions, "session")}, and of new ones.`),
    replaces && [h("p", `It replaces the pin ${replaces.ref}:`), quote(replaces.text)],
    crowded.slice(0, CROWDED_SHOWN).map(crowding),
    crowded.length > CROWDED_SHOWN && h("p", `It crowds ${count(crowded.length - CROWDED_SHOWN, "more session")}.`),
  ];
  return ask(["Pin this ", scopeName(scope), "?"], content, answer);
}

function pinForm(sessions, shown) {
  const isKept = draft.user === signInId() && (draft.text || draft.shown === shown);
  if (!isKept) draft = { user: signInId(), shown, text: "", kind: "constraint", scope: shown };
  const typed = () => Object.fromEntries(new FormData(form));
  const onsubmit = changing(async () => {
    const { scope, kind, text } = typed();
    const [reach, name] = splitScope(scope);
    const pin = { ...(reach === "group" ? { group: name, shared: true } : { session: name }), kind, text };
    if (!(await isMeant(pin, scope, "Pin"))) return;
    await post("pins", pin);
    draft = {};
    go();
  });
  const oninput = () => Object.assign(draft, typed());
  const scopes = scopeOptions(sessions, draft.scope, { "": "Choose…", store: "Every session" });
  const form = h(
    "form.controls.flush",
    { onsubmit, oninput, autocomplete: "off" },
    field(
      "New pin",
      h(
        "textarea",
        { name: "text", rows: 2, required: true, placeholder: "Ctrl+Enter pins it.", onkeydown: submitOnCtrlEnter },
        draft.text,
      ),
    ),
    field("Scope", h("select.picker", { name: "scope", required: true }, scopes)),
    field("Kind", select("kind", ["constraint", "goal", "preference", "decision"], draft.kind)),
    h("button", "Pin"),
  );
  return form;
}
