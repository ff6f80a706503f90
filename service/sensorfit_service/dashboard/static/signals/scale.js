// Amplitudes that hold still while the signals move.

import { median } from "./recording.js";

const MOST_LOOKED_AT = 400;
/** A scale stays until the signal is this many times larger or smaller. */
const SLACK = 3;

/** A signal's `centre`, and the distance from it within which all but its rarest peaks `reach`. */
export function extent(values) {
  const [stride, some] = [Math.ceil(values.length / MOST_LOOKED_AT), []];
  for (let i = 0; i < values.length; i += stride) if (Number.isFinite(values[i])) some.push(values[i]);
  const centre = median(Float32Array.from(some));
  const distances = Float32Array.from(some, (value) => Math.abs(value - centre)).sort();
  return { centre, reach: distances[Math.floor(0.99 * distances.length)] };
}

/** The scale for a signal that had the scale `held`: 1, 2 or 5 times a power of ten. */
export function steady(held, reach) {
  if (!reach || (reach > held / SLACK ** 1.5 && reach < held * SLACK)) return held;
  const power = 10 ** Math.floor(Math.log10(reach));
  return power * [1, 2, 5, 10].find((multiple) => multiple * power >= 0.9 * reach);
}
