// Requests and subscriptions. Each one lasts until its AbortSignal aborts, and outlives a server that goes away.

const TOKEN = "sensorfit.token";
const TIMEOUT_MS = 30_000;
const RETRY_MS = 1000;
const LOOK_MS = 100;
/** A slow answer is asked for less often, so that the page takes a small share of a busy server. */
const REST_PER_WORK = 3;

export const NETWORKS = "v1/networks";

/** The subscriptions that get their news only by asking for it. */
const polled = new Set();
export const socketsFail = () => polled.size > 0;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const token = () => sessionStorage.getItem(TOKEN);
export const hasToken = () => token() !== null;
export const setToken = (secret) => sessionStorage.setItem(TOKEN, secret);

export function signOut() {
  sessionStorage.removeItem(TOKEN);
  location.reload();
}

/** Relative to the page, so that a proxy may put the server under any path. */
export function address(path, query = {}) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  return url;
}

/** The body of the answer, read `as` JSON or by another method of Response. */
export async function request(path, { query, method, body, as = "json" } = {}) {
  const response = await fetch(address(path, query), {
    method,
    body: JSON.stringify(body),
    headers: hasToken() ? { Authorization: `Bearer ${token()}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response[as]();
  const refusal = await response.json().catch(() => ({})); // a proxy's is not JSON
  throw new Refusal(response.status, refusal.error?.message ?? `HTTP status ${response.status}`);
}

/** Never rejects, so that a fault in what handles the body is not taken for the server's. */
const attempt = (...asked) =>
  request(...asked).then(
    (body) => ({ body }),
    (error) => ({ error }),
  );

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A tab that nobody sees costs the server nothing. */
async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Gets a path again and again; `query` is read afresh each time. `received` and `failed` may return the milliseconds
 * until the next time. With `stamp`, an answer holds for as long as that function gives the same value.
 */
export async function poll(path, { signal, stamp, received, failed = () => {}, ...options }) {
  while (!signal?.aborted) {
    const [stamped, began] = [stamp?.(), performance.now()];
    const { body, error } = await attempt(path, options);
    if (signal?.aborted) return;
    const rest = stamp && !error ? REST_PER_WORK * (performance.now() - began) : 0;
    await pause(Math.max(rest, (error ? failed(error) : received(body)) ?? RETRY_MS));
    while (stamp && !error && stamp() === stamped && !signal.aborted) await pause(LOOK_MS);
    await visible();
  }
}

/**
 * Follows the estimates at a path, at most every `interval` seconds. A socket can be refused, or look open and be dead,
 * so whenever it has been quiet for a while a plain request checks on it, and stands in for it.
 */
export async function subscribe(path, { query, interval, signal, received, failed = () => {} }) {
  const url = address(path, { ...query, interval });
  url.protocol = url.protocol.replace("http", "ws");
  const patience = 2000 + 4000 * interval;
  let [socket, failures] = [null, 0];
  signal.addEventListener("abort", () => (socket.close(), polled.delete(signal)));

  /** Returns once the socket has been caught missing something, or is no longer wanted. */
  async function listen() {
    let [heard, heardAt] = [null, performance.now()];
    socket.onmessage = ({ data }) => {
      [heard, heardAt, failures] = [data, performance.now(), 0];
      polled.delete(signal);
      received(JSON.parse(data));
    };
    while (!signal.aborted && !document.hidden) {
      const quietSince = heardAt;
      if (socket.readyState <= WebSocket.OPEN && performance.now() < quietSince + patience) {
        await pause(LOOK_MS);
        continue;
      }
      const { body, error } = await attempt(path, { query, as: "text" });
      if (signal.aborted || heardAt !== quietSince) continue;
      if (error) return failed(error);
      if (body !== heard || socket.readyState !== WebSocket.OPEN) {
        if (++failures > 1) polled.add(signal);
        return received(JSON.parse(body));
      }
      heardAt = performance.now();
    }
  }

  while (!signal.aborted) {
    socket = new WebSocket(url, hasToken() ? ["sensorfit", `token.${token()}`] : []);
    await listen();
    socket.close();
    await pause(Math.max(RETRY_MS, 1000 * interval));
    await visible();
  }
}

/** Runs `start(key, signal)` whenever it is given a new key, and aborts the run before. */
export function restarting(signal, start) {
  let current, life;
  signal.addEventListener("abort", () => life?.abort());
  return (key) => {
    if (life && key === current) return;
    life?.abort();
    [current, life] = [key, new AbortController()];
    start(key, life.signal);
  };
}
