// The dialog that asks before a change, and the message that follows it.

import { Unauthorized, hasToken, setToken } from "./api.js";
import { fill, find, html, messageOf } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const TOAST_MS = 6000;

const dialog = find("#question", HTMLDialogElement);
const form = find("#question form", HTMLFormElement);
const yes = find("#question-yes", HTMLButtonElement);
const no = find("#question-no", HTMLButtonElement);
const token = find("#question-token input", HTMLInputElement);

/** Counts questions, so that a reply which comes late leaves a later question alone. */
let latest = 0;
let toastTimer = 0;

no.onclick = () => dialog.close();
dialog.oncancel = (event) => {
  if (no.disabled) event.preventDefault();
};

/** @param {string} text */
function toast(text) {
  fill("#toast", text);
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => fill("#toast"), TOAST_MS);
}

/** A request that has been sent cannot be taken back, so nothing may offer to. @param {boolean} isSent */
function setSent(isSent) {
  yes.disabled = no.disabled = isSent;
  dialog.setAttribute("closedby", isSent ? "none" : "closerequest");
}

/** @param {boolean} isNeeded */
function showTokenField(isNeeded) {
  find("#question-token", HTMLElement).hidden = token.disabled = !isNeeded;
}

/**
 * Asks before doing something. The dialog stays open, with the reason, if that fails.
 * @param {object} question
 * @param {string} question.title
 * @param {Child[] | Promise<Child[]>} question.body Nothing can be confirmed until it has come.
 * @param {string} question.verb What the button that goes ahead says.
 * @param {boolean} [question.isDangerous]
 * @param {(answers: FormData) => Promise<string>} question.act Returns what to tell the operator.
 */
export function ask({ title, body, verb, isDangerous = false, act }) {
  const mine = ++latest;
  const isShown = () => mine === latest && dialog.open;
  fill("#question-title", title);
  fill("#question-problem");
  fill("#question-yes", verb);
  form.reset();
  yes.className = isDangerous ? "danger" : "primary";
  setSent(false);
  showTokenField(!hasToken());
  fill("#question-body");
  if (Array.isArray(body)) {
    fill("#question-body", ...body);
  } else {
    yes.disabled = true;
    fill("#question-body", html("p", { class: "muted" }, "Working out what would happen…"));
    body.then(
      (children) => {
        if (!isShown()) return;
        fill("#question-body", ...children);
        yes.disabled = false;
      },
      (error) => isShown() && fill("#question-body", html("p", { class: "bad name" }, messageOf(error))),
    );
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!token.disabled) setToken(token.value);
    const answers = new FormData(form);
    fill("#question-problem");
    setSent(true);
    try {
      toast(await act(answers));
      if (isShown()) dialog.close();
      window.dispatchEvent(new Event("stale"));
    } catch (error) {
      if (!isShown()) return toast(`${verb} failed. ${messageOf(error)}`);
      setSent(false);
      fill("#question-problem", messageOf(error));
      showTokenField(error instanceof Unauthorized);
      (token.disabled ? no : token).focus();
    }
  };
  dialog.showModal();
  // Otherwise the focus goes to the first control.
  if (isDangerous) no.focus();
}
