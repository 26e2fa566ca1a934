// What the model gets at a budget and a moment, how the budget is split, and what is lost.

import { get, me, post } from "./api.js";
import { badge, card, dotted, empty, field, form, h, later, listed, named, paged, refLink } from "./dom.js";
import { openable, refLinks, select, sessionLink, table, url } from "./dom.js";
import { sessionList } from "./sessions.js";
import { readable, verbatim } from "./text.js";
import { count, stamp } from "./words.js";

const PREVIEW_CHARS = 1000;
const FORMATS = ["openai", "responses", "anthropic", "gemini", "text"];
const STATUSES = { verbatim: "Verbatim", by_ref: "By ref", absent: "Absent" };
const ORIGINS = {
  served: "Served",
  unanswered: "Sent, and not answered",
  changed: "Not as it was served",
  shadow: "Not sent",
  printed: "Only printed",
  worked_out: "Not on record",
};

export const callAddress = ({ session, position, serving }) => url("context", { session, moment: position, serving });
export const callLink = (label, call) => call && h("a", { href: callAddress(call) }, label);

/** As in the control of a trial, whose sessions are not folded. */
export const isUnlimited = (budget) => budget >= 20_000_000;

export const describe = ({ budget, format, max_message_tokens: cap, recall }) =>
  dotted(
    isUnlimited(budget) ? "no budget" : `budget ${count(budget)}`,
    format,
    cap && `${count(cap, "token")} a message`,
    recall && `recall ${recall}`,
  ).join("");

export async function inspector({ session, moment = "", query, containing, ...given }) {
  if (!session) return sessionList("context", "Choose a session to inspect", { containing });
  await get("timeline", { session, limit: 1 });
  const time = moment.trim().replace(/^now$/i, "now");
  const number = (name) => given[name] && Number(given[name]);
  const { format, recall } = given;
  const asked = { budget: number("budget"), format, max_message_tokens: number("max_message_tokens"), recall };
  const as_of = /^\d+$/.test(time) ? Number(time) : time;
  const found = post("inspect", { session, ...asked, as_of, serving: number("serving"), query });
  // Without a budget, the server says which settings the agent used.
  const used = asked.budget ? null : await found.catch(() => null);
  const choice = used?.choice ?? asked;
  moment ||= used?.call?.position ?? "";
  const tokens = (name, placeholder) =>
    h("input.short", { type: "number", name, min: 1, value: choice[name], placeholder });
  const content = [
    h("h1", "Context of ", sessionLink(session)),
    form(
      "context",
      { session },
      field("Budget", tokens("budget", "the agent's")),
      field(
        "Moment",
        h("input", { name: "moment", value: moment, placeholder: `now, a ref, or 2026-03-01 09:30 (${me.timezone})` }),
      ),
      field("Query", h("input", { name: "query", value: query, placeholder: "recall evidence for a question" })),
      field("Format", select("format", FORMATS, choice.format)),
      field("Recall", select("recall", ["", "session", "group"], choice.recall)),
      field("Cap on a message", tokens("max_message_tokens", "automatic")),
      h("button.primary", { name: "inspect" }, "Inspect"),
    ),
    later(found.then((inspection) => report(inspection, session))),
  ];
  return { title: `Context of ${session}`, content };
}

export const origin = ({ origin: { kind, why }, call }) =>
  h(
    "p.origin",
    h("span.badge", { "data-kind": kind }, ORIGINS[kind]),
    " ",
    h("span.hint", dotted(call && stamp(call.ts), why)),
  );

function report(inspection, session) {
  const { context, audit, previous, next, sent_instead } = inspection;
  const { budget } = context.receipt;
  const size = isUnlimited(budget)
    ? `${count(context.tokens, "token")}, with no budget`
    : `${count(context.tokens)} of ${count(budget, "token")}`;
  const isSent = ["served", "unanswered"].includes(inspection.origin.kind);
  const step = (label, call) => callLink(call && `${label}: ${count(call.tokens, "token")}`, call);
  return [
    h("nav.chips.steps", { "aria-label": "Other calls" }, step("Previous call", previous), step("Next call", next)),
    card(size, origin(inspection), split(context)),
    h(
      "div.columns",
      h(
        "div",
        sent_instead && card("What was sent instead", instead(sent_instead, inspection.tools)),
        card(isSent ? "What was sent" : "The context", sent(context, inspection.tools)),
      ),
      h(
        "div",
        context.receipt.recalled.length > 0 && card("Recalled evidence", later(evidence(context.receipt.recalled))),
        card("Loss report", losses(audit.items)),
        card("Receipt", receipt(context, session)),
      ),
    ),
  ];
}

const instead = (request, tools) =>
  openable(
    "instead",
    `The client's ${count(request.messages.length, "message")}`,
    sent({ ...request, text: null }, tools),
  );

