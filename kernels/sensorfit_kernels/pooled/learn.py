"""Learning from samples, one at a time."""

import math
from typing import Any

from sensorfit_kernels.compiled import kernel
from sensorfit_kernels.estimator import LARGEST_VALUE, Floats, Indices
from sensorfit_kernels.linear import INNER, add_outer_lower, apply_lower, scale_into
from sensorfit_kernels.pooled.refit import FAR, WORK_MATRICES, refit
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    FAR_FEATURE,
    FORMER,
    INVERSE_SCALE,
    LIVE,
    ORIGIN,
    SCORE,
    STUCK_LABEL,
    WEIGHTS,
    WILD_LABELS,
    Fleet,
    Nodes,
)
from sensorfit_kernels.vectors import LANES, load, splat, store, total

_WILD = 64.0  # a squared standardised error
_DRIFT_CAP = 16.0
_DRIFT_SLACK = 2.5
_LEAST_ALARM, _ALARM = 20.0, 120.0
_STUCK_FEATURE_SAMPLES = 200
_MSE_SAMPLES = 50.0  # per node

_TAKE, _IGNORE, _RESTART = range(3)


@kernel(**INNER, forceinline=True)
def project(z: Floats, gain: Floats, own: Floats, inverse: Floats, x: Floats) -> tuple[float, float]:
    """Fill z with [1, x − o, 0] and gain with P z. Returns the prediction and the leverage zᵀP z."""
    last = len(inverse)
    z[0], z[last] = 1.0, 0.0
    for i in range(len(x)):
        z[i + 1] = x[i] - own[ORIGIN, i + 1]
    apply_lower(gain, inverse, z)
    value = leverage = splat(0.0)
    for j in range(0, last, LANES):
        value += load(z, j) * load(own, (WEIGHTS, j))
        leverage += load(z, j) * load(gain, j)
    return own[ORIGIN, last] + total(value), max(total(leverage), 0.0)


@kernel(**INNER, forceinline=True)
def _add_drift(node: Any, square: float, inflation: float) -> None:
    """Page's CUSUM. Autocorrelated errors are large for long by chance, so they count for less."""
    node.drift = max(node.drift + min(square - _DRIFT_SLACK, (square - _DRIFT_SLACK) / inflation), 0.0)


@kernel(**INNER)
def _judge(
    node: Any, own: Floats, weight: float, fleet: Any, vectors: Floats, x: Floats, d: float, square: float
) -> int:
    """What to do with a sample that is out of the ordinary, given its squared standardised error.

    Ignore it, unless there have been so many that the node itself must have changed. A value that merely repeats
    is a stuck sensor, not a change.
    """
    fault, suspect, novel, former_error = WILD_LABELS, d, False, d - own[FORMER, 0]
    for i in range(len(x)):
        former_error -= own[FORMER, i + 1] * x[i]
        if ((x[i] - vectors[CENTRE, i + 1]) * vectors[INVERSE_SCALE, i + 1]) ** 2 > FAR * FAR * node.reach:
            if vectors[LIVE, i + 1]:
                fault, suspect, node.feature = FAR_FEATURE, x[i], i
            else:
                novel = True
    if novel:  # a feature has varied for the first time, so nothing is known of its effect
        fleet.due = 0
    if node.grace or (novel and fault != FAR_FEATURE):
        node.grace = max(node.grace - 1, 0)
        return _TAKE
    wild = fault == FAR_FEATURE or not square < _WILD
    repeated = wild and node.run > 0 and suspect == node.suspect
    if not repeated or (fault == FAR_FEATURE and node.run > _STUCK_FEATURE_SAMPLES):
        # After a spell of nonsense the noise is so large that nothing surprises, but the former fit is right again.
        recovered = node.noise > 100 * max(node.former_noise, former_error * former_error / 4)
        gross = wild or recovered
        _add_drift(node, _DRIFT_CAP if gross else min(square, _DRIFT_CAP), 1.0 if gross else node.inflation)
    if node.drift > min(max(4 * weight, _LEAST_ALARM), _ALARM):
        return _RESTART
    if wild:
        node.run_fault, node.suspect = STUCK_LABEL if repeated and fault == WILD_LABELS else fault, suspect
        return _IGNORE
    return _TAKE


@kernel(**INNER)
def _keep_former(node: Any, own: Floats, features: int) -> None:
    node.former_noise = node.noise
    own[FORMER, 0] = own[ORIGIN, features + 1] + own[WEIGHTS, 0]
    for i in range(1, features + 1):
        own[FORMER, i] = own[WEIGHTS, i]
        own[FORMER, 0] -= own[WEIGHTS, i] * own[ORIGIN, i]


@kernel(**INNER)
def _restart(node: Any, own: Floats, gram: Floats, centred: float, x: Floats, d: float) -> None:
    """Forget the node's samples, and put its origin at this one."""
    if node.noise < 100 * node.former_noise:
        _keep_former(node, own, len(x))
    node.restarts += 1
    node.grace = len(x) + 9
    scale_into(gram, gram, 0.0)
    node.pending = 0
    node.score_count = node.squares = node.residual = node.freedom = node.lag = node.power = node.drift = 0.0
    own[SCORE, 0] = 0.0
    for i in range(len(x)):
        own[ORIGIN, i + 1], own[SCORE, i + 1] = centred * x[i], 0.0
    own[ORIGIN, len(x) + 1] = centred * d


@kernel(**INNER, forceinline=True)
def _distance(z: Floats, own: Floats, vectors: Floats) -> float:
    """How far a sample's features and the node's labels lie from the fleet's, squared, in standard deviations."""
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
    if not gram[0, 0]:
        for i in range(1, last + 1):
            own[ORIGIN, i] = vectors[CENTRE, i]
        refit(sender, nodes, tables, work)
    if not node.former_noise:
        _keep_former(node, own, last - 1)
    value, leverage = project(z, gain, own, inverse, x)
    error = d - value
    square = error * error / (node.noise + node.spread * leverage)

    verdict = _TAKE
    calm = node.drift < _LEAST_ALARM and node.noise < 100 * node.former_noise and not node.grace
    if calm and square < _DRIFT_CAP and _distance(z, own, vectors) < FAR * FAR:
        _add_drift(node, square, node.inflation)
    else:
        verdict = _judge(node, own, gram[0, 0], fleet, vectors, x, d, square)
    if verdict == _IGNORE:
        node.ignored += 1
        node.run += 1
        return value
    node.run = 0

    squared_error = min(error * error, LARGEST_VALUE**2) if error == error else LARGEST_VALUE**2
    node.scored = min(node.scored + 1, _MSE_SAMPLES)
    node.mse += (squared_error - node.mse) / node.scored
    if not node.fault:
        scores[0] += 1
        scores[1] += squared_error

    if verdict == _RESTART:
        _restart(node, own, gram, vectors[LIVE, 0], x, d)
        fleet.due = max(fleet.due - int(4 * fleet.memory), 0)
        for i in range(1, last):
            z[i] = x[i - 1] - own[ORIGIN, i]
    z[last] = d - own[ORIGIN, last]
    add_outer_lower(gram, z, 1.0)
    node.pending += 1
    if verdict == _RESTART or node.pending >= node.due or not (leverage < 1e9 and square < _WILD):
        refit(sender, nodes, tables, work)
    else:
        surprise = math.copysign(math.sqrt(min(square, _DRIFT_CAP)), error)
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
