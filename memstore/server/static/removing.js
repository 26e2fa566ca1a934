// Retracting and forgetting records, after a preview of all that will go.

import { post } from "./api.js";
import { ask, changing } from "./changes.js";
import { badge, h, named } from "./dom.js";
import { revealed } from "./text.js";
import { count } from "./words.js";

/** The buttons for the refs that `chosen()` gives. `done(how)` is called after a removal. */
export function removalButtons(chosen, done, { canRetract = true, session } = {}) {
  const button = (label, remove) => {
    const onclick = changing(async () => {
      const refs = chosen();
      if (!refs.length) throw new Error("Tick the records first.");
      if (await remove(refs, session)) done(remove === forget ? "forgotten" : "retracted");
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

/** An event leaves all the branches that have it, unless the operator came by one of them. */
async function retract(refs, session) {
  const { records, holders } = await post("retractions/preview", { refs });
  const branches = Object.keys(holders);
  if (!branches.length) throw new Error("That has been retracted already.");
  const held = Object.values(holders).flat();
  const isElsewhere = session && !branches.includes(session); // it is gone here, but another branch has it
  const isShared = isElsewhere || new Set(held).size < held.length;
  const box = (name, at) => {
    const checked = !session || name === session;
    return h("label.branch", h("input", { type: "checkbox", name: at, checked }), named(name));
  };
  const content = [
    h("p", "These leave the contexts, state, summaries and search for good. The log and SQL keep them."),
    isShared && h("fieldset", h("legend", "Forks share them. Retract them in:"), branches.map(box)),
    listing(records),
  ];
  const ticked = await ask(`Retract ${count(records.length, "event")}?`, content, "Retract", { isFinal: true });
  if (!ticked) return false;
  const chosen = branches.filter((_, at) => !isShared || at in ticked);
  if (!chosen.length) throw new Error("No session was ticked, so nothing was retracted.");
  for (const name of chosen) await post("retractions", { session: name, refs: holders[name] });
  return true;
}

const listing = (records) =>
  h(
    "ol.rows",
    records.map(({ ref, session, kind, preview }) =>
      h(
        "li.note",
        h("div.heading", h("span.ref", ref), badge(kind), named(session)),
        h("p.text", revealed(preview) || "(no text)"),
      ),
    ),
  );
