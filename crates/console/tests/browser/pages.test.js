import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { HOSTILE, Site, eventually, launch } from "./site.js";

const browser = await launch();
after(() => browser.close());

/** A healthy feed, one that is 30 hours late, and five remote nodes. @param {import("node:test").TestContext} t */
function busySite(t) {
  const site = new Site(t);
  site.addHistory();
  site.log("web.log", 40);
  site.log("backup.log", 2, 30);
  return site;
}

test("a feed shows its health, its detail, and can be acknowledged", async (t) => {
  const site = busySite(t);
  site.run("ingest", "logs");
  site.run("feeds", "inspect", "main:backup");
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "feeds");
  const late = page.locator("#feeds tbody tr").first();
  await eventually(() => late.innerText(), /main:backup\s+source\s+red\s+1d 6h\s+limit 1h\s+1d 6h\s+limit 1h\s+7d\s+The producer is silent/);
  assert.equal(await late.getByRole("img", { name: "2 events in 24 hours" }).locator("rect:not(.none)").count(), 1);
  await page.getByRole("link", { name: "1 red" }).click();
  await eventually(() => page.locator("#feeds-badge").textContent(), "1 feed");

  await page.getByRole("button", { name: "main:backup" }).click();
  await eventually(() => page.locator("#feed").innerText(), /Last inspection\s+Ran .*found no newer event.*Handler events.*commit.*Changes of state.*red/s);
  await page.keyboard.press("Escape");

  const acknowledgement = () => JSON.parse(site.run("feeds", "--json", "--name", "main:backup")).ack;
  await late.getByRole("button", { name: "Acknowledge" }).click();
  await page.locator("#question select").selectOption("7d");
  await page.getByLabel("Note").fill("new tape drive");
  await page.keyboard.press("Enter");
  await eventually(() => late.innerText(), /acknowledged/);
  assert.equal(acknowledgement().note, "new tape drive");
  assert.equal(Math.round((Date.parse(acknowledgement().until) - Date.now()) / 86_400_000), 7);

  await late.getByRole("button", { name: "Withdraw" }).click();
  await page.locator("#question-yes").click();
  await eventually(acknowledgement, null);

  await page.locator("#feeds [name=state]").selectOption("");
  await page.locator("#feeds [name=kind]").selectOption("source");
  await page.locator("#feeds [name=name]").fill("WEB");
  await eventually(() => page.locator("#feeds tbody tr").allInnerTexts(), /^main:web\s+source\s+green/);
});

test("a job shows its last run and its history", async (t) => {
  const site = busySite(t);
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "jobs");
  await eventually(() => page.locator("#jobs tbody").innerText(), /trail\s+aws_s3 · 4 workers\s+hourly\s+not scheduled\s+1\dm ago\s+failed\s+trail: HTTP 403.*1 of 2/s);
  assert.equal(await page.getByRole("button", { name: "Run now" }).count(), 0);
  await page.getByRole("button", { name: "History" }).click();
  await eventually(() => page.locator("#job").innerText(), /failed.*skipped\s+1 firing: the last run.*succeeded\s+1h 5m\s+48,200/s);
  await page.keyboard.press("Escape");
  await page.locator("#jobs [name=name]").fill("audit");
  await eventually(() => page.locator("#jobs .empty").innerText(), /No job matches/);
});

