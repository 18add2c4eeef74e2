// Values as a person reads them.

import { h } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** The sum of some usages. An unknown figure is left out, and "≥" says that one was. */
export function spend(usages) {
  const sum = (field) => usages.reduce((total, usage) => total + (usage[field] ?? 0), 0);
  const tokens = sum("input_tokens") + sum("output_tokens");
  const cost = sum("cost_usd");
  if (!tokens) return "";
  const bound = usages.every((usage) => usage.complete) ? "" : "≥ ";
  const dollars = cost ? ` · ${bound}$${cost.toFixed(cost < 1 ? 4 : 2)}` : "";
  return `${compact.format(tokens)} tokens${dollars}`;
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** Spells out the characters that could hide or reorder part of a command. */
export const unmasked = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

/** A tool's arguments. */
export function fields(values) {
  const rows = Object.entries(values).flatMap(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, h("pre", {}, unmasked(asText(value)))),
  ]);
  return rows.length > 0 && h("dl.fields", {}, rows);
}

/** The argument that says most about a call. */
export function gist(input) {
  const telling = ["command", "description", "filePath", "pattern", "path", "url", "query", "name"];
  const name = telling.find((name) => typeof input[name] === "string");
  const value = /path/i.test(name) ? input[name].split("/").findLast(Boolean) : input[name];
  return unmasked(value?.slice(0, 300) ?? "");
}

// Each pattern has three groups: the opening marks, the text and the closing marks.
const MARKDOWN = {
  pre: /(^ *```.*\n)([^]*?)(^ *```$\n?|(?![^]))/, // a fence may be left open
  "pre.table": /()((?:^\|.*\n?){2,})()/,
  "span.heading": /(^#{1,6} +)([^#\n].*)()/,
  "span.strong": /(\*\*)([^*\s][^*\n]*)(\*\*)/,
  code: /(`)([^`\n]+)(`)/,
};
const ANY = new RegExp(Object.values(MARKDOWN).map(({ source }) => source).join("|"), "gm");

/** Sets Markdown in its own type. Every character stays, so what is copied is what the model wrote. */
export function styled(text) {
  const mark = (marks) => marks && h("span.mark", {}, marks);
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(ANY)) {
    const [whole, ...groups] = match;
    const first = groups.findIndex((group) => group !== undefined);
    const [open, body, close] = groups.slice(first);
    const style = Object.keys(MARKDOWN)[first / 3];
    const content = style.startsWith("span") ? styled(body) : body;
    pieces.push(text.slice(end, match.index), h(style, {}, mark(open), content, mark(close)));
    end = match.index + whole.length;
  }
  return [...pieces, text.slice(end)];
}
