// Calling the server, and keeping the token.

const KEY = "memstore-token";
const SIGN_IN = "memstore-sign-in";

/** The token's name, role and group, and the store's time zone. */
export const me = {};

export const hasToken = () => localStorage.getItem(KEY) !== null;
export const dropToken = () => localStorage.removeItem(KEY);

export function keepToken(token) {
  if (token === localStorage.getItem(KEY)) return;
  localStorage.setItem(SIGN_IN, Math.random());
  localStorage.setItem(KEY, token);
}

/** It marks what one user leaves in the page, such as a draft, so that the next is not shown that. */
export const signInId = () => (hasToken() ? (localStorage.getItem(SIGN_IN) ?? "") : null);

export const withoutEmpty = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => (value ?? "") !== ""));

export function get(path, fields = {}) {
  const pairs = Object.entries(withoutEmpty(fields)).flatMap(([name, value]) =>
    [value].flat().map((one) => [name, one]),
  );
  return call("GET", `${path}?${new URLSearchParams(pairs)}`);
}

export const post = (path, fields = {}, signal = undefined) =>
  call("POST", path, { body: JSON.stringify(withoutEmpty(fields)), signal });

export async function call(method, path, { body, signal, token = localStorage.getItem(KEY) } = {}) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  let response, text;
  try {
    response = await fetch(`v1/${path}`, { method, headers, body, signal });
    text = await response.text();
  } catch {
    throw new Error(signal?.aborted ? "Cancelled." : "The server does not answer. Is memstore serve still running?");
  }
  const answer = parsed(text);
  if (response.ok && answer) return answer;
  if (answer?.error?.code && answer.error.message) throw Object.assign(new Error(), answer.error);
  throw new Error(
    `Something in front of memstore, such as a gateway, answered with the status ${response.status}. ` +
      "Reload to see whether a change was made.",
  );
}

function parsed(text) {
  try {
    return JSON.parse(text, keepDigits);
  } catch {
    return null;
  }
}

// A JavaScript number would round an id beyond 2^53.
function keepDigits(_, value, context) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isRounded ? JSON.rawJSON(context.source) : value;
}

/** A function that says whether `load` now gives something else. */
export async function watching(load) {
  const before = JSON.stringify(await load());
  return async () => JSON.stringify(await load()) !== before;
}

/** A function that says whether the session, or else any, has gained usage or a score. */
export async function watchingMeasures(session) {
  let last = await get("measured", { session });
  return async () => {
    if (!last.has_new) last = await get("measured", { session, after: last.position });
    return last.has_new;
  };
}
