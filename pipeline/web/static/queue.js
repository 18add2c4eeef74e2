// The messages that wait in a thread, shown above the composer.

import { ignoring, insist } from "./api.js";
import { $, decisive, h, holdPointer, refill } from "./dom.js";
import { message } from "./turn.js";

const PAUSES = {
  failed: "the last turn failed",
  cancelled: "you stopped",
  quota_exceeded: "the quota is spent",
};

/** Draws the `runs` that wait in the thread at `path`. `refresh` is called after each change. */
export function showQueue(path, runs, paused, refresh) {
  const button = (label, method, target) =>
    decisive("button.quiet", label, async (event) => {
      if (event.detail === 0) $("message").focus(); // pressed by key, and the button is about to go
      await insist(method, target).catch(ignoring("not_found"));
      await refresh();
      holdPointer();
    });
  const row = (name, content, control) => h("div.row", {}, h("span.name", {}, name), content, control);
  const queued = (run) =>
    row("Queued", message({ text: run.message, files: run.files }), button("Remove", "DELETE", `queue/${run.id}`));
  $("queue").hidden = runs.length === 0;
  refill($("queue"), [path, runs.map(({ id }) => id), paused], () => [
    paused && row("Paused", h("p", {}, `because ${PAUSES[paused]}`), button("Resume", "POST", `${path}/queue/resume`)),
    runs.map(queued),
  ]);
}
