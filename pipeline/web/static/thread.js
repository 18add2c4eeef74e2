// A thread. The page keeps nothing: all that it shows is read from the service, so a reload misses nothing.

import { follow, get, request } from "./api.js";
import { $, action, complain, fill, h, refill } from "./dom.js";
import { showTitle, showTotals, stick } from "./frame.js";
import { Turn } from "./turn.js";

const AT_ONCE = 20; // turns; earlier ones are read when they are asked for
const PAUSES = {
  failed: "the last turn failed",
  cancelled: "you stopped",
  quota_exceeded: "the quota is spent",
};

export class Thread {
  #id;
  #signal;
  #refresh;
  #thread = { runs: [] };
  #turns = new Map(); // by run id
  #hidden; // how many of the first runs are not shown
  #earlier = h("button.earlier", { onclick: () => this.#showEarlier() }, "Show earlier turns");

  /** With no `id`, the first message makes the thread. `refresh` has the whole page brought up to date. */
  constructor(id, signal, refresh) {
    [this.#id, this.#signal, this.#refresh] = [id, signal, refresh];
    $("composer").hidden = false;
    $("composer").onsubmit = action(() => this.#send());
    $("stop").onclick = action(() => this.#change("POST", `chat/${this.#thread.active_run_id}/cancel`));
    $("rename").onclick = action(() => this.#rename());
    $("delete").onclick = action(() => this.#delete());
    if (id) return;
    showTitle("New thread");
    const hint = "OpenCode does the work. You see each step, and decide when it asks.";
    fill($("transcript"), [h("div.welcome", {}, h("h2", {}, "What shall we work on?"), h("p", {}, hint))]);
  }

  get #path() {
    return `threads/${encodeURIComponent(this.#id)}`;
  }

  async sync() {
    if (!this.#id) return;
    const thread = await get(this.#path, this.#signal);
    const queue = thread.queue.length ? await get(`${this.#path}/queue`, this.#signal) : [];
    this.#thread = thread;
    this.#hidden ??= Math.max(0, thread.runs.length - AT_ONCE);
    showTitle(thread.title || "Untitled");
    $("rename").hidden = $("delete").hidden = false;
    $("stop").hidden = !thread.active_run_id;
    this.#showRuns();
    this.#showQueue(queue, thread.paused);
  }

  #showRuns() {
    const runs = this.#thread.runs.slice(this.#hidden);
    for (const [id, { section }] of this.#turns) {
      if (!runs.some((run) => run.id === id)) section.remove(); // regenerated
    }
    let next = null;
    for (const run of runs.toReversed()) {
      if (!this.#turns.has(run.id)) $("transcript").insertBefore(this.#open(run), next);
      next = this.#turns.get(run.id).section;
    }
    if (!this.#hidden) this.#earlier.remove();
    else if ($("transcript").firstChild !== this.#earlier) $("transcript").prepend(this.#earlier);
    this.#showTotals();
  }

  #showEarlier() {
    stick(false);
    this.#hidden = Math.max(0, this.#hidden - AT_ONCE);
    this.#showRuns();
  }

  #open(run) {
    const turn = new Turn(async (verb, body) => {
      await request("POST", `tool-call/${verb}`, { run_id: run.id, ...body });
      $("scroller").focus({ preventScroll: true });
    });
    const prompt = run.message !== null && h("p.prompt", { dir: "auto" }, run.message);
    const section = h("section.run", {}, prompt, turn.element);
    this.#turns.set(run.id, { turn, section });
    follow(`chat/${run.id}/stream`, 0, this.#signal, (event) => {
      turn.take(event);
      if (["usage", "todo_list_updated", "result"].includes(event.type)) this.#showTotals();
    }).then(() => run.status === "running" && this.#refresh(), complain);
    return section;
  }

  #showTotals() {
    const { runs } = this.#thread;
    const turns = runs.map((run) => this.#turns.get(run.id)?.turn);
    const usages = runs.flatMap((run, index) => turns[index]?.usages ?? [run.usage]);
    showTotals(usages, turns.findLast((turn) => turn?.todos)?.todos);
  }

  #showQueue(queue, paused) {
    const button = (label, method, path) =>
      h("button.quiet", { onclick: action(() => this.#change(method, path)) }, label);
    const row = (name, gist, control) =>
      h("p", {}, h("span.name", {}, name), h("span.gist", {}, gist), control);
    $("queue").hidden = !queue.length;
    refill($("queue"), [queue, paused], () => [
      paused &&
        row("Paused", `because ${PAUSES[paused]}`, button("Resume", "POST", `${this.#path}/queue/resume`)),
      ...queue.map((run) => row("Queued", run.message, button("Remove", "DELETE", `queue/${run.id}`))),
    ]);
  }

  async #send() {
    const message = $("message").value;
    if (!message.trim()) return;
    $("message").value = "";
    try {
      const response = await request("POST", "chat", { message, thread_id: this.#id });
      response.body.cancel(); // the run is followed like any other, once it is the thread's
      stick();
      if (this.#id) this.#refresh();
      else location.hash = new URLSearchParams({ thread: response.headers.get("X-Agent-Thread-Id") });
    } catch (error) {
      $("message").value = message + $("message").value;
      throw error;
    }
  }

  async #change(method, path, body) {
    await request(method, path, body);
    this.#refresh();
  }

  async #rename() {
    const title = prompt("Name of this thread", this.#thread.title);
    if (title) await this.#change("PATCH", this.#path, { title });
  }

  async #delete() {
    if (!confirm("Delete this thread and its history?")) return;
    await request("DELETE", this.#path);
    location.hash = "";
  }
}
