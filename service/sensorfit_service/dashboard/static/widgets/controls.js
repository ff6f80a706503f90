// Cards, and the controls in their headers.

import { html } from "../dom.js";

let groups = 0;

export function card(kind, title, controls, ...body) {
  const heading = html("h2", {}, title);
  return html("section", { class: `card ${kind}` }, html("header", {}, heading, ...controls), ...body);
}

/** Radio buttons in a row. The first is on. */
export function segmented(label, choices, changed) {
  const name = `choice-${groups++}`;
  const buttons = choices.map((choice, i) => {
    const input = html("input", { type: "radio", name, onchange: () => changed(choice) });
    input.checked = i === 0;
    return html("label", {}, input, choice);
  });
  return html("div", { class: "segmented", role: "radiogroup", "aria-label": label }, ...buttons);
}

/** Steps through a long list. It shows only while there is more than one page. */
export function pager(label, size, changed) {
  const element = html("select", { "aria-label": label, hidden: "", onchange: changed });
  let total = 0;
  return {
    element,
    /** The indices on the current page of so many items. */
    page(items) {
      if (items !== total) {
        total = items;
        const range = (_, i) => html("option", {}, `${i * size + 1}–${Math.min(items, (i + 1) * size)} of ${items}`);
        element.replaceChildren(...Array.from({ length: Math.ceil(items / size) }, range));
        element.hidden = items <= size;
      }
      const first = Math.max(0, element.selectedIndex) * size;
      return Array.from({ length: Math.min(size, items - first) }, (_, i) => first + i);
    },
  };
}
