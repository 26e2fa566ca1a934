// Calling the server, and keeping the token.

const KEY = "memstore-token";

/** The token's name, role and group, and the store's time zone. */
export const me = {};

export const hasToken = () => localStorage.getItem(KEY) !== null;
export const keepToken = (token) => localStorage.setItem(KEY, token);
export const dropToken = () => localStorage.removeItem(KEY);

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
  const response = await fetch(`v1/${path}`, { method, headers, body, signal }).catch(() => {
    throw new Error(signal?.aborted ? "Cancelled." : "The server does not answer. Is memstore serve still running?");
  });
  const answer = JSON.parse(await response.text(), keepDigits);
  if (!response.ok) throw Object.assign(new Error(), answer.error);
  return answer;
}

// A JavaScript number would round an id beyond 2^53.
function keepDigits(_, value, parsed) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(parsed?.source);
  return isRounded ? JSON.rawJSON(parsed.source) : value;
}

/** A function that says whether `load` now gives something else. */
export async function watching(load) {
  const before = JSON.stringify(await load());
  return async () => JSON.stringify(await load()) !== before;
}
