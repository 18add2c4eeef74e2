// The skills that `launch` was given. It writes each into a folder of its own, under `settings.skills`.

import { readFileSync, readdirSync } from "node:fs"
import path from "node:path"

const FRONT_MATTER = /^---\nname: .*\ndescription: (.*)\n---\n/

/** Reads the skills in `folder`, in the form that 2.x takes. */
export function readSkills(folder) {
  return readdirSync(folder).map((id) => {
    const file = path.join(folder, id, "SKILL.md")
    const text = readFileSync(file, "utf8")
    const [head, description] = text.match(FRONT_MATTER)
    return { id, name: id, description: JSON.parse(description), path: file, content: text.slice(head.length) }
  })
}
