// Nodes and links in SVG. All of one colour are one path, so ten thousand nodes are a dozen elements.

import { svg } from "../dom.js";

const MOST_LABELLED = 40;
const LABEL_LENGTH = 12;
const WIDEST_LINK = 7; // pixels, for a weight of 1

/** Stretches coordinates over a length. */
function spread(values, length, margin) {
  const [low, high] = [
    values.reduce((a, b) => Math.min(a, b), Infinity),
    values.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
  const share = (value) => (high - low > 1e-6 ? (value - low) / (high - low) : 0.5);
  return values.map((value) => Math.round(10 * (margin + share(value) * (length - 2 * margin))) / 10);
}

function shortened(name) {
  const letters = [...name];
  return letters.length > LABEL_LENGTH
    ? `${letters.slice(0, 4).join("")}…${letters.slice(5 - LABEL_LENGTH).join("")}`
    : name;
}

/** The length of what all names start with, up to a separator: the "node-" of node-01 and node-02. */
function sharedPrefix(names) {
  const ends = [...(names[1] ?? "").matchAll(/[-_/:. ]/g)].map(({ index }) => index + 1);
  return (
    ends.findLast((end) => names.every((name) => name.length > end && name.startsWith(names[1].slice(0, end)))) ?? 0
  );
}

export function graphDrawing() {
  const links = svg("path", { class: "links" });
  const [dots, labels] = ["dots", "labels"].map((name) => svg("g", { class: name }));
  const ring = svg("circle", { class: "ring" });
  let [x, y, radius, widest] = [[], [], 0, 0];

  return {
    element: svg("svg", { "aria-hidden": "true" }, links, dots, labels, ring),

    place(names, layout, width, height) {
      const room = Math.sqrt((width * height) / names.length);
      const labelled = names.length <= MOST_LABELLED && room > 52;
      const margin = labelled ? Math.max(34, room / 3) : 12;
      [x, y] = [spread(layout.x, width, margin), spread(layout.y, height - (labelled ? 10 : 0), 0.7 * margin)];
      radius = Math.max(1, Math.min(9, 0.5 + 0.17 * room));
      dots.style.setProperty("--size", `${2 * radius}px`);
      dots.classList.toggle("tiny", radius < 2);
      widest = WIDEST_LINK * Math.min(1, Math.sqrt(room / 60));
      const prefix = labelled ? sharedPrefix(names) : 0;
      const label = (name, k) => svg("text", { x: x[k], y: y[k] + radius + 14 }, shortened(name.slice(prefix)));
      labels.replaceChildren(...(labelled ? names.map(label) : []));
    },

    /** A dot is a line of no length with round ends. */
    paintNodes(classes) {
      const outlines = new Map([["bad", ""]]); // first here, so last and on top below
      classes.forEach((name, k) => outlines.set(name, `${outlines.get(name) ?? ""}M${x[k]} ${y[k]}h0`));
      dots.replaceChildren(...[...outlines].reverse().map(([name, d]) => svg("path", { class: name, d })));
    },

    /** Each of `weighted` is `[a, b, weight that a gives b, weight that b gives a]`, the widths of a link's two ends. */
    paintLinks(weighted) {
      const outlines = weighted.map(([a, b, atA, atB]) => {
        const length = Math.hypot(x[b] - x[a], y[b] - y[a]) || 1;
        const corner = (k, weight, side) => {
          const across = (side * widest * (0.05 + weight)) / 2 / length;
          return `${(x[k] + across * (y[a] - y[b])).toFixed(2)} ${(y[k] + across * (x[b] - x[a])).toFixed(2)}`;
        };
        return `M${corner(a, atA, 1)} ${corner(b, atB, 1)} ${corner(b, atB, -1)} ${corner(a, atA, -1)}z`;
      });
      links.setAttribute("d", outlines.join(""));
    },

    mark(k) {
      ring.setAttribute("r", k >= 0 ? Math.max(radius, 3) + 3.5 : 0);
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
