// A filtered table that loads its rows as it is scrolled. Its filters are kept in the address.

import { get } from "./api.js";
import { fill, find, html, reconcile } from "./dom.js";

const PAGE_ROWS = 50;
/** The most rows that the API gives at once. Any that were loaded beyond them are not refreshed. */
const MAX_REFRESHED_ROWS = 10_000;

/**
 * @template Row
 * @template {{rows: Row[], matched: number, total: number}} Answer
 * @typedef {object} Description
 * @property {string} name The id of its section, and its path in the API.
 * @property {(row: Row) => string} key
 * @property {(row: Row) => HTMLTableCellElement[]} cells
 * @property {(answer: Answer) => void} summarise Updates what is around the table.
 * @property {(answer: Answer) => import("./dom.js").Child[]} explainEmpty
 * @property {Record<string, (row: Row) => void>} actions By the `data-action` of a button in a row.
 */

/**
 * @template Row
 * @template {{rows: Row[], matched: number, total: number}} Answer
 */
export class List {
  /** @type {Row[]} */
  #rows = [];
  /** Counts changes of the filters, so that the answer to an earlier one is dropped. */
  #generation = 0;
  /** Requests go one at a time, so that each knows the rows that the last one left. */
  #queue = Promise.resolve();
  #wantedRows = PAGE_ROWS;
  #description;
  #body;
  #more;
  #watcher;

  /** @param {Description<Row, Answer>} description */
  constructor(description) {
    this.#description = description;
    this.form = find(`#${description.name} form`, HTMLFormElement);
    this.#body = find(`#${description.name} tbody`, HTMLTableSectionElement);
    this.#more = find(`#${description.name} .more`, HTMLButtonElement);
    this.#watcher = new IntersectionObserver((entries) => {
      if (entries.at(-1)?.isIntersecting) this.#extend();
    });
    this.#more.onclick = () => this.#extend();
    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = () => this.apply();
    this.#body.onclick = ({ target }) => {
      const button = target instanceof Element ? target.closest("button") : null;
      const row = this.#rows.find((row) => description.key(row) === button?.closest("tr")?.dataset.key);
      if (row) description.actions[button?.dataset.action ?? ""]?.(row);
    };
  }

  /** @param {string} name */
  control(name) {
    return /** @type {HTMLInputElement | HTMLSelectElement} */ (this.form.elements.namedItem(name));
  }

  /** The controls that are not at their defaults. */
  filters() {
    const entries = [...new FormData(this.form)].map(([name, value]) => [name, String(value)]);
    return /** @type {Record<string, string>} */ (Object.fromEntries(entries.filter(([, value]) => value)));
  }

  /** Starts again from the first rows, after a control has changed. */
  apply() {
    const query = String(new URLSearchParams(this.filters()));
    history.replaceState(null, "", `#/${this.#description.name}${query && "?"}${query}`);
    this.#restart();
    window.dispatchEvent(new Event("stale"));
  }

  /** @param {URLSearchParams} filters From the address. */
  open(filters) {
    for (const name of new FormData(this.form).keys()) {
      const [control, value] = [this.control(name), filters.get(name) ?? ""];
      control.value = value;
      // A link can name a value that the menu does not offer, or not yet.
      if (control instanceof HTMLSelectElement && control.value !== value) {
        control.add(new Option(value, value, false, true));
      }
    }
    this.#restart();
  }

  /** A button that empties these controls. @param {string[]} names */
  resetButton(names) {
    const button = html("button", { type: "button" }, "Remove the filters");
    button.onclick = () => {
      for (const name of names) this.control(name).value = "";
      this.control(names[0] ?? "").focus();
      this.apply();
    };
    return button;
  }

  /** Reads the rows that are showing again. */
  refresh() {
    return this.#load(() => ({ skip: 0, limit: Math.min(this.#wantedRows, MAX_REFRESHED_ROWS) }));
  }

  #restart() {
    this.#generation += 1;
    this.#wantedRows = PAGE_ROWS;
    this.#watcher.disconnect();
  }

  #extend() {
    this.#watcher.disconnect();
    const range = () => {
      this.#wantedRows = this.#rows.length + PAGE_ROWS;
      return { skip: this.#rows.length, limit: PAGE_ROWS };
    };
    // The next refresh tries again, and says what is wrong.
    this.#load(range).catch(() => window.dispatchEvent(new Event("stale")));
  }

  /** @param {() => {skip: number, limit: number}} range */
  #load(range) {
    const generation = this.#generation;
    const loaded = this.#queue.then(async () => {
      if (generation !== this.#generation) return;
      const { skip, limit } = range();
      const parameters = { ...this.filters(), skip: String(skip), limit: String(limit) };
      /** @type {Answer} */
      const answer = await get(`api/${this.#description.name}`, parameters);
      if (generation !== this.#generation) return;
      const beyond = this.#rows.slice(skip + limit, this.#wantedRows);
      this.#show([...this.#rows.slice(0, skip), ...answer.rows, ...beyond], answer);
    });
    this.#queue = loaded.catch(() => undefined);
    return loaded;
  }

  /**
   * @param {Row[]} rows
   * @param {Answer} answer
   */
  #show(rows, answer) {
    const { name, key, cells, summarise, explainEmpty } = this.#description;
    // A row can move from one page to the next between two requests.
    this.#rows = [...new Map(rows.map((row) => [key(row), row])).values()];
    reconcile(this.#body, this.#rows.map((row) => html("tr", { "data-key": key(row) }, ...cells(row))));
    summarise(answer);
    find(`#${name} .empty`, HTMLElement).hidden = rows.length > 0;
    if (rows.length === 0) fill(`#${name} .empty`, ...explainEmpty(answer));
    this.#more.hidden = rows.length >= answer.matched;
    this.#watcher.observe(this.#more);
  }
}
