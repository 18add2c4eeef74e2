// OpenCode matches a path as the model spells it, so a symbolic link would lead around a rule.

import { readlinkSync, realpathSync } from "node:fs"
import path from "node:path"

import { OUTSIDE, judge } from "./rules.js"

/** Returns the absolute `file` with all links resolved. The file need not exist yet. */
export function real(file) {
  try {
    return realpathSync(file)
  } catch (error) {
    if (error.code !== "ENOENT") return file
  }
  const folder = real(path.dirname(file))
  try {
    return real(path.resolve(folder, readlinkSync(file))) // writing to a dangling link makes its target
  } catch {
    return path.join(folder, path.basename(file))
  }
}

export function contains(folder, file) {
  return path.relative(folder, file).split(path.sep)[0] !== ".."
}

/** Returns what a session's own `rules` say about reaching `file`, if that is in none of `folders`. */
export function judgeOutside(rules, file, folders) {
  if (folders.some((folder) => folder !== "/" && contains(real(folder), file))) return "allow"
  return judge(rules, OUTSIDE, [path.join(path.dirname(file), "*")])
}
