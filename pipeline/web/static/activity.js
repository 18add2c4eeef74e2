// What one agent did, in order: text, reasoning and tool calls. A subagent's is nested in its parent's.

import { Call } from "./call.js";
import { folded, h } from "./dom.js";
import { GrowingMarkdown } from "./markdown.js";

export class Activity {
  element = h("div.activity");
  #parts = new Map(); // the texts that are being written
  #calls = new Map();

  /** Adds any element at the end. */
  add(element) {
    this.element.append(element);
  }

  /** Adds a delta to its text or reasoning. */
  write({ type, part_id, text }) {
    const key = `${type} ${part_id}`;
    if (!this.#parts.has(key)) {
      const part = new GrowingMarkdown();
      this.#parts.set(key, part);
      this.add(type === "thinking" ? folded("reasoning", "Reasoning", part.element) : part.element);
    }
    this.#parts.get(key).append(text);
  }

  /** Draws the texts of a message that has ended. */
  endMessage() {
    for (const part of this.#parts.values()) part.draw();
    this.#parts.clear();
  }

  /** Returns the row of a tool call, which is added if it is new. */
  call(id, name = "tool") {
    if (!this.#calls.has(id)) {
      this.#calls.set(id, new Call(name));
      this.add(this.#calls.get(id).element);
    }
    return this.#calls.get(id);
  }

  /** Returns the row of a tool call, if there is one. */
  find(id) {
    return this.#calls.get(id);
  }

  /** Marks the calls that are still running as stopped, except those that go on in the `background`. */
  stop(background = []) {
    this.endMessage();
    for (const [id, call] of this.#calls) {
      if (background.includes(id)) call.update({ background: true });
      else call.update({ abandoned: true });
    }
  }
}
