"""What is worked out in NumPy from the kept rows: the whitening, the warm start, and how much the nodes differ."""

import math
from typing import NamedTuple

import numpy as np

from sensorfit_kernels.diffusion.bank import Bank
from sensorfit_kernels.diffusion.normalised import replay
from sensorfit_kernels.diffusion.preconditioner import ridge
from sensorfit_kernels.diffusion.state import FLEET_W
from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.regression.fleet import ABSURD
from sensorfit_kernels.regression.kept import Rows, Scales

_FAR = 4.0  # spreads, beyond which a row counts for less
_NEGLIGIBLE = 1e-6  # a row's weight; as a node's first, it would still set its centre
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
    learnt, origin = bank.learnt(), found.mean[:-1]
    covariance = _blended(bank.covariance, found.covariance[:-1, :-1], found.freedom)
    woken = (bank.covariance.diagonal() == 0) & (covariance.diagonal() > 0)
    if woken.any():  # nothing is known yet of their weights, nor of each node's mean unless the nodes differed
        unplaced = woken & (learnt.centre.var(axis=0) < covariance.diagonal())
        learnt = learnt.about(np.where(unplaced, origin, learnt.centre))
        learnt.nodes["age"] = learnt.nodes["reviewed"] = np.minimum(learnt.nodes["age"], _WOKEN * bank.features)
    bank.whiten(origin, covariance, found.freedom + bank.features * bool(bank.freedom))
    bank.take(learnt)


def start(bank: Bank, node: Indices, rows: Rows, found: Moments, *, afresh: bool) -> None:
    """Start these nodes from one least-squares fit to all of the rows, and let each adapt to its own.

    They come in a mixed order, since inputs that change slowly would slow the filters. Unless the whole network starts
    `afresh`, the fit leans on the fleet's weights as on one more sample.
    """
    filters, matrix, features = bank.filters, bank.coordinates.matrix, bank.features
    strength = ridge(features, found.freedom) if afresh else 1 / max(found.freedom, 1)
    prior = bank.vectors[FLEET_W, :features] * (not afresh)
    gram, moment = matrix @ found.covariance[:-1, :-1] @ matrix.T, matrix @ found.covariance[:-1, -1]
    gram += np.diag(strength + 1e-10 * gram.diagonal())
    w = np.linalg.solve(gram, moment + strength * prior) if np.isfinite(gram).all() else prior
    heard = bank.nodes["heard"][node]
    bank.forget(node)
    filters.w[node, :features] = filters.solo[node, :features] = np.nan_to_num(w).clip(-1e120, 1e120)
    usable = np.flatnonzero(rows.weight > _NEGLIGIBLE * rows.weight.max())
    count = len(usable)
    stride = next(each for each in range(int(0.618 * count), count + 2) if math.gcd(each, count) == 1)
    order = usable[np.arange(count) * stride % count]
    replay(filters, bank.coordinates.transform, *Rows._make(column[order] for column in rows))
    if filters.smooth.size:
        filters.smooth[node] = filters.solo[node]
    bank.nodes["heard"][node], bank.nodes["reviewed"][node] = heard, bank.nodes["age"][node]


def were_misled(rows: Rows, lines: Floats, scales: Scales) -> bool:
    """Whether filters have learnt from an absurd label, before there were scales to judge it by."""
    absurd = np.abs(rows.target - scales.centre[-1]) * scales.inverse[-1] > ABSURD
    if absurd.all() or not absurd.any():
        return False
    values = np.abs(rows.x[~absurd][:_PANEL] @ lines[:, :-1].T + lines[:, -1])
    return bool(np.median(values, axis=0).max() > 10 * np.abs(rows.target[~absurd]).max())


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
    if len(sound) > 1:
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
