// The list of networks.

import { html, keyedList, setText } from "./dom.js";
import { compact, decibels, rate } from "./format.js";
import { routeTo } from "./route.js";

function entry(network) {
  const name = html("span", { class: "state name" }, html("span", {}, network));
  const [msd, size, flow] = [1, 2, 3].map(() => html("small"));
  return {
    element: html("a", { href: routeTo(network), title: network }, name, msd, size, flow),
    update(line, current) {
      this.element.setAttribute("aria-current", current ? "page" : "false");
      name.dataset.tone = line.failure ? "bad" : line.rate ? "good" : "quiet";
      setText(msd, line.msd ? decibels(line.msd.db) : "");
      setText(size, `${line.kind} · ${compact(line.nodes)} node${line.nodes === 1 ? "" : "s"}`);
      setText(flow, line.failure ? "failed" : line.rate === 0 ? "idle" : rate(line.rate));
    },
  };
}

export function sidebar(element) {
  const arrange = keyedList(element, entry);
  return (lines, current) => {
    const entries = arrange(lines.map((line) => line.network));
    for (const line of lines) entries.get(line.network).update(line, line.network === current);
  };
}
