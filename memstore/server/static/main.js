// The tabs, showing the view that the address names, and keeping it up to date.

import { drawAccount, signIn, takeToken } from "./account.js";
import { get, hasToken, me } from "./api.js";
import { isMidChange } from "./changes.js";
import { allLoaded, fill, h, problem, url } from "./dom.js";
import { fold } from "./fold.js";
import { inspector } from "./inspector.js";
import { pins } from "./pins.js";
import { leaveOthersPlace, place } from "./place.js";
import { failures, record } from "./record.js";
import { report } from "./report.js";
import { search } from "./search.js";
import { sql } from "./sql.js";
import { timeline } from "./timeline.js";

const TABS = {
  report: "Report",
  timeline: "Timeline",
  context: "Context",
  pins: "Pins and notes",
  search: "Search",
  sql: "SQL",
};
const VIEWS = new Map(
  Object.entries({ report, timeline, context: inspector, pins, search, sql, failures, fold, ref: record }),
);
const WATCH_MS = 2000;
const IN_USE = ":is(input, svg, select:open, textarea:not(:placeholder-shown)):focus";
const main = document.getElementById("view");
let latest = 0;
let showing = {};

/** `quietly` keeps the old content until all of the new has arrived. */
async function show({ quietly }) {
  const turn = ++latest;
  if (showing.place && !main.ariaBusy) showing.place.scroll = scrollY;
  if (!quietly) main.setAttribute("aria-busy", "true");
  let refusal;
  if (location.hash.startsWith("#token=")) {
    const token = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/");
    refusal = await takeToken(token).catch((error) => problem({ message: `The link did not work: ${error.message}` }));
  }
  leaveOthersPlace();
  place(); // marks the entry as this user's, even if its view never arrives
  const [path, query] = location.hash.slice(2).split(/\?(.*)/);
  const [name, ref] = (path || "report").split("/");
  const fields = Object.fromEntries(new URLSearchParams(query));
  const view = await load(name, fields, ref);
  if (quietly) await allLoaded();
  if (turn !== latest || (quietly && (view.isError || isMidChange()))) return;
  const { name: control, href } = document.activeElement;
  const here = { name: `${path} ${fields.session}`, place: place(), live: view.live };
  document.title = `${view.title} · memstore`;
  drawHeader(name in TABS ? name : "timeline", view.session ?? fields.session, view.isSignIn);
  const scroll = quietly ? scrollY : (here.place.scroll ?? (showing.name === here.name ? scrollY : undefined));
  fill(main, refusal, view.content).removeAttribute("aria-busy");
  // Submitting a form leaves the keyboard where it was; another view starts at its top.
  const same = showing.name === here.name ? [...main.querySelectorAll("[name], a")] : [];
  const focused = same.find((one) => (control ? one.name === control : quietly && href && one.href === href));
  (focused || main.querySelector("[data-focus]") || main).focus({ preventScroll: true });
  showing = here;
  scrollTo(0, scroll ?? 0);
  if (scroll === undefined) return main.querySelector("[data-scroll]")?.scrollIntoView({ block: "center" });
  const reached = scrollY;
  await allLoaded();
  if (turn === latest && reached < scroll) scrollTo(0, scroll);
}

async function load(name, fields, ref) {
  if (!hasToken()) return signIn();
  try {
    Object.assign(me, await get("token"));
    if (!VIEWS.has(name)) throw new Error("There is no such view.");
    return await VIEWS.get(name)(fields, ref);
  } catch (error) {
    return error.code === "unauthorized"
      ? signIn(error)
      : { title: "Error", content: [h("h1", "Error"), problem(error)], isError: true };
  }
}

function drawHeader(current, session, isSignIn) {
  const tabs = Object.entries(TABS)
    .filter(([name]) => name !== "sql" || !me.group)
    .map(([name, label]) =>
      h("a", { href: url(name, { session }), "aria-current": name === current && "page" }, label),
    );
  fill(document.getElementById("tabs"), !isSignIn && tabs);
  drawAccount(!isSignIn);
}

/** A view's `live` says whether what it shows has changed. */
async function watch() {
  const { live } = showing;
  const isInUse = () => main.ariaBusy || isMidChange() || !getSelection().isCollapsed || main.querySelector(IN_USE);
  if (live && !document.hidden && (await live().catch(() => false)) && live === showing.live && !isInUse())
    await show({ quietly: true });
  setTimeout(watch, WATCH_MS);
}

addEventListener("hashchange", show);
show({});
watch();
