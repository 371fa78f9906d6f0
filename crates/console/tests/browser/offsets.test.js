import assert from "node:assert/strict";
import { after, test } from "node:test";
import { HOSTILE, Site, eventually, launch, text } from "./site.js";

/** @typedef {import("playwright-core").Page} Page */

const browser = await launch();
after(() => browser.close());

const ROWS = "#offsets tbody tr";
const COLUMNS = ["Device", "Type", "File", "Byte offset", "Records read", "Status", "Last updated"];

/** @param {import("node:test").TestContext} t */
async function withHistory(t, address = "offsets") {
  const site = new Site(t);
  site.addHistory();
  await site.serve("console", "127.0.0.1:0");
  return { site, page: await site.open(browser, address) };
}

const badge = (/** @type {Page} */ page) => () => page.locator("#offsets-badge").textContent();
const rowCount = (/** @type {Page} */ page) => () => page.locator(ROWS).count();
const control = (/** @type {Page} */ page, /** @type {string} */ name) => page.locator(`#offsets [name=${name}]`);
const shownIds = (/** @type {Page} */ page) => () => page.locator(ROWS).evaluateAll((rows) => rows.map((row) => row.dataset.key));

/**
 * The ids that the command lists.
 * @param {Site} site
 * @param {string[]} words
 */
function listedIds(site, ...words) {
  return site.run("offsets", "--json", "--window", "24h", ...words).trim().split("\n").map((line) => JSON.parse(line).id);
}

test("a row has each column, and a stalled file is told from an archive that awaits a retry", async (t) => {
  const { page } = await withHistory(t, "offsets?device=east-3&status=IN_PROGRESS");
  assert.deepEqual(await page.locator("#offsets th button").allTextContents(), COLUMNS);
  await eventually(rowCount(page), 2);
  const [live, archive] = await page.locator(ROWS).allInnerTexts();
  assert.match(live ?? "", /storage-east\s+east-3\s+access\s+\/var\/log\/access\/access\.log\s+[\d,]+\s+[\d,]+\s+IN_PROGRESS\s+stalled · 3\.4 MB unread\s+\d+m.* ago/);
  assert.match(archive ?? "", /the archive ends early.*awaiting retry · 18 MB unread\s+3d.* ago/s);
});

test("the filters act as they are typed, combine, and survive a reload", async (t) => {
  const { page } = await withHistory(t);
  await eventually(badge(page), "111 files · last 24 hours");
  await control(page, "device").pressSequentially("STORAGE-e");
  await eventually(badge(page), "67 files · last 24 hours");
  await control(page, "file").pressSequentially("log.3");
  await eventually(rowCount(page), 6);
  await control(page, "status").selectOption("SKIPPED");
  await eventually(rowCount(page), 3);
  await page.reload();
  await eventually(badge(page), "3 files · last 24 hours");

  await control(page, "type").selectOption("audit");
  await eventually(() => page.locator("#offsets .empty").innerText(), /No file matches/);
  await control(page, "device").fill("");
  await eventually(() => page.locator(ROWS).allInnerTexts(), /^vault\s+audit\s+\S+audit\.log\.30\.gz[^,]*$/);
  await control(page, "file").fill("no such file");
  await page.getByRole("button", { name: "Remove the filters" }).click();
  await eventually(badge(page), "111 files · last 24 hours");
});

test("the window limits only COMPLETE rows, and all time is amber", async (t) => {
  const { page } = await withHistory(t, "offsets?device=east-3");
  const colour = () => page.locator("#offsets-badge").evaluate((element) => getComputedStyle(element).color);
  const AMBER = "rgb(146, 84, 0)";
  await eventually(badge(page), "23 files · last 24 hours");
  await eventually(() => page.locator(ROWS, { hasText: "awaiting retry" }).count(), 1);
  for (const [index, days] of [3, 7, 30, 90].entries()) {
    await control(page, "window").selectOption(`Last ${days} days`);
    await eventually(badge(page), `${24 + index} files · last ${days} days`);
    assert.notEqual(await colour(), AMBER);
  }
  await control(page, "window").selectOption("All time");
  await eventually(badge(page), "28 files · all time");
  assert.equal(await colour(), AMBER);

  await control(page, "window").selectOption("Last 24 hours");
  await control(page, "file").fill("log.25.gz");
  await page.getByRole("button", { name: "Show all time" }).click();
  await eventually(badge(page), "1 file · all time");
});

test("each header sorts as the command does, and a second click reverses it", async (t) => {
  const { site, page } = await withHistory(t);
  for (const [index, column] of ["device", "type", "file", "offset", "records", "status", "updated"].entries()) {
    const header = page.locator("#offsets th").nth(index);
    for (const [order, ...reverse] of [["ascending"], ["descending", "--reverse"]]) {
      await header.getByRole("button").click();
      await eventually(() => header.getAttribute("aria-sort"), order);
      await eventually(shownIds(page), listedIds(site, "--sort", column, "--limit", "50", ...reverse));
    }
  }
});

test("rows load 50 at a time on scroll, and stay through a refresh", async (t) => {
  const { site, page } = await withHistory(t);
  for (const count of [50, 100]) {
    await eventually(rowCount(page), count);
    await page.waitForResponse((response) => response.url().includes(`skip=0&limit=${count}`));
    assert.equal(await rowCount(page)(), count);
    await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  }
  await eventually(shownIds(page), listedIds(site));
  assert.ok(await page.locator("#offsets .more").isHidden());
});

test("sorting goes to the top", async (t) => {
  const { page } = await withHistory(t);
  await eventually(rowCount(page), 50);
  await page.evaluate(() => scrollTo(0, 900));
  await page.getByRole("button", { name: "Byte offset" }).click();
  await eventually(() => page.evaluate(() => scrollY), 0);
});

