// How a node's status looks. One that is not known here is taken for a problem.

const WAITING = new Set(["unlabelled", "idle", "waiting", "warming_up", "frozen"]);

export const TONES = ["bad", "quiet", "good"];

export function toneOf(status) {
  if (status === "ok") return "good";
  return WAITING.has(status) ? "quiet" : "bad";
}

export const statusText = (status) => status.replaceAll("_", " ");
