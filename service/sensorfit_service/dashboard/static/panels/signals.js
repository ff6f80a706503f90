// The chosen node's signals: the sources that are removed, the channels raw and cleaned, and the other sources.

import { changeButton } from "../actions.js";
import { ago, secondsSince } from "../clock.js";
import { html, keyedList, onResize, setText } from "../dom.js";
import { hundredths, percent, tick } from "../format.js";
import { poll, restarting } from "../server.js";
import { median, recording } from "../signals/recording.js";
import { patternSketch, spectrumSketch, waveRow } from "../signals/rows.js";
import { sized, steady } from "../signals/scale.js";
import { channelNames, referenceNames } from "../spec.js";
import { term } from "../terms.js";
import { card, pager, segmented, setOptions } from "../widgets/controls.js";

const CHANNEL_ROWS = 16;
const SOURCE_ROWS = 8;
const [FRAME_MS, IDLE_MS] = [50, 250];
const SECONDS = { "5 s": 5, "10 s": 10, "2 s": 2 };
const SAMPLES_WITHOUT_RATE = 1000;
const AXIS_STEPS = 5;
const HEADROOM = 1.5;
/** A channel this many times larger or smaller than the rest is in other units, and gets a scale of its own. */
const OTHER_UNITS = 20;

function group(title, makeRow, ...controls) {
  const [list, axis] = [html("div"), html("div", { class: "axis" })];
  const header = html("header", {}, html("h3", {}, term(title)), ...controls);
  return {
    axis,
    arrange: keyedList(list, makeRow),
    element: html("section", { "data-group": title }, header, list, axis),
  };
}

