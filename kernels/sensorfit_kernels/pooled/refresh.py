"""Learning the fleet's coordinates, noise and prior from its nodes, passing them back, and when to do so again."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel
from sensorfit_kernels.jit.linear import scale_into
from sensorfit_kernels.pooled.prior import fit_prior
from sensorfit_kernels.pooled.refit import refit
from sensorfit_kernels.pooled.survey import MOST_TOLERANCE, set_coordinates, survey
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    DOUBT,
    ESTIMATE,
    LIVE,
    MEAN,
    PRECISION,
    RESOLUTION,
    SCALE,
    Fleet,
    Nodes,
    matrices,
)

_LEAST_GROWTH = 0.25
_CHECKS = 8  # times between two refreshes at which news can bring the next one forward


def _surveyed(active: Indices, size: int, seen: int) -> Indices:
    """Enough nodes to tell the prior well. Beyond that, a sample, which keeps a refresh cheap."""
    enough = min(max(128, 200_000 // size**3), 512)
    return (
        active.copy() if len(active) <= enough else np.sort(np.random.default_rng(seen).choice(active, enough, False))
    )


def _is_unformed(size: int, samples: float) -> bool:
    """Whether nodes have so many weights and so few samples each that the prior is worth little effort."""
    return size > 32 and samples < size / 2


def _schedule(record: Any, nodes: int, active: int, surveyed: int, size: int, held: float) -> None:
    """Refresh when the samples held have grown by a part, but not so often that it takes much of the time."""
    seen, nanoseconds = int(record["seen"]), 1e5 + (active + 6 * surveyed + 30) * (0.3 * size**3 + 300) + 10 * nodes
    affordable = nanoseconds / (5 + 0.03 * size**2 + 200 / active)
    if seen / active < 2 * size:
        growth = 3.0 if _is_unformed(size, seen / active) else min(nanoseconds / 1e6, 1)
    else:
        growth = min((nanoseconds / 2.5e6) ** 2, 3)
    wait = min(affordable, max(growth, _LEAST_GROWTH) * seen)
    # Until nodes have more samples than weights, noise can hardly be told from their differences.
    if (telling := (size + 2) * active - seen) > 0:
        wait = max(telling, min(wait, _LEAST_GROWTH * seen)) if telling < (1 + _LEAST_GROWTH) * wait else wait
    record["due"] = seen + max(int(_LEAST_GROWTH * held), int(wait), 1)
    record["pace"] = max(int(wait) // _CHECKS, 1)
    record["check"] = seen + record["pace"]


@kernel(_nrt=False)
def _resume(before: Floats, live: Indices, fleet: Fleet, out: Floats) -> None:
    """Σ over the live columns, moved from the coordinates that the fleet's vectors had `before` to today's."""
    now, last = fleet.vectors, fleet.matrices.shape[1] - 1
    for i in range(len(live)):
        for j in range(len(live)):
            out[i, j] = fleet.matrices[ESTIMATE, live[i], live[j]]
    for _ in range(2):  # T Σ Tᵀ is T (T Σ)ᵀ
        for i in range(len(live)):
            column = live[i]
            shift = (now[CENTRE, column] - before[CENTRE, column]) / before[SCALE, column]
            stretch = now[SCALE, column] / before[SCALE, column]
            for j in range(len(live)):
                out[0, j] += shift * out[i, j]
                out[i, j] *= stretch
        for i in range(len(live)):
            for j in range(i):
                out[i, j], out[j, i] = out[j, i], out[i, j]
        scale_into(out, out, before[SCALE, last] / now[SCALE, last])


@kernel(_nrt=False)
def _adopt(prior: Floats, live: Indices, fleet: Fleet) -> None:
    """Spread a prior over all columns, and put what the nodes use of it in the user's units."""
    scale, out, last = fleet.vectors[SCALE], fleet.matrices, fleet.matrices.shape[1] - 1
    for i in range(len(live)):
        row = live[i]
        out[MEAN, 0, row] = prior[MEAN, 0, i] * scale[last] / scale[row]
        for j in range(len(live)):
            column = live[j]
            out[PRECISION, row, column] = prior[PRECISION, i, j] * scale[row] * scale[column]
            out[DOUBT, row, column] = prior[DOUBT, i, j] * scale[row] * scale[column]
            out[ESTIMATE, row, column], out[RESOLUTION, row, column] = prior[ESTIMATE, i, j], prior[RESOLUTION, i, j]


def refresh(nodes: Nodes, fleet: Fleet, work: Floats, *, afresh: bool) -> None:
    """Fit the prior to the nodes, and then every node to the prior. `afresh` ignores the last prior."""
    record, vectors, last = fleet.records[0], fleet.vectors, nodes.inverses.shape[1]
    weights = nodes.grams[:, 0, 0]
    (active,) = weights.nonzero()
    if not len(active):
        return
    surveyed, scratch = _surveyed(active, last, int(record["seen"])), np.empty(len(active))
    refit(surveyed, nodes, fleet, work)
    before = vectors.copy()
    set_coordinates(surveyed, active, afresh, nodes, vectors, scratch)

    (live,) = vectors[LIVE, :last].nonzero()
    information = matrices(len(surveyed), len(live), len(live) - 1)
    members, held = survey(surveyed, live, afresh, nodes, fleet, work, scratch, information)
    if members:
        fitted = fleet.matrices[RESOLUTION].diagonal().nonzero()[0]
        warm = not afresh and bool(record["tolerance"] < MOST_TOLERANCE) and fitted.tolist() == live.tolist()
        prior, room = (matrices(count, len(live), len(live) - 1) for count in (len(fleet.matrices), members + 2))
        if warm:
            _resume(before, live, fleet, prior[ESTIMATE])
        noise = record["noise"] / vectors[SCALE, last] ** 2
        steps = 1 if _is_unformed(last, record["seen"] / len(active)) else 3
        fit_prior(information[:members], steps, warm, record["informed"], noise, held, room, prior)
        if np.abs(prior).max() < 1e90:  # or the nodes' magnitudes are beyond comparing, and the last prior stays
            fleet.matrices[:] = 0
            _adopt(prior, live, fleet)
    record["active"] = len(active)
    refit(active, nodes, fleet, work)
    _schedule(record, len(weights), len(active), len(surveyed), last, float(weights.sum()))
