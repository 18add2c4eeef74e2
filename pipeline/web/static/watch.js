// The view of a stream that something else writes. It can hold millions of events, so it is read from near
// its end, and from further back when the user asks for earlier turns.

import { get } from "./api.js";
import { $, batched, complain, fill, h } from "./dom.js";
import { follow } from "./follow.js";
import { plural, spend } from "./format.js";
import { isAtEnd, keepingPlace, showCost, showTitle } from "./frame.js";
import { AT_ONCE, Transcript } from "./transcript.js";

const RECENT = 20_000; // events that are read at first
const STALE = 1000; // turns; a page that has stayed open for this many starts afresh, to free their memory

export class Watch {
  #name;
  #signal;
  #reach = RECENT; // how many events from the end are read
  #wanted = AT_ONCE; // how many turns are drawn
  #state; // of the stream, when it was last looked up
  #reading = null; // aborts the read under way
  #transcript = null;

  constructor({ place, signal }) {
    this.#name = place.get("stream");
    this.#signal = signal;
    showTitle(this.#name);
  }

  /** Starts to read, unless that is under way. So a stream that failed, or was not there yet, is tried again. */
  async sync() {
    const [head] = await get(`streams?${this.#query}`, this.#signal);
    const stale = this.#transcript?.shown > this.#wanted + STALE && isAtEnd();
    if (stale || head?.state !== this.#state) this.#stop();
    this.#state = head?.state;
    if (this.#reading) return;
    if (head) this.#read(head);
    else fill($("transcript"), [h("p.note", {}, "There is no such stream yet. It will show here once there is.")]);
  }

  get #query() {
    return new URLSearchParams({ name: this.#name });
  }

  #stop() {
    this.#reading?.abort();
    this.#reading = null;
  }

  #read(head) {
    const after = Math.max(head.first - 1, head.last - this.#reach);
    const earlier = after >= head.first ? () => this.#readEarlier() : null;
    const transcript = new Transcript({ earlier });
    this.#reading = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#reading.signal]);
    const showTotal = batched(() => signal.aborted || showCost(total(transcript.usages, after)));
    const take = (event) => {
      transcript.take(event);
      if (event.type === "usage") showTotal();
    };
    const done = () => head.state === "ended";
    const caughtUp = () => {
      if (done()) transcript.end();
      const draw = () => {
        transcript.show(this.#wanted);
        fill($("transcript"), [h("p.note", {}, "A read-only view of this stream."), transcript.element]);
      };
      if (this.#transcript && !isAtEnd()) keepingPlace(draw);
      else draw();
      this.#transcript = transcript;
      showTotal();
    };
    follow(`streams/follow?${this.#query}`, { after, signal, take, caughtUp, done }).catch(() => {
      if (!signal.aborted) this.#stop(); // the stream was deleted, or its start has expired
    });
  }

  #readEarlier() {
    this.#reach *= 2;
    this.#wanted = this.#transcript.shown + AT_ONCE;
    this.#stop();
    this.sync().catch(complain);
  }
}

/** Returns the header's total, which says so if it leaves out the stream's first `skipped` events. */
function total(usages, skipped) {
  if (!skipped) return spend(usages);
  return `${spend(usages) || "Nothing spent"}, not counting ${plural(skipped, "earlier event")}`;
}
