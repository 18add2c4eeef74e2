// The list of threads and streams, which is a drawer on a phone.

import { get } from "./api.js";
import { $, h, refill } from "./dom.js";

const STREAMS_POLL = 15_000; // listing them reads the head of every run in the store

let streams = [];
let listed = -Infinity;

function openDrawer(open) {
  document.body.classList.toggle("drawer", open);
  document.querySelector("main").inert = open;
  $("menu").ariaExpanded = open;
  if (open) $("new").focus();
}

$("menu").onclick = () => openDrawer(true);
$("scrim").onclick = () => openDrawer(false);
matchMedia("(width < 48rem)").onchange = () => openDrawer(false); // or a turned phone would stay inert
$("nav").onclick = (event) => event.target.closest("a") && openDrawer(false);
$("nav").onkeydown = (event) => {
  if (event.key !== "Escape") return;
  openDrawer(false);
  $("menu").focus();
};

export async function syncNav() {
  const threads = await get("threads");
  if (performance.now() - listed > STREAMS_POLL) [streams, listed] = [await get("streams"), performance.now()];
  show(
    "threads",
    threads.map(({ id, title, active_run_id }) => [{ thread: id }, title || "Untitled", !!active_run_id]),
  );
  show(
    "streams",
    streams.map(({ name }) => [{ stream: name }, name, false]),
  );
}

function show(id, items) {
  $(id).parentElement.hidden = !items.length;
  refill($(id), items, () => items.map(link));
  for (const a of $(id).querySelectorAll("a")) a.ariaCurrent = a.hash === location.hash ? "page" : null;
}

function link([place, title, running]) {
  const pulse = running && h("span.pulse", { role: "img", ariaLabel: "running" });
  return h("li", {}, h("a", { href: `#${new URLSearchParams(place)}`, title }, h("span", {}, title), pulse));
}
