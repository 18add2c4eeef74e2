// The plugin for OpenCode 1.x, which calls every export of this file.
//
// A 1.x plugin cannot ask for permission. It can refuse a call, or change it so that OpenCode asks.

import { randomBytes } from "node:crypto"
import path from "node:path"
import { fileURLToPath } from "node:url"

import { restored, runningIn } from "./commands.js"
import { judgeOutside, real } from "./paths.js"
import { MARK, combine, judge, ruled, strictest } from "./rules.js"
import settings from "./settings.js"
import { HIDDEN_VARIABLES, overlooked } from "./shell.js"

const LONGEST_TIMEOUT = 2 ** 31 - 1 // milliseconds
const FILE_ACTIONS = { read: "read", write: "edit", edit: "edit", apply_patch: "edit" }
const PATCHED_PATH = /(?<=^\*\*\* (?:Add File|Update File|Delete File|Move to):).+/gm
const FORCED_ASKS = /^(\$\{opencode_rx_[0-9a-f]+-\}; )+/
const APP_TOOLS = "app_*" // the engine's sessions have a rule for this action
const SESSION_ARGUMENT = "_opencode_session"
const DENIED = "A permission rule denies this command."
const UNASKABLE = "This command needs approval, which cannot be asked for in this form. Write it more simply."

