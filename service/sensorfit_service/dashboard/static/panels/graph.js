// The network as a graph, on which a pointer or the arrow keys choose a node.

import { html, onResize, setText } from "../dom.js";
import { count, figure } from "../format.js";
import { graphDrawing } from "../graph/drawing.js";
import { gridLayout, linkLayout } from "../graph/layout.js";
import { byError, byStatus } from "../graph/shades.js";
import { card, segmented } from "../widgets/controls.js";
import { MOST_ROWS } from "./roster.js";

const REACH = 28;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const same = (a, b) => a.length === b.length && a.every((value, i) => value === b[i]);

export function graphPanel({ choose, signal }) {
  const drawing = graphDrawing();
  let [names, entries, rows, pairs] = [[], [], new Map(), []];
  let [links, size, selected, colouring] = [null, null, null, "Error"];

  const under = (event) => {
    const box = frame.getBoundingClientRect();
    const point = [event.clientX - box.left, event.clientY - box.top];
    return drawing.best(point, (dx, dy) => (dx * dx + dy * dy < REACH ** 2 ? dx * dx + dy * dy : Infinity));
  };

  function onpointermove(event) {
    const k = under(event);
    tip.hidden = k < 0 || event.pointerType === "touch";
    if (k < 0) return;
    tip.replaceChildren(
      html("b", {}, names[k]),
      `${entries[k].status} · ${measure.textContent} ${figure(entries[k].error)}`,
    );
    const [x, y] = drawing.position(k);
    tip.style.left = `${Math.max(0, Math.min(x - tip.offsetWidth / 2, size[0] - tip.offsetWidth))}px`;
    tip.style.top = `${y - tip.offsetHeight - 14}px`;
  }

  function onkeydown(event) {
    if (!Object.hasOwn(DIRECTIONS, event.key) || !names.length) return;
    event.preventDefault();
    const [alongX, alongY] = DIRECTIONS[event.key];
    const next = drawing.best(drawing.position(rows.get(selected) ?? 0), (dx, dy) => {
      const ahead = dx * alongX + dy * alongY;
      return ahead > 0 ? (dx * dx + dy * dy) ** 1.5 / ahead ** 2 : Infinity;
    });
    if (next >= 0) choose(names[next]);
  }

  const tip = html("div", { class: "tip", hidden: "" });
  const empty = html("p", { class: "empty" });
  const frame = html(
    "div",
    {
      class: "map",
      tabindex: 0,
      role: "application",
      "aria-label": "Graph of nodes. The arrow keys choose one.",
      onclick: (event) => under(event) >= 0 && choose(names[under(event)]),
      onpointerleave: () => (tip.hidden = true),
      onpointermove,
      onkeydown,
    },
    drawing.element,
    empty,
    tip,
  );

  const [measure, low, high] = [html("span"), html("span"), html("span")];
  const ramp = html("li", { class: "ramp" }, measure, low, html("i"), high);
  const key = (tone, text) => html("li", { class: "state", "data-tone": tone }, text);
  const keys = { good: key("good", "ok"), quiet: key("quiet", "waiting"), bad: key("bad", "needs attention") };
  const linkKey = html("li", { class: "link" }, "weight given");

  function place() {
    if (!size || !links) return;
    pairs = links.map(([a, b]) => [rows.get(a), rows.get(b)]).filter((pair) => !pair.includes(undefined));
    const aspect = size[0] / size[1];
    drawing.place(
      names,
      pairs.length ? linkLayout(names.length, pairs, aspect) : gridLayout(names.length, aspect),
      ...size,
    );
    paint();
  }

  function paint() {
    if (!size || !links) return;
    const shades = colouring === "Error" ? byError(entries) : byStatus(entries);
    const given = (a, b) => (Object.hasOwn(entries[a].links, names[b]) ? entries[a].links[names[b]] : 0);
    const weighted = entries[0]?.links ? pairs.map(([a, b]) => [a, b, given(a, b), given(b, a)]) : [];
    drawing.paintNodes(shades.classes);
    drawing.paintLinks(weighted);
    drawing.mark(rows.get(selected));
    ramp.hidden = shades.low === undefined;
    setText(low, figure(shades.low));
    setText(high, figure(shades.high));
    for (const [tone, element] of Object.entries(keys)) element.hidden = !shades.classes.includes(tone);
    linkKey.hidden = !weighted.length;
  }

  onResize(frame, signal, (...resized) => {
    size = resized;
    place();
  });
  const control = segmented("Colour by", ["Error", "Status"], (choice) => {
    colouring = choice;
    paint();
  });

  const legend = html("ul", { class: "legend" }, ramp, ...Object.values(keys), linkKey);
  const element = card("graph", "Graph", [control], frame, legend);
  return {
    element,
    // Without links, a small network's list says all that its graph would.
    listed: (line) => (element.hidden = !links?.length && line.nodes <= MOST_ROWS),
    spec(spec) {
      const changed = !links || !same(links.flat(), (spec.links ?? []).flat());
      links = spec.links ?? [];
      element.hidden &&= !links.length;
      if (changed) place();
    },
    nodes(nodes) {
      entries = nodes.entries;
      setText(measure, nodes.errorLabel ?? "");
      setText(empty, "");
      if (same(names, nodes.names)) return paint();
      names = nodes.names;
      rows = new Map(names.map((name, k) => [name, k]));
      place();
    },
    tooManyNodes(most) {
      this.nodes({ names: [], entries: [] });
      setText(empty, `A network of over ${count(most)} nodes is not drawn`);
    },
    selected(name) {
      selected = name;
      drawing.mark(rows.get(name));
    },
  };
}
