// Renders the Markdown that models write. HTML in it stays text, links are not live, and nothing is loaded.

import { batched, h } from "./dom.js";

const MAX_DEPTH = 12; // of quotes and lists inside each other; deeper marks stay as they are

/** Returns `text` as elements. */
export const markdown = (text) => elements(splitLines(text), 0);

/** Markdown that arrives in pieces. Only the end is rendered again, so a long answer stays cheap. */
export class GrowingMarkdown {
  element = h("div.text", { dir: "auto" });
  #tail = ""; // the source of the blocks that more text could still change
  #drawn = []; // their elements
  #drawSoon = batched(() => this.draw());

  append(text) {
    this.#tail += text;
    this.#drawSoon();
  }

  /** Brings the elements up to date at once. */
  draw() {
    const lines = splitLines(this.#tail);
    const found = blocks(lines, 0);
    for (const element of this.#drawn) element.remove();
    for (const { element } of found) this.element.append(element);
    // The last line may be unfinished, and turn out to belong to the block before it.
    const open = found.slice(-2);
    this.#drawn = open.map(({ element }) => element);
    if (open.length > 0) this.#tail = lines.slice(open[0].start).join("\n");
  }
}

const splitLines = (text) => text.split(/\r?\n/);
const elements = (lines, depth) => blocks(lines, depth).map(({ element }) => element);

// Blocks. Each reader takes the lines and a position, and returns an element and the position after it.

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,80} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TASK = /^\[([ xX])\] /;

function blocks(lines, depth) {
  const found = [];
  let start = 0;
  while (start < lines.length) {
    if (isBlank(lines[start])) {
      start += 1;
      continue;
    }
    const read = readerAt(lines, start, depth) ?? paragraph;
    const [element, end] = read(lines, start, depth);
    found.push({ element, start });
    start = end;
  }
  return found;
}

/** Returns the reader of the block that begins at this line, unless the line is plain text. */
function readerAt(lines, at, depth) {
  const line = lines[at];
  if (FENCE.test(line)) return fenced;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [h("hr"), at + 1];
  if (depth < MAX_DEPTH && QUOTE.test(line)) return quote;
  if (depth < MAX_DEPTH && ITEM.test(line)) return list;
  if (line.includes("|") && isTableRule(lines[at + 1] ?? "")) return table;
  return null;
}

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.length - line.trimStart().length;
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));

/** Returns the position of the first line from `at` on for which `test` is false. */
function skipWhile(lines, at, test) {
  while (at < lines.length && test(lines[at], at)) at += 1;
  return at;
}

function paragraph(lines, start, depth) {
  const end = skipWhile(lines, start + 1, (line, at) => !isBlank(line) && !readerAt(lines, at, depth));
  return [h("p", {}, inline(lines.slice(start, end).join("\n"))), end];
}

function fenced(lines, start) {
  const [, indent, marks] = FENCE.exec(lines[start]);
  const closes = (line) => line.trim().startsWith(marks) && /^[`~]+$/.test(line.trim());
  const end = skipWhile(lines, start + 1, (line) => !closes(line));
  const code = lines.slice(start + 1, end).map((line) => outdent(line, indent.length));
  return [h("pre", {}, h("code", {}, code.join("\n"))), end + 1];
}

function heading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]);
  const level = Math.min(marks.length + 1, 6); // the page's title is the only h1
  return [h(`h${level}`, {}, inline(text)), start + 1];
}

function quote(lines, start, depth) {
  const end = skipWhile(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [h("blockquote", {}, elements(inner, depth + 1)), end];
}

function list(lines, start, depth) {
  const [, indent, first] = ITEM.exec(lines[start]);
  const element = first ? h("ol", { start: Number(first) }) : h("ul");
  let at = start;
  while (at < lines.length) {
    const [marker, , number] = ITEM.exec(lines[at]) ?? [];
    if (!marker || Boolean(number) !== Boolean(first) || RULE.test(lines[at])) break;
    const end = skipWhile(lines, at + 1, (line) => isBlank(line) || indentOf(line) > indent.length + 1);
    const rest = lines.slice(at + 1, end).map((line) => outdent(line, marker.length));
    const text = lines[at].slice(marker.length).replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    element.append(h("li", {}, elements([text, ...rest], depth + 1)));
    at = end;
  }
  return [element, at];
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

const isTableRule = (line) => line.includes("|") && cells(line).every((cell) => /^:?-+:?$/.test(cell));

function table(lines, start) {
  const end = skipWhile(lines, start + 2, (line) => line.includes("|"));
  const alignments = cells(lines[start + 1]).map((rule) => {
    if (!rule.endsWith(":")) return "";
    return rule.startsWith(":") ? ".centre" : ".right";
  });
  const row = (tag, line) =>
    h("tr", {}, cells(line).map((cell, column) => h(tag + (alignments[column] ?? ""), {}, inline(cell))));
  const head = h("thead", {}, row("th", lines[start]));
  const body = h("tbody", {}, lines.slice(start + 2, end).map((line) => row("td", line)));
  return [h("div.table", {}, h("table", {}, head, body)), end];
}

// Marks inside a line. The spans have a greatest length, so that unclosed marks cannot take quadratic time.

const SPANS = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]#|~>-])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,500}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]\n]{1,500})\]\((?<url>(?:[^\s()]|\([^\s()]{0,100}\)){1,500})\)/,
    /(?<!\w)\*\*(?=\S)(?<strong>.{1,500}?)(?<=\S)\*\*(?!\*)/,
    /(?<![\w*/])(?<mark>[*_])(?=[^\s*_.])(?<em>.{1,500}?)(?<=[^\s*_/])\k<mark>(?![\w*])/,
    /~~(?=\S)(?<struck>.{1,500}?)(?<=\S)~~/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "g",
);

function inline(text) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(SPANS)) {
    pieces.push(text.slice(end, match.index), span(match.groups));
    end = match.index + match[0].length;
  }
  pieces.push(text.slice(end));
  return pieces;
}

function span({ escaped, code, label, url, strong, em, struck }) {
  if (escaped) return escaped;
  if (code) return h("code", {}, code);
  if (strong) return h("strong", {}, inline(strong));
  if (em) return h("em", {}, inline(em));
  if (struck) return h("s", {}, inline(struck));
  // A model's link can lead anywhere, whatever its label says, so the address is shown and is only text.
  return h("span", {}, inline(label), label !== url && h("span.url", {}, ` (${url})`));
}
