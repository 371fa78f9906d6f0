// A scratch folder with the real command running in it, and a browser to look at that.
// FISHWEIR and FISHWEIR_HISTORY name the built command and the `history` example.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** Long enough for a machine that is busy with other things. Nothing waits for it when all is well. */
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 120_000);

export const HOSTILE = `<img src=x onerror=alert(1)>"'&`;

/** @param {string} name */
function required(name) {
  return process.env[name] ?? assert.fail(`${name} is not set: run scripts/test-services console`);
}

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, timeout: PATIENCE_MS, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Waits until `look` gives `wanted`, or matches it.
 * @param {() => unknown} look
 * @param {unknown} wanted
 */
export async function eventually(look, wanted) {
  for (const started = Date.now(); ; await sleep(50)) {
    try {
      const seen = await look();
      return wanted instanceof RegExp ? assert.match(String(seen), wanted) : assert.deepEqual(seen, wanted);
    } catch (error) {
      if (Date.now() - started > PATIENCE_MS) throw error;
    }
  }
}

/**
 * A look at the text of an element, for `eventually`.
 * @param {import("playwright-core").Page} page
 * @param {string} selector
 */
export function text(page, selector) {
  return () => page.locator(selector).innerText();
}

export class Site {
  dir = realpathSync(mkdtempSync(join(tmpdir(), "fishweir-console-")));
  /** @type {NodeJS.ProcessEnv} */
  env = { ...process.env, FISHWEIR_STATE: join(this.dir, "state"), TZ: "UTC" };
  url = "";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #server;
  /** @type {import("playwright-core").BrowserContext[]} */
  #contexts = [];
  /** What the pages threw, and what their security policy blocked. @type {string[]} */
  #faults = [];

  /** @param {import("node:test").TestContext} test */
  constructor(test) {
    mkdirSync(join(this.dir, "logs"));
    test.after(async () => {
      await Promise.all(this.#contexts.map((context) => context.close()));
      await this.stop();
      rmSync(this.dir, { recursive: true });
      assert.deepEqual(this.#faults, []);
    });
  }

  /** Adds five remote nodes, with 136 rows. */
  addHistory() {
    execFileSync(required("FISHWEIR_HISTORY"), [join(this.dir, "state")]);
  }

  /**
   * @param {string} name
   * @param {number} count
   * @param {number} ageHours How long ago the lines are dated.
   */
  log(name, count, ageHours = 0) {
    const time = new Date(Date.now() - ageHours * 3_600_000).toISOString();
    appendFileSync(join(this.dir, "logs", name), Array.from({ length: count }, (_, n) => `${time} ${name} request=${n}\n`).join(""));
  }

  /**
   * @param {string} name
   * @param {string | Uint8Array} content
   */
  write(name, content) {
    writeFileSync(join(this.dir, name), content);
  }

  /** Runs the command to its end, and returns its output. @param {string[]} words */
  run(...words) {
    return execFileSync(required("FISHWEIR"), words, { cwd: this.dir, env: this.env, encoding: "utf8", stdio: "pipe" });
  }

  /** The link that holds the console's token. */
  link() {
    return this.run("console", new URL(this.url).host, "--link").trim();
  }

  /** Starts the command, and waits until it says where its console is. @param {string[]} words */
  async serve(...words) {
    this.url = await this.#start(required("FISHWEIR"), words, "stderr", /http:\/\/\S+\//);
  }

  /** Starts the command on a terminal, and returns the link that it prints. @param {string} words */
  async serveOnTerminal(words) {
    const link = await this.#start("script", ["-qfc", `exec "$FISHWEIR" ${words}`, "/dev/null"], "stdout", /http:\S+#token=\w+/);
    this.url = link.replace(/#.*/, "");
    return link;
  }

  /**
   * Returns the first match of `wanted` in what the program writes to `output`.
   * @param {string} program
   * @param {string[]} words
   * @param {"stdout" | "stderr"} output
   * @param {RegExp} wanted
   */
  async #start(program, words, output, wanted) {
    const server = spawn(program, words, { cwd: this.dir, env: this.env });
    this.#server = server;
    const said = [];
    let found;
    for await (const line of createInterface({ input: server[output] })) {
      said.push(line);
      found = wanted.exec(line)?.[0];
      if (found) break;
    }
    server.stdout.resume();
    server.stderr.resume();
    return found ?? assert.fail(said.join("\n"));
  }

  /** @param {NodeJS.Signals} signal */
  signal(signal) {
    this.#server?.kill(signal);
  }

  async stop() {
    if (this.#server?.kill()) await once(this.#server, "exit");
    this.#server = undefined;
  }

  /**
   * @param {import("playwright-core").Browser} browser
   * @param {string} address What follows the `#/`.
   * @param {import("playwright-core").BrowserContextOptions & {hasToken?: boolean}} options
   */
  async open(browser, address, { hasToken = true, ...options } = {}) {
    const context = await browser.newContext({ viewport: { width: 1280, height: 720 }, ...options });
    this.#contexts.push(context);
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    page.on("pageerror", (error) => this.#faults.push(String(error)));
    page.on("dialog", (dialog) => this.#faults.push(`a script ran: ${dialog.message()}`));
    page.on("request", (request) => request.url().startsWith(this.url) || this.#faults.push(`it asked for ${request.url()}`));
    page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && this.#faults.push(message.text()));
    if (hasToken) await page.goto(this.link());
    await page.goto(`${this.url}#/${address}`);
    return page;
  }
}
