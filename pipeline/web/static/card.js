// What the cards for approvals and for questions share.

import { subagentName } from "./call.js";
import { h, icon } from "./dom.js";

export class Card {
  body = h("div.body");
  #decide;
  #controls;

  /**
   * `subagent` is the one that asks, if any. `decide(verb, fields)` sends a decision; without it the card is
   * read-only.
   */
  constructor(request, title, { subagent, decide }) {
    this.request = request;
    this.#decide = decide;
    this.#controls = h("fieldset", {}, this.body);
    const task = subagent?.description ? `: ${subagent.description}` : "";
    this.element = h(
      "form.card",
      { ariaLabel: title, tabIndex: -1, onsubmit: (event) => event.preventDefault() },
      h("h3", {}, title),
      subagent && h("p.hint.asker", {}, `Asked by the ${subagentName(subagent)}${task}`),
      this.#controls,
      !decide && h("p.hint", {}, "Waiting for a decision in OpenCode."),
    );
  }

  /** Adds controls below the body, unless the card is read-only. */
  offer(...controls) {
    if (this.#decide) this.#controls.append(...controls.filter(Boolean));
  }

  /** Sends a decision. The controls are off until the service has answered. */
  async send(verb, fields = {}) {
    this.element.focus({ preventScroll: true }); // a control that is turned off would lose the focus
    this.#controls.disabled = true;
    try {
      await this.#decide(verb, { request_id: this.request.request_id, ...fields });
    } finally {
      this.#controls.disabled = false;
    }
  }
}

/** Returns what is left of a card once it is settled. */
export function decided(decision, ...details) {
  const word = decision[0].toUpperCase() + decision.slice(1);
  const mark = icon(["approved", "answered"].includes(decision) ? "done" : "stopped");
  return h("div.decision", {}, mark, h("span.name", {}, word), h("div.details", {}, ...details));
}
