"""Each node's posterior: followed sample by sample by recursive least squares, and now and then solved for afresh."""

import math

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.linear import add_outer_lower, apply_lower, mirror_into, sweep
from sensorfit_kernels.jit.rows import add, dot, entry, inline, inner, natural, part
from sensorfit_kernels.jit.vectors import LANES, load, maximum, minimum, prefetch, rarely, splat, store
from sensorfit_kernels.pooled.state import (
    CENTRE,
    INVERSE,
    LABEL,
    MEAN,
    NEWCOMER,
    PRECISION,
    SCALE,
    SCRATCH,
    SOLVED,
    Tables,
)
from sensorfit_kernels.regression.arrays import indices
from sensorfit_kernels.regression.screening import Screening, is_due, screen

NOISE_PRIOR = 6.0
"""Samples' worth of the fleet's noise in each node's."""
SEED_SAMPLES = 5.0
"""What a user's line is worth. Once the node has forty times as many of its own, the fleet's prior takes over."""

_Z, _GAIN, _MEAN = indices(3)


@inline
def _standardise(scratch: Floats, frame: Floats, x: Floats, row: int) -> None:
    for j in range(0, frame.shape[1], LANES):
        z = (part(x, row, j) - load(frame, (CENTRE, j))) * load(frame, (INVERSE, j))
        store(scratch, (_Z, j), maximum(minimum(z, splat(1e40)), splat(-1e40)))


@entry
def learn(
    t: Tables,
    s: Screening,
    starts: Indices,
    senders: Indices,
    x: Floats,
    d: Floats,
    verdict: NDArray[np.uint8],
    first: int,
    out: Floats,
) -> int:
    """With a the sample's weight,

    g = P z        w += a g (target − zᵀw) / (1 + a zᵀg)        P −= a g gᵀ / (1 + a zᵀg)
    """
    scratch, label = t.matrices[SCRATCH], natural(x.shape[1] + 1)
    centre, scale = t.frame[CENTRE, label], t.frame[SCALE, label]
    for r in range(first, len(starts) - 1):
        for row in range(natural(starts[r]), natural(starts[r + 1])):
            if d[row, 0] != d[row, 0]:
                continue
            k = natural(senders[row])
            node = t.nodes[k]
            prefetch(x, (row + 8, 0))
            if rarely(node.pending >= node.due):
                _solve(t, k)
            _standardise(scratch, t.frame, x, row)
            apply_lower(scratch[_GAIN], t.inverses[k], scratch[_Z])
            line, leverage = dot(scratch, _Z, t.w, k), abs(dot(scratch, _Z, scratch, _GAIN))
            target, weight = screen(
                s, out, row, k, x, d[row, 0], verdict[row], centre + scale * line, leverage * node.inflation
            )
            if weight:
                target, step = min(max((target - centre) / scale, -1e40), 1e40), weight / (1 + weight * leverage)
                add(scratch, _Z, target, t.frame, LABEL)
                add_outer_lower(t.grams[k], scratch[_Z], weight)
                node.pending += weight
                if rarely(not leverage < 1e6):  # too much of P would be lost to rounding
                    _solve(t, k)
                else:
                    add(t.w, k, step * (target - line), scratch, _GAIN)
                    add_outer_lower(t.inverses[k], scratch[_GAIN], -step)
        if is_due(s) or s.fleet[0].seen >= t.fleet[0].due:
            return r + 1
    return len(starts) - 1


@entry
def evaluate(t: Tables, node: Indices, x: Floats, line: Floats, leverage: Floats) -> None:
    """A wide node with ample samples gives its mean leverage, which spares a pass over P."""
    scratch, size = t.matrices[SCRATCH], natural(x.shape[1] + 1)
    for row in range(len(node)):
        k, inflation = natural(max(node[row], 0)), t.fleet[0].inflation
        prefetch(x, (row + 16, 0))
        _standardise(scratch, t.frame, x, row)
        own = node[row] >= 0 and t.nodes[k].due > 0
        value = dot(scratch, _Z, t.w, k) if own else dot(scratch, _Z, t.frame, MEAN)
        line[row] = t.frame[CENTRE, size] + t.frame[SCALE, size] * value
        if own:
            inflation = t.nodes[k].inflation
        if own and size > LANES and t.nodes[k].weight > 8 * size:
            leverage[row] = inflation * size / t.nodes[k].weight
        else:
            apply_lower(scratch[_GAIN], t.inverses[k] if own else t.matrices[NEWCOMER, :size], scratch[_Z])
            leverage[row] = inflation * abs(dot(scratch, _Z, scratch, _GAIN))


