// Approval cards and question forms. `decide(verb, fields)` settles one; without it, a card is read-only.

import { action, fill, h, icon } from "./dom.js";
import { fields, unmasked } from "./format.js";

const WISHES = { shell: "Run this command?", write: "Change these files?", web: "Use the web?" };

class Card {
  constructor(request, title, decide) {
    this.request = request;
    this.body = h("div.body");
    this.controls = h("fieldset", { disabled: !decide }, this.body);
    this.element = h("form.card", { ariaLabel: title }, h("h3", {}, title), this.controls);
    if (!decide) this.element.append(h("p.hint", {}, "Waiting for a decision in OpenCode."));
    this.send = (verb, values = () => ({})) =>
      action(async () => {
        const body = { request_id: request.request_id, ...values() };
        this.controls.disabled = true;
        await decide(verb, body).finally(() => (this.controls.disabled = false));
      });
  }
}

/** The line that is left of a card once it is settled. */
function decided(decision, detail) {
  const word = decision[0].toUpperCase() + decision.slice(1);
  const mark = icon(["approved", "answered"].includes(decision) ? "done" : "stopped");
  return h("p.decision", { title: detail }, mark, h("span.name", {}, word), h("span.gist", {}, detail));
}

export class Approval extends Card {
  constructor(request, decide) {
    super(request, WISHES[request.action] ?? `Allow ${request.action}?`, decide);
    this.show({});
    if (request.approver) this.controls.append(h("p.hint", {}, `Needs the role “${request.approver}”.`));
    if (!decide) return;
    const remember = h("input", { type: "checkbox" });
    const approve = this.send("approve", () => ({ remember: remember.checked }));
    this.element.onsubmit = (event) => event.preventDefault();
    this.controls.append(
      h(
        "div.actions",
        {},
        h("button.primary", { type: "button", onclick: approve }, "Approve"),
        h("button", { type: "button", onclick: this.send("reject") }, "Reject"),
        h("label.hint", {}, remember, "Remember for this thread"),
      ),
    );
  }

  /** `input` is that of the tool call, which can arrive after the request. */
  show(input) {
    const subject = this.request.resources.join("\n");
    const rest = Object.entries({ ...input, ...this.request.arguments }).filter(
      ([, value]) => value !== subject,
    );
    fill(this.body, [
      subject !== "*" && h("pre.subject", {}, unmasked(subject)),
      fields(Object.fromEntries(rest)),
    ]);
  }

  outcome({ decision, reason }) {
    const { action, resources } = this.request;
    return decided(decision, unmasked(`${action}: ${resources.join(", ")}${reason ? ` (${reason})` : ""}`));
  }
}

export class Form extends Card {
  constructor(request, decide) {
    super(request, request.questions.length > 1 ? "Some questions for you" : "A question for you", decide);
    const questions = request.questions.map((question, index) => field(question, `q${index}`));
    fill(
      this.body,
      questions.map(({ element }) => element),
    );
    if (!decide) return;
    const answers = () => Object.fromEntries(questions.map(({ id, read }) => [id, read()]));
    this.element.onsubmit = this.send("answer", () => ({ answers: answers() }));
    const skip = h("button", { type: "button", onclick: this.send("skip") }, "Skip");
    this.controls.append(h("div.actions", {}, h("button.primary", {}, "Answer"), skip));
  }

  outcome({ decision, answers }) {
    const word = (answer) => YES_NO.find(({ value }) => value === answer)?.label ?? answer;
    const said = ({ id, text }) => (id in answers ? `${text} ${[answers[id]].flat().map(word).join(", ")}` : text);
    return decided(decision, this.request.questions.map(said).join(" · "));
  }
}

const YES_NO = [
  { value: true, label: "Yes" },
  { value: false, label: "No" },
];

/** One question's controls, and `read`, which gives its typed answer or undefined. */
function field(question, name) {
  const { kind } = question;
  const options = kind === "boolean" ? YES_NO : question.options;
  const boxes = options.map(({ value }) => {
    const checked = [question.default].flat().includes(value);
    return h("input", { type: kind === "choices" ? "checkbox" : "radio", name, checked });
  });
  const free = kind !== "boolean" && (question.custom || !options.length) && freeInput(question);
  if (free && kind !== "choices") {
    free.oninput = () => boxes.forEach((box) => (box.checked = false));
    boxes.forEach((box) => (box.onchange = () => (free.value = "")));
  }
  const labels = options.map(({ label, description }, index) =>
    h("label.option", {}, boxes[index], h("span", {}, label, description && h("small", {}, description))),
  );
  const read = () => {
    const values = options.filter((_, index) => boxes[index].checked).map(({ value }) => value);
    if (free?.value) values.push(free.type === "number" ? free.valueAsNumber : free.value);
    return kind === "choices" ? values : values[0];
  };
  const element = h(
    "fieldset.question",
    {},
    h("legend", {}, question.text),
    h("div.options", {}, labels, free),
  );
  return { id: question.id, element, read };
}

function freeInput({ kind, text, options, required, minimum, maximum, default: initial }) {
  if (options.length)
    return h("input", { type: "text", placeholder: "Something else", ariaLabel: "Something else" });
  const numeric = {
    type: "number",
    step: kind === "integer" ? 1 : "any",
    min: minimum ?? "",
    max: maximum ?? "",
  };
  const type = kind === "number" || kind === "integer" ? numeric : { type: "text" };
  return h("input", { ...type, required, value: initial ?? "", ariaLabel: text });
}
