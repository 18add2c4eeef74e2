// A run puts these characters into a command's arguments, so that OpenCode finds no !`shell line` or @file
// in them. Once it has looked, they can go.
const SEPARATOR = "\u2063\u2060"

/** Returns a command's text as its arguments were given. With `keepMentions`, each @file stays broken up. */
export function restored(text, { keepMentions = false } = {}) {
  return text.replace(new RegExp(keepMentions ? `(?<!@)${SEPARATOR}` : SEPARATOR, "g"), "")
}