test("the overview follows a running pipeline", async (t) => {
  const site = busySite(t);
  writeFileSync(
    join(site.dir, "fishweir.toml"),
    "[console]\naddress = '127.0.0.1:0'\n[governor]\neps_threshold = 5000\n[queue]\nlimit = '100MB'\n[transfer_cache]\nlimit = 900_000\n",
  );
  writeFileSync(join(site.dir, "logs/wtmp"), Uint8Array.from({ length: 4096 }, (_, n) => n % 7));
  await site.serve("run", "logs", "--config", "fishweir.toml", "--to", "store", "--to", "file:out.log");
  const page = await site.open(browser, "overview");
  const text = (/** @type {string} */ selector) => () => page.locator(selector).innerText();
  await eventually(text("#ledger"), /Read\s+42\s.*Delivered\s+42\s.*Queued\s+0\s.*Dropped\s+0\s.*Lost\s+0 B/s);
  await eventually(text("#pipeline"), "Running");
  await eventually(text("#eps-figures"), /of the threshold of 5,000/);
  await eventually(text("#gauges"), /Event queue\s+[\d.]+ k?B of 100 MB.*Transfer to file:\S*out\.log\s+0 of 900K/s);
  await eventually(text("#nodes"), /east-3\s+storage-east\s+unreachable\s+the connection timed out\s+\d+m.* ago\s+\d+m.*\s+21\.4 MB\s+28/);
  await eventually(text("#nodes"), /local\s+reachable/);
  await eventually(text("#notables"), /skipped\s+it is not text\s+\S+wtmp/);

  site.log("web.log", 3000);
  await eventually(text("#sources"), /3,042/);
  await eventually(() => page.locator("#eps-chart svg").getAttribute("aria-label"), /a peak of [1-9]/);
  assert.equal(await page.locator("#eps-chart .line").count(), 1);
  assert.match((await page.locator("#eps-chart").textContent()) ?? "", /threshold,? 5/);

  await site.stop();
  await eventually(text("#problem"), /does not answer/);
});

test("each page says what to do when it is empty", async (t) => {
  const site = new Site(t);
  await site.serve("run", "logs/none.log", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await eventually(() => page.locator("#overview").innerText(), /Nothing has been read yet/);
  await page.getByRole("link", { name: "Offsets" }).click();
  await eventually(() => page.locator("#offsets .empty").innerText(), /No offsets yet.*fishweir run/s);
  await page.getByRole("link", { name: "Feeds" }).click();
  await eventually(() => page.locator("#feeds .empty").innerText(), /No feeds yet/);
  await page.getByRole("link", { name: "Jobs" }).click();
  await eventually(() => page.locator("#jobs .empty").innerText(), /No jobs yet/);
});

test("the theme follows the system or a choice, and no page is wider than its screen", async (t) => {
  const site = busySite(t);
  site.run("ingest", "logs");
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "overview", { colorScheme: "dark" });
  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.documentElement).backgroundColor)) < 128);
  assert.equal(await isDark(), true);
  await page.getByRole("button", { name: "Switch between light and dark" }).click();
  await page.reload();
  await eventually(isDark, false);

  for (const name of ["Overview", "Offsets", "Feeds", "Jobs"]) {
    await page.getByRole("link", { name, exact: true }).click();
    await page.locator(`#${name.toLowerCase()} tbody tr`).first().waitFor();
    for (const width of [360, 800, 1100]) {
      await page.setViewportSize({ width, height: 700 });
      const overhanging = () => [...document.querySelectorAll("td, .card, header > *")].filter((it) => it.getBoundingClientRect().right > innerWidth);
      assert.deepEqual(await page.evaluate(overhanging), [], `${name} at ${width}`);
    }
  }
});

test("with a token, nothing shows until it is given", async (t) => {
  const site = busySite(t);
  site.env.FISHWEIR_CONSOLE_TOKEN = "öpen sesame";
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "offsets");
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await eventually(() => page.locator("#sign-in-problem").textContent(), "The token is not right.");
  assert.equal(await page.locator("#offsets tbody tr").count(), 0);
  await page.getByLabel("Token").fill("öpen sesame");
  await page.keyboard.press("Enter");
  await eventually(() => page.locator("#offsets tbody tr").count(), 50);
});

test("promtool accepts the metrics", async (t) => {
  const site = busySite(t);
  site.run("ingest", "logs", "--host", `${HOSTILE}\\`, "--to", "store", "--to", "file:out.log");
  await site.serve("console", "127.0.0.1:0");
  const input = await (await fetch(`${site.url}metrics`)).text();
  assert.match(input, /^fishweir_node_up\{device="storage-east",node="east-3"\} 0$/m);
  assert.equal(execFileSync(process.env.PROMTOOL ?? "promtool", ["check", "metrics"], { input, encoding: "utf8" }), "");
});
