// The chosen node: its status, and its weights (or its references' similarities) since it was chosen.

import { html, setText } from "../dom.js";
import { count, figure } from "../format.js";
import { featureNames, referenceNames } from "../spec.js";
import { toneOf } from "../status.js";
import { extended } from "../trail.js";
import { lineChart } from "../widgets/chart.js";
import { card, pager } from "../widgets/controls.js";

const COLOURS = 8;
const FACTS = [
  ["samples", "Samples", count],
  ["mse", "MSE", figure],
  ["msd", "Est. MSD", figure],
  ["intercept", "Intercept", figure],
  ["rank", "Rank", count],
  ["gaps", "Gaps", count],
  ["spikes", "Spikes", count],
];
const WEIGHTS = { field: "w", unit: "weights", names: featureNames };
const SIMILARITIES = { field: "similarity", unit: "similarity", names: referenceNames };

export function nodePanel(separates, signal) {
  const tracked = separates ? SIMILARITIES : WEIGHTS;
  const title = html("bdi", {}, "Node");
  const status = html("span", { class: "state", hidden: "" });
  const detail = html("p", { class: "detail" });
  const holder = html("div", { class: "holder" });
  const pages = pager("Lines shown", COLOURS, rebuild);
  const facts = FACTS.map(([field, label, format]) => {
    const value = html("dd");
    return { field, format, value, element: html("div", { hidden: "" }, html("dt", {}, label), value) };
  });
  let [spec, names, points, chart, life] = [null, null, [], null, null];

  function rebuild() {
    life?.abort();
    life = new AbortController();
    const lines = pages.page(names.length).map((index, i) => ({ label: names[index], colour: `line-${i}` }));
    chart = lineChart({ title: tracked.unit, lines, format: figure, signal: life.signal });
    holder.replaceChildren(chart.element);
    draw();
  }

  function draw() {
    if (!chart) return;
    const columns = pages.page(names.length).map((index) => points.map(({ values }) => values?.[index]));
    const whyEmpty = names.length ? "Lines are drawn as new rounds arrive" : "This network has no references";
    chart.draw(
      points.map(({ round }) => round),
      columns,
      whyEmpty,
    );
  }

  function describe(node) {
    status.hidden = !node.status;
    status.dataset.tone = toneOf(node.status);
    setText(status, node.status ?? "");
    setText(detail, node.detail ?? "");
    for (const { field, format, value, element } of facts) {
      element.hidden = !(field in node) || spec?.[field] === false; // as in `intercept: false`
      setText(value, format(node[field]));
    }
  }

  signal.addEventListener("abort", () => life?.abort());
  const controls = [html("span", { class: "unit" }, tracked.unit), pages.element, status];
  return {
    element: card("node", title, controls, detail, holder, html("dl", {}, ...facts.map(({ element }) => element))),
    spec(latest) {
      spec = latest;
      if (JSON.stringify(tracked.names(spec)) === JSON.stringify(names)) return;
      names = tracked.names(spec);
      rebuild();
    },
    selected(name) {
      setText(title, name);
      title.title = name;
      points = [];
      status.hidden = true;
      setText(detail, "");
      for (const { value } of facts) setText(value, "–");
      draw();
    },
    node(node) {
      describe(node);
      points = extended(points, { round: node.round, values: node[tracked.field] });
      draw();
    },
    nodeProblem: (detail) => describe({ detail }),
  };
}
