import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { HOSTILE, Site, eventually, launch, text } from "./site.js";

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

  await page.getByRole("link", { name: "main:backup", exact: true }).click();
  await eventually(() => page.locator("#feed").innerText(), /Last inspection\s+Ran .*found no newer event.*Handler events.*commit.*Changes of state.*red/s);
  await page.reload();
  await eventually(text(page, "#feed .volume"), /^2 events in all. Each bar is an hour, and the highest has 2.\s+4\s+2\s+0(\s+\d\d:\d\d){5}$/);
  await page.keyboard.press("Escape");
  await eventually(() => page.url(), `${site.url}#/feeds?state=red`);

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

test("filters, dialogs and links tell one tenant's feed from another's", async (t) => {
  const site = new Site(t);
  site.log("backup.log", 2, 30);
  site.write("f.toml", "[[feeds]]\nname = 'ops'\n[[feeds]]\nname = 'audit'\n");
  site.run("ingest", "logs", "--config", "f.toml");
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "feeds?kind=source");
  await eventually(text(page, "#feeds-badge"), "2 feeds");
  await page.locator("#feeds [name=tenant]").selectOption("ops");
  await eventually(text(page, "#feeds-badge"), "1 feed");
  await page.getByRole("button", { name: "Acknowledge" }).click();
  assert.equal(await text(page, "#question-title")(), "Acknowledge the source feed main:backup of the tenant ops");
  await page.locator("#question-yes").click();
  await eventually(text(page, "#feeds tbody"), /acknowledged/);
  await page.getByRole("link", { name: "main:backup" }).click();
  await page.reload();
  await eventually(text(page, "#feed"), /Tenant\s+ops.*Acknowledgement/s);
  await page.goto(`${site.url}#/feeds?feed=main:backup&feed_kind=source&feed_tenant=audit`);
  await eventually(text(page, "#feed"), /Tenant\s+audit/);
  assert.doesNotMatch(await text(page, "#feed")(), /Acknowledgement/);
});

test("handler events are listed across feeds, and lead to their feed", async (t) => {
  const site = busySite(t);
  site.run("ingest", "logs");
  site.run("feeds", "inspect", "main:backup");
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "handlers");
  await eventually(text(page, "#handlers tbody"), /main:web\s+source\s.*\scommit\s/);
  await page.locator("#handlers [name=handler]").selectOption("operator");
  await eventually(text(page, "#handlers-badge"), "1 event");
  const { found } = JSON.parse(site.run("feeds", "handlers", "--handler", "operator", "--json"));
  assert.equal(await text(page, "#handlers td:last-child")(), found);
  await page.getByRole("link", { name: "main:backup" }).click();
  await page.getByRole("link", { name: "what they found" }).click();
  await eventually(text(page, "#handlers tbody"), /commit/);
  assert.doesNotMatch(await text(page, "#handlers tbody")(), /main:web/);
});

test("a job shows its last run and its history", async (t) => {
  const site = busySite(t);
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "jobs");
  await eventually(() => page.locator("#jobs tbody").innerText(), /trail\s+aws_s3 · 4 workers\s+hourly\s+not scheduled\s+1\dm ago\s+failed\s+trail: HTTP 403.*1 of 2/s);
  assert.ok(await page.getByRole("button", { name: "Run now" }).isDisabled());
  assert.match(await text(page, "#jobs tbody")(), /Run now\s+No running pipeline has this job/);
  await page.getByRole("link", { name: "trail" }).click();
  await eventually(() => page.url(), `${site.url}#/jobs?job=trail`);
  await eventually(() => page.locator("#job").innerText(), /failed.*skipped\s+1 firing: the last run.*succeeded\s+1h 5m\s+48,200/s);
  await page.goBack();
  await page.locator("#job").waitFor({ state: "hidden" });
  await page.locator("#jobs [name=name]").fill("audit");
  await eventually(() => page.locator("#jobs .empty").innerText(), /No job matches/);
});

