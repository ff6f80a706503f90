"""Which values are impossible: those outside Tukey's fences, set very far out, or negative where nothing else is.

The fences come from the distinct values in a uniform sample of rows, so an error code counts once however often it
is sent. A value outside is weather, and moves the fence, if other nodes show values like it.
"""

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import LARGEST_VALUE, Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER
from sensorfit_kernels.regression.health.tables import KEPT_ROWS, NO_VALUE, Records, Stream

FIRST_FIT = 32
FENCE_SPREADS = 64
FENCE_FACTOR = 80
"""What is never negative varies by factors: smoke reads tens of times the top tenth of clean air."""
FROST_SPREADS = 4
"""What turns negative passes through zero, whereas error codes lie anywhere."""
ENOUGH_VALUES = 8
PEERS_ASKED = 32

_ODD = np.uint64(0x9E3779B97F4A7C15)


def refit(stream: Stream, rows: Floats) -> None:
    """Set the fences from a sample of rows."""
    columns, ordered = stream.columns[:-1], np.sort(np.where(rows == NO_VALUE, np.nan, rows), axis=0)
    ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
    ordered.sort(axis=0)
    distinct = np.isfinite(ordered).sum(axis=0)
    places = np.rint(np.outer([0.1, 0.5, 0.9], np.maximum(distinct - 1, 0))).astype(int)
    first, centre, last = np.where(distinct, ordered[places, np.arange(len(columns))], 0)
    columns["centre"], columns["spread"] = centre, (last - first) / 2.56
    known, size = distinct >= ENOUGH_VALUES, np.maximum(np.abs(first), np.abs(last))
    reach = np.where(
        known, FENCE_SPREADS * np.maximum(columns["spread"], size / 32), FENCE_FACTOR * FENCE_SPREADS * size
    )
    reach[reach == 0] = NO_VALUE
    frost = -FROST_SPREADS * columns["spread"]
    columns["signed"] |= (((ordered < 0) & (ordered >= frost)).sum(axis=0) > 1) | (known & (first < 0))
    columns["floored"] = known & ~columns["signed"]
    low = np.where(columns["floored"], np.maximum(centre - reach, frost), centre - reach)
    columns["low"] = np.minimum(low, columns["seen_low"])
    columns["high"] = np.max([centre + reach, columns["seen_high"], FENCE_FACTOR * last * (first >= 0)], axis=0)
    set_bounds(stream)


def set_bounds(stream: Stream) -> None:
    """Each end that the user has given takes the place of the learnt one."""
    columns = stream.columns[:-1]
    low = np.maximum(columns["low"], np.where(columns["floored"], 0, -LARGEST_VALUE))
    ends = np.array([columns["least"], columns["most"]])
    learnt = low, np.minimum(columns["high"], LARGEST_VALUE)
    stream.bounds[:2, : len(columns)] = np.where(np.abs(ends) < LARGEST_VALUE, ends, learnt)
    size = np.maximum(np.abs(columns["centre"]), 2 * columns["spread"] * ~columns["floored"])
    stream.bounds[3, : len(columns)] = np.maximum(size, 1e-300)


def outside(stream: Stream, x: Floats) -> NDArray[np.bool_]:
    """For each value, whether it is missing or impossible."""
    low, high = stream.bounds[:2, : x.shape[1]]
    inside: NDArray[np.bool_] = (x >= low) & (x <= high)
    return ~inside


@kernel(**INNER, forceinline=True)
def keep(counts: Records, kept: Floats, x: Floats, row: int) -> None:
    """Reservoir sampling by skips, with a hash of the count for chance."""
    chance = np.uint64(counts.samples) * _ODD
    chance = ((chance ^ (chance >> np.uint64(29))) * _ODD) >> np.uint64(32)
    place = counts.kept if counts.kept < KEPT_ROWS else np.int64(chance >> np.uint64(23)) % KEPT_ROWS
    for i in range(kept.shape[1]):
        kept[place, i] = x[row, i] if abs(x[row, i]) <= LARGEST_VALUE else NO_VALUE
    counts.kept = min(counts.kept + 1, KEPT_ROWS)
    counts.keep_at = counts.samples + 1 + np.int64(chance) % max(1, 2 * counts.samples // KEPT_ROWS - 1)


@kernel(**INNER, forceinline=True)
def admits(stream: Stream, k: int, i: int, value: float, codes: int) -> bool:
    """Whether a value outside the bounds is possible after all, which moves them.

    A feature's only negative value is taken for an error code from its first showing, its second, or never: `codes`
    is 1, 2 or 0.
    """
    column, last, side = stream.columns[i], stream.last, int(value > stream.bounds[1, i])
    if not (column.least <= value <= column.most and abs(value) <= LARGEST_VALUE):
        return False
    if column.low <= value <= column.high:
        if column.negative in (0.0, value):
            showing, column.negative = 2 if column.negative else 1, value
            return not 0 < codes <= showing
    else:
        asked = alike = 0
        for step in range(min(len(last) - 1, 1), min(len(last), PEERS_ASKED)):  # a lone node asks its own last value
            other = last[(k + step) % len(last), i]
            asked += other != NO_VALUE
            alike += other != value and 0.25 < (other - column.centre) / (value - column.centre) < 4
        if not alike or 4 * alike < asked:
            return False
        far = column.centre + 4 * (value - column.centre)
        column.seen_low, column.seen_high = min(column.seen_low, far), max(column.seen_high, far)
        column.low, column.high = min(column.low, far), max(column.high, far)
    if column.floored and value < 0:
        column.low = min(column.low, column.centre - FENCE_SPREADS * column.spread)
    column.signed, column.floored = column.signed or value < 0, column.floored and value >= 0
    low = max(column.low, 0.0 if column.floored else -LARGEST_VALUE)
    stream.bounds[side, i] = min(column.high, LARGEST_VALUE) if side else low
    return True
