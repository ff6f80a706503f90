"""Learning from samples, one at a time."""

import math
from typing import Any

from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER, add_outer_lower, apply_lower
from sensorfit_kernels.jit.vectors import LANES, load, prefetch, rarely, splat, store, total
from sensorfit_kernels.pooled.faults import (
    DRIFT_CAP,
    IGNORE,
    RESTART,
    TAKE,
    WILD,
    add_drift,
    is_calm,
    judge,
    keep_former,
    restart,
)
from sensorfit_kernels.pooled.refit import FAR, WORK_MATRICES, refit
from sensorfit_kernels.pooled.tables import CENTRE, INVERSE_SCALE, LIVE, MEAN, ORIGIN, SCORE, WEIGHTS, Fleet, Nodes

_DOUBTFUL = 9.0
_MSE_SAMPLES = 50.0  # per node


@kernel(**INNER, forceinline=True)
def project(z: Floats, gain: Floats, own: Floats, inverse: Floats, x: Floats, d: float) -> tuple[float, float]:
    """Fill z with [1, x − o, d − o] and gain with P z, in which d has no part. Returns zᵀw and the leverage zᵀP z."""
    last = len(inverse)
    z[0], z[last] = 1.0, d - own[ORIGIN, last]
    for i in range(len(x)):
        z[i + 1] = x[i] - own[ORIGIN, i + 1]
    apply_lower(gain, inverse, z)
    value = leverage = splat(0.0)
    for j in range(0, last, LANES):
        value += load(z, j) * load(own, (WEIGHTS, j))
        leverage += load(z, j) * load(gain, j)
    prediction = own[ORIGIN, last] + total(value)
    return prediction if abs(prediction) < 1e300 else 1e300, abs(total(leverage))


@kernel(**INNER, forceinline=True)
def _distance(z: Floats, own: Floats, vectors: Floats) -> float:
    """How far a sample lies from the fleet's centre, squared, in standard deviations."""
    distance = splat(0.0)
    for j in range(0, len(z), LANES):
        part = (load(z, j) + load(own, (ORIGIN, j)) - load(vectors, (CENTRE, j))) * load(vectors, (INVERSE_SCALE, j))
        distance += part * part
    return float(total(distance))


@kernel(**INNER, forceinline=True)
def _update(node: Any, own: Floats, inverse: Floats, z: Floats, gain: Floats, step: float, surprise: float) -> None:
    """Move w by `step` times the gain, and note the standardised error for the tests of correlation and of change."""
    node.lag += surprise * node.surprise
    node.power += surprise * surprise
    node.surprise = surprise
    for j in range(0, len(inverse), LANES):
        store(own, (WEIGHTS, j), load(own, (WEIGHTS, j)) + step * load(gain, j))
        store(own, (SCORE, j), load(own, (SCORE, j)) + surprise * load(z, j))


