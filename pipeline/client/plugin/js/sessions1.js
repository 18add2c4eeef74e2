// Reads and changes the rules of 1.x's sessions, through the client that a plugin gets.

import { MARK, combine, ruled } from "./rules.js"

export class Sessions {
  primaryTools = [] // those that the configuration keeps from subagents

  constructor(client) {
    this.client = client
  }

  /** Returns a session, with its own `rules`. */
  async get(id) {
    const { data } = await this.client.session.get({ path: { id }, throwOnError: true })
    return { ...data, rules: read(data.permission) }
  }

  /** Returns the rules of the agent that is at work in `session`, and then the session's own. */
  async rulesInForce({ id, rules }) {
    const last = await this.client.session.messages({ path: { id }, query: { limit: 1 }, throwOnError: true })
    return [...(await this.agentRules(last.data[0].info.agent)), ...rules]
  }

  async agentRules(name) {
    const { data } = await this.client.app.agents({ throwOnError: true })
    return read(data.find((agent) => agent.name === name)?.permission)
  }

  /** Gives a subagent's session all of the run's rules. By itself, 1.x passes on the denials alone. */
  async bind(child, agent) {
    let root = child
    while (root.parentID) root = await this.get(root.parentID)
    if (!ruled(root.rules) && !ruled(child.rules)) return

    const own = await this.agentRules(agent)
    // OpenCode keeps these two tools from a subagent, unless it has a rule for them.
    const unnamed = ["task", "todowrite"].filter((tool) => !own.some((rule) => rule.action === tool))
    for (const action of [...unnamed, ...this.primaryTools]) own.push({ action, resource: "*", effect: "deny" })

    // Rules can only be appended. An agent's begin with one for everything, so these override the earlier ones.
    const rules = [{ action: MARK, resource: "*", effect: "allow" }, ...combine(own, root.rules)]
    if (JSON.stringify(child.rules.slice(-rules.length)) === JSON.stringify(rules)) return
    const body = { permission: written(rules) }
    await this.client.session.update({ path: { id: child.id }, body, throwOnError: true })
  }
}

function read(rules) {
  if (!Array.isArray(rules)) return []
  return rules.map((rule) => ({ action: rule.permission, resource: rule.pattern, effect: rule.action }))
}

function written(rules) {
  return rules.map((rule) => ({ permission: rule.action, pattern: rule.resource, action: rule.effect }))
}
