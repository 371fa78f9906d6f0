// The token, and the dialogs that change something.

import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Site, eventually, launch, text } from "./site.js";

/** @typedef {import("playwright-core").Page} Page */

const browser = await launch();
after(() => browser.close());

const row = (/** @type {Page} */ page, /** @type {string} */ hasText) => page.locator("#offsets tbody tr", { hasText }).first();

test("on a terminal the link is printed, and it lets a browser make changes and leaves no token in the address", async (t) => {
  const site = new Site(t);
  site.addHistory();
  const link = await site.serveOnTerminal("console 127.0.0.1:0");
  const page = await site.open(browser, "overview", { hasToken: false });
  await page.goto(link);
  await eventually(() => page.url(), `${site.url}#/overview`);
  await page.locator("#nodes tr", { hasText: "vault" }).getByRole("button", { name: "Forget" }).click();
  assert.ok(await page.locator("#question-token").isHidden());
  await page.getByRole("button", { name: "Forget node" }).click();
  await eventually(() => page.locator("#nodes tbody tr").count(), 4);
  assert.equal(site.run("offsets", "--json", "--device", "vault"), "");
});

test("without the token everything shows, and a change asks for it", async (t) => {
  const site = new Site(t);
  site.addHistory();
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "offsets?node=vault", { hasToken: false });
  const revoked = site.link();
  rmSync(join(site.dir, "state/console-token"));
  await row(page, "vault").getByRole("button", { name: "Clear node" }).click();
  await eventually(text(page, "#question"), /Up to [\d,]+ events .* will repeat.*No running source reads this node/s);
  await page.locator("#question-token input").fill(revoked);
  await page.keyboard.press("Enter");
  await eventually(text(page, "#question-problem"), "The token is not right.");
  assert.notEqual(site.run("offsets", "--json", "--device", "vault"), "");
  await page.locator("#question-token input").fill(site.link());
  await page.keyboard.press("Enter");
  await eventually(text(page, "#toast"), "Removed 27 offsets of vault.");
});

for (const { source, says, repeats } of [
  { source: ["logs"], says: /Live logs, read from byte 0\s+1\s+129 B\s+Rotated files, read from byte 0\s+1\s+225 B\s+8 events \(354 B\) will repeat, and 0 B will be skipped/, repeats: 8 },
  { source: ["logs/app.log"], says: /Left unread, as SKIPPED\s+1\s+225 B\s+3 events \(129 B\) will repeat, and 225 B will be skipped/, repeats: 3 },
  { source: ["logs/app.log", "--start-at-end"], says: /by start_at_end\s+1\s+129 B.*No event will repeat, and 354 B will be skipped/s, repeats: 0 },
]) {
  test(`Clear node says what then happens with ${source.join(" ")}`, async (t) => {
    const site = new Site(t);
    site.log("app.log.1", 5);
    site.log("app.log", 3);
    site.run("ingest", "logs");
    await site.serve("run", ...source, "--console", "127.0.0.1:0");
    // The run's first commit saves its settings.
    await eventually(async () => (await (await fetch(`${site.url}api/offsets/clear/preview?node=local`)).json()).preview.repeated_events, repeats);
    const page = await site.open(browser, "offsets?window=all");
    await row(page, "app.log").getByRole("button", { name: "Clear node" }).click();
    await eventually(text(page, "#question"), says);
    await page.locator("#question-yes").click();
    await eventually(text(page, "#toast"), /Removed 2 offsets/);
    await eventually(() => site.run("status").includes("waiting for ingest"), false);
    await site.stop();
    assert.equal(site.run("cat").split("\n").length - 1, 8 + repeats);
  });
}

test("Re-read says when no running source covers the file", async (t) => {
  const site = new Site(t);
  site.log("old.log", 2);
  site.run("ingest", "logs");
  site.log("web.log", 3);
  await site.serve("run", "logs/web.log", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "offsets");
  await eventually(() => row(page, "web.log").innerText(), /\s3\s+IN_PROGRESS/);
  await row(page, "web.log").getByRole("button", { name: "Re-read" }).click();
  await eventually(text(page, "#question-body"), /3 events will repeat. No other file is affected.$/);
  await page.keyboard.press("Escape");
  await row(page, "old.log").getByRole("button", { name: "Re-read" }).click();
  await eventually(text(page, "#question-body"), /No running source covers this file/);
  await page.locator("#question-yes").click();
  await eventually(text(page, "#toast"), /waits for a source that covers it/);
});

test("a request that has been sent cannot be cancelled, and its late reply leaves the next dialog open", async (t) => {
  const site = new Site(t);
  site.addHistory();
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "offsets?node=vault");
  /** @type {Promise<import("playwright-core").Route>} */
  const delayed = new Promise((resolve) => void page.route("**/api/offsets/clear", resolve));
  await row(page, "vault").getByRole("button", { name: "Clear node" }).click();
  await page.locator("#question-yes").click();
  const request = await delayed;
  assert.ok(await page.getByRole("button", { name: "Cancel" }).isDisabled());
  await page.keyboard.press("Escape");
  assert.ok(await page.locator("#question").isVisible());

  await page.goto(`${site.url}#/offsets?node=west-1`);
  await row(page, "west-1").getByRole("button", { name: "Clear node" }).click();
  await request.continue();
  await eventually(text(page, "#toast"), /vault|failed/);
  assert.ok(await page.locator("#question").isVisible());
  assert.match(await text(page, "#question-title")(), /west-1/);
  assert.ok(await page.getByRole("button", { name: "Cancel" }).isEnabled());
});
