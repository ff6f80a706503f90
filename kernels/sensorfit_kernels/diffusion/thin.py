"""Thin forms of the gain, with which a sample of many correlated features costs far less than their square.

Factors fit features that move together in a few ways, as the channels of one instrument do. A band fits those that
depend on their neighbours in the list, as taps and spectra do. Each gives a root R, whose RᵀR is the gain, and the rows
that the kernel multiplies by. A form is used only if it whitens about as well as the samples so far can show.
"""

import math

import numpy as np

from sensorfit_kernels.diffusion.rows import BAND
from sensorfit_kernels.estimator import Floats

THIN_ROWS = 2 * BAND + 1
WIDE = 32
"""Up to this many features, a dense gain is as cheap."""

_SWEEPS = 3
_SLOWER, _FASTER = 2.5, 1.5  # how far beyond chance a filter's speed may be off in any direction


def _whitens(whitened: Floats, chance: float) -> bool:
    """Whether all the eigenvalues are near one. Those of white samples reach (1 ± chance)²."""
    identity = np.eye(len(whitened))
    try:
        np.linalg.cholesky(whitened - (1 - chance) ** 2 / _SLOWER * identity)
        np.linalg.cholesky((1 + chance) ** 2 * _FASTER * identity - whitened)
    except np.linalg.LinAlgError:
        return False
    return True


def _leading(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues and their vectors, by subspace iteration. Only those that stand out are precise."""
    vectors = matrix[:, np.linspace(0, len(matrix) - 1, count).astype(int)]
    for _ in range(_SWEEPS):
        vectors = np.linalg.qr(matrix @ vectors)[0]
    values, turn = np.linalg.eigh(vectors.T @ matrix @ vectors)
    return values, vectors @ turn


def _factors(scaled: Floats, scale: Floats, chance: float) -> tuple[Floats, Floats] | None:
    """Rows g, u₁, u₂, … with RᵀR = diag(g) − Σ uuᵀ, which takes the few large eigenvalues down to one."""
    values, vectors = _leading(scaled, min(len(scaled) // 8, THIN_ROWS - 1))
    large = values > (1 + chance) ** 2
    values, vectors = values[large], vectors[:, large]
    shrink = vectors * (1 - values**-0.5)
    half = scaled - shrink @ (vectors.T @ scaled)
    if not _whitens(half - (half @ vectors) @ shrink.T, chance):
        return None
    outer = (vectors * np.sqrt(1 - 1 / values)).T * scale
    return np.diag(scale) - shrink @ (vectors.T * scale), np.vstack([scale**2, outer])


def _band(scaled: Floats, scale: Floats, chance: float) -> tuple[Floats, Floats] | None:
    """The diagonals of RᵀR, where row i of R takes from feature i what the BAND features before it explain."""
    features = len(scaled)
    extended = np.eye(BAND + features)  # the first features have white ones before them
    extended[BAND:, BAND:] = scaled
    row = np.arange(features)[:, None]
    window = row + np.arange(BAND + 1)
    blocks = extended[window[:, :, None], window[:, None, :]]
    blocks *= 1 + 1e-10 * np.eye(BAND + 1)  # so that copies of a feature leave them regular
    last = np.linalg.inv(blocks)[:, -1]
    root = np.zeros((features, BAND + features))
    root[row, window] = last / np.sqrt(last[:, -1:])
    root = root[:, BAND:]
    if not _whitens(root @ scaled @ root.T, chance):
        return None
    root = root * scale
    return root, np.pad(root.T @ root, ((0, 0), (BAND, BAND)))[row, row + np.arange(THIN_ROWS)].T


def thin_gain(covariance: Floats, root: Floats, count: float) -> tuple[Floats, Floats, bool] | None:
    """R, the rows, and whether they are a band. `root` is the exact one, with zero columns for constant features."""
    features = len(covariance)
    if features <= WIDE or count < 3 * features or np.count_nonzero(covariance) <= features:
        return None
    # Each feature is scaled by what the others leave unexplained of it.
    scale = np.sqrt(np.einsum("ij,ij->j", root, root) * (1 - features / count))
    scaled = covariance * scale[:, None] * scale + np.diag(scale == 0)
    for form in (_factors, _band):
        if found := form(scaled, scale, math.sqrt(features / count)):
            return *found, form is _band
    return None
