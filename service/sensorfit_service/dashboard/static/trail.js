// The figures that were seen live, by round.

const KEPT = 480;

/** Adds a point, and returns the newest ones. A round that is not later replaces what it overtakes. */
export function extended(points, point) {
  return [...points.filter(({ round }) => round < point.round), point].slice(-KEPT);
}
