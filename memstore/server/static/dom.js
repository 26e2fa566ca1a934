// Building elements. Strings only ever become text nodes, and the policy forbids parsing any as HTML.

import { get, withoutEmpty } from "./api.js";
import { place } from "./place.js";
import { count, isGenerated, labelOf } from "./words.js";

const PAGE = 100;
const NAMES_A_CALL = 20;

/** `h("p.note", { title }, ...children)`. The attributes are optional. */
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);
export const svg = (name, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), name, rest);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if ((value ?? false) !== false) element.setAttribute(key, value === true ? "" : value);
  }
  for (const one of classes) element.classList.add(one);
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => (child ?? false) !== false));
  return element;
}

export function url(view, fields = {}) {
  const query = String(new URLSearchParams(withoutEmpty(fields)));
  return `#/${view}${query && `?${query}`}`;
}

/** Show a view, or load it again if it is showing. */
export function go(address = location.hash) {
  if (address === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = address;
}

export const refLink = (ref) => h("a.ref", { href: url(`ref/${ref}`) }, ref);
/** Refs, or ranges such as e12-e40. */
export const refLinks = (refs) =>
  refs.map((ref) => [" ", ref.split("-").map((end, at) => [at ? "-" : "", refLink(end)])]);
export const sessionLink = (session) => h("a.name", { href: url("timeline", { session }) }, named(session));
export const sessionLinks = (sessions) => sessions.map((session, at) => [at ? ", " : "", sessionLink(session)]);
export const badge = (kind) => h("span.badge", { "data-kind": kind }, kind.replaceAll("_", " "));
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const empty = (...text) => h("p.empty", text);
export const card = (title, ...children) => h("section.card", h("h2", title), children);
export const field = (label, control) => h("label", h("span", label), control);
export const dotted = (...parts) => parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));

const untitled = [];

/** A session's name. A generated one gives way to its title, once that has arrived. */
export function named(name) {
  if (name === null) return h("span.name", "every session");
  const element = h("span.name", { title: name }, name);
  if (isGenerated(name) && untitled.push(element) === 1) waitFor(Promise.resolve().then(fetchTitles));
  return element;
}

async function fetchTitles() {
  const elements = Map.groupBy(untitled.splice(0), (element) => element.title);
  const names = [...elements.keys()];
  while (names.length) {
    const { sessions } = await get("sessions", { name: names.splice(0, NAMES_A_CALL) }).catch(() => ({ sessions: [] }));
    for (const session of sessions) for (const element of elements.get(session.name)) fill(element, labelOf(session));
  }
}

/** A scope's kind and its name. */
export const splitScope = (scope) => scope.split(/:(.*)/s, 2);

export function scopeName(scope) {
  const [kind, name] = splitScope(scope);
  return scope === "store" ? "for every session" : [`for the ${kind} `, kind === "session" ? named(name) : name];
}

export const select = (name, values, chosen) =>
  h(
    "select",
    { name },
    values.map((value) => h("option", { value, selected: value === chosen }, value || "none")),
  );

export const stats = (pairs) =>
  h(
    "dl.stats",
    pairs.filter(Boolean).map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );

export const table = (columns, rows) =>
  h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h(
        "tbody",
        rows.map((cells) =>
          h(
            "tr",
            cells.map((cell) => (cell?.tagName === "TD" ? cell : h("td", cell))),
          ),
        ),
      ),
    ),
  );

/** A part that opens. Back and a live update leave it as it was. */
export function openable(name, title, content, isOpen = false) {
  const { open } = place();
  const ontoggle = (event) => (open[name] = event.target.open);
  return h("details", { open: open[name] ?? isOpen, ontoggle }, h("summary", title), content);
}

/** A form whose fields go into the address, so that every result has a URL. */
export function form(view, fixed, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(url(view, { ...fixed, ...Object.fromEntries(new FormData(event.target)) }));
  };
  return h("form.controls", { onsubmit, autocomplete: "off" }, children);
}

export function submitOnCtrlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
}

const loading = new Set();
export const allLoaded = () => Promise.all(loading);

function waitFor(promise) {
  loading.add(promise);
  promise.then(() => loading.delete(promise));
}

/** A section that fills when its data arrives, so that a slow one holds up no other. */
export function later(promise, meanwhile = h("p.empty", "Loading…")) {
  const holder = h("div.later", { "aria-busy": "true" }, meanwhile);
  waitFor(promise.catch(problem).then((content) => fill(holder, content).removeAttribute("aria-busy")));
  return holder;
}

/** A long list of items that are all at hand, shown a page at a time. */
export const listed = (name, items, render) =>
  paged(
    name,
    async ({ offset, limit }) => ({ total: items.length, items: items.slice(offset, offset + limit) }),
    render,
  );

/**
 * `render(item)` for each item of a list that `load({ offset, limit }, lastItem)` gives a page at a time, as
 * `{ total, items }`. Back shows as many rows again of the list with this `name`.
 */
export async function paged(name, load, render, first) {
  const list = h("ol.rows");
  const more = h("button.more", { type: "button", onclick: next });
  const shown = place().rows;
  let last;
  const fetchPage = () => load({ offset: list.children.length, limit: PAGE }, last);
  function add({ total, items }) {
    const rows = items.map((item) => h("li", render(item)));
    list.append(...rows);
    last = items.at(-1);
    more.textContent = `Show more (${count(total - list.children.length)} left)`;
    more.hidden = !rows.length || list.children.length >= total;
    return rows;
  }
  async function next() {
    more.disabled = true;
    await fetchPage().then(
      (page) => add(page)[0]?.querySelector("a")?.focus(),
      (error) => more.before(problem(error)),
    );
    shown[name] = list.children.length;
    more.disabled = false;
  }
  add(first ?? (await fetchPage()));
  while (!more.hidden && list.children.length < shown[name]) add(await fetchPage());
  return list.children.length ? [list, more] : null;
}
