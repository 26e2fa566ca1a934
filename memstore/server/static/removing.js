// Retracting and forgetting records, after a preview of all that will go.

import { post } from "./api.js";
import { ask, changing } from "./changes.js";
import { badge, h } from "./dom.js";
import { revealed } from "./text.js";
import { count } from "./words.js";

/** The buttons for the refs that `chosen()` gives. `done(how)` is called after a removal. */
export function removalButtons(chosen, done, { canRetract = true } = {}) {
  const button = (label, remove) => {
    const onclick = changing(async () => {
      const refs = chosen();
      if (!refs.length) throw new Error("Tick the records first.");
      if (await remove(refs)) done(remove === forget ? "forgotten" : "retracted");
    });
    return h("button", { type: "button", onclick }, label);
  };
  return h("div.actions.removing", canRetract && button("Retract…", retract), button("Forget…", forget));
}

async function forget(refs) {
  const { records, counts } = await post("forget/preview", { refs });
  const total = counts.events + counts.notes;
  const derived = [
    counts.summaries > 0 && `${count(counts.summaries, "version")} of summaries`,
    counts.folds > 0 && count(counts.folds, "fold"),
    counts.measures > 0 && `${count(counts.measures, "record")} of failed compactions`,
  ].filter(Boolean);
  const content = [
    h("p", "These leave every file of the store. It cannot be undone, and backups keep them."),
    derived.length > 0 && h("p", `With them go ${derived.join(", ")}. Summaries are built again from what is left.`),
    counts.forks.length > 0 && h("p", `These forks lose what they inherited of it: ${counts.forks.join(", ")}.`),
    listing(records),
    total > records.length && h("p", `And ${count(total - records.length)} more.`),
  ];
  const question = `Forget ${count(total, "record")}?`;
  return (await ask(question, content, "Forget", { isFinal: true })) && post("forget", { refs });
}

async function retract(refs) {
  const other = refs.find((ref) => ref[0] !== "e");
  if (other) throw new Error(`Only events can be retracted. ${other} is a pin or a note: close it, or forget it.`);
  const preview = await post("forget/preview", { refs });
  const events = preview.records.filter(({ ref }) => refs.includes(ref));
  const content = [
    h("p", "These leave their sessions' contexts, state, summaries and search for good. The log and SQL keep them."),
    listing(events),
  ];
  if (!(await ask(`Retract ${count(events.length, "event")}?`, content, "Retract", { isFinal: true }))) return false;
  for (const [session, own] of Map.groupBy(events, (event) => event.session))
    await post("retractions", { session, refs: own.map((event) => event.ref) });
  return true;
}

const listing = (records) =>
  h(
    "ol.rows",
    records.map(({ ref, session, kind, preview }) =>
      h(
        "li.note",
        h("div.heading", h("span.ref", ref), badge(kind), h("span.name", session ?? "every session")),
        h("p.text", revealed(preview) || "(no text)"),
      ),
    ),
  );