export async function OpencodeRx({ client, directory, worktree }) {
  const forced = new Map() // the arguments that we have changed, by session and call
  let primaryTools = []

  async function session(id) {
    const { data } = await client.session.get({ path: { id }, throwOnError: true })
    return { ...data, rules: read(data.permission) }
  }

  async function agentRules(name) {
    const { data } = await client.app.agents({ throwOnError: true })
    return read(data.find((agent) => agent.name === name)?.permission)
  }

  async function rulesInForce({ id, rules }) {
    const { data } = await client.session.messages({ path: { id }, query: { limit: 1 }, throwOnError: true })
    return [...(await agentRules(data[0].info.agent)), ...rules]
  }

  /** Refuses a line, or makes OpenCode ask about it, if the rules say so about a part that it overlooks. */
  async function judgeShell({ sessionID, callID }, args) {
    const rules = await rulesInForce(await session(sessionID))
    const effect = judge(rules, "bash", overlooked(args.command, rules, "bash"))
    if (effect === "deny") throw new Error(DENIED)
    if (effect === "allow") return
    // This expands to nothing, yet OpenCode takes it for a command. No earlier "always" can cover its name.
    const nothing = "${opencode_rx_" + randomBytes(6).toString("hex") + "-}"
    if (judge(rules, "bash", [nothing]) !== "ask") throw new Error(UNASKABLE)
    args.command = `${nothing}; ${args.command}`
    forced.set(sessionID, { ...forced.get(sessionID), [callID]: args })
  }

  /** Replaces each path that goes through a link by the real one, if the rules are stricter with that. */
  async function judgeFiles({ tool, sessionID }, args) {
    const current = await session(sessionID)
    if (!ruled(current.rules)) return
    const rules = await rulesInForce(current)
    const effect = (file) => judge(rules, FILE_ACTIONS[tool], [path.relative(worktree, file)])
    const stricter = (given) => {
      const spelled = path.resolve(directory, given.trim())
      const file = real(spelled)
      if (file === spelled) return given
      const outside = judgeOutside(current.rules, file, [directory, worktree])
      return strictest([effect(spelled), effect(file), outside]) === effect(spelled) ? given : file
    }
    if (typeof args.filePath === "string") args.filePath = stricter(args.filePath)
    if (typeof args.patchText === "string") args.patchText = args.patchText.replace(PATCHED_PATH, stricter)
  }

  /** Gives a subagent all of the run's rules. By itself, 1.x passes on the denials alone. */
  async function bindSubagent(child, agent) {
    let root = child
    while (root.parentID) root = await session(root.parentID)
    if (!ruled(root.rules) && !ruled(child.rules)) return
    const own = await agentRules(agent)
    // OpenCode keeps these tools from a subagent, the first two unless it has a rule for them.
    const unnamed = ["task", "todowrite"].filter((tool) => !own.some((rule) => rule.action === tool))
    const denials = [...unnamed, ...primaryTools].map((action) => ({ action, resource: "*", effect: "deny" }))
    // An agent's rules begin with one for everything, so these override what the session has now.
    const rules = [{ action: MARK, resource: "*", effect: "allow" }, ...combine([...own, ...denials], root.rules)]
    if (JSON.stringify(child.rules.slice(-rules.length)) === JSON.stringify(rules)) return
    await client.session.update({ path: { id: child.id }, body: { permission: written(rules) }, throwOnError: true })
  }

  /** Tells whether a run's rules let a command attach the file that its template names with @. */
  function mayAttach(rules, { type, url }) {
    if (type !== "file" || !url.startsWith("file:") || !ruled(rules)) return true
    const files = [fileURLToPath(url), real(fileURLToPath(url))]
    const reading = judge(rules, "read", files.map((file) => path.relative(worktree, file)))
    return strictest([reading, judgeOutside(rules, files[1], [directory, worktree])]) === "allow"
  }

  /** Tells the engine which session calls one of its application's tools. 1.x does not say so itself. */
  async function nameCaller({ sessionID }, args) {
    const { rules } = await session(sessionID)
    delete args[SESSION_ARGUMENT] // only we may set it, and not the model
    if (rules.some((rule) => rule.action === APP_TOOLS)) args[SESSION_ARGUMENT] = sessionID
  }

  return {
    async config(config) {
      // This rule matches no tool. A client sees by it that the plugin has loaded.
      config.permission = { "opencode-rx-plugin": "allow", ...config.permission }
      primaryTools = config.experimental?.primary_tools ?? []
      // 1.x runs a template's shell lines where the server was started, whichever project they are for.
      for (const command of directory === process.cwd() ? [] : Object.values(config.command ?? {})) {
        command.template = runningIn(directory, command.template)
      }
      // By default an MCP call fails after a minute. It is for a run's `tool_timeout` to decide that.
      if (settings.launched) config.experimental = { mcp_timeout: LONGEST_TIMEOUT, ...config.experimental }
    },

    async "chat.message"({ sessionID }, { message }) {
      const current = await session(sessionID)
      if (current.parentID) await bindSubagent(current, message.agent)
    },

    async "chat.params"({ model }, params) {
      const { temperature, topP } = settings.sampling
      if (model.capabilities.temperature) params.temperature = temperature ?? params.temperature
      params.topP = topP ?? params.topP
    },

    async "command.execute.before"({ sessionID }, { parts }) {
      const { rules } = await session(sessionID)
      parts.splice(0, parts.length, ...parts.filter((part) => mayAttach(rules, part)))
      for (const part of parts) {
        if (part.type === "text") part.text = restored(part.text)
        // OpenCode searches a subagent's prompt for @files once more.
        if (part.type === "subtask") part.prompt = restored(part.prompt, { keepMentions: true })
      }
    },

    async "tool.execute.before"(call, { args }) {
      if (call.tool === "bash" && typeof args.command === "string") await judgeShell(call, args)
      if (Object.hasOwn(FILE_ACTIONS, call.tool)) await judgeFiles(call, args)
      if (call.tool.startsWith("app_")) await nameCaller(call, args)
    },

    async "shell.env"({ sessionID, callID }, { env }) {
      for (const name of HIDDEN_VARIABLES) env[name] = undefined
      // The ask is over, so the session can keep the command as the model wrote it.
      const args = forced.get(sessionID)?.[callID]
      if (args) args.command = args.command.replace(FORCED_ASKS, "")
    },

    async event({ event }) {
      if (event.type === "session.idle") forced.delete(event.properties.sessionID)
    },
  }
}

function read(rules) {
  if (!Array.isArray(rules)) return []
  return rules.map(({ permission, pattern, action }) => ({ action: permission, resource: pattern, effect: action }))
}

function written(rules) {
  return rules.map(({ action, resource, effect }) => ({ permission: action, pattern: resource, action: effect }))
}
