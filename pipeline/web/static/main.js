// Shows what the address names: `#thread=ID`, `#stream=NAME`, or else a new thread.

import { takeToken } from "./api.js";
import { $, complain } from "./dom.js";
import { clear } from "./frame.js";
import { syncNav } from "./nav.js";
import { Thread } from "./thread.js";
import { Watch } from "./watch.js";

const POLL = 3000; // for what other tabs and processes start; a run's own events are streamed

let view;
let leaving = new AbortController();
let refreshing = Promise.resolve();
let pending = 0;

/** One at a time, so that an old answer never replaces a newer one. */
function refresh() {
  pending += 1;
  refreshing = refreshing
    .then(() => Promise.all([view.sync(), syncNav()]))
    .catch(complain)
    .finally(() => (pending -= 1));
}

function route() {
  takeToken();
  leaving.abort();
  leaving = new AbortController();
  complain(null);
  clear();
  const place = new URLSearchParams(location.hash.slice(1));
  const { signal } = leaving;
  view = place.has("stream")
    ? new Watch(place.get("stream"), signal)
    : new Thread(place.get("thread"), signal, refresh);
  if (matchMedia("(hover: hover)").matches) $("message").focus();
  refresh();
}

$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
addEventListener("hashchange", route);
setInterval(() => document.hidden || pending || $("login").open || refresh(), POLL);
route();
