// A turn's open approvals and questions. They stand below all else, so that none hides deep in the tree.

import { Approval } from "./approval.js";
import { announce, h, holdPointer } from "./dom.js";
import { Form } from "./form.js";

const DECISIONS = { approve: "approved", reject: "rejected", answer: "answered", skip: "skipped" };

export class Asks {
  element = h("div.asks", { tabIndex: -1 });
  #asks = new Map(); // by request id: {card, activity, outcome, open}
  #decide;

  /** `decide(verb, fields)` sends a decision, and returns whether it was the first. Without it, cards are read-only. */
  constructor(decide) {
    this.#decide = decide;
  }

  /** The request ids of the cards that still wait. */
  get waiting() {
    return [...this.#asks].filter(([, { open }]) => open).map(([id]) => id);
  }

  /** Shows the card for a request that was made in `activity`, by `subagent` or else by the root. */
  add(request, activity, subagent) {
    if (this.#asks.has(request.request_id)) return;
    const call = activity.find(request.tool_use_id);
    const options = { subagent, input: call?.input, decide: this.#decide && this.#send };
    const card = request.type === "approval_requested" ? new Approval(request, options) : new Form(request, options);
    call?.update(card instanceof Form ? { hidden: true } : { changes: request.changes });
    this.#asks.set(request.request_id, { card, activity, open: true });
    this.element.append(card.element);
    announce(card.element.ariaLabel);
  }

  /** Gives a call's input to its card. OpenCode 1.x asks just before it tells the input. */
  showInput({ tool_use_id, input }) {
    for (const { card, open } of this.#asks.values()) {
      if (open && card instanceof Approval && card.request.tool_use_id === tool_use_id) card.show(input);
    }
  }

  /** Replaces a card with its outcome. A later settlement of the same request corrects that outcome. */
  settle(settlement) {
    const ask = this.#asks.get(settlement.request_id);
    if (!ask) return;
    const { card, activity } = ask;
    if (ask.open) this.#remove(card);
    ask.open = false;
    const call = card instanceof Approval && activity.find(card.request.tool_use_id);
    if (call) {
      call.update({ decision: settlement });
      return;
    }
    const outcome = card.outcome(settlement);
    if (ask.outcome) ask.outcome.replaceWith(outcome);
    else activity.add(outcome);
    ask.outcome = outcome;
  }

  /** Settles a card for which no event has said how it ended. */
  close(request_id, settlement = { decision: "settled" }) {
    if (this.#asks.get(request_id).open) this.settle({ ...settlement, request_id });
  }

  #send = async (verb, fields) => {
    const first = await this.#decide(verb, fields);
    this.close(fields.request_id, first ? { ...fields, decision: DECISIONS[verb] } : undefined);
  };

  #remove({ element }) {
    // The focus goes to the next card and not to its button, so that a key pressed twice decides once.
    if (element.contains(document.activeElement)) {
      (element.nextSibling ?? element.previousSibling ?? this.element).focus({ preventScroll: true });
    }
    if (element.nextSibling && this.#decide) holdPointer();
    element.remove();
    announce("");
  }
}
