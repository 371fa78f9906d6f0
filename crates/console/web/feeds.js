// The Feeds page, and the detail of one feed.

import { get, post } from "./api.js";
import { volumeBars } from "./charts.js";
import { ask, cell, fill, find, html, messageOf } from "./dom.js";
import { ago, count, dash, duration, number, size } from "./format.js";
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
 * @property {string | null} cause
 * @property {number | null} unread_bytes
 * @property {boolean} is_excused
 * @property {boolean} has_future_data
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
/** @typedef {{rows: Feed[], matched: number, total: number, states: Record<State, number>}} Answer */

/** Worst first. */
const TONES = { red: "bad", orange: "warn", green: "good", disabled: "muted" };
/** @type {Record<string, string>} */
const CAUSES = {
  never_seen: "Nothing has ever arrived",
  silent: "The producer is silent",
  unreachable: "The source is unreachable",
  held: "A safeguard is holding it",
  stopped: "No pipeline is running",
};
const ACK_DURATIONS_S = [3600, 4 * 3600, 86400, 7 * 86400, 30 * 86400];

const drawer = find("#feed", HTMLDialogElement);
/** The feed in the drawer. @type {Key | undefined} */
let shown;

/** @type {List<Feed, Answer>} */
const list = new List({
  name: "feeds",
  key: (feed) => JSON.stringify(keyOf(feed)),
  cells,
  summarise(answer) {
    fill("#feeds-badge", count(answer.matched, "feed"));
    fill("#feeds-states", ...stateLinks(answer.states));
  },
  explainEmpty,
  actions: { show, acknowledge, withdraw },
});

export const feeds = {
  /** @param {URLSearchParams} filters */
  open: (filters) => list.open(filters),
  refresh: () => Promise.all([list.refresh(), refreshDetail()]),
};

find("#feed-close", HTMLButtonElement).onclick = () => drawer.close();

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
function kindOf({ tenant, kind }) {
  return tenant === "default" ? kind : `${kind} · ${tenant}`;
}

/** @param {State} state */
function signal(state) {
  return html("span", { class: `signal ${TONES[state]}` }, state);
}

/** @param {Feed} feed */
function causeOf(feed) {
  const late = feed.cause === "behind" ? `Reading is ${size(feed.unread_bytes ?? 0)} behind` : feed.cause && (CAUSES[feed.cause] ?? feed.cause);
  const causes = [
    late,
    feed.is_excused && "Outside monitoring hours, or in maintenance",
    feed.state === "orange" && feed.latency_s > feed.latency_limit_s && "Events arrive late",
    feed.has_future_data && "Events are dated in the future",
  ];
  return causes.filter(Boolean).join(". ") || dash();
}

/** @param {Feed} feed */
function tierOf(feed) {
  return feed.tier?.replace("_", " ") ?? dash();
}

/** @param {Feed} feed */
function cells(feed) {
  const button = (/** @type {string} */ action, /** @type {string} */ text, classes = "") =>
    html("button", { type: "button", class: classes, "data-action": action }, text);
  const isTroubled = feed.state === "red" || feed.state === "orange";
  return [
    cell("", "name", button("show", feed.name, "link name"), html("small", {}, kindOf(feed))),
    cell("State", "short", signal(feed.state), feed.ack && html("small", { title: feed.ack.note }, "acknowledged")),
    cell("Delay", "number", duration(feed.delay_s), html("small", {}, `limit ${duration(feed.delay_limit_s)}`)),
    cell("Latency", "number", duration(feed.latency_s), html("small", {}, `limit ${duration(feed.latency_limit_s)}`)),
    cell("Tier", "short", tierOf(feed)),
    cell("Cause", "", causeOf(feed)),
    cell("Volume, 24 hours", "", volumeBars(feed.volume)),
    cell("", "actions", feed.ack ? button("withdraw", "Withdraw") : isTroubled && button("acknowledge", "Acknowledge")),
  ];
}

