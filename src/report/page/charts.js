// Draws each element that has a data-chart attribute. charts.rs makes the data.
"use strict";

/**
 * @typedef {{estimate: number | null, low: number | null, high: number | null}} Interval
 * @typedef {[string, number][]} Parts
 * @typedef {{at: number, throughput: number, offered: number | null, p99: number | null, struck: number}} Moment
 * @typedef {{
 *   strategy: string, percentiles: Record<string, [number, number][]>, phases: Parts, statements: Parts, waits: Parts, outcomes: Parts, attempts: Parts,
 *   timeline: Moment[], keys: {key: string, traffic: number | null, waiting: number | null}[],
 *   service: {fewest: number | null, most: number | null, fairness: number | null},
 * }} Detail
 * @typedef {{slo: number | null, deadline: number, marks: {name: string, from: number, to: number}[], stages: {name: string, from: number}[], cells: Detail[]}} View
 * @typedef {{
 *   strategies: {label: string, colour: number, broken: string | null}[], fields: string[], open: boolean, views: View[],
 *   cells: {strategy: string, search: string | null, rate: number | null, at: string[], broken: string | null, throughput: Interval, p99: Interval}[],
 *   winners: {at: string[], strategy: string | null, decided: boolean, headline: string}[],
 *   capacity: {strategy: string, title: string, rate: Interval}[],
 *   fits: {strategy: string, group: string, good: boolean, points: [number, number][], curve: [number, number][]}[],
 *   changes: {name: string, change: number, low: number | null, high: number | null, status: string}[], tolerance: number,
 * }} Data
 * @typedef {import("@observablehq/plot").PlotOptions} Options
 * @typedef {import("@observablehq/plot").Markish} Mark
 * @typedef {{view: View, heat: string, width: number}} Scene
 */

/** @type {Data} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "{}");
const strategies = data.strategies ?? [];
const labels = strategies.map((strategy) => strategy.label);
const brokenLabels = new Set(strategies.filter((strategy) => strategy.broken).map((strategy) => strategy.label));
const color = { domain: labels, range: strategies.map((strategy) => `var(--s${strategy.colour})`), unknown: "var(--rule)" };
/** Paul Tol's light palette, so that a part is never taken for a strategy. */
const PART_COLOURS = ["#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#aaaa00", "#99ddff", "#bbbbbb"];
/** Names the scale, or Plot would take a label such as "none" or "red" for a colour. */
const byStrategy = /** @type {const} */ ({ value: "strategy", scale: "color" });
/** Green only for what went well, and reds for what did not. @type {Record<string, string>} */
const MEANING_COLOURS = {
  committed: "#44bb99", decisive: "#44bb99", rejected: "#77aadd", skipped: "#bbbbbb",
  "timed out": "#ee8866", "gave up": "#eedd88", dropped: "#ffaabb", failed: "#cc3311", unknown: "#882255",
  conflict: "#ee8866", busy: "#eedd88", deadlock: "#cc3311", fenced: "#ffaabb", connection: "#882255",
};

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 5 }).format;

/** @param {string} text @param {number} most */
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** A row for each name. @param {string[]} names @param {number} width @returns {Options} */
function rows(names, width) {
  const most = Math.floor(width / 18);
  /** @param {string} name */
  const tickFormat = (name) => shortened(brokenLabels.has(name) ? `✕ ${name}` : name, most);
  const marginLeft = 16 + 7 * Math.max(4, ...names.map((name) => tickFormat(name).length));
  return { height: 50 + 26 * names.length, marginLeft, marginTop: 8, marginRight: 40, y: { domain: names, label: null, tickSize: 0, tickFormat } };
}

/** A line for each `z`, dashed for a strategy that broke the data. @param {{strategy: string}[]} points @param {string} x @param {string} y @returns {Mark[]} */
function lines(points, x, y, z = "strategy") {
  const line = { x, y, z, stroke: byStrategy, strokeWidth: 2 };
  return [
    Plot.line(points.filter((point) => !brokenLabels.has(point.strategy)), line),
    Plot.line(points.filter((point) => brokenLabels.has(point.strategy)), { ...line, strokeDasharray: "4 4" }),
    Plot.dot(points, { x, y, fill: byStrategy, r: points.length > 300 ? 1 : 2 }),
  ];
}

