// Numbers and times as people read them. Times are in the store's zone, as its days and hours are.

import { me } from "./api.js";

const formats = new Map();
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const short = (number) => compact.format(number);

export function count(number, noun) {
  const digits = number.toLocaleString("en");
  return noun ? `${digits} ${noun}${number === 1 ? "" : "s"}` : digits;
}

export function stamp(time) {
  if (!formats.has(me.timezone)) {
    // Swedish dates are ISO 8601.
    formats.set(
      me.timezone,
      new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "short", timeZone: me.timezone }),
    );
  }
  return formats.get(me.timezone).format(new Date(time));
}

/** To the cent, or to two figures if it is under ten cents, so that no cost reads as nothing. */
export function dollars(amount) {
  if (amount === null) return "unknown";
  const isSmall = amount !== 0 && Math.abs(amount) < 0.0995;
  const digits = isSmall ? { minimumSignificantDigits: 2, maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** Whether a program made a session's name up, as with a UUID or proxy-20270102-102039-cfe94c0c. */
export const isGenerated = (name) => /[0-9a-f]{8}|\w{24}/i.test(name);

/** A generated name gives way to the title, with enough of its end to tell two like titles apart. */
export const labelOf = ({ name, title }) =>
  title && isGenerated(name)
    ? `${title.length > 48 ? `${title.slice(0, 47).toWellFormed()}…` : title} (${name.slice(-6)})`
    : name;

export function span(start, end = start) {
  const [first, last] = [stamp(start), stamp(end)];
  if (first === last) return first;
  return `${first} to ${first.slice(0, 10) === last.slice(0, 10) ? last.slice(11) : last}`;
}

export const TIERS = {
  group: { name: "Group summary", parts: "Sources" },
  session: { name: "Session summary", parts: "Days" },
  daily: { name: "Day", parts: "Hours" },
  hourly: { name: "Hour", parts: "Chunks" },
  chunk: { name: "Chunk", parts: "Events" },
};
