// Showing logged text: readable, with its refs as links and its matches marked.

import { post } from "./api.js";
import { fill, h, refLink } from "./dom.js";
import { count } from "./words.js";

const LONG_TEXT = 40_000;
const REF = /\b([echdspng][1-9]\d{0,17})\b/;
const REFS_A_CALL = 1000;
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\))/g;
const BASE64 = /[A-Za-z0-9+/]{400}[A-Za-z0-9+/]*={0,2}/g;
const INVISIBLE = /[\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/** Without colour codes or base64. */
export const readable = (text) =>
  text.replace(ESCAPES, "").replace(BASE64, (data) => `[base64, ${count(data.length, "character")}]`);

/** With the characters spelled out that a model reads and a person would not see. */
export const revealed = (text) => text.replace(INVISIBLE, (one) => `<U+${one.codePointAt(0).toString(16)}>`);

let candidates = [];

/** A word such as p95, s3 or h1 becomes a link only once the server knows it for a ref. */
export const linked = (text) =>
  text.split(REF).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part[0] === "e") return refLink(part);
    if (candidates.push(new Text(part)) === 1) setTimeout(linkCandidates);
    return candidates.at(-1);
  });

async function linkCandidates() {
  const words = Map.groupBy(candidates, (node) => node.data);
  const asked = [...words.keys()];
  candidates = [];
  while (asked.length) {
    const { refs } = await post("refs", { refs: asked.splice(0, REFS_A_CALL) }).catch(() => ({ refs: [] }));
    for (const node of refs.flatMap((ref) => words.get(ref))) node.replaceWith(refLink(node.data));
  }
}

/** What to mark of a query in a text: all of it where it stands whole, or else its words, the longest first. */
function patternFor(query, text) {
  const whole = query
    .trim()
    .replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")
    .replace(/\s+/g, "\\s+");
  if (whole && new RegExp(whole, "iu").test(text)) return [whole];
  return (query.match(/[\p{L}\p{N}_]{3,}|\p{Script=Han}+/gu) ?? []).sort((a, b) => b.length - a.length);
}

const markedBy = (text, patterns) =>
  patterns.length
    ? text.split(new RegExp(`(${patterns.join("|")})`, "iu")).map((part, at) => (at % 2 ? h("mark", part) : part))
    : text;

export const marked = (text, query) => markedBy(text, patternFor(query, text));

/** Text with its white space. A very long one is laid out a part at a time, starting near what `find` matches. */
export function verbatim(original, { links = false, find = "" } = {}) {
  const holder = h("div");
  const cleaned = readable(original);
  const raw = h("button.more", { type: "button", onclick: () => show(original) }, "Show colour codes and base64");

  function show(text) {
    const patterns = patternFor(find, text);
    const match = patterns.map((one) => text.search(new RegExp(one, "iu"))).find((at) => at >= 0) ?? -1;
    const whole = (at) => at + (text.codePointAt(at - 1) > 0xffff);
    const part = (from, to) =>
      h("span", links ? linked(text.slice(from, to)) : markedBy(text.slice(from, to), patterns));
    let start = match > LONG_TEXT / 2 ? whole(match - LONG_TEXT / 2) : 0;
    let end = whole(start + LONG_TEXT);
    const pieces = match < 0 ? [part(start, end)] : [part(start, match), part(match, end)];
    pieces[1]?.querySelector("mark")?.setAttribute("data-scroll", "");
    const block = h("pre", pieces);
    const [earlier, more] = [
      () => block.prepend(part(...[start, (start = whole(Math.max(0, start - 10 * LONG_TEXT)))].reverse())),
      () => block.append(part(end, (end = whole(end + 10 * LONG_TEXT)))),
    ].map((extend) => h("button.more", { type: "button", onclick: () => label(extend()) }));
    function label() {
      earlier.textContent = `Show what comes before (${count(start, "character")})`;
      more.textContent = `Show more (${count(text.length - end, "character")} left)`;
      [earlier.hidden, more.hidden] = [start === 0, end >= text.length];
    }
    label();
    return fill(holder, !earlier.hidden && earlier, block, !more.hidden && more, text !== original && raw);
  }
  return show(cleaned);
}

/** A summary, with its labels and bullets set apart. */
export function prose(text) {
  const line = (words) => {
    const [, label, rest] = /^([A-Z][a-z ]{1,20}:(?= |$))?(.*)/s.exec(words);
    if (words.startsWith("## ")) return h("p", h("strong", words.slice(3)));
    return words.startsWith("- ")
      ? h("p.bullet", linked(words.slice(2)))
      : h("p", label && h("strong", label), linked(rest));
  };
  return h("div.prose", text.split("\n").map(line));
}
