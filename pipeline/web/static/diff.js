// Changed files as coloured diffs.

import { fill, h } from "./dom.js";
import { plural, unmasked } from "./format.js";

const AT_ONCE = 2000; // lines; drawing many more would freeze the page
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@/;
const STATUSES = { added: "new file", deleted: "deleted" };

/** Returns the `changes` of an approval or a result: each file's name, which unfolds to its diff. */
export function changedFiles(changes, { open = false } = {}) {
  return h(
    "div.changes",
    {},
    changes.map((change) => changedFile(change, open)),
  );
}

function changedFile({ path, status, additions, deletions, patch }, open) {
  const summary = h(
    "summary",
    {},
    h("span.path", {}, unmasked(path)),
    STATUSES[status] && h("span.aside", {}, STATUSES[status]),
    additions > 0 && h("span.count.green", {}, `+${additions}`),
    deletions > 0 && h("span.count.red", {}, `−${deletions}`),
  );
  const body = h("div.diff");
  const draw = () => body.firstChild || drawLines(body, lines(patch ?? ""), AT_ONCE);
  if (open) draw();
  return h("details.file", { open, ontoggle: draw }, summary, body);
}

function drawLines(body, all, limit) {
  const rest = all.length - limit;
  const more = () => drawLines(body, all, Infinity);
  fill(body, [
    all.slice(0, limit).map(row),
    all.length === 0 && h("p.hint", {}, "There are no lines to show."),
    rest > 0 && h("button.quiet", { type: "button", onclick: more }, `Show ${plural(rest, "more line")}`),
  ]);
}

/** Parses a unified diff of one file. The header is left out, because the file's name is shown already. */
function lines(patch) {
  const found = [];
  let before = null; // the next line's number in the old file
  let after = null; // and in the new one
  for (const line of patch.split(/\r?\n/)) {
    const hunk = HUNK.exec(line);
    if (hunk) {
      if (found.length > 0) found.push({ tag: "div.gap", sign: "", text: "⋯" });
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
    } else if (before !== null) {
      const [sign, text] = [line[0], line.slice(1)];
      if (sign === "+") found.push({ tag: "ins", number: after++, sign, text });
      if (sign === "-") found.push({ tag: "del", number: before++, sign, text });
      if (sign === " ") {
        found.push({ tag: "div", number: after++, sign, text });
        before += 1;
      }
    }
  }
  return found;
}

function row({ tag, number, sign, text }) {
  const margin = h("span.number", { ariaHidden: true }, number && String(number));
  return h(`${tag}.line`, {}, margin, h("span.sign", {}, sign), h("span", {}, unmasked(text)));
}
