// Signing in, the tabs, and showing the view that the address names.

import { dropToken, get, hasToken, keepToken, me } from "./api.js";
import { card, field, fill, go, h, problem, url } from "./dom.js";
import { inspector } from "./inspector.js";
import { pins } from "./pins.js";
import { record } from "./record.js";
import { search } from "./search.js";
import { sql } from "./sql.js";
import { timeline } from "./timeline.js";

const TABS = { timeline: "Timeline", context: "Context", pins: "Pins and notes", search: "Search", sql: "SQL" };
const VIEWS = new Map(Object.entries({ timeline, context: inspector, pins, search, sql, ref: record }));
const main = document.getElementById("view");
let latest = 0;
let showing;

async function show() {
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  const turn = ++latest;
  const [path, query] = location.hash.slice(2).split(/\?(.*)/);
  const [name, ref] = (path || "timeline").split("/");
  const fields = Object.fromEntries(new URLSearchParams(query));
  main.setAttribute("aria-busy", "true");
  const view = await load(name, fields, ref);
  if (turn !== latest) return;
  const focused = document.activeElement.name;
  document.title = `${view.title} · memstore`;
  drawHeader(name === "ref" ? "timeline" : name, view.session ?? fields.session, view.isSignIn);
  fill(main, view.content).removeAttribute("aria-busy");
  // Submitting a form leaves the keyboard where it was; another view starts at its top.
  const isSameView = showing === `${path} ${fields.session}`;
  const control = isSameView && [...main.querySelectorAll("[name]")].find((one) => one.name === focused);
  (control || main.querySelector("[data-focus]") || main).focus({ preventScroll: true });
  if (!isSameView) scrollTo(0, 0);
  showing = `${path} ${fields.session}`;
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
      : { title: "Error", content: [h("h1", "Error"), problem(error)] };
  }
}

function signIn(error) {
  const input = h("input", {
    type: "password",
    name: "token",
    required: true,
    autocomplete: "off",
    "data-focus": true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(input.value);
    go();
  };
  const content = card(
    "Sign in",
    h("p", "Paste a token, or make one with ", h("code", "memstore token create NAME --role reader"), "."),
    error && problem(error),
    h("form.controls", { onsubmit }, field("Token", input), h("button.primary", "Sign in")),
  );
  return { title: "Sign in", content, isSignIn: true };
}

function drawHeader(current, session, isSignIn) {
  const tabs = Object.entries(TABS)
    .filter(([name]) => name !== "sql" || !me.group)
    .map(([name, label]) =>
      h("a", { href: url(name, { session }), "aria-current": name === current && "page" }, label),
    );
  const signOut = () => {
    dropToken();
    go();
  };
  fill(document.getElementById("tabs"), !isSignIn && tabs);
  fill(
    document.getElementById("account"),
    !isSignIn &&
      me.role && [
        h("span", { title: `The token ${me.name}` }, me.group ? `${me.role} in ${me.group}` : me.role),
        h("button", { type: "button", onclick: signOut }, "Sign out"),
      ],
  );
}

addEventListener("hashchange", show);
show();
