// Ingest rates, worked out from the running counts in successive listings.

const KEPT = 60;
const AVERAGED = 3;
/** After a longer break, as behind a hidden tab, the mean since the last listing is not the rate now. */
const BREAK_SECONDS = 10;

/** Returns a function that adds `rate` and the recent `rates` to each line of a listing. */
export function ingestMeter() {
  let meters = new Map();

  function advance(meter, { id, accepted }, now) {
    const last = meter?.counts.at(-1);
    // A restarted server counts from zero again.
    if (!last || id !== last.id || accepted < last.accepted || now > last.now + BREAK_SECONDS)
      return { counts: [{ id, accepted, now }], rates: [] };
    const first = meter.counts[0];
    return {
      counts: [...meter.counts, { id, accepted, now }].slice(-AVERAGED),
      rates: [...meter.rates, (accepted - first.accepted) / (now - first.now)].slice(-KEPT),
    };
  }

  return (lines) => {
    const now = Date.now() / 1000;
    meters = new Map(lines.map((line) => [line.network, advance(meters.get(line.network), line, now)]));
    return lines.map((line) => {
      const { rates } = meters.get(line.network);
      return { ...line, rates, rate: rates.at(-1) };
    });
  };
}
