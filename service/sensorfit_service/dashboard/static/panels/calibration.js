// The chosen node's calibration as a table, over its history.

import { downloadButton } from "../actions.js";
import { now } from "../clock.js";
import { html, keyedList, setText } from "../dom.js";
import { figure, tick } from "../format.js";
import { poll, restarting } from "../server.js";
import { featureNames } from "../spec.js";
import { rowsOf, trail } from "../trail.js";
import { lineChart } from "../widgets/chart.js";
import { card, pager } from "../widgets/controls.js";

const COLOURS = 8;
const HISTORY_MS = 15_000;

function row(label) {
  const value = html("td");
  return { value, element: html("tr", {}, html("th", { scope: "row" }, html("bdi", {}, label)), value) };
}

export function calibrationPanel({ name: network, path, signal }) {
  const chart = lineChart({ title: "Weights over time", format: figure, signal });
  const pages = pager("Features shown", COLOURS, draw);
  const [body, intercept] = [html("tbody"), row("Intercept")];
  const arrange = keyedList(body, row);
  const points = trail("time");
  let [names, name, node, revision] = [[], null, null, null];

  /** A change of the features reaches the spec and the weights at different moments. */
  const fits = (point) => point?.w?.length === names.length;

  function draw() {
    const [page, shown] = [pages.page(names), points.all().filter(fits)];
    const rows = arrange(page.map((index) => names[index]));
    const lines = page.map((index, i) => {
      const { element, value } = rows.get(names[index]);
      element.style.setProperty("--colour", `var(--line-${i})`);
      setText(value, tick(fits(node) ? node.w[index] : null));
      return { label: names[index], colour: `line-${i}`, values: shown.map(({ w }) => w[index]) };
    });
    setText(intercept.value, tick(node?.intercept));
    const times = shown.map(({ time }) => time);
    chart.draw("time", times, lines, "No history yet");
  }

  const follow = restarting(signal, (_, signal) => {
    points.recorded([]);
    points.forgetSeen();
    if (node === null) return;
    poll(`${path}/history`, {
      query: { node: name },
      signal,
      stamp: () => `${node?.samples} ${revision}`,
      received(history) {
        points.recorded(rowsOf(history));
        draw();
        return HISTORY_MS;
      },
    });
  });
  const restart = () => follow(JSON.stringify([node && name, names]));

  const download = (label, route, query) =>
    downloadButton(label, () => ({ path: `${path}/${route}`, query: query(), file: `${network}-${name}-${route}` }));
  const controls = [
    pages.element,
    download("Calibration", "estimates.csv", () => ({ nodes: name })),
    download("History", "history.csv", () => ({ node: name })),
  ];
  const curved = html(
    "p",
    { class: "remark", hidden: "" },
    "The values also follow a curve, whose terms are in the download.",
  );
  const table = html("table", {}, body, html("tfoot", {}, intercept.element));
  return {
    element: card(
      "calibration",
      "Calibration",
      controls,
      html("div", { class: "beside" }, table, chart.element),
      curved,
    ),
    summary: ({ curve }) => (curved.hidden = !curve),
    listed: (line) => (revision = line.revision),
    spec(spec) {
      names = featureNames(spec);
      intercept.element.hidden = !spec.intercept;
      restart();
      draw();
    },
    selected(chosen) {
      [name, node] = [chosen, null];
      restart();
      draw();
    },
    node(latest) {
      const moved = String(latest.w) !== String(node?.w);
      node = latest;
      restart();
      if (moved) points.seen({ time: now(), w: node.w });
      draw();
    },
  };
}
