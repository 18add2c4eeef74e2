// Shows what a command printed as a terminal would: in its colours, and without the codes.

import { h } from "./dom.js";

// A control sequence, a command to the terminal such as a link or a title, or any other escape.
const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?/g;
const COLOURS = [null, "red", "green", "yellow", "blue", "magenta", "cyan", null]; // black and white vanish

/** Returns `output` as text and coloured spans. */
export function terminal(output) {
  const text = output.split("\n").map(lastWritten).join("\n");
  const style = { colour: null, bold: false };
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(ESCAPE)) {
    const [whole, parameters, command] = match;
    pieces.push(styled(text.slice(end, match.index), style));
    if (command === "m") restyle(style, parameters.split(";").map(Number));
    end = match.index + whole.length;
  }
  pieces.push(styled(text.slice(end), style));
  return pieces;
}

/** Returns what is left of a line that a progress bar has redrawn after each carriage return. */
const lastWritten = (line) => line.split("\r").findLast(Boolean) ?? "";

function styled(text, { colour, bold }) {
  if (!text || !(colour || bold)) return text;
  return h(["span", colour, bold && "bold"].filter(Boolean).join("."), {}, text);
}

function restyle(style, codes) {
  for (let at = 0; at < codes.length; at += 1) {
    const code = codes[at];
    if (code === 0 || code === 22) style.bold = false;
    if (code === 1) style.bold = true;
    if (code === 0 || code === 38 || code === 39) style.colour = null;
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) style.colour = COLOURS[code % 10];
    if (code === 38 || code === 48) at += codes[at + 1] === 5 ? 2 : 4; // the numbers of an exact colour follow
  }
}
