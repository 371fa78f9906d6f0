// The Offsets page.

import { post } from "./api.js";
import { ask, cell, fill, find, html } from "./dom.js";
import { ago, count, number, size } from "./format.js";
import { List } from "./list.js";

/**
 * @typedef {object} Offset
 * @property {string} id
 * @property {string} device
 * @property {string} node
 * @property {string} type
 * @property {string} file
 * @property {"plain" | "archive" | "gone"} holder
 * @property {number} offset
 * @property {number} records
 * @property {number} unread_bytes
 * @property {"IN_PROGRESS" | "COMPLETE" | "SKIPPED" | "CLEARED"} status
 * @property {"caught up" | "reading" | "awaiting newline" | "stalled" | "awaiting retry" | null} condition
 * @property {string} updated
 * @property {string | null} error
 */

/** @typedef {{rows: Offset[], matched: number, outside_window: number, total: number, types: string[]}} Answer */

const STATUS_TONES = { IN_PROGRESS: "accent", COMPLETE: "good", SKIPPED: "muted", CLEARED: "warn" };
const CONDITION_TONES = {
  "caught up": "",
  reading: "",
  "awaiting newline": "",
  stalled: "bad",
  "awaiting retry": "warn",
};
const DEFAULT_SORT = "file";
const HEADERS = [...document.querySelectorAll("#offsets th:has(button)")];

/** @type {List<Offset, Answer>} */
export const offsets = new List({
  name: "offsets",
  key: (row) => row.id,
  cells,
  summarise,
  explainEmpty,
  actions: { clear, reset },
});

for (const button of HEADERS.flatMap((header) => header.querySelector("button") ?? [])) {
  button.onclick = () => {
    const [sort, reverse] = [offsets.control("sort"), offsets.control("reverse")];
    reverse.value = (sort.value || DEFAULT_SORT) === button.dataset.sort && !reverse.value ? "true" : "";
    sort.value = button.dataset.sort ?? "";
    offsets.apply();
  };
}

/** @param {Offset} row */
function cells(row) {
  const nameAt = row.file.lastIndexOf("/") + 1;
  const path = html("span", { class: "path" }, html("span", { class: "muted" }, row.file.slice(0, nameAt)), row.file.slice(nameAt));
  const isUnread = row.unread_bytes > 0 && row.status !== "SKIPPED";
  const detail = [row.condition, isUnread && `${size(row.unread_bytes)} unread`].filter(Boolean).join(" · ");
  const button = (/** @type {string} */ action, /** @type {string} */ text, /** @type {string} */ title) =>
    html("button", { type: "button", "data-action": action, title }, text);
  return [
    cell("Device", "name", row.device, row.node !== row.device && html("small", {}, row.node)),
    cell("Type", "name", row.type),
    cell("", "", path, row.holder === "gone" && html("small", {}, "no longer there"), row.error && html("small", { class: "bad name" }, row.error)),
    cell("Byte offset", "number", number(row.offset)),
    cell("Records read", "number", number(row.records)),
    cell(
      "Status",
      "short",
      html("span", { class: `pill ${STATUS_TONES[row.status]}` }, row.status),
      detail && html("small", { class: row.condition ? CONDITION_TONES[row.condition] : "" }, detail),
    ),
    cell("Last updated", "short", ago(row.updated)),
    cell(
      "",
      "actions",
      row.holder !== "gone" && button("reset", "Re-read", "Read this file again from its start"),
      button("clear", "Clear", `Clear every offset of the node ${row.node}`),
    ),
  ];
}

/** @param {Answer} answer */
function summarise(answer) {
  const { sort = DEFAULT_SORT, reverse, type } = offsets.filters();
  const period = find("#offsets [name=window]", HTMLSelectElement);
  const isAll = period.value === "all";
  fill("#offsets-badge", `${count(answer.matched, "file")} · ${period.selectedOptions[0]?.text.toLowerCase()}`);
  find("#offsets-badge", HTMLElement).className = `pill ${isAll ? "warn" : "accent"}`;
  period.classList.toggle("warn", isAll);
  fill("#offsets-older", answer.outside_window > 0 && `The window leaves out ${count(answer.outside_window, "older COMPLETE file")}.`);

  const types = find("#offsets [name=type]", HTMLSelectElement);
  const wanted = [...new Set([...answer.types, type ?? ""])].filter(Boolean);
  // Changing its options would close the menu.
  if (String(wanted) !== String([...types.options].slice(1).map((option) => option.value))) {
    types.length = 1;
    types.append(...wanted.map((name) => new Option(name, name, false, name === type)));
  }
  for (const header of HEADERS) {
    const isSorted = header.querySelector("button")?.dataset.sort === sort;
    header.ariaSort = isSorted ? (reverse ? "descending" : "ascending") : null;
  }
}

/** @param {Answer} answer */
function explainEmpty(answer) {
  if (answer.total === 0) {
    return [
      html("h2", {}, "No offsets yet"),
      html("p", {}, "A file appears here once a pipeline has found it, as with ", html("code", {}, "fishweir run /var/log"), "."),
    ];
  }
  if (answer.outside_window > 0) {
    const widen = html("button", { type: "button" }, "Show all time");
    widen.onclick = () => {
      offsets.control("window").value = "all";
      offsets.control("window").focus();
      offsets.apply();
    };
    return [html("h2", {}, "Nothing in this window"), html("p", {}, "What matches was completed earlier."), widen];
  }
  return [
    html("h2", {}, "No file matches"),
    html("p", {}, "If one is missing, ", html("code", {}, "fishweir probe FILE"), " says why."),
    offsets.resetButton(["file", "device", "type", "status"]),
  ];
}

/** @param {Offset} row */
function clear({ node, device }) {
  ask({
    title: `Clear the whole node ${node}?`,
    body: [
      html("p", {}, "This removes the offsets of ", html("strong", {}, "every file on this node"), ", not only this row."),
      html("p", {}, "Its live logs are read again from byte 0, so ", html("strong", {}, "events will repeat"), ". Its rotated files become SKIPPED, unless its source is set to read them."),
      html("p", { class: "name" }, `The device ${device} shows as waiting for ingest until the node has been read again.`),
    ],
    verb: "Clear the node",
    isDangerous: true,
    async act() {
      /** @type {{removed: number}} */
      const { removed } = await post("api/offsets/clear", { node });
      return `Removed ${count(removed, "offset")} of ${node}.`;
    },
  });
}

/** @param {Offset} row */
function reset({ id, node, file, records }) {
  ask({
    title: "Read this file again?",
    body: [
      html("p", { class: "name" }, html("span", { class: "path" }, file), ` on ${node}`),
      html("p", {}, "It is marked CLEARED and read from its start, so ", html("strong", {}, "events will repeat"), `: ${number(records)} so far. No other file is affected.`),
    ],
    verb: "Read it again",
    isDangerous: true,
    async act() {
      await post("api/offsets/reset", { id });
      return `${file} will be read again.`;
    },
  });
}
