// The overview's table of sessions.

import { h, refill } from "./dom.js";
import { cost, moment, tokens } from "./format.js";

export const STATUSES = {
  waiting: "Waiting",
  running: "Running",
  completed: "Completed",
  failed: "Failed",
  aborted: "Stopped",
  declined: "Declined",
  idle: "Idle",
};

// Each column's heading, by the name that the service sorts it under.
const COLUMNS = { title: "Title", project: "Project", origin: "Origin", last: "Active", status: "Status", cost: "Cost" };
const LARGEST_FIRST = ["last", "cost"];

export function statusBadge(status) {
  return h(`span.state.${status}`, {}, status === "running" && h("span.pulse"), STATUSES[status]);
}

export class SessionTable {
  #headings = new Map();
  #body = h("tbody");
  #order = {};
  #change;

  /** `change` is called with the settings that the user changes, by sorting or by choosing a filter. */
  constructor(change) {
    this.#change = change;
    for (const [name, text] of Object.entries(COLUMNS)) {
      const button = h("button", { onclick: () => this.#sortBy(name) }, text);
      this.#headings.set(name, h(`th.col-${name}`, { scope: "col" }, button));
    }
    this.element = h("table.sessions", {}, h("thead", {}, h("tr", {}, [...this.#headings.values()])), this.#body);
  }

  show(sessions, { sort, descending }, filtered) {
    this.#order = { sort, descending };
    const direction = descending === "true" ? "descending" : "ascending";
    for (const [name, heading] of this.#headings) heading.ariaSort = name === sort ? direction : null;
    const focused = this.#body.contains(document.activeElement) && document.activeElement.hash;
    refill(this.#body, [sessions, filtered], () => {
      const nothing = filtered ? "No session matches." : "There are no sessions yet.";
      if (sessions.length === 0) return [h("tr", {}, h("td.note", { colSpan: this.#headings.size }, nothing))];
      return sessions.map((session) => this.#row(session));
    });
    // A busy list is drawn anew every few seconds, which must not take the keyboard's place in it.
    if (focused) [...this.#body.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  }

  #sortBy(sort) {
    const reversed = this.#order.descending !== "true";
    const descending = sort === this.#order.sort ? reversed : LARGEST_FIRST.includes(sort);
    this.#change({ sort, descending: String(descending) });
  }

  #row({ id, title, project, origin, last, status, usage }) {
    const only = (name, value, text) =>
      value && h("button", { title: `Show only ${value}`, onclick: () => this.#change({ [name]: value }) }, text);
    const link = h("a", { href: `#${new URLSearchParams({ session: id })}`, title: title ?? id }, title || "Untitled");
    return h(
      "tr",
      {},
      h("td.col-title", {}, link),
      h("td.col-project", {}, only("project", project, project?.split(/[\\/]/).findLast(Boolean) ?? project)),
      h("td.col-origin", {}, only("origin", origin, origin.replace(/^https?:\/\//, ""))),
      h("td.col-last", {}, moment(last)),
      h("td.col-status", {}, statusBadge(status)),
      h("td.col-cost", { title: `${tokens([usage]).toLocaleString("en")} tokens` }, cost([usage])),
    );
  }
}
