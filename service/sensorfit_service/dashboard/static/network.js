// One network's page: its panels, and the requests and subscriptions that feed them all.

import { html } from "./dom.js";
import { attentionPanel } from "./panels/attention.js";
import { calibrationPanel } from "./panels/calibration.js";
import { curvePanels } from "./panels/curves.js";
import { figuresPanel } from "./panels/figures.js";
import { graphPanel } from "./panels/graph.js";
import { headingPanel } from "./panels/heading.js";
import { nodePanel } from "./panels/node.js";
import { rosterPanel } from "./panels/roster.js";
import { signalsPanel } from "./panels/signals.js";
import { valuePanels } from "./panels/values.js";
import { routeTo } from "./route.js";
import { NETWORKS, poll, restarting, subscribe } from "./server.js";

const SUMMARY_SECONDS = 0.25;
const THEORY_MS = 30_000;
const THEORY_RETRY_MS = 5000;

/** The larger a network, the less is asked of each node, and the less often. Past the last, nodes are looked up by name. */
const DETAIL = [
  { nodes: 200, interval: 0.5, fields: ["value", "links"] },
  { nodes: 1000, interval: 1, fields: ["value", "links"] },
  { nodes: 10_000, interval: 2, fields: [] },
  { nodes: 50_000, interval: 5, fields: [] },
];
const NODE_FIELDS = ["status", "detail", "last_seen", "holdout_rmse", "mse"];
/** Not the demixing, which is as large as the mixing and is not shown. */
const SIGNAL_FIELDS = "status,detail,last_seen,samples,rank,gaps,removed,left,similarity,bad_channels,mixing";

export function networkView(first, signal) {
  const { network: name, kind, id } = first;
  const path = `${NETWORKS}/${name}`;
  const separates = kind === "iva";
  let [line, selected, theory] = [first, null, null];

  function choose(node) {
    history.replaceState(null, "", routeTo(name, node));
    select(node);
  }

  const network = { name, kind, path, separates, signal, choose };
  const own = separates
    ? [nodePanel, signalsPanel, rosterPanel, curvePanels]
    : [rosterPanel, nodePanel, valuePanels, calibrationPanel, curvePanels, graphPanel];
  const panels = [headingPanel, figuresPanel, attentionPanel, ...own].map((panel) => panel(network));
  const element = html("div", { class: `network ${separates ? "separation" : "regression"}` });
  element.append(...panels.flatMap((panel) => panel.element));

  /** Each panel has a method for each kind of news that it cares about. */
  const tell = (news, ...values) => panels.forEach((panel) => panel[news]?.(...values));

  /** A later network of this name is ignored, until the listing replaces this view. */
  function followEstimates({ received, ...options }) {
    subscribe(`${path}/estimates`, { ...options, received: (message) => message.id === id && received(message) });
  }

  const followNode = restarting(signal, (chosen, signal) => {
    let present = false;
    function show(node) {
      if (node) tell("node", node);
      else if (present) tell("selected", chosen); // which clears all that was shown of it
      if (!node) tell("noSuchNode");
      present = Boolean(node);
    }
    tell("selected", chosen);
    followEstimates({
      query: { nodes: chosen, ...(separates && { fields: SIGNAL_FIELDS }) },
      interval: SUMMARY_SECONDS,
      signal,
      received: ({ nodes }) => show(Object.hasOwn(nodes, chosen) && nodes[chosen]),
      failed: (error) => error.status === 404 && show(null),
    });
  });
  function select(chosen) {
    selected = chosen;
    followNode(chosen);
  }

  const followNodes = restarting(signal, (detail, signal) => {
    if (!detail) return tell("tooManyNodes", DETAIL.at(-1).nodes);
    followEstimates({
      query: { fields: [...NODE_FIELDS, ...detail.fields] },
      interval: detail.interval,
      signal,
      received({ nodes, holdout_rmse: heldOut, readings }) {
        const names = Object.keys(nodes);
        const [field, label] = Number.isFinite(heldOut) ? ["holdout_rmse", "Held-out error"] : ["mse", "MSE"];
        const entries = names.map((each) => Object.assign(nodes[each], { error: nodes[each][field] }));
        tell("nodes", {
          names,
          entries,
          errorLabel: label,
          haveValues: readings > 0 && detail.fields.includes("value"),
        });
        if (selected === null && names.length) select(names[0]);
      },
    });
  });

  const followTheory = restarting(signal, (exists, signal) => {
    if (!exists) return;
    function received(latest) {
      theory = latest;
      tell("theory", theory);
    }
    poll(`${path}/theory`, {
      signal,
      stamp: () => `${line.revision} ${Math.floor(Date.now() / (theory?.covered ? THEORY_MS : THEORY_RETRY_MS))}`,
      received,
      failed(error) {
        if (error.status === 413) received({ reason: error.message });
        return error.status === 413 ? THEORY_MS : THEORY_RETRY_MS;
      },
    });
  });

  poll(path, {
    signal,
    stamp: () => line.revision,
    received(spec) {
      tell("spec", spec);
      followTheory("step_size" in spec);
      return 0;
    },
  });
  followEstimates({
    query: { nodes: "" },
    interval: SUMMARY_SECONDS,
    signal,
    received: (summary) => tell("summary", summary),
  });

  return {
    name,
    element,
    update(latest, wanted) {
      line = latest;
      tell("listed", line);
      element.classList.toggle("studied", line.msd?.source === "truth" || Boolean(theory?.covered));
      followNodes(DETAIL.find(({ nodes }) => line.nodes <= nodes));
      if (wanted !== null) select(wanted);
    },
  };
}
