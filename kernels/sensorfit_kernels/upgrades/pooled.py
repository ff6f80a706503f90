"""From each version of the `pooled` model to the next."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays
from sensorfit_kernels.upgrades.regression import common_model


def from_version_1(old: Arrays, estimator: Any) -> Arrays:
    """Version 1 held z = [1, x, d] about each node's own origin, in the user's units, and records as 64-bit words."""
    try:
        with np.errstate(all="ignore"):
            return _converted(old, estimator.features, estimator.intercept)
    except (KeyError, IndexError) as error:
        raise ValueError(f"this is not the state of a pooled estimator with these features: {error}") from error


def _converted(old: Arrays, features: int, intercept: bool) -> Arrays:
    size, counts = features + 1, old["nodes.records"].reshape(-1, 37)
    figures, fleet = counts.view(np.float64), old["fleet.records"].view(np.float64)
    samples, ignored, pending = counts[:, :3].T
    squares, noise, mse, scored = figures[:, [18, 21, 26, 27]].T
    origin, w = old["nodes.vectors"][:, 0, 1 : size + 1], old["nodes.vectors"][:, 1, :size]
    centre, scale, live = old["fleet.vectors"][:3, 1 : size + 1]
    scale = np.where(live > 0, scale, np.abs(centre) + 1)
    order = np.array([*range(1, size), 0, size])  # [x, 1, d]
    unit = np.append(scale[:-1], 1)

    lower = np.tril(old["nodes.grams"][:, :, : size + 1])
    grams, weight = lower + np.tril(lower, -1).transpose(0, 2, 1), lower[:, 0, 0]
    move = np.tile(np.diag([float(intercept), *(1 / scale)]), (len(grams), 1, 1))
    move[:, 1:, 0] = (origin - centre) / scale
    grams = move[:, order] @ grams @ move[:, order].transpose(0, 2, 1)
    offset = w[:, 0] + (origin[:, -1] - centre[-1]) + (w[:, 1:] * (centre[:-1] - origin[:, :-1])).sum(axis=1)

    mean, precision, _, *estimate = old["fleet.matrices"][:, order[:-1, None], order[:-1]]
    mean, precision = mean[-1] * unit / scale[-1], precision / unit / unit[:, None]
    precision += np.diag(np.where(precision.diagonal() > 0, 0, 1e20))
    learnt = weight > 0
    return common_model(old["learnt"], samples, ignored, noise * learnt, mse * (scored > 0), centre, scale * live) | {
        "pooled.weight": np.maximum(weight - pending, 0),
        "pooled.squares": squares.copy(),
        "pooled.pending": np.minimum(pending, weight),
        "pooled.seeded": np.zeros(len(weight)),
        "pooled.seeds": np.zeros((len(weight), size)),
        "pooled.frame": np.array([centre, scale]),
        "pooled.grams": np.where(np.abs(grams).max(axis=(1, 2), keepdims=True, initial=0) < 1e120, grams, 0),
        "pooled.w": np.c_[w[:, 1:], offset] * unit / scale[-1],
        "pooled.noise": fleet[10:11] / scale[-1] ** 2,
        "pooled.informed": fleet[9:10].copy(),
        "pooled.mean": mean,
        "pooled.precision": precision,
        "pooled.estimate": np.array(estimate),
    }


UPGRADES = (from_version_1,)
