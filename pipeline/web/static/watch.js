// A stream that something else is writing, read-only. It can hold the turns of many sessions at once.

import { follow, get } from "./api.js";
import { $, complain, h } from "./dom.js";
import { showTitle, showTotals } from "./frame.js";
import { Turn } from "./turn.js";

const RECENT = 20_000; // events; a stream can hold millions
const SHOWN = 500; // turns; the page can stay open for weeks

export class Watch {
  #turns = new Map(); // the latest of each root session
  #usages = new Map(); // by call id, since two writers may log the same call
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
    const session = event.root_session_id;
    const atRoot = !event.subagent_task_id;
    if (event.type === "usage") this.#usages.set(event.call_id, event.usage);
    if (event.type === "todo_list_updated" && atRoot) this.#todos = event.items;
    if (["usage", "todo_list_updated"].includes(event.type)) showTotals([...this.#usages.values()], this.#todos);
    if (!session) return event.message && this.#show(h("p.note", {}, event.message));
    const { turn, heading } = this.#turn(session, event);
    turn.take(event);
    if (event.type === "title" && atRoot) heading.textContent = event.title;
  }

  /** A title or a background subagent can trail after a result, and does not begin a turn. */
  #turn(session, { type }) {
    const latest = this.#turns.get(session);
    if (latest && !(latest.turn.ended && ["run_started", "turn_started"].includes(type))) return latest;
    const turn = new Turn(null);
    const heading = h("h2.session", {}, latest?.heading.textContent ?? session);
    const section = h("section.run", {}, heading, turn.element);
    this.#turns.set(session, { turn, heading, section });
    this.#show(section);
    return { turn, heading };
  }

  #show(element) {
    $("transcript").append(element);
    if ($("transcript").childElementCount <= SHOWN + 1) return;
    $("transcript").children[1].remove(); // the first says what this view is
    for (const [session, { section }] of this.#turns) if (!section.isConnected) this.#turns.delete(session);
  }
}
