// A turn's todo list.

import { fill, h, icon } from "./dom.js";

const STATES = { completed: "done", in_progress: "current", cancelled: "stopped" };

export class Todos {
  #summary = h("summary");
  #list = h("ul");
  element = h("details.todos", { hidden: true }, this.#summary, this.#list);

  show(items) {
    const done = items.filter(({ status }) => status === "completed").length;
    const current = items.find(({ status }) => status === "in_progress");
    this.element.hidden = items.length === 0;
    fill(this.#summary, [
      h("span.name", {}, "Todos"),
      h("span.aside", {}, `${done} of ${items.length} done`),
      current && h("span.gist", {}, current.content),
    ]);
    fill(this.#list, items.map(item));
  }
}

function item({ content, status }) {
  const state = STATES[status] ?? "pending";
  return h(`li.${state}`, {}, icon(state, status.replace("_", " ")), content);
}
