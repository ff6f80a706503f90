"""The matrices that give a step its direction and say which part of it is shared.

A filter that adapts along G x has errors whose covariance is proportional to G. With F = Θ⁺, the shared coordinates
F w then have the covariance F G Fᵀ. `metric` whitens that, and Π = G Fᵀ (F G Fᵀ)⁻¹ F moves the shared coordinates while
changing predictions least. For the paper's G = S that is its projector P. For "auto", G is the inverse covariance of
x, one for the whole network, since scaling each node by itself would change what "shared" means.
"""

import numpy as np
from scipy.linalg import solve_triangular

from sensorfit_kernels.diffusion.state import MASK, State
from sensorfit_kernels.estimator import Floats

_LEAST_VARIANCE = 1e-200  # below it, a feature counts as constant
_RIDGE = 1e-10


def inverse_root(covariance: Floats, ridge: float) -> Floats:
    """R with RᵀR the inverse of a covariance, whatever its units. Constant coordinates get zeros."""
    live = np.diag(covariance) > _LEAST_VARIANCE
    scale = live / np.sqrt(np.where(live, np.diag(covariance), 1.0))
    correlation = covariance * scale[:, None] * scale
    np.fill_diagonal(correlation, 1 + ridge)
    root: Floats = solve_triangular(np.linalg.cholesky(correlation), np.diag(scale), lower=True, check_finite=False)
    return root


def set_gain(state: State, basis: Floats) -> None:
    """The matrices for a numeric step. With "auto" the gain stays zero until `whiten`."""
    features, shared = basis.shape
    coordinates = shared_coordinates(basis)
    projector = basis @ coordinates
    own = np.eye(features) - projector
    state.projector[:, :features] = projector.T
    state.vectors[MASK, :features] = np.diag(projector)
    state.own[:, :features] = own[: len(state.own)]
    if state.settings["auto"]:
        state.settings["plain_projector"] = shared in (0, features)
        return
    gain = basis @ basis.T + own
    state.gain[:, :features] = gain
    state.inverse_gain[:, :features] = coordinates.T @ coordinates + own
    state.metric[:, :shared] = coordinates.T
    state.settings["plain_gain"] = np.abs(gain - np.eye(features)).max() < 1e-14
    state.settings["plain_projector"] = np.abs(projector - np.diag(np.diag(projector))).max() < 1e-14


def shared_coordinates(basis: Floats) -> Floats:
    """Θ⁺, which is exact where Θ picks features."""
    lengths = np.linalg.norm(basis, axis=0)
    if np.count_nonzero(basis) == basis.shape[1]:
        return basis.T / lengths[:, None] ** 2
    return np.linalg.pinv(basis / lengths) / lengths[:, None]


def whiten(state: State, coordinates: Floats, scatter: Floats, count: float) -> None:
    """Set the matrices for "auto" from Σ c cᵀ over `count` samples. `coordinates` is Θ⁺."""
    shared, features = coordinates.shape
    covariance = scatter / max(count, 1.0)
    root = inverse_root(covariance, _RIDGE + 0.1 * (features / max(count, features)) ** 4)
    state.gain[:, :features] = root.T @ root
    state.inverse_gain[:, :features] = covariance
    if shared:
        spread = coordinates @ root.T
        whitener = inverse_root(spread @ spread.T, 1e-13)
        metric = whitener @ coordinates
        state.metric[:, :shared] = metric.T
        state.projector[:, :features] = metric.T @ (whitener @ spread @ root)
