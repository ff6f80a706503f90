// Says whether the page is live, and how old its figures are when it is not.

import { setText } from "./dom.js";
import { duration } from "./format.js";
import { poll, reopenSockets } from "./server.js";

const SILENT_SECONDS = 6;

/** Says what a server that has just started is waiting for, until it is ready. */
export function followStart(banner) {
  const waiting = new AbortController();
  poll("readyz", {
    signal: waiting.signal,
    received() {
      banner.hidden = true;
      waiting.abort();
    },
    failed(error) {
      banner.hidden = error.status !== 503;
      setText(banner, `Starting: ${error.message}. A new network appears as soon as its kind is ready.`);
    },
  });
}

export function connectionIndicator(state, banner) {
  let heardAt = null;
  let waitingSince = performance.now();
  let lost = false;
  let locked = false;

  function show() {
    const stale = lost || performance.now() - waitingSince > 1000 * SILENT_SECONDS;
    const [text, tone] = stale ? ["Offline", "bad"] : locked ? ["Locked", "quiet"] : ["Live", "good"];
    if (stale || heardAt !== null) setText(state, text);
    state.dataset.tone = tone;
    banner.hidden = !stale;
    document.body.classList.toggle("stale", stale);
    const age = heardAt === null ? "" : ` These figures are ${duration((performance.now() - heardAt) / 1000)} old.`;
    setText(banner, `The server is not answering.${age} Trying again…`);
  }

  setInterval(() => document.hidden || show(), 1000);
  document.addEventListener("visibilitychange", () => (waitingSince = performance.now()));

  return {
    answered({ needsToken = false } = {}) {
      if (lost) reopenSockets();
      heardAt = waitingSince = performance.now();
      [lost, locked] = [false, needsToken];
      show();
    },
    failed() {
      lost = true;
      show();
    },
  };
}
