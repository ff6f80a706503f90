// The learning curves: the server's history, and then the points that were seen live.

import { html, setText } from "../dom.js";
import { decibels, figure } from "../format.js";
import { poll } from "../server.js";
import { extended } from "../trail.js";
import { lineChart } from "../widgets/chart.js";
import { card, segmented } from "../widgets/controls.js";

const HISTORY_MS = 15_000;

const MSD_LINES = [
  { label: "True", colour: "line-0" },
  { label: "Estimated", colour: "line-2", spanGaps: true },
  { label: "Theory", colour: "muted", dash: [5, 4] },
];
const PREDICTION = {
  title: "Prediction error",
  unit: "MSE",
  whyEmpty: "Waiting for samples with a label",
  lines: [
    { field: "mse", label: "Network", colour: "line-0" },
    { field: "solo_mse", label: "Solo filters", colour: "line-1" },
  ],
};
const SEPARATION = {
  title: "Leak between sources",
  unit: "0 is none",
  whyEmpty: "Needs more samples",
  lines: [
    { field: "isi", label: "True ISI", colour: "line-0" },
    { field: "crosstalk", label: "Estimated crosstalk", colour: "line-2", spanGaps: true },
  ],
};

function pointsOf(history) {
  const columns = Object.entries(history);
  return history.round.map((_, i) => Object.fromEntries(columns.map(([name, column]) => [name, column[i]])));
}

export function curvePanels(path, separates, signal) {
  const error = separates ? SEPARATION : PREDICTION;
  const msdChart = lineChart({ title: "MSD in dB", lines: MSD_LINES, format: decibels, leastSpan: 6, signal });
  const errorChart = lineChart({ title: error.title, lines: error.lines, format: figure, log: true, signal });
  const theoryNote = html("p", { class: "detail", hidden: "" });
  const whyNot = html("button", { class: "plain", hidden: "", "aria-expanded": false, onclick: explain }, "No theory");
  let [past, live, level, recent] = [[], [], null, false];

  function explain() {
    theoryNote.hidden = !theoryNote.hidden;
    whyNot.ariaExpanded = !theoryNote.hidden;
  }

  function draw() {
    const earlier = recent && live.length > 1 ? [] : past.filter(({ round }) => round < (live[0]?.round ?? Infinity));
    const points = [...earlier, ...live];
    const column = (read) => points.map(read);
    const rounds = column(({ round }) => round);
    const msd = [true, false].map((exact) => column((point) => (point.exact === exact ? point.msd_db : null)));
    msdChart.draw(rounds, [...msd, column(() => level)], rounds.at(-1) ? "Needs more samples" : "Waiting for samples");
    errorChart.draw(
      rounds,
      error.lines.map(({ field }) => column((point) => point[field])),
      error.whyEmpty,
    );
  }

  poll(`${path}/history`, {
    signal,
    received(history) {
      past = pointsOf(history);
      // What was learnt while this page was not listening fills the holes between the live points.
      const seen = new Set(live.map(({ round }) => round));
      const missed = past.filter(
        ({ round }) => round > live[0]?.round && round < live.at(-1).round && !seen.has(round),
      );
      live = [...live, ...missed].sort((a, b) => a.round - b.round);
      draw();
      return past.length ? HISTORY_MS : undefined;
    },
  });

  const span = segmented("Rounds shown", ["All", "Recent"], (choice) => {
    recent = choice === "Recent";
    draw();
  });
  const unit = (text) => html("span", { class: "unit" }, text);
  return {
    element: html(
      "div",
      { class: "curves" },
      card(
        "msd",
        separates ? "Demixing error" : "Weight error",
        [unit("MSD, dB"), whyNot, span],
        theoryNote,
        msdChart.element,
      ),
      card("error", error.title, [unit(error.unit)], errorChart.element),
    ),
    summary(summary) {
      if (summary.round < live.at(-1)?.round) [past, live] = [[], []]; // deleted and made again
      live = extended(live, { ...summary, msd_db: summary.msd?.db, exact: summary.msd?.source === "truth" });
      draw();
    },
    theory(theory) {
      level = theory.steady_state_db ?? null;
      whyNot.hidden = level !== null;
      setText(whyNot, theory.stable === false ? "Unstable" : "No theory");
      setText(theoryNote, level === null ? theory.reason : "");
      draw();
    },
  };
}
