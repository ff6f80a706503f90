// Points in order: the thinned ones that the server recorded, and the newest of those that were seen live.

const KEPT = 480;

/** An object for each row of a reply that has columns. */
export function rowsOf(reply) {
  const columns = Object.entries(reply).filter(([, column]) => Array.isArray(column));
  return columns[0][1].map((_, i) => Object.fromEntries(columns.map(([name, column]) => [name, column[i]])));
}

/** The points are ordered by the field `key`, and a live one replaces another at the same place. */
export function trail(key) {
  let [past, live] = [[], []];
  return {
    recorded: (points) => (past = points),
    seen: (point) => (live = [...live.filter((each) => each[key] < point[key]), point].slice(-KEPT)),
    forgetSeen: () => (live = []),
    all(recent = false) {
      const since = recent && live.length > 1 ? live[0][key] : -Infinity;
      const byPlace = new Map([...past, ...live].map((point) => [point[key], point]));
      return [...byPlace.values()].filter((point) => point[key] >= since).sort((a, b) => a[key] - b[key]);
    },
  };
}
