// One turn, drawn from its events: the prompt, what the agents did, what they ask, and how it ended.

import { Activity } from "./activity.js";
import { Asks } from "./asks.js";
import { changedFiles } from "./diff.js";
import { announce, fill, folded, h, icon } from "./dom.js";
import { asText, duration, moment, spend } from "./format.js";
import { markdown } from "./markdown.js";
import { Todos } from "./todos.js";

// The icon and the words for each status. `unfinished` is the page's own, for a turn that has no result.
const ENDINGS = {
  completed: ["done", "Completed"],
  aborted: ["stopped", "Stopped"],
  declined: ["stopped", "Stopped: a request was declined"],
  failed: ["failed", "Failed"],
  unfinished: ["stopped", "No ending was recorded"],
};

/** Returns a person's message, with the names of its files. */
export function message({ text, files }) {
  const chips = files.map((name) => h("li.chip", {}, name));
  const attached = chips.length > 0 && h("ul.chips", { ariaLabel: "Attached files" }, chips);
  return h("div.message", {}, text && h("p.prompt", { dir: "auto" }, text), attached);
}

const working = () => [h("span.pulse"), "Working"];

export class Turn {
  usages = [];
  result = null;
  #root = new Activity();
  #activities = new Map([[null, this.#root]]); // by task id
  #components = new Map();
  #subagents;
  #prompt = h("div.asked");
  #prompted = false;
  #todos = new Todos();
  #closing = []; // what the result adds above the status
  #status = h("p.status", {}, working());
  #began = null;
  #model = null;

  /** All turns of a conversation share one `Subagents`. For `decide`, see `Asks`. */
  constructor(subagents, decide = null) {
    this.#subagents = subagents;
    this.asks = new Asks(decide);
    const parts = [this.#prompt, this.#root.element, this.#todos.element, this.asks.element, this.#status];
    this.element = h("article.turn", {}, parts);
  }

  /** Shows the message that the turn answers, ahead of the `user_message` event that repeats it. */
  showPrompt(prompt) {
    fill(this.#prompt, [message(prompt)]);
  }

  take(event) {
    const task = event.subagent_task_id;
    const activity = this.#activity(task);
    const call = () => activity.call(event.tool_use_id, event.tool_name);
    this.#began ??= event.time;
    switch (event.type) {
      case "user_message":
        return task || this.#userMessage(event); // a subagent's brief is in the input of its call
      case "step_started":
        return task || this.#step(event);
      case "text_delta":
      case "thinking":
        return activity.write(event);
      case "assistant_message":
        return activity.endMessage();
      case "tool_input_started":
        return call();
      case "tool_use":
        call().update({ use: event });
        if (event.tool_name === "todowrite" && !task) call().update({ hidden: true });
        return this.asks.showInput(event);
      case "tool_output":
        return call().print(event.output);
      case "tool_result":
        return call().update({ result: event });
      case "subagent_started":
      case "subagent_completed":
        return this.#subagent(activity, event);
      case "todo_list_updated":
        return task || this.#todos.show(event.items);
      case "usage":
        return this.usages.push(event.usage);
      case "approval_requested":
      case "user_input_request":
        return this.asks.add(event, activity, task && this.#subagents.facts(task));
      case "approval_settled":
      case "user_input_settled":
        return this.asks.settle(event);
      case "retry":
        return activity.add(h("p.note", {}, `Retry ${event.attempt}: ${event.message}`));
      case "warning":
        return activity.add(h("p.note", {}, event.message));
      case "compaction":
        return activity.add(folded("reasoning", "Conversation summarised", h("div.text", {}, markdown(event.summary))));
      case "ui":
        return this.#component(activity, event);
      case "result":
        return this.#end(event);
    }
  }

  /** Ends a turn whose result will never come, as when the session's next turn has begun. */
  abandon() {
    if (!this.result) this.#end({ status: "unfinished" });
  }

  /** Returns an agent's activity. A subagent that began in an earlier turn gets a new row in this one. */
  #activity(task, parent) {
    if (!this.#activities.has(task)) {
      parent ??= [...this.#activities.values()].find((activity) => activity.find(task)) ?? this.#root;
      const activity = new Activity();
      this.#activities.set(task, activity);
      parent.call(task).element.append(activity.element);
      this.#subagents.attach(task, parent.call(task));
    }
    return this.#activities.get(task);
  }

  /** A step after the ending shows that the ending was a guess, by a reader that had lost sight of the turn. */
  #step({ model }) {
    this.#model = model;
    if (!["failed", "unfinished"].includes(this.result?.status)) return;
    this.result = null;
    for (const element of this.#closing.splice(0)) element.remove();
    delete this.element.dataset.status;
    fill(this.#status, working());
  }

  #userMessage(event) {
    if (event.synthetic) return;
    if (this.#prompted) this.#root.add(message(event));
    else this.showPrompt(event);
    this.#prompted = true;
  }

  #subagent(parent, event) {
    const activity = this.#activity(event.task_id, parent);
    this.#subagents.take(event);
    if (event.type === "subagent_completed") activity.stop();
  }

  #component(activity, { id, component, props }) {
    const element = folded("reasoning", component, h("pre.output", {}, asText(props)));
    if (this.#components.has(id)) this.#components.get(id).replaceWith(element);
    else activity.add(element);
    this.#components.set(id, element);
  }

  /** Shows how the turn ended. A second result replaces the first, which was a guess. */
  #end(result) {
    const { status, usage, error, background = [], changes, value, truncated, duration_ms } = result;
    const [state, words] = ENDINGS[status];
    this.result = result;
    if (usage) this.usages = [usage];
    for (const id of this.asks.waiting) this.asks.close(id, { decision: "unanswered" });
    for (const [task, activity] of this.#activities) if (!background.includes(task)) activity.stop(background);
    this.element.dataset.status = status;
    for (const element of this.#closing) element.remove();
    this.#closing = [
      value !== null && value !== undefined && h("pre.output", {}, asText(value)),
      changes?.length > 0 && changedFiles(changes),
      truncated && h("p.note", {}, "The answer is cut short, because the model reached its output limit."),
      status === "failed" && error && !truncated && h("p.failure", {}, error.message),
    ].filter(Boolean);
    this.#status.before(...this.#closing);
    const facts = [moment(this.#began), duration(duration_ms), this.#model, spend(this.usages)];
    const details = h("span", {}, h("span.name", {}, words), facts.map((fact) => fact && ` · ${fact}`));
    fill(this.#status, [icon(state, ""), details]);
    announce(words);
  }
}
