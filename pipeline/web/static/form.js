// The card on which a person answers the model's questions.

import { Card, decided } from "./card.js";
import { decisive, fill, h } from "./dom.js";

const YES_NO = [
  { value: true, label: "Yes" },
  { value: false, label: "No" },
];

export class Form extends Card {
  #fields;
  #problem = h("p.invalid", { role: "alert" });

  constructor(request, options) {
    super(request, request.questions.length > 1 ? "Some questions for you" : "A question for you", options);
    this.#fields = request.questions.map((question, index) => new Field(question, `q${index}`));
    fill(
      this.body,
      this.#fields.map(({ element }) => element),
    );
    this.body.inert = !options.decide;
    const answer = decisive("button.primary", "Answer", () => this.#answer());
    const skip = decisive("button", "Skip", () => this.send("skip"));
    this.offer(this.#problem, h("div.actions", {}, answer, skip));
    this.body.oninput = () => (this.#problem.textContent = "");
    // Enter leads on to the next question, and sends the answers only from the last.
    this.#fields.forEach((field, index) => {
      field.element.onkeydown = (event) => {
        if (event.key !== "Enter" || event.isComposing) return;
        event.preventDefault();
        if (index + 1 < this.#fields.length) this.#fields[index + 1].focus();
        else answer.click();
      };
    });
  }

  async #answer() {
    if (!this.element.reportValidity()) return;
    const empty = this.#fields.filter((field) => field.isEmpty);
    const missing = empty.length === this.#fields.length ? empty[0] : empty.find(({ question }) => question.required);
    if (missing) {
      this.#problem.textContent = `Answer “${missing.question.text}”, or skip.`;
      missing.focus();
      return;
    }
    const answers = Object.fromEntries(this.#fields.map((field) => [field.question.id, field.value]));
    await this.send("answer", { answers });
  }

  /** Returns the lines that replace the card: each question, and its answer in full. */
  outcome({ decision, answers = {}, reason }) {
    const lines = this.request.questions.map((question) => {
      const said = [answers[question.id] ?? []].flat().map((value) => labelOf(question, value));
      return h("p", {}, question.text, " ", h("strong", {}, said.join(", ")));
    });
    return decided(decision, lines, reason && h("p", {}, `Reason: ${reason}`));
  }
}

const optionsOf = (question) => (question.kind === "boolean" ? YES_NO : question.options);
const labelOf = (question, answer) => optionsOf(question).find(({ value }) => value === answer)?.label ?? answer;

/** The controls of one question: its options, and a box for an answer of one's own. */
class Field {
  #options;
  #boxes;
  #free = null;

  constructor(question, name) {
    this.question = question;
    this.#options = optionsOf(question);
    const type = question.kind === "choices" ? "checkbox" : "radio";
    const defaults = [question.default].flat();
    this.#boxes = this.#options.map(({ value }) => h("input", { type, name, checked: defaults.includes(value) }));
    if (question.kind !== "boolean" && (question.custom || this.#options.length === 0)) {
      this.#free = freeInput(question);
    }
    if (this.#free && type === "radio") {
      this.#free.oninput = () => this.#boxes.forEach((box) => (box.checked = false));
      for (const box of this.#boxes) box.onchange = () => (this.#free.value = "");
    }
    const labels = this.#options.map(({ label, description }, index) =>
      h("label.option", {}, this.#boxes[index], h("span", {}, label, description && h("small", {}, description))),
    );
    this.element = h("fieldset.question", {}, h("legend", {}, question.text), h("div.options", {}, labels, this.#free));
  }

  /** The answer in the question's own type, or undefined. */
  get value() {
    return this.question.kind === "choices" ? this.#values() : this.#values()[0];
  }

  get isEmpty() {
    return this.#values().length === 0;
  }

  focus() {
    this.element.querySelector("input").focus();
  }

  #values() {
    const values = this.#options.filter((_, index) => this.#boxes[index].checked).map(({ value }) => value);
    if (this.#free?.value.trim()) values.push(this.#free.type === "number" ? this.#free.valueAsNumber : this.#free.value);
    return values;
  }
}

function freeInput({ kind, text, options, minimum, maximum, default: initial }) {
  if (options.length > 0) return h("input", { type: "text", placeholder: "Something else", ariaLabel: "Something else" });
  const common = { value: initial ?? "", ariaLabel: text };
  if (kind !== "number" && kind !== "integer") return h("input", { type: "text", ...common });
  const step = kind === "integer" ? 1 : "any";
  return h("input", { type: "number", step, min: minimum ?? "", max: maximum ?? "", ...common });
}
