// Sorts the events of any number of sessions into turns, and draws the latest of them, read-only.
//
// A log only grows, so it is not always in order: a collector brings in old turns after newer ones, and the rest
// of a turn that a reader lost sight of can come at any later time. So turns stand in the order of their start,
// and an event goes to the turn that was under way at its time.

import { h } from "./dom.js";
import { keepingPlace } from "./frame.js";
import { Subagents } from "./subagents.js";
import { Turn } from "./turn.js";

export const AT_ONCE = 50; // turns; earlier ones are drawn when they are asked for

export class Transcript {
  #list = h("div.turns");
  #button = h("button.earlier", { hidden: true, onclick: () => this.#showEarlier() }, "Show earlier turns");
  element = h("div.turns", {}, this.#button, this.#list);
  #sessions = new Map(); // by id: {title, headings, subagents, turns, current}
  #records = []; // one for each turn: {session, id, began, events, started, status, abandoned, turn, extra, element}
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
      if (event.message) this.#insert({ note: event.message });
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
    this.#records.forEach(abandon);
  }

  #session(id) {
    if (!this.#sessions.has(id)) {
      this.#sessions.set(id, { title: id, headings: [], subagents: new Subagents(), turns: [] });
    }
    return this.#sessions.get(id);
  }

  /** Returns the turn that an event belongs to. What trails a result, such as a title's cost, begins none. */
  #recordFor(session, event) {
    const { type, subagent_task_id } = event;
    const opens = !subagent_task_id && (type === "run_started" || type === "turn_started");
    const previous = session.current;
    if (!previous || (opens && (previous.started || previous.status))) {
      if (previous?.began === undefined) abandon(previous); // otherwise the times will tell
      session.current = { session, events: [] };
      session.turns.push(session.current);
      this.#insert(session.current);
    } else if (!opens) {
      session.current = otherTurn(session, event) ?? previous;
    }
    const record = session.current;
    if (type === "turn_started" && opens) this.#start(record, event);
    if (type === "step_started") record.started ||= !subagent_task_id;
    if (type === "result") record.status = event.status;
    return record;
  }

  /** Moves a turn to its place in time. It replaces the same turn from another log. */
  #start(record, { turn_id, time }) {
    const { session } = record;
    const twin = turn_id && session.turns.find(({ id }) => id === turn_id);
    if (twin) this.#remove(twin);
    Object.assign(record, { id: turn_id, began: time ?? undefined, started: true });
    const isLater = ({ began }) => began > record.began;
    const others = session.turns.filter((other) => other !== record && other !== twin);
    const earlier = others.filter((other) => !isLater(other));
    session.turns = [...earlier, record, ...others.filter(isLater)];
    abandon(earlier.at(-1));
    if (this.#records.some(isLater)) {
      this.#remove(record);
      this.#insert(record, this.#records.findIndex(isLater));
    }
  }

  #insert(record, position = this.#records.length) {
    const next = this.#records[position];
    this.#records.splice(position, 0, record);
    if (this.#first === null) return;
    if (position < this.#first) this.#first += 1;
    else this.#list.insertBefore(this.#draw(record), next?.element ?? null);
  }

  #remove(record) {
    const position = this.#records.indexOf(record);
    this.#records.splice(position, 1);
    if (position < this.#first) this.#first -= 1;
    record.element?.remove();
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
    record.element ??= this.#build(record);
    return record.element;
  }

  #build(record) {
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

/** Returns the turn that an event names or falls in, if it may be another than the session's current one. */
function otherTurn({ turns, current }, { turn_id, time }) {
  const named = turn_id && turns.findLast(({ id }) => id === turn_id);
  if (named) return named;
  if (time === null || current.began === undefined) return null;
  const turn = turns.findLast(({ began }) => began <= time);
  // An earlier turn that has its true ending takes no more. The event's time is then from a clock that lags.
  const isOver = turn?.status && turn.status !== "failed";
  return isOver && turn.began < current.began ? null : turn;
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
