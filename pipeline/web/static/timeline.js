// A turn's steps, tool calls and subagents, as bars on one scale of time.

import { batched, fill, folded, h } from "./dom.js";
import { duration, gist, plural } from "./format.js";

export class Timeline {
  #bars = new Map(); // by kind and id: {kind, name, about, task, start, end, own, failed}
  #start = null;
  #end = null;
  #list = h("ol");
  element = folded("timeline", "Timeline", this.#list);
  #redraw = batched(() => this.#draw());

  constructor() {
    this.element.hidden = true;
    this.element.ontoggle = () => this.#draw();
  }

  take(event) {
    if (event.time === null || event.type === "text_delta" || event.type === "thinking") return;
    this.#start ??= event.time;
    switch (event.type) {
      case "step_started":
        this.#begin("step", event.message_id, event, event.model ?? "Model", "");
        break;
      case "usage":
        this.#finish("step", event.call_id, event, { own: event.duration_ms });
        break;
      case "assistant_message":
        this.#finish("step", event.message_id, event);
        break;
      case "tool_use":
        this.#begin("tool", event.tool_use_id, event, event.tool_name, gist(event));
        break;
      case "tool_result":
        this.#finish("tool", event.tool_use_id, event, { own: event.duration_ms, failed: event.is_error });
        break;
      case "subagent_started":
        this.#bars.delete(`tool ${event.task_id}`); // the subagent's bar stands for its call
        this.#begin("subagent", event.task_id, event, event.agent ?? "Subagent", event.description ?? "");
        break;
      case "subagent_completed":
        this.#finish("subagent", event.task_id, event, { failed: event.status === "failed" });
        break;
      case "result":
        break;
      default:
        return; // what trails a turn, such as its title, must not stretch the scale
    }
    this.#start = Math.min(this.#start, event.time);
    this.#end = Math.max(this.#end, event.time);
    this.#redraw();
  }

  #begin(kind, id, event, name, about) {
    this.#bars.set(`${kind} ${id}`, { kind, id, name, about, task: event.subagent_task_id, start: event.time });
  }

  #finish(kind, id, event, facts = {}) {
    const bar = this.#bars.get(`${kind} ${id}`);
    if (bar) Object.assign(bar, { end: bar.end ?? event.time }, facts);
  }

  #draw() {
    const bars = [...this.#bars.values()];
    const counts = [
      ["step", "step"],
      ["tool", "tool call"],
      ["subagent", "subagent"],
    ].flatMap(([kind, noun]) => {
      const count = bars.filter((bar) => bar.kind === kind).length;
      return count ? [plural(count, noun)] : [];
    });
    this.element.hidden = bars.length === 0;
    this.element.querySelector(".gist").textContent = counts.join(" · ");
    if (!this.element.open) return;
    // A subagent that began in an earlier turn has no bar here, so its work stands with the root's.
    const byOwner = Map.groupBy(bars, (bar) => (this.#bars.has(`subagent ${bar.task}`) ? bar.task : null));
    const rowsOf = (task, depth) =>
      (byOwner.get(task) ?? []).flatMap((bar) => [
        this.#row(bar, depth),
        ...(bar.kind === "subagent" ? rowsOf(bar.id, depth + 1) : []),
      ]);
    fill(this.#list, rowsOf(null, 0));
  }

  #row({ kind, name, about, start, end, own, failed }, depth) {
    const share = (ms) => `${(100 * ms) / Math.max(1, this.#end - this.#start)}%`;
    // A step lasts until its tools have ended, and a tool may first wait for approval. `own` leaves that out.
    const length = own ?? (end ?? this.#end) - start;
    const from = kind === "tool" && end !== undefined ? Math.max(start, end - length) : start;
    const bar = h(`span.bar.of-${failed ? "failure" : kind}`);
    Object.assign(bar.style, { left: share(from - this.#start), width: share(Math.max(0, length)) });
    const label = h("span.label", { title: `${name} ${about}` }, h("span.name", {}, name), h("span.gist", {}, about));
    label.style.paddingLeft = `${Math.min(depth, 4) * 0.875}rem`;
    const took = end === undefined ? "not ended" : duration(length);
    return h("li", {}, label, h("span.track", {}, bar), h("span.aside", {}, took));
  }
}
