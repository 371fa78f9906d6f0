// The frame: which page shows, keeping it fresh, signing in, and the theme.

import { addressOf, readAddress, replaceAddress } from "./address.js";
import { Unauthorized, get, hasToken, setToken } from "./api.js";
import { fill, find, messageOf } from "./dom.js";
import { BY_THE_PAGE } from "./drawer.js";
import { feeds } from "./feeds.js";
import { handlers } from "./handlers.js";
import { jobs } from "./jobs.js";
import { offsets } from "./offsets.js";
import { overview } from "./overview.js";

const REFRESH_MS = 3000;
const THEME = "fishweir-theme";

/** @type {Record<string, {open?(filters: URLSearchParams): void, refresh(): Promise<unknown>}>} */
const PAGES = { overview, offsets, feeds, handlers, jobs };

const signIn = find("#sign-in", HTMLFormElement);
let current = "overview";
let timer = 0;
/** Counts refreshes, so that only the latest reports and schedules another. */
let round = 0;

function route() {
  if (location.hash.startsWith("#token=")) {
    // The token must not stay in the address, which may be bookmarked or shared.
    setToken(location.hash);
    replaceAddress(addressOf("overview"));
  }
  const [{ page, parameters }, previous] = [readAddress(), current];
  current = Object.hasOwn(PAGES, page) ? page : "overview";
  if (current !== previous) scrollTo(0, 0);
  closeDialogs();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${current}` ? "page" : null;
  }
  document.title = `${find(`#${current} h1`, HTMLElement).textContent} · fishweir`;
  reveal(current);
  PAGES[current]?.open?.(parameters);
  void refresh();
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close(BY_THE_PAGE);
}

/** @param {string} id A page, or the form to sign in. */
function reveal(id) {
  for (const name of [...Object.keys(PAGES), signIn.id]) find(`#${name}`, HTMLElement).hidden = name !== id;
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showPipeline(text, tone) {
  fill("#pipeline", text);
  find("#pipeline", HTMLElement).className = `signal ${tone}`;
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden || !signIn.hidden) return;
  const mine = ++round;
  const [page, health] = await Promise.allSettled([PAGES[current]?.refresh(), get("healthz")]);
  if (mine !== round) return;
  if (health.status === "rejected") showPipeline("Unknown", "bad");
  else if (health.value.running) showPipeline("Running", "good");
  else showPipeline("Not running", "warn");

  const error = page.status === "rejected" ? page.reason : null;
  const needsToken = error instanceof Unauthorized;
  fill("#problem", error && messageOf(error));
  find("#problem", HTMLElement).hidden = !error || needsToken;
  if (needsToken) {
    closeDialogs();
    reveal(signIn.id);
    fill("#sign-in-problem", hasToken() && error.message);
    find("#token", HTMLInputElement).focus();
  } else {
    timer = window.setTimeout(refresh, REFRESH_MS);
  }
}

signIn.onsubmit = (event) => {
  event.preventDefault();
  setToken(find("#token", HTMLInputElement).value);
  signIn.reset();
  route();
};

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
find("#theme", HTMLButtonElement).onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  // Going back to the system's own follows the system again.
  document.documentElement.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem(THEME, document.documentElement.dataset.theme);
};

document.addEventListener("keydown", (event) => {
  const search = document.querySelector(`#${current} [aria-keyshortcuts="/"]`);
  if (event.key === "/" && search instanceof HTMLInputElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.select();
  }
});
document.addEventListener("visibilitychange", refresh);
window.addEventListener("stale", refresh);
window.addEventListener("hashchange", route);
route();
