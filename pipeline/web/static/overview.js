// The overview of everyone's work: spend by day, and the list of sessions.
//
// Its settings are kept in the address, so that a reload, the back button and a shared link keep them.

import { get } from "./api.js";
import { chart, dayOf } from "./chart.js";
import { $, complain, fill, h, refill } from "./dom.js";
import { plural, spend } from "./format.js";
import { showCost, showTitle, stickToEnd } from "./frame.js";
import { STATUSES, SessionTable } from "./table.js";

const PAGE = 50; // sessions
const ATTENTION = 99; // the most sessions that are counted for a notice
const DEFAULTS = { days: "30", split: "model", measure: "cost", sort: "last", descending: "true" };
const CHOICES = {
  days: ["Period", { 1: "Today", 7: "7 days", 30: "30 days", 90: "90 days", 365: "1 year", all: "All time" }],
  split: ["Split", { model: "By model", project: "By project", origin: "By origin" }],
  measure: ["Measure", { cost: "Cost", tokens: "Tokens" }],
  status: ["Status", { "": "Any status", ...STATUSES }],
};

export class Overview {
  #settings;
  #signal;
  #controls = new Map(); // by setting
  #pages = 1; // how many pages of sessions are shown
  #edition = 0; // rises with each change of the settings, so that an answer to older ones is dropped
  #notices = h("div.notices");
  #chart = h("div.plot");
  #filters = h("ul.chips", { ariaLabel: "Filters" });
  #table = new SessionTable((changes) => this.#change(changes));
  #more = h("button.earlier", { hidden: true, onclick: () => this.#change({}, this.#pages + 1) }, "Show more");

  constructor({ place, signal }) {
    this.#settings = { ...DEFAULTS, ...Object.fromEntries(place) };
    this.#signal = signal;
    for (const [name, [, options]] of Object.entries(CHOICES)) {
      if (!Object.hasOwn(options, this.#settings[name])) this.#settings[name] = DEFAULTS[name] ?? "";
    }
    const search = h("input", {
      type: "search",
      ariaLabel: "Search sessions",
      placeholder: "Search titles, projects and origins",
      value: this.#settings.search ?? "",
      oninput: () => this.#change({ search: search.value }),
    });
    const choices = ["days", "split", "measure"].map((name) => this.#select(name));
    showTitle("Overview");
    stickToEnd(false);
    $("transcript").classList.add("wide");
    fill($("transcript"), [
      this.#notices,
      h("section.panel", {}, h("div.toolbar", {}, h("h2", {}, "Spend"), choices), this.#chart),
      h(
        "section.panel",
        {},
        h("div.toolbar", {}, h("h2", {}, "Sessions"), search, this.#select("status")),
        this.#filters,
        this.#table.element,
        this.#more,
      ),
    ]);
    $("scroller").scrollTo(0, 0);
  }

  async sync() {
    await Promise.all([this.#syncSessions(), this.#syncSpend(), this.#syncNotices()]);
  }

  #select(name) {
    const [ariaLabel, options] = CHOICES[name];
    const items = Object.entries(options).map(([value, text]) => h("option", { value }, text));
    const select = h("select", { ariaLabel, onchange: () => this.#change({ [name]: select.value }) }, items);
    select.value = this.#settings[name];
    this.#controls.set(name, select);
    return select;
  }

  #change(changes, pages = 1) {
    Object.assign(this.#settings, changes);
    for (const [name, select] of this.#controls) select.value = this.#settings[name];
    this.#pages = pages;
    this.#edition += 1;
    const chosen = Object.entries(this.#settings).filter(([name, value]) => value && value !== DEFAULTS[name]);
    history.replaceState(null, "", `#sessions&${new URLSearchParams(chosen)}`.replace(/&$/, ""));
    const ofChart = ["days", "split", "measure"].some((name) => name in changes);
    (ofChart ? this.#syncSpend() : this.#syncSessions()).catch(complain);
  }

  async #syncSpend() {
    const { days, split, measure } = this.#settings;
    const start = periodStart(days);
    const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
    const rows = await this.#get("spend", { by: `day,${split}`, since: start?.valueOf(), zone: timeZone });
    if (days !== this.#settings.days || split !== this.#settings.split || measure !== this.#settings.measure) return;
    const options = { split, measure, first: start && dayOf(start) };
    refill(this.#chart, [rows, options], () => [
      rows.length ? chart(rows, options) : h("p.note", {}, "Nothing was spent in this period."),
    ]);
    const total = spend(rows.map((row) => row.usage));
    showCost(total && `${CHOICES.days[1][days]}: ${total}`);
  }

  /** Reads the pages that are shown again, since any session may have changed or moved. */
  async #syncSessions() {
    const edition = this.#edition;
    const { sort, descending, status, project, origin, search } = this.#settings;
    const sessions = [];
    let after;
    for (let count = 0; count < this.#pages && after !== null; count += 1) {
      const query = { sort, descending, status, project, origin, search, after, limit: PAGE };
      const page = await this.#get("sessions", query);
      sessions.push(...page.sessions);
      after = page.next;
    }
    if (edition !== this.#edition) return;
    this.#table.show(sessions, this.#settings, Boolean(status || project || origin || search));
    this.#more.hidden = after === null;
    const filters = Object.entries({ project, origin }).filter(([, value]) => value);
    refill(this.#filters, filters, () => filters.map(([name, value]) => this.#filter(name, value)));
  }

  #filter(name, value) {
    const onclick = () => this.#change({ [name]: "" });
    return h("li.chip", {}, value, h("button", { ariaLabel: `Show every ${name}`, onclick }, "×"));
  }

  /** Says at the top how many sessions wait for a person, and how many have failed in the last day. */
  async #syncNotices() {
    const [waiting, failed] = await Promise.all([
      this.#get("sessions", { status: "waiting", limit: ATTENTION }),
      this.#get("sessions", { status: "failed", limit: ATTENTION, since: Date.now() - 86_400_000 }),
    ]);
    const notices = [
      ["waiting", waiting, "waiting for a person"],
      ["failed", failed, "failed in the last 24 hours"],
    ]
      .filter(([, page]) => page.sessions.length > 0)
      .map(([status, page, words]) => [status, `${page.next ? "Over " : ""}${plural(page.sessions.length, "session")} ${words}`]);
    refill(this.#notices, notices, () =>
      notices.map(([status, text]) => h(`button.${status}`, { onclick: () => this.#change({ status }) }, text)),
    );
  }

  #get(path, parameters) {
    const given = Object.entries(parameters).filter(([, value]) => value);
    return get(`${path}?${new URLSearchParams(given)}`, this.#signal);
  }
}

/** Returns the midnight with which a period of `days` days, today included, begins. All time has none. */
function periodStart(days) {
  if (days === "all") return null;
  const now = new Date();
  return new Date(now.getFullYear(), now.getMonth(), now.getDate() - Number(days) + 1);
}