/** @param {string} name @param {number | null | undefined} millis @param {"left" | "right"} side @returns {Mark[]} */
function limit(name, millis, side = "left") {
  if (!millis) return [];
  const text = () => `${name} ${figure(millis)} ms`;
  return [Plot.ruleY([millis], { strokeDasharray: "2 3" }), Plot.text([millis], { y: Plot.identity, text, frameAnchor: side, dx: side === "left" ? 4 : -4, dy: 9 })];
}

/** @param {string} label @returns {import("@observablehq/plot").ScaleOptions} */
const logarithmic = (label) => ({ type: "log", label, grid: true, tickFormat: ",~r", ticks: 5, nice: true });

/** @param {{strategy: string, title?: string, broken: string | null, range: Interval}[]} entries @param {string} label @param {number} width @param {boolean} lessIsBetter @returns {Options} */
function ranking(entries, label, width, lessIsBetter) {
  const bars = entries.map((entry) => ({ ...entry, ...entry.range, name: entry.title ?? entry.strategy }));
  bars.sort((a, b) => Number(a.broken !== null) - Number(b.broken !== null) || ((b.estimate ?? 0) - (a.estimate ?? 0)) * (lessIsBetter ? -1 : 1));
  const [safe, broken] = [false, true].map((wanted) => bars.filter((bar) => (bar.broken !== null) === wanted));
  // A strategy that broke the data gets no bar, which would be the longest and look like a win.
  return {
    ...rows(bars.map((bar) => bar.name), width),
    // With nothing but zeros, a scale of no width would stretch each bar across the chart.
    x: { label, grid: true, ticks: width / 110, domain: [0, Math.max(0, ...safe.map((bar) => bar.high ?? bar.estimate ?? 0)) || 1] },
    marks: [
      Plot.barX(safe, { x: "estimate", y: "name", fill: byStrategy, tip: true, channels: { low: "low", high: "high" } }),
      Plot.ruleY(safe, { x1: "low", x2: "high", y: "name", marker: "tick" }),
      Plot.text(broken, { y: "name", frameAnchor: "left", dx: 6, fill: "var(--bad)", text: "broken" }),
      Plot.ruleX([0]),
    ],
  };
}

/** @param {Scene} scene @param {"phases" | "statements" | "waits" | "outcomes" | "attempts"} which @param {string} [whole] What the parts are shares of; none if they are times. @returns {Options} */
function stacked({ view, width }, which, whole) {
  const all = view.cells.flatMap((cell) => cell[which].map(([part, amount]) => ({ strategy: cell.strategy, part, amount })));
  const shown = all.filter((entry) => entry.amount > 0);
  /** @param {string} name */
  const total = (name) => shown.reduce((sum, entry) => sum + (entry.part === name ? entry.amount : 0), 0);
  const names = [...new Set(shown.map((entry) => entry.part))];
  // The smallest parts are joined, so that no two share a colour.
  const largest = names.toSorted((a, b) => total(b) - total(a)).slice(0, names.length > PART_COLOURS.length ? PART_COLOURS.length - 1 : undefined);
  const domain = [...names.filter((name) => largest.includes(name)), ...(largest.length < names.length ? ["others"] : [])];
  const parts = shown.map((entry) => ({ ...entry, group: largest.includes(entry.part) ? entry.part : "others" }));
  const bar = { x: "amount", y: "strategy", fill: "group", order: domain, stroke: "var(--paper)", tip: { format: { fill: false } }, channels: { part: "part", [whole ? "count" : "ms"]: "amount" } };
  return {
    ...rows(view.cells.map((cell) => cell.strategy), width),
    color: { domain, range: domain.map((name, place) => MEANING_COLOURS[name] ?? PART_COLOURS[place]), legend: domain.length > 0 },
    x: { label: whole ? `share of ${whole} (%)` : "time (ms)", percent: Boolean(whole), ticks: width / 110 },
    marks: [Plot.barX(parts, { ...bar, offset: whole ? "normalize" : null })],
  };
}

