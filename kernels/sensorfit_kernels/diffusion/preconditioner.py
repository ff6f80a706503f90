"""The coordinates z = T (x − origin) in which the filters work, and in which a mask picks the shared part.

LMS on z is LMS on x with the gain TᵀT. For a numeric step T is [Θ⊥ | Θ]ᵀ, which gives the paper's S, or the identity
where Θ picks features. For "auto", T also whitens x. The own directions are whitened first, so that the shared
coordinates depend on the shared weights alone. One T serves all nodes, or "shared" would differ between nodes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.rows import AHEAD, inner, part
from sensorfit_kernels.jit.vectors import LANES, aligned_zeros, keep_loops_rolled, load, prefetch, splat, store

BLOCK = 32
"""The samples that go through each stage together."""

_UNVARIED = 1e6  # the scale of a feature that has never varied, over its size: its weight then stays as it is


class Transform(NamedTuple):
    """T for kernels. Its rows are padded."""

    columns: Floats  # T's columns, in the order of their first use; no rows for the identity
    places: NDArray[np.uint32]  # where each one's feature is in `centred`
    reach: Indices  # for each vector of z, how many rows of `columns` matter
    block: Floats  # BLOCK rows of z, and the origin
    centred: Floats  # scratch: x − origin of eight samples, as (vectors, samples, LANES)


class Coordinates:
    """A node's weights are `v @ matrix` in the user's units, where v is what its filter holds."""

    def __init__(self, matrix: Floats, inverse: Floats, origin: Floats, shared: Floats, *, whitens: bool) -> None:
        # In one layout, since BLAS rounds each differently and a restored model must go on bit for bit.
        self.matrix, self.inverse, self.origin, self.shared = map(
            np.ascontiguousarray, (matrix, inverse, origin, shared)
        )
        features, lengths = len(origin), np.einsum("ij,ij->i", self.matrix, self.matrix)
        self.traces = float(lengths @ (1 - shared)), float(lengths @ shared)  # of TᵀT: its own and its shared part
        self.is_identity = not whitens and np.array_equal(matrix, np.eye(features))
        first_use = (matrix != 0).argmax(axis=0)
        order = np.argsort(first_use, kind="stable")
        reach = np.searchsorted(first_use[order], np.arange(0, features, LANES) + LANES)
        columns = aligned_zeros(0 if self.is_identity else features, features)
        columns[:, :features] = matrix.T[order[: len(columns)]]
        places, scratch = (order // LANES * LANES**2 + order % LANES).astype(np.uint32), aligned_zeros(LANES, features)
        self.transform = Transform(columns, places, reach, aligned_zeros(BLOCK + 1, features), scratch.reshape(-1))
        self.transform.block[-1, :features] = origin

    def points(self, rows: Floats) -> Floats:
        """x from padded rows of z."""
        points = rows[:, : len(self.origin)] @ self.inverse.T
        points += self.origin
        return points

    def to_user(self, rows: Floats) -> Floats:
        """Weights from padded rows. Each is multiplied by itself, so that it does not depend on the others."""
        v = rows[:, : len(self.origin)]
        return v if self.is_identity else (v[:, None] @ self.matrix)[:, 0]


def _picked(basis: Floats) -> Floats | None:
    """The mask of shared features, if Θ is columns of the identity."""
    mask: Floats = basis.sum(axis=1)
    return mask if np.count_nonzero(basis) == np.count_nonzero(basis == 1) == basis.shape[1] else None


def _completed(basis: Floats) -> tuple[Floats, Floats]:
    """[Θ⊥ | Θ], and the mask of its shared columns."""
    features, shared = basis.shape
    own = np.linalg.qr(basis / np.linalg.norm(basis, axis=0), mode="complete")[0][:, shared:]
    return np.hstack([own, basis]), 1.0 * (np.arange(features) >= features - shared)


def paper_coordinates(basis: Floats) -> Coordinates:
    identity, origin, mask = np.eye(len(basis)), np.zeros(len(basis)), _picked(basis)
    if mask is not None:
        return Coordinates(identity, identity, origin, mask, whitens=False)
    full, mask = _completed(basis)
    return Coordinates(full.T, np.linalg.inv(full.T).astype(np.float64), origin, mask, whitens=False)


def ridge(features: int, count: float) -> float:
    """What is added to the diagonal of a correlation matrix of `count` samples."""
    return 1e-10 + 0.1 * (features / max(count, features)) ** 4


def whitening(basis: Floats, origin: Floats, covariance: Floats, count: float) -> Coordinates:
    """From a covariance of `count` samples. The fewer they are, the less its correlations count."""
    (features, shared), picked, scale = basis.shape, _picked(basis), np.sqrt(covariance.diagonal())
    scale = np.where(scale > 0, scale, _UNVARIED * np.maximum(np.abs(origin), 1))
    correlation = covariance / scale / scale[:, None]
    np.fill_diagonal(correlation, 1 + ridge(features, count))
    order = np.arange(features) if picked is None else np.argsort(picked, kind="stable")
    lower = np.linalg.cholesky(correlation[order][:, order])
    back = np.argsort(order)
    matrix, inverse = np.tril(np.linalg.inv(lower))[:, back] / scale, lower[back] * scale[:, None]
    if picked is None:
        turn = np.linalg.qr(inverse.T @ _completed(basis)[0])[0]
        matrix, inverse = turn.T @ matrix, inverse @ turn
    return Coordinates(matrix, inverse, origin, 1.0 * (np.arange(features) >= features - shared), whitens=True)


@inner
def transform(t: Transform, x: Floats, first: int) -> None:
    """Write z for the samples from `first` to the first rows of `t.block`.

    Eight go together, so that each entry of T is fetched once for all, and their sums need not wait for one another.
    """
    keep_loops_rolled()
    block, centred, count = t.block, t.centred, min(BLOCK, len(x) - first)
    for i in range(0, count, LANES):
        for j in range(0, block.shape[1], LANES):
            origin = load(block, (BLOCK, j))
            for row in range(min(LANES, count - i)):
                prefetch(x, (first + i + row, j + AHEAD))
                store(centred, (j + row) * LANES, part(x, first + i + row, j) - origin)
        for vector in range(len(t.reach)):
            z0 = z1 = z2 = z3 = z4 = z5 = z6 = z7 = splat(0.0)
            for m in range(t.reach[vector]):
                column, c = load(t.columns, (m, vector * LANES)), t.places[m]
                z0, z1 = z0 + centred[c] * column, z1 + centred[c + 8] * column
                z2, z3 = z2 + centred[c + 16] * column, z3 + centred[c + 24] * column
                z4, z5 = z4 + centred[c + 32] * column, z5 + centred[c + 40] * column
                z6, z7 = z6 + centred[c + 48] * column, z7 + centred[c + 56] * column
            j = vector * LANES
            store(block, (i, j), z0)
            store(block, (i + 1, j), z1)
            store(block, (i + 2, j), z2)
            store(block, (i + 3, j), z3)
            store(block, (i + 4, j), z4)
            store(block, (i + 5, j), z5)
            store(block, (i + 6, j), z6)
            store(block, (i + 7, j), z7)
