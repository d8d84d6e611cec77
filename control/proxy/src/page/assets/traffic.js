// The figures that sites and routes both have.

import { span } from "./dom.js";
import { amount, duration, percent } from "./format.js";
import { figure, state } from "./table.js";

// In seconds, or null without answers.
export const latency = ({ seconds, answers }) => (answers > 0 ? seconds / answers : null);

export function milliseconds(seconds) {
  if (seconds === null) return "\u2013";
  if (seconds >= 60) return duration(seconds);
  return seconds < 0.9995 ? `${amount(1000 * seconds)} ms` : `${amount(seconds)} s`;
}

// The proxy doesn't probe its endpoints, so only requests show that they work.
export const normal = ({ requests }) => (requests > 0 ? state("good", "ok") : state("quiet", "no faults"));
export const failing = ({ errors, requests }) => state("bad", `${percent(errors / requests)} get 5xx`);

export const FIGURES = [
  { title: "Requests/s", kind: "number", sort: "requests", cell: ({ figures }) => figure(figures.requests) },
  { title: "5xx/s", kind: "number", sort: "errors", cell: ({ figures }) => figure(figures.errors, "bad") },
  { title: "Latency", kind: "number", sort: "latency", cell: ({ figures }) => span(figures.answers ? "" : "quiet", milliseconds(latency(figures))) },
  { title: "Bits/s", kind: "number", sort: "bits", cell: ({ figures }) => figure(figures.bits) },
];
