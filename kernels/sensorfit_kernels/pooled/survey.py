"""What is usual in the fleet, by medians over nodes, so that broken nodes have no say."""

import math

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import INNER, add_into, apply_lower, eliminate, scale_into
from sensorfit_kernels.pooled.refit import FAR, WORK_MATRICES, examine, move_origin
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    FAR_FEATURE,
    HEALTHY,
    INVERSE_SCALE,
    LIVE,
    ORIGIN,
    SCALE,
    WEIGHTS,
    Fleet,
    Nodes,
)

MOST_TOLERANCE = 100.0
"""Where usual nodes misfit more than an eighth of this, the prior is wrong, and the next fit starts afresh."""

_TELLING = 10.0  # degrees of freedom


@kernel(**INNER)
def middle(values: Floats, count: int) -> float:
    """The lower median of the first `count` values, by Hoare's selection, which reorders them; NaN for none."""
    rank, low, high = (count - 1) // 2, 0, count - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank] if count else math.nan


@kernel(**INNER)
def _centre(surveyed: Indices, nodes: Nodes, column: int, scratch: Floats) -> tuple[float, bool]:
    """The median of the nodes' means, and whether the column varies in half of them. If so, the rest have no say."""
    count, rest = 0, len(surveyed)
    for place in range(len(surveyed)):
        gram = nodes.grams[surveyed[place]]
        offset = gram[column, 0] / gram[0, 0]
        mean = nodes.vectors[surveyed[place], ORIGIN, column] + offset
        if gram[column, column] / gram[0, 0] - offset * offset > (1e-12 * mean) ** 2:
            scratch[count], count = mean, count + 1
        else:
            scratch[rest - 1], rest = mean, rest - 1
    varies = 2 * count >= len(surveyed)
    return middle(scratch, count if varies else len(surveyed)), varies


@kernel(_nrt=False)
def set_coordinates(
    surveyed: Indices, active: Indices, afresh: bool, nodes: Nodes, vectors: Floats, scratch: Floats
) -> None:
    """Each column's centre and scale. A column is live if it varies at all, in any node."""
    for i in range(1, nodes.grams.shape[1]):
        centre, varies = _centre(surveyed, nodes, i, scratch)
        centre *= vectors[LIVE, 0]
        known = not afresh and vectors[LIVE, i] and i < nodes.inverses.shape[1]
        if known and not varies and abs(centre - vectors[CENTRE, i]) > FAR * vectors[SCALE, i]:
            continue  # a feature that sticks far off is broken, even in every node
        least, count = max(1e-12 * abs(centre), 1e-100), 0
        for attempt in range(2):
            chosen = active if attempt else surveyed
            for place in range(0 if count else len(chosen)):
                gram, apart = nodes.grams[chosen[place]], nodes.vectors[chosen[place], ORIGIN, i] - centre
                scratch[count] = (gram[i, i] + 2 * apart * gram[i, 0]) / gram[0, 0] + apart * apart
                count += scratch[count] > least * least
        scale = math.sqrt(middle(scratch, count)) if count else least
        vectors[CENTRE, i], vectors[LIVE, i] = centre, count > 0
        vectors[SCALE, i], vectors[INVERSE_SCALE, i] = scale, 1 / scale


@kernel(**INNER)
def _standardise(gram: Floats, origin: Floats, vectors: Floats, work: Floats) -> None:
    """Put a node's Gram matrix, in the fleet's coordinates, in the first of `work`."""
    moved, shift = work[0], work[WORK_MATRICES, 0]
    scale_into(moved, gram, 1.0)
    for i in range(1, len(gram)):
        shift[i] = origin[i] - vectors[CENTRE, i]
    move_origin(moved, shift)
    for i in range(len(gram)):
        factor = vectors[LIVE, i] * vectors[INVERSE_SCALE, i]
        for j in range(len(gram)):
            moved[i, j] = moved[i, j] * factor * (vectors[LIVE, j] * vectors[INVERSE_SCALE, j])


@kernel(**INNER)
def _choose_members(surveyed: Indices, afresh: bool, nodes: Nodes, tables: Fleet, scratch: Floats) -> int:
    """Move the nodes that the prior is to describe to the front of `surveyed`, and count them."""
    fleet, near, alike, count = tables.records[0], 0, 0, 0
    for place in range(len(surveyed)):
        scratch[place] = 0.0 if afresh else nodes.records[surveyed[place]].misfit
    fleet.tolerance = min(max(1.0, 8 * middle(scratch, len(surveyed))), MOST_TOLERANCE)
    for place in range(len(surveyed)):
        k = surveyed[place]
        node = nodes.records[k]
        examine(node, nodes.grams[k], nodes.vectors[k, ORIGIN], fleet, tables.vectors)
        scratch[place] = node.fault == HEALTHY and (afresh or node.misfit <= fleet.tolerance)
        near += node.fault != FAR_FEATURE
        alike += scratch[place] > 0
    for place in range(len(surveyed)):  # if most are unlike the prior, it is the prior that is wrong
        if scratch[place] if 2 * alike >= near else nodes.records[surveyed[place]].fault != FAR_FEATURE:
            surveyed[count] = surveyed[place]
            count += 1
    return count