@kernel(inline="always")  # compiled apart, it would have `refit` optimised once more
def _take(sender: Indices, nodes: Nodes, tables: Fleet, work: Floats, x: Floats, d: float, scores: Floats) -> float:
    """Learn from one sample, and return the prediction that was made for it. Its squared error is added to `scores`.

    Between refits, a node's posterior follows its samples exactly, by recursive least squares:

        g = P z        w += g (d − zᵀw) / (1 + zᵀg)        P −= g gᵀ / (1 + zᵀg)
    """
    fleet, vectors, last, k = tables.records[0], tables.vectors, len(x) + 1, sender[0]
    node, own, gram, inverse = nodes.records[k], nodes.vectors[k], nodes.grams[k], nodes.inverses[k]
    z, gain = work[WORK_MATRICES, 1], work[WORK_MATRICES, 2]
    node.samples += 1
    if not fleet.active:  # the first round, which the opening takes in
        return 0.0
    if rarely(not gram[0, 0]):
        for i in range(1, last + 1):
            own[ORIGIN, i] = vectors[CENTRE, i]
        refit(sender, nodes, tables, work)
    if rarely(not node.former_noise):
        keep_former(node, own, fleet.noise, vectors[CENTRE], tables.matrices[MEAN, 0], last - 1)
    value, leverage = project(z, gain, own, inverse, x, d)
    error = d - value
    square = error * error / (node.noise + node.spread * leverage)

    verdict = TAKE
    if rarely(not (is_calm(node, d, square) and _distance(z, own, vectors) < FAR * FAR)):
        verdict = judge(node, own, gram[0, 0], fleet, vectors, x, d, square)
    else:
        add_drift(node, square, node.inflation)
    changed, node.label = d != node.label, d
    if verdict == IGNORE:
        node.ignored += 1
        node.run = max(node.run, 0) + 1
        return value
    node.run = min(node.run, 0) - 1
    node.varied |= changed and gram[0, 0] > 0

    squared_error = min(error * error, LARGEST_VALUE**2)
    node.scored = min(node.scored + 1, _MSE_SAMPLES)
    node.mse += (squared_error - node.mse) / node.scored
    if not node.fault:
        scores[0] += 1
        scores[1] += squared_error

    if verdict == RESTART:
        restart(node, own, gram, vectors[LIVE, 0], x, d)
        fleet.due = max(fleet.due - int(4 * fleet.memory), 0)
        for i in range(1, last + 1):
            z[i] = (x[i - 1] if i < last else d) - own[ORIGIN, i]
    add_outer_lower(gram, z, 1.0)
    node.pending += 1
    # A surprise to a young node may be the prior's fault, which a refit would find.
    expected = leverage < 1e9 and square < (WILD if gram[0, 0] > 8 * last else _DOUBTFUL)
    if rarely(verdict == RESTART or node.pending >= node.due or not expected):
        refit(sender, nodes, tables, work)
    else:
        surprise = math.copysign(math.sqrt(min(square, DRIFT_CAP)), error)
        _update(node, own, inverse, z, gain, error / (1 + leverage), surprise)
        add_outer_lower(inverse, gain, -1 / (1 + leverage))
    return value


@kernel(_nrt=False)
def learn(
    nodes: Nodes,
    tables: Fleet,
    work: Floats,
    scores: Floats,
    starts: Indices,
    senders: Indices,
    x: Floats,
    d: Floats,
    first: int,
    values: Floats,
) -> int:
    """Take rounds from `first` until the fleet's prior is due for a refresh, and return the stop; -1 if it is not.

    Between checks for that, nodes do not affect one another. So in full rounds each takes several of its samples at
    a time, while its matrices are in the cache: as many as `scores` has rows.
    """
    fleet, count = tables.records[0], len(nodes.records)
    while first < len(starts) - 1:
        start, seen, height = starts[first], fleet.seen, 1
        most = min(len(scores), len(starts) - 1 - first)
        while height < most and starts[first + height + 1] - start == (height + 1) * count:
            if seen + height * count >= fleet.check:
                break
            height += 1
        for place in range(start, starts[first + 1]):
            for r in range(height):
                row = place + r * count
                for j in range(0, x.shape[1], LANES):
                    prefetch(x, (row + 2, j))
                if d[row] == d[row]:
                    fleet.seen += 1
                    value = _take(senders[row : row + 1], nodes, tables, work, x[row], d[row], scores[r])
                    if len(values):
                        values[row] = value
        for r in range(height):
            if scores[r, 0]:
                fleet.scored = min(fleet.scored + scores[r, 0], max(_MSE_SAMPLES * fleet.active, scores[r, 0]))
                fleet.mse += (scores[r, 1] - scores[r, 0] * fleet.mse) / fleet.scored
                scores[r, 0] = scores[r, 1] = 0.0
        first += height
        if fleet.seen > seen and fleet.seen >= fleet.check:
            if fleet.seen >= fleet.due:
                return first
            fleet.check = min(fleet.seen + fleet.pace, fleet.due)
    return -1
