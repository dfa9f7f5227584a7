// Checks that the charts show the result, and answer to the pointer and the controls.
import assert from "node:assert/strict";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {{estimate: number | null}} Interval */
/** @typedef {{strategy: string, throughput: Interval, p99_us: Interval, audit: {verdict: string}, ceiling: boolean, terms: {rate: number | null}, stages?: {recovered_after_s?: number | null}[]}} Cell */
/** @typedef {{analysis: number, cells: Cell[], safety?: {hazard: string, verdict: string}[], verdicts: {headline: string, recommended: string | null}[], capacity: {strategy: string, rate: Interval}[]}} Result */

/** Whether `text`, such as "1,340" or "≥1.20s", is `value` to three digits. @param {string} text @param {number | null} value */
export function shows(text, value) {
  const scale = text.endsWith("ms") ? 1e3 : text.endsWith("us") || !text.endsWith("s") ? 1 : 1e6;
  return value === null ? text === "-" : Math.abs(parseFloat(text.replace(/[,≥→]/g, "")) * scale - value) <= Math.max(0.006 * value, 0.006);
}

/** @param {Page} page */
export async function checkAllAreDrawn(page) {
  const charts = await page.locator("[data-chart]").evaluateAll((all) => all.map((place) => ({ name: place.getAttribute("data-chart"), drawn: place.querySelector("svg") !== null, html: place.innerHTML })));
  for (const { name, drawn, html } of charts) {
    assert.ok(drawn || /^(No |Nothing |An open loop)/.test(html), `${name} is empty`);
    assert.ok(!/NaN|⚠/.test(html), `${name} is drawn wrongly`);
  }
}

/** Each bar's length and label are its strategy's figure, and only the pick has a star. @param {Page} page @param {Result} result */
export async function checkRanking(page, result) {
  const chart = page.locator("[data-chart=ranking]");
  const axis = (await chart.locator("[aria-label='x-axis label']").allTextContents()).join();
  if (!/commits|p99/.test(axis)) return;
  const names = await chart.locator("[aria-label='y-axis tick label'] text").allTextContents();
  const labels = await chart.locator(".values text").allTextContents();
  const lengths = await chart.locator("[aria-label=bar] rect").evaluateAll((all) => all.map((bar) => Number(bar.getAttribute("width"))));
  /** @param {Cell} cell */
  const figure = (cell) => (axis.includes("p99") ? cell.p99_us : cell.throughput).estimate ?? 0;
  const perPixel = labels.map((label, place) => {
    const start = names[place].replace(/^★ |….*/g, "");
    // A name that is cut short may fit several strategies, whose figures may be alike too.
    const fitting = result.cells.filter((cell) => (names[place].includes("…") ? cell.strategy.startsWith(start) : cell.strategy === start) && shows(label, figure(cell)));
    const cell = fitting.find((cell) => names[place].startsWith("★") === (cell.strategy === result.verdicts[0].recommended)) ?? fitting[0];
    assert.ok(cell && !cell.ceiling && cell.audit.verdict !== "violated", `the bar of ${start} says ${label}`);
    assert.equal(names[place].startsWith("★"), cell.strategy === result.verdicts[0].recommended);
    return figure(cell) / lengths[place];
  });
  const gaps = await chart.evaluate((place) => [...place.querySelectorAll(".values text")].map((text, index) => text.getBoundingClientRect().left - place.querySelectorAll("[aria-label=bar] rect")[index].getBoundingClientRect().right));
  assert.ok(gaps.every((gap) => gap > 0 && gap < 10), `the values stand ${gaps} from their bars`);
  const { bars } = JSON.parse((await page.locator("#data").textContent()) ?? "").ranking;
  const longest = Math.max(...bars.map((/** @type {Interval} */ bar) => bar.estimate));
  assert.equal(await chart.locator(".cut text").count(), bars.filter((/** @type {{high: number}} */ bar) => bar.high > 2 * longest).length, "an interval is cut, and does not say so");
  assert.ok(perPixel.every((scale) => Math.abs(scale / perPixel[0] - 1) < 0.01), `the bars have the scales ${perPixel}`);
}

