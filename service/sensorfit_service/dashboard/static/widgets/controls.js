// Cards, and the controls in their headers.

import { html } from "../dom.js";
import { term } from "../terms.js";

let groups = 0;

export function card(kind, title, controls, ...body) {
  const heading = html("h2", {}, term(title));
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

/** Gives a `select` these options, and leaves it alone, open or not, if it has them. */
export function setOptions(select, texts) {
  if (texts.length === select.length && texts.every((text, i) => text === select[i].value)) return;
  select.replaceChildren(...texts.map((text) => html("option", { value: text }, text)));
}

/** Steps through a long list. It shows only while there is more than one page. */
export function pager(label, size, changed) {
  const element = html("select", { "aria-label": label, hidden: "", onchange: changed });
  return {
    element,
    /** The indices of the names that are on the current page. */
    page(names) {
      const range = (_, i) => `${names[i * size]} to ${names[Math.min(names.length, (i + 1) * size) - 1]}`;
      setOptions(element, Array.from({ length: Math.ceil(names.length / size) }, range));
      element.hidden = names.length <= size;
      return [...names.keys()].slice(element.selectedIndex * size).slice(0, size);
    },
  };
}
