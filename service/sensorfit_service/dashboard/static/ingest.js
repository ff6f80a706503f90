// Ingest rates, worked out from the running counts in successive listings.

const KEPT = 60;
const AVERAGED = 3;

/** Returns a function that adds `rate`, the recent `rates` and `quietSeconds` to each line of a listing. */
export function ingestMeter() {
  let meters = new Map();

  function advance(meter, accepted, now) {
    const last = meter?.counts.at(-1);
    // A restarted server counts from zero again.
    if (!last || accepted < last.accepted)
      return { counts: [{ accepted, now }], rates: meter?.rates ?? [], movedAt: now };
    const first = meter.counts[0];
    return {
      counts: [...meter.counts, { accepted, now }].slice(-AVERAGED),
      rates: [...meter.rates, (accepted - first.accepted) / (now - first.now)].slice(-KEPT),
      movedAt: accepted > last.accepted ? now : meter.movedAt,
    };
  }

  return (lines) => {
    const now = performance.now() / 1000;
    meters = new Map(lines.map((line) => [line.network, advance(meters.get(line.network), line.accepted, now)]));
    return lines.map((line) => {
      const { rates, movedAt } = meters.get(line.network);
      return { ...line, rates, rate: rates.at(-1), quietSeconds: now - movedAt };
    });
  };
}
