// Draws each element that has a data-chart attribute. charts.rs makes the data.
"use strict";

/**
 * @typedef {{estimate: number | null, low: number | null, high: number | null}} Interval
 * @typedef {[string, number, string?][]} Parts Each with its amount, and any text for that.
 * @typedef {{at: number, end: number, backlog: number, throughput: number, offered: number | null, p99: number | null, struck: number}} Moment
 * @typedef {{
 *   strategy: string, percentiles: Record<string, [number, number][]>, phases: Parts, statements: Parts, waits: Parts, outcomes: Parts, attempts: Parts,
 *   overloads: {from: number, to: number, well: number | null, text: string}[],
 *   timeline: Moment[], keys: {key: string, traffic: number | null, waiting: number | null}[],
 *   service: {fewest: number | null, most: number | null, fairness: number | null},
 * }} Detail
 * @typedef {{slo: number | null, deadline: number, scripts: boolean, marks: {name: string, whose: string, from: number, to: number}[], stages: {name: string, from: number}[], cells: Detail[]}} View
 * @typedef {{
 *   strategies: {label: string, colour: number, broken: string | null}[], fields: string[], open: boolean, views: View[],
 *   cells: {strategy: string, search: string | null, rate: number | null, at: string[], broken: string | null, met: boolean, throughput: Interval, p99: Interval}[],
 *   winners: {at: string[], strategy: string | null, decided: boolean, headline: string}[],
 *   ranking: {axis: string, bars: (Interval & {strategy: string, name: string, text: string, floor: boolean, pick: boolean})[]},
 *   capacity: {strategy: string, rate: number | null, text: string}[],
 *   fits: {strategy: string, group: string, good: boolean, points: [number, number][], curve: [number, number][]}[],
 *   changes: {name: string, change: number, low: number | null, high: number | null, status: string}[], tolerance: number,
 * }} Data
 * @typedef {import("@observablehq/plot").PlotOptions} Options
 * @typedef {import("@observablehq/plot").Markish} Mark
 * @typedef {{strategy: string, x: number, y: number, title: string, line?: string | null, hollow?: boolean, facet?: string}} Point
 * @typedef {{view: View, heat: string, width: number}} Scene
 */

/** @type {Data} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "{}");
const strategies = data.strategies ?? [];
const labels = strategies.map((strategy) => strategy.label);
const brokenLabels = new Set(strategies.filter((strategy) => strategy.broken).map((strategy) => strategy.label));
const color = { domain: labels, range: strategies.map((strategy) => `var(--s${strategy.colour})`), unknown: "var(--rule)" };
/** Paul Tol's light palette, so that a part is never taken for a strategy. */
const PART_COLOURS = ["#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#aaaa00", "#99ddff"];
/** Names the scale, or Plot would take a label such as "none" or "red" for a colour. */
const byStrategy = /** @type {const} */ ({ value: "strategy", scale: "color" });
/** Green only for what went well, and reds for what did not. @type {Record<string, string>} */
const MEANING_COLOURS = {
  committed: "#44bb99", decisive: "#44bb99", rejected: "#77aadd", skipped: "#bbbbbb",
  "timed out": "#ee8866", "gave up": "#eedd88", dropped: "#ffaabb", failed: "#cc3311", unknown: "#882255",
  others: "#bbbbbb", conflict: "#ee8866", busy: "#eedd88", deadlock: "#cc3311", fenced: "#ffaabb", connection: "#882255",
};

const UNCOUNTED = "No figures: lockbench does not count the values that a script draws.";
/** More lines than this cannot be told apart, so the rest wait in the legend. */
const MOST_LINES = 6;
/** The width of the text on a printed page, in pixels. */
const PAPER_WIDTH = 680;
const firstLabels = labels.slice(0, labels.length > MOST_LINES + 1 ? MOST_LINES : undefined);
let shownLabels = firstLabels;
/** @param {{strategy: string}} entry */
const isShown = (entry) => shownLabels.includes(entry.strategy);
const halo = { stroke: "var(--paper)", strokeWidth: 4 };

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 5 }).format;

