// What OpenCode overlooks in a shell line, and what a shell must not inherit.
//
// OpenCode judges the commands that its parser finds in a line. It passes over `cd`, assignments and most
// redirections, so `cd . > file` runs under any rule. We cut the line at its separators instead, which
// leaves no text out. Where we cut less than the shell does, the longer piece is judged whole.

import { deciding } from "./rules.js"
import settings from "./settings.js"

export const HIDDEN_VARIABLES = [
  "OPENCODE_SERVER_PASSWORD",
  "OPENCODE_PASSWORD",
  "npm_config_FETCH_RETRIES", // `launch` sets it for the server alone
  ...settings.hidden,
]

// What stays in one piece. Any other character is a token of its own.
const TOKEN = new RegExp(
  [
    /\\[^]/, // an escape
    /'[^']*'|"(?:\\[^]|[^"\\])*"/, // a quotation
    /<<-? *\\?["']?(\w+)[^]*?\n\t*\1$/, // a here-document
    /[<>]&|&>|>\|/, // a redirection that looks like a separator
    /^[ \t]*#.*/, // a line that may be a comment
    /[^]/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gm",
)
const SEPARATOR = /^[;&|\n]$/
const CONTINUATION = /^\s*\\\n/ // a backslash after a separator, which only breaks the line
const HARMLESS_REDIRECTION = / (\d?>&\d|[\d&]?> ?\/dev\/null)(?= |$)/g
const ONE_COMMAND = /^[\w./-]+( [^<>()`]*)?$/
const CHANGES_DIRECTORY = /^(cd|chdir|pushd|popd|push-location|set-location)( |$)/
const SHELL_WORDS = new Set(
  `case coproc declare do done elif else esac export fi for function if in local readonly select then time
   typeset unset unsetenv until while`.split(/\s+/),
)

/** Returns the pieces of `line` that `rules` must judge, besides those that OpenCode puts to them. */
export function overlooked(line, rules, action) {
  const pattern = (text) => deciding(rules, action, text)?.resource ?? "*"
  const pieces = split(line)
  const moves = pieces.filter((piece) => isSimple(piece) && CHANGES_DIRECTORY.test(piece))
  if (moves.length === pieces.length) return [line, ...moves]
  return [
    ...pieces.filter((piece) => !isSimple(piece)),
    // Before another command, a bare `cd` does nothing of its own. Only a rule that singles it out counts.
    ...moves.filter((piece) => pattern(piece) !== "*"),
    // A pattern such as "curl * | sh" can only be meant for the whole line.
    ...(/[;&|]/.test(pattern(line)) ? [line] : []),
  ]
}

/** Returns the pieces of `line` between its separators, without the lines that are comments. */
export function split(line) {
  const pieces = [""]
  for (const [token] of line.matchAll(TOKEN)) {
    const comment = token.trimStart().startsWith("#") && !pieces.at(-1).trim()
    if (SEPARATOR.test(token)) pieces.push("")
    else if (!comment) pieces[pieces.length - 1] += token
  }
  return pieces.map((piece) => piece.replace(CONTINUATION, "").trim()).filter(Boolean)
}

function isSimple(piece) {
  return ONE_COMMAND.test(piece.replace(HARMLESS_REDIRECTION, "")) && !SHELL_WORDS.has(piece.split(" ")[0])
}
