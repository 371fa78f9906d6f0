// The Feeds page, and the detail of one feed.

import { addressOf } from "./address.js";
import { get, post } from "./api.js";
import { volumeBars, volumeChart } from "./charts.js";
import { ask } from "./dialog.js";
import { button, cell, fill, html, table } from "./dom.js";
import { Drawer } from "./drawer.js";
import { ago, count, dash, duration, number, sentence } from "./format.js";
import { List } from "./list.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"red" | "orange" | "green" | "disabled"} State */
/** @typedef {{tenant: string, kind: string, name: string}} Key */

/**
 * @typedef {object} Health
 * @property {State} state
 * @property {number} delay_s
 * @property {number} delay_limit_s
 * @property {number} latency_s
 * @property {number} latency_limit_s
 * @property {string | null} tier
 * @property {boolean} is_learned
 * @property {string[]} remarks
 * @property {Key | null} part_of
 * @property {string} priority
 * @property {number} events
 * @property {string | null} last_event
 * @property {string | null} next_inspection
 * @property {{until: string, note: string} | null} ack
 * @property {number[]} volume
 */

/**
 * @typedef {object} Histories
 * @property {{at: string, took_ms: number, found: string | null, error: string | null} | null} last_inspection
 * @property {{handler: string, first: string, last: string, count: number}[]} handlers
 * @property {{at: string, from: State | null, to: State}[]} changes
 */

/** @typedef {Key & Health} Feed */
/** @typedef {{rows: Feed[], matched: number, total: number, states: Record<State, number>, tenants: string[], kinds: string[]}} Answer */

/** Worst first. */
const TONES = { red: "bad", orange: "warn", green: "good", disabled: "muted" };
const DEFAULT_TENANT = "default";
const ACK_DURATIONS_S = [3600, 4 * 3600, 86400, 7 * 86400, 30 * 86400];

const drawer = new Drawer({
  id: "feed",
  parameters: ["feed", "feed_kind", "feed_tenant"],
  title: (address) => [openedBy(address).name, html("small", {}, kindOf(openedBy(address)))],
  load: (address) => get("api/feed", openedBy(address)).then(detail),
});

/** @type {List<Feed, Answer>} */
const list = new List({
  name: "feeds",
  key: (feed) => JSON.stringify(keyOf(feed)),
  cells,
  summarise(answer) {
    fill("#feeds-badge", count(answer.matched, "feed"));
    fill("#feeds-states", ...stateLinks(answer.states));
    list.offer("tenant", answer.tenants);
    list.offer("kind", answer.kinds);
  },
  explainEmpty,
});

export const feeds = {
  /** @param {URLSearchParams} address */
  open(address) {
    list.open(address);
    drawer.open(address);
  },
  refresh: () => Promise.all([list.refresh(), drawer.refresh()]),
};

/** The parameters of the address that opens a feed. @param {Key} feed */
export function opening({ tenant, kind, name }) {
  return { feed: name, feed_kind: kind, feed_tenant: tenant === DEFAULT_TENANT ? "" : tenant };
}

/** @param {URLSearchParams} address */
function openedBy(address) {
  return { tenant: address.get("feed_tenant") ?? DEFAULT_TENANT, kind: address.get("feed_kind") ?? "source", name: address.get("feed") ?? "" };
}

/**
 * A link to the feeds of each state that has any.
 * @param {Record<State, number>} counts
 */
export function stateLinks(counts) {
  const states = /** @type {State[]} */ (Object.keys(TONES)).filter((state) => counts[state] > 0);
  return states.map((state) =>
    html("a", { class: `pill ${TONES[state]}`, href: `#/feeds?state=${state}` }, `${number(counts[state])} ${state}`),
  );
}

/** @param {Key} feed */
function keyOf({ tenant, kind, name }) {
  return { tenant, kind, name };
}

/** @param {Key} feed */
export function kindOf({ tenant, kind }) {
  return tenant === DEFAULT_TENANT ? kind : `${kind} · tenant ${tenant}`;
}

/** Enough to tell it from every other feed. @param {Key} feed */
export function fullName({ tenant, kind, name }) {
  return `${kind} feed ${name}${tenant === DEFAULT_TENANT ? "" : ` of the tenant ${tenant}`}`;
}

/** @param {State} state */
function signal(state) {
  return html("span", { class: `signal ${TONES[state]}` }, state);
}

/** @param {Feed} feed */
function causeOf(feed) {
  return feed.remarks.map(sentence).join(" ") || dash();
}

/** @param {Feed} feed */
function delayLimit(feed) {
  return `${feed.is_learned ? "learned " : ""}limit ${duration(feed.delay_limit_s)}`;
}

/** @param {Feed} feed */
function tierOf(feed) {
  return feed.tier?.replace("_", " ") ?? dash();
}

