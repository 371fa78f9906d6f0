// The part of the address after the `#`: a page, its filters, and what is open on it.

export function readAddress() {
  const [path = "", ...query] = location.hash.replace(/^#\/*/, "").split("?");
  return { page: path, parameters: new URLSearchParams(query.join("?")) };
}

/**
 * The address of a page. A parameter with no value is left out.
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export function addressOf(page, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#/${page}${query && "?"}${query}`;
}

/**
 * Changes the address, without a step in the history and without opening the page again.
 * @param {string} address
 */
export function replaceAddress(address) {
  history.replaceState(null, "", address);
}
