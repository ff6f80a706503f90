// The row of headline figures.

import { html, setText } from "../dom.js";
import { compact, count, decibels, duration, figure, rate } from "../format.js";
import { toneOf } from "../status.js";
import { trace } from "../widgets/trace.js";

const QUIET_SECONDS = 5;

function tile(label, ...more) {
  const [value, note] = [html("dd", { class: "value" }, "–"), html("dd", { class: "note" })];
  return {
    element: html("div", { "data-figure": label }, html("dt", {}, label), value, note, ...more),
    set(text, remark, tone = "") {
      setText(value, text);
      setText(note, remark);
      note.dataset.tone = tone;
    },
  };
}

const leak = ({ isi, crosstalk }) =>
  isi === null ? [figure(crosstalk), "estimated crosstalk"] : [figure(isi), "ISI, against the truth"];

function errorNote({ mse, cooperation_gain_db: gain }) {
  if (mse === null) return "no predictions yet";
  if (!Number.isFinite(gain)) return "on unseen samples";
  return `${decibels(Math.abs(gain))} ${gain < 0 ? "worse" : "better"} than solo`;
}

export function figuresPanel(separates) {
  const spark = trace();
  const [msd, error, nodes, samples] = ["MSD", separates ? "Leak" : "MSE", "Nodes", "Samples"].map((label) =>
    tile(label),
  );
  const ingest = tile("Ingest", html("dd", { class: "spark" }, spark.element));
  let health = [""];
  return {
    element: html("dl", { class: "figures" }, ...[msd, error, ingest, nodes, samples].map((each) => each.element)),
    summary(summary) {
      const source = { truth: "against the truth", estimated: "estimated" }[summary.msd?.source];
      msd.set(decibels(summary.msd?.db), source ?? "not known yet");
      if (separates) error.set(...leak(summary));
      else error.set(figure(summary.mse), errorNote(summary));
      samples.set(
        summary.samples < 1e7 ? count(summary.samples) : compact(summary.samples),
        `round ${count(summary.round)}`,
      );
    },
    listed(line) {
      const quiet = line.quietSeconds > QUIET_SECONDS;
      const note = quiet ? `none for ${duration(line.quietSeconds)}` : "samples";
      if (line.rejected)
        ingest.set(rate(line.rate), `${compact(line.rejected)} rejected${quiet ? `, ${note}` : ""}`, "bad");
      else ingest.set(rate(line.rate), note);
      spark.draw(line.rates, Math.max(2, line.rates.length), 0, Math.max(1, ...line.rates));
      nodes.set(count(line.nodes), ...health);
    },
    nodes({ entries }) {
      const having = (tone) => entries.filter(({ status }) => toneOf(status) === tone).length;
      const [bad, quiet] = [having("bad"), having("quiet")];
      if (bad) health = [`${count(bad)} need${bad === 1 ? "s" : ""} attention`, "bad"];
      else health = [quiet ? `${count(quiet)} waiting` : entries.length ? "all ok" : "none yet"];
      nodes.set(count(entries.length), ...health);
    },
    tooManyNodes: () => (health = [""]),
  };
}
