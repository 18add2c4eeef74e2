// The plugin for OpenCode 1.x, which calls every export of this file.
//
// A 1.x plugin cannot ask for permission. It can refuse a call, or change it so that OpenCode asks.

import { randomBytes } from "node:crypto"
import path from "node:path"
import { fileURLToPath } from "node:url"

import { restored, runningIn } from "./commands.js"
import { judgeOutside, real } from "./paths.js"
import { judge, ruled, strictest } from "./rules.js"
import { mayShow, readable } from "./search.js"
import { Sessions } from "./sessions1.js"
import settings from "./settings.js"
import { HIDDEN_VARIABLES, overlooked, split } from "./shell.js"

const LONGEST_TIMEOUT = 2 ** 31 - 1 // milliseconds
const FILE_ACTIONS = new Map(Object.entries({ read: "read", write: "edit", edit: "edit", apply_patch: "edit" }))
const PATCHED_PATH = /(?<=^\*\*\* (?:Add File|Update File|Delete File|Move to):).+/gm
const MOVED_PATH = /(?<=^\*\*\* Move to:).+/gm
const FORCED_ASKS = /^(\$\{opencode_rx_[0-9a-f]+-\}; )+/
const FORCED_ASK_RULE = { "${opencode_rx_*-}": "ask" }
const LISTED_SKILL = /^ *<skill>\n *<name>(.*)<\/name>\n[^]*?<\/skill>\n/gm
const APP_TOOLS = "app_*" // the engine's sessions have a rule for this action
const SESSION_ARGUMENT = "_opencode_session"

const DENIED = "A permission rule denies this command."
const UNASKABLE = "This command needs approval, which cannot be asked for in this form. Write it more simply."
const MOVE_DENIED = "A permission rule denies writing the file that this patch moves to."
const MOVE_UNASKABLE = "This move needs approval. Write it as an Add File and a Delete File."
const BEATEN = 'This call needs approval, which OpenCode no longer asks for since somebody answered "always".'

