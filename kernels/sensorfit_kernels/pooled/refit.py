"""One node's posterior, worked out afresh from its Gram matrix and the fleet's prior."""

import math
from typing import Any

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import (
    INNER,
    add_into,
    apply_lower,
    drop,
    eliminate,
    mirror,
    multiply_into,
    scale_into,
    sweep,
)
from sensorfit_kernels.jit.vectors import LANES, load, splat, store, total
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    DOUBT,
    FAR_FEATURE,
    HEALTHY,
    INVERSE_SCALE,
    LIVE,
    MANY,
    MEAN,
    NOISY,
    ORIGIN,
    PRECISION,
    SCALE,
    SCORE,
    STUCK_LABEL,
    WEIGHTS,
    Fleet,
    Nodes,
)

FAR = 30.0
"""Standard deviations from the fleet's centre beyond which a feature is not believed."""

WORK_MATRICES = 3

_NOISE_PRIOR = 6.0  # samples' worth of the fleet's noise in each node's
_CORRELATION_PRIOR = 50.0
_NOISY = 100.0


@kernel(**INNER)
def move_origin(a: Floats, shift: Floats) -> None:
    """Turn Σ z zᵀ into the same sum for z + shift, where z[0] is 1 and shift[0] is 0."""
    for i in range(len(a) - 1, -1, -1):
        moved = a[0, i] + shift[i] * a[0, 0]
        for j in range(0, a.shape[1], LANES):
            store(a, (i, j), load(a, (i, j)) + shift[i] * load(a, (0, j)) + moved * load(shift, j))


@kernel(**INNER)
def _movement(node: Any, gram: Floats, score: Floats, first: int, work: Floats) -> float:
    """The score test that w has moved: how much of the latest errors x explains, over the most that chance gives."""
    last, scored = len(gram) - 1, work[0]
    scale_into(scored, gram, 1.0)
    for i in range(last):
        scored[i, last] = score[i]
    scored[last, last] = 0.0
    rank = eliminate(work[1], scored, first)
    return float(-work[1, last, last] * gram[0, 0] / node.score_count / (2 * rank + 20))


@kernel(**INNER)
def _age(node: Any, own: Floats, gram: Floats, fleet: Any, centred: bool, work: Floats) -> None:
    """Forget in proportion to the new samples, and faster if they show that the node has changed.

    The origin moves to the samples' mean, which keeps rounding small.
    """
    origin, score, shift = own[ORIGIN], own[SCORE], work[WORK_MATRICES, 0]
    mirror(gram)
    kept, score_kept = math.exp(-node.pending / fleet.memory), math.exp(-3 * node.pending / gram[0, 0])
    node.score_count += node.pending
    if gram[0, 0] > 2 * len(gram) and score[0]:
        movement = _movement(node, gram, score, int(not centred), work) / node.inflation**1.5
        if movement > 1:
            kept, score_kept = kept * max(0.5 / movement, len(gram) / gram[0, 0]), 0.0
    scale_into(gram, gram, kept)
    node.squares = (node.squares + node.pending) * kept * kept
    node.lag *= kept
    node.power *= kept
    node.score_count *= score_kept * score_kept
    node.pending = 0
    for i in range(1, len(gram)):
        moved = origin[i] + centred * gram[i, 0] / gram[0, 0]
        shift[i], origin[i] = origin[i] - moved, moved
        score[i] = score_kept * (score[i] + shift[i] * score[0]) if i < len(gram) - 1 else 0.0
    score[0] *= score_kept
    move_origin(gram, shift)


@kernel(**INNER)
def examine(node: Any, gram: Floats, origin: Floats, fleet: Any, vectors: Floats) -> None:
    """The node's noise, from what its own least squares left, and whether anything is wrong with it."""
    last, weight = len(gram) - 1, max(gram[0, 0], 1e-9)
    own = (node.lag + _CORRELATION_PRIOR * fleet.correlation) / (node.power + _CORRELATION_PRIOR)
    correlation = min(max(own, fleet.correlation), 0.999)
    node.inflation = inflation = (1 + correlation) / (1 - correlation)
    prior = _NOISE_PRIOR * inflation
    floor = 1e-11 * gram[last, last] / weight + (1e-14 * origin[last]) ** 2 + 1e-200
    node.noise = max((node.residual + prior * fleet.noise) / (node.freedom + prior), floor)
    node.spread = node.noise * inflation * (node.squares / weight if node.squares else 1.0)
    node.fault, node.reach = HEALTHY, 1.0
    for i in range(1, last):
        if vectors[LIVE, i]:
            reach = (gram[i, i] / weight + (origin[i] - vectors[CENTRE, i]) ** 2) * vectors[INVERSE_SCALE, i] ** 2
            if reach > max(node.reach, FAR * FAR):
                node.feature = i - 1
            node.reach = max(node.reach, min(reach, 1e290))
    if node.reach > FAR * FAR:
        node.fault = FAR_FEATURE
    elif node.residual > _NOISY * fleet.noise * (node.freedom + _NOISE_PRIOR):
        node.fault = NOISY
    elif not node.varied and weight > 24 + 2 * node.habit and vectors[LIVE, last]:
        node.fault = STUCK_LABEL


