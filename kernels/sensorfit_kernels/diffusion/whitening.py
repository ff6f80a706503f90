"""The matrices that give a step its direction and say which part of it is shared.

A filter that adapts along G x has errors whose covariance is proportional to G. With F = Θ⁺, the shared coordinates
F w then have the covariance F G Fᵀ. `metric` whitens that, and Π = G Fᵀ (F G Fᵀ)⁻¹ F moves the shared coordinates while
changing predictions least. For the paper's G = S that is its projector P. For "auto", G is the inverse covariance of
x, one for the whole network, since scaling each node by itself would change what "shared" means.
"""

import math

import numpy as np

from sensorfit_kernels.diffusion.rows import set_matrix
from sensorfit_kernels.diffusion.state import State
from sensorfit_kernels.diffusion.thin import thin_gain
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.jit.compiling import REORDER, kernel
from sensorfit_kernels.jit.vectors import LANES

_LEAST_VARIANCE = 1e-200  # below it, a feature counts as constant
_RIDGE = 1e-10
_SLIGHT = 0.1  # a correlation, or a sum of squared ones, that hardly slows a filter


@kernel(_nrt=False, fastmath=REORDER)
def _invert_root(covariance: Floats, ridge: float, root: Floats, work: Floats) -> None:
    """Gram-Schmidt on the unit vectors, in the inner product of the covariance with its diagonal raised by `ridge`."""
    for i in range(len(root)):
        if covariance[i, i] > _LEAST_VARIANCE:
            left = covariance[i, i] * (1 + ridge)
            for k in range(i):
                part = 0.0
                for j in range(k + 1):
                    part += root[k, j] * covariance[i, j]
                work[k] = part
                left -= part * part
            scale = root[i, i] = 1 / math.sqrt(max(left, ridge * covariance[i, i]))
            for k in range(i):
                part = scale * work[k]
                for j in range(k + 1 if part else 0):
                    root[i, j] -= part * root[k, j]


def inverse_root(covariance: Floats, ridge: float) -> Floats:
    """R with RᵀR the inverse of a covariance, whatever its units. Constant coordinates get zeros."""
    root = np.zeros(covariance.shape)
    _invert_root(np.ascontiguousarray(covariance), ridge, root, np.empty(len(root)))
    return root


def set_gain(state: State, basis: Floats) -> None:
    """The matrices for a numeric step. With "auto" the gain stays zero until `whiten`."""
    features, shared = basis.shape
    coordinates, identity = shared_coordinates(basis), np.eye(features)
    projector = identity if shared == features else basis @ coordinates
    set_matrix(state.projector, projector.T)
    set_matrix(state.own, identity - projector)
    if not state.settings[0]["auto"]:
        gain = basis @ basis.T + (identity - projector)
        set_matrix(state.gain, identity if np.abs(gain - identity).max() < 1e-14 else gain)
        set_matrix(state.inverse_gain, coordinates.T @ coordinates + (identity - projector))
        _set_metric(state, coordinates, coordinates)


def _set_metric(state: State, coordinates: Floats, metric: Floats) -> None:
    """Where Θ picks features, each coordinate stays in its feature's place, so that the matrix can be diagonal."""
    shared, features = coordinates.shape
    square, places = np.zeros((features, features)), coordinates.nonzero()[1]
    square[:, places if len(places) == shared else slice(shared)] = metric.T
    set_matrix(state.metric, square)


def shared_coordinates(basis: Floats) -> Floats:
    """Θ⁺, which is exact where Θ picks features."""
    lengths = np.linalg.norm(basis, axis=0)
    if np.count_nonzero(basis) == basis.shape[1]:
        return np.asarray(basis.T / lengths[:, None] ** 2)
    return np.asarray(np.linalg.pinv(basis / lengths) / lengths[:, None])


def without_slight_correlations(scatter: Floats, count: float) -> Floats:
    """The diagonal alone, if the features are about as uncorrelated as `count` samples can show.

    A sample then costs time in proportion to its features, not to their square.
    """
    features, diagonal = len(scatter), scatter.diagonal()
    if features <= LANES or count < 2 * features + 128:
        return scatter
    scale = (diagonal > _LEAST_VARIANCE) / np.sqrt(np.maximum(diagonal, _LEAST_VARIANCE))
    squares = (scatter * scale[:, None] * scale) ** 2
    np.fill_diagonal(squares, 0)
    by_chance = features * (features + 7) / count  # the mean of the sum, and four deviations
    slight = squares.sum() < _SLIGHT + by_chance and math.sqrt(squares.max()) < _SLIGHT + 4 / math.sqrt(count)
    return np.diag(diagonal) if slight else scatter


def whiten(state: State, coordinates: Floats, scatter: Floats, count: float) -> Floats:
    """Set the matrices for "auto" from Σ c cᵀ over `count` samples. `coordinates` is Θ⁺.

    Returns the `inverse_root` of the covariance, which a thin gain is only near to.
    """
    shared, features = coordinates.shape
    covariance = scatter / max(count, 1.0)
    root = exact = inverse_root(covariance, _RIDGE + 0.1 * (features / max(count, features)) ** 4)
    network = state.network[0]
    network["factors"] = network["banded"] = 0
    if thin := thin_gain(covariance, root, count):
        root, rows, banded = thin
        state.thin[: len(rows), :features] = rows
        network["banded"], network["factors"] = banded, 0 if banded else len(rows)
    set_matrix(state.gain, root.T @ root)
    set_matrix(state.inverse_gain, covariance)
    if shared:
        spread = coordinates @ root.T
        whitener = inverse_root(spread @ spread.T, 1e-13)
        metric = whitener @ coordinates
        _set_metric(state, coordinates, metric)
        if shared < features:
            set_matrix(state.projector, metric.T @ (whitener @ spread @ root))
    return exact
