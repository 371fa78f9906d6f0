// The dialogs that change offsets: Re-read, Clear node and Forget.

import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { cell, html, table } from "./dom.js";
import { count, number, size } from "./format.js";

/** @typedef {import("./overview.js").Node} Node */
/** @typedef {{files: number, bytes: number}} Totals */

/**
 * @typedef {object} ClearPreview
 * @property {number} offsets
 * @property {number} repeated_bytes
 * @property {number} repeated_events
 * @property {number} lost_bytes
 * @property {Record<keyof typeof FATES, Totals> | null} plan
 */

const FATES = {
  live_read: "Live logs, read from byte 0",
  rotated_read: "Rotated files, read from byte 0",
  started_at_end: "Skipped to their end, by start_at_end",
  skipped: "Left unread, as SKIPPED",
  uncovered: "Not read: no pattern covers them",
};

/** @param {{node: Node, preview: ClearPreview}} answer */
function explainClear({ node, preview: { offsets, repeated_bytes, repeated_events, lost_bytes, plan } }) {
  const paragraph = (/** @type {import("./dom.js").Child[]} */ ...children) => html("p", { class: "name" }, ...children);
  const repeated = `${count(repeated_events, "event")} (${size(repeated_bytes)})`;
  const body = [paragraph("This removes the offsets of ", html("strong", {}, "every file on this node"), `: ${number(offsets)} in all.`)];
  if (plan) {
    const fates = /** @type {(keyof typeof FATES)[]} */ (Object.keys(FATES)).filter((fate) => plan[fate].files > 0);
    const rows = fates.map((fate) => [cell("", "", FATES[fate]), cell("", "number", number(plan[fate].files)), cell("", "number", size(plan[fate].bytes))]);
    const skipped = plan.started_at_end.bytes + plan.skipped.bytes;
    if (rows.length > 0) body.push(table(["What happens", "Files", "Size"], rows));
    body.push(paragraph(html("strong", {}, repeated_events > 0 ? `${repeated} will repeat` : "No event will repeat"), `, and ${size(skipped)} will be skipped.`));
    if (plan.started_at_end.files > 0) {
      body.push(paragraph("A log that is written to before the node's next scan is read from byte 0 instead, so that the new lines are not missed. Its events then repeat."));
    }
  } else {
    body.push(paragraph(html("strong", {}, `Up to ${repeated} will repeat`), ". Its source has not recorded which files it reads, so which are skipped is not known."));
  }
  return [
    ...body,
    lost_bytes > 0 && html("p", { class: "bad" }, `${size(lost_bytes)} unread in files that are gone will count as lost.`),
    !node.checked && html("p", { class: "warn" }, `No running source reads this node, so nothing is read until one does.${plan ? " This is by the settings of the last one." : ""}`),
    paragraph(`The device ${node.device} shows as waiting for ingest until the node has been read again.`),
  ];
}

/** @param {{node: string}} row */
export function clearNode({ node }) {
  ask({
    title: `Clear the whole node ${node}?`,
    body: get("api/offsets/clear/preview", { node }).then(explainClear),
    verb: "Clear node",
    isDangerous: true,
    async act() {
      /** @type {{removed: number}} */
      const { removed } = await post("api/offsets/clear", { node });
      return `Removed ${count(removed, "offset")} of ${node}.`;
    },
  });
}

/** @param {{id: string, node: string, file: string}} row */
export function reread({ id, node, file }) {
  /** @type {Promise<{covered: boolean, row: {records: number}}>} */
  const preview = get("api/offsets/reset/preview", { id });
  ask({
    title: "Read this file again?",
    body: preview.then(({ covered, row: { records } }) => [
      html("p", { class: "name" }, html("span", { class: "path" }, file), ` on ${node}`),
      html("p", {}, "It is marked CLEARED and read from its start, so ", html("strong", {}, `${count(records, "event")} will repeat`), ". No other file is affected."),
      !covered && html("p", { class: "warn" }, "No running source covers this file. It stays CLEARED, and is not read, until one does."),
    ]),
    verb: "Read it again",
    isDangerous: true,
    async act() {
      await post("api/offsets/reset", { id });
      return (await preview).covered ? `${file} will be read again.` : `${file} is CLEARED, and waits for a source that covers it.`;
    },
  });
}

/** @param {Node} node */
export function forgetNode({ name, files, unread_bytes }) {
  ask({
    title: `Forget the node ${name}?`,
    body: [
      html("p", {}, `This removes the node and the offsets of its ${count(files, "file")}. Its events and its feeds stay.`),
      unread_bytes > 0 && html("p", { class: "warn" }, `${size(unread_bytes)} of its files has not been read.`),
      html("p", {}, "If it is ever read again, it has a first sync, and ", html("strong", {}, "events will repeat"), "."),
    ],
    verb: "Forget node",
    isDangerous: true,
    async act() {
      await post("api/nodes/forget", { node: name });
      return `Forgot ${name}.`;
    },
  });
}
