// Says whether the page is live, and how old its figures are when it is not.

import { setText } from "./dom.js";
import { duration } from "./format.js";
import { poll, socketsFail } from "./server.js";

const SILENT_MS = 6000;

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

export function connectionIndicator(state, staleBanner, socketsBanner) {
  let heardAt = null;
  let waitingSince = Date.now();
  let lost = false;
  let locked = false;

  function show() {
    const offline = lost || Date.now() - waitingSince > SILENT_MS;
    const old = Date.now() - heardAt > SILENT_MS; // as when the tab comes back into sight
    const [, text, tone] = [
      [offline, "Offline", "bad"],
      [old, "Connecting", "quiet"],
      [locked, "Locked", "quiet"],
      [socketsFail(), "Polling", "quiet"],
      [true, "Live", "good"],
    ].find(([holds]) => holds);
    setText(state, text);
    state.dataset.tone = tone;
    document.body.classList.toggle("stale", offline || old);
    socketsBanner.hidden = text !== "Polling";
    staleBanner.hidden = !offline;
    const age = heardAt === null ? "" : ` These figures are ${duration((Date.now() - heardAt) / 1000)} old.`;
    setText(staleBanner, `The server is not answering.${age} Trying again…`);
  }

  setInterval(() => document.hidden || show(), 1000);
  document.addEventListener("visibilitychange", () => {
    waitingSince = Date.now();
    show();
  });

  return {
    answered({ needsToken = false } = {}) {
      heardAt = waitingSince = Date.now();
      [lost, locked] = [false, needsToken];
      show();
    },
    failed() {
      lost = true;
      show();
    },
  };
}
