// The row of one channel or one source: its name, its trace, and what stands beside it.

import { html, setText, svg, themed } from "../dom.js";
import { tick } from "../format.js";
import { spectrum } from "./spectrum.js";

const SPECTRUM_DECADES = 4;

/** One column of pixels gets its samples' least and greatest, so that no peak is lost and the path stays short. */
function stroke(pen, ages, span, values, heightOf) {
  const perSample = pen.canvas.width / span;
  let [column, low, high, joined] = [NaN, 0, 0, false];
  const finish = () => high > low && (pen.lineTo(column, low), pen.lineTo(column, high));
  pen.beginPath();
  for (let i = 0; i < ages.length; i++) {
    const [x, y] = [pen.canvas.width - ages[i] * perSample, heightOf(values[i])];
    joined &&= Number.isFinite(y) && ages[i] - ages[i - 1] < 1.25;
    if (joined && column - x < 1) {
      low = Math.min(low, y);
      high = Math.max(high, y);
      continue;
    }
    finish();
    if (joined) pen.lineTo(x, y);
    else pen.moveTo(x, y);
    column = x;
    low = high = y;
    joined = Number.isFinite(y);
  }
  finish();
  pen.stroke();
}

export function waveRow(...beside) {
  const [label, note, scale] = [html("bdi"), html("span", { class: "remark" }), html("span", { class: "scale" })];
  const canvas = html("canvas");
  const lane = html("div", { class: "lane" }, canvas, scale);
  const element = html(
    "div",
    { class: "wave" },
    html("p", {}, label, note),
    lane,
    html("div", { class: "beside" }, ...beside),
  );
  return {
    element,
    label,
    note,
    /** A trace is `{values, centre, amplitude, colour}`. The lane's edges are at ± the last one's amplitude. */
    draw(ages, span, traces, { width, height, laneHeight }) {
      setText(scale, traces.at(-1).amplitude ? `±${tick(traces.at(-1).amplitude)}` : "");
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const pen = canvas.getContext("2d");
      pen.clearRect(0, 0, width, height);
      Object.assign(pen, { lineWidth: devicePixelRatio, lineJoin: "bevel" });
      for (const { values, centre, amplitude, colour } of traces) {
        const gain = laneHeight / 2 / (amplitude || 1);
        pen.strokeStyle = themed(colour);
        stroke(pen, ages, span, values, (value) => height / 2 - gain * (value - centre));
      }
    },
    /** In the screen's pixels. Asked of all rows before any is drawn, so that the page is laid out once. */
    size() {
      const sizes = [canvas.clientWidth, canvas.clientHeight, lane.clientHeight];
      const [width, height, laneHeight] = sizes.map((size) => Math.round(size * devicePixelRatio));
      return { width, height, laneHeight };
    },
  };
}

/** A small drawing in a square of side 1, over a caption. */
function sketch(kind) {
  const [path, caption] = [svg("path"), html("figcaption")];
  const drawing = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" }, path);
  return {
    element: html("figure", { class: kind }, drawing, caption),
    show(outline, text) {
      path.setAttribute("d", outline);
      setText(caption, text);
      caption.title = text;
    },
  };
}

export function spectrumSketch() {
  const { element, show } = sketch("spectrum");
  return {
    element,
    draw(values, ages, rate) {
      const size = 2 ** Math.max(6, Math.min(10, Math.ceil(Math.log2(rate ?? 256))));
      const power = spectrum(values, ages, size) ?? [];
      const most = Math.max(...power);
      if (!(most > 0)) return show("", "");
      const depth = (value) => Math.min(1, Math.log10(most / value) / SPECTRUM_DECADES);
      const corners = power.map(
        (value, k) => `${(Math.log(k + 1) / Math.log(size / 2)).toFixed(3)} ${depth(value).toFixed(2)}`,
      );
      const peak = Number((((power.indexOf(most) + 1) * (rate ?? 1)) / size).toPrecision(2));
      show(`M0 1 ${corners.join(" ")} 1 1z`, `peak ${peak}${rate ? " Hz" : "/sample"}`);
    },
  };
}

export function patternSketch() {
  const { element, show } = sketch("pattern");
  return {
    element,
    draw(weights, names) {
      const sizes = weights.map(Math.abs);
      const most = Math.max(...sizes);
      if (!(most > 0)) return show("", "");
      const step = 1 / weights.length;
      const bars = weights.map(
        (weight, i) => `M${(i + 0.1) * step} .5h${0.8 * step}v${-weight / most / 2}h${-0.8 * step}z`,
      );
      show(bars.join(""), `most in ${names[sizes.indexOf(most)]}`);
    },
  };
}