/** Names often differ only at their end, so the middle goes. @param {string} text @param {number} most */
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most / 2)}…${text.slice(text.length + 1 - Math.ceil(most / 2))}` : text);

/** A row for each name. @param {string[]} names @param {number} width @param {(name: string) => boolean} [isPick] @returns {Options} */
function rows(names, width, isPick) {
  const most = Math.floor(width / 18);
  /** @param {string} name */
  const tickFormat = (name) => shortened(`${isPick?.(name) ? "★ " : brokenLabels.has(name) ? "✕ " : ""}${name}`, most);
  const marginLeft = 16 + 7 * Math.max(4, ...names.map((name) => tickFormat(name).length));
  return { height: 50 + 26 * names.length, marginLeft, marginTop: 8, marginRight: 40, y: { domain: names, label: null, tickSize: 0, tickFormat } };
}

/** Puts the lines' names, and the ends of the links to them, in the right margin, where none covers another. @type {import("@observablehq/plot").RenderFunction} */
function inMargin(index, scales, values, frame, context, next) {
  const y = [...(values.y ?? values.y1 ?? [])];
  const order = index.toSorted((a, b) => y[a] - y[b]);
  order.reduce((least, place) => (y[place] = Math.max(y[place], least)) + 14, frame.marginTop);
  order.reduceRight((most, place) => (y[place] = Math.min(y[place], most)) - 14, frame.height - frame.marginBottom);
  const x = y.map(() => frame.width - frame.marginRight + 16);
  return next?.(index, scales, Object.assign({}, values, { x, y, x2: x, y2: y }), frame, context) ?? null;
}

/** A remark above a chart, if it `holds`. @param {boolean} holds @param {string} text @returns {Mark} */
const remark = (holds, text, dy = -22) => (holds ? Plot.text([text], { frameAnchor: "top-right", dy, className: "remark" }) : null);

/**
 * Every chart of lines. Each line is joined to its name, and is dashed if it broke the data.
 * @param {Point[]} all @param {number} width @param {Options} options Its marks lie under the lines. @param {Mark[]} over Labels, which no line may cover.
 * @returns {Options}
 */
function lines(all, width, options, over = []) {
  const points = all.filter(isShown);
  const each = [...Map.groupBy(points, (point) => `${point.line ?? point.strategy} ${point.facet}`).values()];
  /** @param {number} from @param {number} to @param {number} share @param {Options["x"]} scale */
  const between = (from, to, share, scale) => (scale?.type === "log" ? from * (to / from) ** share : from + (to - from) * share);
  // The pointer finds the nearest spot on a line. The nearest point may be another line's.
  const spots = each.flatMap((line) => line.flatMap((from, place) => {
    const [to, steps] = [line[place + 1] ?? from, Math.ceil(600 / line.length)];
    return Array.from({ length: steps }, (_, step) => ({
      ...(2 * step < steps ? from : to), px: between(from.x, to.x, step / steps, options.x), py: between(from.y, to.y, step / steps, options.y),
    }));
  }));
  /** @param {{strategy: string}} point */
  const text = (point) => shortened(point.strategy, Math.min(20, Math.floor(width / 30)));
  const place = { x: "x", y: "y", fy: options.fy ? "facet" : undefined };
  /** @param {Point} point */
  const title = (point) => `${point.line ?? point.strategy}\n${point.title}`;
  const ends = each.map((line) => line[line.length - 1]);
  return {
    ...options,
    marginRight: 30 + 7 * Math.max(0, ...points.map((point) => text(point).length)),
    marks: [
      options.marks,
      each.map((line) => Plot.line(line, { ...place, stroke: byStrategy, strokeWidth: 2, strokeDasharray: brokenLabels.has(line[0].strategy) ? "4 4" : undefined })),
      Plot.dot(points.filter((point) => !point.hollow), { ...place, fill: byStrategy, r: points.length > 300 ? 1 : 2.5 }),
      Plot.dot(points.filter((point) => point.hollow), { ...place, stroke: byStrategy, fill: "var(--paper)", r: 2.5 }),
      Plot.link(ends, { ...place, stroke: byStrategy, strokeDasharray: "1 2", render: inMargin, className: "links" }),
      Plot.dot(ends, { ...place, fill: byStrategy, symbol: "square", r: 4, render: inMargin }),
      Plot.text(ends, { ...place, text, textAnchor: "start", dx: 7, render: inMargin, className: "names" }),
      over,
      Plot.tip(spots, Plot.pointer({ ...place, px: "px", py: "py", title, maxRadius: 20 })),
    ],
  };
}

/** @param {string} name @param {number | null | undefined} millis @param {"left" | "right"} side @returns {Mark[]} */
function limit(name, millis, side = "left") {
  if (!millis) return [];
  const text = () => `${name} ${figure(millis)} ms`;
  return [Plot.ruleY([millis], { strokeDasharray: "2 3" }), Plot.text([millis], { y: Plot.identity, text, frameAnchor: side, dx: side === "left" ? 4 : -4, dy: 9, ...halo, fill: "currentColor" })];
}

/** A dashed line for each, with its strategy and its text. @param {{strategy: string, x: number, text: string}[]} all @param {number} width @returns {Mark[]} */
const upright = (all, width) => [
  Plot.ruleX(all.filter(isShown), { x: "x", stroke: byStrategy, strokeDasharray: "6 3" }),
  all.filter(isShown).map(({ strategy, x, text }, place) => Plot.text([`${shortened(strategy, Math.floor(width / 30))}: ${text}`], { x, frameAnchor: "top", dy: 4 + 14 * place, ...halo, fill: "currentColor", className: "values" })),
];

/** @param {string} label @returns {import("@observablehq/plot").ScaleOptions} */
const logarithmic = (label) => ({ type: "log", label, grid: true, tickFormat: ",~r", ticks: 5, nice: true });

/** @param {number} width @returns {Options} */
function ranking(width) {
  const { axis, bars } = data.ranking;
  const drawn = bars.filter((bar) => bar.estimate !== null);
  const longest = Math.max(0, ...drawn.map((bar) => bar.estimate ?? 0));
  // One wide interval must not shrink every bar. With nothing but zeros, the scale still needs a width.
  const end = Math.min(2 * longest, Math.max(longest, ...drawn.map((bar) => bar.high ?? 0))) || 1;
  const cut = drawn.filter((bar) => (bar.high ?? 0) > end);
  return {
    ...rows(bars.map((bar) => bar.name), width, (name) => bars.some((bar) => bar.pick && bar.name === name)),
    marginRight: 70,
    x: { label: axis, grid: true, ticks: width / 130, domain: [0, end] },
    marks: [
      Plot.barX(drawn, { x: "estimate", y: "name", fill: byStrategy, fillOpacity: (bar) => (bar.floor ? 0.35 : 1), tip: true, title: (bar) => `${bar.name}: ${bar.text}` }),
      // The interval runs along the bar's foot, which leaves room for the value at the bar's end.
      Plot.ruleY(drawn.filter((bar) => bar.high !== null), { x1: (bar) => bar.low ?? 0, x2: (bar) => Math.min(end, bar.high), y: "name", dy: 8, strokeWidth: 1.5 }),
      Plot.text(drawn, { x: "estimate", y: "name", text: "text", textAnchor: "start", dx: 5, dy: -2, className: "values" }),
      Plot.text(cut, { x: end, y: "name", text: (bar) => `line goes on\n→ ${figure(bar.high)}`, textAnchor: "start", dx: 2, dy: 2, fontSize: 11, className: "cut" }),
      Plot.text(bars.filter((bar) => bar.estimate === null), { y: "name", frameAnchor: "left", dx: 6, fill: "var(--faint)", fontStyle: "italic", text: "text" }),
      Plot.ruleX([0]),
    ],
    opacity: { type: "identity" },
  };
}

/** @param {Scene} scene @param {"phases" | "statements" | "waits" | "outcomes" | "attempts"} which @param {string} label @returns {Options | string} */
function stacked({ view, width }, which, label) {
  /** @param {View} view */
  const partsOf = ({ cells }) => cells.flatMap((cell) => cell[which].map(([part, amount, text]) => ({ strategy: cell.strategy, part, amount, text }))).filter((entry) => entry.amount > 0);
  // A part has one colour in all views. The smallest parts are joined, so that no two share one.
  const byName = Map.groupBy(data.views.flatMap(partsOf), (entry) => entry.part);
  /** @param {string} name */
  const total = (name) => (byName.get(name) ?? []).reduce((sum, entry) => sum + entry.amount, 0);
  const largest = [...byName.keys()].sort((a, b) => total(b) - total(a)).slice(0, PART_COLOURS.length);
  const names = [...byName.keys()].filter((name) => name in MEANING_COLOURS || largest.includes(name));
  const parts = partsOf(view).map((entry) => ({ ...entry, group: names.includes(entry.part) ? entry.part : "others" }));
  if (parts.length === 0) return "Nothing was seen often enough to draw.";
  const domain = [...names, "others"].filter((name) => parts.some((entry) => entry.group === name));
  const isCount = which === "outcomes" || which === "attempts";
  const stack = { x: "amount", y: "strategy", z: "group", order: domain, offset: isCount ? /** @type {const} */ ("normalize") : null };
  return {
    ...rows([...new Set(parts.map((entry) => entry.strategy))], width),
    color: { domain, range: domain.map((name) => MEANING_COLOURS[name] ?? PART_COLOURS[names.indexOf(name)]), legend: true },
    x: { label, ticks: width / 110, ...(label.includes("%") && { percent: true, domain: [0, 100] }) },
    marks: [
      Plot.barX(parts, { ...stack, fill: "group", stroke: "var(--paper)", tip: true, title: (entry) => `${entry.part}: ${entry.text ?? figure(entry.amount)}` }),
      Plot.textX(parts, Plot.stackX({ ...stack, text: (entry) => (entry.amount * width > 70 ? entry.text : null), fill: "#1b1f24", className: "values" })),
    ],
  };
}

/** @param {View} view @returns {Options["x"]} */
const timeAxis = (view) => ({ label: "time in the window (s)", domain: [0, Math.max(0.001, ...view.cells.flatMap((cell) => cell.timeline.at(-1)?.end ?? []))] });

/** @param {View} view @param {number} width @returns {Mark[]} */
const stages = (view, width) => [
  Plot.ruleX(view.stages.slice(1), { x: "from", strokeDasharray: "2 3" }),
  Plot.text(view.stages, { x: "from", text: (stage) => shortened(stage.name, Math.floor(width / 10 / view.stages.length)), frameAnchor: "top", textAnchor: "start", dx: 4, dy: -12 }),
];

/** @param {View} view */
const overloads = (view) => view.cells.flatMap((cell) => cell.overloads.map((overload) => ({ ...overload, strategy: cell.strategy })));

/** @param {Scene} scene @param {"throughput" | "p99" | "backlog"} measure @returns {Options} */
function overTime({ view, width }, measure) {
  const label = { throughput: "commits/s", p99: "p99 (ms)", backlog: "backlog" }[measure];
  // In a search, each strategy was offered another rate.
  const offered = measure === "throughput" && data.capacity.length === 0 ? view.cells[0].timeline.filter((moment) => moment.offered !== null) : [];
  // The burst in which a backlog is worked off is cut, or it would flatten all the rest.
  const top = offered.length > 0 ? 1.25 * Math.max(...offered.map((moment) => moment.offered ?? 0)) : Infinity;
  const points = view.cells.flatMap(({ strategy, timeline }) => timeline.flatMap((moment) => {
    const [x, y] = [measure === "backlog" ? moment.end : moment.at, moment[measure]];
    return y === null ? [] : { strategy, x, y: Math.min(y, top), hollow: y > top, struck: moment.struck, title: `${label} ${figure(y)} at ${figure(x)} s` };
  }));
  const struck = points.filter((point) => point.struck > 0 && isShown(point));
  const recoveries = overloads(view).flatMap(({ strategy, well, text }) => (well === null ? [] : { strategy, x: well, text }));
  const highest = Math.max(0, ...points.filter(isShown).map((point) => point.y), ...offered.map((moment) => moment.offered ?? 0));
  return lines(points, width, {
    marginTop: 42,
    x: timeAxis(view),
    y: measure === "p99" ? logarithmic(label) : { label, grid: true, domain: [0, highest || 1] },
    marks: [
      Plot.areaY(offered, { x: "at", y: "offered", fill: "var(--rule)", fillOpacity: 0.6 }),
      stages(view, width),
      Plot.rectX(view.marks, { x1: "from", x2: "to", fill: "var(--bad)", fillOpacity: 0.15, stroke: "var(--bad)" }),
      view.marks.map((mark, place) => Plot.text([`${mark.name}, under ${mark.whose}`], { frameAnchor: "top-left", dx: 3, dy: 16 + 14 * place, ...halo, fill: "var(--bad)" })),
      Plot.dot(struck, { x: "x", y: "y", symbol: "triangle", fill: byStrategy, r: 5 }),
      remark(struck.length > 0, "▲ a fault struck this line's holders", -26),
      remark(points.some((point) => point.hollow && isShown(point)), "○ is cut off: it was higher", -38),
    ],
  }, measure === "backlog" ? upright(recoveries, width) : measure === "p99" ? limit("SLO", view.slo, "right") : []);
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
  const [values, spaced] = [valuesOf(0), spacedValues(width - 100)];
  const label = measure === "p99" ? "p99 (ms)" : "commits/s";
  const points = data.cells.flatMap((cell) => {
    const y = cell[measure].estimate;
    return y === null ? [] : { ...cell, ...cell[measure], x: values.indexOf(cell.at[0]), y, facet: cell.at[1] ?? "", title: `${label} ${figure(y)} at ${cell.at.join(", ")}` };
  });
  const isFaceted = data.fields.length > 1;
  const place = { x: "x", fy: isFaceted ? "facet" : undefined };
  // A band may reach down to zero, which a logarithmic axis does not have.
  /** @param {{low: number | null, y: number}} point */
  const y1 = ({ low, y }) => (measure === "p99" && low !== null ? Math.max(low, y / 10) : low);
  const isCut = points.some((point) => isShown(point) && y1(point) !== point.low);
  return lines(points, width, {
    height: isFaceted ? 60 + 170 * valuesOf(1).length : 300,
    x: { ticks: spaced.map((value) => values.indexOf(value)), tickFormat: (place) => values[place], label: data.fields[0], inset: 12 },
    fy: isFaceted ? { domain: valuesOf(1), axis: null, padding: 0.2 } : undefined,
    y: measure === "p99" ? logarithmic(label) : { label, grid: true, zero: true },
    marks: [
      isFaceted ? Plot.text(valuesOf(1), { fy: Plot.identity, text: (value) => `${data.fields[1]} = ${value}`, frameAnchor: "top", dy: -14 }) : null,
      remark(isCut, "Bands are cut at a tenth of the value", isFaceted ? 0 : -22),
      Plot.areaY(points.filter(isShown), { ...place, y1, y2: "high", z: "strategy", fill: byStrategy, fillOpacity: 0.18 }),
      Plot.dot(points.filter((point) => point.broken && isShown(point)), { ...place, y: "y", symbol: "times", stroke: "var(--bad)", r: 7 }),
    ],
  });
}

/** A chart's options, or why there is nothing to draw. @type {Record<string, (scene: Scene) => Options | string>} */
const charts = {
  ranking: ({ width }) => ranking(width),
  phases: (scene) => stacked(scene, "phases", "time (ms)"),
  outcomes: (scene) => stacked(scene, "outcomes", "share of arrivals (%)"),
  statements: (scene) => stacked(scene, "statements", "time (ms)"),
  waits: (scene) => stacked(scene, "waits", "share of the time (%)"),
  attempts: (scene) => stacked(scene, "attempts", "share of attempts (%)"),
  throughputOverTime: (scene) => overTime(scene, "throughput"),
  p99OverTime: (scene) => overTime(scene, "p99"),
  backlog: (scene) => overTime(scene, "backlog"),
  throughputCurves: ({ width }) => curves("throughput", width),
  p99Curves: ({ width }) => curves("p99", width),

  overloads({ view, width }) {
    const all = overloads(view);
    return {
      ...rows([...new Set(all.map((overload) => overload.strategy))], width),
      marginRight: Math.min(140, 0.4 * width),
      x: timeAxis(view),
      marks: [
        Plot.barX(all, { x1: "from", x2: "to", y: "strategy", fill: byStrategy }),
        Plot.ruleY(all, { x1: "to", x2: "well", y: "strategy", stroke: byStrategy, strokeWidth: 3, markerEnd: "tick" }),
        Plot.text(all, { x: (overload) => overload.well ?? overload.to, y: "strategy", text: "text", textAnchor: "start", dx: 6, className: "values" }),
      ],
    };
  },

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

  percentiles({ view, heat, width }) {
    const points = view.cells.flatMap(({ strategy, percentiles }) => percentiles[heat].map(([quantile, y]) => ({ strategy, x: 1 / (1 - quantile), y: Math.max(y, 1e-4), title: `${figure(y)} ms at ${percent(quantile)}` })));
    if (points.length === 0 && view.scripts && heat !== "all") return UNCOUNTED;
    if (points.length === 0) return `No operation ${heat === "all" ? "was measured" : `took ${heat} keys`}.`;
    /** @param {number} tail */
    const tickFormat = (tail) => percent(1 - 1 / tail);
    // The axes are those of all three choices, so that hot and cold keys can be compared.
    const all = view.cells.flatMap((cell) => Object.values(cell.percentiles).flat());
    const farthest = Math.max(2, ...all.map(([quantile]) => 1 / (1 - quantile)));
    const times = [view.deadline, view.slo ?? view.deadline, ...all.map(([, ms]) => ms)].filter((ms) => ms > 0);
    const ticks = [2, 10, 100, 1e3, 1e4, 1e5].filter((tail) => farthest >= 0.99 * tail);
    return lines(points, width, {
      height: 360,
      x: { type: "log", label: "percentile", domain: [1, farthest], ticks, tickFormat, grid: true },
      y: { ...logarithmic("latency (ms)"), domain: [Math.min(...times), Math.max(...times)] },
    }, [limit("deadline", view.deadline), limit("SLO for p99", view.slo, "right")]);
  },

  keys({ view, width }) {
    const points = view.cells.flatMap((cell) => cell.keys.map((key) => ({ ...key, strategy: cell.strategy })));
    if (points.length === 0) return view.scripts ? UNCOUNTED : "No key was drawn much more often than the others.";
    return {
      x: { type: "band", label: "key", domain: [...new Set(points.map((point) => point.key))], tickFormat: (name) => shortened(name, Math.floor(width / 75)) },
      y: { label: "share (%)", percent: true, grid: true, zero: true },
      marks: [
        Plot.barY(points, Plot.groupX({ y: "mean" }, { x: "key", y: "traffic", fill: "var(--rule)" })),
        Plot.dot(points.filter(isShown), { x: "key", y: "waiting", fill: byStrategy, r: 4, tip: true, channels: { traffic: (point) => percent(Number((point.traffic ?? 0).toPrecision(3))) } }),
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

  probes({ view, width }) {
    const points = data.cells.flatMap(({ strategy, search, rate, p99, met }) => (
      rate && p99.estimate ? { strategy, line: search, x: rate, y: p99.estimate, hollow: !met, title: `p99 ${figure(p99.estimate)} ms at ${figure(rate)}/s` } : []
    ));
    const rates = points.filter(isShown).map((point) => point.x);
    const [least, most, count] = [Math.min(...rates), Math.max(...rates), Math.floor(width / 110)];
    const ticks = Array.from({ length: count }, (_, place) => Number((least * (most / least) ** ((place + 0.5) / count)).toPrecision(2)));
    const limits = data.capacity.flatMap(({ strategy, rate, text }) => (rate ? { strategy, x: rate, text } : []));
    return lines(points.toSorted((a, b) => a.x - b.x), width, {
      height: 380,
      x: { ...logarithmic("offered rate (arrivals/s)"), nice: false, ticks: [...new Set(ticks)] },
      y: logarithmic("p99 (ms)"),
    }, [upright(limits, width), limit("SLO", view?.slo)]);
  },

  fits: () => ({
    x: { label: "clients" },
    y: { label: "commits/s", grid: true, zero: true },
    marks: [
      data.fits.filter(isShown).map((fit) => Plot.line(fit.curve, { stroke: { value: () => fit.strategy, scale: "color" }, strokeDasharray: fit.good ? undefined : "1 4" })),
      Plot.dot(data.fits.filter(isShown).flatMap((fit) => fit.points.map(([x, y]) => ({ ...fit, x, y }))), { x: "x", y: "y", fill: byStrategy, r: 4, tip: true, channels: { with: "group" } }),
    ],
  }),

  changes({ width }) {
    if (data.changes.length === 0) return "No figure is on both sides.";
    const place = { y: "name", stroke: "status" };
    return {
      ...rows(data.changes.map((change) => change.name), width * 1.3),
      color: { domain: ["regression", "inconclusive", "same", "improved", "not-judged"], range: ["var(--bad)", "var(--s1)", "var(--ink)", "var(--s2)", "var(--faint)"], legend: true },
      x: { label: "change (%)", percent: true, grid: true, ticks: width / 110 },
      marks: [
        Plot.rectX([data.tolerance], { x1: (share) => -share, x2: Plot.identity, fill: "var(--rule)", fillOpacity: 0.5 }),
        Plot.ruleY(data.changes, { ...place, x1: "low", x2: "high", strokeWidth: 2 }),
        Plot.dot(data.changes, { ...place, x: "change", fill: "status", r: 4, tip: true }),
      ],
    };
  },
};

function draw(widest = Infinity) {
  const chosen = document.querySelector("select")?.selectedIndex ?? 0;
  const heat = document.querySelector("input[name=heat]:checked")?.getAttribute("value") ?? "all";
  for (const place of document.querySelectorAll("[data-chart]")) {
    // A window that is being resized can have no width for a moment.
    const width = Math.max(Math.min(place.clientWidth, matchMedia("print").matches ? PAPER_WIDTH : widest), 240);
    const chart = charts[place.getAttribute("data-chart") ?? ""]({ view: data.views?.[chosen], heat, width });
    const usual = { width, height: 280, marginTop: 28, marginLeft: 52, marginBottom: 40, color, style: "font-size: 12px" };
    place.replaceChildren(typeof chart === "string" ? chart : Plot.plot({ ...usual, ...chart }));
  }
  for (const button of document.querySelectorAll(".legend button:not([value=all])")) {
    button.ariaPressed = String(shownLabels.includes(labels[Number(button.getAttribute("value"))]));
  }
  const hidden = labels.filter((label) => !shownLabels.includes(label));
  for (const legend of document.querySelectorAll(".legend")) legend.setAttribute("data-left-out", hidden.length > 0 ? `These charts leave out ${hidden.join(", ")}. The tables have them.` : "");
  markWideTables();
}

function markWideTables() {
  document.querySelectorAll(".scroll").forEach((box) => box.classList.toggle("wide", box.scrollWidth > box.clientWidth));
}

/** A name shows its line alone, and a second click goes back. @param {string} value */
function choose(value) {
  const label = labels[Number(value)];
  shownLabels = value === "all" ? labels : shownLabels.length === 1 && shownLabels[0] === label ? firstLabels : [label];
  draw();
}

draw();
for (const button of document.querySelectorAll("button")) button.addEventListener("click", () => choose(button.value));
for (const event of ["change", "resize", "afterprint"]) addEventListener(event, () => draw());
// After Back, a browser may restore the controls later than the first drawing.
addEventListener("pageshow", () => setTimeout(() => draw()));
addEventListener("toggle", markWideTables, true);
// A chart that was drawn for a wide window would be printed with tiny labels.
addEventListener("beforeprint", () => {
  document.querySelectorAll("details").forEach((details) => (details.open = true));
  draw(PAPER_WIDTH);
});
