// The Jobs page, and the drawer with one job's history.

import { get, post } from "./api.js";
import { ask, cell, fill, find, html, messageOf } from "./dom.js";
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

const drawer = find("#job", HTMLDialogElement);
/** The job in the drawer. */
let shown = "";

/** @type {List<Job, Answer>} */
const list = new List({
  name: "jobs",
  key: (job) => job.name,
  cells,
  summarise: (answer) => fill("#jobs-badge", count(answer.matched, "job")),
  explainEmpty,
  actions: { history, run },
});

export const jobs = {
  open: (/** @type {URLSearchParams} */ filters) => list.open(filters),
  refresh: () => Promise.all([list.refresh(), drawer.open && loadHistory()]),
};

find("#job-close", HTMLButtonElement).onclick = () => drawer.close();

/** @param {Run} run */
function outcome({ outcome, counts, message }) {
  const tone = outcome === "succeeded" && counts.gaps > 0 ? "warn" : TONES[outcome];
  const text = counts.skipped > 0 ? `${count(counts.skipped, "firing")}: ${message}` : message;
  return [html("span", { class: `pill ${tone}` }, outcome), text && html("small", { class: "name" }, text)];
}

/** @param {Job} job */
function cells(job) {
  const last = job.last_run;
  const button = (/** @type {string} */ action, /** @type {string} */ text) => html("button", { type: "button", "data-action": action }, text);
  return [
    cell("", "name", job.name, html("small", {}, `${job.kind} · ${count(job.workers, "worker")}`)),
    cell("Schedule", "name", job.schedule),
    cell("Next run", "short", job.next_run ? ago(job.next_run) : html("span", { class: "muted" }, "not scheduled")),
    cell("Last run", "short", ago(last?.started ?? null)),
    cell("Outcome", "", ...(last ? outcome(last) : [dash()])),
    cell("Events", "number", last ? number(last.counts.events) : dash()),
    cell("Failed", "number", `${number(job.failures)} of ${number(job.runs)}`),
    cell("", "actions", button("history", "History"), job.next_run && button("run", "Run now")),
  ];
}

/** @param {Answer} answer */
function explainEmpty(answer) {
  if (answer.total > 0) return [html("h2", {}, "No job matches"), list.resetButton(["name"])];
  return [html("h2", {}, "No jobs yet"), html("p", {}, "A scheduled source, such as an S3 bucket, appears here once a pipeline has started with it.")];
}

/** @param {Job} job */
function history({ name }) {
  shown = name;
  fill("#job-title", name);
  fill("#job-history");
  drawer.showModal();
  loadHistory().catch((error) => fill("#job-history", html("p", { class: "bad" }, messageOf(error))));
}

async function loadHistory() {
  const name = shown;
  /** @type {{history: Run[]}} */
  const { history } = await get("api/job", { name });
  const row = (/** @type {Run} */ run) => {
    const took = run.ended && run.outcome !== "skipped" && duration((Date.parse(run.ended) - Date.parse(run.started)) / 1000);
    return html(
      "tr",
      {},
      cell("", "short", ago(run.started), html("small", {}, run.trigger)),
      cell("", "", ...outcome(run)),
      cell("", "number", took || dash()),
      cell("", "number", run.outcome === "skipped" ? dash() : number(run.counts.events)),
    );
  };
  const head = html("tr", {}, html("th", {}, "Started"), html("th", {}, "Outcome"), ...["Took", "Events"].map((title) => html("th", { class: "number" }, title)));
  if (name === shown) fill("#job-history", html("table", {}, html("thead", {}, head), html("tbody", {}, ...history.map(row))));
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
