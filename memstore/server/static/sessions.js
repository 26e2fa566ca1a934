// Choosing a session, from a list or a menu.

import { get, watching } from "./api.js";
import { dotted, empty, field, form, h, named, paged, url } from "./dom.js";
import { count, labelOf, span } from "./words.js";

/** Each session is a link to `view`. */
export async function sessionList(view, title, { containing }) {
  const row = ({ name, title, group, events, start_ts, end_ts, parent }) =>
    h(
      "a.row",
      { href: url(view, { session: name }) },
      h(
        "span.heading",
        h("strong.name", title ?? name),
        group && group !== name && h("span.badge", `group ${group}`),
        parent && h("span.badge", "fork of ", named(parent)),
      ),
      h("span.size", count(events, "event")),
      h("span.preview", dotted(title && h("span.name", name), start_ts ? span(start_ts, end_ts) : "No events yet")),
    );
  const load = (page) =>
    get("sessions", { containing, ...page }).then(({ total, sessions }) => ({ total, items: sessions }));
  const live = await watching(() => load({ limit: 1 }));
  const list = await paged("sessions", load, row);
  const none = containing ? "No session matches." : "There are no sessions yet. Log an event, or run memstore import.";
  const filter = h("input", { type: "search", name: "containing", value: containing });
  const content = [
    h("h1", title),
    form(view, {}, field("Title, name or group", filter), h("button", "Filter")),
    h("section.card", list ?? empty(none)),
  ];
  return { title, content, live };
}

/** A choice of one session or all. It raises if there is no such session. */
export async function sessionPicker(session) {
  const [{ sessions }] = await Promise.all([
    get("sessions", { limit: 1000 }),
    session && get("timeline", { session, limit: 1 }),
  ]);
  const labels = new Map([
    ...(session ? [[session, session]] : []),
    ...sessions.map((one) => [one.name, labelOf(one)]),
  ]);
  return h(
    "select.picker",
    { name: "session" },
    h("option", { value: "" }, "All sessions"),
    [...labels].map(([value, label]) => h("option", { value, selected: value === session }, label)),
  );
}
