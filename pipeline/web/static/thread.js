// The view of a thread. All that it shows is read from the service, so a reload misses nothing.

import { get, ignoring, insist, newRunId } from "./api.js";
import { openComposer, restoreDraft, takeDraft } from "./composer.js";
import { $, action, complain, decisive, fill, h, refill } from "./dom.js";
import { follow } from "./follow.js";
import { spend } from "./format.js";
import { clear, showCost, showTitle, stickToEnd } from "./frame.js";
import { outbox } from "./outbox.js";
import { showQueue } from "./queue.js";
import { askForName } from "./rename.js";
import { Subagents } from "./subagents.js";
import { Turn, message } from "./turn.js";

const AT_ONCE = 20; // turns; earlier ones are read when they are asked for
const QUIET = 5000; // ms without an event, after which the service is asked whether OpenCode still answers
// After these events, the thread has a new status or cost.
const NEWS = ["approval_requested", "approval_settled", "user_input_request", "user_input_settled", "usage", "result"];

export class Thread {
  #id; // null until the first message has made the thread
  #gone = false;
  #signal;
  #refresh;
  #thread = { runs: [], queue: [] };
  #quietSince = Date.now();
  #checking = false; // whether a question about OpenCode's health is under way
  #turns = new Map(); // by run id
  #subagents = new Subagents();
  #welcome = notice("What shall we work on?", "OpenCode does the work. You see each step, and decide when it asks.");
  #earlier = h("button.earlier", { hidden: true, onclick: () => this.#showEarlier() }, "Show earlier turns");
  #list = h("div.turns");
  #again = h("div.again");
  #unsent = h("div.turns");