@kernel(**INNER)
def _is_finite(a: Floats) -> bool:
    sums = splat(0.0)
    for i in range(len(a)):
        for j in range(0, a.shape[1], LANES):
            sums += load(a, (i, j))
    return bool(abs(total(sums)) < 1e300)


@kernel(**INNER)
def _solve(a: Floats, prior: Floats, gram: Floats, live: Floats) -> bool:
    """Sweep G + prior on the columns that take part. Returns whether it was positive definite."""
    add_into(a, gram, prior, 1.0)
    for i in range(len(a) - 1):
        if not live[i]:
            drop(a, i)
        elif 0 < a[i, i] < math.inf:
            sweep(a, i)
        else:
            return False
    return _is_finite(a)


@kernel(inline="always")
def _refit(node: Any, own: Floats, gram: Floats, inverse: Floats, tables: Fleet, work: Floats) -> None:
    """With s the node's `spread`, and v = w − m its departure from the fleet's mean:

        P = (G + sQ)⁻¹        v = P Xᵀ(d − Xm)        Cov(w) = s P + s² P Q Cov(m) Q P

    The least sum of squares with that penalty, less the least without, is s χ². A node whose χ² or whose health
    says that it is not one of the fleet gets a wide prior instead.
    """
    fleet, vectors, matrices = tables.records[0], tables.vectors, tables.matrices
    a, prior, departure = work[0], work[1], work[2]
    last, origin, w, live = len(gram) - 1, own[ORIGIN], own[WEIGHTS], vectors[LIVE]
    shift, fitted = work[WORK_MATRICES, 0], work[WORK_MATRICES, 2]
    if node.pending:
        _age(node, own, gram, fleet, live[0] != 0, work)
        rank = eliminate(a, gram, int(not live[0]))
        node.residual = max(a[last, last], 0.0)
        explained = (gram[last, last] - node.residual) * gram[0, 0]
        node.clueless = gram[0, 0] > 8 * last and explained < (3 * rank + 20) * node.residual
        node.freedom = max(gram[0, 0] - rank * node.squares / gram[0, 0], 0.0)
    examine(node, gram, origin, fleet, vectors)

    # The prior's mean about the node's origin, and the Gram matrix with d − Xm in the place of d.
    w[0] = matrices[MEAN, 0, 0] + (vectors[CENTRE, last] - origin[last])
    for i in range(1, last):
        w[i], shift[i] = matrices[MEAN, 0, i], vectors[CENTRE, i] - origin[i]
        w[0] -= w[i] * shift[i]
    shift[last] = 0.0
    scale_into(departure, gram, 1.0)
    apply_lower(fitted, gram, w)
    for i in range(last):
        departure[last, i] = departure[i, last] = gram[last, i] - fitted[i]
        departure[last, last] -= w[i] * (gram[last, i] + departure[last, i])

    strength = node.spread * vectors[INVERSE_SCALE, last] ** 2
    scale_into(prior, matrices[PRECISION], strength)
    move_origin(prior, shift)
    solved = _solve(a, prior, departure, live)
    chance = 3 * min(gram[0, 0], last) + 30
    node.misfit = min(max(a[last, last] - node.residual, 0.0) / node.spread / chance, 1e100) if solved else 1e100
    node.apart = node.fault != HEALTHY or not node.misfit < 1
    if node.apart:
        variance = max(vectors[SCALE, last] ** 2, departure[last, last] / max(gram[0, 0], 1.0))
        scale_into(prior, gram, 0.0)
        for i in range(last):
            ridge = node.spread / variance / (4 * (gram[0, 0] + 1))
            prior[i, i] = ridge * (vectors[SCALE, i] ** 2 if i else 1e-3) + 1e-11 * gram[i, i] + 1e-250
        if not _solve(a, prior, departure, live):
            scale_into(a, gram, 0.0)
    for i in range(last):
        w[i] += a[i, last]
    drop(a, last)
    if not node.apart and fleet.informed < MANY:
        scale_into(prior, matrices[DOUBT], strength)
        move_origin(prior, shift)
        multiply_into(departure, a, prior, 1.0)
        multiply_into(prior, departure, a, 1.0)
        if _is_finite(prior):
            add_into(a, a, prior, -1.0)
    scale_into(inverse, a, -1.0)
    node.due = int(min(max(gram[0, 0], 1.0 if node.grace or node.apart else 4.0 * last), fleet.memory / 6)) + 1


@kernel(_nrt=False)
def refit(chosen: Indices, nodes: Nodes, fleet: Fleet, work: Floats) -> None:
    for k in chosen:
        _refit(nodes.records[k], nodes.vectors[k], nodes.grams[k], nodes.inverses[k], fleet, work)
