// Changing the store: asking first, looking busy meanwhile, and saying once why it failed.

import { fill, h, problem } from "./dom.js";

const notice = document.getElementById("notice");
let isChanging = false;

addEventListener("hashchange", () => {
  fill(notice);
  document.querySelector("dialog")?.close();
});

// The second press of a double click may land on a dialog that the first one opened, or on what a closed one hid.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest(":is(dialog, .actions, form) button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/** Whether a redraw would now take a change, or the next click, from under the operator. */
export const isMidChange = () => isChanging || document.querySelector(".actions:hover") !== null;

/** A handler of a click or a submit that runs `change(control)`. One change runs at a time. */
export const changing = (change) => async (event) => {
  event.preventDefault();
  if (isChanging) return;
  const control = event.submitter ?? event.currentTarget.querySelector("button") ?? event.currentTarget;
  isChanging = true;
  fill(notice);
  control.ariaDisabled = "true";
  control.classList.add("working");
  try {
    await change(control);
  } catch (error) {
    fill(notice, problem(error));
  } finally {
    control.ariaDisabled = null;
    control.classList.remove("working");
    isChanging = false;
  }
};

/** Show what a change would do. Gives the fields of `content` if the operator agrees, and otherwise null. */
export function ask(question, content, answer, { isFinal = false } = {}) {
  const form = h(
    "form",
    { method: "dialog" },
    h("h2", { id: "question" }, question),
    h("div.asked", content),
    h(
      "div.answers",
      h(isFinal ? "button.danger" : "button.primary", { value: "yes" }, answer),
      h("button", { value: "no", autofocus: true }, "Cancel"),
    ),
  );
  const dialog = h("dialog", { "aria-labelledby": "question" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      resolve(dialog.returnValue === "yes" ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
    }),
  );
}
