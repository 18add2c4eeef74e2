// The plugin for OpenCode 2.x, which loads this file in preference to index.js.

import path from "node:path"
import { setTimeout as sleep } from "node:timers/promises"

import { restored } from "./commands.js"
import { contains, judgeOutside, real } from "./paths.js"
import { OUTSIDE, judge, ruled, strictest } from "./rules.js"
import { mayShow, readable } from "./search.js"
import settings from "./settings.js"
import { HIDDEN_VARIABLES, overlooked } from "./shell.js"
import { readSkills } from "./skills.js"

// While a run stops background work, its session has a rule with this action.
const PAUSED = "opencode-rx-paused"
const LONGEST_PAUSE = 5000 // milliseconds

// A launched server may load an installed copy as well. That one needs another id, and stays out of the way.
const LAUNCHED = Symbol.for("opencode-rx.launched")
if (settings.launched) globalThis[LAUNCHED] = true

export default { id: settings.launched ? "opencode-rx.launched" : "opencode-rx", setup }

async function setup(ctx) {
  const lines = new Map() // the shell calls that we have put to the rules, and whether that led to an ask
  const { directory, project } = ctx.location

  /** Returns the rules of a session and of its agent, and whether the session is a subagent's. */
  async function rulesOf(sessionID, agentID) {
    const session = await ctx.session.get({ sessionID })
    const agent = agentID && (await ctx.agent.get({ agentID })).data
    const child = Boolean(session.parentID)
    return { agent: agent?.permissions ?? [], session: session.permissions ?? [], child }
  }

  /** Asks about the parts of a shell line that OpenCode overlooks, or refuses them, as the rules say. */
  async function judgeShell({ tool, sessionID, agent, messageID, id, input }) {
    if (!["shell", "bash"].includes(tool) || typeof input?.command !== "string") return
    const rules = await rulesOf(sessionID, agent)
    const resources = overlooked(input.command, [...rules.agent, ...rules.session], "shell")
    if (resources.length === 0) return
    const key = `${messageID}/${id}`
    const line = { asked: false, approved: false }
    lines.set(key, line)
    try {
      const source = { type: "tool", messageID, id }
      await ctx.permission.assert({ sessionID, agent, action: "shell", resources, source })
      line.approved = line.asked
    } finally {
      if (!line.approved) lines.delete(key)
    }
  }

  /** Under a run's rules, makes OpenCode's verdict on a call as strict as those rules mean it to be. */
  async function tighten(call) {
    const rules = await rulesOf(call.sessionID, call.agent)
    if (!ruled(rules.session)) return
    const { action, resources } = call
    const effects = [call.effect]
    // OpenCode lets an "always" that anybody once gave in this project beat an ask rule.
    effects.push(judge(rules.session, action, resources))
    // It lets the session's rules override what a subagent's own rules forbid.
    if (rules.child && action !== OUTSIDE) effects.push(judge(rules.agent, action, resources))
    // And it does not follow links.
    for (const resource of ["read", "edit"].includes(action) ? resources : []) {
      const spelled = path.resolve(directory, resource)
      const file = real(spelled)
      if (file === spelled) continue
      effects.push(judgeFile(rules, action, file))
      effects.push(judgeOutside(rules.session, file, [directory, project.directory]))
    }
    call.effect = strictest(effects)
  }

  /** Returns what the rules say about `action` on the absolute `file`. */
  function judgeFile({ agent, session, child }, action, file) {
    const root = [directory, real(directory)].find((folder) => contains(folder, file))
    const resources = [root ? path.relative(root, file) : file]
    const own = child ? judge(agent, action, resources) : "allow"
    return strictest([own, judge([...agent, ...session], action, resources)])
  }

  /** Takes the files that a run may not read out of the result of a search. */
  async function filterSearch({ tool, sessionID, agent, result }) {
    if (tool !== "grep" || !result) return
    const rules = await rulesOf(sessionID, agent)
    if (!ruled(rules.session)) return
    const all = [...rules.agent, ...rules.session]
    const mayRead = (file) => [file, real(file)].every((each) => mayShow(all, judgeFile(rules, "read", each)))
    result.content = result.content.map((part) => ({ ...part, text: readable(part.text, mayRead) }))
    result.output = result.output?.filter((match) => mayRead(path.resolve(directory, match.entry.path)))
  }

  /** Keeps OpenCode from asking about a line again, for the commands that it finds in it. */
  function askOnce(call) {
    const line = lines.get(`${call.source?.messageID}/${call.source?.id}`)
    if (!line || call.action !== "shell" || call.effect !== "ask") return
    if (line.approved) call.effect = "allow"
    line.asked = true
  }

  /** Holds back the model call of a session that stopped work has woken, until the run interrupts it. */
  async function holdIfPaused({ sessionID }) {
    const session = await ctx.session.get({ sessionID })
    if (session.permissions?.some((rule) => rule.action === PAUSED)) await sleep(LONGEST_PAUSE)
  }

  /** Lets a client see when the tools of an MCP server have come, which no route of OpenCode's shows. */
  async function serveToolList() {
    let builds = 0 // how often OpenCode has put its list of tools together
    await ctx.tool.transform(() => void (builds += 1))
    async function tools() {
      const servers = new Set((await ctx.tool.list()).flatMap((tool) => tool.options?.namespace ?? []))
      return { builds, servers: [...servers] }
    }
    const methods = { tools: { input: { type: "object" }, output: { type: "object" } } }
    await ctx.rpc.register({ id: "opencode-rx", methods, events: {} }, { tools })
  }

  async function hook(domain, name, callback) {
    await domain.hook(name, async (event) => {
      if (settings.launched || !globalThis[LAUNCHED]) await callback(event)
    })
  }

  await hook(ctx.tool, "execute.before", judgeShell)
  await hook(ctx.tool, "execute.after", ({ messageID, id }) => lines.delete(`${messageID}/${id}`))
  await hook(ctx.tool, "execute.after", filterSearch)
  await hook(ctx.permission, "evaluate", tighten)
  await hook(ctx.permission, "evaluate", askOnce)
  await hook(ctx.shell, "create.before", ({ env }) => HIDDEN_VARIABLES.forEach((name) => delete env[name]))
  await hook(ctx.session, "prompt", ({ prompt }) => Object.assign(prompt, { text: restored(prompt.text) }))
  await hook(ctx.session, "context", holdIfPaused)
  for (const request of ["context", "compaction", "title"]) {
    await hook(ctx.session, request, ({ options }) => Object.assign(options, settings.sampling))
  }
  if (ctx.rpc && ctx.tool.list) await serveToolList() // early releases have neither
  if (settings.skills) {
    const skills = readSkills(settings.skills)
    await ctx.skill.transform((list) => skills.forEach((skill) => list.add(skill)))
  }
}
