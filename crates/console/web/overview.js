// The Overview page.

import { addressOf } from "./address.js";
import { get } from "./api.js";
import { gauge, rateChart } from "./charts.js";
import { button, cell, fill, find, html } from "./dom.js";
import { stateLinks } from "./feeds.js";
import { ago, compact, dash, duration, number, size } from "./format.js";
import { showProblems } from "./problems.js";
import { forgetNode } from "./rewind.js";

/**
 * @typedef {object} Node
 * @property {string} name
 * @property {string} device
 * @property {boolean} checked
 * @property {boolean} reachable
 * @property {string | null} error
 * @property {string | null} synced
 * @property {string | null} device_synced
 * @property {number | null} lag_s
 * @property {number} files
 * @property {number} failing_files
 * @property {number} unread_bytes
 */

/** @typedef {Record<"read" | "filtered" | "dropped" | "read_bytes" | "lost_bytes", number>} Counts */
/** @typedef {Record<"delivered" | "queued" | "dropped", number>} Deliveries */
/** @typedef {{since: string, error: string}} Failure */
/** @typedef {{id: number, time: string, kind: string, subject: string, message: string}} Notable */
/** @typedef {{state: keyof typeof DESTINATION_TONES, failure: Failure | null}} Health */

/**
 * @typedef {object} Overview
 * @property {string} state
 * @property {boolean} running
 * @property {string | null} version
 * @property {Failure | null} reload_failure
 * @property {Notable | null} recent_loss
 * @property {{feeds: import("./feeds.js").Feed[], feed_count: number, jobs: import("./jobs.js").Job[]}} troubled
 * @property {{governor: "normal" | "watching" | "limiting", threshold: number | null, is_automatic: boolean, average: {eps: number, over_s: number} | null, samples: [number, number][]}} eps
 * @property {{size_bytes: number, events: number, limit_bytes: number | null, limit_events: number | null, shortage: string | null} | null} queue
 * @property {Counts & Deliveries & {unrouted: number}} ledger
 * @property {(Counts & {name: string, reader: string, is_held: boolean})[]} sources
 * @property {(Deliveries & Health & {name: string, transfer_cache: {limit: number, is_full: boolean} | null})[]} destinations
 * @property {Node[]} nodes
 * @property {Record<import("./feeds.js").State, number>} feeds
 * @property {Notable[]} notables
 */

const DESTINATION_TONES = { up: "good", down: "bad", failed: "bad", unknown: "muted" };
const GOVERNOR_TONES = { normal: "good", watching: "warn", limiting: "bad" };
/** @type {Record<string, string>} */
const NOTABLE_TONES = { error: "bad", lost: "bad", safeguard: "warn", feed: "accent" };

export const overview = {
  async refresh() {
    /** @type {Overview} */
    const data = await get("api/overview");
    fill("#state-folder", data.state, data.version && ` · version ${data.version}`);
    showProblems(data);
    showLedger(data.ledger);
    showRate(data.eps);
    showGauges(data);
    const links = stateLinks(data.feeds);
    fill("#feed-summary", ...links, links.length === 0 && html("span", { class: "muted" }, "None yet."));
    showTables(data);
  },
};

/** @param {Overview["ledger"]} ledger */
function showLedger(ledger) {
  const tile = (/** @type {string} */ name, /** @type {string} */ figure, /** @type {string} */ note, tone = "") =>
    html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, html("div", { class: `figure ${tone}` }, figure), html("small", {}, note)));
  const events = (/** @type {number} */ amount) => (amount < 1e8 ? number(amount) : compact(amount));
  fill(
    "#ledger",
    tile("Read", events(ledger.read), `${size(ledger.read_bytes)}, over all runs`),
    tile("Delivered", events(ledger.delivered), "to every destination"),
    tile("Queued", events(ledger.queued), "waiting in the store"),
    tile("Filtered", events(ledger.filtered), "removed by a rule"),
    ...(ledger.unrouted > 0 ? [tile("Unrouted", events(ledger.unrouted), "taken by no destination")] : []),
    tile("Dropped", events(ledger.dropped), "never to be delivered", ledger.dropped > 0 ? "bad" : ""),
    tile("Lost", size(ledger.lost_bytes), "gone before being read", ledger.lost_bytes > 0 ? "bad" : ""),
  );
}

/** @param {Overview["eps"]} eps */
function showRate({ governor, threshold, is_automatic, average, samples }) {
  const eps = average?.eps ?? 0;
  const absent = is_automatic ? "and the automatic threshold is not measured yet" : "with no threshold in force";
  const against = threshold === null ? absent : `${Math.round((100 * eps) / threshold)}% of the threshold of ${number(threshold)}`;
  fill("#governor", html("span", { class: `pill ${GOVERNOR_TONES[governor]}`, title: "The EPS governor" }, governor));
  fill(
    "#eps-figures",
    html("span", { class: "figure" }, average ? number(eps < 10 ? Number(eps.toPrecision(2)) : Math.round(eps)) : "–"),
    html("span", { class: "muted" }, average ? `on average over ${duration(average.over_s)}, ${against}` : "taking the first samples"),
  );
  fill("#eps-chart", rateChart(samples, threshold, Math.max(240, find("#eps-chart", HTMLElement).clientWidth)));
}

