"""The MSD probe's measurement: an estimator's weights against the least squares of a window."""

import math

from sensorfit_kernels.compiled import kernel
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.linear import INNER, add_into, add_outer_lower, apply_lower, drop, is_independent, mirror, sweep
from sensorfit_kernels.regression.windows import Panel

READING = 8
VALUE, ERROR, FLOOR, VARIANCE, COUNT, DOUBT, NOISE, WEIGHT = range(READING)
"""A slot's reading. VARIANCE is tr C. NOISE is the part of ERROR that does not grow with the MSD, and DOUBT is the
error from not knowing how far w has responded. WEIGHT is 0 for a slot that cannot be read."""

_SPARE_SAMPLES = 3  # beyond one for each unknown, before a slot can be read


@kernel(**INNER)
def _regress(a: Floats, gram: Floats, intercept: bool) -> float:
    """Sweep `a`, which starts as `gram`, and return σ². It is NaN if no feature has varied on its own."""
    last, freedom, slopes = len(a) - 1, gram[0, 0], 0
    for i in range(last):
        if (i or intercept) and is_independent(a[i, i], gram[i, i]):
            sweep(a, i)
            freedom -= 1
            slopes += i > 0
        else:
            drop(a, i)
    return max(a[last, last], 1e-14 * gram[last, last]) / freedom if slopes else math.nan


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
def compare(
    panel: Panel,
    coverage: float,
    intercept: bool,
    w: Floats,
    partly: bool,
    shared: Floats,
    borrowed: Floats,
    jitter: Floats,
    work: Floats,
    out: Floats,
) -> tuple[float, float, float, float, float]:
    """Read each slot that has enough samples into the zeros of `out`. Returns the means of the first five columns.

    With ŵ the slot's least squares, C its covariance and v = w − ŵ, the value is ‖v‖² − tr C + 2 tr Cov(w, ŵ). Its
    standard error is √(4 vᵀC v − 2 tr C²), and at least √(2 tr C²).

    `coverage` is the share of the nodes' samples that the window took; with 0, only its recent ones are read, as if w
    had not seen them. If w is only `partly` shared, `shared` has a row [0, θ] for each shared direction.
    """
    gram, a, v, product = work[0], work[1], work[2, 0], work[2, 1]
    last, life = len(a) - 1, 1 - panel.window[0].opened / panel.window[0].seen
    for slot in range(len(out)):
        add_into(gram, panel.recent[slot], panel.older[slot], 1.0 if coverage else 0.0)
        if panel.node[slot] < 0 or gram[0, 0] < last + _SPARE_SAMPLES:
            continue
        mirror(gram)
        add_into(a, gram, gram, 0.0)
        noise = _regress(a, gram, intercept)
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
        own = _own_share(a, shared, product) if partly and coverage else 0.0
        alone, response = 1 - borrowed[slot] * (1 - own), coverage * variance
        # In a window that is short beside the estimator's memory, w has responded only in part.
        responded = max(life, 1 - math.exp(-2 * settled / response)) if response else 0.0
        row = out[slot]
        row[VALUE] = distance - variance + 2 * alone * responded * response
        row[FLOOR] = alone * max(life * response, settled)  # nothing beats least squares on all of the samples
        row[DOUBT] = alone * responded * (1 - responded) * response
        # With few samples to spare, σ² is itself a guess, and the value has heavy tails.
        row[ERROR], row[NOISE] = error * (1 + 10 / (gram[0, 0] - last)) + 1e-150, math.sqrt(2 * squares) + 1e-150
        row[VARIANCE], row[COUNT], row[WEIGHT] = variance, gram[0, 0], 1.0
    return _average(out)
