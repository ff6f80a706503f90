// The nodes that need attention, each with its reason and when it was last heard.

import { ago } from "../clock.js";
import { html, keyedList, setText } from "../dom.js";
import { count } from "../format.js";
import { showStatus, toneOf } from "../status.js";
import { card } from "../widgets/controls.js";

const MOST_ROWS = 50;

export function attentionPanel({ choose }) {
  let troubled = new Map();

  function row(name) {
    const [status, reason, heard] = ["state", "reason", "heard"].map((kind) => html("span", { class: kind }));
    function onclick() {
      choose(name);
      element.parentNode.querySelector(".card.node").scrollIntoView({ behavior: "smooth" });
    }
    return {
      element: html("button", { onclick }, html("bdi", {}, name), status, reason, heard),
      status,
      reason,
      heard,
    };
  }

  function draw() {
    element.hidden = !troubled.size;
    for (const [name, { status, reason, heard }] of arrange([...troubled.keys()].slice(0, MOST_ROWS))) {
      const node = troubled.get(name);
      showStatus(status, node.status);
      setText(reason, node.detail ?? "");
      setText(heard, node.last_seen ? `last heard ${ago(node.last_seen)}` : "never heard");
    }
    setText(remark, troubled.size > MOST_ROWS ? `And ${count(troubled.size - MOST_ROWS)} more.` : "");
  }

  const [list, remark] = [html("div", { class: "cases" }), html("p", { class: "remark" })];
  const arrange = keyedList(list, row);
  const element = card("attention", "Needs attention", [], list, remark);
  return {
    element,
    listed: draw,
    nodes({ names, entries }) {
      troubled = new Map(entries.flatMap((node, k) => (toneOf(node.status) === "bad" ? [[names[k], node]] : [])));
      draw();
    },
    tooManyNodes: () => troubled.clear(),
  };
}
