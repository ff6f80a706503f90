// The server's clock. Ages are told by it, since the viewer's may be wrong.

import { duration } from "./format.js";

let ahead = 0;

export const setClock = (milliseconds) => (ahead = milliseconds - Date.now());
export const now = () => Date.now() + ahead;
export const secondsSince = (milliseconds) => Math.max(0, now() - milliseconds) / 1000;

export function ago(milliseconds) {
  if (!milliseconds) return "never";
  return secondsSince(milliseconds) < 3 ? "just now" : `${duration(secondsSince(milliseconds))} ago`;
}
