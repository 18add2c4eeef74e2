// The navigation: the views, threads and streams. On a phone it is a drawer.

import { get } from "./api.js";
import { $, action, h, refill } from "./dom.js";
import { VIEWS } from "./views.js";

let streamsWanted = 20; // a collector's store has one for every session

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
  if (features.threads) await syncThreads();
  if (features.streams) await syncStreams();
}

const placeOf = (key, value) => String(new URLSearchParams({ [key]: value }));

async function syncThreads() {
  const threads = await get("threads");
  const link = ({ id, title, status }) => ({ place: placeOf("thread", id), title: title || "Untitled", status });
  showLinks("threads", threads.map(link));
}

async function syncStreams() {
  const wanted = streamsWanted;
  const streams = await get(`streams?limit=${wanted + 1}`);
  const link = ({ name }) => ({ place: placeOf("stream", name), title: name });
  showLinks("streams", streams.slice(0, wanted).map(link));
  $("more-streams").hidden = streams.length <= wanted;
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

$("more-streams").onclick = action(() => {
  streamsWanted *= 4;
  return syncStreams();
});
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
