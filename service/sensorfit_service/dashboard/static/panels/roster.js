// The nodes as a list, with problems first, and a search over all of them.

import { html, keyedList, setText } from "../dom.js";
import { compact, count, figure } from "../format.js";
import { toneOf } from "../status.js";
import { card, segmented } from "../widgets/controls.js";

const MOST_ROWS = 100;
const STEPS = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" };

export function rosterPanel(separates, choose) {
  const [field, label, format] = separates ? ["samples", "Samples", compact] : ["mse", "MSE", figure];
  let [names, entries, selected, worstFirst, listed] = [[], [], null, false, true];

  function row(name) {
    const [status, number] = [html("span", { class: "state" }), html("span", { class: "number" })];
    const attributes = { role: "option", title: name, onclick: () => choose(name) };
    return { element: html("button", attributes, html("bdi", {}, name), status, number), status, number };
  }

  function onkeydown(event) {
    if (!Object.hasOwn(STEPS, event.key)) return;
    event.preventDefault();
    const next = event.target[STEPS[event.key]];
    next?.focus();
    next?.click();
  }

  function matching() {
    const wanted = search.value.toLowerCase();
    const found = [...names.keys()].filter((k) => !wanted || names[k].toLowerCase().includes(wanted));
    if (worstFirst) found.sort((a, b) => (entries[b].mse ?? -1) - (entries[a].mse ?? -1));
    const troubled = (k) => toneOf(entries[k].status) === "bad";
    return [...found.filter(troubled), ...found.filter((k) => !troubled(k))];
  }

  function draw() {
    const found = matching();
    const shown = found.slice(0, MOST_ROWS);
    const rows = arrange(shown.map((k) => names[k]));
    const tabStop = rows.has(selected) ? selected : names[shown[0]];
    for (const k of shown) {
      const { element, status, number } = rows.get(names[k]);
      element.ariaSelected = names[k] === selected;
      element.tabIndex = names[k] === tabStop ? 0 : -1;
      status.dataset.tone = toneOf(entries[k].status);
      setText(status, entries[k].status);
      setText(number, format(entries[k][field]));
    }
    if (!listed) setText(remark, "Type a node’s whole name, and press Enter.");
    else if (found.length > shown.length)
      setText(remark, `${shown.length} of ${count(found.length)}. Search for the others.`);
    else setText(remark, names.length && !found.length ? "No node has such a name." : "");
  }

  function onsubmit(event) {
    event.preventDefault();
    const name = !listed || names.includes(search.value) ? search.value : names[matching()[0]];
    if (name) choose(name);
  }

  const search = html("input", {
    type: "search",
    placeholder: "Find a node",
    "aria-label": "Find a node",
    oninput: draw,
  });
  const list = html("div", { class: "rows", role: "listbox", "aria-label": "Nodes", onkeydown });
  const arrange = keyedList(list, row);
  const remark = html("p", { class: "remark" });
  const order = segmented("Order", ["In order", "Worst first"], (choice) => {
    worstFirst = choice === "Worst first";
    draw();
  });
  const columns = ["Node", "Status", label].map((text) => html("span", {}, text));

  return {
    element: card(
      "roster",
      "Nodes",
      separates ? [] : [order],
      html("form", { onsubmit }, search),
      html("div", { class: "columns" }, ...columns),
      list,
      remark,
    ),
    nodes(nodes) {
      [names, entries, listed] = [nodes.names, nodes.entries, true];
      draw();
    },
    tooManyNodes() {
      [names, entries, listed] = [[], [], false];
      draw();
    },
    selected(name) {
      selected = name;
      draw();
    },
  };
}
