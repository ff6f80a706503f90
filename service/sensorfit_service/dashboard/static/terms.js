// What the page's terms mean. Each is explained where it stands, on a click, a tap or a hover.

import { html } from "./dom.js";

const QUALITIES =
  "Extrapolated lies outside what the references covered, imputed lacks a feature, suspect comes from a node that is " +
  "stuck or drifting, and invalid has no value.";

const MEANINGS = {
  "Held-out error":
    "How far calibrated values lie from the reference, as a root mean square (RMSE) in the reference's units. Each " +
    "is made with the calibration as it stood a good while earlier, as it would be in the field.",
  "Prediction error":
    "The root mean square (RMSE) of the calibrated value less the reference. Held-out uses the calibration of a good " +
    "while earlier. Next sample uses the very latest, which flatters it. Solo filters do not cooperate.",
  MSD:
    "Mean squared deviation: how far the learnt weights lie from the true ones. 10 dB less is ten times smaller. " +
    "Without a given truth it is estimated from the samples.",
  "Weight error":
    "The MSD after each round, which is one step of learning with at most a sample from each node. Theory is the " +
    "level at which the MSD should settle with these settings.",
  "Demixing error": "The MSD of the rows that separate the sources, after each round: one sample from each node.",
  MSE: "The running mean squared error of each labelled sample's prediction, made just before learning from it.",
  Leak:
    "How much of the other sources is left in each source; 0 is none. It is the inter-symbol interference (ISI) " +
    "where the true mixing was given, and otherwise the crosstalk estimated from the signals.",
  Nodes:
    "A node is one sensor or headset. It is in trouble when it is silent, stuck, drifting or otherwise unfit. " +
    "One that is warming has too few samples as yet.",
  Ingest: "Samples taken in each second. Rejected ones were malformed or out of range.",
  Samples: "All that were taken in. One with a reference is learnt from; a reading has none, and is only calibrated.",
  Labelled: "Samples that came with a reference, and were learnt from.",
  Readings: "Samples without a reference. They are calibrated, and change no weight.",
  Rejected: "Samples that were malformed or out of range.",
  Quality: QUALITIES,
  "Calibrated values":
    "Each reading as it was answered at the time, in the band that should hold 95% of references. A sample that came " +
    "with its reference is drawn with today’s calibration. " +
    `Shading gives its quality. ${QUALITIES}`,
  "Against the reference":
    "A dot for each of the newest references, at the value that today’s calibration gives. It has learnt from them, " +
    "so the held-out error is the fairer judge.",
  Calibration: "The best straight line over the usual range: the intercept, plus each feature times its weight.",
  Rank: "How many sources the channels hold. Flat or copied channels lower it.",
  Gaps: "How often the ticks have jumped, as when samples are lost.",
  Removed:
    "Sources that the cleaned channels leave out. Similarity is a source's likeness to its reference, from −1 to 1. " +
    "Left is the share of the artefact that lately got through.",
  Channels:
    "Raw as sent, and cleaned: filtered, less the removed sources. Each trace is centred on its own median. A raw " +
    "one that had to be shrunk has its own scale under its name.",
  Sources:
    "The independent signals that were found in the channels. Beside each are its power by frequency, on logarithmic " +
    "axes, and its pattern: how strongly it shows in each channel.",
};

/** The label as plain text, if it needs no explanation. */
export function term(label) {
  if (!Object.hasOwn(MEANINGS, label)) return label;
  const meaning = html("span", { popover: "" });
  meaning.addEventListener("beforetoggle", ({ newState }) => {
    meaning.textContent = newState === "open" ? MEANINGS[label] : "";
  });
  const button = html("button", { class: "plain", title: MEANINGS[label] }, label);
  button.popoverTargetElement = meaning;
  return html("span", { class: "term" }, button, meaning);
}
