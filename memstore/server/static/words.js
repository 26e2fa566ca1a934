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

export function span(start, end) {
  const [first, last] = [stamp(start), stamp(end)];
  if (first === last) return first;
  return `${first} to ${first.slice(0, 10) === last.slice(0, 10) ? last.slice(11) : last}`;
}

export const scopeName = (scope) => (scope === "store" ? "for every session" : `for the ${scope.replace(":", " ")}`);

export const TIERS = {
  session: { name: "Session summary", parts: "Days" },
  daily: { name: "Day", parts: "Hours" },
  hourly: { name: "Hour", parts: "Chunks" },
  chunk: { name: "Chunk", parts: "Events" },
};
