"""The MSD probe's measurement: an estimator's weights against the least squares of a window."""

import math

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import (
    INNER,
    add_into,
    add_outer_lower,
    apply_lower,
    drop,
    is_independent,
    mirror,
    sweep,
)
from sensorfit_kernels.regression.windows import Panel

READING = 9
VALUE, ERROR, FLOOR, VARIANCE, COUNT, DOUBT, NOISE, MEMORIES, WEIGHT = range(READING)
"""A slot's reading. VARIANCE is tr C. NOISE is the part of ERROR that does not grow with the MSD, and DOUBT is the
error from not knowing how far w has responded. MEMORIES is COUNT over the time constant of w. WEIGHT is 0 for
a slot that cannot be read."""

_SPARE_SAMPLES = 3  # beyond one for each unknown, before a slot can be read


@kernel(**INNER)
def _regress(a: Floats, gram: Floats, intercept: bool) -> float:
    """Sweep `a`, which starts as `gram`, and return σ². It is NaN if the label, or every feature, is stuck."""
    last, freedom, slopes = len(a) - 1, gram[0, 0], 0
    for i in range(last):
        if (i or intercept) and is_independent(a[i, i], gram[i, i]):
            sweep(a, i)
            freedom -= 1
            slopes += i > 0
        else:
            drop(a, i)
    varied = is_independent(gram[last, last] - gram[last, 0] ** 2 / gram[0, 0], gram[last, last])
    return max(a[last, last], 1e-14 * gram[last, last]) / freedom if slopes and varied else math.nan


@kernel(**INNER)
def _own_share(a: Floats, shared: Floats, product: Floats) -> float:
    """With `a` a multiple of C: the part of tr C that is left once θᵀw is known for each row θ of `shared`."""
    whole = own = 0.0
    for i in range(len(a)):
        whole -= a[i, i]
    for row in range(len(shared)):
        apply_lower(product, a, shared[row])
        length = 0.0
        for i in range(len(a)):
            length -= shared[row, i] * product[i]
        if length > 1e-10 * whole:
            add_outer_lower(a, product, 1 / length)
    for i in range(len(a)):
        own -= a[i, i]
    return max(own / whole, 0.0)


@kernel(**INNER)
def _average(table: Floats) -> tuple[float, float, float, float, float]:
    """Equal weights keep the mean unbiased. Only a slot far noisier than most, as after a wild sample, gets less."""
    median = 0.0
    for slot in range(len(table)):
        rank = 0.0
        for other in range(len(table)):
            rank += table[other, WEIGHT] * (1 if table[other, NOISE] < table[slot, NOISE] else -1)
        if rank < 0:
            median = max(median, table[slot, NOISE])
    weights = value = squares = floor = variance = count = doubt = 0.0
    for slot in range(len(table)):
        row = table[slot]
        if row[WEIGHT]:
            weight = min(3 * median / row[NOISE], 1.0) ** 2
            weights += weight
            value += weight * row[VALUE]
            squares += (weight * row[ERROR]) ** 2
            floor += weight * row[FLOOR]
            variance += weight * row[VARIANCE]
            count += weight * row[COUNT]
            doubt += weight * row[DOUBT]
    share = 1 / weights if weights else 0.0
    return share * value, share * math.sqrt(squares + doubt * doubt), share * floor, share * variance, share * count


@kernel(_nrt=False)
def solve(panel: Panel, whole: bool, intercept: bool, gram: Floats, fits: Floats) -> None:
    """Least squares on each slot's `whole` window, or on its recent samples.

    A fit is [[count, 0, 0], [0, −C / σ², ŵ], [0, ŵᵀ, σ²]]. Its count is 0 if it has too few samples.
    """
    last = len(gram) - 1
    for slot in range(len(fits)):
        a, count = fits[slot], panel.recent[slot, 0, 0] + whole * panel.older[slot, 0, 0]
        a[0, 0] = 0.0
        if panel.node[slot] >= 0 and count >= last + _SPARE_SAMPLES:
            add_into(gram, panel.recent[slot], panel.older[slot], 1.0 * whole)
            mirror(gram)
            add_into(a, gram, gram, 0.0)
            noise = _regress(a, gram, intercept)
            drop(a, 0)
            a[0, 0], a[last, last] = count, noise


@kernel(**INNER)
def _responded(memories: float, recent: float, gap: float) -> float:
    """The weight that a window's samples have in w, if they are so many of its `memories` in all.

    They are taken to have come in stretches like the `recent` share of them, with `gap` times as long between.
    """
    if not (gap and recent * memories > 1e-9):
        return 1 - math.exp(-memories)
    stretch, period = recent * memories, recent * memories * (1 + gap)
    return -math.expm1(-stretch) * math.expm1(-period / recent) / math.expm1(-period)


@kernel(_nrt=False)
def compare(
    panel: Panel,
    fits: Floats,
    seen: bool,
    w: Floats,
    shared: Floats,
    borrowed: Floats,
    jitter: Floats,
    work: Floats,
    out: Floats,
) -> tuple[float, float, float, float, float]:
    """Read each of the fits into the zeros of `out`. Returns the means of the first five columns.

    With ŵ the slot's least squares, C its covariance and v = w − ŵ, the value is ‖v‖² − tr C + 2 tr Cov(w, ŵ). Its
    standard error is √(4 vᵀC v − 2 tr C²), and at least √(2 tr C²).

    The last term is left out unless w has `seen` the samples. `shared` has a row [0, θ] for each shared direction,
    or none if all are.
    """
    a, v, product, window = work[0], work[1, 0], work[1, 1], panel.window[0]
    last, life = len(a) - 1, window.taken / window.seen
    for slot in range(len(out)):
        count, noise = fits[slot, 0, 0], fits[slot, last, last]
        if not count:
            continue
        add_into(a, fits[slot], fits[slot], 0.0)
        for i in range(1, last):
            v[i] = w[slot, i - 1] - a[i, last] if a[i, i] else 0.0
        drop(a, 0)
        drop(a, last)
        apply_lower(product, a, v)
        distance = variance = squares = cross = 0.0
        for i in range(1, last):
            distance += v[i] * v[i]
            variance -= noise * a[i, i]
            cross -= noise * v[i] * product[i]
            for j in range(1, last):
                squares += (noise * a[i, j]) ** 2
        error, settled = math.sqrt(max(2 * squares, 4 * cross - 2 * squares)), noise * jitter[slot]
        if not distance + variance + error + settled < 1e150:
            continue
        row = out[slot]
        row[VALUE] = distance - variance
        if seen and variance:
            alone = 1 - borrowed[slot] * (1 - _own_share(a, shared, product) if len(shared) else 1)
            row[MEMORIES] = memories = min(2 * settled / variance, 1e9)
            responded = max(life, _responded(memories, panel.recent[slot, 0, 0] / count, window.gap))
            row[VALUE] += 2 * alone * responded * variance
            row[FLOOR] = alone * max(life * variance, settled)  # nothing beats least squares on all of the samples
            row[DOUBT] = alone * responded * (1 - responded) * variance
        # With few samples to spare, σ² is itself a guess, and the value has heavy tails.
        row[ERROR], row[NOISE] = error * (1 + 10 / (count - last)) + 1e-150, math.sqrt(2 * squares) + 1e-150
        row[VARIANCE], row[COUNT], row[WEIGHT] = variance, count, 1.0
    return _average(out)
