// Ranges and ticks that hold still while the data wobbles.

import { compact, count, figure, tick } from "../format.js";

const DAY_MS = 86_400_000;
const WHOLE_STEPS = Array.from({ length: 19 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

const dated = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const [day, month] = [dated({ day: "numeric", month: "short" }), dated({ month: "short", year: "numeric" })];
const [minute, second] = [dated({ timeStyle: "short" }), dated({ timeStyle: "medium" })];

function timeTicks(plot, ticks, axis, space, step) {
  const write = step >= 28 * DAY_MS ? month : step >= DAY_MS ? day : step >= 60_000 ? minute : second;
  const label = (time) => (write === minute && minute(time) === "00:00" ? day(time) : write(time));
  return ticks.map((time) => (time % 1000 ? "" : label(time)));
}

function wholeTicks(plot, ticks) {
  const shortens = ticks.at(-1) >= 10_000 && ticks.every((round) => Number(round.toPrecision(3)) === round);
  return ticks.map(shortens ? compact : count);
}

const whole = (noun) => ({
  axis: { values: wholeTicks, incrs: WHOLE_STEPS, space: (plot, axis, low, high) => 16 + 8 * count(high).length },
  write: (value) => `${noun} ${count(value)}`,
});

/** What a chart's horizontal axis may show: uPlot's options for it, and how the legend writes a place on it. */
export const ACROSS = {
  round: whole("round"),
  tick: whole("tick"),
  time: { axis: { values: timeTicks, space: 72 }, write: dated({ dateStyle: "medium", timeStyle: "long" }) },
  reference: { axis: { values: (_, ticks) => ticks.map(tick) }, write: (value) => `reference ${figure(value)}` },
};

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
