// The list of networks, which shows trouble without one being opened.

import { ago } from "./clock.js";
import { html, keyedList, setText } from "./dom.js";
import { compact, decibels, measured, rate } from "./format.js";
import { routeTo } from "./route.js";
import { tally } from "./status.js";

function headline({ msd, holdout_rmse: error, unit }) {
  if (msd?.source === "truth") return decibels(msd.db);
  return Number.isFinite(error) ? `RMSE ${measured(error, unit)}` : "";
}

function entry(network) {
  const name = html("span", { class: "state name" }, html("span", {}, network));
  const [level, size, flow] = [1, 2, 3].map(() => html("small"));
  const trouble = html("small", { class: "trouble" });
  return {
    element: html("a", { href: routeTo(network), title: network }, name, level, size, flow, trouble),
    update(line, current) {
      const problems = line.failure ? "failed" : tally(line.statuses, "bad").words;
      this.element.setAttribute("aria-current", current ? "page" : "false");
      name.dataset.tone = problems ? "bad" : line.rate ? "good" : "quiet";
      setText(level, headline(line));
      setText(size, `${line.kind} · ${compact(line.nodes)} node${line.nodes === 1 ? "" : "s"}`);
      setText(flow, line.rate ? rate(line.rate) : line.last_seen ? ago(line.last_seen) : "idle");
      setText(trouble, problems);
    },
  };
}

export function sidebar(element) {
  const arrange = keyedList(element, entry);
  let before = null;
  return (lines, current) => {
    const entries = arrange(lines.map((line) => line.network));
    for (const line of lines) entries.get(line.network).update(line, line.network === current);
    if (current !== before) entries.get(current)?.element.scrollIntoView({ block: "nearest", inline: "nearest" });
    before = current;
  };
}
