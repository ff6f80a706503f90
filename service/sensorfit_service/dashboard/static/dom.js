// Building elements. A string given as a child is always text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Leaves equal text alone, so that it stays selected and is not announced again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Keeps one child of `parent` for each key, so that a click or the focus outlives an update. */
export function keyedList(parent, create) {
  let items = new Map();
  return (keys) => {
    const focused = document.activeElement;
    items = new Map(keys.map((key) => [key, items.get(key) ?? create(key)]));
    const elements = [...items.values()].map((item) => item.element);
    if (elements.length !== parent.children.length || elements.some((each, i) => each !== parent.children[i])) {
      parent.replaceChildren(...elements);
      if (parent.contains(focused)) focused.focus({ preventScroll: true });
    }
    return items;
  };
}

/** Calls `resized(width, height)` whenever the element gets a size, until the signal aborts. */
export function onResize(element, signal, resized) {
  const observer = new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width) resized(Math.floor(contentRect.width), Math.floor(contentRect.height));
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

const pageStyle = getComputedStyle(document.documentElement);

/** A colour of the theme, for a canvas. */
export const themed = (name) => pageStyle.getPropertyValue(`--${name}`);
