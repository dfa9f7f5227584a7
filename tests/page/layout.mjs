// Checks that a page can be read in its window, and on paper.
import assert from "node:assert/strict";

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page @param {string} selector @returns {Promise<DOMRect[]>} */
const boxes = (page, selector) => page.locator(selector).evaluateAll((all) => all.map((element) => element.getBoundingClientRect().toJSON()));

/** @param {Page} page */
async function checkLabelsAreApart(page) {
  for (const selector of ["[data-chart=winners] [aria-label='x-axis tick label'] text", "[data-chart=winners] [aria-label=text] text", "[data-chart=percentiles] .names text"]) {
    const all = await boxes(page, selector);
    const collide = all.some((a, place) => all.slice(0, place).some((b) => a.width > 0 && a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom));
    assert.ok(!collide, `${selector} collide`);
  }
}

/** A table that is too wide says so, and keeps its names in place. @param {Page} page */
async function checkScrolling(page) {
  const flaws = await page.locator(".scroll:visible").evaluateAll((all) => all.flatMap((box) => {
    box.scrollLeft = box.scrollWidth;
    const [first, second] = [...box.querySelectorAll("td")].slice(0, 2).map((cell) => cell.getBoundingClientRect());
    const isFigureLost = box.querySelector("th:nth-child(2)")?.textContent === "figure" && second.left < first.right - 1;
    const isMarked = box.scrollLeft === 0 || getComputedStyle(box, "::before").content.includes("more columns");
    box.scrollLeft = 0;
    return (first?.left ?? 0) >= 0 && !isFigureLost && isMarked ? [] : box.textContent;
  }));
  assert.deepEqual(flaws, []);
}

/** @param {Page} page @param {number} width */
export async function checkScreen(page, width) {
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is wider than the window");
  const answers = await boxes(page, ":is(#standings, #safety) tbody td");
  assert.ok(answers.every((box) => box.width > 0 && box.right <= width), "a part of the answer is out of sight");
  assert.ok((await boxes(page, "#strategies td")).every((box) => box.width > 0), "a column is lost");
  const [[chart], [command]] = [await boxes(page, "[data-chart]"), await boxes(page, ".command")];
  assert.ok(width > 600 || !chart || !command || chart.top < command.top, "a command comes before the first chart");
  await checkScrolling(page);
  await checkLabelsAreApart(page);
}

/** @param {Page} page */
export async function checkPaper(page) {
  await page.emulateMedia({ media: "print" });
  await page.evaluate(() => dispatchEvent(new Event("beforeprint")));
  const widths = await page.locator("[data-chart] svg[viewBox]").evaluateAll((all) => all.map((svg) => Number(svg.getAttribute("width"))));
  assert.ok(widths.every((width) => width <= 700), "a chart must shrink to fit the paper");
  await page.setViewportSize({ width: 700, height: 1000 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the paper cuts something off");
  assert.ok((await boxes(page, ".command span")).every((box) => box.height < 25 || box.width > 600), "a flag is wrapped");
  const untold = await page.locator(".legend").evaluateAll((all) => all.flatMap((legend) => [...legend.querySelectorAll("[aria-pressed=false]")]
    .map((button) => button.childNodes[1].textContent?.trim() ?? "").filter((label) => !getComputedStyle(legend, "::after").content.includes(label))));
  assert.deepEqual(untold, [], "the paper leaves out strategies, and does not say so");
  const breaks = await page.locator("h2, h3").evaluateAll((all) => all.map((heading) => getComputedStyle(heading).breakAfter));
  assert.ok(breaks.every((rule) => rule === "avoid"), "a heading may end a page");
}