@entry
def publish(t: Tables, node: Indices, lines: Floats, variances: Floats) -> None:
    """Each node's [w, intercept] in the user's units, and the variance of each. Without a posterior, the prior's."""
    frame, fleet, size = t.frame, t.fleet[0], natural(lines.shape[1])
    for row in range(len(node)):
        k, offset = natural(max(node[row], 0)), frame[CENTRE, size]
        own = node[row] >= 0 and t.nodes[k].due > 0
        spread = t.nodes[k].noise * t.nodes[k].inflation if own else fleet.noise * fleet.inflation
        for i in range(size):
            unit = frame[INVERSE, i] * frame[SCALE, size]
            lines[row, i] = unit * (t.w[k, i] if own else frame[MEAN, i])
            variance = unit * unit * spread * abs(t.inverses[k, i, i] if own else t.matrices[NEWCOMER, i, i])
            variances[row, i] = variance if variance < 1e300 else 1e300
            offset -= lines[row, i] * frame[CENTRE, i] if i < size - 1 else 0.0
        lines[row, size - 1] += offset


@entry
def accumulate(t: Tables, node: Indices, x: Floats, target: Floats, weight: Floats) -> None:
    """Add samples to the Gram matrices alone."""
    scratch, label = t.matrices[SCRATCH], natural(x.shape[1] + 1)
    for row in range(len(node)):
        k, value = natural(node[row]), (target[row] - t.frame[CENTRE, label]) / t.frame[SCALE, label]
        _standardise(scratch, t.frame, x, row)
        add(scratch, _Z, min(max(value, -1e40), 1e40), t.frame, LABEL)
        add_outer_lower(t.grams[k], scratch[_Z], weight[row])
        t.nodes[k].pending += weight[row]


@entry
def solve(t: Tables, chosen: Indices) -> None:
    for k in chosen:
        _solve(t, natural(k))


@inner
def _solve(t: Tables, k: int) -> None:
    """Forget in proportion to what is pending. Then, for the prior N(m, Q⁻¹) and s = noise · inflation,

        P = (G + sQ)⁻¹        w = m + P Xᵀ(d − Xm)

    The least sum of squares with that penalty, less the least without, is s χ². A node whose χ² says that it is not one
    of the fleet gets a wide prior instead.
    """
    node, fleet, gram, a, size = t.nodes[k], t.fleet[0], t.grams[k], t.matrices[SOLVED], natural(t.inverses.shape[1])
    if node.pending:
        kept = math.exp(-node.pending / fleet.memory)
        mirror_into(gram, gram, kept)
        node.weight, node.squares = (node.weight + node.pending) * kept, (node.squares + node.pending) * kept * kept
        node.pending, rank = 0.0, 0
        mirror_into(a, gram, 1.0)
        for i in range(size):
            if a[i, i] > 1e-11 * gram[i, i]:
                sweep(a, i)
                rank += 1
        node.residual = a[size, size] if 0 < a[size, size] < 1e200 else 0.0
        node.freedom = max(node.weight - rank * node.squares / max(node.weight, 1e-100), 0.0)
    borrowed = NOISE_PRIOR * fleet.inflation
    node.noise = max((node.residual + borrowed * fleet.noise) / (node.freedom + borrowed), 1e-13)
    node.inflation = fleet.inflation * (node.squares / node.weight if node.weight > 1e-3 else 1.0)
    spread, mean = node.noise * node.inflation, t.matrices[SCRATCH, _MEAN]
    node.seeded *= node.weight < 40 * SEED_SAMPLES
    for i in range(size):
        mean[i] = t.frame[MEAN, i]
    if node.seeded:
        mean[size - 1] = (t.seeds[k, size - 1] - t.frame[CENTRE, size]) / t.frame[SCALE, size]
        for i in range(size - 1):
            mean[i] = t.seeds[k, i] * t.frame[SCALE, i] / t.frame[SCALE, size]
            mean[size - 1] += t.seeds[k, i] * t.frame[CENTRE, i] / t.frame[SCALE, size]

    for attempt in range(2):
        mirror_into(a, gram, 1.0)
        for i in range(size):  # d − Xm takes the place of d
            fitted = dot(a, i, t.matrices[SCRATCH], _MEAN)
            a[size, size] -= mean[i] * (2 * a[size, i] - fitted)
            a[i, size] = a[size, i] = a[size, i] - fitted
        ridge = spread / (4 + 4 * abs(a[size, size]) / (node.weight + 1)) if attempt else SEED_SAMPLES * node.seeded
        for i in range(size):
            add(a, i, 0.0 if ridge else spread, t.matrices[PRECISION], i)
            # The first samples span too little to show the features' scales, so a seed's slopes are held more firmly.
            a[i, i] += ridge * (1 + 500 / (node.weight + 1) if not attempt and i < size - 1 else 1) + 1e-12 * a[i, i]
        for i in range(size):
            sweep(a, i)
        if attempt == 0:
            node.apart = not abs(a[size, size] - node.residual) < spread * (3 * min(node.weight, size) + 30)
        if not node.apart:
            break
    sound = dot(a, size, a, size) < 1e250
    for i in range(size):
        t.w[k, i] = mean[i] + a[i, size] if sound else mean[i]
        for j in range(size):
            t.inverses[k, i, j] = -a[i, j] if sound else 0.0
    node.due = min(max(node.weight, 1.0 if node.apart else size), fleet.memory / 8) if sound else 1.0
