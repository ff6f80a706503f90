"""One round of Algorithm 1, as it acts on the mean and the covariance of the error w − w*."""

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory.coordinates import Coordinates, outer
from sensorfit_kernels.theory.setting import Form, Setting


class Recursion:
    """With 𝒞 the combine step, Rₖ = E[x xᵀ], x̄ₖ = E[x] and pₖ the presence of node k, in `Coordinates`:

        m ← B m + r                              B = 𝒞 diag(I − μ pₖ Rₖ),  r = (𝒞 − I) w*
        C ← B C Bᵀ + 𝒞 diag(Nₖ + Fₖ(Πₖ)) 𝒞ᵀ      Πₖ = Cₖₖ + mₖ mₖᵀ

        Nₖ = μ² pₖ σₖ² Rₖ
        Fₖ(Π) = μ² pₖ ((2 − pₖ) Rₖ Π Rₖ + tr(Rₖ Π) Rₖ − 2 (x̄ₖᵀ Π x̄ₖ) x̄ₖ x̄ₖᵀ)

    N is what the noise adds. F is what the randomness of the inputs feeds back, which the small-step form neglects.
    The covariance C is (groups, nodes × size, nodes × size), and "blocks" are its Cₖₖ.
    """

    def __init__(self, setting: Setting, coordinates: Coordinates, step_size: float, form: Form) -> None:
        self.coordinates, self.exact = coordinates, form == "exact"
        self._presence = setting.presence[:, None, None]
        self._mixing = np.ascontiguousarray(setting.combination.T)
        # Scaled by the step, the statistics are of order one in any units.
        self._moment = step_size * coordinates.input_moment
        self._mean_square = step_size * outer(coordinates.input_mean)
        self._adapt = np.eye(coordinates.size) - self._presence * self._moment
        self.noise = step_size * setting.noise_variance[:, None, None] * self._presence * self._moment

        groups, nodes, size = coordinates.weights.shape
        self.shape = (groups, nodes * size, nodes * size)
        self.transition = self.combined(self.diagonal(self._adapt))
        # Subtracting first makes r exactly zero where the shared parts are exactly equal.
        apart = (coordinates.weights - coordinates.weights[:, :1]).reshape(groups, -1, 1)
        self.pull = self.combined(apart.copy()) - apart

    def advance(self, covariance: Floats, added: Floats) -> Floats:
        """B C Bᵀ + 𝒞 diag(added) 𝒞ᵀ, for a symmetric C. Applying B's two factors in turn is quicker than B."""
        adapted = self._adapted(self._adapted(covariance).swapaxes(1, 2))
        self.blocks(adapted)[...] += added
        return self.combined_on_both_sides(adapted)

    def feedback(self, blocks: Floats) -> Floats:
        """F(Π) of each node."""
        if not self.exact:
            return np.zeros_like(blocks)
        moment, mean_square = self._moment, self._mean_square
        power = np.einsum("gkij,gkij->k", moment, blocks)[:, None, None]
        along_mean = np.einsum("gkij,gkij->k", mean_square, blocks)[:, None, None]
        spread: Floats = (2 - self._presence) * (moment @ blocks @ moment) + power * moment
        spread -= 2 * along_mean * mean_square
        return self._presence * spread

    def msd(self, blocks: Floats) -> float:
        return float(np.vdot(self.coordinates.importance, np.einsum("gkii->gi", blocks)))

    def blocks(self, matrix: Floats) -> Floats:
        """Each node's diagonal block, as a view."""
        groups, nodes, size = self.coordinates.weights.shape
        view: Floats = np.einsum("gkikj->gkij", matrix.reshape(groups, nodes, size, nodes, size))
        return view

    def diagonal(self, blocks: Floats) -> Floats:
        matrix = np.zeros(self.shape)
        self.blocks(matrix)[...] = blocks
        return matrix

    def mean_blocks(self, mean: Floats) -> Floats:
        """mₖ mₖᵀ of each node."""
        return outer(mean.reshape(self.coordinates.weights.shape))

    def combined(self, matrix: Floats) -> Floats:
        """𝒞 times a contiguous matrix, in place."""
        by_coordinate = matrix.reshape(*self.coordinates.weights.shape, -1).swapaxes(1, 2)
        # Either the groups or the size number one, so the shared coordinates lead along both axes.
        shared = by_coordinate[: self.coordinates.shared, : self.coordinates.shared]
        shared[...] = self._mixing @ shared
        return matrix

    def combined_on_both_sides(self, symmetric: Floats) -> Floats:
        return self.combined(self.combined(symmetric).swapaxes(1, 2).copy())

    def _adapted(self, matrix: Floats) -> Floats:
        rows = matrix.reshape(*self.coordinates.weights.shape, -1)
        product = np.multiply if self.coordinates.size == 1 else np.matmul
        adapted: Floats = product(self._adapt, rows, order="C")
        return adapted.reshape(self.shape)
