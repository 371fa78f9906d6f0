// What is wrong now, at the top of the Overview. Each problem stays for as long as it lasts.

import { addressOf } from "./address.js";
import { fill, find, html } from "./dom.js";
import { fullName, opening } from "./feeds.js";
import { ago, count, duration, number, sentence } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./overview.js").Overview} Overview */

/**
 * @typedef {object} Problem
 * @property {"bad" | "warn"} tone
 * @property {string} title It holds no figure that changes, because it also tells one problem from another.
 * @property {Child[]} detail
 * @property {string} [address] Where more is shown.
 */

/** The most nodes or jobs that are listed, so that one outage does not bury the page. */
const LISTED = 5;

/**
 * @param {Problem[]} listed
 * @param {number} total
 * @param {string} noun
 * @param {string} [address]
 * @returns {Problem[]}
 */
function withRest(listed, total, noun, address) {
  const rest = total - listed.length;
  return rest > 0 ? [...listed, { tone: "warn", title: `More ${noun}s have problems`, detail: [`${number(rest)} more.`], address }] : listed;
}

/** @param {Overview} data @returns {(Problem | false)[]} */
function ofPipeline({ running, reload_failure: reload, recent_loss: loss, queue, eps, sources }) {
  const held = sources.filter((source) => source.is_held).map((source) => source.name);
  return [
    !running && { tone: "bad", title: "No pipeline is running", detail: ["Nothing is read or delivered. What follows is as the last run left it."] },
    reload !== null && { tone: "warn", title: "A reload failed, so the old config is in use", detail: ["It failed ", ago(reload.since), `: ${reload.error}`] },
    loss !== null && { tone: "bad", title: "Logs were lost in the last 10 minutes", detail: ["The latest was ", ago(loss.time), `. ${loss.subject}: ${loss.message}`] },
    !!queue?.shortage && { tone: "bad", title: "The store is full", detail: [sentence(queue.shortage)] },
    (eps.governor === "limiting" || held.length > 0) && {
      tone: "warn",
      title: eps.governor === "limiting" ? "The governor is holding a flood back" : "A safeguard is holding sources back",
      detail: [held.length > 0 && `Held: ${held.slice(0, LISTED).join(", ")}${held.length > LISTED ? ` and ${held.length - LISTED} more` : ""}.`],
    },
  ];
}

/** @param {Overview["destinations"][number]} destination @returns {(Problem | false)[]} */
function ofDestination({ name, state, failure, queued, transfer_cache: cache }) {
  const waiting = queued > 0 ? ` ${count(queued, "event")} queued.` : "";
  return [
    failure !== null && {
      tone: "bad",
      title: `The destination ${name} ${state === "failed" ? "has failed, and waits for a reload or a restart" : "is down"}`,
      detail: ["It began ", ago(failure.since), `.${waiting} Last error: ${failure.error}`],
    },
    cache?.is_full === true && { tone: "bad", title: `The transfer cache of ${name} is full`, detail: [`It has stopped ingestion.${waiting}`] },
  ];
}

/** @param {Overview["nodes"][number]} node @returns {Problem[]} */
function ofNode({ name, checked, error, failing_files: failing }) {
  const address = addressOf("offsets", { node: name, status: "IN_PROGRESS" });
  if (checked && error) return [{ tone: "bad", title: `The node ${name} is unreachable`, detail: [error], address }];
  if (checked && failing > 0) return [{ tone: "warn", title: `Files on ${name} cannot be read`, detail: [`${count(failing, "file")} with an error.`], address }];
  return [];
}

/** @param {import("./jobs.js").Job} job @returns {Problem} */
function ofJob({ name, retrying, last_run: run }) {
  const address = addressOf("jobs", { job: name });
  if (retrying) return { tone: "warn", title: `The job ${name} is retrying`, detail: [retrying], address };
  return { tone: "bad", title: `The job ${name} failed`, detail: ["Its last run began ", ago(run?.started ?? null), `: ${run?.message}`], address };
}

/** @param {Overview["troubled"]["feeds"][number]} feed @returns {Problem} */
function ofFeed(feed) {
  return {
    tone: feed.state === "red" ? "bad" : "warn",
    title: `The ${fullName(feed)} is ${feed.state}`,
    detail: [[`delay ${duration(feed.delay_s)}`, ...feed.remarks].map(sentence).join(" ")],
    address: addressOf("feeds", opening(feed)),
  };
}

/** @param {Overview} data */
export function showProblems(data) {
  const { feeds, feed_count } = data.troubled;
  const nodes = data.nodes.flatMap(ofNode);
  // A job that the running pipeline does not have was taken out of its config.
  const jobs = data.troubled.jobs.filter((job) => job.active || !data.running).map(ofJob);
  const problems = [
    ...[...ofPipeline(data), ...data.destinations.flatMap(ofDestination)].filter((problem) => problem !== false),
    ...withRest(nodes.slice(0, LISTED), nodes.length, "node"),
    ...withRest(jobs.slice(0, LISTED), jobs.length, "job", addressOf("jobs")),
    ...withRest(feeds.map(ofFeed), feed_count, "feed", addressOf("feeds")),
  ];
  const items = problems.map(({ tone, title, detail, address }) =>
    html("li", { "data-key": title, class: `name ${tone}` }, address ? html("a", { href: address }, title) : html("span", {}, title), html("small", {}, ...detail)),
  );
  const worst = ["bad", "warn"].find((tone) => problems.some((problem) => problem.tone === tone)) ?? "good";
  fill("#problems", html("h2", { class: worst }, items.length > 0 ? "What is wrong now" : "Nothing is wrong now"), items.length > 0 && html("ul", {}, ...items));
  find("#problems", HTMLElement).className = `card ${worst}`;
}
