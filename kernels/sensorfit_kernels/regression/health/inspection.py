"""The one pass over samples that runs every check."""

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import INVALID, LARGEST_VALUE, OK, SUSPECT, Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER
from sensorfit_kernels.jit.rows import AHEAD, inline
from sensorfit_kernels.jit.vectors import (
    LANES,
    all_below,
    load,
    load_first,
    maximum,
    prefetch,
    rarely,
    store,
)
from sensorfit_kernels.regression.health.drift import close_epoch
from sensorfit_kernels.regression.health.fences import admits, keep
from sensorfit_kernels.regression.health.runs import AT_REST, count_run, peers_rest
from sensorfit_kernels.regression.health.silence import hear
from sensorfit_kernels.regression.health.tables import (
    DOUBTED,
    IMPOSSIBLE,
    MISSING,
    NO_COLUMN,
    NO_VALUE,
    RULED_OUT,
    Fleet,
    Records,
    Stream,
)

REFUSAL_FADING = 0.9
MOST_REFUSALS = 3.0


@inline
def refusals(node: Records) -> float:
    """Its count of refused samples, as that has faded."""
    return float(node.refusals * REFUSAL_FADING ** float(node.samples - node.refused_at)) if node.refusals else 0.0


@kernel(**INNER)
def _examine(stream: Stream, k: int, x: Floats, label: float, codes: int, marks: NDArray[np.uint8]) -> tuple[int, int]:
    """For a sample with a value that is out of bounds or repeated: a column that is refused, and one that is stuck.

    A stuck column of `len(x)` stands for all. The label is NaN for a reading.
    """
    source, runs, features = stream.sources[k], stream.runs, len(x)
    refused = stuck = NO_COLUMN
    too_long = resting = borne_out = 0
    source.label_stuck = count_run(stream, k, features, label == source.label)
    source.repeating = runs[k, features] > 0
    for i in range(features):
        column = stream.columns[i]
        shown = column.negative
        if not stream.bounds[0, i] <= x[i] <= stream.bounds[1, i] and not admits(stream, k, i, x[i], codes):
            refused, marks[i] = i, DOUBTED if column.negative != shown else RULED_OUT
        overdue = count_run(stream, k, i, x[i] == stream.last[k, i])
        # A label and a feature that came to rest together bear each other out.
        together = abs(np.int64(runs[k, i]) - np.int64(runs[k, features])) < AT_REST <= runs[k, features]
        if overdue and stuck == NO_COLUMN and not together and not peers_rest(stream, k, i):
            stuck = i
        too_long, resting, borne_out = too_long + overdue, resting + (runs[k, i] >= AT_REST), borne_out + int(together)
        source.repeating |= runs[k, i] > 0
        stream.last[k, i] = x[i] if abs(x[i]) <= LARGEST_VALUE else NO_VALUE
    source.label_stuck &= not borne_out
    return refused, features if too_long and resting == features > 1 else stuck


@kernel(_nrt=False)
def inspect(
    stream: Stream,
    fleet: Fleet,
    starts: Indices,
    tick: Indices,
    node: Indices,
    x: Floats,
    d: Floats,
    first: int,
    codes: int,
    quality: NDArray[np.uint8],
    marks: NDArray[np.uint8],
) -> int:
    """Go through the rounds from `first` until the fences are due to be refitted, and return where that is.

    An empty `d` makes them readings. Values that cannot be used are marked in `marks`, which may have one row for all.
    """
    counts, times, bounds, last, sums = stream.counts[0], fleet.times[0], stream.bounds, stream.last, fleet.sums
    labelled, features = len(d) > 0, x.shape[1]
    for turn in range(first, len(tick)):
        for row in range(np.uint64(starts[turn]), np.uint64(starts[turn + 1])):
            label = d[row, 0] if labelled else np.nan
            if labelled and np.isnan(label):
                continue
            k = np.uint64(node[row])
            sensor, source = fleet.nodes[k], stream.sources[k]
            newest = hear(sensor, tick[turn], times.clock)
            sensor.samples += 1
            source.samples += 1
            counts.samples += 1
            plain = not source.repeating and label != source.label
            for j in range(0, features, LANES):
                prefetch(x, (row, j + AHEAD))
                value, before = load_first(x, (row, j), features - j), load(last, (k, j))
                inside = (value - load(bounds, (0, j))) * (value - load(bounds, (1, j)))  # negative if it is
                plain &= all_below(maximum((value - before) * (before - value) - load(bounds, (2, j)), inside), 0.0)
            verdict, refused, stuck = OK, NO_COLUMN, NO_COLUMN
            if rarely(not plain):
                own_marks = marks[min(int(np.int64(row)), len(marks) - 1)]
                refused, stuck = _examine(stream, node[row], x[row], label, codes, own_marks)
                verdict = INVALID if refused != NO_COLUMN else SUSPECT * (stuck != NO_COLUMN or source.label_stuck)
            if newest or not labelled:
                sensor.stuck = stuck
                if rarely(refused != NO_COLUMN):
                    sensor.refusals, sensor.refused_at = min(refusals(sensor) + 1, MOST_REFUSALS), sensor.samples
                    sensor.cause, sensor.refused = MISSING if np.isnan(x[row, refused]) else IMPOSSIBLE, refused
            if verdict == OK:
                for j in range(0, features, LANES):
                    value = load_first(x, (row, j), features - j)
                    store(last, (k, j), value)
                    store(sums, (k, j), load(sums, (k, j)) + (1.0 * newest) * value)
                sensor.in_epoch += newest
            times.epoch_left -= newest
            if labelled:
                source.label, sensor.labelled_at, quality[row] = label, sensor.samples, verdict
            else:
                quality[row] = max(verdict, SUSPECT * (sensor.drifting != NO_COLUMN))
            if rarely(counts.samples >= counts.keep_at):
                keep(counts, stream.kept, x, row)
        if rarely(times.epoch_left <= 0):
            close_epoch(fleet, bounds[3], tick[turn])
        if rarely(counts.samples >= counts.refit_at):
            return turn + 1
    return len(tick)
