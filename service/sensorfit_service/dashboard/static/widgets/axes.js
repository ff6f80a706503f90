// Ranges and ticks that hold still while the data wobbles.

/** Rounded outwards, and never so narrow that noise looks like news. */
export function linearRange(leastSpan) {
  return (_, low, high) => {
    if (low === null) return [0, 1];
    const span = Math.max(high - low, leastSpan, 0.1 * Math.abs(high)) || 1;
    const step = 10 ** Math.floor(Math.log10(span)) / 2;
    const [middle, half] = [(low + high) / 2, 0.55 * span];
    return [Math.floor((middle - half) / step) * step, Math.ceil((middle + half) / step) * step];
  };
}

export function logRange(plot, low, high) {
  if (low === null) return [1, 10];
  const [bottom, top] = [Math.log10(low), Math.log10(high)];
  const margin = Math.max(0.05 * (top - bottom), 0.35 - (top - bottom) / 2);
  return [10 ** (Math.floor(10 * (bottom - margin)) / 10), 10 ** (Math.ceil(10 * (top + margin)) / 10)];
}

/** 1, 2, 5, 10 over a few decades; powers of ten over more. */
export function logTicks(plot, axis, low, high) {
  const decades = Math.log10(high) - Math.log10(low);
  const multiples = decades < 1 ? [1, 1.5, 2, 3, 5, 7] : decades < 2.2 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += Math.ceil(decades / 5)) {
    ticks.push(...multiples.map((multiple) => multiple * 10 ** power));
  }
  return ticks.filter((value) => value >= low && value <= high);
}
