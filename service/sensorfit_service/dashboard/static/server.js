// Requests and subscriptions. Each one lasts until its AbortSignal aborts, and outlives a server that goes away.

const TOKEN = "sensorfit.token";
const TIMEOUT_MS = 30_000;
const RETRY_MS = 1000;

export const NETWORKS = "v1/networks";

const sockets = new Set();

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/** Relative to the page, so that a proxy may put the server under any path. */
export function address(path, query = {}) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  return url;
}

async function get(path) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(address(path), { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.error?.message ?? response.statusText);
  return body;
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A tab that nobody sees costs the server nothing. */
async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Gets a path again and again. `received` and `failed` may return the milliseconds until the next time. */
export async function poll(path, { signal, received, failed = () => {} }) {
  while (!signal?.aborted) {
    const handle = await get(path).then(
      (body) => () => received(body),
      (error) => () => failed(error),
    );
    if (signal?.aborted) return;
    await pause(handle() ?? RETRY_MS);
    await visible();
  }
}

/**
 * Calls `received(message, characters)` for each message; if it returns false, the socket closes for a while.
 * `closed` gets the server's reason, or an empty one.
 */
export async function subscribe(path, { query, signal, received, closed = () => {} }) {
  const url = address(path, query);
  url.protocol = url.protocol.replace("http", "ws");
  while (!signal.aborted) {
    const socket = new WebSocket(url, hasToken() ? ["sensorfit", `token.${sessionStorage.getItem(TOKEN)}`] : []);
    let leave;
    const reason = await new Promise((resolve) => {
      leave = () => resolve("");
      socket.onclose = (event) => resolve(event.reason);
      socket.onmessage = ({ data }) => {
        if (document.hidden || received(JSON.parse(data), data.length) === false) leave();
      };
      signal.addEventListener("abort", leave);
      sockets.add(leave);
    });
    sockets.delete(leave);
    signal.removeEventListener("abort", leave);
    socket.onmessage = null;
    socket.close();
    if (signal.aborted) return;
    closed(reason);
    await pause(RETRY_MS);
    await visible();
  }
}

/** After an outage a socket can look open and be dead. */
export function reopenSockets() {
  for (const leave of sockets) leave();
}