/** @param {Scene} scene @param {"throughput" | "p99"} y @returns {Options} */
function overTime({ view, width }, y) {
  const points = view.cells.flatMap((cell) => cell.timeline.map((moment) => ({ ...moment, strategy: cell.strategy })));
  // In a search, each strategy was offered another rate.
  const offered = y === "throughput" && (data.capacity.length === 0 || view.cells.length === 1) ? view.cells[0].timeline.filter((moment) => moment.offered !== null) : [];
  return {
    x: { label: "time in the window (s)", zero: true },
    y: y === "p99" ? logarithmic("p99 (ms)") : { label: "commits/s", grid: true, domain: [0, Math.max(0, ...points.map((point) => point.throughput), ...offered.map((moment) => moment.offered ?? 0)) || 1] },
    marks: [
      Plot.areaY(offered, { x: "at", y: "offered", fill: "var(--rule)", fillOpacity: 0.6 }),
      Plot.ruleX(view.stages.slice(1), { x: "from", strokeDasharray: "2 3" }),
      Plot.text(view.stages, { x: "from", text: (stage) => shortened(stage.name, Math.floor(width / 9 / view.stages.length)), frameAnchor: "top", textAnchor: "start", dx: 4, dy: 3 }),
      Plot.rectX(view.marks, { x1: "from", x2: "to", fill: "var(--bad)", fillOpacity: 0.15, stroke: "var(--bad)" }),
      Plot.text(view.marks, { x: "from", text: "name", frameAnchor: "top", textAnchor: "start", dx: 3, dy: 3, fill: "var(--bad)" }),
      Plot.dot(points.filter((point) => point.struck > 0), { x: "at", frameAnchor: "bottom", symbol: "triangle", fill: "var(--bad)", r: 3, ariaLabel: () => "holder fault" }),
      points.some((point) => point.struck > 0) ? Plot.text(["▲ holders struck by a fault"], { frameAnchor: "top-right", dy: -14, fill: "var(--bad)" }) : null,
      lines(points, "at", y),
      y === "p99" ? limit("SLO", view.slo) : null,
      Plot.tip(points, Plot.pointer({ x: "at", y, stroke: byStrategy, channels: points.some((point) => point.struck > 0) ? { struck: "struck" } : undefined })),
    ],
  };
}

/** The values of a sweep's field, in their order. @param {number} field */
const valuesOf = (field) => [...new Set(data.cells.map((cell) => cell.at[field] ?? ""))];

/** As many of the first field's values as can be written side by side. @param {number} width */
function spacedValues(width) {
  const values = valuesOf(0);
  const room = 10 + 7 * Math.max(...values.map((value) => value.length));
  const step = Math.ceil((values.length * room) / (width - 90));
  return values.filter((_, place) => place % step === 0);
}

/** @param {"throughput" | "p99"} measure @param {number} width @returns {Options} */
function curves(measure, width) {
  const points = data.cells.map((cell) => ({ ...cell, ...cell[measure], x: cell.at[0], facet: cell.at[1] ?? "" }));
  const isFaceted = data.fields.length > 1;
  const place = { x: "x", fy: isFaceted ? "facet" : undefined };
  // A band may reach down to zero, which a logarithmic axis does not have.
  /** @param {{low: number | null, estimate: number | null}} point */
  const y1 = ({ low, estimate }) => (measure === "p99" && low !== null ? Math.max(low, (estimate ?? 0) / 10) : low);
  return {
    height: isFaceted ? 60 + 150 * valuesOf(1).length : 300,
    marginRight: isFaceted ? 70 : 20,
    x: { type: "point", domain: valuesOf(0), ticks: spacedValues(width), label: data.fields[0] },
    fy: isFaceted ? { domain: valuesOf(1), label: data.fields[1], padding: 0.15 } : undefined,
    y: measure === "p99" ? logarithmic("p99 (ms)") : { label: "commits/s", grid: true, zero: true },
    marks: [
      Plot.areaY(points, { ...place, y1, y2: "high", z: "strategy", fill: byStrategy, fillOpacity: 0.18 }),
      Plot.line(points, { ...place, y: "estimate", stroke: byStrategy, strokeWidth: 2 }),
      Plot.dot(points, { ...place, y: "estimate", fill: byStrategy, tip: true, channels: { low: "low", high: "high" } }),
      Plot.dot(points.filter((point) => point.broken), { ...place, y: "estimate", symbol: "times", stroke: "var(--bad)", r: 7 }),
    ],
  };
}