test("rows keep their places and a selection stays while the figures change, until it is sorted again", async (t) => {
  const site = new Site(t);
  for (let n = 10; n < 70; n += 1) site.log(`app-${n}x.log`, n);
  await site.serve("run", "logs", "--console", "127.0.0.1:0");
  await eventually(() => site.run("cat").split("\n").length - 1, 2370);
  const page = await site.open(browser, "offsets?sort=records");
  await eventually(rowCount(page), 50);
  const before = await shownIds(page)();
  const records = (/** @type {number} */ row) => page.locator(ROWS).nth(row).locator("td").nth(4);
  await records(1).selectText();
  site.log("app-11x.log", 100);
  await eventually(() => site.run("cat").split("\n").length - 1, 2470);
  site.log("app-10x.log", 200);
  await eventually(() => records(0).innerText(), "210");
  assert.deepEqual(await shownIds(page)(), before);
  assert.equal(await page.evaluate(() => String(getSelection()).trim()), "11");

  await page.evaluate(() => getSelection()?.removeAllRanges());
  await eventually(() => records(1).innerText(), "111");
  await page.getByRole("button", { name: "sort again" }).click();
  await eventually(shownIds(page), listedIds(site, "--sort", "records", "--limit", "50"));
});

test("a bad bookmark shows its fault and none of the rows before it", async (t) => {
  const { site, page } = await withHistory(t);
  await eventually(rowCount(page), 50);
  await page.goto(`${site.url}#/offsets?sort=colour&status=blue`);
  await eventually(text(page, "#problem"), /"blue" is not a status/);
  assert.deepEqual([await rowCount(page)(), await badge(page)()], [0, ""]);
  await page.getByRole("button", { name: "Remove the filters" }).click();
  await eventually(badge(page), "111 files · last 24 hours");
  await page.goto(`${site.url}#/\\[?%`);
  await page.locator("#nodes").waitFor();
});

test("a node's link shows that node only", async (t) => {
  const site = new Site(t);
  site.addHistory();
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await page.getByRole("link", { name: "east-1", exact: true }).click();
  await eventually(badge(page), "22 files · last 24 hours");
  assert.deepEqual([await control(page, "node").inputValue(), await control(page, "device").inputValue()], ["east-1", ""]);
});

test("Clear node says that it covers the whole node, and does nothing until it is confirmed", async (t) => {
  const { site, page } = await withHistory(t, "offsets?device=east");
  const clear = page.locator(ROWS, { hasText: "east-2" }).first().getByRole("button", { name: "Clear node" });
  await clear.click();
  await eventually(text(page, "#question"), /whole node east-2.*every file on this node.*will repeat/s);
  await page.getByRole("button", { name: "Cancel" }).click();
  assert.equal(listedIds(site, "--device", "east-2").length, 22);

  await clear.click();
  await page.locator("#question-yes").click();
  await eventually(badge(page), "45 files · last 24 hours");
  assert.equal(site.run("offsets", "--json", "--device", "east-2"), "");
  await page.getByRole("link", { name: "Overview" }).click();
  await eventually(() => page.locator("#nodes tr", { hasText: "east-2" }).innerText(), /waiting for ingest/);
  assert.match(await page.locator("#nodes tr", { hasText: "east-1" }).innerText(), /its device is waiting for ingest/);
});

test("a running pipeline reads a file again, and then its node, by keyboard alone", async (t) => {
  const site = new Site(t);
  site.log("app.log", 3);
  site.log("db.log", 10);
  await site.serve("run", "logs", "--console", "127.0.0.1:0");
  const stored = () => site.run("cat").split("\n").length - 1;
  const page = await site.open(browser, "offsets");
  const focused = () => page.evaluate(() => document.activeElement?.textContent);
  /** @param {string} name */
  async function confirm(name) {
    for (let presses = 0; (await focused()) !== name; presses += 1) {
      assert.ok(presses < 40, `Tab never reaches ${name}`);
      await page.keyboard.press("Tab");
    }
    await page.waitForResponse(/api\/offsets\?/);
    await page.keyboard.press("Enter");
    assert.equal(await focused(), "Cancel");
    await eventually(() => page.locator("#question-yes").isEnabled(), true);
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await page.locator("#question").waitFor({ state: "hidden" });
  }
  await eventually(stored, 13);
  await eventually(rowCount(page), 2);
  await page.keyboard.press("/");
  await page.keyboard.type("app.log");
  await eventually(rowCount(page), 1);
  const before = await shownIds(page)();
  await confirm("Re-read");
  await eventually(stored, 16);
  await eventually(async () => (await shownIds(page)()).filter((id) => !before.includes(id)).length, 1);
  await confirm("Clear node");
  await eventually(stored, 29);
});

test("names are shown as text", async (t) => {
  const site = new Site(t);
  site.log(`${HOSTILE}\u202e.log`, 1);
  site.run("ingest", "logs", "--host", HOSTILE, "--sourcetype", HOSTILE);
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "offsets");
  await eventually(() => page.locator(`${ROWS} .path`).textContent(), `${site.dir}/logs/${HOSTILE}\\u{202e}.log`);
  await control(page, "type").selectOption(HOSTILE);
  await page.getByRole("button", { name: "Re-read" }).click();
  await page.getByRole("button", { name: "Read it again" }).click();
  await eventually(() => page.locator(`${ROWS} .pill`).textContent(), "CLEARED");
  await page.getByRole("link", { name: "Feeds" }).click();
  await page.getByRole("link", { name: HOSTILE, exact: true }).click();
  await eventually(text(page, "#feed-title"), `${HOSTILE}\nhost`);
  assert.equal(await page.locator("main img, dialog img, #toast img").count(), 0);
});
