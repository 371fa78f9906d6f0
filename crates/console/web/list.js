// A filtered table that loads its rows as it is scrolled. Its filters are kept in the address.

import { addressOf, replaceAddress } from "./address.js";
import { Refused, get } from "./api.js";
import { button, fill, find, html } from "./dom.js";

const PAGE_ROWS = 50;
/** The most rows that the API gives at once. Any that were loaded beyond them are not refreshed. */
const MAX_REFRESHED_ROWS = 10_000;
/** The keys of this many rows fit in one request. */
const KEYS_AT_ONCE = 1000;

/**
 * @template Row
 * @template {{rows: Row[], matched: number, total: number}} Answer
 * @typedef {object} Description
 * @property {string} name The id of its section, and its path in the API.
 * @property {(row: Row) => string} key
 * @property {(row: Row) => HTMLTableCellElement[]} cells
 * @property {(answer: Answer) => void} summarise Updates what is around the table.
 * @property {(answer: Answer) => import("./dom.js").Child[]} explainEmpty
 * @property {() => boolean} [holdsOrder] Whether it is sorted by a figure that changes all the time. Its rows
 *   then keep their places until it is sorted again, and the API must take their keys as `id`.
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
  /** The generation of the rows that are showing. */
  #shownGeneration = 0;
  /** Requests go one at a time, so that each knows the rows that the last one left. */
  #queue = Promise.resolve();
  #wantedRows = PAGE_ROWS;
  #description;
  #more;
  #watcher;

  /** @param {Description<Row, Answer>} description */
  constructor(description) {
    this.#description = description;
    this.form = find(`#${description.name} form`, HTMLFormElement);
    this.#more = find(`#${description.name} .more`, HTMLButtonElement);
    this.#watcher = new IntersectionObserver((entries) => {
      if (entries.at(-1)?.isIntersecting) this.#extend();
    });
    this.#more.onclick = () => this.#extend();
    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = () => this.apply();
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

  /** The address of this view, with `parameters` added. @param {Record<string, string>} parameters */
  address(parameters = {}) {
    return addressOf(this.#description.name, { ...this.filters(), ...parameters });
  }

  /** Starts again from the first rows, after a control has changed. */
  apply() {
    replaceAddress(this.address());
    this.#restart();
    scrollTo(0, 0);
    window.dispatchEvent(new Event("stale"));
  }

  /** @param {URLSearchParams} filters From the address. */
  open(filters) {
    const before = this.address();
    for (const option of this.form.querySelectorAll("option.unlisted")) option.remove();
    for (const name of new FormData(this.form).keys()) {
      const [control, value] = [this.control(name), filters.get(name) ?? ""];
      control.value = value;
      // A link can name a value that the menu does not offer, or not yet.
      if (control instanceof HTMLSelectElement && control.value !== value) {
        control.add(html("option", { class: "unlisted", value, selected: "" }, value));
      }
    }
    if (this.address() === before) return;
    this.#restart();
    this.#empty();
    scrollTo(0, 0);
  }

  /**
   * Has a menu offer these values after its first, and still the one that is chosen.
   * @param {string} name
   * @param {string[]} values
   */
  offer(name, values) {
    const menu = /** @type {HTMLSelectElement} */ (this.control(name));
    const chosen = menu.value;
    const wanted = [...new Set([...values, chosen])].filter(Boolean);
    // Changing its options would close the menu.
    if (String(wanted) === String([...menu.options].slice(1).map((option) => option.value))) return;
    menu.length = 1;
    menu.append(...wanted.map((value) => new Option(value, value, false, value === chosen)));
  }

  /** A button that empties these controls, or all of them. @param {string[]} names */
  resetButton(names = [...new FormData(this.form).keys()]) {
    return button("Remove the filters", () => {
      for (const name of names) this.control(name).value = "";
      this.control(names[0] ?? "").focus();
      this.apply();
    });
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

  /** Takes away the rows of other filters, and what sums them up. @param {import("./dom.js").Child[]} explanation */
  #empty(...explanation) {
    const { name } = this.#description;
    this.#rows = [];
    fill(`#${name} tbody`);
    for (const summary of document.querySelectorAll(`#${name} .summary`)) summary.replaceChildren();
    fill(`#${name} .empty`, ...explanation);
    this.#more.hidden = true;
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
      const isFirst = generation !== this.#shownGeneration;
      try {
        const { rows, isInOrder, answer } = await this.#fetch(range(), isFirst);
        if (generation !== this.#generation) return;
        this.#shownGeneration = generation;
        this.#show(rows, isInOrder, answer);
      } catch (error) {
        if (generation !== this.#generation) return;
        if (error instanceof Refused) this.#empty(html("h2", {}, "These filters are not valid"), this.resetButton());
        else if (isFirst) this.#empty();
        throw error;
      }
    });
    this.#queue = loaded.catch(() => undefined);
    return loaded;
  }

  /**
   * @param {{skip: number, limit: number}} range
   * @param {boolean} isFirst Whether the rows that are showing are those of other filters.
   */
  async #fetch({ skip, limit }, isFirst) {
    const { name, key, holdsOrder } = this.#description;
    const [filters, shown] = [this.filters(), isFirst ? [] : this.#rows];
    /** @type {Answer} */
    const answer = await get(`api/${name}`, { ...filters, skip: String(skip), limit: String(limit) });
    // A row can move from one page to the next between two requests, so each key is taken once.
    const rows = [...shown.slice(0, skip), ...answer.rows, ...shown.slice(skip + limit, this.#wantedRows)];
    const fresh = new Map(rows.map((row) => [key(row), row]));
    if (!holdsOrder?.()) return { rows: [...fresh.values()], isInOrder: true, answer };

    const sorted = [...fresh.keys()];
    const overtaken = shown.map(key).filter((id) => !fresh.has(id));
    for (let at = 0; at < overtaken.length; at += KEYS_AT_ONCE) {
      /** @type {Answer} */
      const more = await get(`api/${name}`, { ...filters, id: String(overtaken.slice(at, at + KEYS_AT_ONCE)), limit: String(KEYS_AT_ONCE) });
      for (const row of more.rows) fresh.set(key(row), row);
    }
    const held = [...new Set([...shown.map(key), ...sorted])].flatMap((id) => fresh.get(id) ?? []).slice(0, this.#wantedRows);
    return { rows: held, isInOrder: held.every((row, at) => key(row) === sorted[at]), answer };
  }

  /**
   * @param {Row[]} rows
   * @param {boolean} isInOrder
   * @param {Answer} answer
   */
  #show(rows, isInOrder, answer) {
    const { name, key, cells, summarise, explainEmpty, holdsOrder } = this.#description;
    this.#rows = rows;
    fill(`#${name} tbody`, ...rows.map((row) => html("tr", { "data-key": key(row) }, ...cells(row))));
    summarise(answer);
    if (holdsOrder) fill(`#${name}-order`, !isInOrder && button("The order has changed: sort again", () => this.apply(), { class: "link" }));
    fill(`#${name} .empty`, ...(rows.length === 0 ? explainEmpty(answer) : []));
    this.#more.hidden = rows.length >= answer.matched;
    this.#watcher.observe(this.#more);
  }
}
