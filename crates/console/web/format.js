// Numbers and times as people read them.

import { html } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

export const number = WHOLE.format;
export const compact = COMPACT.format;

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  const power = Math.floor(Math.log10(Math.max(bytes, 1)) / 3);
  return `${THREE_DIGITS.format(bytes / 1000 ** power)} ${units[power]}`;
}

/**
 * The largest unit, and the next unless it is zero: `3h 20m`.
 * @param {number} seconds
 */
export function duration(seconds) {
  const parts = [
    `${Math.floor(seconds / 86400)}d`,
    `${Math.floor(seconds / 3600) % 24}h`,
    `${Math.floor(seconds / 60) % 60}m`,
    `${Math.floor(seconds) % 60}s`,
  ];
  const first = parts.findIndex((part) => parseInt(part) > 0);
  return first < 0 ? "0s" : parts.slice(first, first + 2).filter((part) => parseInt(part) > 0).join(" ");
}

/**
 * How long ago, with the moment itself as its title.
 * @param {string | null} time RFC 3339.
 */
export function ago(time) {
  if (!time) return html("span", { class: "muted" }, "never");
  const moment = new Date(time);
  const seconds = (Date.now() - moment.getTime()) / 1000;
  const whole = Math.abs(seconds);
  const span = duration(whole < 60 ? whole : whole - (whole % 60));
  const text = whole < 5 ? "just now" : seconds < 0 ? `in ${span}` : `${span} ago`;
  return html("time", { datetime: time, title: MOMENT.format(moment) }, text);
}

/** The API's phrases start with a small letter, and have no full stop. @param {string} phrase */
export function sentence(phrase) {
  return `${phrase.charAt(0).toUpperCase()}${phrase.slice(1)}.`;
}

export function dash() {
  return html("span", { class: "muted" }, "–");
}
