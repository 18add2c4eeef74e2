// The row of one tool call. If the call runs a subagent, that subagent's activity hangs below it.

import { changedFiles } from "./diff.js";
import { fill, folded, h, icon } from "./dom.js";
import { duration, fields, gist, spend } from "./format.js";
import { terminal } from "./terminal.js";

const LIVE_LINES = 10;
const NOTABLE = 1000; // ms; the time of a quicker call is not shown
const SUBAGENT_STATES = { completed: "done", failed: "failed" };

export class Call {
  /**
   * What is known of the call: its `use` and `result` events, the `changes` and the `decision` of its
   * approval, its `subagent`, and the flags `background`, `abandoned` and `hidden`.
   */
  #facts = {};
  #name;
  #body = h("div.body");
  #row = folded("tool", "", this.#body);
  #reason = h("p.note.reason");
  #live = h("pre.output.live");
  element = h("div.call", {}, this.#row, this.#reason, this.#live);

  constructor(name) {
    this.#name = name;
    this.#row.ontoggle = () => this.#drawBody();
    this.update({});
  }

  get input() {
    return this.#facts.use?.input ?? {};
  }

  /** Adds to what is known, and draws the row again. The facts may come in any order. */
  update(facts) {
    const { use, result, decision, subagent, hidden } = Object.assign(this.#facts, facts);
    const state = this.#state();
    const part = (name) => this.#row.firstChild.querySelector(`.${name}`);
    part("icon").replaceWith(icon(state));
    part("name").textContent = subagent ? subagentName(subagent) : this.#name;
    part("gist").textContent = subagent?.description ?? (use ? gist(use) : "");
    part("aside").textContent = this.#remarks(state).filter(Boolean).join(" · ");
    this.#reason.textContent = decision?.decision === "rejected" && decision.reason ? `Reason: ${decision.reason}` : "";
    this.element.classList.toggle("subagent", Boolean(subagent));
    this.element.hidden = Boolean(hidden) && !result?.is_error;
    if (state !== "running") this.#live.replaceChildren();
    if (facts.use || facts.result || facts.changes) this.#drawBody();
  }

  /** Shows the end of what a running command has printed so far. */
  print(output) {
    if (this.#state() !== "running") return;
    fill(this.#live, terminal(output.trimEnd().split("\n").slice(-LIVE_LINES).join("\n")));
  }

  #state() {
    const { result, subagent, abandoned } = this.#facts;
    if (subagent?.status) return SUBAGENT_STATES[subagent.status] ?? "stopped";
    if (result?.is_error || result?.exit_code) return "failed";
    // The call that starts a subagent in the background returns at once, while the subagent works on.
    if (result && !subagent?.background) return "done";
    return abandoned ? "stopped" : "running";
  }

  #remarks(state) {
    const { result, decision, subagent, background } = this.#facts;
    const inBackground = subagent ? subagent.background && state === "running" : background;
    return [
      decision?.decision,
      inBackground && "in the background",
      result?.exit_code && `exit ${result.exit_code}`,
      subagent?.status !== "completed" && subagent?.status,
      result?.duration_ms >= NOTABLE && duration(result.duration_ms),
      subagent?.usage && spend([subagent.usage]),
    ];
  }

  /** Input and output can be long, so they are drawn only while the row is unfolded. */
  #drawBody() {
    if (!this.#row.open) return;
    const { changes, result } = this.#facts;
    fill(this.#body, [
      changes?.length ? changedFiles(changes, { open: true }) : fields(this.input),
      result?.output && h("pre.output", {}, terminal(result.output)),
    ]);
  }
}

export const subagentName = ({ agent }) => (agent ? `${agent} subagent` : "subagent");