/** @param {Answer} answer */
function explainEmpty(answer) {
  if (answer.total > 0) return [html("h2", {}, "No feed matches"), list.resetButton(["name", "kind", "state"])];
  return [
    html("h2", {}, "No feeds yet"),
    html("p", {}, "Each sourcetype and each host becomes a feed with its first event, and turns red when it is late."),
  ];
}

/** @param {Feed} feed */
function acknowledge(feed) {
  const options = ACK_DURATIONS_S.map((seconds) => html("option", { value: seconds }, duration(seconds)));
  ask({
    title: `Acknowledge ${feed.name}`,
    body: [
      html("p", { class: "muted" }, "It keeps its state, and is marked as known until the time is up."),
      html("label", {}, "For", html("select", { name: "for_s" }, ...options)),
      html("label", {}, "Note", html("input", { name: "note", maxlength: 200, autocomplete: "off", placeholder: "Optional" })),
    ],
    verb: "Acknowledge",
    async act(answers) {
      await post("api/feed/ack", { feed: keyOf(feed), for_s: Number(answers.get("for_s")), note: answers.get("note") });
      return `Acknowledged ${feed.name}.`;
    },
  });
}

/** @param {Feed} feed */
function withdraw(feed) {
  ask({
    title: `Withdraw the acknowledgement of ${feed.name}?`,
    body: [html("p", { class: "name" }, "It would end ", ago(feed.ack?.until ?? null), `. ${feed.ack?.note}`)],
    verb: "Withdraw",
    async act() {
      await post("api/feed/unack", { feed: keyOf(feed) });
      return `${feed.name} is no longer acknowledged.`;
    },
  });
}

/** @param {Feed} feed */
function show(feed) {
  shown = keyOf(feed);
  fill("#feed-title", feed.name);
  fill("#feed-detail");
  drawer.showModal();
  void refreshDetail();
}

async function refreshDetail() {
  const key = shown;
  if (!key || !drawer.open) return;
  const content = await get("api/feed", key).then(detail, (error) => [html("p", { class: "bad" }, messageOf(error))]);
  if (key === shown) fill("#feed-detail", ...content);
}

/**
 * @param {string[]} headers
 * @param {Child[][]} rows Oldest first.
 */
function history(headers, rows) {
  if (rows.length === 0) return html("p", { class: "muted" }, "None yet.");
  const lines = rows.map((row) => html("tr", {}, ...row.map((value) => html("td", {}, value)))).reverse();
  return html("table", {}, html("thead", {}, html("tr", {}, ...headers.map((text) => html("th", {}, text)))), html("tbody", {}, ...lines));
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
  const limited = (/** @type {number} */ seconds, /** @type {number} */ limit) => `${duration(seconds)} (limit ${duration(limit)})`;
  return [
    html(
      "dl",
      { class: "facts" },
      fact("State", signal(feed.state)),
      fact("Cause", causeOf(feed)),
      fact("Delay", limited(feed.delay_s, feed.delay_limit_s)),
      fact("Latency", limited(feed.latency_s, feed.latency_limit_s)),
      fact("Last event", ago(feed.last_event)),
      fact("Events", number(feed.events)),
      fact("Kind", kindOf(feed)),
      fact("Priority", feed.priority),
      fact("Tier", tierOf(feed)),
      fact("Next inspection", feed.next_inspection ? ago(feed.next_inspection) : dash()),
      feed.ack && fact("Acknowledgement", "Ends ", ago(feed.ack.until), feed.ack.note && html("small", {}, feed.ack.note)),
    ),
    html("h3", {}, "Volume, 24 hours"),
    volumeBars(feed.volume),
    html("h3", {}, "Last inspection"),
    describeInspection(feed.last_inspection),
    html("h3", {}, "Handler events"),
    history(["Handler", "First", "Last", "Times"], feed.handlers.map((it) => [it.handler, ago(it.first), ago(it.last), number(it.count)])),
    html("h3", {}, "Changes of state"),
    history(["When", "From", "To"], feed.changes.map((it) => [ago(it.at), it.from ? signal(it.from) : dash(), signal(it.to)])),
  ];
}
