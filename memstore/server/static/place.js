// How far down each entry of the browser's history was read, so that Back returns there.

import { signInId } from "./api.js";

const places = new Map();
history.scrollRestoration = "manual";

/** The current entry's scroll, how many rows each of its lists shows, and which of its parts are open. */
export function place() {
  if (!history.state?.id) history.replaceState({ id: Math.random() }, "");
  if (history.state.user === undefined && signInId() !== null)
    history.replaceState({ ...history.state, user: signInId() }, "");
  if (!places.has(history.state.id)) places.set(history.state.id, { rows: {}, open: {} });
  return places.get(history.state.id);
}

/** Back may lead to an entry of an earlier user's, whose address can hold a query. */
export function leaveOthersPlace() {
  const user = history.state?.user;
  if (user !== undefined && user !== signInId()) history.replaceState(null, "", "#/");
}
