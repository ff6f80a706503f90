// Lines against the round, drawn by uPlot, over a legend that gives the latest values or those under the pointer.

import { html, onResize, setText } from "../dom.js";
import { compact, count, tick } from "../format.js";
import { linearRange, logRange, logTicks } from "./axes.js";

const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

const darkness = matchMedia("(prefers-color-scheme: dark)");
const pageStyle = getComputedStyle(document.documentElement);
const themed = (name) => () => pageStyle.getPropertyValue(`--${name}`);

function roundTicks(plot, ticks) {
  const shortens = ticks.at(-1) >= 10_000 && ticks.every((round) => Number(round.toPrecision(3)) === round);
  return ticks.map(shortens ? compact : count);
}

function options(lines, { log, leastSpan = 0 }, cursorMoved) {
  const axis = { stroke: themed("muted"), font: `11px ${pageStyle.fontFamily}`, ticks: { show: false }, gap: 6 };
  const line = { width: 1.5, points: { show: false } };
  const values = (_, ticks) => ticks.map(tick);
  const widest = (_, labels) => 14 + 6.5 * Math.max(3, ...(labels ?? []).map((label) => label.length));
  return {
    width: 0,
    height: 0,
    pxAlign: false,
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { size: 7 } },
    hooks: { setCursor: [cursorMoved] },
    scales: {
      x: { time: false, range: (_, first, last) => (first < last ? [first, last] : [first ?? 0, first + 1]) },
      y: log ? { distr: 3, range: logRange } : { range: linearRange(leastSpan) },
    },
    axes: [
      { ...axis, size: 24, space: 56, grid: { show: false }, values: roundTicks, incrs: WHOLE_STEPS },
      {
        ...axis,
        size: widest,
        space: 32,
        grid: { stroke: themed("grid"), width: 1 },
        values,
        ...(log && { splits: logTicks, filter: (_, ticks) => ticks }),
      },
    ],
    // The last series is drawn on top, and the first line matters most.
    series: [
      {},
      ...lines
        .toReversed()
        .map(({ colour, dash, spanGaps }) => ({ ...line, stroke: themed(colour), dash, spanGaps })),
    ],
  };
}

/** `lines` are `{label, colour, dash, spanGaps}`. A line without values is left out of the legend. */
export function lineChart({ title, lines, format, signal, ...scale }) {
  const keys = lines.map(({ label, colour, dash }) => {
    const value = html("b");
    const element = html("li", { class: dash ? "dashed" : "" }, html("bdi", {}, label), value);
    element.style.setProperty("--colour", `var(--${colour})`);
    return { element, value };
  });
  const round = html("li", { class: "round" });
  const empty = html("p", { class: "empty" });
  const frame = html("div", { class: "plot", role: "img", "aria-label": `${title}, by round` });
  const plot = new uPlot(options(lines, scale, readOut), [[], ...lines.map(() => [])], frame);

  function readOut({ data: [rounds, ...columns], cursor }) {
    const index = cursor.idx ?? rounds.length - 1;
    keys.forEach(({ value }, i) => setText(value, format(columns.at(-1 - i)[index])));
    setText(round, rounds.length ? `round ${count(rounds[index])}` : "");
  }

  onResize(frame, signal, (width, height) => plot.setSize({ width, height }));
  darkness.addEventListener("change", () => plot.redraw(false), { signal });
  signal.addEventListener("abort", () => plot.destroy());

  const legend = html("ul", { class: "legend" }, ...keys.map(({ element }) => element), round);
  return {
    element: html("div", { class: "chart" }, frame, empty, legend),
    /** `whyEmpty` is shown in place of a chart that has no line yet. */
    draw(rounds, columns, whyEmpty) {
      const drawable = (value) => (Number.isFinite(value) && (value > 0 || !scale.log) ? value : null);
      const data = columns.map((column) => column.map(drawable));
      const points = data.map((column) => column.filter((value) => value !== null).length);
      keys.forEach(({ element }, i) => (element.hidden = !points[i]));
      const blank = points.every((number) => number < 2);
      frame.classList.toggle("blank", blank);
      setText(empty, blank ? whyEmpty : "");
      plot.setData([rounds, ...data.toReversed()]);
      readOut(plot);
    },
  };
}
