// The figures at the top.

import { element } from "./dom.js";
import { amount, exact, percent } from "./format.js";

const HISTORY_MS = 120000;
// From here on a limit is worth a notice.
export const NEARLY_FULL = 0.8;
// By title: the time and the value of each reading since the page was opened.
const histories = new Map();

const tile = (title, value, below) =>
  element("div", { "data-key": title }, element("dt", "", title), element("dd", "", value), element("dd", "below", below));

// With a line of its last two minutes, from 0 up.
export function trendTile(title, value, format = amount) {
  const now = Date.now();
  const history = (histories.get(title) ?? []).filter(([at]) => now - at < HISTORY_MS);
  if (value !== null) history.push([now, value]);
  histories.set(title, history);
  const top = Math.max(...history.map(([, value]) => value)) || 1;
  const points = history.map(([at, value]) => `${(1 - (now - at) / HISTORY_MS).toFixed(3)},${(1 - value / top).toFixed(3)}`);
  const line = element("polyline", { points: points.join(" ") });
  return tile(title, format(value), element("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" }, line));
}

export function limitTile(title, { used, most, of = "" }) {
  const format = most < 1e7 ? exact : amount;
  const share = most > 0 ? used / most : 0;
  return tile(title, element("span", share >= NEARLY_FULL ? "wary" : "", percent(share)), `${format(used)} of ${format(most)} ${of}`);
}