/** Each recovery and each limit is labelled with the result's figure. @param {Page} page @param {Result} result */
export async function checkLabels(page, result) {
  const recoveries = await page.locator("[data-chart=overloads] .values text").allTextContents();
  const backlog = page.locator("[data-chart=backlog]");
  assert.equal(await backlog.locator(".values text").count(), await backlog.locator("[stroke-dasharray='6 3'] line").count(), "a recovery mark has no label");
  const limits = await page.locator("[data-chart=probes] .values text").allTextContents();
  for (const { rate } of result.capacity.filter((search) => search.rate.estimate)) {
    assert.ok(limits.some((text) => shows(text.replace(/.*: /, ""), rate.estimate)), `no limit of ${rate.estimate} in ${limits}`);
  }
  for (const { recovered_after_s: seconds } of result.capacity.length > 0 ? [] : result.cells.flatMap((cell) => cell.stages ?? [])) {
    assert.ok(!seconds || recoveries.some((text) => shows(text.replace("recovered after ", ""), 1e6 * seconds)), `no recovery of ${seconds} in ${recoveries}`);
  }
}

/** Few lines show at first, the legend isolates one, and pointing between its points names it. @param {Page} page */
export async function checkLines(page) {
  const chart = page.locator("[data-chart=percentiles]");
  const lines = chart.locator("[aria-label=line] path");
  const [count, button] = [await lines.count(), page.locator(".legend button").first()];
  assert.ok(count <= 7);
  assert.equal(await chart.locator(".names text").count(), count);
  assert.equal(await chart.locator(".links path").count(), count);
  if (count < 2) return;
  await button.click();
  assert.equal(await lines.count(), 1);
  await chart.scrollIntoViewIfNeeded();
  const { x, y } = await lines.evaluate((/** @type {SVGPathElement} */ line) => {
    const spot = line.getPointAtLength(0.63 * line.getTotalLength());
    return new DOMPoint(spot.x, spot.y).matrixTransform(line.getScreenCTM() ?? undefined).toJSON();
  });
  await page.mouse.move(x, y);
  const name = (await button.textContent())?.replace(/ ✕.*/, "").slice(0, 12) ?? "";
  assert.ok((await chart.locator("[aria-label=tip] text").textContent())?.includes(name), "pointing names no line");
  await button.click();
  assert.equal(await lines.count(), count);
}

/** What is shown must be what the controls say, with the same axes for any keys. @param {Page} page */
export async function checkControls(page) {
  const chart = page.locator("[data-chart=percentiles]");
  const drawn = () => chart.evaluate((place) => [...place.querySelectorAll("[aria-label=line] path")].map((line) => line.getAttribute("d")).join());
  const ticks = () => chart.locator("[aria-label='y-axis tick label']").allTextContents();
  const [allKeys, allTicks] = [await drawn(), await ticks()];
  await page.getByLabel("cold keys").check();
  const coldKeys = await drawn();
  if (coldKeys) assert.deepEqual(await ticks(), allTicks);
  await page.goto("about:blank");
  await page.goBack();
  await page.evaluate(() => new Promise((resolve) => setTimeout(resolve)));
  assert.equal(await drawn(), (await page.getByLabel("cold keys").isChecked()) ? coldKeys : allKeys);
}

/** Every line has a colour, no two strategies' are alike, and green is never a failure. @param {Page} page */
export async function checkColours(page) {
  const strokes = await page.locator("[aria-label=line] path").evaluateAll((all) => all.map((line) => getComputedStyle(line).stroke));
  assert.ok(!strokes.includes("none"), "a line has no colour");
  const inks = await page.locator("h2, .names text").evaluateAll((all) => all.map((text) => getComputedStyle(text)[text.matches("h2") ? "color" : "fill"]));
  assert.equal(new Set(inks).size, 1, "a line's name is not in the colour of the text");
  const chips = await page.locator(".legend").first().locator(".chip").evaluateAll((all) => all.map((chip) => getComputedStyle(chip).backgroundColor));
  const colours = chips.map((colour) => colour.match(/\d+/g)?.map(Number) ?? []);
  const areAlike = colours.some((a, place) => colours.slice(0, place).some((b) => Math.hypot(...a.map((part, index) => part - b[index])) < 40));
  assert.ok(!areAlike, `two of ${chips} are alike`);
  const greens = await page.locator("[data-chart=outcomes] span:has(svg[fill='#44bb99'])").allTextContents();
  assert.ok(greens.every((name) => name === "committed"), `green is ${greens}`);
}
