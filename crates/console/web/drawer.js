// The panel that shows one feed or job. What it shows is in the address, so it can be linked to.

import { addressOf, readAddress, replaceAddress } from "./address.js";
import { fill, find, html, messageOf } from "./dom.js";

/** What a drawer is closed with when the address has changed, or is to stay for after signing in. */
export const BY_THE_PAGE = "page";

/**
 * @typedef {object} Description
 * @property {string} id Its dialog's. The parameter of this name opens it.
 * @property {string[]} parameters Those of the address that say what it shows.
 * @property {(address: URLSearchParams) => import("./dom.js").Child[]} title
 * @property {(address: URLSearchParams) => Promise<import("./dom.js").Child[]>} load
 */

export class Drawer {
  #description;
  #dialog;
  /** The address that opened it. */
  #shown = new URLSearchParams();

  /** @param {Description} description */
  constructor(description) {
    this.#description = description;
    this.#dialog = find(`#${description.id}`, HTMLDialogElement);
    find(`#${description.id}-close`, HTMLButtonElement).onclick = () => this.#dialog.close();
    this.#dialog.onclose = () => {
      // The event comes late, and another address may have opened it again by then.
      if (this.#dialog.open || this.#dialog.returnValue === BY_THE_PAGE) return;
      const { page, parameters } = readAddress();
      for (const name of description.parameters) parameters.delete(name);
      replaceAddress(addressOf(page, Object.fromEntries(parameters)));
    };
  }

  /** Opens it if the address names something. @param {URLSearchParams} address */
  open(address) {
    const { id, title } = this.#description;
    if (!address.has(id)) return;
    this.#shown = address;
    fill(`#${id}-title`, ...title(address));
    fill(`#${id}-detail`);
    this.#dialog.returnValue = "";
    this.#dialog.showModal();
  }

  async refresh() {
    if (!this.#dialog.open) return;
    const [{ id, load }, address] = [this.#description, this.#shown];
    const content = await load(address).catch((error) => [html("p", { class: "bad name" }, messageOf(error))]);
    if (address === this.#shown) fill(`#${id}-detail`, ...content);
  }
}
