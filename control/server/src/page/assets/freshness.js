// Says how old the last good answer is, in the header and in the tab's title. It goes by the clock
// alone, so no request has to fail first.

import { byId } from "./dom.js";
import { counted, duration, utc } from "./format.js";

// Two polls have been missed.
const STALE_SECONDS = 5;
const openedAt = Date.now();
let last = null;
let failure = null;

export function noteAnswer(name, problems) {
  [last, failure] = [{ name, problems, at: Date.now() }, null];
  showFreshness();
}

export function noteFailure(what) {
  failure = what;
  showFreshness();
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function showFreshness() {
  const seconds = Math.max(0, Date.now() - (last?.at ?? openedAt)) / 1000;
  const isStale = failure !== null || seconds >= STALE_SECONDS;
  const age = last ? `${duration(seconds)} old` : "No answer";
  document.body.classList.toggle("stale", isStale);
  byId("trouble").hidden = !isStale;
  setText(byId("live"), last && !isStale ? "Live" : "");
  setText(byId("cause"), isStale ? `${last?.name ?? "Tenbin"} ${failure ?? "does not answer"}.` : "");
  setText(byId("age"), isStale && last ? `This page is ${age}, from ${utc(last.at / 1000)}.` : "");
  const problems = last?.problems > 0 && !isStale ? counted(last.problems, "problem") : "";
  setText(byId("count"), problems);
  const title = [isStale ? `\u26a0 ${age}` : problems, last?.name, "Tenbin"].filter(Boolean).join(" \u00b7 ");
  if (document.title !== title) document.title = title;
}
