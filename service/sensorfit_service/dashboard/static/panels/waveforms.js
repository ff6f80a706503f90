// The chosen node's latest channels, the sources found in them, and the channels once cleaned.

import { html, setText } from "../dom.js";
import { count } from "../format.js";
import { subscribe } from "../server.js";
import { channelNames, referenceNames } from "../spec.js";
import { card, pager } from "../widgets/controls.js";
import { trace } from "../widgets/trace.js";

const SAMPLES = 1000;
const ROWS = 8;
const FRAME_MS = 50;
/** A faster stream is watched in glimpses, so that neither the page nor the server is swamped. */
const MOST_CHARACTERS_PER_SECOND = 6e6;
const GROUPS = { channels: "Channels", sources: "Sources", cleaned: "Cleaned" };

function extent(values) {
  const known = values.filter((value) => value !== null);
  return [Math.min(...known), Math.max(...known)];
}

function group(title) {
  const rows = Array.from({ length: ROWS }, () => {
    const [label, note, line] = [html("bdi"), html("span", { class: "similarity" }), trace()];
    return {
      label,
      note,
      line,
      element: html("div", { class: "wave", hidden: "" }, html("p", {}, label, note), line.element),
    };
  });
  return { rows, element: html("div", {}, html("h3", {}, title), ...rows.map(({ element }) => element)) };
}

export function waveformPanel(path, signal) {
  const groups = Object.entries(GROUPS).map(([field, title]) => ({ field, ...group(title) }));
  const unit = html("bdi", { class: "unit" });
  const pages = pager("Rows shown", ROWS, draw);
  const button = html("button", { onclick: togglePause }, "Pause");
  let [spec, selected, similarity, paused, due] = [null, null, [], false, false];
  /** A sample has a vector for each group. Null stands for a gap. */
  let samples = [];
  let budget = { until: 0, left: 0 };

  function togglePause() {
    paused = !paused;
    setText(button, paused ? "Resume" : "Pause");
  }

  function draw() {
    due = false;
    if (!spec) return;
    const [channels, references] = [channelNames(spec, selected), referenceNames(spec)];
    const page = pages.page(channels.length);
    const column = (field, index) => samples.map((sample) => sample?.[field][index] ?? null);
    setText(unit, samples.some(Boolean) ? `${selected}, last ${count(SAMPLES)} samples` : "waiting for samples");
    for (const { field, rows } of groups) {
      rows.forEach(({ element, label, note, line }, i) => {
        const index = page[i];
        element.hidden = index === undefined || (field === "sources" && index >= (spec.sources ?? Infinity));
        if (element.hidden) return;
        const values = column(field, index);
        let [low, high] = extent(values);
        if (field === "cleaned") {
          // At least the channel's own span, so that what was removed shows.
          const [bottom, top] = extent(column("channels", index));
          const slack = Math.max(0, top - bottom - (high - low)) / 2;
          [low, high] = [low - slack, high + slack];
        }
        line.draw(values, SAMPLES, low, high);
        const referenced = field === "sources" && index < references.length;
        element.classList.toggle("referenced", referenced);
        setText(label, field !== "sources" ? channels[index] : (references[index] ?? `source ${index}`));
        setText(note, referenced ? `similarity ${similarity[index]?.toFixed(2) ?? "–"}` : "");
      });
    }
  }

  function markGap() {
    if (samples.at(-1)) samples.push(null);
  }

  function received(message, characters) {
    if (paused || "gap" in message) markGap();
    else {
      message.node.forEach((node, i) => {
        if (node === selected)
          samples.push({ channels: message.channels[i], sources: message.sources[i], cleaned: message.cleaned[i] });
      });
      samples = samples.slice(-SAMPLES);
      if (!due) setTimeout(draw, FRAME_MS);
      due = true;
    }
    if (performance.now() > budget.until)
      budget = { until: performance.now() + 1000, left: MOST_CHARACTERS_PER_SECOND };
    return (budget.left -= characters) > 0;
  }

  subscribe(`${path}/outputs`, { signal, received, closed: markGap });

  return {
    element: card(
      "waveforms",
      "Signals",
      [unit, pages.element, button],
      html("div", { class: "groups" }, ...groups.map(({ element }) => element)),
    ),
    spec(latest) {
      spec = latest;
      draw();
    },
    selected(name) {
      [selected, samples, similarity] = [name, [], []];
      draw();
    },
    node(node) {
      if (!paused) similarity = node.similarity ?? [];
    },
  };
}
