// Amplitudes that hold still while the signals move.

import { median } from "./recording.js";

const MOST_LOOKED_AT = 400;
/** A scale stays until the signal is this many times larger, or far smaller. */
const SLACK = 2;

/** A signal with its `centre`, and how far from that three quarters of it lie (`body`), and nearly all (`reach`). */
export function sized(values) {
  const [stride, some] = [Math.ceil(values.length / MOST_LOOKED_AT), []];
  for (let i = 0; i < values.length; i += stride) if (Number.isFinite(values[i])) some.push(values[i]);
  const centre = median(Float32Array.from(some));
  const distances = Float32Array.from(some, (value) => Math.abs(value - centre)).sort();
  const [body, reach] = [0.75, 0.99].map((share) => distances[Math.floor(share * distances.length)]);
  return { values, centre, body, reach };
}

/** The scale for a signal that had the scale `held`: 1, 2 or 5 times a power of ten. */
export function steady(held, reach) {
  if (!reach || (reach > held / (3 * SLACK) && reach < held * SLACK)) return held;
  const power = 10 ** Math.floor(Math.log10(reach));
  return power * [1, 2, 5, 10].find((multiple) => multiple * power >= 0.9 * reach);
}