/** @param {Overview} data */
function showGauges({ queue, destinations }) {
  const gauges = [];
  if (queue?.limit_events) {
    gauges.push(gauge({ name: "Event queue", used: queue.events, limit: queue.limit_events, spell: number, trouble: queue.shortage }));
  } else if (queue) {
    gauges.push(gauge({ name: "Event queue", used: queue.size_bytes, limit: queue.limit_bytes, spell: size, trouble: queue.shortage }));
  } else {
    gauges.push(html("p", { class: "muted" }, "No queue is in use: nothing goes through the store."));
  }
  for (const { name, queued, transfer_cache: cache } of destinations) {
    const trouble = cache?.is_full ? "It is full, and has stopped ingestion." : null;
    if (cache) gauges.push(gauge({ name: `Transfer to ${name}`, used: queued, limit: cache.limit, spell: compact, trouble }));
  }
  fill("#gauges", ...gauges);
}

/**
 * @template Item
 * @param {string} selector
 * @param {Item[]} items
 * @param {(item: Item) => [string, ...HTMLTableCellElement[]]} describe Gives a row's key, then its cells.
 */
function showTable(selector, items, describe) {
  const rows = items.map(describe).map(([key, ...cells]) => html("tr", { "data-key": key }, ...cells));
  fill(`${selector} tbody`, ...rows);
  find(selector, HTMLElement).hidden = rows.length === 0;
  find(`${selector} + .empty`, HTMLElement).hidden = rows.length > 0;
}

/** @param {Node} node */
function reachability({ checked, reachable, error }) {
  const show = (/** @type {string} */ word, /** @type {string} */ tone, note = "") => [
    html("span", { class: `signal ${tone}` }, word),
    note && html("small", { class: "name" }, note),
  ];
  if (!checked) return show("not checked", "muted", `No running source reads it.${error ? ` The last attempt failed: ${error}` : ""}`);
  if (error) return show("unreachable", "bad", error);
  return reachable ? show("reachable", "good") : show("not known", "warn", "The last run of its job failed.");
}

/** @param {Overview} data */
function showTables(data) {
  const harm = (/** @type {number} */ amount) => (amount > 0 ? "number bad" : "number");
  showTable("#nodes", data.nodes, (node) => [
    node.name,
    cell("", "name", html("a", { href: addressOf("offsets", { node: node.name }) }, node.name), node.device !== node.name && html("small", {}, node.device)),
    cell("", "name", ...reachability(node)),
    cell(
      "Last sync",
      "short",
      node.synced ? ago(node.synced) : html("span", { class: "pill warn" }, "waiting for ingest"),
      node.synced && !node.device_synced && html("small", {}, "its device is waiting for ingest"),
    ),
    cell("Lag", "number", node.lag_s === null ? dash() : duration(node.lag_s)),
    cell("Unread", "number", size(node.unread_bytes)),
    cell("Files", "number", number(node.files)),
    cell("", "actions", !node.checked && button("Forget", () => forgetNode(node), { title: "Remove this node and its offsets" })),
  ]);
  showTable("#sources", data.sources, (source) => [
    JSON.stringify([source.reader, source.name]),
    cell("", "name", source.name, " ", source.is_held && html("span", { class: "pill warn" }, "held"), source.reader !== source.name && html("small", {}, source.reader)),
    cell("Read", "number", number(source.read)),
    cell("Filtered", "number", number(source.filtered)),
    cell("Dropped", harm(source.dropped), number(source.dropped)),
    cell("Lost", harm(source.lost_bytes), size(source.lost_bytes)),
  ]);
  showTable("#destinations", data.destinations, (destination) => [
    destination.name,
    cell("", "name", destination.name, destination.failure && html("small", { class: "bad" }, destination.failure.error)),
    cell("State", "short", html("span", { class: `signal ${DESTINATION_TONES[destination.state]}` }, destination.state)),
    cell("Delivered", "number", number(destination.delivered)),
    cell("Queued", "number", number(destination.queued)),
    cell("Dropped", harm(destination.dropped), number(destination.dropped)),
  ]);
  showTable("#notables", data.notables, (notable) => [
    String(notable.id),
    cell("", "short muted", ago(notable.time)),
    cell("", "", html("span", { class: `pill ${NOTABLE_TONES[notable.kind] ?? "muted"}` }, notable.kind)),
    cell("", "name", notable.message, html("small", {}, notable.subject)),
  ]);
}
