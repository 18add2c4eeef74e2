// OpenCode judges a search by its pattern alone, so it would show the lines of any file.

import { judge } from "./rules.js"

const FILE = /^(\/.*):$/ // heads the matching lines of one file
const MATCH = /^ {2}Line \d+: /

/** Tells whether a search may show a file whose reading has `effect`. A search that was approved has asked. */
export function mayShow(rules, effect) {
  return effect === "allow" || (effect === "ask" && judge(rules, "grep", ["*"]) === "ask")
}

/** Returns the output of the `grep` tool with only the files for which `mayRead` holds. */
export function readable(output, mayRead) {
  const lines = output.split("\n")
  let shown = true
  const kept = lines.filter((line) => {
    const file = line.match(FILE)?.[1]
    if (file) shown = mayRead(file)
    return shown || line.startsWith("(Results")
  })
  if (kept.length === lines.length) return output
  const count = kept.filter((line) => MATCH.test(line)).length
  return count ? kept.join("\n").replace(/^Found \d+/, `Found ${count}`) : "No matches found"
}
