// The chosen node's calibrated values from the kept record: over time, and against the reference.

import { downloadButton } from "../actions.js";
import { html, setText } from "../dom.js";
import { figure, plural } from "../format.js";
import { poll, restarting } from "../server.js";
import { rowsOf } from "../trail.js";
import { lineChart } from "../widgets/chart.js";
import { card, segmented } from "../widgets/controls.js";

const LENGTHS = { "Last 300": 300, "5,000": 5000 };
const STDS_FOR_95_PERCENT = 1.96;
const SHADES = { extrapolated: "line-2", imputed: "line-3", suspect: "line-4", invalid: "bad" };
/** A step of this many times the usual one is a gap. */
const GAP = 2.5;

/** Ticks say when a value was measured, which for a file or a backlog is long before it arrived. */
function placing(rows) {
  if (!rows.every(({ tick }) => Number.isFinite(tick))) return { across: "time", field: "time" };
  const areMilliseconds = rows.every(({ tick }) => tick > 1e11 && tick < 1e13); // from 1973 to 2286
  return { across: areMilliseconds ? "time" : "tick", field: "tick" };
}

const byPlace = (a, b) => a.place - b.place;

/** In order, each with its `place`, and with the row `blank` in each gap. A span's place is its middle. */
function placed(rows, field, blank) {
  const place = (row) => (field === "tick" && row.to ? (row.tick + row.to) / 2 : row[field]);
  const sorted = rows.map((row) => ({ ...row, place: place(row) })).sort(byPlace);
  const steps = sorted.slice(1).map(({ place }, i) => place - sorted[i].place);
  const rising = Float64Array.from(steps.filter(Boolean)).sort();
  const usual = rising[Math.floor((rising.length - 1) / 2)];
  return sorted.flatMap((row, i) => (steps[i] > GAP * usual ? [row, { ...blank, place: row.place + usual }] : [row]));
}

export function valuePanels({ name: network, path, signal }) {
  const series = lineChart({ title: "Calibrated values and references, over time", format: figure, signal });
  const scatter = lineChart({ title: "Calibrated values against references", format: figure, signal });
  const [unit, pairCount] = [html("span", { class: "unit" }), html("span", { class: "unit" })];
  let [name, node, revision, last] = [null, null, null, Object.values(LENGTHS)[0]];
  /** The answers to readings, and the labels with today's calibration of their features. */
  let kept = { outputs: [], labels: [] };

  function drawSeries(whyEmpty) {
    const { across, field } = placing([...kept.outputs, ...kept.labels]);
    const refitted = kept.labels.map(({ value, ...label }) => ({ ...label, today: label.to ? undefined : value }));
    const lists = [placed(kept.outputs, field, { value: null, quality: "" }), placed(refitted, field, { today: null })];
    // Before the start of a list that was cut short, it would look as if nothing had been sent.
    const since = Math.max(
      ...lists.map((list) => (list.filter(({ node }) => node).length >= last ? list[0].place : -Infinity)),
    );
    const rows = lists.flat().filter(({ place }) => place >= since);
    rows.sort(byPlace);
    const column = (name) => rows.map((row) => row[name]);
    const spread = rows.map(({ std }) => STDS_FOR_95_PERCENT * std);
    const shades = Object.entries(SHADES).map(([label, colour]) => {
      const values = rows.map(({ quality }) => (quality === undefined ? quality : Number(quality === label)));
      return { label, colour, shade: true, values };
    });
    const lines = [
      { label: "Reference", colour: "line-1", values: column("d"), dots: true },
      { label: "Calibrated", colour: "line-0", values: column("value"), spread },
      { label: "Today’s calibration", colour: "line-7", values: column("today") },
    ];
    download.hidden = !kept.outputs.length;
    series.draw(across, column("place"), [...lines, ...shades], whyEmpty);
  }

  function drawScatter(whyEmpty) {
    const pairs = kept.labels.filter(({ d, value }) => d !== null && value !== null).sort((a, b) => a.d - b.d);
    const references = pairs.map(({ d }) => d);
    const lines = [
      { label: "Today’s calibration", colour: "line-0", values: pairs.map(({ value }) => value), dots: true },
      { label: "Perfect", colour: "muted", values: references, dash: [5, 4] },
    ];
    scatter.draw("reference", references, lines, whyEmpty);
    setText(pairCount, pairs.length ? plural(pairs.length, "pair") : "");
  }

  const follow = restarting(signal, (_, signal) => {
    kept = { outputs: [], labels: [] };
    drawSeries("");
    drawScatter("");
    if (node === null) return;
    for (const route of Object.keys(kept))
      poll(`${path}/${route}`, {
        query: { nodes: name, last },
        signal,
        stamp: () => [node?.samples, node?.readings, node?.last_seen, revision].join(),
        received(page) {
          kept[route] = rowsOf(page);
          drawSeries("No values of this node are kept");
          if (route === "labels") drawScatter("No references for this node are kept");
        },
      });
  });
  const restart = () => follow(JSON.stringify([node && name, last]));

  const length = segmented("Values shown", Object.keys(LENGTHS), (choice) => {
    last = LENGTHS[choice];
    restart();
  });
  const download = downloadButton("Values", () => ({
    path: `${path}/outputs.csv`,
    query: { nodes: name },
    file: `${network}-${name}-values.csv`,
  }));
  return {
    element: [
      card("values", "Calibrated values", [unit, length, download], series.element),
      card("scatter", "Against the reference", [pairCount], scatter.element),
    ],
    listed(line) {
      revision = line.revision;
      setText(unit, line.unit ?? "");
    },
    selected(chosen) {
      [name, node] = [chosen, null];
      restart();
    },
    node(latest) {
      node = latest;
      restart();
    },
  };
}
