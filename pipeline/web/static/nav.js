// The navigation: the views, threads and streams. On a phone it is a drawer.

import { get } from "./api.js";
import { $, h, refill } from "./dom.js";
import { VIEWS } from "./views.js";

const STREAMS_POLL = 15_000; // ms; listing them is costly in a large store

let listed = -Infinity; // when the streams were last read

/** Shows the parts of the navigation that this service has. */
export function showNav(features) {
  $("new").hidden = !features.threads;
  const views = VIEWS.filter(({ label }) => label && features.overview);
  showLinks(
    "views",
    views.map(({ key, label }) => ({ place: key, title: label })),
  );
}

/** Reads the threads and the streams again. */
export async function syncNav(features) {
  const place = (key, value) => String(new URLSearchParams({ [key]: value }));
  if (features.threads) {
    const threads = await get("threads");
    showLinks(
      "threads",
      threads.map(({ id, title, status }) => ({ place: place("thread", id), title: title || "Untitled", status })),
    );
  }
  if (features.streams && performance.now() - listed > STREAMS_POLL) {
    const streams = await get("streams");
    listed = performance.now();
    showLinks(
      "streams",
      streams.map(({ name }) => ({ place: place("stream", name), title: name })),
    );
  }
}

export function markCurrentLink() {
  const [current] = location.hash.split("&");
  for (const link of $("nav").querySelectorAll("li a")) link.ariaCurrent = link.hash === current ? "page" : null;
}

function showLinks(id, items) {
  $(id).parentElement.hidden = items.length === 0;
  refill($(id), items, () => items.map(item));
  markCurrentLink();
}

function item({ place, title, status }) {
  const link = h(
    "a",
    { href: `#${place}`, title },
    h("span", {}, title),
    status === "working" && h("span.pulse", { role: "img", ariaLabel: "working" }),
    status === "waiting" && h("span.badge", {}, "Waiting"),
  );
  return h("li", {}, link);
}

function openDrawer(open) {
  document.body.classList.toggle("drawer", open);
  document.querySelector("main").inert = open;
  $("menu").ariaExpanded = open;
  if (open) $("nav").querySelector("a:not([hidden])")?.focus();
}

$("menu").onclick = () => openDrawer(true);
$("scrim").onclick = () => openDrawer(false);
matchMedia("(width < 48rem)").onchange = () => openDrawer(false); // or a turned phone would stay inert
$("nav").onclick = (event) => {
  if (event.target.closest("a")) openDrawer(false);
};
$("nav").onkeydown = (event) => {
  if (event.key !== "Escape") return;
  openDrawer(false);
  $("menu").focus();
};
