// What one agent did, in order: text, reasoning and tool calls. A subagent's is nested in its parent's.

import { fill, h, icon } from "./dom.js";
import { fields, gist, spend, styled } from "./format.js";

export class Activity {
  element = h("div.activity");
  #parts = new Map();
  #calls = new Map();

  add(element) {
    this.element.append(element);
    return element;
  }

  write({ type, part_id, text }) {
    const key = `${type} ${part_id}`;
    if (!this.#parts.has(key)) {
      const body = h("div.text", { dir: "auto" }, new Text());
      this.#parts.set(key, body);
      this.add(type === "thinking" ? folded("reasoning", "Reasoning", body) : body);
    }
    this.#parts.get(key).lastChild.appendData(text);
  }

  /** Marks up the text that has finished. */
  settle() {
    for (const body of this.#parts.values()) fill(body, styled(body.textContent));
    this.#parts.clear();
  }

  call(id, name = "tool") {
    if (!this.#calls.has(id)) this.#calls.set(id, new Call(name, this));
    return this.#calls.get(id);
  }

  find(id) {
    return this.#calls.get(id);
  }

  /** The turn is over: nothing may look as if it still ran. */
  stop() {
    this.settle();
    for (const call of this.#calls.values()) if (call.state === "running") call.state = "stopped";
  }
}

class Call {
  input = {};
  #body = h("div.body");
  #element;

  constructor(name, activity) {
    this.#element = activity.add(h("div.call", {}, folded("tool", name, this.#body)));
    this.state = "running";
  }

  get state() {
    return this.#part("icon").dataset.state;
  }

  set state(state) {
    this.#part("icon").replaceWith(icon(state));
  }

  begin(input) {
    this.input = input;
    this.#part("gist").textContent = gist(input);
    fill(this.#body, [fields(input)]);
  }

  end({ output, is_error, exit_code }) {
    this.state = is_error || exit_code ? "failed" : "done";
    if (exit_code) this.note(`exit ${exit_code}`);
    if (is_error) this.#element.hidden = false;
    if (output) this.#body.append(h("pre.output", {}, output));
  }

  /** For a call whose outcome is shown in a form of its own. It comes back if it fails. */
  hide() {
    this.#element.hidden = true;
  }

  note(text) {
    if (text) this.#part("aside").append(h("span", {}, text));
  }

  /** Makes this call the root of a subagent's tree. */
  delegate(child, agent) {
    this.#part("name").textContent = agent ? `${agent} subagent` : "subagent";
    this.#element.classList.add("subagent");
    this.#element.append(child.element);
  }

  delegated({ status, usage }) {
    this.note(status === "completed" ? spend([usage]) : status);
  }

  #part(name) {
    return this.#element.firstChild.firstChild.querySelector(`.${name}`);
  }
}

export function folded(kind, name, body) {
  const summary = h("summary", {}, h("span.icon"), h("span.name", {}, name), h("span.gist"), h("span.aside"));
  return h(`details.${kind}`, {}, summary, body);
}
