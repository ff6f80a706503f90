// What a click does beyond the page: a change to a network, and a download.

import { html } from "./dom.js";
import { request } from "./server.js";

function dialog(title, text, ...buttons) {
  const element = html("dialog", { "aria-label": title, onclose: () => element.remove() });
  const leave = html("button", { autofocus: "", onclick: () => element.close() }, buttons.length ? "Cancel" : "Close");
  element.append(html("h2", {}, title), html("p", {}, text), html("footer", {}, leave, ...buttons));
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * A button that only an admin sees. On a click, `propose()` gives a `question`, its `consequence` and the `changes`
 * that a yes sends. The question is dropped with its network, so that a yes never reaches a later one of that name.
 */
export function changeButton(label, { path, signal }, propose) {
  function ask() {
    const { question, consequence, changes } = propose();
    function confirm() {
      asking.close();
      request(path, { method: "PATCH", body: changes }).catch((error) => dialog("The change failed", error.message));
    }
    const asking = dialog(
      question,
      consequence,
      html("button", { class: "primary", onclick: confirm }, button.textContent),
    );
    signal.addEventListener("abort", () => asking.close());
  }
  const button = html("button", { class: "change", onclick: ask }, label);
  return button;
}

/** A link could not carry the token. `wanted()` gives the `path`, its `query` and the `file`'s name. */
export function downloadButton(label, wanted) {
  async function download() {
    const { path, query, file } = wanted();
    const href = URL.createObjectURL(await request(path, { query, as: "blob" }));
    html("a", { href, download: file }).click();
    URL.revokeObjectURL(href);
  }
  const onclick = () => download().catch((error) => dialog("The download failed", error.message));
  return html("button", { class: "download", "aria-label": `Download ${label.toLowerCase()}`, onclick }, label);
}