@kernel(**INNER)
def _posterior_noise(members: Indices, nodes: Nodes, fitted: Floats) -> float:
    """MacKay's estimate under the last prior, which needs no samples to spare: Σ residual² / Σ (samples − tr G P)."""
    left, freedom, last = 0.0, 0.0, nodes.inverses.shape[1]
    for place in range(len(members)):
        k = members[place]
        gram, w = nodes.grams[k], nodes.vectors[k, WEIGHTS]
        apply_lower(fitted, gram, w)
        left, freedom = left + gram[last, last] - fitted[last], freedom + gram[0, 0]
        for i in range(last):
            left += w[i] * (fitted[i] - gram[last, i])
            for j in range(last):
                freedom -= gram[i, j] * nodes.inverses[k, i, j]
    return left / freedom if left > 0 and freedom > _TELLING else math.inf


@kernel(**INNER)
def _usual_noise(members: Indices, nodes: Nodes, common: float, least: float, scratch: Floats) -> float:
    """From the nodes' own least squares, and from the `common` estimate while they leave little over."""
    count, freedom, left = 0, 0.0, 0.0
    for place in range(len(members)):
        node = nodes.records[members[place]]
        if node.freedom >= 1 and node.varied:
            scratch[count] = node.residual / node.freedom
            count, freedom = count + 1, freedom + node.freedom
    if not count:
        return common
    most = (4 + 20 * count / freedom) * middle(scratch, count)
    for place in range(len(members)):
        node = nodes.records[members[place]]
        if node.freedom >= 1 and node.varied:
            left += min(node.residual, most * node.freedom)
    usual = left / freedom + least
    return float(usual * (common / usual) ** (1 / (1 + freedom)))


@kernel(_nrt=False)
def survey(
    surveyed: Indices,
    live: Indices,
    afresh: bool,
    nodes: Nodes,
    tables: Fleet,
    work: Floats,
    scratch: Floats,
    out: Floats,
) -> tuple[int, float]:
    """Learn the fleet's noise, and fill `out` with each member's [Λ η] over the `live` columns.

    Returns how many members there are, and the samples that they hold. It overwrites `surveyed`.
    """
    fleet, vectors, last = tables.records[0], tables.vectors, nodes.inverses.shape[1]
    count = _choose_members(surveyed, afresh, nodes, tables, scratch)
    gram, common, label_variance = work[0], work[1], vectors[SCALE, last] ** 2.0
    held = samples = informed = lag = power = 0.0
    for place in range(count):
        k = surveyed[place]
        node, weight = nodes.records[k], nodes.grams[k, 0, 0]
        _standardise(nodes.grams[k], nodes.vectors[k, ORIGIN], vectors, work)
        add_into(common, common if place else gram, gram, 1.0 if place else 0.0)
        for i in range(len(live)):
            for j in range(len(live)):
                out[place, i, j] = gram[live[i], live[j]]
            out[place, i, len(live)] = gram[live[i], last]
        held, samples, informed = held + weight, samples + node.squares, informed + weight / (weight + 0.5 * last)
        lag, power = lag + node.lag, power + node.power
    if not (count and len(live) and common[last, last] < 1e60):
        return 0, 0.0

    trust = max(samples - eliminate(gram, common, int(not vectors[LIVE, 0])), 0.0)
    left = (max(gram[last, last], 0.0) + 1e-3 * (trust < 1)) / max(trust, 1e-2) + 1e-10
    if not afresh:
        left = min(left, _posterior_noise(surveyed[:count], nodes, work[WORK_MATRICES, 2]) / label_variance + 1e-10)
    fleet.noise = _usual_noise(surveyed[:count], nodes, left * label_variance, 1e-10 * label_variance, scratch)
    correlation = lag / (power + 20)
    fleet.correlation = max(correlation - (1 - correlation * correlation) / math.sqrt(power + 20), 0.0)
    fleet.informed = informed
    for place in range(count):
        k = surveyed[place]
        node = nodes.records[k]
        examine(node, nodes.grams[k], nodes.vectors[k, ORIGIN], fleet, vectors)
        # Errors that last are partly common to the nodes, and that part does not blur their differences.
        scale_into(out[place], out[place], min(label_variance * math.sqrt(node.inflation) / node.spread, 1e12))
    return count, held
