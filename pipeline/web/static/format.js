// Values in the form that a person reads.

import { h } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const timeOnly = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/** Returns the sum of the known figures for `field`. */
const sum = (usages, field) => usages.reduce((total, usage) => total + (usage[field] ?? 0), 0);

export const tokens = (usages) => sum(usages, "input_tokens") + sum(usages, "output_tokens");

/** Returns a cost in dollars, with as many decimals as it takes for a small one not to look free. */
export function dollars(cost) {
  if (cost > 0 && cost < 0.0001) return `$${cost.toFixed(7)}`;
  return `$${cost.toFixed(cost > 0 && cost < 1 ? 4 : 2)}`;
}

/** Returns what some usages cost in all. With "≥", some of the cost is unknown. */
export function cost(usages) {
  const known = sum(usages, "cost_usd");
  if (usages.every((usage) => usage.complete && usage.cost_usd !== null)) return dollars(known);
  return known ? `≥ ${dollars(known)}` : "cost unknown";
}

/** Returns the total of some usages, as in "12K tokens · $0.0150", or "" if nothing was spent. */
export function spend(usages) {
  const [count, price] = [tokens(usages), cost(usages)];
  if (count) return `${compact.format(count)} tokens · ${price}`;
  return price === dollars(0) ? "" : price;
}

/** Returns a length of time, as in "350 ms", "3.7 s" or "2 min 5 s", or "" if it is unknown. */
export function duration(ms) {
  if (ms === null || ms === undefined) return "";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** Returns a time in the reader's zone, with its date unless that is today, or "" if it is unknown. */
export function moment(ms) {
  const date = new Date(ms || NaN);
  if (Number.isNaN(date.valueOf())) return "";
  return (date.toDateString() === new Date().toDateString() ? timeOnly : dateAndTime).format(date);
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** Spells out the characters that could hide or reorder part of a command. */
export const unmasked = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

/** Returns a tool's arguments as a list of names and values, or false if there are none. */
export function fields(values) {
  const rows = Object.entries(values).flatMap(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, h("pre", {}, unmasked(asText(value)))),
  ]);
  return rows.length > 0 && h("dl.fields", {}, rows);
}

/** Returns the few words that say most about a tool call. Of a path, that is the file's name. */
export function gist({ input, target }) {
  const telling = ["command", "description", "filePath", "pattern", "path", "url", "query", "name"];
  const name = telling.find((name) => typeof input[name] === "string");
  let value = input[name] ?? target ?? "";
  if (/path/i.test(name)) value = value.split("/").findLast(Boolean) ?? value;
  return unmasked(value.slice(0, 300));
}
