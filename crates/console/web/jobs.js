// The Jobs page, and the drawer with one job's history.

import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { button, cell, fill, html, table } from "./dom.js";
import { Drawer } from "./drawer.js";
import { ago, count, dash, duration, number } from "./format.js";
import { List } from "./list.js";

/**
 * @typedef {object} Run
 * @property {string} trigger
 * @property {"running" | "succeeded" | "failed" | "interrupted" | "skipped"} outcome
 * @property {string} started
 * @property {string | null} ended
 * @property {{events: number, dead_lettered: number, gaps: number, skipped: number}} counts
 * @property {string | null} message
 */

/**
 * @typedef {object} Job
 * @property {string} name
 * @property {boolean} active
 * @property {string | null} retrying
 * @property {string} kind
 * @property {string} schedule
 * @property {number} workers
 * @property {string | null} next_run
 * @property {Run | null} last_run
 * @property {number} runs
 * @property {number} failures
 */

/** @typedef {{rows: Job[], matched: number, total: number}} Answer */

const TONES = { running: "accent", succeeded: "good", failed: "bad", interrupted: "warn", skipped: "muted" };

const drawer = new Drawer({ id: "job", parameters: ["job"], title: (address) => [address.get("job")], load: history });

/** @type {List<Job, Answer>} */
const list = new List({
  name: "jobs",
  key: (job) => job.name,
  cells,
  summarise: (answer) => fill("#jobs-badge", count(answer.matched, "job")),
  explainEmpty,
});

export const jobs = {
  /** @param {URLSearchParams} address */
  open(address) {
    list.open(address);
    drawer.open(address);
  },
  refresh: () => Promise.all([list.refresh(), drawer.refresh()]),
};

/**
 * @param {Run} run
 * @param {Job} job
 */
function outcome({ outcome, counts, message }, { retrying }) {
  const show = (/** @type {string} */ word, /** @type {string} */ tone, /** @type {string | null} */ text) => [
    html("span", { class: `pill ${tone}` }, word),
    text && html("small", { class: "name" }, text),
  ];
  if (outcome === "running" && retrying) return show("retrying", "warn", retrying);
  const tone = outcome === "succeeded" && counts.gaps > 0 ? "warn" : TONES[outcome];
  return show(outcome, tone, counts.skipped > 0 ? `${count(counts.skipped, "firing")}: ${message}` : message);
}

/** The button stays, and can be reached by keyboard, when it cannot be used. @param {Job} job */
function runButton(job) {
  if (job.next_run) return [button("Run now", () => run(job))];
  const reason = job.active ? "Its pipeline follows no schedule" : "No running pipeline has this job";
  return [html("button", { type: "button", "aria-disabled": "true", "aria-description": reason }, "Run now"), html("small", {}, reason)];
}

/** @param {Job} job */
function cells(job) {
  const last = job.last_run;
  const link = html("a", { href: list.address({ job: job.name }), title: "Show its history" }, job.name);
  return [
    cell("", "name", link, html("small", {}, `${job.kind} · ${count(job.workers, "worker")}`)),
    cell("Schedule", "name", job.schedule),
    cell("Next run", "short", job.next_run ? ago(job.next_run) : html("span", { class: "muted" }, "not scheduled")),
    cell("Last run", "short", ago(last?.started ?? null)),
    cell("Outcome", "wide", ...(last ? outcome(last, job) : [dash()])),
    cell("Events", "number", last ? number(last.counts.events) : dash()),
    cell("Failed", "number", `${number(job.failures)} of ${number(job.runs)}`),
    cell("", "actions", ...runButton(job)),
  ];
}

/** @param {Answer} answer */
function explainEmpty(answer) {
  if (answer.total > 0) return [html("h2", {}, "No job matches"), list.resetButton()];
  return [html("h2", {}, "No jobs yet"), html("p", {}, "A scheduled source, such as an S3 bucket, appears here once a pipeline has started with it.")];
}

/** @param {URLSearchParams} address */
async function history(address) {
  /** @type {{job: Job, history: Run[]}} */
  const { job, history } = await get("api/job", { name: address.get("job") ?? "" });
  const cells = (/** @type {Run} */ run) => {
    const took = run.ended && run.outcome !== "skipped" && duration((Date.parse(run.ended) - Date.parse(run.started)) / 1000);
    return [
      cell("", "short", ago(run.started), html("small", {}, run.trigger)),
      cell("", "", ...outcome(run, job)),
      cell("", "number", took || dash()),
      cell("", "number", run.outcome === "skipped" ? dash() : number(run.counts.events)),
    ];
  };
  return [table(["Started", "Outcome", "Took", "Events"], history.map(cells))];
}

/** @param {Job} job */
function run({ name }) {
  ask({
    title: `Run ${name} now?`,
    body: [html("p", {}, "It reads what is new since its last run. If a run is under way, this one follows it.")],
    verb: "Run it",
    async act() {
      await post("api/jobs/run", { name });
      return `${name} will run.`;
    },
  });
}
