// One network's page: its panels, and the subscriptions that feed them.

import { html } from "./dom.js";
import { curvePanels } from "./panels/curves.js";
import { figuresPanel } from "./panels/figures.js";
import { graphPanel } from "./panels/graph.js";
import { headingPanel } from "./panels/heading.js";
import { nodePanel } from "./panels/node.js";
import { rosterPanel } from "./panels/roster.js";
import { waveformPanel } from "./panels/waveforms.js";
import { routeTo } from "./route.js";
import { NETWORKS, poll, subscribe } from "./server.js";

const SUMMARY_SECONDS = 0.25;
const THEORY_MS = 30_000;
const THEORY_RETRY_MS = 5000;

/** The larger a network, the less is asked of each node, and the less often. Past the last, nodes are looked up by name. */
const DETAIL = [
  { nodes: 200, interval: 0.5, links: true },
  { nodes: 1000, interval: 1, links: true },
  { nodes: 50_000, interval: 2, links: false },
];

/** Runs `start(key, signal)` whenever it is given a new key, and aborts the run before. */
function restarting(signal, start) {
  let current, life;
  signal.addEventListener("abort", () => life?.abort());
  return (key) => {
    if (life && key === current) return;
    life?.abort();
    [current, life] = [key, new AbortController()];
    start(key, life.signal);
  };
}

export function networkView({ network: name, kind }, signal) {
  const path = `${NETWORKS}/${name}`;
  const separates = kind === "iva";

  function choose(node) {
    history.replaceState(null, "", routeTo(name, node));
    select(node);
  }

  const panels = [
    headingPanel(name, kind),
    figuresPanel(separates),
    separates && waveformPanel(path, signal),
    curvePanels(path, separates, signal),
    !separates && graphPanel(choose, signal),
    rosterPanel(separates, choose),
    nodePanel(separates, signal),
  ].filter(Boolean);

  /** Each panel has a method for each kind of news that it cares about. */
  const tell = (news, value) => panels.forEach((panel) => panel[news]?.(value));

  let selected = null;
  const follow = restarting(signal, (chosen, signal) => {
    tell("selected", chosen);
    subscribe(`${path}/estimates`, {
      query: { nodes: chosen, interval: SUMMARY_SECONDS },
      signal,
      received: ({ round, nodes }) => Object.hasOwn(nodes, chosen) && tell("node", { ...nodes[chosen], round }),
      closed: (reason) => reason && tell("nodeProblem", reason),
    });
  });
  function select(chosen) {
    selected = chosen;
    follow(chosen);
  }

  const followNodes = restarting(signal, (detail, signal) => {
    if (!detail) return tell("tooManyNodes", DETAIL.at(-1).nodes);
    subscribe(`${path}/estimates`, {
      query: {
        fields: ["status", separates ? "samples" : "mse", ...(detail.links ? ["links"] : [])],
        interval: detail.interval,
      },
      signal,
      received({ nodes }) {
        const names = Object.keys(nodes);
        tell("nodes", { names, entries: names.map((each) => nodes[each]) });
        if (selected === null && names.length) select(names[0]);
      },
    });
  });

  const followTheory = restarting(signal, (settings, signal) => {
    if (!settings) return;
    poll(`${path}/theory`, {
      signal,
      received(theory) {
        tell("theory", theory);
        return theory.covered ? THEORY_MS : THEORY_RETRY_MS;
      },
      failed(error) {
        if (error.status === 413) tell("theory", { reason: error.message });
        return error.status === 413 ? THEORY_MS : THEORY_RETRY_MS;
      },
    });
  });

  poll(path, {
    signal,
    received(spec) {
      tell("spec", spec);
      followTheory(spec.step_size && JSON.stringify([spec.step_size, spec.combination]));
      return 5000 + (spec.nodes?.length ?? 0) + (spec.links?.length ?? 0);
    },
  });
  subscribe(`${path}/estimates`, {
    query: { nodes: "", interval: SUMMARY_SECONDS },
    signal,
    received: (summary) => tell("summary", summary),
  });

  return {
    name,
    element: html(
      "div",
      { class: `network ${separates ? "separation" : "regression"}` },
      ...panels.map((panel) => panel.element),
    ),
    update(line, wanted) {
      tell("listed", line);
      followNodes(DETAIL.find(({ nodes }) => line.nodes <= nodes));
      if (wanted !== null) select(wanted);
    },
  };
}