  constructor({ place, signal, refresh }) {
    this.#id = place.get("thread") || null;
    this.#signal = signal;
    this.#refresh = refresh;
    showTitle(this.#id ? "Thread" : "New thread");
    fill($("transcript"), [this.#welcome, this.#earlier, this.#list, this.#again, this.#unsent]);
    openComposer(this.#id, (draft) => {
      stickToEnd();
      outbox.add(this.#id, draft);
    });
    outbox.onChange = () => this.#showUnsent();
    outbox.onSent = (from, thread) => this.#sent(from, thread);
    $("stop").onclick = action(() => this.#stop());
    $("rename").onclick = () => askForName(this.#thread.title, (title) => this.#rename(title));
    $("delete").onclick = action(() => this.#delete());
    this.#showUnsent();
  }

  get #path() {
    return `threads/${encodeURIComponent(this.#id)}`;
  }

  async sync() {
    if (!this.#id || this.#gone) return;
    const limit = this.#turns.size + AT_ONCE + 1; // enough to show earlier turns, and to tell if there are more
    const thread = await get(`${this.#path}?limit=${limit}`, this.#signal).catch(ignoring("not_found"));
    if (!thread) return this.#showGone();
    const queue = thread.queue.length > 0 ? await get(`${this.#path}/queue`, this.#signal) : [];
    this.#thread = thread;
    showTitle(thread.title || "Untitled", thread.status);
    showCost(spend([thread.usage]));
    $("rename").hidden = $("delete").hidden = false;
    $("stop").hidden = !thread.active_run_id;
    showQueue(this.#path, queue, thread.paused, this.#refresh);
    this.#showRuns();
    this.#showUnsent();
    this.#showRegenerate();
    this.#checkHealth().catch(complain); // it can take seconds, which must not hold up the next refresh
    await this.#closeSettledAsks();
  }

  /** Warns if the turn is quiet because OpenCode is frozen or out of reach. */
  async #checkHealth() {
    const run = this.#thread.active_run_id;
    if (!run) $("stalled").textContent = "";
    if (!run || this.#checking || Date.now() - this.#quietSince < QUIET) return;
    this.#checking = true;
    try {
      const { answering } = await get(`chat/${run}/health`, this.#signal);
      $("stalled").textContent = answering ? "" : "OpenCode is not answering. Waiting for it…";
    } finally {
      this.#checking = false;
      this.#quietSince = Date.now();
    }
  }

  /** Shows the runs from the first that has a turn already, and `more` before it. At first, the last few. */
  #showRuns(more = 0) {
    const all = this.#thread.runs;
    const first = all.findIndex(({ id }) => this.#turns.has(id));
    const runs = all.slice(Math.max(0, first === -1 ? all.length - AT_ONCE : first - more));
    const current = new Set(runs.map(({ id }) => id));
    for (const [id, turn] of this.#turns) {
      if (current.has(id)) continue;
      turn.element.remove(); // it was regenerated
      this.#turns.delete(id);
    }
    let next = null;
    for (const run of runs.toReversed()) {
      if (!this.#turns.has(run.id)) this.#list.insertBefore(this.#open(run).element, next);
      next = this.#turns.get(run.id).element;
    }
    this.#earlier.hidden = runs.length === all.length;
  }

  async #showEarlier() {
    await this.#refresh();
    stickToEnd(false);
    this.#showRuns(AT_ONCE);
  }

  /** Returns the turn of a run, and follows its events. */
  #open(run) {
    const turn = new Turn(this.#subagents, (verb, fields) => this.#decide(run, verb, fields));
    if (run.message !== null) turn.showPrompt({ text: run.message, files: run.files });
    this.#turns.set(run.id, turn);
    const take = (event) => {
      turn.take(event);
      this.#quietSince = Date.now();
      if (event.type === "result") this.#showRegenerate();
      if (run.status === "running" && NEWS.includes(event.type)) this.#refresh();
    };
    follow(`chat/${run.id}/stream`, { signal: this.#signal, take, done: () => turn.result })
      .catch(ignoring("not_found")) // the thread was deleted, which `sync` will show
      .catch(complain);
    return turn;
  }

  #showUnsent() {
    const { runs, queue } = this.#thread;
    const arrived = new Set([...runs.map(({ id }) => id), ...queue]);
    const entries = outbox.to(this.#id).filter(({ id }) => !arrived.has(id));
    const unsent = (entry) => {
      const cancel = decisive("button.quiet", "Cancel", () => outbox.withdraw(entry));
      return h("div.unsent", {}, message(entry), h("p.hint", {}, "Sending…", cancel));
    };
    this.#welcome.hidden = Boolean(this.#id) || entries.length > 0;
    refill(this.#unsent, entries.map(({ id }) => id), () => entries.map(unsent));
  }

  #showRegenerate() {
    const { runs, active_run_id } = this.#thread;
    const result = !active_run_id && this.#turns.get(runs.at(-1)?.id)?.result;
    const button = (label, options) => decisive("button.quiet", label, () => this.#regenerate(options));
    refill(this.#again, [runs.at(-1)?.id, Boolean(result)], () => [
      result && button("Regenerate", {}),
      result?.changes?.length > 0 && button("Undo its changes and regenerate", { revert: true }),
    ]);
  }

  /** Closes the cards that someone has decided, where the run's log does not say so yet. */
  async #closeSettledAsks() {
    const asks = this.#turns.get(this.#thread.active_run_id)?.asks;
    const shown = asks?.waiting ?? [];
    if (shown.length === 0) return;
    const open = (await get("asks", this.#signal)).map(({ request }) => request.request_id);
    for (const id of shown) if (!open.includes(id)) asks.close(id);
  }

  /** Shows that the thread is deleted. What was being written is kept, for a new thread. */
  #showGone() {
    const draft = takeDraft(this.#id);
    restoreDraft(null, draft);
    this.#gone = true;
    clear();
    showTitle("No such thread");
    const hint = draft.text ? "What you were writing is kept in a new thread." : "It may have been deleted.";
    const gone = notice("This thread does not exist", hint, h("a.button", { href: "#" }, "Start a new thread"));
    fill($("transcript"), [gone]);
  }

  /** Follows a first message to the thread that it made, and takes along what has been typed since. */
  async #sent(from, thread) {
    if (from === null && this.#id === null && !this.#signal.aborted) {
      restoreDraft(thread, takeDraft(null));
      history.replaceState(null, "", `#${new URLSearchParams({ thread })}`);
      this.#id = thread;
      openComposer(thread);
    }
    await this.#refresh();
  }

  /** Sends a decision, and returns false if the ask was settled already. */
  async #decide(run, verb, fields) {
    const body = { run_id: run.id, ...fields };
    return Boolean(await insist("POST", `tool-call/${verb}`, { body }).catch(ignoring("too_late")));
  }

  async #stop() {
    if (matchMedia("(hover: hover)").matches) $("message").focus();
    await insist("POST", `chat/${this.#thread.active_run_id}/cancel`);
    await this.#refresh();
  }

  async #regenerate(options) {
    const response = await insist("POST", `${this.#path}/regenerate`, { body: { run_id: newRunId(), ...options } });
    response.body.cancel();
    stickToEnd();
    await this.#refresh();
  }

  async #rename(title) {
    await insist("PATCH", this.#path, { body: { title } });
    await this.#refresh();
  }

  async #delete() {
    if (!confirm("Delete this thread and its history?")) return;
    await insist("DELETE", this.#path).catch(ignoring("not_found"));
    if (!this.#signal.aborted) location.hash = "";
  }
}

function notice(title, text, ...more) {
  return h("div.welcome", {}, h("h2", {}, title), h("p", {}, text), more);
}
