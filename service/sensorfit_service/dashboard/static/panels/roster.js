// The nodes as a list, with problems first, and a search over all of them.

import { ago } from "../clock.js";
import { html, keyedList, setText } from "../dom.js";
import { count, figure } from "../format.js";
import { showStatus, toneOf } from "../status.js";
import { term } from "../terms.js";
import { card, segmented } from "../widgets/controls.js";

export const MOST_ROWS = 100;
const STEPS = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" };

export function rosterPanel({ separates, choose }) {
  let [names, entries, selected, worstFirst, listed, haveValues] = [[], [], null, false, true, false];

  function row(name) {
    const [status, value, number] = ["state", "number", "number"].map((kind) => html("span", { class: kind }));
    const attributes = { role: "option", title: name, onclick: () => choose(name) };
    return { element: html("button", attributes, html("bdi", {}, name), status, value, number), status, value, number };
  }

  function onkeydown(event) {
    if (!Object.hasOwn(STEPS, event.key)) return;
    event.preventDefault();
    const next = event.target[STEPS[event.key]];
    next?.focus();
    next?.click();
  }

  function matching() {
    const wanted = search.value.trim().toLowerCase();
    const found = [...names.keys()].filter((k) => !wanted || names[k].toLowerCase().includes(wanted));
    if (worstFirst) found.sort((a, b) => (entries[b].error ?? -1) - (entries[a].error ?? -1));
    const troubled = (k) => toneOf(entries[k].status) === "bad";
    return [...found.filter(troubled), ...found.filter((k) => !troubled(k))];
  }

  function draw() {
    const found = matching();
    const shown = found.slice(0, MOST_ROWS);
    const rows = arrange(shown.map((k) => names[k]));
    const tabStop = rows.has(selected) ? selected : names[shown[0]];
    for (const k of shown) {
      const { element, status, value, number } = rows.get(names[k]);
      element.ariaSelected = names[k] === selected;
      element.tabIndex = names[k] === tabStop ? 0 : -1;
      showStatus(status, entries[k].status);
      setText(value, haveValues ? figure(entries[k].value) : "");
      setText(number, separates ? ago(entries[k].last_seen) : figure(entries[k].error));
    }
    if (!listed) setText(remark, "Type a node’s whole name, and press Enter.");
    else if (found.length > shown.length)
      setText(remark, `${shown.length} of ${count(found.length)}. Search for the others.`);
    else if (!names.length) setText(remark, "A node joins with its first sample.");
    else setText(remark, found.length ? "" : "No node has such a name.");
  }

  function onsubmit(event) {
    event.preventDefault();
    const typed = [search.value, search.value.trim()];
    const name = listed ? (typed.find((each) => names.includes(each)) ?? names[matching()[0]]) : typed[1];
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
  const columns = ["Node", "Status", "", ""].map((text) => html("span", {}, text));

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
      [names, entries, listed, haveValues] = [nodes.names, nodes.entries, true, nodes.haveValues];
      const label = separates ? "Last heard" : nodes.errorLabel;
      setText(columns[2], haveValues ? "Latest" : "");
      if (!columns[3].textContent.startsWith(label)) columns[3].replaceChildren(term(label));
      draw();
    },
    listed: () => separates && draw(),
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
