"""What is worked out in NumPy from the kept rows: the whitening, the warm start, and how much the nodes differ."""

import math
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.diffusion.bank import Bank, bounded
from sensorfit_kernels.diffusion.preconditioner import ridge
from sensorfit_kernels.diffusion.state import ALONE, FLEET_W, UNKNOWN
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.intervals import STRANGER
from sensorfit_kernels.regression.kept import Rows, Scales

_FAR = 4.0  # spreads, beyond which a row counts for less
_NEGLIGIBLE = 1e-6  # of a row's weight; a node with only such rows is left to borrow
_STEPS = 6
_WOKEN = 16.0  # samples for each weight
_PANEL = 64  # nodes, and rows, that stand for more


class Moments(NamedTuple):
    """Of x and then the target, within nodes where they have enough rows for that."""

    mean: Floats
    covariance: Floats  # 0 for a column that does not vary
    freedom: float


def moments(rows: Rows, scales: Scales, intercept: bool) -> Moments:
    values, features = np.vstack([rows.x.T, rows.target]), rows.x.shape[1]
    distance = (np.abs(values[:-1] - scales.centre[:-1, None]) * scales.inverse[:-1, None]).max(axis=0)
    weight = rows.weight * (_FAR / distance.clip(_FAR, 1e50)) ** 2
    weight = np.maximum(weight / weight.max(), 1e-200)
    mean, freedom, rounding = np.zeros(features + 1), len(weight), np.zeros(features + 1)
    if intercept:
        mean = values @ weight / weight.sum()
        values -= mean[:, None]
        sums = np.bincount(rows.node, weight)
        freedom, rounding = (
            len(weight) - int(np.count_nonzero(sums)),
            1e-13 * (np.abs(values) @ weight / weight.sum() + np.abs(mean)),
        )
        if freedom > 2 * features:
            for column in values:
                column -= np.bincount(rows.node, weight * column)[rows.node] / sums[rows.node]
        else:  # too few rows at each node to tell its offset from the slopes
            freedom = len(weight) - 1
    covariance = (values * weight) @ values.T * (len(weight) / weight.sum() / max(freedom, 1))
    varies = np.sqrt(covariance.diagonal()) > np.maximum(rounding, 1e-75)
    return Moments(mean, covariance * varies * varies[:, None], freedom)


def _blended(before: Floats, now: Floats, freedom: float) -> Floats:
    """The earlier one counts for a few rows. A feature that sticks keeps its variance, or its gain would wind up."""
    kept = np.where(before.diagonal() > 0, len(before) / (len(before) + freedom), 0.0)
    kept = np.where(now.diagonal() > 0, kept, 1.0)
    old, new = np.sqrt(kept), np.sqrt(1 - kept)
    return np.asarray(before * old * old[:, None] + now * new * new[:, None])


def whiten_again(bank: Bank, rows: Rows, scales: Scales) -> None:
    """Carry the filters over to a new covariance: that of the rows since a feature woke, if one has."""
    first = -int(bank.network["moved"]) if bank.network["moved"] > 2 * bank.features else 0
    found = moments(Rows._make(column[first:] for column in rows), scales, bool(bank.settings["intercept"]))
    old, origin = bank.coordinates, found.mean[:-1]
    covariance = _blended(bank.covariance, found.covariance[:-1, :-1], found.freedom)
    woken = (bank.covariance.diagonal() == 0) & (covariance.diagonal() > 0)
    bank.whiten(origin, covariance, found.freedom + bank.features * bool(bank.freedom))
    bank.carry_over(old)
    if woken.any():  # nothing is known yet of their weights, nor of each node's mean unless the nodes differed
        learnt = bank.learnt()
        learnt.nodes["age"] = learnt.nodes["reviewed"] = np.minimum(learnt.nodes["age"], _WOKEN * bank.features)
        unplaced = woken & (learnt.centre.var(axis=0) < covariance.diagonal())
        bank.take(learnt.about(np.where(unplaced, origin, learnt.centre)))


