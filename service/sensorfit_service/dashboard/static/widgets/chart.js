// Lines and dots, drawn by uPlot, over a legend that gives the latest values or those under the pointer.

import { html, onResize, setText, themed } from "../dom.js";
import { tick } from "../format.js";
import { ACROSS, linearRange, logRange, logTicks } from "./axes.js";

const darkness = matchMedia("(prefers-color-scheme: dark)");

/** A value between two gaps has no line, so it gets a dot. */
function lonePoints({ data }, series) {
  const own = [...data[series].entries()].filter(([, value]) => value !== undefined);
  const drawn = (i) => Number.isFinite(own[i]?.[1]);
  return own.filter((_, i) => drawn(i) && !drawn(i - 1) && !drawn(i + 1)).map(([index]) => index);
}

/** A line's series for uPlot, from the bottom up. */
function seriesOf({ colour, dash, dots, shade, spread, spanGaps }) {
  const paint = (opacity) => () => themed(colour) + opacity;
  const bare = { width: 0, points: { show: false } };
  if (shade) return [{ ...bare, scale: "shade", fill: paint("30"), paths: uPlot.paths.stepped({ align: 1 }) }];
  if (dots) return [{ ...bare, paths: () => null, points: { show: true, size: 4, width: 0, fill: paint("b0") } }];
  const points = { show: false, filter: spanGaps ? null : lonePoints, size: 4, width: 0, fill: paint("") };
  const line = { width: 1.5, stroke: paint(""), dash, spanGaps, points };
  return spread ? [bare, { ...bare, band: paint("2c") }, line] : [line];
}

/** uPlot only breaks a line between a null's own neighbours, so the null takes over what is undefined around it. */
function widenedGaps(given) {
  const values = [...given];
  for (let i = 1; i < values.length; i++) if (values[i] === undefined && values[i - 1] === null) values[i] = null;
  for (let i = values.length - 2; i >= 0; i--) if (values[i] === undefined && values[i + 1] === null) values[i] = null;
  return values;
}

function columnsOf({ values, spread }) {
  const edge = (side) => values.map((value, i) => (Number.isFinite(value) ? value + side * (spread[i] || 0) : value));
  return spread ? [edge(-1), edge(1), values] : [values];
}

function options(across, lines, { log, leastSpan = 0 }, cursorMoved) {
  const font = `11px ${getComputedStyle(document.body).fontFamily}`;
  const axis = { stroke: () => themed("muted"), font, ticks: { show: false }, gap: 6 };
  const widest = (_, labels) => 14 + 6.5 * Math.max(3, ...(labels ?? []).map((label) => label.length));
  // The last series is drawn on top, and the first line matters most.
  const series = [{}, ...lines.toReversed().flatMap(seriesOf)];
  return {
    ms: 1,
    pxAlign: false,
    padding: [8, across === "time" ? 26 : 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    hooks: { setCursor: [cursorMoved] },
    scales: {
      x: { time: across === "time", range: (_, first, last) => [first ?? 0, first < last ? last : first + 1] },
      y: log ? { distr: 3, range: logRange } : { range: linearRange(leastSpan) },
      shade: { range: [0, 1] },
    },
    axes: [
      { ...axis, size: 24, grid: { show: false }, ...ACROSS[across].axis },
      {
        ...axis,
        size: widest,
        space: 32,
        grid: { stroke: () => themed("grid"), width: 1 },
        values: (_, ticks) => ticks.map(tick),
        ...(log && { splits: logTicks, filter: (_, ticks) => ticks }),
      },
    ],
    series,
    bands: series.flatMap(({ band }, i) => (band ? [{ series: [i, i - 1], fill: band }] : [])),
  };
}

function key({ label, colour, dash, dots, shade }) {
  const style = dash ? "dashed" : dots ? "dot" : shade ? "shade" : "";
  const element = html("li", { class: style }, html("bdi", {}, label), html("b"));
  element.style.setProperty("--colour", `var(--${colour})`);
  return element;
}

export function lineChart({ title, format, signal, ...scale }) {
  const frame = html("div", { class: "plot", role: "img", "aria-label": title });
  const [empty, legend] = [html("p", { class: "empty" }), html("ul", { class: "legend" })];
  const place = html("li", { class: "place" });
  let [plot, form, shown, size] = [null, null, null, { width: 0, height: 0 }];

  function readOut() {
    const { across, positions, lines } = shown;
    const index = Math.min(plot?.cursor.idx ?? Infinity, positions.length - 1);
    lines.forEach(({ values, spread, shade }, i) => {
      // Lines that take turns at the places each give their own nearby value.
      const own = [index, index - 1, index - 2].find((i) => values[i] !== undefined);
      const value = values[own];
      const band = Number.isFinite(value) && spread?.[own] ? ` ± ${format(spread[own])}` : "";
      setText(legend.children[i].lastChild, shade || own === undefined ? "" : format(value) + band);
    });
    setText(place, positions.length ? ACROSS[across].write(positions[index]) : "");
  }

  onResize(frame, signal, (width, height) => {
    size = { width, height };
    plot?.setSize(size);
  });
  darkness.addEventListener("change", () => plot?.redraw(false), { signal });
  signal.addEventListener("abort", () => plot?.destroy());

  return {
    element: html("div", { class: "chart" }, frame, empty, legend),
    /**
     * `across` is a key of ACROSS. A line is `{label, colour, values}`, and may have `dash`, `spanGaps` or a band of
     * `spread` to each side, or be `dots`, or a `shade` where it is 1. A null breaks a line, and undefined
     * is passed over. A line without values is left out.
     */
    draw(across, positions, given, whyEmpty) {
      const drawable = (value) => (Number.isNaN(value) || (scale.log && value <= 0) ? null : value);
      const lines = given
        .map((line) => ({ ...line, values: widenedGaps(line.values.map(drawable)) }))
        .filter(({ values, shade }) => values.some(shade ? Boolean : Number.isFinite));
      shown = { across, positions, lines };
      setText(empty, lines.length ? "" : whyEmpty);
      frame.classList.toggle("blank", !lines.length);
      const data = [positions, ...lines.toReversed().flatMap(columnsOf)];
      const wanted = JSON.stringify([across, data.length, lines.map(({ label, colour }) => [label, colour])]);
      if (wanted === form) plot.setData(data);
      else {
        plot?.destroy();
        legend.replaceChildren(...lines.map(key), place);
        [form, plot] = [wanted, new uPlot({ ...size, ...options(across, lines, scale, readOut) }, data, frame)];
      }
      readOut();
    },
  };
}
