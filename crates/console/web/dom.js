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
 * Gives an element these children, changing only what differs, so that a refresh takes neither the focus nor
 * a selection away. Text that is selected waits until it no longer is. A child with a `data-key` stays the
 * same element wherever it moves.
 * @param {string} selector
 * @param {Child[]} children
 */
export function fill(selector, ...children) {
  const [element, focused] = [find(selector, HTMLElement), document.activeElement];
  patchChildren(element, html("div", {}, ...children));
  // Moving an element takes its focus away.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * Each child of `parent`, by its key, or else by its place among those of its kind.
 * @param {Node} parent
 */
function childrenByKey(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  const keyed = [...parent.childNodes].map((child) => {
    const kind = `${child.nodeName} ${child instanceof Element ? child.getAttribute("data-key") : ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return /** @type {const} */ ([`${seen.get(kind)} ${kind}`, child]);
  });
  return new Map(keyed);
}

/**
 * @param {Node} parent
 * @param {Node} model It gives up the children that `parent` lacks.
 */
function patchChildren(parent, model) {
  const [present, wanted] = [childrenByKey(parent), childrenByKey(model)];
  for (const [key, child] of present) if (!wanted.has(key)) child.remove();
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const child = present.get(key) ?? fresh;
    if (child !== fresh) patch(child, fresh);
    if (child === next) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {Node} node
 * @param {Node} model
 */
function patch(node, model) {
  if (!(node instanceof Element && model instanceof Element)) {
    if (node.nodeValue !== model.nodeValue && !isSelected(node)) node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) === value) continue;
    // The security policy refuses a style that is set as an attribute.
    if (name === "style" && node instanceof HTMLElement) node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  if (node instanceof HTMLButtonElement && model instanceof HTMLButtonElement) node.onclick = model.onclick;
  patchChildren(node, model);
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/**
 * @param {string} text
 * @param {() => void} act
 * @param {Record<string, string>} attributes
 */
export function button(text, act, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, text);
  element.onclick = act;
  return element;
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
 * A small table. Each header is aligned as the cells below it are.
 * @param {string[]} headers
 * @param {HTMLTableCellElement[][]} rows
 */
export function table(headers, rows) {
  const head = headers.map((text, column) => html("th", rows[0]?.[column]?.matches(".number") ? { class: "number" } : {}, text));
  return html("table", {}, html("thead", {}, html("tr", {}, ...head)), html("tbody", {}, ...rows.map((cells) => html("tr", {}, ...cells))));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