/** A chart's options, or why there is nothing to draw. @type {Record<string, (scene: Scene) => Options | string>} */
const charts = {
  ranking: ({ width }) => ranking(data.cells.map((cell) => ({ ...cell, range: data.open ? cell.p99 : cell.throughput })), data.open ? "p99 (ms)" : "commits/s", width, data.open),
  limits: ({ width }) => ranking(data.capacity.map(({ strategy, title, rate }) => ({ strategy, title, range: rate, broken: strategies.find(({ label }) => label === strategy)?.broken ?? null })), "arrivals/s", width, false),
  phases: (scene) => stacked(scene, "phases"),
  outcomes: (scene) => stacked(scene, "outcomes", "arrivals"),
  statements: (scene) => stacked(scene, "statements"),
  waits: (scene) => stacked(scene, "waits", "samples"),
  attempts: (scene) => stacked(scene, "attempts", "attempts"),
  throughputOverTime: (scene) => overTime(scene, "throughput"),
  p99OverTime: (scene) => overTime(scene, "p99"),
  throughputCurves: ({ width }) => curves("throughput", width),
  p99Curves: ({ width }) => curves("p99", width),

  winners({ width }) {
    const most = Math.floor((0.9 * (width - 100)) / valuesOf(0).length / 8);
    const points = data.winners.map((winner) => {
      // A cell too narrow for a name keeps its colour, and its verdict when pointed at.
      const text = most < 4 ? "" : shortened(winner.strategy ?? "–", most);
      return { ...winner, x: winner.at[0], y: winner.at[1] ?? "", text, title: winner.headline };
    });
    return {
      height: 50 + 64 * valuesOf(1).length,
      marginLeft: data.fields.length > 1 ? 70 : 0,
      marginTop: 4,
      x: { type: "band", domain: valuesOf(0), ticks: spacedValues(width), label: data.fields[0] },
      y: { type: "band", domain: valuesOf(1), label: data.fields[1] ?? null, axis: data.fields.length > 1 ? "left" : null },
      marks: [
        Plot.cell(points, { x: "x", y: "y", fill: byStrategy, stroke: byStrategy, fillOpacity: (point) => (point.decided ? 0.55 : 0.12), title: "title", tip: true }),
        Plot.text(points, { x: "x", y: "y", text: "text", fontWeight: 600 }),
      ],
      opacity: { type: "identity" },
    };
  },

  percentiles({ view, heat }) {
    const points = view.cells.flatMap(({ strategy, percentiles }) => percentiles[heat].map(([quantile, ms]) => ({ strategy, ms, quantile, tail: 1 / (1 - quantile) })));
    if (points.length === 0) return `No operation ${heat === "all" ? "was measured" : `took ${heat} keys`}.`;
    /** @param {number} tail */
    const tickFormat = (tail) => percent(1 - 1 / tail);
    // The axes are those of all three choices, so that hot and cold keys can be compared.
    const all = view.cells.flatMap((cell) => Object.values(cell.percentiles).flat());
    const farthest = Math.max(2, ...all.map(([quantile]) => 1 / (1 - quantile)));
    const times = [view.deadline, view.slo ?? view.deadline, ...all.map(([, ms]) => ms)].filter((ms) => ms > 0);
    const ticks = [2, 10, 100, 1e3, 1e4, 1e5].filter((tail) => farthest >= 0.99 * tail);
    return {
      height: 360,
      marginRight: 30,
      x: { type: "log", label: "percentile", domain: [1, farthest], ticks, tickFormat, grid: true },
      y: { ...logarithmic("latency (ms)"), domain: [Math.min(...times), Math.max(...times)] },
      marks: [
        limit("deadline", view.deadline, "right"),
        limit("SLO for p99", view.slo),
        lines(points, "tail", "ms"),
        Plot.tip(points, Plot.pointer({ x: "tail", y: "ms", stroke: byStrategy, format: { x: tickFormat } })),
      ],
    };
  },

  keys({ view, width }) {
    const points = view.cells.flatMap((cell) => cell.keys.map((key) => ({ ...key, strategy: cell.strategy })));
    if (points.length === 0) return "No operation took one of the first keys.";
    return {
      x: { type: "band", label: "key", domain: [...new Set(points.map((point) => point.key))], tickFormat: (name) => shortened(name, Math.floor(width / 75)) },
      y: { label: "share (%)", percent: true, grid: true, zero: true },
      marks: [
        Plot.barY(points, Plot.groupX({ y: "mean" }, { x: "key", y: "traffic", fill: "var(--rule)" })),
        Plot.dot(points, { x: "key", y: "waiting", fill: byStrategy, r: 4, tip: true, channels: { traffic: (point) => percent(Number((point.traffic ?? 0).toPrecision(3))) } }),
      ],
    };
  },

  service({ view, width }) {
    const points = view.cells.map((cell) => ({ ...cell.service, strategy: cell.strategy })).filter((point) => point.fairness !== null);
    if (points.length === 0) return data.open || data.capacity.length > 0 ? "An open loop has no fairness: any free client takes the next arrival." : "No commit finished inside the window.";
    return {
      ...rows(points.map((point) => point.strategy), width),
      x: { label: "commits (times the mean)", zero: true, grid: true, ticks: width / 110 },
      marks: [
        Plot.ruleX([1]),
        Plot.ruleY(points, { y: "strategy", x1: "fewest", x2: "most", stroke: byStrategy, strokeWidth: 8, strokeLinecap: "round", tip: true }),
        Plot.text(points, { y: "strategy", x: "most", dx: 22, text: (point) => point.fairness.toFixed(2) }),
      ],
    };
  },

  probes({ view }) {
    const points = data.cells.map((cell) => ({ strategy: cell.strategy, search: cell.search, rate: cell.rate, p99: cell.p99.estimate }));
    const limits = data.capacity.map(({ strategy, rate }) => ({ strategy, ...rate })).filter((entry) => entry.estimate);
    return {
      height: 380,
      x: { ...logarithmic("offered rate (arrivals/s)"), nice: false },
      y: logarithmic("p99 (ms)"),
      marks: [
        Plot.ruleX(limits, { x: "estimate", stroke: byStrategy, strokeDasharray: "6 3" }),
        limit("SLO", view?.slo),
        lines(points, "rate", "p99", "search"),
        Plot.tip(points, Plot.pointer({ x: "rate", y: "p99", stroke: byStrategy })),
      ],
    };
  },

  fits: () => ({
    x: { label: "clients" },
    y: { label: "commits/s", grid: true, zero: true },
    marks: [
      data.fits.map((fit) => Plot.line(fit.curve, { stroke: { value: () => fit.strategy, scale: "color" }, strokeDasharray: fit.good ? undefined : "1 4" })),
      Plot.dot(data.fits.flatMap((fit) => fit.points.map(([x, y]) => ({ ...fit, x, y }))), { x: "x", y: "y", fill: byStrategy, r: 4, tip: true, channels: { with: "group" } }),
    ],
  }),

  changes({ width }) {
    if (data.changes.length === 0) return "No figure is on both sides.";
    const place = { y: "name", stroke: "status" };
    return {
      ...rows(data.changes.map((change) => change.name), width * 1.3),
      color: { domain: ["regression", "inconclusive", "same", "improved", "not-judged"], range: ["var(--bad)", "var(--s1)", "var(--faint)", "var(--s0)", "var(--s2)"], legend: true },
      x: { label: "change (%)", percent: true, grid: true, ticks: width / 110 },
      marks: [
        Plot.rectX([data.tolerance], { x1: (share) => -share, x2: Plot.identity, fill: "var(--rule)", fillOpacity: 0.5 }),
        Plot.ruleY(data.changes, { ...place, x1: "low", x2: "high", strokeWidth: 2 }),
        Plot.dot(data.changes, { ...place, x: "change", fill: "status", r: 4, tip: true }),
      ],
    };
  },
};

function draw() {
  const chosen = document.querySelector("select")?.selectedIndex ?? 0;
  const heat = document.querySelector("input[name=heat]:checked")?.getAttribute("value") ?? "all";
  for (const place of document.querySelectorAll("[data-chart]")) {
    // A window that is being resized can have no width for a moment.
    const width = Math.max(place.clientWidth, 240);
    const chart = charts[place.getAttribute("data-chart") ?? ""]({ view: data.views?.[chosen], heat, width });
    const usual = { width, height: 280, marginTop: 28, marginLeft: 52, marginBottom: 40, color, style: "font-size: 12px" };
    place.replaceChildren(typeof chart === "string" ? chart : Plot.plot({ ...usual, ...chart }));
  }
}

draw();
addEventListener("change", draw);
// After Back, a browser may restore the controls later than the first drawing.
addEventListener("pageshow", () => setTimeout(draw));
addEventListener("resize", draw);
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((details) => (details.open = true)));
