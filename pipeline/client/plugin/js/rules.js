// Permission rules as both versions read them: the last rule that matches a call decides it.
// Here a rule is {action, resource, effect}, as on 2.x.

// A run puts its rules on the session after a rule with this action, which no tool has.
export const MARK = "opencode-rx"
export const OUTSIDE = "external_directory"

const EFFECTS = ["allow", "ask", "deny"]

/** Tells whether `text` fits `pattern`. As in OpenCode, "git *" also matches "git" alone. */
export function matches(pattern, text) {
  const source = pattern
    .replaceAll("\\", "/")
    .replace(/[.+^${}()|[\]]/g, "\\$&")
    .replaceAll("*", ".*")
    .replaceAll("?", ".")
    .replace(/ \.\*$/, "( .*)?")
  return new RegExp(`^${source}$`, "s").test(text.replaceAll("\\", "/"))
}

/** Returns the rule that decides `action` on `resource`, if there is one. */
export function deciding(rules, action, resource) {
  return rules.findLast((rule) => matches(rule.action, action) && matches(rule.resource, resource))
}

/** Returns the strictest effect that `rules` give to any of `resources`. */
export function judge(rules, action, resources) {
  return strictest(resources.map((resource) => deciding(rules, action, resource)?.effect ?? "allow"))
}

export function strictest(effects) {
  return EFFECTS.findLast((effect) => effects.includes(effect)) ?? "allow"
}

/** Tells whether a run has put its rules among `rules`. */
export function ruled(rules) {
  return rules.some((rule) => rule.action === MARK)
}

/** Returns rules that give every call the stricter of its effects under a subagent's rules and a run's. */
export function combine(subagent, run) {
  const rules = [...subagent]
  for (const rule of run) {
    // Only a run can open a folder outside the project to its subagents, so that rule stands as it is.
    if (rule.action === OUTSIDE || rule.effect === "deny") rules.push(rule)
    else rules.push(...subagent.flatMap((own) => intersect(own, rule)))
  }
  return rules
}

/** Returns the rule for the calls that both rules match, in a list that is empty if there are none. */
function intersect(own, other) {
  const action = narrower(own.action, other.action)
  if (!action) return []
  const resource = narrower(own.resource, other.resource)
  if (resource) return [{ action, resource, effect: strictest([own.effect, other.effect]) }]
  // No one pattern says what "git *" and "* --force" share, so the subagent's restriction becomes a denial.
  const apart = !/[*?]/.test(own.resource) || !/[*?]/.test(other.resource)
  const covered = strictest([own.effect, other.effect]) === other.effect
  return apart || covered ? [] : [{ action, resource: own.resource, effect: "deny" }]
}

function narrower(one, other) {
  if (matches(one, other)) return other
  if (matches(other, one)) return one
}
