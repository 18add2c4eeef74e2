// The messages that the service has not confirmed yet.
//
// They are sent one at a time, so that they keep their order, and a second message to a new thread goes to
// the thread that the first one made. Each has its run id from the start, so sending it again is safe.

import { insist, newRunId } from "./api.js";
import { keep, restoreDraft } from "./composer.js";
import { complain } from "./dom.js";

const KEY = "opencode-rx-outbox";

class Outbox {
  #entries = []; // {id, thread, text, files}; `thread` is null until the first message has made it
  #sending = null; // aborts the request for the first entry

  /** The open thread sets these. `onSent(from, thread)` gets the entry's thread, and the one it went to. */
  onChange = () => {};
  onSent = async () => {};

  /** Takes up what a reload interrupted. Files are not kept, so a message that had some becomes a draft. */
  resume() {
    for (const { hadFiles, ...entry } of JSON.parse(sessionStorage.getItem(KEY) ?? "[]")) {
      if (!hadFiles) {
        this.#entries.push(entry);
        continue;
      }
      restoreDraft(entry.thread, entry);
      complain(new Error("A message may not have been sent. To send it again, attach its files again."));
    }
    this.#changed();
  }

  add(thread, { text, files }) {
    this.#entries.push({ id: newRunId(), thread, text, files });
    this.#changed();
  }

  /** Returns the entries that are on their way to `thread`. */
  to(thread) {
    return this.#entries.filter((entry) => entry.thread === thread);
  }

  /** Stops trying to send an entry, and makes it a draft again. */
  withdraw(entry) {
    if (!this.#entries.includes(entry)) return;
    if (entry === this.#entries[0]) this.#sending?.abort();
    restoreDraft(entry.thread, entry);
    this.#remove(entry);
  }

  #remove(entry) {
    this.#entries = this.#entries.filter((other) => other !== entry);
    this.#changed();
  }

  #changed() {
    const stored = this.#entries.map((entry) => ({ ...entry, files: [], hadFiles: entry.files.length > 0 }));
    keep(KEY, JSON.stringify(stored));
    this.onChange();
    if (!this.#sending && this.#entries.length > 0) this.#send(this.#entries[0]);
  }

  async #send(entry) {
    const { id, thread: from, text } = entry;
    const files = entry.files.map(({ name, content }) => ({ name, content }));
    const body = { message: text, thread_id: from, run_id: id, files };
    this.#sending = new AbortController();
    try {
      const response = await insist("POST", "chat", { body, signal: this.#sending.signal });
      response.body.cancel(); // the run is followed like any other, once it is the thread's
      const thread = response.headers.get("X-Agent-Thread-Id");
      for (const other of this.to(from)) other.thread = thread;
      await this.onSent(from, thread);
    } catch (error) {
      complain(error);
      if (error.code === "not_found") entry.thread = null; // its thread is gone, so the draft is for a new one
      this.withdraw(entry);
    }
    this.#sending = null;
    this.#remove(entry);
  }
}

export const outbox = new Outbox();
