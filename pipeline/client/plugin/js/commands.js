// A run puts these characters into a command's arguments, so that OpenCode finds no !`shell line` or @file
// in them. Once it has looked, they can go.
const SEPARATOR = "\u2063\u2060"

/** Returns a command's text as its arguments were given. With `keepMentions`, each @file stays broken up. */
export function restored(text, { keepMentions = false } = {}) {
  return text.replace(new RegExp(keepMentions ? `(?<!@)${SEPARATOR}` : SEPARATOR, "g"), "")
}

/** Returns `template` with each of its shell lines made to run in `directory`. */
export function runningIn(directory, template) {
  // As octal escapes, the path holds nothing that the shell or the template would take for a mark.
  const escaped = [...Buffer.from(directory)].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("")
  return template.replace(/!`([^`]+)`/g, (_, line) => `!\`cd "$(printf '${escaped}')" || exit; ${line}\``)
}
