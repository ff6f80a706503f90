// Nodes and links in SVG. All of one colour or thickness are one path, so ten thousand nodes are a dozen elements.

import { svg } from "../dom.js";

const MOST_LABELLED = 40;
const LABEL_LENGTH = 12;
const LINK_STEPS = 5;

function drawPaths(group, classes, outlineOf) {
  const outlines = new Map();
  classes.forEach((name, i) => outlines.set(name, (outlines.get(name) ?? "") + outlineOf(i)));
  group.replaceChildren(...[...outlines].map(([name, d]) => svg("path", { class: name, d })));
}

/** Stretches coordinates over a length. */
function spread(values, length, margin) {
  const [low, high] = [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), -Infinity)];
  const share = (value) => (high - low > 1e-6 ? (value - low) / (high - low) : 0.5);
  return values.map((value) => Math.round(10 * (margin + share(value) * (length - 2 * margin))) / 10);
}

function shortened(name) {
  const letters = [...name];
  return letters.length > LABEL_LENGTH ? `${letters.slice(0, 4).join("")}…${letters.slice(5 - LABEL_LENGTH).join("")}` : name;
}

export function graphDrawing() {
  const [links, dots, labels] = ["links", "dots", "labels"].map((name) => svg("g", { class: name }));
  const ring = svg("circle", { class: "ring" });
  let [x, y, radius] = [[], [], 0];

  return {
    element: svg("svg", { "aria-hidden": "true" }, links, dots, labels, ring),

    place(names, layout, width, height) {
      const room = Math.sqrt((width * height) / names.length);
      const labelled = names.length <= MOST_LABELLED && room > 52;
      const margin = labelled ? Math.max(34, room / 3) : 12;
      [x, y] = [spread(layout.x, width, margin), spread(layout.y, height - (labelled ? 10 : 0), 0.7 * margin)];
      radius = Math.max(1, Math.min(9, 0.3 * room));
      dots.setAttribute("stroke-width", 2 * radius);
      links.style.setProperty("--thickness", Math.min(1, room / 50));
      const label = (name, k) => svg("text", { x: x[k], y: y[k] + radius + 14 }, shortened(name));
      labels.replaceChildren(...(labelled ? names.map(label) : []));
    },

    /** A dot is a line of no length with round ends. */
    paintNodes: (classes) => drawPaths(dots, classes, (k) => `M${x[k]} ${y[k]}h0`),

    /** `weighted` holds `[node, neighbour, weight]`. The half of a link at a node shows the weight that it gives. */
    paintLinks(weighted) {
      const classes = weighted.map(([, , weight]) => `weight-${Math.min(LINK_STEPS - 1, Math.floor(7 * Math.sqrt(weight)))}`);
      drawPaths(links, classes, (i) => {
        const [a, b] = weighted[i];
        return `M${x[a]} ${y[a]}L${((x[a] + x[b]) / 2).toFixed(1)} ${((y[a] + y[b]) / 2).toFixed(1)}`;
      });
    },

    mark(k) {
      ring.setAttribute("r", k >= 0 ? radius + 3.5 : 0);
      ring.setAttribute("cx", x[k] ?? 0);
      ring.setAttribute("cy", y[k] ?? 0);
    },

    position: (k) => [x[k], y[k]],

    /** The node with the least `cost(dx, dy)` of its offset from a point, or -1 if every cost is infinite. */
    best([fromX, fromY], cost) {
      let [best, least] = [-1, Infinity];
      x.forEach((_, k) => {
        const value = cost(x[k] - fromX, y[k] - fromY);
        if (value < least) [best, least] = [k, value];
      });
      return best;
    },
  };
}
