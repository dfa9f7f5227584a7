// Opens the report.html of each folder in headless Chromium and checks it.
// Usage: node browse.mjs CHROMIUM LOCKBENCH FOLDER...   With SCREENSHOTS=DIR it also saves pictures there.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { checkAllAreDrawn, checkColours, checkControls, checkLabels, checkLines, checkRanking, shows } from "./charts.mjs";
import { checkPaper, checkScreen } from "./layout.mjs";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("./charts.mjs").Result} Result */

/** Each row, by the names of its columns. @param {Page} page @param {string} table */
async function rowsOf(page, table) {
  const names = await page.locator(`${table} thead th`).allTextContents();
  const rows = await page.locator(`${table} tbody tr`).evaluateAll((all) => all.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));
  return rows.map((row) => Object.fromEntries(row.map((text, place) => [names[place], text])));
}

/** @param {Page} page @param {Result} result */
async function checkTable(page, result) {
  const rows = await rowsOf(page, result.capacity.length > 0 ? "#standings" : "#strategies");
  assert.equal(rows.length, result.capacity.length || result.cells.length);
  for (const { strategy, rate } of result.capacity) {
    assert.ok(rows.some((row) => row.strategy.split(" (")[0] === strategy && shows(row["arrivals/s"], rate.estimate)), strategy);
  }
  for (const cell of result.capacity.length > 0 ? [] : result.cells) {
    const row = rows.find((row) => row.strategy === cell.strategy && shows(row["commits/s"], cell.throughput.estimate) && shows(row.p99 ?? "-", cell.p99_us.estimate));
    assert.equal(row?.audit, cell.audit.verdict, `${cell.strategy} in ${JSON.stringify(rows)}`);
    assert.equal((row[""] ?? "").includes("broke the data"), cell.audit.verdict === "violated");
    assert.ok(!Object.values(row).some((text) => /^0(us)? to /.test(text)), "an interval starts at zero");
  }
}

/** A hazard that nothing was tested under has no column. @param {Page} page @param {{hazard: string, verdict: string}[]} safety */
async function checkMatrix(page, safety) {
  const marks = await page.locator("#safety td:not(.word)").evaluateAll((all) => all.map((cell) => cell.className));
  const tested = safety.filter((row) => row.verdict !== "not-applicable").map((row) => row.hazard);
  assert.deepEqual(marks, safety.filter((row) => tested.includes(row.hazard)).map((row) => row.verdict));
  const hazards = await page.locator("#safety thead th:not(.word)").allTextContents();
  assert.deepEqual((await page.locator("#hazards dt").allTextContents()).sort(), hazards.sort());
}

/** The command under the first violation, as a reader would copy it, must end in exit 4. @param {Page} page */
async function checkCommandRepeats(page) {
  const command = await page.locator("h3 ~ .command, .alert .command").first().innerText();
  const ran = spawnSync("sh", ["-c", command.replace("lockbench", '"$0"'), program], { encoding: "utf8" });
  assert.equal(ran.status, 4, `${command}\n${ran.stderr}`);
}

const [executablePath, program, ...folders] = process.argv.slice(2);
const newest = JSON.parse(readFileSync(join(folders[0], "result.json"), "utf8")).analysis;
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-software-rasterizer"] });
const settings = /** @type {const} */ ([[1280, "light", true], [390, "dark", true], [1280, "light", false]]);
for (const [width, colorScheme, javaScriptEnabled] of settings) {
  const context = await browser.newContext({ viewport: { width, height: 800 }, colorScheme, javaScriptEnabled, locale: "en-US" });
  // One tab serves all pages, as each new one would start a process.
  const page = await context.newPage();
  let url = "";
  /** @type {string[]} */
  const troubles = [];
  page.on("console", (message) => troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(error.stack ?? error.message));
  page.on("request", (request) => request.url() !== url && troubles.push(`it asked for ${request.url()}`));
  for (const folder of folders) {
    console.log(folder, width, colorScheme, javaScriptEnabled ? "" : "without JavaScript");
    const saved = join(folder, "result.json");
    url = pathToFileURL(join(folder, "report.html")).href;
    await page.goto(url);
    assert.deepEqual(troubles, []);
    assert.equal(await page.locator("main img, main script, main a").count(), 0, "a label became markup");
    /** @type {Result | null} */
    const result = existsSync(saved) ? JSON.parse(readFileSync(saved, "utf8")) : null;
    const isMatrix = (await page.locator("#safety").count()) > 0;
    const figures = isMatrix ? null : result;
    if (isMatrix) await checkMatrix(page, result?.safety ?? []);
    if (figures) await checkTable(page, figures);
    // An older result's findings are drawn again.
    if (result?.verdicts.length === 1 && result.analysis === newest) assert.equal(await page.locator("h1").textContent(), result.verdicts[0].headline.replace(/`([^`]*)`/g, "$1"));
    if (javaScriptEnabled) {
      if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${basename(folder)}-${width}.png`), fullPage: true });
      await checkScreen(page, width);
      await checkAllAreDrawn(page);
      if (figures) {
        await checkColours(page);
        await checkLabels(page, figures);
        await checkRanking(page, figures);
        if (width > 400) await checkLines(page);
        if (width > 400) await checkControls(page);
        await page.getByLabel("cold keys").check();
      }
      if (isMatrix && width > 400) await checkCommandRepeats(page);
      if ((await page.locator("select").count()) > 0) await page.locator("select").selectOption({ index: 1 });
      if (width > 400) await checkPaper(page);
      await checkAllAreDrawn(page);
    }
    assert.deepEqual(troubles, []);
    await page.goto("about:blank");
    await page.emulateMedia({ media: "screen" });
    await page.setViewportSize({ width, height: 800 });
  }
  await context.close();
}
await browser.close();
