// One session of the overview, read-only: all its turns, each with a timeline.

import { get } from "./api.js";
import { $, fill, h, refill } from "./dom.js";
import { moment, spend } from "./format.js";
import { showCost, showTitle } from "./frame.js";
import { statusBadge } from "./table.js";
import { Timeline } from "./timeline.js";
import { AT_ONCE, Transcript } from "./transcript.js";

export class Session {
  #path;
  #signal;
  #facts = h("p.facts");
  #transcript = null;
  #drawn = null; // the transcript that is on the page
  #after = "";

  constructor({ place, signal }) {
    this.#path = `sessions/${encodeURIComponent(place.get("session"))}`;
    this.#signal = signal;
    showTitle("Session");
  }

  async sync() {
    try {
      await this.#readOn();
    } catch (error) {
      if (error.code !== "bad_cursor") throw error;
      [this.#transcript, this.#after] = [null, ""]; // the session's past has changed, as after an undo
      await this.#readOn();
    }
  }

  /** Takes the events that have come since the last time. */
  async #readOn() {
    this.#transcript ??= new Transcript({ headings: false, extra: () => new Timeline() });
    let excerpt;
    do {
      excerpt = await get(`${this.#path}?after=${this.#after}`, this.#signal);
      this.#after = excerpt.next;
      for (const event of excerpt.events) this.#transcript.take(event);
      // In a stream that many sessions share, a million events of others can follow. They are not waited for.
      if (!excerpt.more || excerpt.events.length === 0) this.#show(excerpt);
    } while (excerpt.more);
  }

  #show({ session, more }) {
    if (this.#drawn !== this.#transcript) {
      this.#transcript.show(Math.max(AT_ONCE, this.#drawn?.shown ?? 0));
      this.#drawn = this.#transcript;
      fill($("transcript"), [this.#facts, this.#transcript.element]);
    }
    this.#describe(session, !more && !this.#transcript.shown);
  }

  #describe(session, empty) {
    const { title, project, origin, started, status, usage } = session;
    showTitle(title || "Untitled", { waiting: "waiting", running: "working" }[status]);
    showCost(spend([usage]));
    const facts = [project, origin, moment(started), empty && "Its events are not kept."];
    refill(this.#facts, [facts, status], () => [
      statusBadge(status),
      ...facts.map((fact) => fact && h("span", {}, fact)),
    ]);
  }
}
