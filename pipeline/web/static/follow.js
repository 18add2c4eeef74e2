// Follows a stream of events.
//
// Over HTTP/1.1 a browser opens six connections to a host, for all its tabs together. If streams held them
// all, every other request would hang. So a stream stays open only while it has one of three locks that the
// tabs share. Without one, it is polled.

import { pause, request } from "./api.js";

const SLOTS = ["stream-1", "stream-2", "stream-3"];
const POLL = 700; // ms
const SILENCE = 40_000; // ms; the service sends a heartbeat every 15 seconds

/**
 * Gives each event after the cursor `after` to `take`, once and in order, through any break in the connection.
 *
 * `caughtUp` is called when the events that were already there have been taken. It goes on until `done()` is
 * true. It throws if `signal` aborts, or if the service refuses the stream.
 */
export async function follow(path, { after = 0, signal, take, caughtUp = () => {}, done = () => false }) {
  const reader = new Reader(path, after, take, signal);
  while (!(await reader.read({ live: false }))) await pause(POLL);
  caughtUp();
  while (!done()) {
    await withSlot(SLOTS, (live) => reader.read({ live }));
    if (!done()) await pause(POLL);
  }
}

/** Calls `work(true)` while holding one of `slots`, or `work(false)` if none is to be had. */
function withSlot([slot, ...others], work) {
  if (!slot || document.hidden || !navigator.locks) return work(false); // locks need HTTPS or localhost
  return navigator.locks.request(slot, { ifAvailable: true }, (lock) => (lock ? work(true) : withSlot(others, work)));
}

class Reader {
  #url;
  #after;
  #take;
  #signal;
  #id; // of the event whose data comes next

  constructor(path, after, take, signal) {
    this.#url = new URL(path, location.href);
    this.#after = after;
    this.#take = take;
    this.#signal = signal;
  }

  /** Reads one response, and returns whether it came whole. A live one is dropped if the tab is hidden. */
  async read({ live }) {
    const drop = new AbortController();
    const signal = AbortSignal.any([this.#signal, drop.signal]);
    if (live) document.addEventListener("visibilitychange", () => drop.abort(), { signal });
    this.#url.searchParams.set("after", this.#after);
    this.#url.searchParams.set("follow", live);
    try {
      const response = await request("GET", this.#url, { signal });
      await readLines(response.body, (line) => this.#line(line), () => drop.abort());
      return true;
    } catch (error) {
      if (this.#signal.aborted || error.status < 500) throw error;
      return false;
    } finally {
      drop.abort();
    }
  }

  #line(line) {
    if (line.startsWith("id: ")) this.#id = Number(line.slice(4));
    if (!line.startsWith("data: ")) return;
    this.#after = this.#id;
    try {
      this.#take(JSON.parse(line.slice(6)));
    } catch (error) {
      reportError(error); // one event that cannot be drawn is no reason to reconnect
    }
  }
}

async function readLines(body, take, onSilence) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const watchdog = setTimeout(onSilence, SILENCE);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    lines.forEach(take);
  }
}
