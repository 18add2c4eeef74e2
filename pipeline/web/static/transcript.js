// Sorts the events of any number of sessions into turns, and draws the latest of them, read-only.

import { h } from "./dom.js";
import { keepingPlace } from "./frame.js";
import { Subagents } from "./subagents.js";
import { Turn } from "./turn.js";

export const AT_ONCE = 50; // turns; earlier ones are drawn when they are asked for

export class Transcript {
  #list = h("div.turns");
  #button = h("button.earlier", { hidden: true, onclick: () => this.#showEarlier() }, "Show earlier turns");
  element = h("div.turns", {}, this.#button, this.#list);
  #sessions = new Map(); // by id: {title, headings, subagents, latest}
  #records = []; // one for each turn: {session, events, started, ended, abandoned, turn, extra}
  #first = null; // the position of the first record that is drawn; null before `show`
  #usages = new Map(); // by call id, since two writers may log the same call
  #options;

  /**
   * With `headings`, each turn says which session it is from. `extra()` returns an `{element, take(event)}`
   * to stand below each turn and get its events. `earlier()` is called when the user asks for turns from
   * before the first event.
   */
  constructor({ headings = true, extra = null, earlier = null } = {}) {
    this.#options = { headings, extra, earlier };
  }

  get usages() {
    return [...this.#usages.values()];
  }

  /** How many turns are drawn. */
  get shown() {
    return this.#list.childElementCount;
  }

  take(event) {
    if (event.type === "usage") this.#usages.set(event.call_id, event.usage);
    if (!event.root_session_id) {
      if (event.message) this.#append({ note: event.message });
      return;
    }
    const session = this.#session(event.root_session_id);
    if (event.type === "subagent_started" || event.type === "subagent_completed") session.subagents.take(event);
    if (event.type === "title" && !event.subagent_task_id) {
      session.title = event.title;
      for (const heading of session.headings) heading.textContent = event.title;
      return;
    }
    const record = this.#recordFor(session, event);
    if (record.turn) deliver(record, event);
    else record.events.push(event);
  }

  /** Draws the latest `count` turns, and from now on each new one. */
  show(count = AT_ONCE) {
    this.#first = this.#records.length;
    this.#drawEarlier(count);
  }

  /** Ends the turns that are still open, because no more events will come. */
  end() {
    for (const { latest } of this.#sessions.values()) abandon(latest);
  }

  #session(id) {
    if (!this.#sessions.has(id)) this.#sessions.set(id, { title: id, headings: [], subagents: new Subagents() });
    return this.#sessions.get(id);
  }

  /** Returns the turn that an event belongs to. What trails a result, such as a title's cost, begins none. */
  #recordFor(session, { type, subagent_task_id }) {
    const previous = session.latest;
    const opens = !subagent_task_id && (type === "run_started" || type === "turn_started");
    if (!previous || (opens && (previous.started || previous.ended))) {
      abandon(previous);
      session.latest = { session, events: [] };
      this.#append(session.latest);
    }
    if (type === "result") session.latest.ended = true;
    if (type === "turn_started" || type === "step_started") session.latest.started ||= !subagent_task_id;
    return session.latest;
  }

  #append(record) {
    this.#records.push(record);
    if (this.#first !== null) this.#list.append(this.#draw(record));
  }

  #showEarlier() {
    if (this.#first > 0) keepingPlace(() => this.#drawEarlier(AT_ONCE));
    else this.#options.earlier();
  }

  #drawEarlier(count) {
    const records = this.#records.slice(Math.max(0, this.#first - count), this.#first);
    this.#first -= records.length;
    this.#list.prepend(...records.map((record) => this.#draw(record)));
    this.#button.hidden = this.#first === 0 && !this.#options.earlier;
  }

  #draw(record) {
    if (record.note) return h("p.note", {}, record.note);
    const { session } = record;
    const heading = this.#options.headings && h("h2.session", {}, session.title);
    if (heading) session.headings.push(heading);
    record.turn = new Turn(session.subagents);
    record.extra = this.#options.extra?.();
    for (const event of record.events.splice(0)) deliver(record, event);
    if (record.abandoned) record.turn.abandon();
    return h("section.run", {}, heading, record.turn.element, record.extra?.element);
  }
}

function abandon(record) {
  if (!record) return;
  record.abandoned = true;
  record.turn?.abandon();
}

function deliver({ turn, extra }, event) {
  turn.take(event);
  extra?.take(event);
}
