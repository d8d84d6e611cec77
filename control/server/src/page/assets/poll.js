// Asks the daemon for the view, one request at a time.

import { view } from "./view.js";

const PERIOD_MS = 2000;
const PATIENCE_MS = 20000;

// Returns a function that asks anew, after a delay that lets further keys come.
export function poll({ onAnswer, onFailure, onTick }) {
  let request = null;
  let dueAt = 0;

  async function ask() {
    const [own, asked] = [(request = new AbortController()), view()];
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
    let failure = "does not answer";
    try {
      const answer = await fetch(`status.json?${new URLSearchParams([["subpage", 1], ...asked])}`, { signal });
      if (!answer.ok) throw new Error((failure = `answers with HTTP ${answer.status}`));
      const snapshot = await answer.json();
      if (request !== own) return;
      failure = "gives an answer that this page can't draw, so reload it";
      onAnswer(snapshot, asked);
    } catch (error) {
      if (request !== own) return;
      console.error(error);
      onFailure(failure);
    }
    [request, dueAt] = [null, performance.now() + PERIOD_MS];
  }

  function tick() {
    if (!request && performance.now() >= dueAt) ask();
    onTick();
  }

  new Worker("ticker.js").onmessage = tick;
  // For a daemon that has stopped before it could send the worker.
  setInterval(tick, 1000);
  tick();
  return (delay) => {
    request?.abort();
    [request, dueAt] = [null, performance.now() + delay];
    setTimeout(tick, delay + 1);
  };
}