/** @param {Feed} feed */
function cells(feed) {
  const isTroubled = feed.state === "red" || feed.state === "orange";
  return [
    cell("", "name", html("a", { href: list.address(opening(feed)) }, feed.name), html("small", {}, kindOf(feed))),
    cell("State", "short", signal(feed.state), feed.ack && html("small", { title: feed.ack.note }, "acknowledged")),
    cell("Delay", "number", duration(feed.delay_s), html("small", {}, delayLimit(feed))),
    cell("Latency", "number", duration(feed.latency_s), html("small", {}, `limit ${duration(feed.latency_limit_s)}`)),
    cell("Tier", "short", tierOf(feed)),
    cell("Cause", "name wide", causeOf(feed)),
    cell("Volume, 24 hours", "short wide", ...volumeBars(feed.volume)),
    cell("", "actions", feed.ack ? button("Withdraw", () => withdraw(feed)) : isTroubled && button("Acknowledge", () => acknowledge(feed))),
  ];
}

/** @param {Answer} answer */
function explainEmpty(answer) {
  if (answer.total > 0) return [html("h2", {}, "No feed matches"), list.resetButton()];
  return [
    html("h2", {}, "No feeds yet"),
    html("p", {}, "Each sourcetype and each host becomes a feed with its first event, and turns red when it is late."),
  ];
}

/** @param {Feed} feed */
function acknowledge(feed) {
  const options = ACK_DURATIONS_S.map((seconds) => html("option", { value: seconds }, duration(seconds)));
  ask({
    title: `Acknowledge the ${fullName(feed)}`,
    body: [
      html("p", { class: "muted" }, "It keeps its state, and is marked as known until the time is up."),
      html("label", {}, "For", html("select", { name: "for_s" }, ...options)),
      html("label", {}, "Note", html("input", { name: "note", maxlength: 200, autocomplete: "off", placeholder: "Optional" })),
    ],
    verb: "Acknowledge",
    async act(answers) {
      await post("api/feed/ack", { feed: keyOf(feed), for_s: Number(answers.get("for_s")), note: answers.get("note") });
      return `Acknowledged the ${fullName(feed)}.`;
    },
  });
}

/** @param {Feed} feed */
function withdraw(feed) {
  ask({
    title: `Withdraw the acknowledgement of the ${fullName(feed)}?`,
    body: [html("p", { class: "name" }, "It would end ", ago(feed.ack?.until ?? null), `. ${feed.ack?.note}`)],
    verb: "Withdraw",
    async act() {
      await post("api/feed/unack", { feed: keyOf(feed) });
      return `The ${fullName(feed)} is no longer acknowledged.`;
    },
  });
}

/**
 * @param {string[]} headers
 * @param {Child[][]} rows Oldest first.
 */
function history(headers, rows) {
  if (rows.length === 0) return html("p", { class: "muted" }, "None yet.");
  return table(headers, rows.map((row) => row.map((value) => cell("", "", value))).reverse());
}

/** @param {Histories["last_inspection"]} inspection */
function describeInspection(inspection) {
  if (!inspection) return html("p", { class: "muted" }, "None yet. The inspector looks for a feed once it is too late for the trackers.");
  const result = inspection.found ? ["The newest event that it found is from ", ago(inspection.found), "."] : ["It found no newer event."];
  const failure = inspection.error && html("span", { class: "bad name" }, `It failed: ${inspection.error}`);
  return html("p", {}, "Ran ", ago(inspection.at), `, in ${number(inspection.took_ms)} ms. `, ...(failure ? [failure] : result));
}

/** @param {Feed & Histories} feed */
function detail(feed) {
  const fact = (/** @type {string} */ name, /** @type {Child[]} */ ...value) =>
    html("div", {}, html("dt", {}, name), html("dd", { class: "name" }, ...value));
  return [
    html(
      "dl",
      { class: "facts" },
      fact("State", signal(feed.state)),
      fact("Cause", causeOf(feed)),
      fact("Delay", `${duration(feed.delay_s)} (${delayLimit(feed)})`),
      fact("Latency", `${duration(feed.latency_s)} (limit ${duration(feed.latency_limit_s)})`),
      fact("Last event", ago(feed.last_event)),
      fact("Events", number(feed.events)),
      fact("Kind", feed.kind),
      fact("Tenant", feed.tenant),
      fact("Priority", feed.priority),
      fact("Tier", tierOf(feed)),
      fact("Next inspection", feed.next_inspection ? ago(feed.next_inspection) : dash()),
      feed.part_of && fact("Alerted with", html("a", { href: list.address(opening(feed.part_of)) }, fullName(feed.part_of))),
      feed.ack && fact("Acknowledgement", "Ends ", ago(feed.ack.until), feed.ack.note && html("small", {}, feed.ack.note)),
    ),
    html("h3", {}, "Volume, 24 hours"),
    volumeChart(feed.volume),
    html("h3", {}, "Last inspection"),
    describeInspection(feed.last_inspection),
    html("h3", {}, "Handler events · ", html("a", { href: addressOf("handlers", keyOf(feed)) }, "what they found")),
    history(["Handler", "First", "Last", "Times"], feed.handlers.map((it) => [it.handler, ago(it.first), ago(it.last), number(it.count)])),
    html("h3", {}, "Changes of state"),
    history(["When", "From", "To"], feed.changes.map((it) => [ago(it.at), it.from ? signal(it.from) : dash(), signal(it.to)])),
  ];
}
