// The row of headline figures.

import { ago, secondsSince } from "../clock.js";
import { html, setText } from "../dom.js";
import { compact, count, decibels, figure, plural, rate } from "../format.js";
import { tally } from "../status.js";
import { term } from "../terms.js";
import { trace } from "../widgets/trace.js";

const QUIET_SECONDS = 5;

function tile(label, ...more) {
  const [number, unit, note] = [html("span", {}, "–"), html("small"), html("dd", { class: "note" })];
  const value = html("dd", { class: "value" }, number, unit);
  const element = html("div", { "data-figure": label }, html("dt", {}, term(label)), value, note, ...more);
  return {
    element,
    set(text, remark, { suffix = "", tone = "" } = {}) {
      setText(number, text);
      setText(unit, suffix && ` ${suffix}`);
      setText(note, remark);
      element.dataset.tone = tone;
    },
  };
}

const leak = ({ isi, crosstalk }) =>
  isi === null ? [figure(crosstalk), "estimated crosstalk"] : [figure(isi), "ISI, against the truth"];

function heldOut({ holdout_rmse: error, unit, samples }) {
  if (Number.isFinite(error)) return [figure(error), "RMSE, on later data", { suffix: unit ?? "" }];
  return ["–", samples ? "not known yet" : "needs references"];
}

function health({ nodes, statuses }) {
  const [bad, waiting] = [tally(statuses, "bad"), tally(statuses, "quiet")];
  const suffix = `of ${compact(nodes)} in trouble`;
  if (bad.nodes) return [count(bad.nodes), bad.words, { suffix, tone: "bad" }];
  return [count(nodes), waiting.words || (nodes ? "all ok" : "none yet")];
}

function flow(line) {
  const quiet = line.last_seen && secondsSince(line.last_seen) > QUIET_SECONDS;
  const notes = [line.rejected && `${compact(line.rejected)} rejected`, quiet && `last heard ${ago(line.last_seen)}`];
  return [rate(line.rate), notes.filter(Boolean).join(", ") || "samples"];
}

export function figuresPanel({ separates }) {
  const spark = trace();
  const labels = ["Nodes", separates ? "Leak" : "Held-out error", "MSD", "Samples"];
  const [nodes, error, msd, samples] = labels.map((label) => tile(label));
  const ingest = tile("Ingest", html("dd", { class: "spark" }, spark.element));
  let readings = 0;
  let latest = null;

  function showSamples() {
    if (!latest) return;
    const total = latest.samples + readings;
    const note = readings ? plural(readings, "reading") : `round ${count(latest.round)}`;
    samples.set(total < 1e7 ? count(total) : compact(total), note);
  }

  return {
    element: html("dl", { class: "figures" }, ...[nodes, error, msd, samples, ingest].map((each) => each.element)),
    summary(summary) {
      const source = { truth: "against the truth", estimated: "estimated" }[summary.msd?.source];
      msd.set(decibels(summary.msd?.db), source ?? "not known yet");
      if (separates) error.set(...leak(summary));
      latest = summary;
      showSamples();
    },
    listed(line) {
      nodes.set(...health(line));
      if (!separates) error.set(...heldOut(line));
      ingest.set(...flow(line));
      spark.draw(line.rates, Math.max(2, line.rates.length), 0, Math.max(1, ...line.rates));
      readings = line.readings ?? 0;
      showSamples();
    },
  };
}