export async function OpencodeRx({ client, directory, worktree }) {
  const sessions = new Sessions(client)
  const forced = new Map() // the arguments that we have changed, by session and call
  const asks = new Map() // the action of each open ask, by session and request
  const always = new Set() // the actions for which somebody has answered "always", which beats an ask rule

  function absolute(name) {
    return path.resolve(directory, name.trim())
  }

  function judgeFile(rules, action, file) {
    return judge(rules, action, [path.relative(worktree, file)])
  }

  /** Returns what `rules` say about reading a file, both as it is spelled and where it really is. */
  function judgeRead(rules, file) {
    return strictest([file, real(file)].map((each) => judgeFile(rules, "read", each)))
  }

  /** Refuses a line, or makes OpenCode ask about it, if the rules say so about a part that it overlooks. */
  async function judgeShell(session, callID, args) {
    const rules = await sessions.rulesInForce(session)
    const pieces = overlooked(args.command, rules, "bash")
    if (always.has("bash") && ruled(session.rules)) pieces.push(...split(args.command.replace(/[`()]/g, ";")))
    const effect = judge(rules, "bash", pieces)
    if (effect === "deny") throw new Error(DENIED)
    if (effect === "allow") return
    // This expands to nothing, yet OpenCode takes it for a command. No earlier "always" can cover its name.
    const nothing = "${opencode_rx_" + randomBytes(6).toString("hex") + "-}"
    if (judge(rules, "bash", [nothing]) !== "ask") throw new Error(UNASKABLE)
    args.command = `${nothing}; ${args.command}`
    forced.set(session.id, { ...forced.get(session.id), [callID]: args })
  }

  /** Replaces each path that goes through a link by the real one, if the rules are stricter with that. */
  async function followLinks(session, action, args) {
    const rules = await sessions.rulesInForce(session)
    const stricter = (given) => {
      const spelled = absolute(given)
      const file = real(spelled)
      // After a link, the system reads `..` otherwise than OpenCode's check does.
      const kept = given.split("/").includes("..") ? spelled : given
      if (file === spelled) return kept
      const effect = judgeFile(rules, action, spelled)
      const outside = judgeOutside(session.rules, file, [directory, worktree])
      return strictest([effect, judgeFile(rules, action, file), outside]) === effect ? kept : file
    }
    if (typeof args.filePath === "string") args.filePath = stricter(args.filePath)
    if (typeof args.patchText === "string") args.patchText = args.patchText.replace(PATCHED_PATH, stricter)
  }

  /** Refuses a patch that moves a file to where the rules would object. OpenCode judges only the old name. */
  async function judgeMoves(session, patch) {
    const targets = patch.match(MOVED_PATH)
    if (!targets) return
    const rules = await sessions.rulesInForce(session)
    const judgeAll = (names) => strictest(names.map((name) => judgeFile(rules, "edit", absolute(name))))
    const effect = judgeAll(targets)
    if (effect === "deny") throw new Error(MOVE_DENIED)
    const others = patch.replace(MOVED_PATH, "").match(PATCHED_PATH) ?? []
    if (effect === "ask" && judgeAll(others) === "allow") throw new Error(MOVE_UNASKABLE)
  }

  /** Refuses a call that a run's rules ask about, if an "always" would let it through unasked. */
  function refuseIfBeaten(session, action, args) {
    if (!always.has(action)) return
    const files = [args.filePath, ...(args.patchText?.match(PATCHED_PATH) ?? [])].filter(Boolean)
    const effects = files.map((file) => judgeFile(session.rules, action, absolute(file)))
    const other = String(args.url ?? args.subagent_type ?? args.name ?? "*")
    if (files.length === 0) effects.push(judge(session.rules, action, [other]))
    if (effects.includes("ask")) throw new Error(BEATEN)
  }

  /** Tells the engine which session calls one of its application's tools. 1.x does not say so itself. */
  function nameCaller(session, args) {
    delete args[SESSION_ARGUMENT] // only we may set it, and not the model
    if (session.rules.some((rule) => rule.action === APP_TOOLS)) args[SESSION_ARGUMENT] = session.id
  }

  /** Tells whether a run's rules let a command attach the file that its template names with @. */
  function mayAttach(rules, { type, url }) {
    if (type !== "file" || !url.startsWith("file:") || !ruled(rules)) return true
    const file = fileURLToPath(url)
    return strictest([judgeRead(rules, file), judgeOutside(rules, real(file), [directory, worktree])]) === "allow"
  }

  return {
    async config(config) {
      // What comes from the user's global configuration is shared by all projects, so we change only copies.
      // The first rule matches no tool. A client sees by it that the plugin has loaded.
      config.permission = { "opencode-rx-plugin": "allow", ...askable(config.permission) }
      config.agent = mapValues(config.agent, (agent) => ({ ...agent, permission: askable(agent.permission) }))
      sessions.primaryTools = config.experimental?.primary_tools ?? []
      // 1.x runs a template's shell lines where the server was started, whichever project they are for.
      if (directory !== process.cwd()) {
        const moved = (command) => ({ ...command, template: runningIn(directory, command.template) })
        config.command = mapValues(config.command, moved)
      }
      if (settings.skills) {
        config.skills = { ...config.skills, paths: [...(config.skills?.paths ?? []), settings.skills] }
      }
      // By default an MCP call fails after a minute. It is for a run's `tool_timeout` to decide that.
      if (settings.launched) config.experimental = { mcp_timeout: LONGEST_TIMEOUT, ...config.experimental }
    },

    async "chat.message"({ sessionID }, { message }) {
      const session = await sessions.get(sessionID)
      if (session.parentID) await sessions.bind(session, message.agent)
    },

    async "chat.params"({ model }, params) {
      const { temperature, topP } = settings.sampling
      if (model.capabilities.temperature) params.temperature = temperature ?? params.temperature
      params.topP = topP ?? params.topP
    },

    // 1.x lists the skills that the agent may load, whatever the session's rules say.
    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      if (!sessionID) return
      const { rules } = await sessions.get(sessionID)
      if (!ruled(rules)) return
      const unlessDenied = (entry, name) => (judge(rules, "skill", [name]) === "deny" ? "" : entry)
      system.forEach((text, index) => (system[index] = text.replace(LISTED_SKILL, unlessDenied)))
    },

    async "command.execute.before"({ sessionID }, { parts }) {
      const { rules } = await sessions.get(sessionID)
      parts.splice(0, parts.length, ...parts.filter((part) => mayAttach(rules, part)))
      for (const part of parts) {
        if (part.type === "text") part.text = restored(part.text)
        // OpenCode searches a subagent's prompt for @files once more.
        if (part.type === "subtask") part.prompt = restored(part.prompt, { keepMentions: true })
      }
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      const session = await sessions.get(sessionID)
      if (tool === "bash") {
        if (typeof args.command === "string") await judgeShell(session, callID, args)
      } else if (ruled(session.rules)) {
        if (FILE_ACTIONS.has(tool)) await followLinks(session, FILE_ACTIONS.get(tool), args)
        refuseIfBeaten(session, FILE_ACTIONS.get(tool) ?? tool, args)
      }
      if (tool === "apply_patch" && typeof args.patchText === "string") await judgeMoves(session, args.patchText)
      if (tool.startsWith("app_")) nameCaller(session, args)
    },

    async "tool.execute.after"({ tool, sessionID }, result) {
      if (tool !== "grep") return
      const session = await sessions.get(sessionID)
      if (!ruled(session.rules)) return
      const rules = await sessions.rulesInForce(session)
      result.output = readable(result.output, (file) => mayShow(rules, judgeRead(rules, file)))
    },

    async "shell.env"({ sessionID, callID }, { env }) {
      for (const name of HIDDEN_VARIABLES) env[name] = undefined
      // The ask is over, so the session can keep the command as the model wrote it.
      const args = forced.get(sessionID)?.[callID]
      if (args) args.command = args.command.replace(FORCED_ASKS, "")
    },

    async event({ event: { type, properties } }) {
      const sessionID = properties?.sessionID
      if (type === "permission.asked") {
        asks.set(sessionID, { ...asks.get(sessionID), [properties.id]: properties.permission })
      } else if (type === "permission.replied" && properties.reply === "always") {
        always.add(asks.get(sessionID)?.[properties.requestID])
      } else if (type === "session.idle") {
        forced.delete(sessionID)
        asks.delete(sessionID)
      }
    },
  }
}

/** Returns configured rules under which we can force an ask, if they ask about some shell commands only. */
function askable(permission) {
  if (!Object.values(permission?.bash ?? {}).includes("ask")) return permission
  return { ...permission, bash: { ...permission.bash, ...FORCED_ASK_RULE } }
}

function mapValues(object, change) {
  return object && Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]))
}
