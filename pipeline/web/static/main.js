// Shows the view that the address names, and keeps it up to date.

import { insist } from "./api.js";
import { $, complain } from "./dom.js";
import { clear } from "./frame.js";
import { markCurrentLink, showNav, syncNav } from "./nav.js";
import { outbox } from "./outbox.js";
import { takeToken } from "./token.js";
import { VIEWS } from "./views.js";

const POLL = 3000; // ms; this finds what other tabs and processes start, while a run's own events are streamed

let features = null; // what the service offers
let view = null;
let leaving = new AbortController();
let latest = Promise.resolve(); // the last refresh that was asked for
let queued = false; // whether that one has yet to start
let failure = null; // the message of the last refresh, if it failed

/** Brings the page up to date. Refreshes run one at a time, so an old answer never replaces a newer one. */
function refresh() {
  if (!queued) latest = latest.then(sync);
  queued = true;
  return latest;
}

async function sync() {
  queued = false;
  try {
    await Promise.all([view?.sync(), syncNav(features)]);
    if (failure === $("problem").textContent) complain(null);
    failure = null;
  } catch (error) {
    failure = error.message;
    complain(error);
  }
}

async function route() {
  takeToken();
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const first = !features;
  features ??= await (await insist("GET", "features", { signal })).json();
  complain(null);
  clear();
  const place = new URLSearchParams(location.hash.slice(1));
  const home = VIEWS.find(({ key, label }) => (features.threads ? key === "thread" : label && features.overview));
  const { View } = VIEWS.find(({ key }) => place.has(key)) ?? home ?? {};
  view = View && new View({ place, signal, refresh });
  if (first) {
    showNav(features);
    outbox.resume();
  }
  markCurrentLink();
  refresh();
}

addEventListener("hashchange", () => route().catch(complain));
setInterval(() => {
  // A hidden tab goes on only for a thread at work, whose title must say when it waits.
  const wanted = !document.hidden || !$("stop").hidden;
  if (features && wanted && !$("login").open) refresh();
}, POLL);
route().catch(complain);
