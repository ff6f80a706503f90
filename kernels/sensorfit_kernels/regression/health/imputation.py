"""Missing features from the others: their conditional mean and covariance, were the fleet's rows Gaussian."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.regression.health.tables import NO_VALUE

SHRINKAGE = 0.01


class Moments(NamedTuple):
    """Of the features, each divided by its `scale`."""

    mean: Floats
    scale: Floats
    correlation: Floats
    precision: Floats


def moments_of(rows: Floats, centre: Floats, spread: Floats) -> Moments:
    """From rows that may hold `NO_VALUE`. They are winsorised, so that one wild value does not set a variance."""
    rows = np.clip(np.where(rows == NO_VALUE, centre, rows), centre - 8 * spread, centre + 8 * spread)
    mean, scale = (rows.mean(axis=0), rows.std(axis=0)) if len(rows) else (centre, spread)
    scaled, features = (rows - mean) / np.where(scale > 0, scale, 1), len(centre)
    shrinkage = max(SHRINKAGE, features / (features + len(rows)))
    correlation = (1 - shrinkage) * scaled.T @ scaled / max(len(rows), 1) + shrinkage * np.eye(features)
    return Moments(mean, scale, correlation, np.linalg.inv(correlation).astype(np.float64))


def variance_along(moments: Moments, w: Floats) -> Floats:
    """For each row of w, the variance of xᵀw over the fleet's rows."""
    scaled = w * moments.scale
    variance: Floats = np.einsum("ki,ki->k", np.einsum("ki,ij->kj", scaled, moments.correlation), scaled)
    return variance


def impute(moments: Moments, x: Floats, missing: NDArray[np.bool_], w: Floats) -> tuple[Floats, Floats]:
    """x with what is missing filled in, and the variance that this adds to xᵀw. A row does not depend on the others."""
    mean, scale, _, precision = moments
    scaled, variance = np.where(missing, 0, x - mean) / np.where(scale > 0, scale, np.inf), np.empty(len(x))
    packed = np.packbits(missing, axis=1)
    order = np.lexsort(packed.T)
    for rows in np.split(order, 1 + np.flatnonzero((packed[order[1:]] != packed[order[:-1]]).any(axis=1))):
        gone = np.flatnonzero(missing[rows[0]])
        covariance, weights = np.linalg.inv(precision[np.ix_(gone, gone)]), (w[rows] * scale)[:, gone]
        scaled[np.ix_(rows, gone)] = -np.einsum("kj,ij->ki", scaled[rows], covariance @ precision[gone])
        variance[rows] = np.einsum("ki,ki->k", np.einsum("ki,ij->kj", weights, covariance), weights)
    return np.where(missing, mean + scale * scaled, x), variance
