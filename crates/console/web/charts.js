// The EPS chart, the volume bars and the gauges.

import { html, svg } from "./dom.js";
import { compact, count, number } from "./format.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const HOUR = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const HOUR_MS = 3_600_000;
const SHORTEST_SPAN_S = 60;

/**
 * The smallest round number that is no less than `value`, and whose quarters are round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.2, 1.6, 2, 2.4, 3.2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * @param {[number, number][]} samples Seconds since the Unix epoch and events a second, oldest first.
 * @param {number | null} threshold
 * @param {number} width
 */
export function rateChart(samples, threshold, width) {
  const [height, left, top, bottom] = [200, 44, 10, 176];
  const peak = Math.max(0, ...samples.map(([, eps]) => eps));
  // A threshold far above the load would flatten the line, so it is then only named.
  const isInRange = threshold !== null && (threshold <= peak * 10 || peak === 0);
  const ceiling = roundUp(Math.max(4, peak * 1.05, isInRange ? threshold * 1.1 : 0));
  const end = samples.at(-1)?.[0] ?? Date.now() / 1000;
  const span = Math.max(SHORTEST_SPAN_S, end - (samples[0]?.[0] ?? end));
  const x = (/** @type {number} */ time) => width - 1 - ((end - time) / span) * (width - 1 - left);
  const y = (/** @type {number} */ eps) => bottom - (eps / ceiling) * (bottom - top);
  const across = (/** @type {number} */ eps, /** @type {string} */ name) =>
    svg("line", { class: name, x1: left, x2: width, y1: y(eps), y2: y(eps) });

  const label = `Events a second, with a peak of ${number(peak)}`;
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  for (const eps of [0, 1, 2, 3, 4].map((quarter) => (ceiling * quarter) / 4)) {
    chart.append(across(eps, "grid"), svg("text", { x: left - 8, y: y(eps) + 4, "text-anchor": "end" }, compact(eps)));
  }
  ["start", "middle", "end"].forEach((anchor, half) => {
    const time = end - span + (span * half) / 2;
    chart.append(svg("text", { x: x(time), y: height - 4, "text-anchor": anchor }, CLOCK.format(time * 1000)));
  });
  if (samples[0]) {
    const points = samples.map(([time, eps]) => `${x(time).toFixed(1)},${y(eps).toFixed(1)}`).join(" ");
    chart.append(
      svg("polygon", { class: "area", points: `${x(samples[0][0])},${bottom} ${points} ${x(end)},${bottom}` }),
      svg("polyline", { class: "line", points }),
    );
  }
  if (threshold !== null) {
    const text = isInRange ? `threshold ${number(threshold)}` : `↑ the threshold, ${compact(threshold)}, is far above`;
    chart.append(svg("text", { class: "warn", x: left + 6, y: y(Math.min(threshold, ceiling)) + 14 }, text));
    if (isInRange) chart.append(across(threshold, "threshold"));
  }
  return chart;
}

/**
 * When each hour of a feed's volume began. They are hours of UTC, and the last is the present one.
 * @param {number[]} volume
 * @param {number} hour
 */
function startOf(volume, hour) {
  return (Math.floor(Date.now() / HOUR_MS) - (volume.length - 1 - hour)) * HOUR_MS;
}

/**
 * @param {number[]} volume The events of each hour.
 * @param {number} ceiling The events that fill the height.
 */
function bars(volume, ceiling) {
  const rects = volume.map((events, hour) => {
    const height = events > 0 ? Math.max(3, (events / ceiling) * 100) : 2;
    const title = `${count(events, "event")}, ${HOUR.format(startOf(volume, hour))} to ${HOUR.format(startOf(volume, hour + 1))}`;
    return svg("rect", { class: events > 0 ? "" : "none", x: hour * 6, y: 100 - height, width: 5, height }, svg("title", {}, title));
  });
  const label = `${count(sum(volume), "event")} in 24 hours`;
  return svg("svg", { class: "bars", viewBox: `0 0 ${volume.length * 6} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...rects);
}

/** @param {number[]} volume */
function sum(volume) {
  return volume.reduce((total, events) => total + events, 0);
}

/** Small enough for a table's row. @param {number[]} volume */
export function volumeBars(volume) {
  const peak = Math.max(0, ...volume);
  return [bars(volume, peak), html("small", {}, `${compact(sum(volume))} in all · peak ${compact(peak)}/h`)];
}

/** With a scale and times. @param {number[]} volume */
export function volumeChart(volume) {
  const ceiling = roundUp(Math.max(4, ...volume));
  const labels = (/** @type {string} */ name, /** @type {string[]} */ texts) => html("div", { class: name }, ...texts.map((text) => html("span", {}, text)));
  const times = [0, 1, 2, 3, 4].map((quarter) => HOUR.format(startOf(volume, (volume.length * quarter) / 4)));
  return html(
    "figure",
    { class: "volume" },
    html("figcaption", { class: "muted" }, `${count(sum(volume), "event")} in all. Each bar is an hour, and the highest has ${number(Math.max(0, ...volume))}.`),
    labels("scale", [ceiling, ceiling / 2, 0].map((events) => compact(events))),
    bars(volume, ceiling),
    labels("times", times),
  );
}

/**
 * @param {object} gauge
 * @param {string} gauge.name
 * @param {number} gauge.used
 * @param {number | null} gauge.limit
 * @param {(amount: number) => string} gauge.spell
 * @param {string | null} gauge.trouble Why it is full, if it is.
 */
export function gauge({ name, used, limit, spell, trouble }) {
  const percent = limit ? Math.min(100, (used / limit) * 100) : 0;
  const text = limit ? `${spell(used)} of ${spell(limit)}` : `${spell(used)}, no limit`;
  const level = html("div", { class: trouble ? "bad" : percent >= 80 ? "warn" : "accent" });
  level.style.width = `${used > 0 ? Math.max(1, percent) : 0}%`;
  const meter = { role: "meter", "aria-label": name, "aria-valuenow": Math.round(percent), "aria-valuetext": text };
  return html(
    "div",
    { class: "gauge" },
    html("p", {}, html("span", { class: "name" }, name), html("span", { class: "muted" }, text)),
    html("div", { class: "track", ...meter }, level),
    trouble && html("small", { class: "bad" }, trouble),
  );
}
