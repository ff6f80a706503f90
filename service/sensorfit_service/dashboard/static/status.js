// How a node's status looks. One that is not known here is taken for a problem.

const WAITING = new Set(["unlabelled", "warming", "restarted"]);

export function toneOf(status) {
  if (status === "ok") return "good";
  return WAITING.has(status) ? "quiet" : "bad";
}
