// How a node's status looks. One that is not known here is taken for a problem.

import { setText } from "./dom.js";

const WAITING = new Set(["unlabelled", "warming", "restarted", "changed"]);

export function toneOf(status) {
  if (status === "ok") return "good";
  return WAITING.has(status) ? "quiet" : "bad";
}

export function showStatus(element, status) {
  element.dataset.tone = toneOf(status);
  setText(element, status);
}

/** Of a listing's counts by status: how many nodes have this tone, and words such as "2 silent, 1 faulty". */
export function tally(statuses, tone) {
  const counts = Object.entries(statuses ?? {}).filter(([status, nodes]) => nodes && toneOf(status) === tone);
  return {
    nodes: counts.reduce((sum, [, nodes]) => sum + nodes, 0),
    words: counts.map(([status, nodes]) => `${nodes.toLocaleString("en")} ${status}`).join(", "),
  };
}
