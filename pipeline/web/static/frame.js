// What stands around the transcript: the title, the running cost and the todo list.

import { $, fill, h, icon, refill, stickToEnd } from "./dom.js";
import { spend } from "./format.js";

export const stick = stickToEnd($("scroller"), $("transcript"));

$("todos").open = matchMedia("(min-width: 48rem) and (min-height: 40rem)").matches;

export function clear() {
  for (const id of ["rename", "delete", "stop", "queue", "composer"]) $(id).hidden = true;
  fill($("transcript"), []);
  showTotals([], null);
  stick();
}

export function showTitle(title) {
  $("title").textContent = title;
  document.title = `${title} · opencode-rx`;
}

export function showTotals(usages, todos) {
  $("cost").textContent = spend(usages);
  $("todos").hidden = !todos?.length;
  if (!todos) return;
  const [summary, list] = $("todos").children;
  const done = todos.filter(({ status }) => status === "completed").length;
  const current = todos.find(({ status }) => status === "in_progress")?.content;
  const count = h("span.aside", {}, `${done} of ${todos.length} done`);
  fill(summary, [h("span.name", {}, "Todos"), count, current && h("span.gist", {}, current)]);
  refill(list, todos, () => todos.map(todo));
}

function todo({ content, status }) {
  const state = { completed: "done", in_progress: "current", cancelled: "stopped" }[status] ?? "pending";
  return h(`li.${state}`, {}, icon(state, status.replace("_", " ")), content);
}