export function signalsPanel(network) {
  const { path, signal, choose } = network;
  let [spec, name, node, held] = [null, null, {}, recording()];
  let [seconds, paused, heardAt, sketched, scales] = [Object.values(SECONDS)[0], false, null, false, new Map()];

  function toggling(row) {
    const removed = node.removed ?? [];
    const keeps = removed.includes(row);
    return {
      question: `${keeps ? "Keep" : "Remove"} source ${row}?`,
      consequence: `Every node’s cleaned channels will ${keeps ? "hold it" : "leave it out"}, and the choice is no longer automatic.`,
      changes: { remove: keeps ? removed.filter((each) => each !== row) : [...removed, row] },
    };
  }

  const sourceRow = (action) => (row) => {
    const [spectrum, pattern] = [spectrumSketch(), patternSketch()];
    const button = changeButton(action, network, () => toggling(row));
    return { ...waveRow(spectrum.element, pattern.element, button), spectrum, pattern };
  };
  const [channelPages, sourcePages] = [
    pager("Channels shown", CHANNEL_ROWS, redraw),
    pager("Sources shown", SOURCE_ROWS, redraw),
  ];
  const legend = html("ul", { class: "legend" }, html("li", { class: "raw" }, "raw"), html("li", {}, "cleaned"));
  const automatic = changeButton("Choose automatically", network, () => ({
    question: "Choose the removed sources automatically?",
    consequence: "The cleaned channels leave out the blinks and the references’ sources, and no others.",
    changes: { remove: "references" },
  }));
  const groups = [
    group("Removed", sourceRow("Keep")),
    group("Channels", () => waveRow(), legend, channelPages.element),
    group("Sources", sourceRow("Remove"), automatic, sourcePages.element),
  ];

  const spanOf = (seconds) => (spec.sample_rate ? Math.ceil(seconds * spec.sample_rate) : SAMPLES_WITHOUT_RATE);
  const scaleOf = (key, reach) => scales.set(key, steady(scales.get(key), reach)).get(key);

  function drawChannels(rows, shown, span, sizes) {
    const names = channelNames(spec, name);
    const cleaned = new Map([...rows.keys()].map((channel) => [channel, sized(shown.cleaned(channel))]));
    const usual = median([...cleaned.values()].map(({ reach }) => reach));
    for (const [channel, row] of rows) {
      const [raw, { reach, body }] = [sized(shown.raw(channel)), cleaned.get(channel)];
      const bad = Boolean(node.bad_channels?.includes(channel));
      const alike = bad || (reach < OTHER_UNITS * usual && reach > usual / OTHER_UNITS);
      const amplitude = scaleOf(alike ? "channels" : `channel ${channel}`, HEADROOM * (alike ? usual : reach));
      // A blink may leave its lane, but mains or drift would bury the neighbours, so it shrinks the raw trace.
      const buries = raw.body > 2 * body && raw.body > amplitude;
      const rawAmplitude = buries ? Math.max(amplitude, scaleOf(`raw ${channel}`, HEADROOM * raw.body)) : amplitude;
      const traces = [
        { ...raw, amplitude: rawAmplitude, colour: "raw" },
        { ...cleaned.get(channel), amplitude, colour: "line-0" },
      ];
      row.draw(shown.ages, span, traces, sizes.get(row));
      const notes = [bad && "bad channel", rawAmplitude > amplitude && `raw ±${tick(rawAmplitude)}`];
      setText(row.label, names[channel]);
      setText(row.note, notes.filter(Boolean).join(", "));
      row.element.classList.toggle("bad", bad);
    }
  }

  function drawSources(rows, shown, span, sizes, colour, sketching) {
    const [channels, references] = [channelNames(spec, name), referenceNames(spec)];
    for (const [index, row] of rows) {
      const source = sized(shown.source(index));
      const amplitude = scaleOf(`source ${index}`, HEADROOM * source.reach);
      row.draw(shown.ages, span, [{ ...source, amplitude, colour }], sizes.get(row));
      const [similarity, left] = [node.similarity?.[index], node.left?.[node.removed?.indexOf(index)]];
      const notes = [
        Number.isFinite(similarity)
          ? `similarity ${hundredths(similarity)} to ${references[index]}`
          : Number.isFinite(left) && references[index],
        Number.isFinite(left) && `${percent(left)} left`,
      ];
      setText(row.label, `source ${index}`);
      setText(row.note, notes.filter(Boolean).join(", "));
      if (!sketching) continue;
      row.spectrum.draw(source.values, shown.ages, spec.sample_rate);
      row.pattern.draw(node.mixing?.slice(0, channels.length).map((weights) => weights[index]) ?? [], channels);
    }
  }

  /** The spectra and patterns cost more than the traces, and are only drawn with each listing, once a second. */
  function draw(sketching) {
    if (!spec) return;
    const rate = spec.sample_rate;
    const span = Math.min(held.capacity || Infinity, spanOf(seconds));
    const shown = held.window(span);
    const sources = [...Array(Math.min(held.sources, node.rank ?? Infinity)).keys()];
    const removed = sources.filter((row) => node.removed?.includes(row));
    const others = sources.filter((row) => !removed.includes(row));
    const channels = channelPages.page(channelNames(spec, name)).filter((channel) => channel < held.channels);
    const indices = [removed, channels, sourcePages.page(others).map((i) => others[i])];
    const rows = groups.map(({ element, axis, arrange }, i) => {
      element.hidden = !indices[i].length;
      const marks = Array.from({ length: AXIS_STEPS + 1 }, (_, step) =>
        tick((step / AXIS_STEPS - 1) * Number((span / (rate ?? 1)).toPrecision(3))),
      );
      marks.push(`${marks.pop()} ${rate ? "s" : "samples"}`);
      if (axis.textContent !== marks.join("")) axis.replaceChildren(...marks.map((mark) => html("span", {}, mark)));
      return arrange(indices[i]);
    });
    const sizes = new Map(rows.flatMap((each) => [...each.values()]).map((row) => [row, row.size()]));
    sketched = sketching;
    drawSources(rows[0], shown, span, sizes, "line-1", sketching);
    drawChannels(rows[1], shown, span, sizes);
    drawSources(rows[2], shown, span, sizes, "line-2", sketching);
    setText(empty, shown.ages.length || !node.status ? "" : "The server holds no recent samples of this node.");
    showAge();
  }

  function redraw() {
    draw(true);
  }

  function showAge() {
    const old = heardAt && secondsSince(heardAt) >= 3;
    setText(age, [paused && "paused", old && `ends ${ago(heardAt)}`].filter(Boolean).join(", "));
    age.dataset.tone = old && !paused ? "bad" : "";
  }

  // While paused, each node that is chosen is still fetched once.
  const follow = restarting(signal, (_, signal) => {
    if (!spec || !node.status || (paused && held.next)) return;
    const query = { node: name, after: held.next, last: spanOf(Math.max(...Object.values(SECONDS))) + 1 };
    poll(`${path}/signals`, {
      query,
      as: "arrayBuffer",
      signal,
      stamp: () => paused || performance.now(),
      received(reply) {
        const [before, began] = [held.next, performance.now()];
        held.add(reply);
        query.after = held.next;
        heardAt = node.last_seen;
        if (before === held.next) return IDLE_MS;
        draw(before === 0);
        return Math.max(FRAME_MS, 2 * (performance.now() - began));
      },
    });
  });
  const restart = () => follow(JSON.stringify([spec && node.status && name, paused]));

  function togglePause() {
    paused = !paused;
    setText(pause, paused ? "Resume" : "Pause");
    restart();
    redraw();
  }

  const nodes = html("select", { "aria-label": "Node shown", onchange: () => choose(nodes.value) });
  const [age, empty] = [html("span", { class: "unit age" }), html("p", { class: "remark" })];
  const pause = html("button", { onclick: togglePause }, "Pause");
  const length = segmented("Time shown", Object.keys(SECONDS), (choice) => {
    seconds = SECONDS[choice];
    redraw();
  });
  const element = card("signals", "Signals", [nodes, age, length, pause], empty, ...groups.map((each) => each.element));
  // The controls and what is removed stay in sight while the other rows scroll by.
  element.prepend(html("div", { class: "pinned" }, element.firstChild, groups[0].element));
  onResize(element, signal, redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal });

  return {
    element,
    listed: () => (sketched ? showAge() : redraw()),
    spec(latest) {
      spec = latest;
      setOptions(nodes, spec.nodes);
      nodes.value = name;
      automatic.hidden = spec.remove === "references";
      length.hidden = !spec.sample_rate;
      restart();
      redraw();
    },
    selected(chosen) {
      [name, node, held, heardAt, scales] = [chosen, {}, recording(), null, new Map()];
      nodes.value = name;
      restart();
      redraw();
    },
    node(latest) {
      const rearranged = String([latest.removed, latest.bad_channels]) !== String([node.removed, node.bad_channels]);
      node = latest;
      restart();
      sketched = false;
      if (rearranged) redraw();
    },
  };
}
