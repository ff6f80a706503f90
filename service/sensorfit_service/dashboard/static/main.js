// Follows the list of networks and the address, and shows the view that they call for.

import { setClock } from "./clock.js";
import { connectionIndicator, followStart } from "./connection.js";
import { setText } from "./dom.js";
import { ingestMeter } from "./ingest.js";
import { networkView } from "./network.js";
import { noAccess, noNetworks, noSuchNetwork, tokenForm } from "./notices.js";
import { currentRoute } from "./route.js";
import { NETWORKS, hasToken, poll, signOut } from "./server.js";
import { sidebar } from "./sidebar.js";

const LISTING_MS = 1000;

const byId = (id) => document.getElementById(id);
const connection = connectionIndicator(byId("connection"), byId("stale"), byId("sockets"));
const showNetworks = sidebar(byId("networks"));
const withRates = ingestMeter();

let lines = null;
let access = null;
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
  if (chosen) {
    // A network that was deleted and made again has another id, and nothing of the old one may stay on show.
    const view = show(`network ${chosen.network} ${chosen.id}`, (signal) => networkView(chosen, signal));
    view.update(chosen, route.node);
  } else if (access.network && route.network && route.network !== access.network)
    show(`closed ${route.network}`, () => ({ element: noAccess(route.network, access.network) }));
  else if (lines.length) show(`missing ${route.network}`, () => ({ element: noSuchNetwork(route.network) }));
  else show("empty", () => ({ element: noNetworks() }));
}

addEventListener("hashchange", render);
byId("sign-out").addEventListener("click", signOut);
followStart(byId("starting"));

poll(NETWORKS, {
  received(listing) {
    connection.answered();
    setClock(listing.now);
    [lines, access] = [withRates(listing.networks), listing.access];
    byId("sign-out").hidden = !hasToken();
    document.body.classList.toggle("may-change", access.right === "admin");
    render();
    return LISTING_MS;
  },
  failed(error) {
    if (error.status !== 401 && error.status !== 403) return connection.failed();
    connection.answered({ needsToken: true });
    lines = null;
    showNetworks([]);
    document.title = "sensorfit";
    setText(show("token", tokenForm).problem, hasToken() ? `Refused: ${error.message}` : "");
  },
});
