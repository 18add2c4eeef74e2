// Spend by day, as stacked bars with a legend.

import { h } from "./dom.js";
import { cost, dollars, tokens } from "./format.js";

const COLOURS = 6; // the last one stands for all the groups that have none of their own
const MOST_BARS = 120; // a longer period is drawn by month
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const MEASURES = {
  cost: { of: (usage) => usage.cost_usd ?? 0, tick: (value) => dollars(value).replace(/\.?0+$/, "") },
  tokens: { of: (usage) => tokens([usage]), tick: compact.format },
};

/**
 * Returns the chart of some rows of spend, which are grouped by day and by `split`.
 *
 * The bars run from the day `first`, or else the earliest row, to today. `measure` is "cost" or "tokens".
 */
export function chart(rows, { split, measure, first }) {
  const { of, tick } = MEASURES[measure];
  const series = seriesOf(rows, split, of);
  const bars = barsOf(rows, first);
  const total = (some) => some.reduce((sum, row) => sum + of(row.usage), 0);
  const top = roundUp(Math.max(...bars.map((bar) => total(bar.rows))));

  const column = (bar) => {
    const parts = series.map((each) => ({ ...each, rows: bar.rows.filter((row) => each.names.has(row.group[split])) }));
    const drawn = parts.filter((part) => part.rows.length > 0);
    const pieces = drawn.map((part) => {
      const piece = h(`span.series-${part.colour}`);
      piece.style.height = `${(100 * total(part.rows)) / top}%`;
      return piece;
    });
    // A call without a price adds nothing to a bar of costs. The mark keeps it from looking free.
    const unpriced = measure === "cost" && bar.rows.some(({ usage }) => !usage.complete || usage.cost_usd === null);
    const lines = drawn.map((part) => `${part.label}: ${summary(part.rows)}`);
    const title = [bar.label, ...(lines.length ? lines : ["Nothing spent"])].join("\n");
    return h("li", { title, ariaLabel: title }, pieces, unpriced && h("span.unpriced", {}, "?"));
  };

  const ticks = [top, top / 2, 0].map((value) => h("span", {}, tick(value)));
  const dates = [...new Set([0, Math.floor((bars.length - 1) / 2), bars.length - 1])].map((at) => bars[at].label);
  const legend = series.map(({ colour, label, names, rows }) =>
    h(
      "li",
      { title: [...names].slice(0, 20).join("\n") },
      h(`span.swatch.series-${colour}`),
      h("span.label", {}, label),
      h("span.aside", {}, summary(rows)),
    ),
  );
  return h(
    "figure.chart",
    {},
    h("div.ticks", { ariaHidden: true }, ticks),
    h("ol.bars", { ariaLabel: "Spend over time" }, bars.map(column)),
    h("div.dates", { ariaHidden: true }, ...dates.map((date) => h("span", {}, date))),
    h("ul.legend", { ariaLabel: `Spend by ${split}` }, legend),
  );
}

/** Returns a date as YYYY-MM-DD in the reader's zone, which is how the service names days. */
export const dayOf = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

function summary(rows) {
  const usages = rows.map((row) => row.usage);
  return `${cost(usages)} · ${compact.format(tokens(usages))} tokens`;
}

/** Returns the groups that get a colour, the largest first, and then the rest as one. */
function seriesOf(rows, split, of) {
  const size = (some) => some.reduce((sum, row) => sum + of(row.usage), 0);
  const groups = [...Map.groupBy(rows, (row) => row.group[split])].sort(([, a], [, b]) => size(b) - size(a));
  const rest = groups.length > COLOURS ? groups.splice(COLOURS - 1) : [];
  const series = groups.map(([name, rows]) => ({ label: name ?? `No ${split}`, names: new Set([name]), rows }));
  if (rest.length) {
    const names = new Set(rest.map(([name]) => name));
    series.push({ label: `${rest.length} others`, names, rows: rest.flatMap(([, rows]) => rows) });
  }
  return series.map((each, colour) => ({ ...each, colour }));
}

/** Returns a bar for each day, or each month, from the first to the last, with the rows that fall in it. */
function barsOf(rows, first) {
  const dated = rows.filter((row) => row.group.day);
  const days = [first, dayOf(new Date()), ...dated.map((row) => row.group.day)].filter(Boolean).sort();
  const [start, end] = [new Date(days[0]), new Date(days.at(-1))]; // both at midnight UTC
  const monthly = (end - start) / 86_400_000 >= MOST_BARS;
  const key = (day) => day.slice(0, monthly ? 7 : 10);
  const style = monthly ? { month: "short", year: "numeric" } : { month: "short", day: "numeric" };
  const format = new Intl.DateTimeFormat(undefined, { ...style, timeZone: "UTC" });
  const byKey = Map.groupBy(dated, (row) => key(row.group.day));
  const bars = [];
  if (monthly) start.setUTCDate(1);
  while (start <= end) {
    bars.push({ label: format.format(start), rows: byKey.get(key(start.toISOString())) ?? [] });
    if (monthly) start.setUTCMonth(start.getUTCMonth() + 1);
    else start.setUTCDate(start.getUTCDate() + 1);
  }
  return bars;
}

/** Returns a round number, no smaller than `value`, for the top of the scale. */
function roundUp(value) {
  if (!(value > 0)) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((times) => unit * times >= value);
}
