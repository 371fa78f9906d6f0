// What the pages say while something is wrong.

import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { Site, eventually, launch, text } from "./site.js";

const browser = await launch();
after(() => browser.close());

/**
 * Starts a server that answers each request with the status that `status` gives, and returns its address.
 * @param {import("node:test").TestContext} t
 * @param {() => number} status
 */
async function service(t, status) {
  const server = createServer((request, reply) => {
    request.resume().on("end", () => reply.writeHead(status(), { "Retry-After": "1" }).end(status() === 200 ? `{"code":0}` : "closed for repairs"));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

test("a destination that is down stays at the top among many notices, until it is up", async (t) => {
  let status = 503;
  const site = new Site(t);
  site.write("token", "sesame");
  site.write("f.toml", `[[destination]]\nurl = 'hec://${await service(t, () => status)}'\ntoken = { file = 'token' }\n`);
  site.log("web.log", 3);
  await site.serve("run", "logs", "--config", "f.toml", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await eventually(text(page, "#notables"), /503/);
  for (let n = 0; n < 60; n += 1) site.write(`logs/binary-${n}.dat`, Uint8Array.from({ length: 4096 }, (_, at) => (at + n) % 7));
  await eventually(async () => (await text(page, "#notables")()).includes("503"), false);
  assert.match(await text(page, "#overview")(), /^Overview\s+\S+ · version \d\S+\s+What is wrong now\s+The destination hec:\S+ is down\s+.*3 events queued. Last error: .*503/);
  assert.match(await text(page, "#destinations")(), /503.*\sdown\s/s);

  site.write("f.toml", "[[destination]\n");
  site.signal("SIGHUP");
  await eventually(text(page, "#problems"), /A reload failed.*f\.toml/s);
  status = 200;
  await eventually(text(page, "#destinations"), /\sup\s+3\s+0/);
  assert.doesNotMatch(await text(page, "#problems")(), /destination hec/);
});

test("a recent loss is a problem, and an automatic threshold that is not measured is not called absent", async (t) => {
  const site = new Site(t);
  site.log("web.log", 3);
  site.run("ingest", "logs");
  site.run("offsets", "reset", "logs/web.log", "--yes");
  rmSync(`${site.dir}/logs/web.log`);
  site.write("f.toml", "governor.window = '1h'\n");
  await site.serve("run", "logs", "--config", "f.toml", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await eventually(text(page, "#problems"), /Logs were lost in the last 10 minutes\s+The latest was .*web\.log/);
  await eventually(text(page, "#eps-figures"), /the automatic threshold is not measured yet/);
});

test("a node is reachable only while it is checked, and its files are not caught up while it is down", async (t) => {
  const site = new Site(t);
  site.addHistory();
  // The proxy command fails at once, so nothing is connected to.
  site.write("ssh_config", "ProxyCommand false\n");
  site.write("f.toml", "[[source]]\npaths = ['/var/log/access/access.log']\n[source.ssh]\nconfig = 'ssh_config'\nnodes = [{ name = 'east-1', host = '127.0.0.1' }]\n");
  await site.serve("run", "--config", "f.toml", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  const node = (/** @type {string} */ hasText) => page.locator("#nodes tr", { hasText });
  await eventually(text(page, "#problems"), /The node east-1 is unreachable/);
  assert.match(await node("east-1").innerText(), /\sunreachable\s/);
  assert.equal(await node("east-1").getByRole("button").count(), 0);
  assert.match(await node("east-2").innerText(), /not checked.*Forget/s);

  await node("east-1").getByRole("link").click();
  await eventually(text(page, "#offsets tbody"), /access\.log\s.*\s+IN_PROGRESS\s+unreachable/);
  await page.locator("#offsets [name=node]").selectOption("east-2");
  await eventually(text(page, "#offsets tbody"), /access\.log\s.*\s+IN_PROGRESS\s+not checked/);
});

test("a job that is retrying shows it, and then its failure", async (t) => {
  let status = 429;
  const [site, address] = [new Site(t), await service(t, () => status)];
  site.write("secret", "sesame");
  site.write(
    "f.toml",
    `[[source]]\nname = 'audit'\nschedule = '0 0 29 2 *'\n[source.microsoft_365]\ntenant = 't'\nclient_id = 'c'\nclient_secret = { file = 'secret' }
    content_types = 'dlp.all'\nendpoint = 'http://${address}'\nlogin_endpoint = 'http://${address}'\n`,
  );
  await site.serve("run", "--config", "f.toml", "--console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await page.getByRole("link", { name: "The job audit is retrying" }).click();
  await eventually(text(page, "#job"), /retrying\s+.*HTTP 429.*attempts: \d/);
  await page.keyboard.press("Escape");
  await eventually(text(page, "#jobs tbody"), /retrying/);
  status = 401;
  await eventually(text(page, "#jobs tbody"), /failed\s+.*HTTP 401.*1 of 1/s);
  await page.getByRole("button", { name: "Run now" }).click();
  await page.getByRole("button", { name: "Run it" }).click();
  await eventually(text(page, "#jobs tbody"), /2 of 2/);
  await page.getByRole("link", { name: "Overview" }).click();
  await eventually(text(page, "#problems"), /The job audit failed\s+.*HTTP 401/);
});

test("a source that is late on every host is one problem, and its hosts' feeds lead to it", async (t) => {
  const site = new Site(t);
  for (const host of ["web1", "web2", "web3"]) {
    site.log(`${host}.log`, 2, 5);
    site.run("ingest", `logs/${host}.log`, "--host", host, "--sourcetype", "auth");
  }
  await site.serve("console", "127.0.0.1:0");
  const page = await site.open(browser, "overview");
  await eventually(() => page.locator("#problems a", { hasText: "main:auth" }).allInnerTexts(), ["The source feed main:auth is red"]);
  await page.getByRole("link", { name: "Feeds", exact: true }).click();
  await page.locator("#feeds [name=kind]").selectOption("host_source");
  await page.getByRole("link", { name: "main:auth@web2" }).click();
  await page.locator("#feed").getByRole("link", { name: "source feed main:auth" }).click();
  await eventually(text(page, "#feed-title"), "main:auth\nsource");
});
