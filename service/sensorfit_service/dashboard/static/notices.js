// The pages that stand in for a network: none yet, no such one, one out of reach, and a server that wants a token.

import { html } from "./dom.js";
import { NETWORKS, address, hasToken, setToken, signOut } from "./server.js";

const notice = (title, ...body) => html("section", { class: "notice" }, html("h1", {}, title), ...body);
const paragraph = (text) => html("p", {}, text);
const commands = (...lines) => html("pre", {}, lines.join("\n"));

function curl(method, path, body) {
  const token = hasToken() ? ['  -H "Authorization: Bearer $SENSORFIT_TOKEN" \\'] : [];
  return [`curl -X ${method} ${address(NETWORKS + path)} \\`, ...token, `  --json '${JSON.stringify(body)}'`];
}

export function noNetworks() {
  const url = address(".").href.slice(0, -1);
  return notice(
    "No networks yet",
    paragraph("Send some samples, and they will appear here as they arrive."),
    html("h2", {}, "From simulated sensors"),
    commands(`sensorfit simulate --url ${url}`),
    html("h2", {}, "From a file"),
    commands(
      `sensorfit send readings.csv --network logger --url ${url} \\`,
      "  --node sensor --d reference --x pm --x rh",
    ),
    html("h2", {}, "From your own gateway"),
    commands(
      ...curl("PUT", "/street", { kind: "pooled", features: ["pm", "rh"] }),
      ...curl("POST", "/street/samples", { node: "a", d: 11.7, x: [10.6, 62.2] }),
    ),
  );
}

export function noSuchNetwork(name) {
  return notice(
    "No such network",
    paragraph(`This server has no network called “${name}”. It will show here if it is created.`),
  );
}

export function noAccess(name, allowed) {
  return notice(
    "No access",
    paragraph(`Your token is for the network “${allowed}” only. To see “${name}”, sign out and give another token.`),
    html("button", { class: "primary", onclick: signOut }, "Sign out"),
  );
}

export function tokenForm() {
  // The pattern is what a websocket's subprotocol may hold.
  const input = html("input", {
    id: "token",
    type: "password",
    required: "",
    title: "Letters, digits and . _ ~ + -",
    pattern: "\\s*[\\w.~+\\-]+\\s*",
  });
  const problem = html("p", { class: "problem", role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    problem.textContent = "";
  };
  const element = notice(
    "This server needs a token",
    paragraph("One that can read is enough. It is kept in this tab until you close it or sign out."),
    html(
      "form",
      { onsubmit },
      html("label", { for: "token" }, "Access token"),
      input,
      html("button", { class: "primary" }, "Unlock"),
    ),
    problem,
  );
  queueMicrotask(() => input.focus());
  return { element, problem };
}
