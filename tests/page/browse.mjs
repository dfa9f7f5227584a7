// Opens the report.html of each folder in headless Chromium and checks it.
// Usage: node browse.mjs CHROMIUM FOLDER...   With SCREENSHOTS=DIR it also saves pictures there.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {{estimate: number | null}} Interval */
/** @typedef {{strategy: string, throughput: Interval, p99_us: Interval, audit: {verdict: string}}} Cell */
/** @typedef {{cells: Cell[], safety?: {verdict: string}[], verdicts: {headline: string}[], capacity: {strategy: string, rate: Interval}[]}} Result */

/** Whether `text`, such as "1,340" or "≥1.20s", is `value` to three digits. @param {string} text @param {number | null} value */
function shows(text, value) {
  const scale = text.endsWith("ms") ? 1e3 : text.endsWith("us") || !text.endsWith("s") ? 1 : 1e6;
  return value === null ? text === "-" : Math.abs(parseFloat(text.replace(/[,≥]/g, "")) * scale - value) <= Math.max(0.006 * value, 0.006);
}

/** @param {Page} page @param {Result} result */
async function checkTable(page, result) {
  const rows = await page.locator("#strategies tbody tr:not(.heading)").evaluateAll((all) => all.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));
  assert.equal(rows.length, result.capacity.length || result.cells.length);
  for (const { strategy, rate } of result.capacity) {
    assert.ok(rows.some((row) => row[0].split(" (")[0] === strategy && shows(row[2], rate.estimate)), strategy);
  }
  for (const cell of result.capacity.length > 0 ? [] : result.cells) {
    const row = rows.find((row) => row[0] === cell.strategy && shows(row[2], cell.throughput.estimate) && shows(row[5], cell.p99_us.estimate));
    assert.equal(row?.[9], cell.audit.verdict, `${cell.strategy} in ${rows}`);
    assert.equal(row[1].includes("broke the data"), cell.audit.verdict === "violated");
  }
}

/** @param {Page} page */
async function checkCharts(page) {
  const charts = await page.locator("[data-chart]").evaluateAll((all) => all.map((place) => ({ name: place.getAttribute("data-chart"), drawn: place.querySelector("svg") !== null, html: place.innerHTML })));
  assert.ok(charts.length > 0);
  for (const { name, drawn, html } of charts) {
    assert.ok(drawn || /^(No |Nothing |An open loop)/.test(html), `${name} is empty`);
    assert.ok(!/NaN|⚠/.test(html), `${name} is drawn wrongly`);
  }
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is wider than the window");
}

/** The longest bar must be the figure of result.json. @param {Page} page @param {Result} result */
async function checkHovering(page, result) {
  const chart = page.locator("[data-chart=ranking]");
  const figures = result.cells.filter((cell) => cell.audit.verdict !== "violated").flatMap((cell) => [cell.throughput.estimate ?? 0, (cell.p99_us.estimate ?? 0) / 1e3]);
  const bar = (await chart.count()) > 0 && figures[0] > 0 ? await chart.locator("[aria-label=bar] rect").first().boundingBox() : null;
  if (!bar) return;
  await page.mouse.move(bar.x + bar.width - 1, bar.y + bar.height / 2);
  const tip = await chart.locator("[aria-label=tip] text").textContent();
  const hovered = /(?:commits\/s|\(ms\)) ([\d,.]+)/.exec(tip ?? "")?.[1] ?? "";
  assert.ok(figures.some((figure) => shows(hovered, figure)), `hovering gave ${tip}`);
  await page.mouse.move(0, 0);
}

/** What is shown must be what the controls say, with the same axes for any keys. @param {Page} page */
async function checkControls(page) {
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

/** Every line has a colour, whatever its label, and green is never a failure. @param {Page} page */
async function checkColours(page) {
  const strokes = await page.locator("[aria-label=line] path").evaluateAll((all) => all.map((line) => getComputedStyle(line).stroke));
  assert.ok(!strokes.includes("none"), "a line has no colour");
  const greens = await page.locator("[data-chart=outcomes] span:has(svg[fill='#44bb99'])").allTextContents();
  assert.ok(greens.every((name) => name === "committed"), `green is ${greens}`);
}

/** A row's name and its last column that matters are in sight together. @param {Page} page */
async function checkColumnsFit(page) {
  const cells = page.locator(".ranked tbody td:nth-child(6), .changes tbody td:last-child");
  const isCutOff = await cells.evaluateAll((all) => all.some((cell) => cell.getBoundingClientRect().right > innerWidth));
  assert.ok(!isCutOff, "a p99 or a finding is out of sight");
}

/** @param {Page} page */
async function checkLabelsAreApart(page) {
  for (const labels of ["[aria-label='x-axis tick label'] text", "[aria-label=text] text"]) {
    const boxes = await page.locator(`[data-chart=winners] ${labels}`).evaluateAll((all) => all.map((label) => label.getBoundingClientRect().toJSON()));
    const collide = boxes.some((a, place) => boxes.slice(0, place).some((b) => a.width > 0 && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
    assert.ok(!collide, "labels of the map collide");
  }
}

const [executablePath, ...folders] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath });
const settings = /** @type {const} */ ([[1280, "light", true], [390, "dark", true], [1280, "light", false]]);
for (const [width, colorScheme, javaScriptEnabled] of settings) {
  const context = await browser.newContext({ viewport: { width, height: 800 }, colorScheme, javaScriptEnabled, locale: "en-US" });
  for (const folder of folders) {
    console.log(folder, width, colorScheme, javaScriptEnabled ? "" : "without JavaScript");
    const [page, url, saved] = [await context.newPage(), pathToFileURL(join(folder, "report.html")).href, join(folder, "result.json")];
    /** @type {string[]} */
    const troubles = [];
    page.on("console", (message) => troubles.push(message.text()));
    page.on("pageerror", (error) => troubles.push(error.stack ?? error.message));
    page.on("request", (request) => request.url() !== url && troubles.push(`it asked for ${request.url()}`));
    await page.goto(url);
    assert.deepEqual(troubles, []);
    assert.equal(await page.locator("main img, main script, main a").count(), 0, "a label became markup");
    /** @type {Result | null} */
    const result = existsSync(saved) ? JSON.parse(readFileSync(saved, "utf8")) : null;
    if (result?.safety) {
      const marks = await page.locator("#safety td:not(.word)").evaluateAll((all) => all.map((cell) => cell.className));
      assert.deepEqual(marks, result.safety.map((row) => row.verdict));
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is wider than the window");
      if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${basename(folder)}-${width}.png`), fullPage: true });
      await page.close();
      continue;
    }
    if (result) await checkTable(page, result);
    if (result?.verdicts.length === 1 && result.verdicts[0].headline) assert.equal(await page.locator("h1").textContent(), result.verdicts[0].headline);
    await checkColumnsFit(page);
    if (javaScriptEnabled) {
      if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${basename(folder)}-${width}.png`), fullPage: true });
      await checkCharts(page);
      await checkColours(page);
      await checkLabelsAreApart(page);
      if (result && width > 400) await checkHovering(page, result);
      if (result && width > 400) await checkControls(page);
      if (result) await page.getByLabel("cold keys").check();
      if ((await page.locator("select").count()) > 0) await page.locator("select").selectOption({ index: 1 });
      await page.emulateMedia({ media: "print" });
      await checkCharts(page);
    }
    assert.deepEqual(troubles, []);
    await page.close();
  }
}
await browser.close();
