// The Handlers page: which logic looked at which feed, and what it found.

import { addressOf } from "./address.js";
import { cell, fill, html } from "./dom.js";
import { kindOf, opening } from "./feeds.js";
import { ago, count } from "./format.js";
import { List } from "./list.js";

/** @typedef {import("./feeds.js").Key & {at: string, handler: string, found: string}} Finding */
/** @typedef {{rows: Finding[], matched: number, total: number, tenants: string[], kinds: string[]}} Answer */

/** @type {List<Finding, Answer>} */
export const handlers = new List({
  name: "handlers",
  key: (finding) => JSON.stringify(finding),
  cells: (finding) => [
    cell("", "name", html("a", { href: addressOf("feeds", opening(finding)) }, finding.name), html("small", {}, kindOf(finding))),
    cell("When", "short", ago(finding.at)),
    cell("Handler", "name", finding.handler),
    cell("Found", "name wide", finding.found),
  ],
  summarise,
  explainEmpty,
});

/** @param {Answer} answer */
function summarise(answer) {
  fill("#handlers-badge", count(answer.matched, "event"));
  handlers.offer("tenant", answer.tenants);
  handlers.offer("kind", answer.kinds);
}

/**
 * @param {Answer} answer
 * @returns {HTMLElement[]}
 */
function explainEmpty(answer) {
  if (answer.total > 0) return [html("h2", {}, "No handler event matches"), handlers.resetButton()];
  return [html("h2", {}, "No handler events yet"), html("p", {}, "One appears when a commit, a tracker, the inspector or an operator takes up a feed.")];
}