def start(bank: Bank, node: Indices, rows: Rows, found: Moments, *, afresh: bool) -> None:
    """Start these nodes from one least-squares fit to all of the rows, and then fit each to its own, leaning on that.

    Unless the whole network starts `afresh`, the first fit leans on the fleet's weights as on one more sample.
    """
    filters, nodes, matrix, features = bank.filters, bank.nodes, bank.coordinates.matrix, bank.features
    strength = ridge(features, found.freedom) if afresh else 1 / max(found.freedom, 1)
    prior = bank.vectors[FLEET_W, :features] * (not afresh)
    gram, moment = matrix @ found.covariance[:-1, :-1] @ matrix.T, matrix @ found.covariance[:-1, -1]
    gram += np.diag(strength + 1e-10 * gram.diagonal())
    common = bounded(np.linalg.solve(gram, moment + strength * prior) if np.isfinite(gram).all() else prior)

    order = np.flatnonzero(rows.weight > _NEGLIGIBLE * rows.weight.max())
    own, x, target, weight = Rows._make(column[order[rows.node[order].argsort(kind="stable")]] for column in rows)
    firsts, z = np.flatnonzero(np.diff(own, prepend=-1)), bounded(matrix @ (x - bank.coordinates.origin).T)
    counts, ages = np.diff(firsts, append=len(own)), np.add.reduceat(weight, firsts)
    values = np.vstack([z, target - common @ z])
    means = np.add.reduceat(values * weight, firsts, axis=1) / ages * bank.settings["intercept"]
    values = (values - means.repeat(counts, axis=1)) * np.sqrt(weight)
    spare, strength = np.maximum(counts - bank.settings["intercept"], 0), 2.0 * features
    for _ in range(2):  # again, if the nodes prove to differ by more than that prior allows
        apart, left = _ridge_by_node(values[:-1], values[-1], firsts, counts, strength)
        fitted = np.minimum(features, spare) * ages / (ages + strength)
        noise = left @ left / max((spare - fitted).sum(), 1)
        between = (values[-1] @ values[-1] / max(spare.sum(), 1) - noise) / features
        if not between * strength > 2 * noise > 0:
            break
        strength = noise / between
    heard, own = nodes["heard"][node], own[firsts]
    followed = np.where(nodes["tolerance"][node] == UNKNOWN, nodes["group"][node], ALONE)
    bank.forget(node)
    w = bounded(common + apart.T)
    filters.w[own, :features], filters.centre[own, :features] = w, means[:-1].T
    filters.solo[own] = filters.w[own]
    if filters.smooth.size:
        filters.smooth[own] = filters.w[own]
    errors = (np.add.reduceat(left * left, firsts) + noise * (counts - spare + fitted)) / ages
    nodes["level"][own] = nodes["solo_level"][own] = bounded(means[-1] + common @ means[:-1])
    nodes["mse"][own] = nodes["solo_mse"][own] = np.fmin(errors, 1e250)
    nodes["age"][own] = nodes["reviewed"][own] = ages
    nodes["heard"][node] = heard
    if afresh:
        nodes["group"][node] = followed  # an idle node goes on following the others
        bank.network["noise"] = _median(nodes["solo_mse"][own])


def _ridge_by_node(z: Floats, d: Floats, firsts: Indices, counts: Indices, strength: float) -> tuple[Floats, Floats]:
    """Each node's ridge regression of d on z (features, rows), and what that leaves of d.

    Since z is about white, a few steps of conjugate gradients do, and no node needs a matrix.
    """
    w, left, direction, before = np.zeros((len(z), len(firsts))), d, np.zeros((len(z), 1)), np.inf
    for _ in range(min(len(z), _STEPS)):
        gradient = np.add.reduceat(z * left, firsts, axis=1) - strength * w
        size = np.square(gradient).sum(axis=0) + 1e-300
        direction, before = gradient + size / before * direction, size
        change = np.einsum("ir,ir->r", z, direction.repeat(counts, axis=1))
        curvature = np.add.reduceat(change**2, firsts) + strength * np.square(direction).sum(axis=0) + 1e-300
        step = (gradient * direction).sum(axis=0) / curvature  # `size` would blow up once only rounding is left
        w, left = w + step * direction, left - step.repeat(counts) * change
    return w, left


def compare_nodes(bank: Bank, sound: Indices, rows: Rows, scales: Scales) -> None:
    """Note what is usual of a node, and how much the sound ones differ: the uncertainty of a line that is borrowed."""
    network, x = bank.network, rows.x[:: 1 + len(rows.x) // _PANEL]
    if not bank.auto:
        powers = np.square(x @ bank.coordinates.matrix.T).sum(axis=1)
        network["power"] = (
            min(float(np.minimum(powers, 25 * _median(powers) or np.inf).mean()), 1e250) + bank.settings["intercept"]
        )
    if len(sound):
        network["noise"] = _median(bank.nodes["solo_mse"][sound])
    if len(sound) == 1:
        network["level_variance"] = network["slope_variance"] = STRANGER * min(scales.spread[-1], 1e125) ** 2
    elif len(sound):
        lines = bank.lines(sound[:: 1 + len(sound) // _PANEL], borrowing=False)
        lines = (lines - lines.mean(axis=0)) * math.sqrt((1 + 1 / len(lines)) / (len(lines) - 1))
        slopes = np.square((x - scales.centre[:-1]) @ lines[:, :-1].T).sum(axis=1)
        variances = np.square(lines @ np.append(scales.centre[:-1], 1)).sum(), _median(slopes) / bank.features
        names = "level_variance", "slope_variance", "weight_variance"
        for name, variance in zip(names, (*variances, np.square(lines[:, :-1]).sum()), strict=True):
            network[name] = np.fmin(variance, 1e250)


def _median(values: Floats) -> float:
    """Rounded down, so that of two nodes the calmer is the typical one."""
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])
