// A bare line that fills its box: a sparkline, or one row of a waveform.

import { svg } from "../dom.js";

const HEIGHT = 200;

export function trace() {
  const path = svg("path");
  const element = svg("svg", { class: "trace", preserveAspectRatio: "none", "aria-hidden": "true" }, path);
  return {
    element,
    /** Draws values against the right edge of `slots` places, from `low` to `high`. A null breaks the line. */
    draw(values, slots, low, high) {
      const scale = HEIGHT / (high - low || 1);
      let outline = "";
      let move = "M";
      values.forEach((value, i) => {
        if (value !== null) outline += `${move}${slots - values.length + i} ${Math.round((high - value) * scale)}`;
        move = value === null ? "M" : "L";
      });
      element.setAttribute("viewBox", `0 0 ${slots - 1} ${HEIGHT}`);
      path.setAttribute("d", outline);
    },
  };
}