function split({ tokens, receipt }) {
  const parts = [
    ["system", "System and pins", receipt.system_tokens],
    ["memory", "Memory", receipt.memory_tokens],
    ["recent", "Recent events", receipt.recent_tokens],
    ["recalled", "Recalled", receipt.recalled_tokens],
    !isUnlimited(receipt.budget) && ["free", "Free", Math.max(0, receipt.budget - tokens)],
  ].filter(Boolean);
  return [
    h(
      "div.split",
      parts.map(([name, , size]) => size > 0 && h(`span.${name}`, { style: { flexGrow: size } })),
    ),
    h(
      "ul.legend",
      parts.map(([name, label, size]) => h(`li.${name}`, `${label} `, h("strong", count(size)))),
    ),
  ];
}

export function sent({ messages, system, text }, tools) {
  const definitions = () => verbatim(JSON.stringify(tools, null, 2));
  const offered = tools.length > 0 && h("details.tools", h("summary", count(tools.length, "tool")), definitions());
  if (text !== null) return [offered, text ? verbatim(text, { links: true }) : empty("The context is empty.")];
  const all = system ? [{ role: "system", content: system }, ...messages] : messages;
  if (!all.length) return empty("The context is empty.");
  const exact = JSON.stringify(system ? { system, messages } : messages, null, 2);
  const row = (message) =>
    h("div.message", badge(message.role ?? message.type ?? "user"), verbatim(textOf(message), { links: true }));
  return [h("details.exact", h("summary", "The exact JSON"), verbatim(exact)), offered, all.map(row)];
}

/** A message of any provider, or a part of one, without the JSON around its text. */
function textOf(part) {
  if (typeof part === "string") return part;
  if (Array.isArray(part)) return part.map(textOf).join("\n");
  const call = part.function ?? part.functionCall ?? part;
  const given = call.arguments ?? call.input ?? call.args;
  if (call.name && given) return `${call.name} ${typeof given === "string" ? given : JSON.stringify(given)}`;
  const fields = [part.text, part.content, part.output, part.tool_calls, part.parts, part.functionResponse?.response];
  const inner = fields.filter((one) => (one ?? null) !== null);
  return inner.length ? textOf(inner) : JSON.stringify(part);
}

function evidence(refs) {
  const load = async ({ offset, limit }) => ({
    total: refs.length,
    items: await Promise.all(refs.slice(offset, offset + limit).map((ref) => get(`records/${ref}`))),
  });
  const row = ({ ref, session, ts, text }) =>
    h(
      "a.row.evidence",
      { href: url(`ref/${ref}`) },
      h("span.heading", h("span.ref", ref), named(session)),
      h("span.size", stamp(ts)),
      h("span.preview", readable(text.slice(0, PREVIEW_CHARS))),
    );
  return paged("evidence", load, row);
}

function losses(items) {
  if (!items.length) return empty("The session has no task, pin, note, file or error to lose.");
  const kinds = Map.groupBy(items, (item) => item.kind);
  const counts = [...kinds].map(([kind, ofKind]) => [
    kind.replaceAll("_", " "),
    ...Object.keys(STATUSES).map((status) =>
      h("td.number", count(ofKind.filter((item) => item.status === status).length)),
    ),
  ]);
  const list = (status) => {
    const found = items.filter((item) => item.status === status);
    const row = ({ kind, ref, text }) => [refLink(ref), " ", badge(kind), " ", text];
    const rows = () => h("div.claims", later(listed(status, found, row)));
    return (
      found.length > 0 && openable(status, `${STATUSES[status]}: ${count(found.length)}`, rows(), status === "absent")
    );
  };
  return [
    h("div.counts", table(["Kind", ...Object.values(STATUSES)], counts)),
    h("p.hint", "By ref: the context has a ref that leads to it."),
    ["absent", "by_ref", "verbatim"].map(list),
  ];
}

function receipt({ position, receipt }, session) {
  const rows = {
    Pins: receipt.pins,
    Notes: receipt.notes,
    "Summaries in the history": receipt.history,
    "Events shown whole": receipt.shown,
    "Events shown in part": receipt.extracted,
    "Replaced system messages": receipt.superseded,
    "Earlier events are under": receipt.covered.map((cover) => cover.ref),
    Retracted: receipt.retracted,
  };
  return [
    h(
      "p.hint",
      dotted(
        `At position ${position}`,
        receipt.fold && h("a", { href: url("fold", { session, position: receipt.fold }) }, `folded at ${receipt.fold}`),
        receipt.notes_left_out > 0 && `${count(receipt.notes_left_out, "note")} left out`,
      ),
    ),
    h(
      "dl.receipt",
      Object.entries(rows).map(([label, refs]) => refs.length > 0 && [h("dt", label), h("dd", refLinks(refs))]),
    ),
  ];
}
