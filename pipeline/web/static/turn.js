// One turn, drawn from its events.

import { Activity, folded } from "./activity.js";
import { Approval, Form } from "./asks.js";
import { announce, h } from "./dom.js";
import { asText, spend } from "./format.js";

const ENDINGS = { aborted: "Stopped", declined: "Stopped: a request was declined", failed: "Failed" };

export class Turn {
  usages = [];
  todos = null;
  ended = false;
  #root = new Activity();
  #agents = new Map([[null, this.#root]]);
  #cards = new Map();
  #components = new Map();
  #open = h("div.asks"); // below everything else, so that an ask from deep in the tree is never hidden
  #status = h("p.status", {}, "Working");
  #decide;
  element = h("article.turn", {}, this.#root.element, this.#open, this.#status);

  constructor(decide) {
    this.#decide = decide;
  }

  take(event) {
    const agent = this.#agent(event.subagent_task_id);
    switch (event.type) {
      case "text_delta":
      case "thinking":
        return agent.write(event);
      case "assistant_message":
        return agent.settle();
      case "tool_input_started":
        return agent.call(event.tool_use_id, event.tool_name);
      case "tool_use":
        return this.#use(agent, event);
      case "tool_result":
        return agent.call(event.tool_use_id, event.tool_name).end(event);
      case "subagent_started":
        return agent.call(event.task_id).delegate(this.#agent(event.task_id), event.agent);
      case "subagent_completed":
        this.#agents.get(event.task_id)?.stop();
        return agent.find(event.task_id)?.delegated(event);
      case "todo_list_updated":
        return agent === this.#root && (this.todos = event.items);
      case "usage":
        return this.usages.push(event.usage);
      case "approval_requested":
        return this.#ask(new Approval(event, this.#decide)).show(agent.find(event.tool_use_id)?.input ?? {});
      case "user_input_request":
        agent.find(event.tool_use_id)?.hide();
        return this.#ask(new Form(event, this.#decide));
      case "approval_settled":
      case "user_input_settled":
        return this.#settle(agent, event);
      case "retry":
        return agent.add(h("p.note", {}, `Retry ${event.attempt}: ${event.message}`));
      case "warning":
        return agent.add(h("p.note", {}, event.message));
      case "compaction":
        return agent.add(folded("reasoning", "Conversation summarised", h("div.text", {}, event.summary)));
      case "ui":
        return this.#component(agent, event);
      case "result":
        return this.#end(event);
    }
  }

  /** A subagent that began before this turn has no call to hang from, and gets a row of its own. */
  #agent(task) {
    if (!this.#agents.has(task)) {
      const child = new Activity();
      const parent = [...this.#agents.values()].find((agent) => agent.find(task)) ?? this.#root;
      this.#agents.set(task, child);
      parent.call(task).delegate(child);
    }
    return this.#agents.get(task);
  }

  #use(agent, { tool_use_id, tool_name, input }) {
    const call = agent.call(tool_use_id, tool_name);
    call.begin(input);
    if (tool_name === "todowrite" && agent === this.#root) call.hide();
    for (const card of this.#cards.values()) if (card.request.tool_use_id === tool_use_id) card.show?.(input);
  }

  #ask(card) {
    this.#cards.set(card.request.request_id, card);
    this.#open.append(card.element);
    announce(card.element.ariaLabel);
    return card;
  }

  #settle(agent, event) {
    const card = this.#cards.get(event.request_id);
    if (!card) return;
    this.#cards.delete(event.request_id);
    card.element.remove();
    const call = card instanceof Approval && agent.find(card.request.tool_use_id);
    if (call) call.note(event.decision);
    else agent.add(card.outcome(event));
    announce("");
  }

  #component(agent, { id, component, props }) {
    const element = folded("reasoning", component, h("pre.output", {}, asText(props)));
    if (this.#components.has(id)) this.#components.get(id).replaceWith(element);
    else agent.add(element);
    this.#components.set(id, element);
  }

  #end({ status, usage, error }) {
    this.ended = true;
    this.usages = [usage];
    for (const agent of this.#agents.values()) agent.stop();
    this.element.dataset.status = status;
    if (status === "failed" && error) this.#status.before(h("p.failure", {}, error.message));
    this.#status.textContent = [ENDINGS[status], spend(this.usages)].filter(Boolean).join(" · ");
    announce(ENDINGS[status] ?? "The answer is complete.");
  }
}
