// A network's name and settings, and what has gone wrong with it.

import { html, setText } from "../dom.js";
import { plural } from "../format.js";
import { channelNames, featureNames, referenceNames } from "../spec.js";

const unbroken = (text) => text.replaceAll(" ", "\u00a0");

function settings(spec) {
  return [
    spec.features && plural(featureNames(spec).length, "feature"),
    spec.channels && plural(channelNames(spec, "").length, "channel"),
    spec.channels && referenceNames(spec).length && plural(referenceNames(spec).length, "reference"),
    spec.links && plural(spec.links.length, "link"),
    typeof spec.combination === "string" && `${spec.combination} combination`,
    spec.step_size && (typeof spec.step_size === "object" ? "a step for each node" : `step ${spec.step_size}`),
    spec.frozen && "frozen",
  ].filter(Boolean);
}

export function headingPanel(name, kind) {
  const facts = html("p", { class: "facts" });
  const failure = html("p", { class: "banner", role: "alert", hidden: "" });
  return {
    element: html(
      "div",
      { class: "heading" },
      html("h1", {}, name),
      html("span", { class: "badge" }, kind),
      facts,
      failure,
    ),
    spec: (spec) => setText(facts, settings(spec).map(unbroken).join(" · ")),
    listed(line) {
      failure.hidden = !line.failure;
      setText(failure, line.failure ?? "");
    },
  };
}
