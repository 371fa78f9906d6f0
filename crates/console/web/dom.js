// Building and updating elements. Strings only ever become text nodes.

/** @typedef {Node | string | null | false} Child */

/** Characters that would hide or reorder the text around them. */
const CONTROLS = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? child.replace(CONTROLS, spell) : child);
  }
  return element;
}

/** @param {string} control */
function spell(control) {
  return `\\u{${control.charCodeAt(0).toString(16)}}`;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {string} selector
 * @param {new () => E} type
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Gives an element these children. If it has them already, a selection or the focus in it stays.
 * @param {string} selector
 * @param {Child[]} children
 */
export function fill(selector, ...children) {
  const element = find(selector, HTMLElement);
  const wanted = build(/** @type {Element} */ (element.cloneNode()), {}, children);
  if (!element.isEqualNode(wanted)) element.replaceChildren(...wanted.childNodes);
}

/**
 * A table cell. A narrow screen has no headers, and shows `label` instead.
 * @param {string} label
 * @param {string} classes
 * @param {Child[]} children
 */
export function cell(label, classes, ...children) {
  return html("td", label ? { "data-label": label, class: classes } : { class: classes }, ...children);
}

/**
 * Makes the rows of `body` equal to `rows`, which have a `data-key`. Cells that have not changed are left
 * alone, so a refresh takes neither the focus nor a selection away.
 * @param {HTMLTableSectionElement} body
 * @param {HTMLTableRowElement[]} rows
 */
export function reconcile(body, rows) {
  const focused = document.activeElement;
  const keys = new Set(rows.map((row) => row.dataset.key));
  const present = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  for (const [key, row] of present) if (!keys.has(key)) row.remove();
  let next = body.firstElementChild;
  for (const wanted of rows) {
    const row = present.get(wanted.dataset.key) ?? wanted;
    [...wanted.cells].forEach((fresh, index) => {
      const old = row.cells[index];
      if (!old || old.isEqualNode(fresh)) return;
      const hadFocus = old.contains(focused);
      old.replaceWith(fresh);
      if (hadFocus) fresh.querySelector("button")?.focus({ preventScroll: true });
    });
    if (row === next) next = row.nextElementSibling;
    else body.insertBefore(row, next);
  }
  if (focused instanceof HTMLElement && body.contains(focused)) focused.focus({ preventScroll: true });
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

let toastTimer = 0;

/**
 * Asks before doing something. The dialog stays open, with the reason, if that fails.
 * @param {object} question
 * @param {string} question.title
 * @param {Child[]} question.body
 * @param {string} question.verb What the button that goes ahead says.
 * @param {boolean} [question.isDangerous]
 * @param {(answers: FormData) => Promise<string>} question.act Returns what to tell the operator.
 */
export function ask({ title, body, verb, isDangerous = false, act }) {
  const dialog = find("#question", HTMLDialogElement);
  const form = find("#question form", HTMLFormElement);
  const yes = find("#question-yes", HTMLButtonElement);
  fill("#question-title", title);
  fill("#question-body", ...body);
  fill("#question-problem");
  fill("#question-yes", verb);
  form.reset();
  yes.className = isDangerous ? "danger" : "primary";
  find("#question-no", HTMLButtonElement).onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    yes.disabled = true;
    try {
      fill("#toast", await act(new FormData(form)));
      clearTimeout(toastTimer);
      toastTimer = window.setTimeout(() => fill("#toast"), 6000);
      dialog.close();
      window.dispatchEvent(new Event("stale"));
    } catch (error) {
      fill("#question-problem", messageOf(error));
    }
    yes.disabled = false;
  };
  // The focus goes to the first control, which for a dangerous step is Cancel.
  dialog.showModal();
}
