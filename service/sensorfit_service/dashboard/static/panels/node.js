// The chosen node: its status with the reason for it, when it was last heard, and its figures.

import { changeButton } from "../actions.js";
import { ago } from "../clock.js";
import { html, setText } from "../dom.js";
import { count, figure, measured } from "../format.js";
import { showStatus } from "../status.js";
import { term } from "../terms.js";
import { card } from "../widgets/controls.js";

const SENSOR_FACTS = [
  ["value", "Latest value", measured],
  ["quality", "Quality", String],
  ["holdout_rmse", "Held-out error", measured],
  ["last_seen", "Last heard", ago],
  ["samples", "Labelled", count],
  ["readings", "Readings", count],
  ["rejected", "Rejected", count],
  ["msd", "MSD", figure],
];
const SIGNAL_FACTS = [
  ["last_seen", "Last heard", ago],
  ["samples", "Samples", count],
  ["rank", "Rank", count],
  ["gaps", "Gaps", count],
];

export function nodePanel(network) {
  const title = html("bdi", {}, "Node");
  const status = html("span", { class: "state", hidden: "" });
  const detail = html("p", { class: "detail" });
  const facts = (network.separates ? SIGNAL_FACTS : SENSOR_FACTS).map(([field, label, format]) => {
    const value = html("dd");
    return { field, format, value, element: html("div", { hidden: "" }, html("dt", {}, term(label)), value) };
  });
  let [name, node, unit] = [null, {}, null];

  const reset = changeButton("Reset", network, () => ({
    question: `Reset “${name}”?`,
    consequence: "It forgets all that it has learnt, as is right when its hardware was replaced. The others go on.",
    changes: { reset: [name] },
  }));

  function show(latest) {
    node = latest;
    status.hidden = reset.hidden = !node.status;
    showStatus(status, node.status ?? "");
    setText(detail, node.detail ?? "");
    for (const { field, format, value, element } of facts) {
      element.hidden = !(field in node) || (field === "quality" && [null, "ok"].includes(node.quality));
      setText(value, format(node[field], unit));
    }
  }

  return {
    element: card("node", title, [status, reset], detail, html("dl", {}, ...facts.map(({ element }) => element))),
    listed(line) {
      unit = line.unit;
      show(node);
    },
    selected(chosen) {
      title.title = name = chosen;
      setText(title, name);
      show({});
    },
    node: show,
    noSuchNode: () => show({ detail: `This network has no node called “${name}”.` }),
  };
}
