"""A setting in the coordinates where its algebra is simplest."""

import numpy as np

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory.setting import NotCovered, Setting, check_size

_ROUNDING = 1e-13


class Coordinates:
    """The weights as w = T w̃, where T Tᵀ = S = ΘΘᵀ + (I − P) and T's columns are orthogonal, the shared ones first.

    There the step is that of plain LMS, and combining touches only the shared coordinates. An intercept is one more
    coordinate, whose input is always 1.

    Coordinates fall into groups, and the covariance between two groups never reaches the MSD. Where the inputs are
    uncorrelated each coordinate is a group, which saves a factor of width² in time. Otherwise all form one group.
    Vectors are (groups, nodes, size), a node's matrices (groups, nodes, size, size).
    """

    def __init__(self, setting: Setting) -> None:
        self.nodes, features = setting.nodes, setting.features
        extra = int(setting.intercepts is not None)
        width, self.shared = features + extra, setting.basis.shape[1]
        check_size(width * self.nodes**2, self.nodes, width)
        directions, lengths, _ = np.linalg.svd(setting.basis)
        transform = np.eye(width)
        transform[:features, :features] = directions
        transform[:, : self.shared] *= lengths
        self._to_features = transform[:features]

        mean = np.column_stack([setting.input_mean, np.ones((self.nodes, extra))]) @ transform
        moment = self._to_features.T @ setting.input_covariance @ self._to_features + outer(mean)
        _check_excitation(moment)
        self.size = 1 if _is_diagonal(moment) and _is_diagonal(outer(mean)) else width
        self.groups = width // self.size
        self.entries: int = self.groups * (self.nodes * self.size) ** 2
        check_size(self.entries, self.nodes, width)

        offsets = np.zeros((self.nodes, 0)) if setting.intercepts is None else setting.intercepts
        self.weights = self._grouped(np.column_stack([setting.weights, offsets]) @ np.linalg.inv(transform).T)
        self.input_mean = self._grouped(mean)
        by_group = moment.reshape(self.nodes, self.groups, self.size, self.groups, self.size)
        self.input_moment: Floats = np.einsum("kgigj->gkij", by_group).copy()
        self.importance = self._grouped((self._to_features**2).sum(axis=0)[None] / self.nodes)
        """What a unit of squared error in each coordinate adds to the MSD. The intercept adds nothing."""
        self.is_shared = (np.arange(width) < self.shared).reshape(self.groups, self.size)

    def in_features(self, vector: Floats) -> Floats:
        """A vector of these coordinates as (nodes, features), in the user's units."""
        return vector.swapaxes(0, 1).reshape(self.nodes, -1) @ self._to_features.T

    def _grouped(self, rows: Floats) -> Floats:
        return rows.reshape(len(rows), self.groups, self.size).swapaxes(0, 1).copy()


def outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]


def _is_diagonal(matrices: Floats) -> bool:
    diagonal = np.einsum("kii->ki", matrices)
    beside = matrices * (1 - np.eye(diagonal.shape[1]))
    return bool((np.abs(beside) <= _ROUNDING * outer(np.sqrt(diagonal))).all())


def _check_excitation(moment: Floats) -> None:
    powers = np.linalg.eigvalsh(moment)
    flat = np.flatnonzero(~(powers[:, 0] > _ROUNDING * powers[:, -1]))
    if len(flat):
        raise NotCovered(
            f"the inputs of the node in row {flat[0]} do not vary in every direction, so its weights never settle: "
            "a feature is constant, repeats others, or is a million times smaller than another"
        )