test("the overview follows a running pipeline", async (t) => {
  const site = busySite(t);
  site.write(
    "fishweir.toml",
    "[console]\naddress = '127.0.0.1:0'\n[governor]\neps_threshold = 5000\n[queue]\nlimit = '100MB'\n[transfer_cache]\nlimit = 900_000\n",
  );
  site.write("logs/wtmp", Uint8Array.from({ length: 4096 }, (_, n) => n % 7));
  await site.serve("run", "logs", "--config", "fishweir.toml", "--to", "store", "--to", "file:out.log");
  const page = await site.open(browser, "overview");
  await eventually(text(page, "#ledger"), /Read\s+42\s.*Delivered\s+42\s.*Queued\s+0\s.*Dropped\s+0\s.*Lost\s+0 B/s);
  await eventually(text(page, "#pipeline"), "Running");
  await eventually(text(page, "#eps-figures"), /on average over \d+[sm].*of the threshold of 5,000/);
  await eventually(text(page, "#gauges"), /Event queue\s+[\d.]+ k?B of 100 MB.*Transfer to file:\S*out\.log\s+0 of 900K/s);
  await eventually(text(page, "#nodes"), /east-3\s+storage-east\s+not checked\s+.*The last attempt failed: the connection timed out\s+\d+m.* ago\s+\d+m.*\s+21\.4 MB\s+28/);
  await eventually(text(page, "#nodes"), /local\s+reachable/);
  await eventually(text(page, "#notables"), /skipped\s+it is not text\s+\S+wtmp/);

  site.log("web.log", 3000);
  await eventually(text(page, "#sources"), /3,042/);
  await eventually(() => page.locator("#eps-chart svg").getAttribute("aria-label"), /a peak of [1-9]/);
  assert.equal(await page.locator("#eps-chart .line").count(), 1);
  assert.match((await page.locator("#eps-chart").textContent()) ?? "", /threshold,? 5/);

  await site.stop();
  await eventually(text(page, "#problem"), /does not answer/);
});

test("each page says what to do when it is empty", async (t) => {
  const site = new Site(t);
  await site.serve("run", "logs/none.log", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await eventually(text(page, "#overview"), /Nothing is wrong now.*Nothing has been read yet/s);
  await page.getByRole("link", { name: "Offsets" }).click();
  await eventually(() => page.locator("#offsets .empty").innerText(), /No offsets yet.*fishweir run/s);
  await page.getByRole("link", { name: "Feeds" }).click();
  await eventually(() => page.locator("#feeds .empty").innerText(), /No feeds yet/);
  await page.getByRole("link", { name: "Jobs" }).click();
  await eventually(() => page.locator("#jobs .empty").innerText(), /No jobs yet/);
});

test("the theme follows the system or a choice, and long names make nothing wider than its screen", async (t) => {
  const site = busySite(t);
  const long = "w".repeat(200);
  site.log(`${long}.log`, 2, 30);
  site.write("f.toml", `[[source]]\nname = '${long}'\npaths = 'logs'\nhost = '${long}'\n[[feeds]]\nname = '${long.slice(0, 60)}'\n`);
  site.run("ingest", "--config", "f.toml", "--to", "store", "--to", `file:${long}`);
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "overview", { colorScheme: "dark" });
  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.documentElement).backgroundColor)) < 128);
  assert.equal(await isDark(), true);
  await page.getByRole("button", { name: "Switch between light and dark" }).click();
  await page.reload();
  await eventually(isDark, false);

  /** @param {string} what */
  async function assertFits(what) {
    for (const width of [320, 800, 1100]) {
      await page.setViewportSize({ width, height: 700 });
      const overhanging = () =>
        [...document.querySelectorAll("header *, main *, dialog, dialog *")]
          .filter((it) => it.getBoundingClientRect().right > Math.min(innerWidth, it.parentElement?.closest(".card, dialog")?.getBoundingClientRect().right ?? Infinity) + 1)
          .map((it) => `${it.localName} in ${it.closest("[id]")?.id}`);
      await eventually(() => page.evaluate(overhanging).then((found) => [what, width, ...found]), [what, width]);
    }
  }
  for (const name of ["Overview", "Offsets", "Jobs", "Handlers", "Feeds"]) {
    await page.getByRole("link", { name, exact: true }).click();
    await page.locator(`#${name.toLowerCase()} tbody tr`).first().waitFor();
    await assertFits(name);
  }
  await page.getByRole("link", { name: `main:${long}`, exact: true }).click();
  await page.locator("#feed .volume").waitFor();
  await assertFits("a feed");
  await page.keyboard.press("Escape");
  await page.locator("#feeds tr", { hasText: `main:${long}` }).first().getByRole("button").click();
  await assertFits("a dialog");
});

test("with a token, nothing shows until it is given", async (t) => {
  const site = busySite(t);
  site.env.FISHWEIR_CONSOLE_TOKEN = "öpen sesame";
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "offsets", { hasToken: false });
  await page.locator("#token").fill("wrong");
  await page.keyboard.press("Enter");
  await eventually(() => page.locator("#sign-in-problem").textContent(), "The token is not right.");
  assert.equal(await page.locator("#offsets tbody tr").count(), 0);
  await page.locator("#token").fill("öpen sesame");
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
