// The Offsets page.

import { button, cell, fill, find, html } from "./dom.js";
import { ago, count, number, size } from "./format.js";
import { List } from "./list.js";
import { clearNode, reread } from "./rewind.js";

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
 * @property {keyof typeof CONDITION_TONES | null} condition
 * @property {string} updated
 * @property {string | null} error
 */

/** @typedef {{rows: Offset[], matched: number, outside_window: number, total: number, types: string[], nodes: string[]}} Answer */

const STATUS_TONES = { IN_PROGRESS: "accent", COMPLETE: "good", SKIPPED: "muted", CLEARED: "warn" };
const CONDITION_TONES = {
  "caught up": "",
  reading: "",
  "awaiting newline": "",
  stalled: "bad",
  "awaiting retry": "warn",
  unreachable: "bad",
  "not checked": "warn",
};
const DEFAULT_SORT = "file";
/** The columns that change with every line that is read. */
const CHANGING_SORTS = ["offset", "records", "updated"];
const HEADERS = [...document.querySelectorAll("#offsets th:has(button)")];

/** @type {List<Offset, Answer>} */
export const offsets = new List({
  name: "offsets",
  key: (row) => row.id,
  cells,
  summarise,
  explainEmpty,
  holdsOrder,
});

for (const sorter of HEADERS.flatMap((header) => header.querySelector("button") ?? [])) {
  sorter.onclick = () => {
    const [sort, reverse] = [offsets.control("sort"), offsets.control("reverse")];
    reverse.value = (sort.value || DEFAULT_SORT) === sorter.dataset.sort && !reverse.value ? "true" : "";
    sort.value = sorter.dataset.sort ?? "";
    offsets.apply();
  };
}

/** @returns {boolean} */
function holdsOrder() {
  return CHANGING_SORTS.includes(offsets.control("sort").value);
}

/** @param {Offset} row */
function cells(row) {
  const nameAt = row.file.lastIndexOf("/") + 1;
  const path = html("span", { class: "path" }, html("span", { class: "muted" }, row.file.slice(0, nameAt)), row.file.slice(nameAt));
  const isUnread = row.unread_bytes > 0 && row.status !== "SKIPPED";
  const detail = [row.condition, isUnread && `${size(row.unread_bytes)} unread`].filter(Boolean).join(" · ");
  return [
    cell("Device", "name", row.device, row.node !== row.device && html("small", {}, row.node)),
    cell("Type", "name", html("span", { class: "clipped", title: row.type }, row.type)),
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
      row.holder !== "gone" && button("Re-read", () => reread(row), { title: "Read this file again from its start" }),
      button("Clear node", () => clearNode(row), { title: `Clear every offset of the node ${row.node}` }),
    ),
  ];
}

/** @param {Answer} answer */
function summarise(answer) {
  const { sort = DEFAULT_SORT, reverse } = offsets.filters();
  const period = find("#offsets [name=window]", HTMLSelectElement);
  const isAll = period.value === "all";
  fill("#offsets-badge", `${count(answer.matched, "file")} · ${period.selectedOptions[0]?.text.toLowerCase()}`);
  find("#offsets-badge", HTMLElement).className = `pill summary ${isAll ? "warn" : "accent"}`;
  period.classList.toggle("warn", isAll);
  fill("#offsets-older", answer.outside_window > 0 && `The window leaves out ${count(answer.outside_window, "older COMPLETE file")}.`);

  offsets.offer("type", answer.types);
  offsets.offer("node", answer.nodes);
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
    const widen = button("Show all time", () => {
      offsets.control("window").value = "all";
      offsets.control("window").focus();
      offsets.apply();
    });
    return [html("h2", {}, "Nothing in this window"), html("p", {}, "What matches was completed earlier."), widen];
  }
  return [
    html("h2", {}, "No file matches"),
    html("p", {}, "If one is missing, ", html("code", {}, "fishweir probe FILE"), " says why."),
    offsets.resetButton(["file", "device", "node", "type", "status"]),
  ];
}
