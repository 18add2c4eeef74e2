// What stands around every view: the title, the total cost, and the scrolling.

import { $, fill } from "./dom.js";

const STATES = { waiting: "● Waiting for you · ", working: "Working · " };

const scroller = $("scroller");
let atEnd = true; // whether the end is kept in view as the content grows
let lastTop = 0;

/** Empties the frame for the next view. */
export function clear() {
  for (const id of ["rename", "delete", "stop", "queue", "composer"]) $(id).hidden = true;
  $("transcript").className = "column";
  fill($("transcript"), []);
  $("stalled").textContent = "";
  showCost("");
  stickToEnd();
}

/** Shows the view's title. The tab's title also gives the `state`, if that is "waiting" or "working". */
export function showTitle(title, state) {
  $("title").textContent = title;
  document.title = `${STATES[state] ?? ""}${title} · opencode-rx`;
}

export function showCost(text) {
  $("cost").textContent = text;
}

/** Keeps the end of the content in view from now on, until the user scrolls up. With false, it stops. */
export function stickToEnd(stick = true) {
  atEnd = stick;
}

export const isAtEnd = () => atEnd;

/** Runs `change`, which adds content at the top, without moving what is in view. */
export function keepingPlace(change) {
  const below = scroller.scrollHeight - scroller.scrollTop;
  atEnd = false;
  change();
  scroller.scrollTop = scroller.scrollHeight - below;
}

scroller.addEventListener("scroll", () => {
  const nearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  atEnd = nearEnd || (atEnd && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});
// What the user unfolds should stay where it is, and not be scrolled away as the content grows.
scroller.addEventListener("click", (event) => {
  if (event.target.closest("summary") && scroller.scrollHeight > scroller.clientHeight) atEnd = false;
});
const observer = new ResizeObserver(() => atEnd && scroller.scrollTo(0, scroller.scrollHeight));
observer.observe($("transcript"));
observer.observe(scroller);
