// A stream that something else is writing, read-only. It can hold the turns of many sessions at once.

import { follow, get } from "./api.js";
import { $, complain, h } from "./dom.js";
import { showTitle, showTotals } from "./frame.js";
import { Turn } from "./turn.js";

const RECENT = 20_000; // events; a stream can hold millions

export class Watch {
  #turns = new Map(); // the latest of each root session
  #titles = new Map();
  #usages = [];
  #todos = null;

  constructor(name, signal) {
    showTitle(name);
    this.#follow(name, signal).catch(complain);
  }

  sync() {}

  async #follow(name, signal) {
    const head = (await get("streams", signal)).find((stream) => stream.name === name);
    if (!head) throw new Error("There is no such stream.");
    const after = Math.max(head.first - 1, head.last - RECENT);
    const skipped = after ? ` The first ${after.toLocaleString("en")} events are not shown or counted.` : "";
    $("transcript").append(h("p.note", {}, `A read-only view of this stream.${skipped}`));
    await follow(`streams/follow?${new URLSearchParams({ name })}`, after, signal, (event) =>
      this.#take(event),
    );
  }

  #take(event) {
    const session = `${event.origin} ${event.root_session_id}`;
    const atRoot = !event.subagent_task_id;
    if (event.type === "title" && atRoot) this.#titles.set(session, event.title);
    if (event.type === "usage") this.#usages.push(event.usage);
    if (event.type === "todo_list_updated" && atRoot) this.#todos = event.items;
    if (["usage", "todo_list_updated"].includes(event.type)) showTotals(this.#usages, this.#todos);
    if (!event.root_session_id) return $("transcript").append(h("p.note", {}, event.message));
    const { turn, heading } = this.#turn(session, event);
    turn.take(event);
    if (event.type !== "text_delta") heading.textContent = this.#titles.get(session) ?? event.root_session_id;
  }

  /** A title or a background subagent can trail after a result, and does not begin a turn. */
  #turn(session, { type, root_session_id }) {
    const latest = this.#turns.get(session);
    if (latest && !(latest.turn.ended && ["run_started", "turn_started"].includes(type))) return latest;
    const next = { turn: new Turn(null), heading: h("h2.session", {}, root_session_id) };
    $("transcript").append(h("section.run", {}, next.heading, next.turn.element));
    this.#turns.set(session, next);
    return next;
  }
}
