// The newest samples of one node, as `GET /signals` gives them, each at its place in time.

const HEAD_BYTES = 32;
/** A step in the ticks of this many times the usual one is a gap. */
const GAP = 1.5;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export function recording() {
  /** A row for each sample: the step in its tick, the channels, the cleaned channels and the sources. */
  let rows = new Float32Array();
  let [width, length] = [1, 0];

  /** For each sample, how many samples' time it lies before the newest. A clock that went back ends the list. */
  function agesOf(count) {
    const steps = Float32Array.from({ length: count }, (_, i) => rows[(length - 1 - i) * width]);
    const usual = median(steps.subarray(0, 256).filter((step) => step > 0));
    const ages = count ? [0] : [];
    for (let i = 0; i < count - 1 && steps[i] >= 0; i++)
      ages.push(ages[i] + (steps[i] > GAP * usual ? steps[i] / usual : 1));
    return ages;
  }

  return {
    /** The number of the sample that comes next. */
    next: 0,
    capacity: 0,
    channels: 0,
    sources: 0,

    add(reply) {
      const [first, capacity, channels, sources] = new Float64Array(reply, 0, HEAD_BYTES / 8);
      const added = new Float32Array(reply, HEAD_BYTES);
      if (first !== this.next) {
        [width, length] = [1 + 2 * channels + sources, 0];
        rows = new Float32Array(2 * capacity * width);
      } else if (length * width + added.length > rows.length) {
        rows.copyWithin(0, (length - capacity) * width, length * width);
        length = capacity;
      }
      rows.set(added, length * width);
      length += added.length / width;
      Object.assign(this, { next: first + added.length / width, capacity, channels, sources });
    },

    /** The samples of the last `span` samples' time, newest first: their `ages`, and functions that give columns. */
    window(span) {
      const ages = agesOf(Math.min(length, span + 1)).filter((age) => age <= span);
      function column(offset) {
        const values = new Float32Array(ages.length);
        for (let i = 0; i < ages.length; i++) values[i] = rows[(length - 1 - i) * width + offset];
        return values;
      }
      return {
        ages,
        raw: (channel) => column(1 + channel),
        cleaned: (channel) => column(1 + this.channels + channel),
        source: (row) => column(1 + 2 * this.channels + row),
      };
    },
  };
}
