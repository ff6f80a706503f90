"""Learning the fleet's coordinates, noise and prior from its nodes, and passing them back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.pooled.prior import STEPS, fit_prior, power
from sensorfit_kernels.pooled.refit import MANY, gather, refit
from sensorfit_kernels.pooled.tables import (
    CENTRE,
    DOUBT,
    ESTIMATE,
    FAR_FEATURE,
    HEALTHY,
    INVERSE_SCALE,
    LIVE,
    MEAN,
    ORIGIN,
    PRECISION,
    RESOLUTION,
    SCALE,
    Fleet,
    Nodes,
    matrices,
)


def middle(values: Floats) -> Floats:
    """The lower median down the first axis, passing over NaN."""
    ranks = np.maximum((values == values).sum(axis=0) - 1, 0) // 2
    return np.take_along_axis(np.sort(values, axis=0), ranks[None], axis=0)[0]


def _set_coordinates(nodes: Nodes, active: Indices, fleet: Fleet) -> None:
    """Medians over nodes, so that broken nodes have no say in what is usual."""
    columns = np.arange(1, nodes.grams.shape[1])
    weight, origins = nodes.grams[active, 0, :1], nodes.vectors[active, ORIGIN, 1 : len(columns) + 1]
    offsets = nodes.grams[active, 1:, 0] / weight
    centre = middle(origins + offsets) * fleet.vectors[LIVE, 0]
    apart = origins - centre
    squares = nodes.grams[active[:, None], columns, columns] / weight + apart * (apart + 2 * offsets)
    least = np.maximum(1e-12 * np.abs(centre), 1e-100)
    usual = middle(np.where(squares > least**2, squares, np.nan))
    scale = np.sqrt(np.fmax(usual, least**2))
    fleet.vectors[CENTRE, columns], fleet.vectors[LIVE, columns] = centre, usual > 0
    fleet.vectors[SCALE, columns], fleet.vectors[INVERSE_SCALE, columns] = scale, 1 / scale


def _usual_noise(records: NDArray[Any], common: Floats) -> float:
    """From the nodes' own least squares; while they leave nothing over, from one fit to the `common` Gram matrix."""
    freedom, samples = records["freedom"], records["squares"].sum()
    weights = np.linalg.solve(common[:-1, :-1] + 1e-9 * samples * np.eye(len(common) - 1), common[:-1, -1])
    left = max(common[-1, -1] - weights @ common[:-1, -1], 0.0)
    trust = max(samples - len(weights), 0.0)
    noise = (left + 1e-3 * (trust < 1)) / max(trust, 1e-2) + 1e-10
    if (freedom >= 1).any():
        own, freedom = records["residual"][freedom >= 1] / freedom[freedom >= 1], freedom[freedom >= 1]
        usual = np.minimum(own, (4 + 20 / freedom.mean()) * middle(own[:, None])) @ freedom / freedom.sum() + 1e-10
        noise = usual * (noise / usual) ** (1 / (1 + freedom.sum()))
    return float(noise)


def _surveyed(active: Indices, size: int, seen: int) -> Indices:
    """Enough nodes to tell the prior well. Beyond that, a sample, which keeps a refresh cheap."""
    enough = min(max(128, 200_000 // size**3), 512)
    return active if len(active) <= enough else np.sort(np.random.default_rng(seen).choice(active, enough, False))


def _schedule(record: Any, nodes: int, surveyed: int, size: int, held: float) -> None:
    """Refresh when the samples held have grown by a part, but not so often that it takes much of the time."""
    nanoseconds = 6e5 + (record["active"] + surveyed * (2 + STEPS)) * (0.6 * size**3 + 300) + 10 * nodes
    affordable = nanoseconds / (10 + 0.1 * size**2 + 2000 / record["active"])
    wait = min(affordable, np.clip(nanoseconds / 2e6 - 0.2, 0.15, 4) * record["seen"])
    record["due"] = record["seen"] + max(int(0.15 * held), int(wait), 1)
    record["earliest"] = record["seen"] + int(wait / 8)


def refresh(nodes: Nodes, fleet: Fleet, work: Floats, *, afresh: bool) -> None:
    """Fit the prior to the nodes, and then every node to the prior. `afresh` ignores the last prior."""
    record, vectors, last = fleet.records[0], fleet.vectors, nodes.inverses.shape[1]
    active = np.flatnonzero(nodes.grams[:, 0, 0])
    if not len(active):
        return
    surveyed = _surveyed(active, last, int(record["seen"]))
    refit(surveyed, nodes, fleet, work)
    misfit = nodes.records["misfit"][surveyed] * (not afresh)
    record["tolerance"] = max(1.0, 8 * float(np.sort(misfit)[len(misfit) // 2]))
    was_live = vectors[LIVE].copy()
    _set_coordinates(nodes, active, fleet)

    gathered = matrices(len(surveyed), last + 1, last - 1)
    gather(surveyed, nodes, fleet, work, gathered)
    records = nodes.records[surveyed]
    near = records["fault"] != FAR_FEATURE
    members = (records["fault"] == HEALTHY) & (misfit <= record["tolerance"])
    members = members if 2 * members.sum() >= near.sum() else near
    live = np.flatnonzero(vectors[LIVE, :last])
    columns = np.append(live, last)
    grams = gathered[members].take(columns, axis=1).take(columns, axis=2)
    label_variance, records = vectors[SCALE, last] ** 2, records[members]
    if len(grams) and len(live) and np.abs(grams).max() < 1e100:
        records["residual"] /= label_variance
        noise = _usual_noise(records, grams.sum(axis=0))
        lag, power = records["lag"].sum(), records["power"].sum() + 20
        record["noise"] = noise * label_variance
        record["correlation"] = max(lag / power - (1 - (lag / power) ** 2) / np.sqrt(power), 0.0)
        weight = nodes.grams[surveyed[members], 0, 0]
        record["informed"] = np.sum(weight / (weight + 0.5 * last))
        gather(surveyed, nodes, fleet, work, gathered)
        spread = np.maximum(nodes.records["spread"][surveyed[members]] / label_variance, 1e-12)
        warm = not afresh and (was_live == vectors[LIVE]).all()
        _set_prior(fleet, live, grams[:, :-1] / spread[:, None, None], noise, weight.sum(), warm)
    record["active"] = len(active)
    refit(active, nodes, fleet, work)
    _schedule(record, len(nodes.records), len(surveyed), last, nodes.grams[:, 0, 0].sum())


def _set_prior(fleet: Fleet, live: Indices, information: Floats, noise: float, samples: float, warm: bool) -> None:
    record, last, block = fleet.records[0], fleet.matrices.shape[1] - 1, np.ix_(live, live)
    start = fleet.matrices[ESTIMATE][block] if warm else None
    prior = fit_prior(information, start, float(record["informed"]), noise, samples)
    scale = fleet.vectors[SCALE, live]
    units = np.outer(scale, scale)
    precision = power(prior.covariance + prior.doubt * (record["informed"] >= MANY), -1)
    fleet.vectors[MEAN] = fleet.matrices[:] = 0
    fleet.vectors[MEAN, live] = prior.mean * fleet.vectors[SCALE, last] / scale
    fleet.matrices[PRECISION][block] = precision * units
    fleet.matrices[DOUBT][block] = precision @ prior.doubt @ precision * units
    fleet.matrices[ESTIMATE][block] = prior.estimate
    fleet.matrices[RESOLUTION][block] = prior.resolution
