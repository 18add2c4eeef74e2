// The card on which a person approves or rejects a tool call.

import { Card, decided } from "./card.js";
import { changedFiles } from "./diff.js";
import { decisive, fill, h } from "./dom.js";
import { fields, unmasked } from "./format.js";

const TITLES = { shell: "Run this command?", write: "Make this change?", web: "Use the web?" };

export class Approval extends Card {
  constructor(request, { input, ...options }) {
    super(request, TITLES[request.action] ?? `Allow ${request.action}?`, options);
    this.show(input ?? {});
    const remember = h("input", { type: "checkbox" });
    const reason = h("input", { type: "text", ariaLabel: "Reason", placeholder: "Reason, if you reject" });
    const approve = decisive("button.primary", "Approve", () => this.send("approve", { remember: remember.checked }));
    const reject = decisive("button", "Reject", () => this.send("reject", { reason: reason.value.trim() || null }));
    reason.onkeydown = (event) => {
      if (event.key === "Enter" && !event.isComposing) reject.click();
    };
    this.offer(
      request.approver && h("p.hint", {}, `Needs the role “${request.approver}”.`),
      h("label.hint.remember", {}, remember, `Remember: allow ${rememberedScope(request)} in this thread`),
      h("div.actions", {}, approve, reject, reason),
    );
  }

  /** Draws what is to be approved. `input` is that of the tool call, which can arrive after the request. */
  show(input) {
    const { action, resources, changes } = this.request;
    if (changes?.length && changes.every(({ patch }) => patch !== null)) {
      fill(this.body, [changedFiles(changes, { open: true })]);
      return;
    }
    const values = { ...input, ...this.request.arguments };
    // The resources of a shell line leave out `cd` and redirections, so the line itself is shown.
    const isLine = action === "shell" && typeof values.command === "string";
    const subject = isLine ? values.command : resources.join("\n");
    const others = Object.entries(values).filter(([, value]) => value !== subject);
    fill(this.body, [
      !["*", ""].includes(subject) && h("pre.subject", {}, unmasked(subject)),
      fields(Object.fromEntries(others)),
    ]);
  }

  /** Returns the line that replaces the card, where there is no row of a call to carry the decision. */
  outcome({ decision, reason }) {
    const { action, resources } = this.request;
    const subject = h("p", {}, unmasked(`${action}: ${resources.join(", ")}`));
    return decided(decision, subject, reason && h("p", {}, `Reason: ${reason}`));
  }
}

/** Says which later calls the engine approves by itself, once this one is remembered. */
function rememberedScope({ action, resources }) {
  if (action === "shell") return "this exact command";
  if (resources.length === 0 || resources.includes("*")) return `${action} with these exact arguments`;
  if (action === "write") return `any change to ${resources.length > 1 ? "these files" : "this file"}`;
  return `${action} on ${unmasked(resources.join(", "))}`;
}
