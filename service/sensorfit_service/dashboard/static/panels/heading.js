// A network's name and settings, and what has gone wrong with it.

import { changeButton } from "../actions.js";
import { html, setText } from "../dom.js";
import { plural } from "../format.js";
import { channelNames, featureNames, referenceNames } from "../spec.js";

const unbroken = (text) => text.replaceAll(" ", "\u00a0");

function sharing(shared) {
  if (Array.isArray(shared)) return `${shared.length} shared`;
  return shared?.basis ? `${plural(shared.basis[0].length, "shared direction")}` : shared && `${shared} shared`;
}

function settings(spec) {
  const references = spec.channels && referenceNames({ ...spec, blinks: false }).length;
  return [
    spec.features && plural(featureNames(spec).length, "feature"),
    spec.channels && plural(channelNames(spec, "").length, "channel"),
    references && plural(references, "reference"),
    spec.blinks && "finds blinks",
    spec.sample_rate && `${spec.sample_rate} Hz`,
    spec.links && plural(spec.links.length, "link"),
    spec.links && sharing(spec.shared),
    typeof spec.combination === "string" && `${spec.combination} combination`,
    spec.step_size && (typeof spec.step_size === "object" ? "a step for each node" : `step ${spec.step_size}`),
  ].filter(Boolean);
}

const FREEZE = {
  question: "Freeze this network?",
  consequence: "It stops learning. Samples are still stored, and answered with what it has learnt.",
  changes: { frozen: true },
};
const UNFREEZE = {
  question: "Unfreeze this network?",
  consequence: "It learns from the samples that come from now on.",
  changes: { frozen: false },
};

export function headingPanel(network) {
  const facts = html("p", { class: "facts" });
  const frozen = html("span", { class: "badge", hidden: "" }, "frozen");
  const freeze = changeButton("Freeze", network, () => (frozen.hidden ? FREEZE : UNFREEZE));
  const failure = html("p", { class: "banner", role: "alert", hidden: "" });
  const title = [html("h1", {}, network.name), html("span", { class: "badge" }, network.kind)];
  return {
    element: html("div", { class: "heading" }, ...title, frozen, facts, freeze, failure),
    spec(spec) {
      setText(facts, settings(spec).map(unbroken).join(" · "));
      frozen.hidden = !spec.frozen;
      setText(freeze, spec.frozen ? "Unfreeze" : "Freeze");
    },
    listed(line) {
      failure.hidden = !line.failure;
      setText(failure, line.failure ?? "");
    },
  };
}
