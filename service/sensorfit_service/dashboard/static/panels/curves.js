// The learning curves: the server's history, and the points that were seen live.

import { html, setText } from "../dom.js";
import { decibels, figure } from "../format.js";
import { poll } from "../server.js";
import { rowsOf, trail } from "../trail.js";
import { lineChart } from "../widgets/chart.js";
import { card, segmented } from "../widgets/controls.js";

const HISTORY_MS = 3000;

const root = (square) => Math.sqrt(square ?? NaN);

const PREDICTION = {
  title: "Prediction error",
  whyEmpty: "Needs samples with a reference",
  lines: [
    { label: "Held-out", colour: "line-0", read: (point) => point.holdout_rmse },
    { label: "Next sample", colour: "line-2", read: (point) => root(point.mse) },
    { label: "Solo filters", colour: "line-1", read: (point) => root(point.solo_mse) },
  ],
};
const SEPARATION = {
  title: "Leak",
  whyEmpty: "Needs more samples",
  lines: [
    { label: "True ISI", colour: "line-0", read: (point) => point.isi },
    { label: "Estimated crosstalk", colour: "line-2", spanGaps: true, read: (point) => point.crosstalk },
  ],
};

export function curvePanels({ path, separates, signal }) {
  const error = separates ? SEPARATION : PREDICTION;
  const msdChart = lineChart({ title: "MSD in dB, by round", format: decibels, leastSpan: 6, signal });
  const errorChart = lineChart({ title: `${error.title}, by round`, format: figure, log: true, signal });
  const errorUnit = html("span", { class: "unit" });
  const theoryNote = html("p", { class: "detail", hidden: "" });
  const whyNot = html("button", { class: "plain", hidden: "", "aria-expanded": false, onclick: explain }, "No theory");
  const points = trail("round");
  let [round, revision, level, recent] = [null, null, null, false];

  const msdLines = [
    { label: "True", colour: "line-0", read: (point) => (point.exact ? point.msd_db : null) },
    { label: "Estimated", colour: "line-2", spanGaps: true, read: (point) => (point.exact ? null : point.msd_db) },
    { label: "Theory", colour: "muted", dash: [5, 4], read: () => level },
  ];

  function explain() {
    theoryNote.hidden = !theoryNote.hidden;
    whyNot.ariaExpanded = !theoryNote.hidden;
  }

  function draw() {
    const shown = points.all(recent);
    const rounds = shown.map((point) => point.round);
    const filled = (lines) => lines.map((line) => ({ ...line, values: shown.map(line.read) }));
    msdChart.draw("round", rounds, filled(msdLines), round ? "Needs more samples" : "Nothing has been learnt yet");
    errorChart.draw("round", rounds, filled(error.lines), error.whyEmpty);
  }

  poll(`${path}/history`, {
    signal,
    stamp: () => `${round} ${revision}`,
    received(history) {
      points.recorded(rowsOf(history));
      draw();
      return history.round.length && HISTORY_MS;
    },
  });

  const span = segmented("Rounds shown", ["All", "Recent"], (choice) => {
    recent = choice === "Recent";
    draw();
  });
  const msdControls = [html("span", { class: "unit" }, "MSD, dB"), whyNot, span];
  return {
    element: html(
      "div",
      { class: "curves" },
      card("msd", separates ? "Demixing error" : "Weight error", msdControls, theoryNote, msdChart.element),
      card("error", error.title, [errorUnit], errorChart.element),
    ),
    listed(line) {
      if (line.revision !== revision) points.forgetSeen(); // it may have learnt again, without some labels
      revision = line.revision;
      setText(errorUnit, separates ? "between sources" : ["RMSE", line.unit].filter(Boolean).join(", "));
    },
    summary(summary) {
      round = summary.round;
      if (round) points.seen({ ...summary, msd_db: summary.msd?.db, exact: summary.msd?.source === "truth" });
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
