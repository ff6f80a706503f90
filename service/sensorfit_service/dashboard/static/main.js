// Follows the list of networks and the address, and shows the view that they call for.

import { connectionIndicator, followStart } from "./connection.js";
import { setText } from "./dom.js";
import { ingestMeter } from "./ingest.js";
import { networkView } from "./network.js";
import { noNetworks, noSuchNetwork, tokenForm } from "./notices.js";
import { currentRoute } from "./route.js";
import { NETWORKS, hasToken, poll } from "./server.js";
import { sidebar } from "./sidebar.js";

const LISTING_MS = 1000;

const byId = (id) => document.getElementById(id);
const connection = connectionIndicator(byId("connection"), byId("stale"));
const showNetworks = sidebar(byId("networks"));
const withRates = ingestMeter();

let lines = null;
let shown = null;

/** The view with this key, made afresh unless it is on show already. */
function show(key, create) {
  if (shown?.key !== key) {
    shown?.life.abort();
    const life = new AbortController();
    shown = { key, life, view: create(life.signal) };
    byId("view").replaceChildren(shown.view.element);
  }
  return shown.view;
}

function render() {
  if (!lines) return;
  const route = currentRoute();
  const line = lines.find(({ network }) => network === (route.network ?? shown?.view.name));
  const chosen = line ?? (route.network ? undefined : lines[0]);
  showNetworks(lines, chosen?.network);
  document.title = chosen ? `${chosen.network} · sensorfit` : "sensorfit";
  if (chosen)
    show(`network ${chosen.network} ${chosen.kind}`, (signal) => networkView(chosen, signal)).update(
      chosen,
      route.node,
    );
  else if (lines.length) show(`missing ${route.network}`, () => ({ element: noSuchNetwork(route.network) }));
  else show("empty", () => ({ element: noNetworks() }));
}

addEventListener("hashchange", render);
followStart(byId("starting"));

poll(NETWORKS, {
  received({ networks }) {
    connection.answered();
    lines = withRates(networks);
    render();
    return LISTING_MS;
  },
  failed(error) {
    if (error.status !== 401 && error.status !== 403) return connection.failed();
    connection.answered({ needsToken: true });
    lines = null;
    showNetworks([]);
    setText(show("token", tokenForm).problem, hasToken() ? `Refused: ${error.message}` : "");
  },
});
