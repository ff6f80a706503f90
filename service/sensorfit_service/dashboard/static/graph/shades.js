// The colour of each node, as a class of the style sheet.

import { toneOf } from "../status.js";

const STEPS = 7;
const LEAST_DECADES = 0.6; // so that a fleet of equals is not painted from best to worst

export const byStatus = (entries) => ({ classes: entries.map(({ status }) => toneOf(status)) });

/** A logarithmic ramp over the healthy nodes. A node with a problem keeps its status's colour. */
export function byError(entries) {
  const errors = entries.map((entry) =>
    entry.error > 0 && toneOf(entry.status) !== "bad" ? Math.log10(entry.error) : NaN,
  );
  const sorted = Float64Array.from(errors.filter(Number.isFinite)).sort();
  if (!sorted.length) return byStatus(entries);
  const trimmed = Math.floor(sorted.length / 100);
  const [least, most] = [sorted[trimmed], sorted.at(-1 - trimmed)];
  const span = Math.max(most - least, LEAST_DECADES);
  const low = (least + most - span) / 2;
  const classes = errors.map((error, k) => {
    if (Number.isNaN(error)) return toneOf(entries[k].status) === "bad" ? "bad" : "quiet";
    return `ramp-${Math.max(0, Math.min(STEPS - 1, Math.floor((STEPS * (error - low)) / span)))}`;
  });
  return { classes, low: 10 ** low, high: 10 ** (low + span) };
}
